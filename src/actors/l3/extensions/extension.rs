//! An [`Extension`] takes part in pulling routers, and may add actors to each router's subtree. It has no state: what
//! its routers share belongs to an actor.

use std::{future::ready, rc::Rc};

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};
use isospin_model::RouterId;
use isospin_supervision::Child;

use crate::{
    actors::namespace::Progress, bus::Endpoint, host::netns::Netns, msgs::router_info::RouterInfo, plan::router::Router,
};

/// In the order in which they are called.
pub(crate) type Extensions = Rc<[Box<dyn Extension>]>;

pub(crate) trait Extension {
    /// Its name among the `extensions` of the agent's state report, if a server looks for one.
    fn alias(&self) -> Option<&'static str> {
        None
    }

    /// For the notifications that only it takes.
    fn endpoint(&self) -> Option<Endpoint> {
        None
    }

    /// Adds to a router what the server's dictionary lacks. If this fails, the router stays as it is for now.
    fn complete<'a>(&'a self, _: &'a mut RouterInfo) -> LocalBoxFuture<'a, Result<()>> {
        ready(Ok(())).boxed_local()
    }

    /// Its part of one router's subtree.
    fn for_router(&self, _: RouterId) -> Option<Box<dyn RouterExtension>> {
        None
    }

    /// The ids of the routers for which it, or a stock agent, has left something on the host.
    fn routers_on_host(&self) -> LocalBoxFuture<'_, Vec<String>> {
        ready(Vec::new()).boxed_local()
    }

    /// For `isospin verify`: how the host differs from what the extension makes of this plan.
    fn problems<'a>(
        &'a self,
        _: RouterId,
        _: &'a Netns,
        _: &'a Router,
        _stands_by: bool,
    ) -> LocalBoxFuture<'a, Result<Vec<String>>> {
        ready(Ok(Vec::new())).boxed_local()
    }
}

/// The router's `namespace` actor calls it, and crashes if it fails.
pub(crate) trait RouterExtension {
    /// Each restarts alone.
    fn children(&self) -> Vec<Child>;

    /// After every pass over the router's namespaces, also one that has changed nothing.
    fn update<'a>(&'a self, applied: &'a Applied<'a>) -> LocalBoxFuture<'a, Result<()>>;

    /// The router is leaving the host. Its namespace, if it has one, goes next.
    fn remove<'a>(&'a self, netns: Option<&'a Netns>) -> LocalBoxFuture<'a, Result<()>>;
}

/// A router whose namespaces match their plan, as far as they can for now.
pub(crate) struct Applied<'a> {
    pub router: &'a RouterInfo,
    pub plan: &'a Router,
    /// The `qrouter-` namespace, and what the pass has done to it.
    pub netns: &'a Netns,
    pub progress: &'a Progress,
    /// Whether none of the router's namespaces waits for anything.
    pub is_working: bool,
}

//! Adding, changing, deleting and counting a router's conntrack helpers.

use uuid::Uuid;

use super::documents::ConntrackHelper;
use crate::{
    api::{Error, Result, bad},
    server::{
        framework::{
            Context, Meta,
            quotas::{Counted, owners_of_larger},
            rest::{Body, Extension},
        },
        records::Router,
    },
};

pub(super) const QUOTA: Counted = Counted {
    name: "conntrack_helper",
    used: |cx, project| {
        let routers = cx.find(Meta::by_project::<Router>(), project)?;
        Ok(routers.iter().map(|router| router.conntrack_helpers.len()).sum())
    },
    grown: |cx| owners_of_larger::<Router>(cx, |router| router.conntrack_helpers.len()),
    least: |_| 0,
    ..Counted::of::<Router>(|quotas| quotas.quota_conntrack_helper)
};

pub(super) const DELETION: Extension<Router> = Extension {
    before_delete: |cx, router| Ok(of(cx, router)?.iter().try_for_each(|helper| cx.delete(helper))?),
    ..Extension::EMPTY
};

pub(super) fn of(cx: &Context, router: &Router) -> Result<Vec<ConntrackHelper>> {
    Ok(cx.get_many(&router.conntrack_helpers)?)
}

pub(super) fn find(cx: &Context, router: &Router, id: &str) -> Result<ConntrackHelper> {
    let found = cx.get::<ConntrackHelper>(id)?.filter(|found| found.router_id == router.id);
    found.ok_or_else(|| {
        Error::not_found("ConntrackHelperNotFound", format!("Conntrack Helper {id} could not be found."))
    })
}

pub(super) fn create(cx: &Context, mut router: Router, body: &Body) -> Result<ConntrackHelper> {
    let new = ConntrackHelper {
        id: Uuid::new_v4(),
        router_id: router.id,
        protocol: body.require("protocol")?,
        port: body.require("port")?,
        helper: body.require("helper")?,
    };
    check(cx, &router, &new)?;
    cx.insert(&new)?;
    router.conntrack_helpers.push(new.id);
    cx.touch(&mut router)?;
    Ok(new)
}

pub(super) fn update(cx: &Context, mut router: Router, id: &str, body: &Body) -> Result<ConntrackHelper> {
    let old = find(cx, &router, id)?;
    let mut new = old.clone();
    body.apply("protocol", &mut new.protocol)?;
    body.apply("port", &mut new.port)?;
    body.apply("helper", &mut new.helper)?;
    if new != old {
        check(cx, &router, &new)?;
        cx.update(&new)?;
        cx.touch(&mut router)?;
    }
    Ok(new)
}

pub(super) fn delete(cx: &Context, mut router: Router, id: &str) -> Result<()> {
    let old = find(cx, &router, id)?;
    cx.delete(&old)?;
    router.conntrack_helpers.retain(|&listed| listed != old.id);
    cx.touch(&mut router)
}

fn check(cx: &Context, router: &Router, new: &ConntrackHelper) -> Result<()> {
    let ConntrackHelper { helper, protocol, .. } = new;
    let allowed = cx.settings.server.allowed_conntrack_helpers.iter().filter(|allowed| allowed.name == *helper);
    let protocols: Vec<String> = allowed.map(|allowed| allowed.protocol.to_string()).collect();
    if protocols.is_empty() {
        let refusal = format!("Conntrack helper {helper} is not among allowed_conntrack_helpers.");
        return Err(Error::bad_request("ConntrackHelperNotAllowed", refusal));
    }
    if !protocols.contains(protocol) {
        let refusal = format!("Conntrack helper {helper} is allowed for {}, not {protocol}.", protocols.join(" and "));
        return Err(Error::bad_request("InvalidProtocolForHelper", refusal));
    }
    match of(cx, router)?.iter().find(|other| other.brief() == new.brief()) {
        Some(twin) => Err(bad("conntrack_helper", format_args!("it is a duplicate of {}", twin.id))),
        None => Ok(()),
    }
}

//! The table of connections, which is the kernel's or ovs-vswitchd's.

use std::{cell::Cell, collections::BTreeMap, net::IpAddr, rc::Rc, sync::Arc};

use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::{Appctl, CtFilter, OpenFlow};

use super::userspace;
use crate::{
    actors::switch::{appctl, machine::Machine},
    plan::{
        conntrack::{ConnectionOwners, Sweep, Usage},
        flows::LocalVlan,
    },
    settings::{DatapathType, Settings},
};

#[derive(Clone)]
pub(crate) struct Datapath {
    pub settings: Arc<Settings>,
    pub machine: Rc<dyn Machine>,
}

/// An actor's connection to the userspace datapath, from one successful call to the next.
pub(super) type KeptAppctl = Cell<Option<Appctl>>;

impl Datapath {
    /// Calls that run side by side get connections of their own.
    async fn with_appctl<T>(&self, kept: &KeptAppctl, call: impl AsyncFnOnce(&Appctl) -> Result<T>) -> Result<T> {
        let appctl = match kept.take() {
            Some(appctl) => appctl,
            None => appctl::connect(&self.settings).await?,
        };
        let outcome = call(&appctl).await?;
        kept.set(Some(appctl));
        Ok(outcome)
    }

    pub(super) async fn usage(&self, last: Option<Usage>, kept: &KeptAppctl) -> Result<Usage> {
        match self.settings.ovs.datapath_type {
            DatapathType::System => {
                self.machine.connection_usage().await.map(|(used, capacity)| Usage { used, capacity })
            }
            DatapathType::Netdev => self.with_appctl(kept, async |appctl| userspace::usage(appctl, last).await).await,
        }
    }

    pub(super) async fn count(&self, owners: &Arc<ConnectionOwners>) -> Result<BTreeMap<PortId, usize>> {
        match self.settings.ovs.datapath_type {
            DatapathType::System => {
                let owners = owners.clone();
                let owner_of = move |zone, from, to| owners.of(LocalVlan::new(zone)?, from, to);
                self.machine.count_connections(Box::new(owner_of)).await
            }
            DatapathType::Netdev => userspace::count(&appctl::connect(&self.settings).await?, owners).await,
        }
    }

    /// `openflow` leads to the integration bridge.
    pub(super) async fn sweep(&self, openflow: &OpenFlow, kept: &KeptAppctl, sweep: Arc<Sweep>) -> Result<()> {
        if sweep.is_whole && self.settings.ovs.datapath_type == DatapathType::Netdev {
            return Ok(openflow.flush_conntrack(&CtFilter::zone(sweep.zone.get())).await?);
        }
        self.forget(openflow, kept, sweep.zone, move |from, to, _| sweep.picks(from, to)).await
    }

    /// `picks` goes by a connection's first packet's source and destination, and by whether it is established.
    pub(super) async fn forget(
        &self,
        openflow: &OpenFlow,
        kept: &KeptAppctl,
        zone: LocalVlan,
        picks: impl FnMut(IpAddr, IpAddr, bool) -> bool + Send + 'static,
    ) -> Result<()> {
        match self.settings.ovs.datapath_type {
            // ovs-vswitchd could do this too, but would do nothing else while it reads the kernel's table.
            DatapathType::System => self.machine.forget_connections(zone.get(), Box::new(picks)).await,
            DatapathType::Netdev => {
                self.with_appctl(kept, async |appctl| userspace::forget(appctl, openflow, zone, picks).await).await
            }
        }
    }
}

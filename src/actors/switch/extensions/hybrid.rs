//! Taking over from the stock agent's `iptables_hybrid` firewall.
//!
//! Its connections are tracked in other zones than ours, so at first we would take their replies for strangers. Hence
//! three steps: our flows go in but leave refusals to iptables; our flows begin to refuse; the iptables rules go.

use std::{cell::RefCell, collections::BTreeSet, convert::Infallible, rc::Rc, time::Duration};

use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::Ovsdb;
use isospin_supervision::{Child, Life};
use tokio::sync::watch;
use tracing::info;

use super::{Plan, Switch};
use crate::{
    actors::switch::publish,
    host::program::Program,
    plan::{
        firewall::{Guest, iptables},
        flows::Owner,
    },
    settings::FirewallDriver,
};

/// Long enough for every connection that is in use to send a packet each way.
const OVERLAP: Duration = Duration::from_secs(3);
/// What a guest's interface on the integration bridge is called if a Linux bridge lies in between.
const HYBRID_DEVICE: &str = "qvo";

const IPSET: Program = Program { name: "ipset", package: "ipset" };
const IPV4: [Program; 2] = [tool("iptables-save"), tool("iptables-restore")];
const IPV6: [Program; 2] = [tool("ip6tables-save"), tool("ip6tables-restore")];

const fn tool(name: &'static str) -> Program {
    Program { name, package: "iptables" }
}

#[derive(Default)]
pub(super) struct Handover {
    /// Stock's chains while the overlap lasts, and none after it. `None` until they have been read.
    chains: watch::Sender<Option<Rc<BTreeSet<String>>>>,
    adopted: RefCell<BTreeSet<PortId>>,
}

impl Handover {
    /// Leaves a port's refusals to iptables, if that still filters it.
    pub(super) fn adopt(&self, switch: &Switch, guest: &Guest, device: &str, plan: &mut Plan) {
        if !device.starts_with(HYBRID_DEVICE) {
            return;
        }
        let port = guest.port.id;
        match plan.watch(&self.chains) {
            None => _ = plan.awaited.get_or_insert_with(|| "a look at the host's iptables rules".to_owned()),
            Some(chains) if iptables::filters(&chains, port) => {
                self.adopted.borrow_mut().insert(port);
                switch.integration.set(Owner::Overlap(port), guest.overlap());
            }
            Some(_) => {}
        }
    }

    pub(super) fn release(&self, switch: &Switch, port: PortId) {
        if self.adopted.borrow_mut().remove(&port) {
            switch.integration.withdraw(Owner::Overlap(port));
        }
    }
}

pub(crate) fn child(switch: &Rc<Switch>) -> Child {
    switch.actor("iptables", async |switch, ovsdb, life| run(switch, ovsdb, life).await)
}

async fn run(switch: &Switch, ovsdb: &Ovsdb, life: &Life) -> Result<Infallible> {
    let firewall = &switch.extensions.firewall;
    let handover = &firewall.handover;
    let hybrid_ports = ovsdb.read(|replica| replica.interfaces.iter().any(|row| row.name.starts_with(HYBRID_DEVICE)));
    let possible = (hybrid_ports || firewall.driver == FirewallDriver::IptablesHybrid) && IPV4[0].find().is_ok();
    let saved = if possible { IPV4[0].run(None, &[], "").await } else { Ok(String::new()) };
    // Rules that cannot be read hold no port up. The attempts to remove them will show the error.
    let chains = saved.as_deref().map(iptables::stock_chains).unwrap_or_default();
    let leftovers = saved.is_err() || !chains.is_empty();
    publish(&handover.chains, Some(Rc::new(chains)));

    if leftovers {
        let what = "the take-over; stock's rules go on filtering";
        life.wait_until(what, &mut switch.takeover.completion(), |&complete| complete.then_some(())).await;
        switch.integration.confirmed(Owner::Bridge).await?;
        life.waiting("open connections to be seen by the new firewall");
        tokio::time::sleep(OVERLAP).await;
    }
    publish(&handover.chains, Some(Rc::default()));
    handover.adopted.take().into_iter().for_each(|port| switch.integration.withdraw(Owner::Overlap(port)));
    if leftovers {
        switch.integration.confirmed(Owner::Bridge).await?;
        // The datapath's cache lags behind the flow tables.
        tokio::time::sleep(Duration::from_secs(1)).await;
        life.wait_for("stock's iptables rules to be removed", remove_stock_rules).await;
        info!("removed the stock agent's iptables rules");
    }
    life.note("no rules of the stock agent");
    std::future::pending().await
}

/// IPv4 goes last, since its chains are the sign that there is work to do.
async fn remove_stock_rules() -> Result<()> {
    for [save, restore] in [IPV6, IPV4] {
        let script = match save.run(None, &[], "").await {
            // A host may have IPv6 turned off.
            Err(_) if save == IPV6[0] => continue,
            saved => iptables::removal(&saved?),
        };
        if !script.is_empty() {
            restore.run(None, &["--noflush", "--wait"], &script).await?;
        }
    }
    if IPSET.find().is_ok() {
        let script = iptables::set_removal(&IPSET.run(None, &["list", "-name"], "").await?);
        IPSET.run(None, &["restore"], &script).await?;
    }
    Ok(())
}

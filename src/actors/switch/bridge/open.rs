//! Sets a bridge's row up, and connects to the bridge.

use std::cell::Cell;

use anyhow::{Result, ensure};
use isospin_ovs::{OpenFlow, Ovsdb, Timeouts, Transaction};

use crate::{
    actors::switch::{machine::Machine, rows},
    plan::wiring::BridgeSetup,
};

pub(crate) struct Opener<'a> {
    setup: &'a BridgeSetup,
    machine: &'a dyn Machine,
    ovsdb: &'a Ovsdb,
    /// OVSDB has a change to the bridge that ovs-vswitchd may not have acted on.
    is_unsettled: Cell<bool>,
}

impl<'a> Opener<'a> {
    pub(crate) fn new(setup: &'a BridgeSetup, machine: &'a dyn Machine, ovsdb: &'a Ovsdb) -> Self {
        Self { setup, machine, ovsdb, is_unsettled: Cell::new(false) }
    }

    pub(crate) async fn attempt(&self, timeouts: Timeouts) -> Result<OpenFlow> {
        let (ovsdb, name) = (self.ovsdb, &self.setup.name);
        let change = rows::plan(ovsdb, |replica, change| self.setup.reconcile(replica, change));
        self.is_unsettled.set(self.is_unsettled.get() || !change.is_empty());
        ovsdb.commit(change).await?;
        ensure!(rows::has_bridge(ovsdb, name), "it does not exist");
        let connect = || self.machine.connect_bridge(ovsdb, name, timeouts);
        let connection = connect().await?;
        if !self.is_unsettled.get() {
            return Ok(connection);
        }
        // A first controller wipes the flows, and new protocols close the connections. Both must be behind us.
        ovsdb.apply(Transaction::new()).await?;
        self.is_unsettled.set(false);
        connect().await
    }
}

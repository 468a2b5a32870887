//! What a port has in other actors, and how that is given back.

use std::rc::Rc;

use actix::Addr;
use isospin_model::PortId;
use isospin_supervision::Call;

use crate::{
    actors::{
        cache::ResourceCache,
        switch::{
            bridge::Bridge, conntrack::Conntrack, extensions::Extensions, local_vlans::LocalVlans, machine::Machine,
            ovsdb_writer::OvsdbWriter, pace::Pace, takeover::Takeover,
        },
    },
    msgs::actors::{bridge::Withdraw, conntrack::PortLeft, networks::ReleaseVlans},
    plan::flows::Owner,
};

pub(crate) struct PortLinks {
    pub machine: Rc<dyn Machine>,
    pub cache: Addr<ResourceCache>,
    pub takeover: Addr<Takeover>,
    pub pace: Addr<Pace>,
    pub ovsdb_writer: Addr<OvsdbWriter>,
    pub integration: Addr<Bridge>,
    /// `None` without a firewall.
    pub conntrack: Option<Addr<Conntrack>>,
    pub vlans: Addr<LocalVlans>,
    pub extensions: Extensions,
}

impl PortLinks {
    pub(crate) fn withdraw_flows(&self, port: PortId) {
        self.integration.cast(Withdraw(Owner::Port(port)));
        self.extensions.release(port);
    }

    /// The port's flows go first, since its local VLAN may be another network's next.
    pub(super) fn leave_network(&self, port: PortId) {
        self.withdraw_flows(port);
        self.vlans.cast(ReleaseVlans(port));
    }

    /// Its addresses may have another owner next, so its connections go too.
    pub(crate) fn leave_for_good(&self, port: PortId) {
        self.leave_network(port);
        if let Some(conntrack) = &self.conntrack {
            conntrack.cast(PortLeft(port));
        }
    }
}

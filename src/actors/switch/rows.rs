//! What several actors read from OVSDB's rows.

use std::{collections::BTreeMap, time::Duration};

use isospin_ovs::{Interface, OfPort, Ovsdb, Replica, Transaction, openflow_name};

use crate::{
    msgs::inspect::Difference,
    plan::{
        flows::{LocalVlan, vlans::Record},
        wiring::{interfaces_on, is_kernel_device, port_id},
    },
};

/// How soon a row is added again if it has not appeared. OVSDB may never tell of one that is deleted at once.
pub(super) const ADD_AGAIN: Duration = Duration::from_secs(1);

/// The transaction that `edit` makes of the rows as they are now.
pub(super) fn plan(ovsdb: &Ovsdb, edit: impl FnOnce(&Replica, &mut Transaction)) -> Transaction {
    let mut change = Transaction::new();
    ovsdb.read(|replica| edit(replica, &mut change));
    change
}

/// The userspace datapath keeps the number of a device that has been deleted.
pub(super) fn has_vanished(interface: &Interface) -> bool {
    is_kernel_device(interface) && interface.ifindex == Some(0)
}

pub(super) fn has_bridge(ovsdb: &Ovsdb, name: &str) -> bool {
    ovsdb.read(|replica| replica.bridges.named(name).is_some())
}

/// Whether each interface that has a number in its row has that number among the bridge's `ports`.
pub(super) fn numbers_are_current(replica: &Replica, bridge: &str, ports: &BTreeMap<OfPort, Vec<u8>>) -> bool {
    interfaces_on(replica, bridge).all(|row| {
        let is_its = |name: &Vec<u8>| name == openflow_name(&row.name);
        row.number().is_none_or(|number| ports.get(&number).is_some_and(is_its))
    })
}

/// What the rows of the integration bridge's ports say about local VLANs.
pub(super) fn vlan_records(ovsdb: &Ovsdb, integration_bridge: &str) -> Vec<Record> {
    ovsdb.read(|replica| {
        let ports = replica.bridges.named(integration_bridge).into_iter().flat_map(|row| replica.ports_of(row));
        ports.filter_map(|port| Record::read(port.tag, &port.other_config)).collect()
    })
}

/// Ports that somebody has put into a VLAN of the integration bridge by hand.
pub(super) fn strangers(replica: &Replica, integration_bridge: &str) -> Vec<Difference> {
    let ports = replica.bridges.named(integration_bridge).into_iter().flat_map(|row| replica.ports_of(row));
    let tagged = ports.filter(|port| port.tag.and_then(LocalVlan::new).is_some());
    let foreign = tagged.filter(|port| replica.interfaces_of(port).all(|device| port_id(device).is_none()));
    let problem = "it is tagged, but its iface-id names no Neutron port, so it gets no traffic";
    foreign.map(|port| Difference::new(format!("interface {}", port.name), problem)).collect()
}

//! The switch's side of a namespace's devices.

use isospin_ovs::{Interface, Ovsdb, Port, Replica, Result, Transaction, Values};

use crate::plan::namespace::{Device, LinkKind};

/// Where a new port hears nothing until the OVS agent has bound it.
const DEAD_VLAN: u16 = 4095;

/// Names the namespace in its ports' `external_ids`, so that they can be found after it is gone.
const MARK: &str = "isospin-namespace";

/// What the database says of a device's port.
pub(super) struct Row {
    /// It is the right kind, for the right Neutron port.
    pub fits: bool,
    /// The switch has tried to open it.
    pub tried: bool,
    pub error: Option<String>,
}

pub(super) fn row(ovsdb: &Ovsdb, device: &Device) -> Option<Row> {
    ovsdb.read(|replica| {
        let interface = replica.interfaces.named(&device.bridge_side())?;
        let fits = (interface.kind == "internal") == (device.kind == LinkKind::Internal)
            && interface.external_ids.get("iface-id") == Some(&device.port.to_string());
        Some(Row { fits, tried: interface.ofport.is_some(), error: interface.error.clone() })
    })
}

/// Adds the device's port, or brings the one that is there up to date.
pub(super) async fn add(ovsdb: &Ovsdb, bridge: &str, namespace: &str, device: &Device) -> Result<()> {
    let name = device.bridge_side();
    let (port, mac) = (device.port.to_string(), device.mac.to_string());
    let ids = [("iface-id", &*port), ("iface-status", "active"), ("attached-mac", &*mac), (MARK, namespace)];
    // The switch would otherwise give an internal port the smallest MTU on the bridge.
    let mtu = device.mtu.filter(|_| device.kind == LinkKind::Internal);

    let mut change = Transaction::new();
    ovsdb.read(|replica| match replica.interfaces.named(&name) {
        Some(found) => {
            if !ids.iter().all(|(key, value)| found.external_ids.get(*key).is_some_and(|found| found == value)) {
                change.put(name.as_str(), Interface::EXTERNAL_IDS, ids);
            }
            if mtu.is_some() && found.mtu_request != mtu {
                change.set(name.as_str(), Interface::MTU_REQUEST, mtu);
            }
        }
        None => {
            let port = Values::new().set(Port::TAG, DEAD_VLAN).set(Port::TRUNKS, [DEAD_VLAN]);
            let port = port.set(Port::VLAN_MODE, "trunk".to_owned());
            let interface = if device.kind == LinkKind::Internal { Values::internal() } else { Values::new() };
            let interface = interface.map(Interface::EXTERNAL_IDS, ids).set(Interface::MTU_REQUEST, mtu);
            change.add_port(bridge, &name, port, interface);
        }
    });
    ovsdb.commit(change).await
}

/// Removes those of the ports that exist, and waits for the switch to let go of them: it would overlook a removal
/// that the same name follows at once.
pub(super) async fn remove(ovsdb: &Ovsdb, names: &[String]) -> Result<()> {
    let mut change = Transaction::new();
    ovsdb.read(|replica| {
        for port in names.iter().filter_map(|name| replica.ports.named(name)) {
            change.delete_port(port.id);
        }
    });
    if change.is_empty() { Ok(()) } else { ovsdb.apply(change).await }
}

/// Each marked port's namespace and name.
pub(super) fn marks(ovsdb: &Ovsdb) -> Vec<(String, String)> {
    let marked = |interface: &Interface| Some((interface.external_ids.get(MARK)?.clone(), interface.name.clone()));
    ovsdb.read(|replica: &Replica| replica.interfaces.iter().filter_map(marked).collect())
}

/// Leaves the ports of the namespaces that have these prefixes as a stock agent would have made them, and counts them.
pub(super) async fn unmark(ovsdb: &Ovsdb, prefixes: &[&str]) -> Result<usize> {
    let (mut change, mut marked) = (Transaction::new(), marks(ovsdb));
    marked.retain(|(namespace, _)| prefixes.iter().any(|prefix| namespace.starts_with(prefix)));
    for (_, name) in &marked {
        change.remove_keys(name.as_str(), Interface::EXTERNAL_IDS, [MARK]);
    }
    ovsdb.commit(change).await.map(|()| marked.len())
}

//! For `isospin verify` and `explain`: how the trunks' bridges differ from what the server says now.

use isospin_model::PortId;
use isospin_ovs::{Ovsdb, Replica};

use super::server;
use crate::{
    bus::Bus,
    msgs::{inspect::Difference, trunk::bridge_name},
    plan::trunk::{self, Patch, TrunkBridge},
    settings::Settings,
};

pub(crate) struct Problem {
    bridge: String,
    /// The parent or subport that it concerns, if any.
    pub port: Option<PortId>,
    text: String,
}

impl Problem {
    pub(crate) fn difference(&self) -> Difference {
        let port = self.port.map(|port| format!("port {port} ")).unwrap_or_default();
        Difference::new(format_args!("trunk bridge {}", self.bridge), format_args!("{port}{}", self.text))
    }

    pub(crate) fn cause(&self) -> String {
        format!("on trunk bridge {}, it {}", self.bridge, self.text)
    }
}

pub(crate) async fn problems(settings: &Settings, ovsdb: &Ovsdb, bus: &Bus) -> Vec<Problem> {
    let names = ovsdb.read(|replica| Vec::from_iter(replica.bridges.iter().map(|bridge| bridge.name.clone())));
    let mut all = Vec::new();
    for name in names.into_iter().filter(|name| trunk::is_trunk_bridge(name)) {
        let bridge = TrunkBridge { name, integration: settings.ovs.integration_bridge.clone() };
        let found = of_bridge(settings, ovsdb, bus, &bridge).await;
        all.extend(found.into_iter().map(|(port, text)| Problem { bridge: bridge.name.clone(), port, text }));
    }
    all
}

async fn of_bridge(
    settings: &Settings,
    ovsdb: &Ovsdb,
    bus: &Bus,
    bridge: &TrunkBridge,
) -> Vec<(Option<PortId>, String)> {
    let Some(parent) = ovsdb.read(|replica| Some(bridge.guest(replica)?.1)) else {
        return vec![(None, "no guest is plugged into it".to_owned())];
    };
    let of_parent = |text: &str| vec![(Some(parent.port), text.to_owned())];
    if !settings.ovs.trunk_enabled {
        return of_parent("is not served, because [ovs] trunk_enabled is false");
    }
    let trunk = match server::pull(bus, parent.port).await {
        Ok(Some(trunk)) if bridge_name(trunk.id) == bridge.name => trunk,
        Ok(_) => return of_parent("is not the parent of this trunk, as far as the server knows"),
        Err(error) => return of_parent(&format!("waits for the server: {error:#}")),
    };
    let subports =
        trunk.sub_ports.iter().map(|it| Patch { port: it.port_id, vlan: Some(it.segmentation_id), ..parent });
    ovsdb.read(|replica| {
        let (mut found, mut problems) = (bridge.patches(replica), Vec::new());
        for patch in subports.chain([parent]) {
            found.remove(&patch.port);
            problems
                .extend(bridge.awaited(replica, &patch).map(|what| (Some(patch.port), format!("waits for {what}"))));
        }
        problems.extend(found.into_keys().map(|port| (Some(port), "is no subport of the trunk".to_owned())));
        problems
    })
}

/// Says how the guest is reached from a port of the integration bridge, if that is through a trunk's bridge.
pub(crate) fn way_to_guest(replica: &Replica, device: &str) -> Option<String> {
    let [_, outer] = trunk::ends_of(device)?;
    let row = replica.ports.named(&outer)?;
    let tagging = row.tag.filter(|&tag| tag > 0).map_or_else(|| "untagged".to_owned(), |tag| format!("in VLAN {tag}"));
    Some(format!("{tagging} on trunk bridge {}", replica.bridge_of(row)?.name))
}

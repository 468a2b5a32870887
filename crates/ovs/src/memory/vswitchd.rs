//! ovs-vswitchd's part: making bridges and ports follow the database, and writing back what came of it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Condition, State,
    bridge::{LiveBridge, LivePort},
};
use crate::{Action, Change, Flow, Interface, Match, OfPort, OpenVswitch, Select, Transaction};

impl State {
    pub(super) fn reconfigure(&mut self) {
        if self.conditions != [Condition::Running; 2] {
            return;
        }
        let (rows, mut results) = (&self.database.replica, Transaction::new());
        self.bridges.retain(|name, _| rows.bridges.named(name).is_some());
        self.clients.retain(|_, client| client.bridge.as_ref().is_none_or(|name| self.bridges.contains_key(name)));
        let mut wipes = Vec::new();
        for row in rows.bridges.iter() {
            let bridge = self.bridges.entry(row.name.clone()).or_default();
            wipes.push((
                row.name.clone(),
                bridge.set_mode(!row.controller.is_empty(), row.fail_mode.as_deref() == Some("secure")),
            ));
            let interfaces = rows.ports_of(row).flat_map(|port| rows.interfaces_of(port));
            bridge.attach(&row.name, interfaces.collect(), &self.devices, &self.pinned, &mut results);
        }
        if let Some(root) = rows.switch() {
            if root.iface_types.is_empty() {
                results.add(Select::All, OpenVswitch::IFACE_TYPES, ["internal", "patch", "system", "vxlan"]);
            }
            if root.cur_cfg != root.next_cfg {
                results.set(Select::All, OpenVswitch::CUR_CFG, root.next_cfg);
            }
        }
        for (bridge, changes) in wipes {
            self.change_flows(&bridge, changes, None);
        }
        self.commit(results);
    }
}

impl LiveBridge {
    /// A first controller wipes the flows, and so does another fail mode on a bridge without one. Monitors hear of it.
    fn set_mode(&mut self, controlled: bool, secure: bool) -> Vec<Change> {
        let mode = Some((controlled, secure && !controlled));
        if std::mem::replace(&mut self.mode, mode) == mode {
            return Vec::new();
        }
        let normal = (!controlled && !secure).then(|| Flow::new(0, 0, Match::new(), [Action::normal()]));
        let wipe = Change::RemoveAll { table: None, cookie: 0, mask: 0, matches: Match::new() };
        [wipe].into_iter().chain(normal.map(Change::Add)).collect()
    }

    /// A number is given again only after a restart, which forgets the numbers that no open port has.
    fn attach(
        &mut self,
        name: &str,
        rows: Vec<&Interface>,
        devices: &BTreeSet<String>,
        pinned: &BTreeMap<String, OfPort>,
        results: &mut Transaction,
    ) {
        let before = BTreeMap::from_iter(std::mem::take(&mut self.ports).into_iter().map(|(at, port)| (port.name, at)));
        let restarted = self.given.is_empty();
        let kept = |row: &Interface| {
            before.get(&row.name).or(pinned.get(&row.name)).copied().or(row.number().filter(|_| restarted))
        };
        let (old, new): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| kept(row).is_some());
        for row in old.into_iter().chain(new) {
            let number = match kept(row) {
                _ if row.kind.is_empty() && !devices.contains(&row.name) => None,
                _ if row.name == name => Some(OfPort::LOCAL),
                Some(number) => Some(number),
                None => (1..u32::MAX).map(OfPort).find(|number| !self.given.contains(number)),
            };
            self.given.extend(number);
            let port = LivePort { name: row.name.clone(), peer: row.options.get("peer").cloned() };
            self.ports.extend(number.map(|number| (number, port)));
            let ofport = number.map_or(-1, |number| i64::from(number.0 as u16));
            if row.ofport != Some(ofport) {
                results.set(row.id, Interface::OFPORT, Some(ofport));
            }
        }
    }
}

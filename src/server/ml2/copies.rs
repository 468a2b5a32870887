//! Router ports that are plugged in on several hosts at once.
//!
//! A distributed router's interface has only copies. An HA router's ports have one on each of its hosts, and are also
//! bound to the host on which it is active.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::Segment;
use serde::{Deserialize, Serialize};

use super::{Binding, BindingLevel, ports::bind};
use crate::server::{
    Context, Result,
    records::{Network, Port},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Copies {
    /// `None` where the binding failed.
    pub(super) levels: BTreeMap<String, Option<BindingLevel>>,
    /// The hosts whose L2 agent has reported its copy up.
    pub(super) wired: BTreeSet<String>,
}

impl Copies {
    pub fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.levels.keys()
    }

    pub fn bound(&self) -> impl Iterator<Item = (&String, &BindingLevel)> {
        self.levels.iter().filter_map(|(host, level)| Some((host, level.as_ref()?)))
    }

    pub fn is_wired_on(&self, host: &str) -> bool {
        self.wired.contains(host)
    }

    /// Keeps the copies on `hosts`, and adds unbound ones on the rest of them.
    pub(super) fn spread(&mut self, hosts: &BTreeSet<String>) {
        self.levels = hosts.iter().map(|host| (host.clone(), self.levels.remove(host).flatten())).collect();
    }

    pub(super) fn failed(&self) -> impl Iterator<Item = &String> {
        self.levels.iter().filter(|(_, level)| level.is_none()).map(|(host, _)| host)
    }
}

impl Port {
    /// How the port is bound on each host that agents are told of. The active binding comes last.
    pub fn levels(&self) -> impl Iterator<Item = (&String, &BindingLevel)> {
        let bindings = self.bindings.iter().rev().filter_map(|it| Some((&it.host, it.level.as_ref()?)));
        self.copies.bound().filter(|_| self.is_distributed()).chain(bindings)
    }

    /// The segment that the agent on `host` is to wire the port to.
    pub fn segment_on(&self, host: &str) -> Option<&Segment> {
        match self.copies.levels.get(host) {
            Some(level) if self.may_wire_copies() => level.as_ref().map(|level| &level.segment.segment),
            _ => self.binding().segment(),
        }
    }

    /// Agents leave an HA router's ports alone until it is active somewhere.
    fn may_wire_copies(&self) -> bool {
        self.is_distributed() || self.binding().level.is_some()
    }

    pub(super) fn report_copy(&mut self, host: Option<&str>, is_up: bool) {
        let Some(host) = host else { return };
        if is_up && self.may_wire_copies() && self.copies.levels.get(host).is_some_and(Option::is_some) {
            self.copies.wired.insert(host.to_owned());
        } else {
            self.copies.wired.remove(host);
        }
    }
}

/// Binds the copies that are not bound, or whose segment has gone.
pub(super) fn bind_copies(cx: &Context, port: &mut Port) -> Result<()> {
    let network = if port.copies.is_empty() { None } else { cx.get::<Network>(port.network_id)? };
    let segments = network.map(|network| network.segments).unwrap_or_default();
    let mut copies = std::mem::take(&mut port.copies);
    for (host, level) in &mut copies.levels {
        *level = level.take().and_then(|old| {
            Some(BindingLevel { segment: segments.iter().find(|it| it.id == old.segment.id)?.clone(), ..old })
        });
        if level.is_none() {
            let mut binding = Binding { host: host.clone(), ..Binding::default() };
            bind(cx, port, &mut binding)?;
            *level = binding.level;
            copies.wired.remove(host);
        }
    }
    copies.wired.retain(|host| port.may_wire_copies() && copies.levels.contains_key(host));
    port.copies = copies;
    Ok(())
}

//! The roots of all that is wanted: the profile, and the ports that are plugged.

use std::collections::BTreeSet;

use isospin_model::PortId;

use super::{profile::Profile, query::Query, state::HostState};

impl HostState {
    pub(crate) fn new(profile: Profile) -> Self {
        let mut state = Self { profile, ..Self::default() };
        for kind in state.profile.tunnel_types.clone() {
            state.want(Query::tunnels(kind));
        }
        if state.profile.distributed {
            state.want(Query::DVR_MACS);
        }
        state
    }

    pub(crate) fn plug(&mut self, port: PortId) {
        self.plugged.insert(port);
        self.want(Query::port(port));
    }

    pub(crate) fn unplug(&mut self, port: PortId) {
        if self.plugged.remove(&port) {
            self.reports.note_unplugged(port);
        }
        self.release(Query::port(port));
        self.forget_finished_report(port);
    }

    pub(crate) fn set_plugged(&mut self, ports: &BTreeSet<PortId>) {
        let (came, went) = (ports - &self.plugged, &self.plugged - ports);
        for port in came {
            self.plug(port);
        }
        for port in went {
            self.unplug(port);
        }
    }
}

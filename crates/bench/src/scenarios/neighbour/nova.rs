//! Stand-ins for Keystone and for Nova's events, one of whose cells can be down.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use isospin_lab::{Builder, Heard, Lab, Resource, Said, StandIn, Value, json};

const PORT: u16 = 8774;

#[derive(Clone)]
pub(super) struct Nova {
    state: Arc<Mutex<State>>,
    _listeners: Arc<Vec<StandIn>>,
}

#[derive(Default)]
struct State {
    failing_instances: BTreeSet<String>,
    refusals: usize,
    plugged_ports: BTreeSet<String>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Nova {
    pub(super) fn configure(builder: Builder) -> Builder {
        builder
            .set("nova", "auth_url", &format!("http://127.0.0.1:{PORT}"))
            .set("nova", "username", "neutron")
            .set("nova", "password", "neutron")
            .set("nova", "project_name", "service")
            .set("DEFAULT", "notify_nova_on_port_status_changes", "true")
            .set("DEFAULT", "notify_nova_on_port_data_changes", "true")
            // The default of 2 s would hide a delay.
            .set("DEFAULT", "send_events_interval", "0.1")
    }

    /// Listens on the host of each of the two servers.
    pub(super) fn start(lab: &Lab) -> Result<Self> {
        let state = Arc::<Mutex<State>>::default();
        let listen = |server| {
            let state = state.clone();
            StandIn::start(lab.server_host(server), PORT, move |heard| lock(&state).answer(heard))
        };
        let listeners = vec![listen(1)?, listen(2)?];
        Ok(Self { state, _listeners: Arc::new(listeners) })
    }

    /// From now on a request that names one of these instances fails as a whole. Returns how many have failed so far.
    pub(super) fn fail_for(&self, instances: BTreeSet<String>) -> usize {
        let mut state = lock(&self.state);
        state.failing_instances = instances;
        state.refusals
    }

    pub(super) fn has_heard_of_plug(&self, port: &Resource) -> bool {
        lock(&self.state).plugged_ports.contains(port.id())
    }
}

impl State {
    fn answer(&mut self, heard: &Heard) -> Said {
        if heard.target.contains("/auth/tokens") {
            let endpoint = json!({"interface": "public", "url": format!("http://127.0.0.1:{PORT}/v2.1")});
            let catalog = json!([{"type": "compute", "endpoints": [endpoint]}]);
            let token = json!({"token": {"expires_at": "2999-01-01T00:00:00.000000Z", "catalog": catalog}});
            return (201, vec![("X-Subject-Token", "bench".to_owned())], token);
        }
        let body = heard.json();
        let events = || body["events"].as_array().into_iter().flatten();
        if events().filter_map(|event| event["server_uuid"].as_str()).any(|id| self.failing_instances.contains(id)) {
            self.refusals += 1;
            return (500, Vec::new(), Value::Null);
        }
        let plugs = events().filter(|event| event["name"] == "network-vif-plugged");
        self.plugged_ports.extend(plugs.filter_map(|event| Some(event["tag"].as_str()?.to_owned())));
        (200, Vec::new(), body)
    }
}

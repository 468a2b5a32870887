//! Routers as metering agents know them, and the one call that those agents make.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::RouterId;
use serde_json::{Value, json};

use super::documents::{MeteringLabel, MeteringLabelRule};
use crate::{
    api::Result,
    bus::Endpoint,
    msgs::{
        agent::L3_AGENT,
        metering::{GetSyncDataMetering, Label, LabelRule, MeteredRouter},
        topics::METERING_PLUGIN,
    },
    server::{
        framework::{
            Catalog, Context, Meta,
            rpc::{RpcMethods, RpcTopic},
        },
        plugins::agents::scheduling,
        records::{Agent, DvrHostBinding, Router},
    },
};

pub(super) fn register(catalog: &mut Catalog) {
    catalog.add(RpcTopic(|_, _| Endpoint::new(METERING_PLUGIN).without_fanout().workers(2)));
    catalog.add(RpcMethods(METERING_PLUGIN, |topic| topic.read(get_sync_data_metering)));
}

fn get_sync_data_metering(cx: &Context, call: &GetSyncDataMetering) -> Result<Option<Vec<Value>>> {
    let routers: Vec<Router> = match call.host.as_deref().filter(|host| !host.is_empty()) {
        Some(host) => cx.get_many(routers_on(cx, host)?)?,
        None => cx.all()?,
    };
    let (mut labels, mut described) = (Labels::load(cx)?, Vec::new());
    for router in routers.iter().filter(|router| router.admin_state_up) {
        let labels = labels.of(cx, router)?;
        if !labels.is_empty() {
            described.push(describe(router, labels));
        }
    }
    Ok(Some(described))
}

/// Those that are scheduled to the host, and the distributed ones of which it has a part.
fn routers_on(cx: &Context, host: &str) -> Result<BTreeSet<RouterId>> {
    let scheduled = scheduling::ids_served_by(cx, Agent::id_of(L3_AGENT, host))?.into_iter().map(RouterId);
    let distributed = cx.find(DvrHostBinding::BY_HOST, host)?.into_iter().map(|binding| binding.router_id);
    Ok(scheduled.chain(distributed).collect())
}

/// Finds routers' labels, and reads each only once.
pub(super) struct Labels {
    shared: Vec<Label>,
    by_project: BTreeMap<String, Vec<Label>>,
}

impl Labels {
    pub fn load(cx: &Context) -> Result<Self> {
        let shared = cx.find(MeteringLabel::BY_SHARED, true)?;
        let shared = shared.iter().map(|label| with_rules(cx, label)).collect::<Result<_>>()?;
        Ok(Self { shared, by_project: BTreeMap::new() })
    }

    pub fn of(&mut self, cx: &Context, router: &Router) -> Result<Vec<Label>> {
        let project = &router.meta.project_id;
        if !self.by_project.contains_key(project) {
            let own = cx.find(Meta::by_project::<MeteringLabel>(), project)?;
            let own = own.iter().filter(|label| !label.shared).map(|label| with_rules(cx, label));
            self.by_project.insert(project.clone(), own.collect::<Result<_>>()?);
        }
        Ok(self.shared.iter().chain(&self.by_project[project]).cloned().collect())
    }
}

pub(super) fn with_rules(cx: &Context, label: &MeteringLabel) -> Result<Label> {
    let rules = cx.find(MeteringLabelRule::BY_METERING_LABEL_ID, label.id)?.into_iter().map(|rule| LabelRule {
        id: rule.id,
        direction: rule.direction,
        excluded: rule.excluded,
        remote_ip_prefix: rule.remote_ip_prefix.map(|prefix| prefix.to_string()),
        source_ip_prefix: rule.source_ip_prefix.map(|prefix| prefix.to_string()),
        destination_ip_prefix: rule.destination_ip_prefix.map(|prefix| prefix.to_string()),
    });
    Ok(Label { id: label.id, name: label.name.clone(), shared: label.shared, rules: rules.collect() })
}

pub(super) fn describe(router: &Router, labels: Vec<Label>) -> Value {
    json!(MeteredRouter {
        id: router.id,
        project_id: Some(router.meta.project_id.clone()),
        tenant_id: Some(router.meta.project_id.clone()),
        gw_port_id: router.gateway.map(|gateway| gateway.port_id),
        distributed: router.distributed,
        labels,
    })
}

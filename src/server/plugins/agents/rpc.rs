//! State reports, and the calls by which an agent that speaks for many hosts, such as Ironic's, manages their records.

use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, SubsecRound, Utc};
use serde_json::Value;

use super::{pending::Pending, pending_work, refused, reports};
use crate::{
    api::{Error, Result},
    bus::Endpoint,
    msgs::{
        Method, Version,
        agent::{
            AgentStatus, AgentUpdated, DeleteAgent, GetAgents, HasAliveNeutronServer, ReportAgentResourceVersions,
            ReportAnswer, ReportState,
        },
        topics,
    },
    server::{
        framework::{
            Catalog, Context, Database, objects,
            outbox::{
                history::Observer,
                renewal::{self, Renewal, Renewer},
            },
            rpc::{CallId, RpcMethods, RpcTopic, Topic, views},
            run_hooks,
        },
        records::Agent,
    },
};

/// Declares the topics on which agents of every type call.
pub(super) fn register(catalog: &mut Catalog) {
    catalog.add(RpcTopic(|_, workers| {
        Endpoint::new(topics::PLUGIN).without_fanout().workers(workers).version(Version(1, 10))
    }));
    catalog.add(RpcTopic(|settings, _| {
        let workers = settings.server.rpc_state_report_workers;
        Endpoint::new(topics::REPORTS).without_fanout().workers(workers).version(Version(1, 4))
    }));
    catalog.add(RpcTopic(|_, _| Endpoint::fanouts(topics::RESOURCE_VERSIONS, [topics::RESOURCE_VERSIONS])));

    catalog.add(RpcMethods(topics::PLUGIN, add_methods)).add(RpcMethods(topics::REPORTS, add_methods));
    catalog.add(RpcMethods(topics::RESOURCE_VERSIONS, |topic| {
        topic.write(|cx, report: &ReportAgentResourceVersions| objects::merge_versions(cx, &report.version_map))
    }));

    catalog.add(Renewer(&[AgentUpdated::NAME], renewal::repeat));
    // Servers share the versions through the database.
    catalog.add(Renewer(&[ReportAgentResourceVersions::NAME], |_, _| Ok(Renewal::Obsolete)));
}

/// Adds the methods that are the same on `q-plugin` and `q-reports-plugin`.
fn add_methods(topic: Topic) -> Topic {
    let (started, observer) = (Utc::now(), topic.observer.clone());
    topic
        .read(get_agents)
        .write(delete_agent)
        .read(|_, _: &HasAliveNeutronServer| Ok(true))
        .on(move |database, call, id| report(database, call, id, started, observer.clone()))
}

fn get_agents(cx: &Context, call: &GetAgents) -> Result<Vec<Value>> {
    let mut filters = call.filters.clone();
    if let Some(alive) = filters.remove("is_active").filter(|alive| !alive.is_null()) {
        filters.insert("alive".into(), alive);
    }
    views::<Agent>(cx, &filters, &[])
}

fn delete_agent(cx: &Context, call: &DeleteAgent) -> Result<()> {
    let agent = cx.lock::<Agent>(Agent::id_of(&call.agent_type, &call.host))?;
    Ok(agent.map_or(Ok(()), |agent| cx.delete(&agent))?)
}

async fn report(
    database: Database,
    mut call: ReportState,
    id: CallId,
    started: DateTime<Utc>,
    observer: Arc<Observer>,
) -> Result<Option<ReportAnswer>> {
    let time: NaiveDateTime = call.time.parse().map_err(|error| Error::invalid(format!("time: {error}")))?;
    // It has waited in the queue while no server ran, and says nothing of the present.
    if time.and_utc() < started.trunc_subsecs(0) {
        return Ok(None);
    }
    let heard = call.agent_state.history.take();
    let record = move |cx: &Context| {
        let state = &call.agent_state.agent_state;
        let status = reports::report(cx, state)?;
        let is_behind = refused::take_behind(cx, Agent::id_of(&state.agent_type, &state.host))?;
        // Hooks request the tasks that an arrival makes possible. Most arrivals make none, and need no second look.
        run_hooks(cx)?;
        let has_tasks = !cx.changes::<Pending>()?.is_empty();
        Ok((if is_behind { AgentStatus::Revived } else { status }, has_tasks))
    };
    let (status, has_tasks) = id.write(&database, record).await?;
    if has_tasks {
        pending_work::do_small_tasks(&database).await;
    }
    Ok(Some(observer.answer(status, heard)))
}

//! The topics that the server answers on. Each call is one transaction, and one that writes takes effect [once](super::once).

use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, SubsecRound, Utc};
use serde_json::value::{RawValue, to_raw_value};

use super::{
    arrivals, cores,
    lists::{self, List},
    once::CallId,
    store::Database,
};
use crate::{
    bus::Endpoint,
    msgs::{
        Failure, Method, Version,
        agent::{AgentStatus, HasAliveNeutronServer, ReportAgentResourceVersions, ReportAnswer, ReportState},
        topics,
    },
    server::{
        Caller, Context, Error, Result, agents,
        extensions::Feature,
        ml2,
        notify::{history::Observer, refused},
        objects,
        rpc::{self, devices, dhcp, dvr, l3, resources, security_groups},
    },
    settings::Settings,
};

pub(crate) fn all(database: &Database, settings: &Settings, observer: &Arc<Observer>) -> Vec<Endpoint> {
    let started = Utc::now();
    // A worker mostly waits for the database. With more workers than connections, their shares would mean nothing.
    let workers =
        settings.server.rpc_workers.unwrap_or_else(|| (2 * cores()).clamp(4, settings.database.connections()));
    let topic = |endpoint| Topic { endpoint, database: database.clone() };

    let plugin = topic(Endpoint::new(topics::PLUGIN).without_fanout().workers(workers).version(Version(1, 10)))
        .read(resources::bulk_pull)
        .read(resources::pull)
        .read(resources::get_port_ids)
        .read(resources::get_ports)
        .read(resources::get_ports_by_vnic_type_and_host)
        .read(resources::get_dhcp_port)
        .read(resources::get_networks)
        .read(resources::get_network_details)
        .write_list(devices::update_device_list)
        .write(devices::update_device_up)
        .write(devices::update_device_down)
        .write(devices::get_device_details)
        .write(devices::get_devices_details_list)
        .write(devices::get_devices_details_list_and_failed_devices)
        .write(ml2::tunnel_sync)
        .write(dvr::get_dvr_mac_address_by_host)
        .read(dvr::get_dvr_mac_address_list)
        .read(dvr::get_ports_on_host_by_subnet)
        .read(dvr::get_subnet_for_dvr)
        .read(security_groups::security_group_info_for_devices)
        .read(security_groups::security_group_rules_for_devices)
        .read(dhcp::get_active_networks_info)
        .read(dhcp::get_network_info)
        .write(dhcp::create_dhcp_port)
        .write(dhcp::update_dhcp_port)
        .write(dhcp::release_dhcp_port)
        .write_list(dhcp::dhcp_ready_on_ports)
        .reports(started, observer);
    let reports = Endpoint::new(topics::REPORTS).without_fanout().workers(settings.server.rpc_state_report_workers);
    let reports = topic(reports.version(Version(1, 4))).reports(started, observer);
    let versions = topic(Endpoint::fanouts(topics::RESOURCE_VERSIONS, [topics::RESOURCE_VERSIONS]))
        .write(|cx, report: &ReportAgentResourceVersions| objects::merge_versions(cx, &report.version_map));
    let routers = Feature::Router.is_on(settings).then(|| {
        topic(Endpoint::new(topics::L3_PLUGIN).without_fanout().workers(workers).version(Version(1, 13)))
            .read(l3::get_router_ids)
            .read(l3::sync_routers)
            .write(l3::update_floatingip_statuses)
            .read(l3::get_service_plugin_list)
            .read(resources::get_networks)
            .read(l3::get_host_ha_router_count)
            .write(l3::update_all_ha_network_port_statuses)
            .write_list(l3::update_ha_routers_states)
            .read(dvr::get_ports_by_subnet)
            .write(dvr::get_agent_gateway_port)
            .write(dvr::delete_agent_gateway_port)
    });
    [plugin, reports, versions].into_iter().chain(routers).map(|topic| topic.endpoint).collect()
}

struct Topic {
    endpoint: Endpoint,
    database: Database,
}

impl Topic {
    /// The reply may be long, so it is encoded on the transaction's thread, once that has given back its connection.
    fn read<M: Method>(self, answer: impl Fn(&Context, &M) -> Result<M::Reply> + Copy + Send + 'static) -> Self {
        self.on_encoded(move |database, call: M, _| async move {
            database
                .run_within_share(move |server| encode(&server.read(&Caller::system(), |cx| answer(cx, &call))?))
                .await
        })
    }

    fn write<M: Method>(self, answer: impl Fn(&Context, &M) -> Result<M::Reply> + Copy + Send + 'static) -> Self {
        self.on_encoded(move |database, call: M, id| async move {
            id.write(&database, move |cx| encode(&answer(cx, &call)?)).await
        })
    }

    fn write_list<M: List>(self, answer: fn(&Context, &M) -> Result<M::Reply>) -> Self {
        self.on(move |database, call, id| lists::record(database, call, id, answer))
    }

    fn on<M: Method, F>(self, answer: impl Fn(Database, M, CallId) -> F + 'static) -> Self
    where
        F: Future<Output = Result<M::Reply>> + 'static,
    {
        self.on_encoded(move |database, call: M, id| {
            let answer = answer(database, call, id);
            async { encode(&answer.await?) }
        })
    }

    fn on_encoded<M: Method, F>(self, answer: impl Fn(Database, M, CallId) -> F + 'static) -> Self
    where
        F: Future<Output = Result<Box<RawValue>>> + 'static,
    {
        let database = self.database.clone();
        let endpoint = self.endpoint.on_encoded(move |call, unique_id| {
            let answer = answer(database.clone(), call, CallId::new(unique_id));
            async { answer.await.map_err(failure) }
        });
        Self { endpoint, ..self }
    }

    fn reports(self, started: DateTime<Utc>, observer: &Arc<Observer>) -> Self {
        let observer = observer.clone();
        let topic = self.read(rpc::agents::get_agents).write(rpc::agents::delete_agent);
        topic
            .read(|_, _: &HasAliveNeutronServer| Ok(true))
            .on(move |database, call, id| report(database, call, id, started, observer.clone()))
    }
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
        let status = agents::report(cx, state)?;
        let is_behind = refused::take_behind(cx, agents::Agent::id_of(&state.agent_type, &state.host))?;
        Ok((if is_behind { AgentStatus::Revived } else { status }, agents::any_arrived(cx)?))
    };
    let (status, has_arrived) = id.write(&database, record).await?;
    if has_arrived {
        arrivals::do_small_tasks(&database).await;
    }
    Ok(Some(observer.answer(status, heard)))
}

fn encode(reply: &impl serde::Serialize) -> Result<Box<RawValue>> {
    to_raw_value(reply).map_err(Error::internal)
}

fn failure(error: Error) -> Failure {
    if error.status == 500 { Failure::internal(error.message) } else { Failure::neutron(error.kind, error.message) }
}

//! The broker, the server behind it, the database, Keystone and Nova.

use anyhow::{Context, Result, bail};
use isospin_store::Store;
use tokio::{net::TcpStream, task::spawn_blocking};

use super::{
    deadline::{TIMEOUT, in_time},
    finding::Finding,
};
use crate::{
    api::{
        self,
        keystone::Session,
        nova::{Nova, Refusal},
    },
    bus::{Bus, EventSender, Transport},
    msgs::{Target, agent::HasAliveNeutronServer, topics},
    server::registry,
    settings::{AuthStrategy, Role, Settings},
};

pub(super) async fn examine(settings: &Settings) -> Vec<Finding> {
    let (broker, notifications, server, metadata) =
        tokio::join!(broker(settings), notifications(settings), server(settings), metadata(settings));
    broker.into_iter().chain(notifications).chain(server).chain(metadata).collect()
}

async fn broker(settings: &Settings) -> Vec<Finding> {
    if settings.common.uses_memory_bus() {
        return vec![Finding::ok("broker", "in memory")];
    }
    let connect = async {
        let bus = Transport::from_settings(settings)?.agent_bus(&format!("doctor-{}", std::process::id()));
        anyhow::Ok((bus.connect().await?, bus))
    };
    let (mut session, bus) = match in_time(connect).await {
        Ok(connected) => connected,
        Err(error) => {
            let fix = "start RabbitMQ, or correct the host, password and vhost in transport_url";
            return vec![Finding::failed("broker", error, fix)];
        }
    };
    let mut findings = vec![Finding::ok("broker", &session)];
    if !settings.has_role(Role::Server) {
        let answer = tokio::select! {
            answer = ask_server(&bus) => answer,
            lost = session.run() => Err(lost.into()),
        };
        let fix = "start it, with the same transport_url, control_exchange and queue options as here";
        findings.push(Finding::of("server", answer, fix));
    }
    session.close().await;
    findings
}

async fn notifications(settings: &Settings) -> Option<Finding> {
    settings.notifications.transport_url.as_ref()?;
    let connect = async {
        let sender = EventSender::new(&format!("doctor-{}", std::process::id()), settings)?;
        let Some(bus) = sender.bus() else { return anyhow::Ok(None) };
        let session = bus.connect().await?;
        let address = session.to_string();
        session.close().await;
        Ok(Some(address))
    };
    let fix = "start RabbitMQ, or correct [oslo_messaging_notifications] transport_url";
    Some(Finding::of("notifications", in_time(connect).await.transpose()?, fix))
}

async fn ask_server(bus: &Bus) -> Result<&'static str> {
    bus.call_within(&Target::any(topics::REPORTS), &HasAliveNeutronServer {}, TIMEOUT).await?;
    Ok("answers over the broker")
}

async fn server(settings: &Settings) -> Vec<Finding> {
    if !settings.has_role(Role::Server) {
        return Vec::new();
    }
    let (database, keystone, nova) = tokio::join!(database(settings), keystone(settings), nova(settings));
    let fix = "start it, create an empty database for isospin, or correct [database] connection";
    let opens = database.is_ok();
    let mut findings = vec![Finding::of("database", database, fix)];
    if opens {
        let fix = "repair the row in isospin_documents or restore it from a backup; see docs/database.md";
        findings.push(Finding::of("documents", documents(settings).await, fix));
    }
    if let Err(error) = api::check(settings) {
        findings.push(Finding::failed("certificates", error, "name readable PEM files"));
    }
    findings.push(Finding::of("keystone", keystone, "start Keystone, or correct [keystone_authtoken]"));
    findings.extend(nova);
    findings
}

async fn database(settings: &Settings) -> Result<String> {
    let url = settings.database.connection.clone();
    let examined = in_time(spawn_blocking(move || Store::examine(url.expose(), &[]))).await??;
    let state = if examined.is_some() { "is up to date" } else { "will be set up or migrated at the next start" };
    Ok(format!("{} {state}", settings.database.connection))
}

/// This has no deadline, since it reads the whole database.
async fn documents(settings: &Settings) -> Result<&'static str> {
    let url = settings.database.connection.clone();
    match spawn_blocking(move || Store::examine(url.expose(), registry::kinds())).await?? {
        None => Ok("not read, since the next start sets them up or upgrades them"),
        Some(problems) if problems.is_empty() => Ok("all are readable, and indexed as they should be"),
        Some(problems) => bail!("{} with a problem: {}", problems.len(), problems[..problems.len().min(10)].join("; ")),
    }
}

async fn keystone(settings: &Settings) -> Result<&'static str> {
    if settings.server.auth_strategy == AuthStrategy::NoAuth {
        return Ok("not used: whoever reaches the API is admin");
    }
    in_time(Session::new(&settings.keystone)?.login(None)).await?;
    Ok("accepts the server's account")
}

async fn nova(settings: &Settings) -> Option<Finding> {
    if !settings.server.notify_nova_on_port_status_changes && !settings.server.notify_nova_on_port_data_changes {
        return None;
    }
    let outcome = nova_takes_events(settings).await;
    // A Nova that is absent may be yet to come. One that refuses us fails every boot until someone acts.
    if outcome.as_ref().is_err_and(|error| error.is::<Refusal>()) {
        return Some(Finding::advised("nova", outcome));
    }
    let fix = "start Nova or correct [nova], or turn off both notify_nova_on_port_* options if there is no Nova";
    Some(Finding::of("nova", outcome, fix).at_worst_a_warning())
}

async fn nova_takes_events(settings: &Settings) -> Result<String> {
    if settings.nova.auth_url.is_none() {
        bail!("[nova] has no account, so instances would wait in vain to hear that their ports are ready");
    }
    let nova = Nova::new(settings)?;
    Ok(format!("takes events at {}", in_time(nova.examine()).await?))
}

async fn metadata(settings: &Settings) -> Option<Finding> {
    if !settings.has_role(Role::Metadata) {
        return None;
    }
    let (host, port) = (settings.metadata.nova_metadata_host.as_str(), settings.metadata.nova_metadata_port);
    let place = format!("{host} port {port}");
    let reached = in_time(TcpStream::connect((host, port))).await.with_context(|| format!("cannot reach {place}"));
    let fix = "if guests need metadata, start Nova's metadata service or set nova_metadata_host";
    Some(Finding::of("nova metadata", reached.map(|_| &place), fix).at_worst_a_warning())
}

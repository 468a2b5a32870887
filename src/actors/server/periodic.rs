//! What no request brings about: moving work off dead agents, and another try at ports that could not be bound.
//!
//! Every server runs these. Each step checks again under its locks, so it does not matter which comes first.

use std::time::Duration;

use isospin_supervision::{Child, Life};

use super::{
    items::{self, Failure},
    store::Database,
};
use crate::{
    msgs::agent::OVS_AGENT,
    server::{
        Result,
        agents::Agent,
        records::{Network, Router},
        scheduling::{self, Hosted, pending::Task},
    },
    settings,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) fn child(database: &Database) -> Child {
    let database = database.clone();
    Child::task("periodic", move |life| run(database.clone(), life))
}

async fn run(database: Database, life: Life) -> anyhow::Result<()> {
    let settings = database.server(&life).await.settings;
    let pause = (settings.server.agent_down_time / 3).min(LONGEST_PAUSE);
    loop {
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        items::show(&life, &life.wait_for("the database", || round(&database, &settings.server)).await);
    }
}

async fn round(database: &Database, options: &settings::Server) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    if options.allow_automatic_l3agent_failover {
        failures.extend(fail_over::<Router>(database).await?);
    }
    if options.allow_automatic_dhcp_failover {
        failures.extend(fail_over::<Network>(database).await?);
    }
    failures.extend(rebind(database).await?);
    Ok(failures)
}

async fn fail_over<R: Hosted + 'static>(database: &Database) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    for (resource, agent) in database.read(scheduling::stranded::<R>).await? {
        if let Err(error) = database.write(move |cx| scheduling::fail_over::<R>(cx, resource, agent)).await {
            failures.push(Failure::of(database, &format!("move {}", R::KIND), resource.to_string(), error).await?);
        }
    }
    Ok(failures)
}

/// An agent's return rebinds its ports, but misses one whose own transaction was still open.
async fn rebind(database: &Database) -> Result<Vec<Failure>> {
    let tasks = database.read(|cx| {
        let alive = Agent::of_type(cx, OVS_AGENT)?.into_iter().filter(|agent| agent.is_alive(cx));
        let tasks = alive.map(|agent| Task::BindPorts(agent.host));
        tasks.map(|task| Ok((task.items(cx)?, task))).collect::<Result<Vec<_>>>()
    });
    let mut failures = Vec::new();
    for (ports, task) in tasks.await? {
        failures.extend(items::perform(database, &task, ports).await?);
    }
    Ok(failures)
}

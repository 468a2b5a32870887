//! What no request brings about: moving work off dead agents, and another try at ports that could not be bound.
//!
//! Every server runs these. Each step checks again under its locks, so it does not matter which comes first.

use std::time::Duration;

use isospin_supervision::{Child, Life};

use super::store::Database;
use crate::{
    msgs::agent::OVS_AGENT,
    server::{
        Caller, Result, Server,
        agents::Agent,
        ml2,
        records::{Network, Router},
        scheduling::{self, Hosted},
    },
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
        life.wait_for("the database", || database.run(round)).await;
    }
}

fn round(server: &Server) -> Result<()> {
    if server.settings.server.allow_automatic_dhcp_failover {
        fail_over::<Network>(server)?;
    }
    if server.settings.server.allow_automatic_l3agent_failover {
        fail_over::<Router>(server)?;
    }
    rebind(server)
}

fn fail_over<R: Hosted>(server: &Server) -> Result<()> {
    let caller = Caller::system();
    for (resource, agent) in server.read(&caller, scheduling::stranded::<R>)? {
        server.write(&caller, |cx| scheduling::fail_over::<R>(cx, resource, agent))?;
    }
    Ok(())
}

/// An agent's return rebinds its ports, but misses one whose own transaction was still open.
fn rebind(server: &Server) -> Result<()> {
    let caller = Caller::system();
    let hosts = server.read(&caller, |cx| {
        let mut hosts = Vec::new();
        for agent in Agent::of_type(cx, OVS_AGENT)? {
            if agent.is_alive(cx) && ml2::has_failed_ports(cx, &agent.host)? {
                hosts.push(agent.host);
            }
        }
        Ok(hosts)
    })?;
    hosts.iter().try_for_each(|host| server.write(&caller, |cx| ml2::rebind_failed(cx, host)))
}

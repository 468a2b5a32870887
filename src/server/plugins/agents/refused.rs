//! Notifications that the broker has refused. They wait in a queue per target, out of the way of all others, until they
//! have been [renewed](renew) or their agents have been told to pull everything.

use isospin_model::AgentId;
use isospin_store::{Document, Mark, OutboxRow, Tx};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::warn;

use crate::{
    api::{Error, Result},
    msgs::{
        Notification, Target,
        agent::{AgentUpdated, DHCP_AGENT, L3_AGENT, METERING_AGENT},
        topics,
    },
    server::{
        framework::{
            Context,
            outbox::{
                enqueue, queue_name,
                renewal::{Renewal, renew},
            },
        },
        records::Agent,
    },
};

/// How the names of those queues start.
pub(crate) const REFUSED_QUEUES: &str = "refused";

#[derive(Serialize, Deserialize)]
pub(crate) struct Refused {
    pub target: Target,
    pub method: String,
    pub reason: String,
    /// The outbox queue that it came from.
    pub queue: String,
    /// `None` if it would only be refused again.
    pub notification: Option<Notification>,
}

impl Refused {
    pub(crate) fn set_aside(&self, tx: &Tx) -> Result<()> {
        let queue = queue_name(REFUSED_QUEUES, &format!("{}/{}", self.target, self.notification.is_some()));
        Ok(tx.outbox_push(&queue, &serde_json::to_string(self).map_err(Error::internal)?)?)
    }

    pub(crate) fn read(row: &OutboxRow) -> Option<Self> {
        serde_json::from_str(&row.payload).inspect_err(|error| warn!("dropped outbox row {}: {error}", row.seq)).ok()
    }

    /// Puts what is still true of it back in its queue. Says whether that makes it good; if not, [`Self::give_up`] will.
    pub(crate) fn repeat(&self, cx: &Context) -> Result<bool> {
        let Some(old) = &self.notification else { return Ok(false) };
        match renew(cx, old).inspect_err(|error| warn!("cannot repeat {}: {error}", self.method)) {
            Ok(Renewal::Cast(args)) => enqueue(cx, &self.queue, old.with_args(args)).map(|()| true),
            Ok(Renewal::Obsolete) => Ok(true),
            Ok(Renewal::Pull) | Err(_) => Ok(false),
        }
    }

    /// Makes the target's agents pull everything, which makes good all that was set aside for it.
    pub(crate) fn give_up(&self, cx: &Context) -> Result<()> {
        let (topic, host) = match &self.target {
            Target::Host { topic, host } => (topic.as_str(), Some(host)),
            Target::Any { topic } | Target::Fanout { topic } => (topic.as_str(), None),
        };
        let agents: Vec<Agent> = host.map_or_else(|| cx.all(), |host| cx.find(Agent::BY_HOST, host))?;
        for agent in agents.iter().filter(|agent| listens_to(&agent.agent_type, topic)) {
            cx.put(&Behind { agent: agent.id })?;
            // These need not wait for their next report. If this is refused too, it keeps the refusal in sight.
            if host.is_some() && [DHCP_AGENT, L3_AGENT].contains(&agent.agent_type.as_str()) {
                let updated = AgentUpdated { payload: json!({"admin_state_up": agent.admin_state_up}) };
                enqueue(cx, &self.queue, Notification::new(self.target.clone(), &updated))?;
            }
        }
        Ok(())
    }
}

fn listens_to(agent_type: &str, topic: &str) -> bool {
    let is_l3 = [topics::L3_AGENT, topics::CONNTRACK_HELPER_PUSHES, topics::NDP_PROXY_PUSHES].contains(&topic)
        || topic.starts_with("neutron-vo-PortForwarding-");
    match agent_type {
        DHCP_AGENT => topic == topics::DHCP_AGENT,
        L3_AGENT => is_l3 || topic == topics::NETWORK_UPDATE,
        METERING_AGENT => topic == topics::METERING_AGENT,
        _ => !is_l3 && ![topics::DHCP_AGENT, topics::METERING_AGENT].contains(&topic),
    }
}

/// An agent that may have missed something. Its next report is answered with `revived`, on which any agent resyncs.
#[derive(Serialize, Deserialize)]
pub(crate) struct Behind {
    agent: AgentId,
}

impl Document for Behind {
    const KIND: &'static str = "agent_behind";

    fn id(&self) -> String {
        self.agent.to_string()
    }
}

/// Says whether the agent was behind, and forgets it.
pub(crate) fn take_behind(cx: &Context, agent: AgentId) -> Result<bool> {
    let Some(behind) = cx.get::<Behind>(agent)? else { return Ok(false) };
    cx.delete(&behind)?;
    Ok(true)
}

pub(super) fn forget_deleted_agents(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Agent>(since)? {
        if let (Some(deleted), None) = (change.before, change.after) {
            take_behind(cx, deleted.id)?;
        }
    }
    Ok(())
}

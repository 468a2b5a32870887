//! Work that an agent's arrival makes possible.
//!
//! It can concern every network of the cloud, so the transaction that brings the agent only notes it. Any server then
//! does it, in one transaction for each item, and removes the note.

use isospin_store::Document;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Hosted, could_get_agent, schedule};
use crate::server::{
    Context, Error, Result, ml2,
    records::{Network, Port, Router},
};

const LOCK: &str = "pending-tasks";

/// The most urgent comes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Task {
    /// Another try at the ports that could not be bound on a host.
    BindPorts(String),
    ScheduleRouters,
    ScheduleNetworks,
}

impl Task {
    /// Notes that all of it is to be done, also if a server has begun already.
    pub fn request(self, cx: &Context) -> Result<()> {
        cx.lock_name(LOCK)?;
        Ok(cx.put(&Pending { task: self, request: Uuid::new_v4(), failed: None })?)
    }

    /// The ids of everything that it may concern.
    pub fn items(&self, cx: &Context) -> Result<Vec<String>> {
        Ok(match self {
            Self::BindPorts(host) => cx.find_ids::<Port>("failed_on", [host])?,
            Self::ScheduleRouters => cx.all_ids::<Router>()?,
            Self::ScheduleNetworks => cx.all_ids::<Network>()?,
        })
    }

    /// Whether the item is worth a transaction that writes.
    pub fn concerns(&self, cx: &Context, id: &str) -> Result<bool> {
        match self {
            Self::BindPorts(_) => Ok(true),
            Self::ScheduleRouters => could_get_agent::<Router>(cx, id),
            Self::ScheduleNetworks => could_get_agent::<Network>(cx, id),
        }
    }

    pub fn perform(&self, cx: &Context, id: &str) -> Result<()> {
        match self {
            Self::BindPorts(_) => ml2::rebind(cx, id.parse().map_err(Error::internal)?),
            Self::ScheduleRouters => lock_and_schedule::<Router>(cx, id),
            Self::ScheduleNetworks => lock_and_schedule::<Network>(cx, id),
        }
    }

    /// What is done to an item, for messages.
    pub fn action(&self) -> &'static str {
        match self {
            Self::BindPorts(_) => "bind port",
            Self::ScheduleRouters => "schedule router",
            Self::ScheduleNetworks => "schedule network",
        }
    }
}

fn lock_and_schedule<R: Hosted>(cx: &Context, id: &str) -> Result<()> {
    cx.lock::<R>(id)?.map_or(Ok(()), |resource| schedule(cx, &resource))
}

/// A task that has been requested and is not finished.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub task: Task,
    /// Tells a later request for the same task from this one.
    request: Uuid,
    /// Once every item has been tried, those that are left.
    pub failed: Option<Vec<String>>,
}

impl Document for Pending {
    const KIND: &'static str = "pending_task";

    fn id(&self) -> String {
        match &self.task {
            Task::BindPorts(host) => format!("ports/{host}"),
            Task::ScheduleRouters => "routers".to_owned(),
            Task::ScheduleNetworks => "networks".to_owned(),
        }
    }
}

impl Pending {
    pub fn all(cx: &Context) -> Result<Vec<Self>> {
        let mut all = cx.all::<Self>()?;
        all.sort_by(|one, other| one.task.cmp(&other.task));
        Ok(all)
    }

    /// Notes that only the `failed` items are left, unless the task has been requested again.
    pub fn settle(&self, cx: &Context, failed: &[String]) -> Result<()> {
        cx.lock_name(LOCK)?;
        match cx.get::<Self>(self.id())?.filter(|stored| stored.request == self.request) {
            Some(stored) if failed.is_empty() => Ok(cx.delete(&stored)?),
            Some(stored) => Ok(cx.update(&Self { failed: Some(failed.to_vec()), ..stored })?),
            None => Ok(()),
        }
    }
}

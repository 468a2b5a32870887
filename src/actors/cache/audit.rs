//! How the cache differs from what the server says now, for `isospin verify`.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{
    Cache,
    fetch::{Answer, fetch},
};
use crate::{msgs::inspect::Difference, plan::cache::Ticket};

/// Less than the control socket waits for a role's answer.
const PATIENCE: Duration = Duration::from_secs(25);
/// A server that is away shows sooner.
const PATIENCE_WITH_ONE_CALL: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 4;
const MOST_SHOWN: usize = 20;

/// What `verify` and `explain` say of a group whose list does not come.
pub(crate) const PARTIAL: &str = "the server does not list its members, which may be too many for one message; \
                                  rules that name it admit only the members that this host knows of";

impl Cache {
    /// Asks for everything again, and changes nothing.
    pub(crate) async fn differences(&self) -> Vec<Difference> {
        let partial = self.state().partial_groups().into_iter();
        let mut found = Vec::from_iter(partial.map(|id| Difference::new(format_args!("security group {id}"), PARTIAL)));
        if let Some(trouble) = self.server_trouble() {
            found.push(Difference::new("server", trouble));
            return found;
        }
        let (deadline, tickets) = (Instant::now() + PATIENCE, self.state().audit_tickets());
        let mut checks = stream::iter(&tickets).map(|ticket| self.check(ticket, deadline)).buffer_unordered(AT_ONCE);
        while let Some((ticket, outcome)) = checks.next().await {
            match outcome {
                Ok(differences) => found.extend(differences),
                Err(why) => {
                    found.push(Difference::new(ticket, format_args!("the server could not be asked: {why}")));
                    if !ticket.ask.is_listing() {
                        break;
                    }
                }
            }
        }
        if found.len() > MOST_SHOWN {
            let more = found.drain(MOST_SHOWN..).count();
            found.push(Difference::new("cache", format_args!("and {more} more")));
        }
        found
    }

    async fn check<'a>(&self, ticket: &'a Ticket, deadline: Instant) -> (&'a Ticket, Result<Vec<Difference>, String>) {
        let deadline =
            if ticket.ask.is_listing() { deadline } else { deadline.min(Instant::now() + PATIENCE_WITH_ONE_CALL) };
        let outcome = match timeout_at(deadline, fetch(self, self.0.heartbeat.bus(), ticket)).await {
            Err(_) => Err("it did not answer in time".to_owned()),
            Ok(Err(error)) => Err(error.to_string()),
            Ok(Ok(Answer::Objects(answer))) => Ok(self.state().compare(ticket, &answer)),
            Ok(Ok(Answer::Tunnels(kind, all))) => Ok(Vec::from_iter(self.state().compare_tunnels(kind, &all))),
            Ok(Ok(Answer::DvrMacs(own, all))) => {
                Ok(Vec::from_iter(self.state().compare_dvr_macs(own.mac_address, &all)))
            }
        };
        (ticket, outcome)
    }
}

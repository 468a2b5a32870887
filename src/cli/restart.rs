//! `isospin restart`: restarts one subtree of a running daemon.

use std::process::ExitCode;

use anyhow::{Result, bail};
use isospin_supervision::Fault;
use serde::de::IgnoredAny;

use super::client::Daemons;
use crate::msgs::control::Request;

/// Restart one actor or subtree; traffic goes on meanwhile
#[derive(Debug, clap::Args)]
pub(crate) struct Restart {
    /// Its path as `isospin tree` shows it, such as ovs/switch/ports
    path: String,
    /// Make the actor panic instead, to see its supervisor recover
    #[arg(long, group = "fault")]
    panic: bool,
    /// Make the actor hang instead, until a deadline of five seconds finds it stuck
    #[arg(long, group = "fault")]
    hang: bool,
    /// Strike in the middle of the work instead: let the actors at or below the path pass this many fault points, and
    /// hit the one that comes to the next within ten seconds
    #[arg(long, value_name = "POINTS", requires = "fault")]
    after: Option<u32>,
    #[command(flatten)]
    daemons: Daemons,
}

impl Restart {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self { path, panic, hang, after, daemons } = self;
        let mut owners = daemons.send_to_owners::<IgnoredAny>(&Request::Tree { path: path.clone() })?;
        if owners.iter().any(|reply| reply.outcome.is_ok()) {
            owners.retain(|reply| reply.outcome.is_ok());
        }
        if owners.len() > 1 {
            let sockets: Vec<_> = owners.iter().map(|reply| reply.socket.display().to_string()).collect();
            bail!("several daemons have {path}; choose one with --socket: {}", sockets.join(", "));
        }
        let owner = owners.remove(0);
        owner.outcome?;
        let (request, doing) = match after {
            Some(points_to_pass) => {
                let fault = if hang { Fault::Hang } else { Fault::Panic };
                (Request::Inject { path: path.clone(), fault, points_to_pass }, "armed a fault at or below")
            }
            None if hang => (Request::Hang { path: path.clone() }, "hanging"),
            None => (Request::Restart { path: path.clone(), panic }, if panic { "crashing" } else { "restarting" }),
        };
        for reply in Daemons::at(owner.socket).send::<()>(&request)? {
            reply.outcome?;
        }
        println!("{doing} {path}");
        Ok(ExitCode::SUCCESS)
    }
}

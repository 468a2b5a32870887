//! `isospin restart`: restarts one subtree of a running daemon.

use std::process::ExitCode;

use anyhow::{Result, bail};
use serde::de::IgnoredAny;

use super::client::Daemons;
use crate::msgs::control::Request;

/// Restart one actor or subtree; traffic goes on meanwhile
#[derive(Debug, clap::Args)]
pub(crate) struct Restart {
    /// Its path as `isospin tree` shows it, such as ovs/switch/ports
    path: String,
    /// Make the actor panic instead, to see its supervisor recover
    #[arg(long)]
    panic: bool,
    /// Make the actor hang instead, until a deadline of five seconds finds it stuck
    #[arg(long, conflicts_with = "panic")]
    hang: bool,
    #[command(flatten)]
    daemons: Daemons,
}

impl Restart {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self { path, panic, hang, daemons } = self;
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
        let (request, doing) = match hang {
            true => (Request::Hang { path: path.clone() }, "hanging"),
            false => (Request::Restart { path: path.clone(), panic }, if panic { "crashing" } else { "restarting" }),
        };
        for reply in Daemons::at(owner.socket).send::<()>(&request)? {
            reply.outcome?;
        }
        println!("{doing} {path}");
        Ok(ExitCode::SUCCESS)
    }
}

//! `isospin health`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
};

use anyhow::Result;

use super::client::Daemons;
use crate::msgs::control::{Condition, Request};

/// Say whether the daemons can serve, for a container's probes; exit 1 if one cannot
#[derive(Debug, clap::Args)]
pub(super) struct Health {
    /// Pass a daemon that answers, even while it waits for Open vSwitch, the broker or the database
    #[arg(long)]
    live: bool,
    /// Print a line of JSON for each daemon
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemons: Daemons,
}

impl Health {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut healthy = true;
        for reply in self.daemons.send::<Condition>(&Request::Health)? {
            let condition = reply.outcome?;
            if self.json {
                writeln!(stdout(), "{}", serde_json::to_string(&condition)?)?;
            } else {
                writeln!(stdout(), "{}: {}", condition.program, condition.summary)?;
            }
            healthy &= condition.can_serve || self.live;
        }
        Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

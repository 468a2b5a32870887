//! `isospin reload` and `isospin log-level`: changes to daemons that keep running.

use std::process::ExitCode;

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::client::Daemons;
use crate::{
    msgs::control::{Reloaded, Request},
    telemetry::logging::LogLevel,
};

/// Read the configuration again, as SIGHUP does, and say what needs a restart
#[derive(Debug, clap::Args)]
pub(crate) struct Reload {
    #[command(flatten)]
    each: EachDaemon,
}

/// Show or set how much the daemons log, until their next reload
#[derive(Debug, clap::Args)]
pub(crate) struct SetLogLevel {
    level: Option<LogLevel>,
    #[command(flatten)]
    each: EachDaemon,
}

#[derive(Debug, clap::Args)]
struct EachDaemon {
    /// Print one line of JSON for each daemon
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemons: Daemons,
}

impl Reload {
    pub(crate) fn run(self) -> Result<ExitCode> {
        self.each.report(&Request::Reload, "reloaded", |Reloaded { applied, need_restart }| {
            let applied = if applied.is_empty() {
                "nothing to apply".to_owned()
            } else {
                format!("applied {}", applied.join(", "))
            };
            if need_restart.is_empty() {
                applied
            } else {
                format!("{applied}; a restart is needed for {}", need_restart.join(", "))
            }
        })
    }
}

impl SetLogLevel {
    pub(crate) fn run(self) -> Result<ExitCode> {
        self.each.report(&Request::LogLevel { set: self.level }, "level", |level: LogLevel| {
            format!("{level:?}").to_lowercase()
        })
    }
}

impl EachDaemon {
    fn report<T: Serialize + DeserializeOwned>(
        &self,
        request: &Request,
        key: &str,
        words: fn(T) -> String,
    ) -> Result<ExitCode> {
        let mut code = ExitCode::SUCCESS;
        for reply in self.daemons.send::<T>(request)? {
            let socket = reply.socket.display();
            match reply.outcome {
                Ok(answer) if self.json => println!("{}", json!({"socket": reply.socket, key: answer})),
                Ok(answer) => println!("{socket}: {}", words(answer)),
                Err(refusal) => {
                    eprintln!("{socket}: {refusal}");
                    code = ExitCode::FAILURE;
                }
            }
        }
        Ok(code)
    }
}

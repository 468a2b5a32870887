//! One file per command.

mod adjust;
mod bench;
mod chaos;
mod check_config;
mod client;
mod daemon;
mod doctor;
mod explain;
mod health;
mod lab;
mod manuals;
mod release;
mod restart;
mod simulate;
mod trace;
mod tree;
mod verify;

use std::{env, io, path::Path, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::settings::{ConfigArgs, Program, Role};

/// OpenStack Neutron's ML2/OVS control plane as supervised actors
#[derive(Debug, Parser)]
#[command(name = "isospin", version)]
enum Command {
    /// Run the server and every agent in one process, on SQLite and an in-memory bus
    Standalone(ConfigArgs),
    /// Run the API, RPC and periodic workers
    Server(ConfigArgs),
    Agent(daemon::Agent),
    CheckConfig(check_config::CheckConfig),
    Doctor(doctor::Doctor),
    Health(health::Health),
    Tree(tree::Tree),
    Restart(restart::Restart),
    Explain(explain::Explain),
    Trace(trace::Trace),
    Verify(verify::Verify),
    Release(release::Release),
    Reload(adjust::Reload),
    LogLevel(adjust::SetLogLevel),
    Chaos(chaos::Chaos),
    Lab(lab::LabCommand),
    Bench(bench::Bench),
    Simulate(simulate::Simulate),
    #[command(hide = true)]
    Manuals(manuals::Manuals),
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Standalone(config) => daemon::run(&Program::Standalone, config),
            Self::Server(config) => daemon::run(&Program::Roles(vec![Role::Server]), config),
            Self::Agent(command) => command.run(),
            Self::CheckConfig(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Health(command) => command.run(),
            Self::Tree(command) => command.run(),
            Self::Restart(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Trace(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Release(command) => command.run(),
            Self::Reload(command) => command.run(),
            Self::LogLevel(command) => command.run(),
            Self::Chaos(command) => command.run(),
            Self::Lab(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Simulate(command) => command.run(),
            Self::Manuals(command) => command.run(),
        }
    }
}

/// isospin under the name of a stock Neutron program, whose role it takes
#[derive(Debug, Parser)]
#[command(version)]
struct StockProgram {
    #[command(flatten)]
    config: ConfigArgs,
}

pub(crate) fn main() -> ExitCode {
    let called = env::args_os().next().unwrap_or_default();
    let ended = match Path::new(&called).file_name().and_then(|name| Role::from_stock_program(name.to_str()?)) {
        Some(role) => daemon::run(&Program::Roles(vec![role]), StockProgram::parse().config),
        None => Command::parse().run(),
    };
    ended.unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, is no failure worth a message.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("isospin: {error:#}");
        }
        ExitCode::FAILURE
    })
}

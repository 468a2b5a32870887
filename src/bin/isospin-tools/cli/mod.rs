//! One file per command.

mod bench;
mod chaos;
mod lab;
mod manuals;
mod program;
mod simulate;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use isospin::cli::{exit_code, tools};

#[derive(Debug, Parser)]
#[command(name = "isospin", version)]
enum Command {
    Chaos(chaos::Chaos),
    Lab(lab::LabCommand),
    Bench(bench::Bench),
    Simulate(simulate::Simulate),
    Manuals(manuals::Manuals),
}

/// This program's commands, as `isospin --help` describes them.
fn command() -> clap::Command {
    let describe = |all: clap::Command, listed: clap::Command| {
        let about = listed.get_about().cloned().unwrap_or_default();
        all.mut_subcommand(listed.get_name(), |own| own.about(about).hide(listed.is_hide_set()))
    };
    tools::commands().fold(Command::command(), describe)
}

pub(crate) fn main() -> ExitCode {
    exit_code(match Command::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit()) {
        Command::Chaos(command) => command.run(),
        Command::Lab(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Simulate(command) => command.run(),
        Command::Manuals(manuals) => manuals.run(&command()),
    })
}

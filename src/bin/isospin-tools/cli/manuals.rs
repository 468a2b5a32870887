//! `isospin manuals`: man pages and shell completions, made from the commands' own help.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap_complete::{Shell, generate_to};

#[derive(Debug, clap::Args)]
pub(crate) struct Manuals {
    directory: PathBuf,
}

impl Manuals {
    pub(crate) fn run(self, tools: &clap::Command) -> Result<ExitCode> {
        let write = || {
            fs::create_dir_all(&self.directory)?;
            for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
                generate_to(shell, &mut every_command(tools), "isospin", &self.directory)?;
            }
            clap_mangen::generate_to(every_command(tools), &self.directory)
        };
        write().with_context(|| format!("could not write to {}", self.directory.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Of both programs, with their arguments.
fn every_command(tools: &clap::Command) -> clap::Command {
    let complete = |all: clap::Command, own: &clap::Command| {
        all.mut_subcommand(own.get_name(), |listed| own.clone().display_order(listed.get_display_order()))
    };
    tools.get_subcommands().fold(isospin::cli::command(), complete)
}

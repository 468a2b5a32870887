//! `isospin manuals`: man pages and shell completions, made from the commands' own help.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::{Shell, generate_to};

/// Write the man pages and shell completions into a directory
#[derive(Debug, clap::Args)]
pub(crate) struct Manuals {
    directory: PathBuf,
}

impl Manuals {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let write = || {
            fs::create_dir_all(&self.directory)?;
            for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
                generate_to(shell, &mut super::Command::command(), "isospin", &self.directory)?;
            }
            clap_mangen::generate_to(super::Command::command(), &self.directory)
        };
        write().with_context(|| format!("could not write to {}", self.directory.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

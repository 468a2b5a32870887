//! `isospin verify`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::client::Daemons;
use crate::msgs::inspect::{self, Difference};

/// Compare this host with what is wanted of it; exit 1 on any difference
#[derive(Debug, clap::Args)]
pub(super) struct Verify {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemons: Daemons,
}

impl Verify {
    pub(super) fn run(self) -> Result<ExitCode> {
        let answers = self.daemons.ask(&inspect::Verify {})?;
        ensure!(!answers.is_empty(), "no agent runs on this host, so there is nothing to compare");
        let roles: Vec<_> = answers.iter().map(|answer| answer.role.as_str()).collect();
        let mut differences = Vec::new();
        for answer in answers {
            let own = answer.outcome.unwrap_or_else(|error| vec![Difference::new("cannot be checked", error)]);
            differences.extend(own.into_iter().map(|difference| (answer.role, difference)));
        }
        let mut out = stdout().lock();
        if self.json {
            let each = differences.iter().map(
                |(role, Difference { object, problem })| json!({ "role": role, "object": object, "problem": problem }),
            );
            writeln!(out, "{}", json!({ "roles": roles, "differences": each.collect::<Vec<_>>() }))?;
        } else if differences.is_empty() {
            writeln!(out, "This host matches what is wanted ({}).", roles.join(", "))?;
        } else {
            for (role, Difference { object, problem }) in &differences {
                writeln!(out, "{role}: {object}: {problem}")?;
            }
        }
        Ok(if differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

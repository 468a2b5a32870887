//! `isospin explain`.

use std::{
    io::{Write, stdout},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use isospin_model::PortId;
use serde::Serialize;

use super::client::Daemons;
use crate::{
    msgs::inspect::{self, Step},
    settings::Role,
};

/// Show each step that a port takes from plug to ACTIVE, and what it waits for; exit 1 if it waits
#[derive(Debug, clap::Args)]
pub(super) struct Explain {
    /// The port's id
    port: PortId,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemons: Daemons,
}

#[derive(Serialize)]
struct Explanation {
    port: PortId,
    /// What stands in the way of the first step that is not done.
    cause: Option<String>,
    steps: Vec<RoleStep>,
}

#[derive(Serialize)]
struct RoleStep {
    role: Role,
    #[serde(flatten)]
    step: Step,
}

impl Explain {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut steps = Vec::new();
        for answer in self.daemons.ask(&inspect::Explain { port: self.port })? {
            let own = answer.outcome.unwrap_or_else(|error| vec![Step::awaited("answered", error)]);
            steps.extend(own.into_iter().map(|step| RoleStep { role: answer.role, step }));
        }
        ensure!(
            !steps.is_empty(),
            "no role on this host knows port {}; ask on the host that it is bound to",
            self.port
        );
        steps.sort_by_key(|RoleStep { role, step }| (step.name == Step::ACTIVE, *role));
        let cause = steps.iter().find(|each| !each.step.done).map(|each| each.step.detail.clone());
        let explanation = Explanation { port: self.port, cause, steps };
        if self.json {
            writeln!(stdout(), "{}", serde_json::to_string(&explanation)?)?;
        } else {
            explanation.print(&mut stdout().lock())?;
        }
        Ok(if explanation.cause.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

impl Explanation {
    fn print(&self, out: &mut impl Write) -> Result<()> {
        for RoleStep { role, step } in &self.steps {
            let at = step.at.map(|at| at.format("%F %T%.3fZ").to_string()).unwrap_or_default();
            let state = if step.done { "done" } else { "WAITING" };
            writeln!(out, "{state:<7}  {:<6}  {:<9}  {at:<24}  {}", role.as_str(), step.name, step.detail)?;
        }
        match &self.cause {
            Some(cause) => writeln!(out, "\nPort {} is held up: {cause}", self.port)?,
            None => writeln!(out, "\nPort {} waits for nothing on this host.", self.port)?,
        }
        Ok(())
    }
}

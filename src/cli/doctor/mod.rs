//! `isospin doctor`: whether this host has what the roles need. It changes nothing.

mod machine;
mod multicast;
mod selinux;
mod services;
mod switch;

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use crate::{
    host::capabilities,
    settings::{ConfigArgs, Program, Role, Settings},
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Check privileges, programs, Open vSwitch, the broker, the database and the clock
#[derive(Debug, clap::Args)]
pub(crate) struct Doctor {
    /// standalone, or any of server,ovs,dhcp,l3,metadata [default: all five if files are given, else standalone]
    #[arg(value_name = "ROLES")]
    program: Option<Program>,
    #[command(flatten)]
    config: ConfigArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// The roles run, but something is missing or at risk.
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    detail: String,
    /// Present unless all is well.
    fix: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, detail: impl Display) -> Self {
        Self { check, status: Status::Ok, detail: detail.to_string(), fix: None }
    }

    fn failed(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self { check, status: Status::Failed, detail: format!("{detail:#}"), fix: Some(fix.to_string()) }
    }

    fn of(check: &'static str, outcome: Result<impl Display>, fix: impl Display) -> Self {
        outcome.map_or_else(|error| Self::failed(check, error, fix), |detail| Self::ok(check, detail))
    }

    /// For the start-up checks, whose errors read "problem; fix".
    fn advised(check: &'static str, outcome: Result<impl Display>) -> Self {
        match outcome {
            Ok(detail) => Self::ok(check, detail),
            Err(error) => {
                let text = format!("{error:#}");
                let (problem, fix) = text.split_once("; ").unwrap_or((&text, "run this as the daemon's user"));
                Self::failed(check, problem, fix)
            }
        }
    }

    fn at_worst_a_warning(self) -> Self {
        Self { status: if self.status == Status::Ok { Status::Ok } else { Status::Warning }, ..self }
    }
}

impl Doctor {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let unnamed = if self.config.names_files() { Program::Roles(Role::ALL.to_vec()) } else { Program::Standalone };
        let program = self.program.unwrap_or(unnamed);
        capabilities::assume(program.roles())?;
        // A wrong option has its default in effect, so further checks would examine something that was not meant.
        let findings = match self.config.load(&program) {
            Ok(settings) => {
                let system = actix::System::new();
                let findings = system.block_on(examine(&settings));
                // Dropping the runtime would wait for a call to a database that has gone silent.
                std::mem::forget(system);
                findings
            }
            Err(error) => {
                let fix = "correct it and run this again; `isospin check-config` shows the whole configuration";
                error.to_string().lines().map(|line| Finding::failed("configuration", line, fix)).collect()
            }
        };
        let healthy = findings.iter().all(|finding| finding.status != Status::Failed);
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{:#}", json!({"healthy": healthy, "roles": program.roles(), "checks": findings}))?;
        } else {
            print(&mut out, &program, &findings)?;
        }
        Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn examine(settings: &Settings) -> Vec<Finding> {
    let unknown = settings.report.unknown().map(|remark| {
        Finding::failed("configuration", remark, "correct or remove the line; it has no effect").at_worst_a_warning()
    });
    let mut findings = vec![Finding::ok("configuration", "usable")];
    findings.extend(unknown);
    findings.extend(machine::examine(settings));
    let (switch, services) = tokio::join!(switch::examine(settings), services::examine(settings));
    findings.extend(switch.into_iter().chain(services));
    findings
}

async fn in_time<T, E: Into<anyhow::Error>>(attempt: impl Future<Output = Result<T, E>>) -> Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, attempt).await;
    outcome.ok().with_context(|| format!("no answer within {} s", PATIENCE.as_secs()))?.map_err(Into::into)
}

fn print(out: &mut impl Write, program: &Program, findings: &[Finding]) -> io::Result<()> {
    let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or_default();
    for Finding { check, status, detail, fix } in findings {
        let status = match status {
            Status::Ok => "ok",
            Status::Warning => "warn",
            Status::Failed => "FAIL",
        };
        writeln!(out, "{status:4}  {check:width$}  {detail}")?;
        if let Some(fix) = fix {
            writeln!(out, "{:4}  {:width$}  fix: {fix}", "", "")?;
        }
    }
    match findings.iter().filter(|finding| finding.status == Status::Failed).count() {
        0 => writeln!(out, "\nThis host can run {}.", program.name()),
        failed => writeln!(out, "\n{failed} of {} checks failed for {}.", findings.len(), program.name()),
    }
}

//! The command: runs every check and prints the findings.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use serde_json::json;

use super::{
    finding::{Finding, Status},
    machine, services, switch,
};
use crate::{
    host::capabilities,
    server::registry,
    settings::{ConfigArgs, Program, Role, Settings},
};

/// Check privileges, programs, Open vSwitch, the broker, the database and the clock
#[derive(Debug, clap::Args)]
pub(crate) struct Doctor {
    /// standalone, or any of server,ovs,dhcp,l3,metadata [default: all five if files are given, else standalone]
    #[arg(value_name = "ROLES")]
    pub(super) program: Option<Program>,
    #[command(flatten)]
    config: ConfigArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let unnamed = if self.config.names_files() { Program::Roles(Role::ALL.to_vec()) } else { Program::Standalone };
        let program = self.program.unwrap_or(unnamed);
        capabilities::assume(program.roles())?;
        // A wrong option has its default in effect, so further checks would examine something that was not meant.
        let with_policy = |mut settings| {
            registry::review_policy(&mut settings);
            settings.checked()
        };
        let findings = match self.config.load(&program).and_then(with_policy) {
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

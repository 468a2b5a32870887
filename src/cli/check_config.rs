//! `isospin check-config`: what a configuration means to isospin.

use std::{
    fmt::Write as _,
    io::{self, Write as _},
    process::ExitCode,
    str::FromStr,
};

use clap::ValueEnum;
use isospin_oslo::config::Origin;
use serde_json::json;

use crate::{
    server::{framework::policy::Review, registry},
    settings::{ConfigArgs, Program, Remark, Report, Role, Verdict},
};

/// Values longer than this do not widen their column.
const WIDEST_COLUMN: usize = 56;

/// Show which options are in effect, which are ignored, and which would stop the start
#[derive(Debug, clap::Args)]
pub(crate) struct CheckConfig {
    /// standalone, or any of server,ovs,dhcp,l3,metadata,metering [default: all of them]
    #[arg(value_name = "ROLES")]
    program: Option<Program>,
    #[command(flatten)]
    config: ConfigArgs,
    /// Also list the options left at their defaults, and say what each option does
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl FromStr for Program {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "standalone" {
            return Ok(Self::Standalone);
        }
        let role = |name: &str| Role::from_stock_program(name).or_else(|| Role::from_str(name, true).ok());
        let roles = text.split(',').map(role).collect::<Option<_>>();
        roles
            .map(Self::Roles)
            .ok_or_else(|| "expected standalone, or any of server,ovs,dhcp,l3,metadata,metering".to_owned())
    }
}

impl CheckConfig {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let program = self.program.clone().unwrap_or_else(|| Program::Roles(Role::ALL.to_vec()));
        let (policy, mut report) = match self.config.inspect(&program) {
            Ok(mut settings) => (registry::review_policy(&mut settings), settings.report),
            Err(error) if self.json => {
                writeln!(io::stdout(), "{:#}", json!({"usable": false, "error": error.to_string()}))?;
                return Ok(ExitCode::FAILURE);
            }
            Err(error) => return Err(error.into()),
        };
        if self.program.is_none() {
            // These files may not be meant for the role that misses something in them.
            report.problems.retain(|problem| problem.origin != Origin::Default);
        }
        let usable = report.problems.is_empty();
        let text = if self.json {
            let mut object = json!(report);
            object["usable"] = usable.into();
            object["roles"] = json!(program.roles());
            object["policy"] = json!(policy);
            format!("{object:#}\n")
        } else {
            render(&report, &policy, &program, self.all)?
        };
        io::stdout().write_all(text.as_bytes())?;
        Ok(if usable { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn render(report: &Report, policy: &Review, program: &Program, all: bool) -> Result<String, std::fmt::Error> {
    let mut out = String::new();
    let roles: Vec<&str> = program.roles().iter().map(|role| role.as_str()).collect();
    let files: Vec<String> = report.files.iter().map(|file| file.display().to_string()).collect();
    writeln!(out, "Roles: {}", roles.join(", "))?;
    writeln!(out, "Files: {}", if files.is_empty() { "none".to_owned() } else { files.join(", ") })?;

    let mut shown: Vec<_> = report.in_effect.iter().filter(|entry| all || entry.origin != Origin::Default).collect();
    shown.sort_by_key(|entry| entry.section);
    let lines: Vec<String> = shown.iter().map(|entry| format!("{} = {}", entry.option, entry.value)).collect();
    let width = lines.iter().map(String::len).filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or_default();
    writeln!(out, "\nIn effect")?;
    let mut section = None;
    for (entry, line) in shown.iter().zip(&lines) {
        if section.replace(entry.section) != Some(entry.section) {
            writeln!(out, "  [{}]", entry.section)?;
        }
        if all {
            writeln!(out, "    # {}", entry.help)?;
        }
        writeln!(out, "    {line:width$}  ({})", entry.origin)?;
    }
    if !all {
        writeln!(out, "  {} more have their defaults; --all lists them.", report.in_effect.len() - shown.len())?;
    }

    render_policy(&mut out, policy)?;

    let (unsupported, wrong) = report.problems.iter().partition(|remark| remark.verdict == Verdict::Unsupported);
    let groups: [(&str, Vec<&Remark>); 3] =
        [("Ignored", report.ignored.iter().collect()), ("Unsupported", unsupported), ("Wrong", wrong)];
    for (heading, remarks) in groups.iter().filter(|(_, remarks)| !remarks.is_empty()) {
        writeln!(out, "\n{heading}")?;
        remarks.iter().try_for_each(|remark| writeln!(out, "  {remark}"))?;
    }
    match report.problems.len() {
        0 => writeln!(out, "\nThis configuration is usable.")?,
        1 => writeln!(out, "\nisospin would not start: 1 problem.")?,
        count => writeln!(out, "\nisospin would not start: {count} problems.")?,
    }
    Ok(out)
}

fn render_policy(out: &mut String, policy: &Review) -> std::fmt::Result {
    if policy.files.is_empty() {
        return Ok(());
    }
    let files: Vec<String> = policy.files.iter().map(|file| file.display().to_string()).collect();
    writeln!(out, "\nPolicy rules that differ from the defaults, of {}", files.join(", "))?;
    for difference in &policy.differences {
        writeln!(out, "  {}: {}  ({})", difference.name, difference.rule, difference.origin)?;
        writeln!(out, "    default: {}", difference.default.as_deref().unwrap_or("none"))?;
    }
    Ok(())
}

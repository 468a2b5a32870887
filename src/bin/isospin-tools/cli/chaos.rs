//! `isospin chaos`: breaks a lab of its own on purpose, and checks that it heals.

use std::{
    env, fs,
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use isospin_chaos::{Run, Schedule, Setup};

#[derive(Debug, clap::Args)]
pub(super) struct Chaos {
    /// Decides the faults and the workload [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults there are, about 20 to a storm
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    faults: u16,
    /// Take the faults from this file instead
    #[arg(long, value_name = "FILE", conflicts_with = "faults")]
    scenario: Option<PathBuf>,
    /// Go on for this long, ending none of isospin's processes, and check that they do not grow
    #[arg(long, value_name = "MINUTES", conflicts_with_all = ["faults", "scenario"])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1440))]
    soak: Option<u16>,
    /// Make no change through the API during a storm, so as to time the faults alone
    #[arg(long)]
    no_churn: bool,
    /// Leave out the project that works at its quotas and limits, as --no-churn and --stock do
    #[arg(long)]
    no_load: bool,
    /// Divide the sizes of what that project makes by this
    #[arg(long, value_name = "DIVISOR", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    #[arg(conflicts_with_all = ["no_load", "no_churn", "stock"])]
    shrink: u16,
    /// After a storm that does not settle, restart the agents that it hit and go on
    #[arg(long)]
    keep_going: bool,
    /// Print the faults as a scenario, and make no lab
    #[arg(long, conflicts_with = "json")]
    dry_run: bool,
    /// The directory for report.json, report.html and the logs [default: chaos-SEED]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Another build of isospin to play the roles
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
}

impl Chaos {
    pub(super) fn run(self) -> Result<ExitCode> {
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let schedule = match (&self.scenario, self.soak) {
            (Some(file), _) => fs::read_to_string(file)
                .map_err(Into::into)
                .and_then(|text| Schedule::parse(&text, &self.setup))
                .with_context(|| format!("the scenario {}", file.display()))?,
            (None, Some(minutes)) => Schedule::soak(seed, Duration::from_mins(minutes.into()), &self.setup),
            (None, None) => Schedule::seeded(seed, self.faults.into(), &self.setup),
        };
        if self.dry_run {
            write!(stdout(), "# Seed {seed}\n{schedule}")?;
            return Ok(ExitCode::SUCCESS);
        }

        let mut words: Vec<_> = env::args_os().map(|word| quoted(&word.to_string_lossy())).collect();
        words.extend(self.seed.is_none().then(|| format!("--seed {seed}")));
        let has_load = !self.no_load && !self.no_churn && self.setup.stock.is_empty();
        let run = Run {
            program: self.program.map_or_else(super::program::isospin, Ok)?,
            setup: self.setup,
            schedule,
            seed,
            churn: !self.no_churn,
            load_shrink: has_load.then_some(self.shrink.into()),
            keep_going: self.keep_going,
            replay: words.join(" "),
            output: self.output.unwrap_or_else(|| format!("chaos-{seed}").into()),
        };
        let report = run.go()?;
        if self.json {
            writeln!(stdout(), "{}", serde_json::to_string(&report)?)?;
        } else {
            writeln!(stdout(), "\n{report}The report is {}", run.output.join("report.html").display())?;
        }
        if report.passed {
            return Ok(ExitCode::SUCCESS);
        }
        eprintln!("To replay: {}", report.replay);
        Ok(ExitCode::FAILURE)
    }
}

fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=,@:".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

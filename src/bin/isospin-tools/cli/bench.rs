//! `isospin bench`.

use std::{
    io::{self, Write},
    path::{self, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use isospin_bench::{Load, Plan, Results, Scenario, System};

#[derive(Debug, clap::Args)]
pub(super) struct Bench {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    /// The systems to measure [default: all]
    #[arg(long, value_name = "SYSTEM,...", value_delimiter = ',')]
    systems: Vec<System>,
    /// The loads of the scenario `neighbour` [default: all]
    #[arg(long, value_name = "LOAD,...", value_delimiter = ',')]
    loads: Vec<Load>,
    /// Where to write results.json, results.md and results.svg
    #[arg(long, value_name = "DIRECTORY", default_value = "bench-results")]
    output: PathBuf,
    /// Keep the results that are in that directory, but for those that are measured again
    #[arg(long)]
    append: bool,
    /// Divide the numbers of ports, networks, agents and trials by this, for a quick look
    #[arg(long, value_name = "DIVISOR", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    shrink: u16,
    /// Measure another build of isospin [default: this one]
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Measure nothing: make the table and the chart anew from results.json
    #[arg(long, conflicts_with_all = ["scenarios", "systems", "loads", "append", "shrink", "program"])]
    redraw: bool,
}

impl Bench {
    pub(super) fn run(self) -> Result<ExitCode> {
        let Self { scenarios, systems, loads, output, append, shrink, program, redraw } = self;
        let results = if redraw {
            let results = Results::load(&output)?;
            results.save(&output)?;
            results
        } else {
            if cfg!(debug_assertions) && program.is_none() {
                eprintln!("this build is not optimized, so its figures mean little; scripts/bench makes one that is");
            }
            let isospin = program.map_or_else(super::program::isospin, path::absolute)?;
            Plan { isospin, systems, scenarios, loads, shrink: shrink.into(), output: output.clone(), append }.run()?
        };
        io::stdout().write_all(results.table().as_bytes())?;
        eprintln!("the results are in {}", output.join("results.{json,md,svg}").display());
        Ok(if results.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

//! `isospin simulate`.

use std::{
    fmt,
    io::{IsTerminal, Write, stderr, stdout},
    num::{NonZeroU16, NonZeroU64, NonZeroUsize},
    ops::Range,
    process::{Command, ExitCode, Stdio},
    sync::{Mutex, OnceLock, mpsc},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use nix::sys::resource::{Resource, setrlimit};
use serde::Serialize;
use tracing_subscriber::{EnvFilter, fmt::format::Writer};

use crate::simulation::{Check, Outcome, Plant, Simulator, Violation, storm::Storm};

/// Histories for one process. An agent's state lasts as long as its process, so one cannot run them all.
const BATCH: u64 = 100;
/// A batch that needs more processor time is spinning.
const BATCH_CPU_SECONDS: u64 = 300;
const MOST_LISTED: usize = 20;

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Simulate {
    /// The first history; the others have the seeds that follow
    #[arg(long, default_value_t = 0, global = true)]
    seed: u64,
    /// How many histories to run
    #[arg(long, default_value = "1000")]
    histories: NonZeroU64,
    /// How many to run at once [default: one for each processor]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Run one history, and print its steps and the agent's log; RUST_LOG=debug shows more
    #[arg(long, conflicts_with_all = ["histories", "jobs", "json"])]
    trace: bool,
    /// Misconfigure the agent, to see the checks fail
    #[arg(long)]
    plant: Option<Plant>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Run the histories in this process, and print a line of JSON for each
    #[arg(long, hide = true)]
    batch: bool,
    #[command(subcommand)]
    scenario: Option<Scenario>,
}

#[derive(Debug, clap::Subcommand)]
enum Scenario {
    /// Start many agents together against an overloaded server; exit 1 unless every port becomes ACTIVE
    Storm {
        /// How many agents start
        #[arg(long, default_value = "200")]
        agents: NonZeroU16,
        /// The ports of the first agent; the others have one each
        #[arg(long, default_value = "10000")]
        ports: NonZeroU16,
    },
}

#[derive(Default, Serialize)]
struct Summary {
    histories: u64,
    faults: u64,
    strikes: u64,
    simulated_seconds: f64,
    seconds: f64,
    failures: Vec<Outcome>,
}

impl Simulate {
    pub(super) fn run(self) -> Result<ExitCode> {
        if let Some(Scenario::Storm { agents, ports }) = self.scenario {
            return self.storm(Storm { seed: self.seed, agents: agents.get(), ports: ports.get() });
        }
        let count = if self.trace { 1 } else { self.histories.get() };
        let seeds = self.seed..self.seed.checked_add(count).context("--seed is too large for that many histories")?;
        if self.batch || self.trace { self.run_here(seeds) } else { self.report(&self.run_in_batches(seeds)?) }
    }

    fn run_here(&self, seeds: Range<u64>) -> Result<ExitCode> {
        // Actors are made to panic, and their supervisors report it.
        std::panic::set_hook(Box::new(|_| {}));
        setrlimit(Resource::RLIMIT_CPU, BATCH_CPU_SECONDS, BATCH_CPU_SECONDS).ok();
        if self.trace {
            let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
            let clock: fn(&mut Writer) -> fmt::Result = simulated_time;
            let log = tracing_subscriber::fmt().with_ansi(false).with_target(false).log_internal_errors(false);
            log.with_timer(clock).with_env_filter(filter).init();
        }
        let (simulator, mut passed) = (Simulator::new(self.plant)?, true);
        for outcome in seeds.map(|seed| simulator.run(seed)) {
            passed &= outcome.violation.is_none();
            let line = match &outcome.violation {
                _ if self.batch => serde_json::to_string(&outcome)?,
                Some(violation) => format!("Digest {}. {violation}", outcome.digest),
                None => format!("Digest {}. No violation.", outcome.digest),
            };
            writeln!(stdout(), "{line}")?;
        }
        Ok(exit(passed))
    }

    fn run_in_batches(&self, seeds: Range<u64>) -> Result<Summary> {
        let jobs = self.jobs.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let batches =
            seeds.clone().step_by(BATCH as usize).map(|first| first..seeds.end.min(first.saturating_add(BATCH)));
        let (batches, started, mut summary) = (Mutex::new(batches), Instant::now(), Summary::default());
        thread::scope(|scope| {
            let (done, finished) = mpsc::channel();
            for done in std::iter::repeat_n(done, jobs.min(self.histories.get().div_ceil(BATCH) as usize)) {
                let next = || batches.lock().ok()?.next();
                scope.spawn(move || {
                    std::iter::from_fn(next).try_for_each(|batch| done.send(self.run_batch(batch)).ok())
                });
            }
            for outcomes in finished {
                for outcome in outcomes? {
                    summary.add(outcome);
                }
                if stderr().is_terminal() {
                    eprint!("{} histories, {} failed\r", summary.histories, summary.failures.len());
                }
            }
            anyhow::Ok(())
        })?;
        summary.failures.sort_by_key(|outcome| outcome.seed);
        Ok(Summary { seconds: started.elapsed().as_secs_f64(), ..summary })
    }

    /// A history that ends its process has failed, and the rest go on in another.
    fn run_batch(&self, mut seeds: Range<u64>) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        while !seeds.is_empty() {
            let range = [format!("--seed={}", seeds.start), format!("--histories={}", seeds.end - seeds.start)];
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["simulate", "--batch"]).args(range).args(self.plant_option()).stderr(Stdio::inherit());
            let output = command.output().context("cannot start a batch of histories")?;
            for outcome in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Outcome>().flatten() {
                seeds.start = outcome.seed + 1;
                outcomes.push(outcome);
            }
            outcomes.extend(seeds.next().map(|seed| {
                let violation =
                    Violation { check: Check::Crashed, what: format!("its process ended with {}", output.status) };
                Outcome {
                    seed,
                    faults: 0,
                    strikes: 0,
                    simulated_ms: 0,
                    digest: String::new(),
                    violation: Some(violation),
                }
            }));
        }
        Ok(outcomes)
    }

    fn plant_option(&self) -> Option<String> {
        Some(format!("--plant={}", self.plant?.to_possible_value()?.get_name()))
    }

    fn report(&self, summary: &Summary) -> Result<ExitCode> {
        let (mut out, Summary { histories, faults, strikes, simulated_seconds, seconds, failures }) =
            (stdout().lock(), summary);
        if self.json {
            writeln!(out, "{}", serde_json::to_string(summary)?)?;
            return Ok(exit(failures.is_empty()));
        }
        for (seed, violation) in
            failures.iter().filter_map(|failed| Some((failed.seed, failed.violation.as_ref()?))).take(MOST_LISTED)
        {
            writeln!(out, "seed {seed}: {violation}")?;
        }
        let (hours, failed) = (simulated_seconds / 3600.0, failures.len());
        writeln!(
            out,
            "{histories} histories with {faults} faults and {strikes} panics or hangs in mid-change, \
             {hours:.1} simulated hours in {seconds:.1} s: {failed} failed"
        )?;
        if let Some(first) = failures.first() {
            let plant = self.plant_option().map(|option| format!(" {option}")).unwrap_or_default();
            writeln!(out, "Replay the first with: isospin simulate --trace --seed={}{plant}", first.seed)?;
        }
        Ok(exit(failures.is_empty()))
    }

    fn storm(&self, storm: Storm) -> Result<ExitCode> {
        let figures = storm.run()?;
        let (mut out, json) = (stdout().lock(), serde_json::to_value(&figures)?);
        if self.json {
            writeln!(out, "{json}")?;
        } else {
            for (name, value) in json.as_object().into_iter().flatten() {
                writeln!(out, "{}: {value}", name.replace('_', " "))?;
            }
        }
        Ok(exit(figures.recovery_seconds.is_some()))
    }
}

impl Summary {
    fn add(&mut self, outcome: Outcome) {
        self.histories += 1;
        self.faults += u64::from(outcome.faults);
        self.strikes += u64::from(outcome.strikes);
        self.simulated_seconds += outcome.simulated_ms as f64 / 1000.0;
        self.failures.extend(outcome.violation.is_some().then_some(outcome));
    }
}

fn simulated_time(out: &mut Writer) -> fmt::Result {
    static START: OnceLock<tokio::time::Instant> = OnceLock::new();
    write!(out, "{:8.3}", START.get_or_init(tokio::time::Instant::now).elapsed().as_secs_f64())
}

fn exit(passed: bool) -> ExitCode {
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

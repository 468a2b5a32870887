//! Figures: recording them as they come, and saving them as JSON, a table and a chart.

mod chart;
mod table;
mod targets;

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    fs,
    path::Path,
    process::Command,
    time::Instant,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
pub(crate) use targets::key;

use crate::{Load, Plan, Scenario, System};

/// What a run has measured.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results {
    machine: String,
    versions: Vec<String>,
    figures: Vec<Figure>,
    /// The scenarios that could not be completed, each with its cause.
    pub failures: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Figure {
    system: System,
    scenario: Scenario,
    key: String,
    label: String,
    /// In the scenarios that measure at two sizes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    size: Option<String>,
    /// In the scenario `neighbour`, the other project's load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    beside: Option<Load>,
    unit: Unit,
    median: f64,
    samples: Vec<f64>,
    /// The same samples in the same lab, before any load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    usual: Vec<f64>,
    /// The machine's one-minute load average.
    load: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    Seconds,
    PerSecond,
    Mib,
    PercentOfCore,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1.0 => format!("{} ms", rounded(value * 1000.0)),
            Self::Seconds => format!("{} s", rounded(value)),
            Self::PerSecond => format!("{}/s", rounded(value)),
            Self::Mib => format!("{} MiB", rounded(value)),
            Self::PercentOfCore => format!("{value:.2}%"),
            Self::Count => count(value as usize),
        }
    }
}

/// To about three digits.
fn rounded(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as usize),
    }
}

/// With commas between the thousands.
pub(crate) fn count(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted.get(sorted.len() / 2)?.midpoint(sorted[(sorted.len() - 1) / 2]))
}

fn worst(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(0.0, f64::max)
}

impl Results {
    /// Reads what [`save`](Self::save) wrote.
    pub fn load(directory: &Path) -> Result<Self> {
        let file = directory.join("results.json");
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&file)?)?);
        read().with_context(|| format!("could not read {}", file.display()))
    }

    /// Writes `results.json`, `results.md` and `results.svg`.
    pub fn save(&self, directory: &Path) -> Result<()> {
        let files =
            [("json", serde_json::to_string_pretty(self)? + "\n"), ("md", self.table()), ("svg", chart::draw(self))];
        let write = || {
            fs::create_dir_all(directory)?;
            files.iter().try_for_each(|(kind, text)| fs::write(directory.join("results").with_extension(kind), text))
        };
        write().with_context(|| format!("could not write the results to {}", directory.display()))
    }

    /// The figures and targets, in Markdown.
    pub fn table(&self) -> String {
        table::write(self)
    }

    fn figure(&self, system: System, key: &str) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.system == system && figure.key == key)
    }

    /// One figure of each kind, in the order of the scenarios.
    fn rows(&self) -> Vec<&Figure> {
        let mut rows = Vec::<&Figure>::new();
        let mut figures = Vec::from_iter(&self.figures);
        figures.sort_by_key(|figure| (figure.scenario, figure.beside, figure.system));
        for figure in figures {
            if !rows.iter().any(|row| row.key == figure.key) {
                rows.push(figure);
            }
        }
        rows
    }
}

/// Shows a run's progress, and saves its results after each figure.
pub(crate) struct Recorder<'a> {
    plan: &'a Plan,
    results: RefCell<Results>,
    start: Instant,
    begun: Cell<usize>,
    total: usize,
}

impl<'a> Recorder<'a> {
    pub(crate) fn new(plan: &'a Plan, total: usize) -> Result<Self> {
        let isospin = version(&plan.isospin).with_context(|| format!("could not run {}", plan.isospin.display()))?;
        let others = ["ovs-vswitchd", "ovn-controller", "mariadbd", "dnsmasq"];
        let others =
            others.iter().flat_map(|program| ["/usr/sbin", "/usr/bin"].map(|dir| Path::new(dir).join(program)));
        let versions = [isospin].into_iter().chain(others.filter_map(|program| version(&program))).collect();
        let earlier = if plan.append { Results::load(&plan.output)? } else { Results::default() };
        let results = Results { machine: machine(), versions, ..earlier };
        results.save(&plan.output)?;
        Ok(Self { plan, results: results.into(), start: Instant::now(), begun: Cell::new(0), total })
    }

    pub(crate) fn say(&self, text: impl Display) {
        let seconds = self.start.elapsed().as_secs();
        eprintln!("{:2}:{:02} {text}", seconds / 60, seconds % 60);
    }

    pub(crate) fn scenario(
        &self,
        system: System,
        scenario: Scenario,
        beside: Option<Load>,
        measure: impl FnOnce(&Sheet) -> Result<()>,
    ) -> Result<()> {
        self.begun.set(self.begun.get() + 1);
        let name = beside.map_or_else(|| scenario.to_string(), |load| format!("{scenario} beside {load}"));
        self.say(format_args!("{}: {name} ({} of {})", system.title(), self.begun.get(), self.total));
        let subject = format!("{name} on {}:", system.title());
        let is_other = |figure: &Figure| (figure.system, figure.scenario, figure.beside) != (system, scenario, beside);
        self.results.borrow_mut().figures.retain(is_other);
        self.results.borrow_mut().failures.retain(|failure| !failure.starts_with(&subject));
        if let Err(error) = measure(&Sheet { recorder: self, system, scenario, size: None, beside, usual: Vec::new() })
        {
            let failure = format!("{subject} {error:#}");
            self.say(format_args!("FAILED {failure}"));
            self.results.borrow_mut().failures.push(failure);
        }
        self.results.borrow().save(&self.plan.output)
    }

    pub(crate) fn finish(self) -> Results {
        self.results.into_inner()
    }
}

/// Where one scenario puts its figures.
#[derive(Clone)]
pub(crate) struct Sheet<'a> {
    recorder: &'a Recorder<'a>,
    system: System,
    scenario: Scenario,
    size: Option<String>,
    beside: Option<Load>,
    usual: Vec<f64>,
}

impl Sheet<'_> {
    pub(crate) fn against(&self, usual: &[f64]) -> Self {
        Self { usual: to_microseconds(usual.iter().copied()), ..self.clone() }
    }

    pub(crate) fn at(&self, size: String) -> Self {
        Self { size: Some(size), ..self.clone() }
    }

    pub(crate) fn record(
        &self,
        key: &str,
        label: impl Into<String>,
        unit: Unit,
        samples: impl IntoIterator<Item = f64>,
    ) -> Result<()> {
        let Self { recorder, system, scenario, size, beside, usual } = self.clone();
        let samples = to_microseconds(samples);
        let (label, median) = (label.into(), median(&samples).context("there is no sample")?);
        let at = size.as_ref().map(|size| format!(" at {size}")).unwrap_or_default();
        recorder.say(format_args!("    {label}{at}: {}", unit.show(median)));
        let load = fs::read_to_string("/proc/loadavg")?.split(' ').next().unwrap_or_default().parse()?;
        let figure =
            Figure { system, scenario, key: key.into(), label, size, beside, unit, median, samples, usual, load };
        recorder.results.borrow_mut().figures.push(figure);
        recorder.results.borrow().save(&recorder.plan.output)
    }
}

fn to_microseconds(samples: impl IntoIterator<Item = f64>) -> Vec<f64> {
    samples.into_iter().map(|sample| (sample * 1e6).round() / 1e6).collect()
}

fn version(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next()?.trim_start_matches("/usr/sbin/").to_owned())
}

fn machine() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).ok()?;
        Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let kib = field("/proc/meminfo", "MemTotal").and_then(|total| total.trim_end_matches(" kB").parse::<f64>().ok());
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    format!("{cores} cores of {model}, {:.0} GiB", kib.unwrap_or_default() / 1024.0 / 1024.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(figures: &[(System, &str, Unit, f64)]) -> Results {
        let figure = |&(system, key, unit, median): &(System, &str, Unit, f64)| {
            let (key, label, samples) = (key.to_owned(), format!("<{key}>"), vec![median]);
            let (size, beside, usual) = Default::default();
            Figure {
                system,
                scenario: Scenario::Plug,
                key,
                label,
                size,
                beside,
                unit,
                median,
                samples,
                usual,
                load: 0.0,
            }
        };
        Results { figures: figures.iter().map(figure).collect(), ..Results::default() }
    }

    #[test]
    fn figures_are_shown_to_three_digits() {
        let shown = [0.00412, 0.0999, 0.84, 51.94, 1962.4].map(|seconds| Unit::Seconds.show(seconds));
        assert_eq!(shown, ["4.12 ms", "99.9 ms", "840 ms", "51.9 s", "1,962 s"]);
        assert_eq!([&[3.0, 1.0, 2.0][..], &[4.0, 1.0], &[]].map(median), [Some(2.0), Some(2.5), None]);
    }

    #[test]
    fn a_target_is_met_missed_or_without_its_rival() {
        let table = results(&[
            (System::Isospin, key::PLUG, Unit::Seconds, 0.02),
            (System::Ovn, key::PLUG, Unit::Seconds, 0.01),
            (System::Isospin, key::CREATE_PORT, Unit::PerSecond, 420.0),
            (System::Stock, key::CREATE_PORT, Unit::PerSecond, 7.0),
            (System::Isospin, key::DNSMASQ, Unit::Seconds, 0.05),
        ])
        .table();
        for row in [
            "| <plug> | 20.0 ms | 10.0 ms |  | no slower than OVN | 2.00x OVN's: **missed** |",
            "| <create-port> | 420/s |  | 7.00/s | 50x stock | 60.0x: met |",
            "| <dnsmasq> | 50.0 ms |  |  | 200x stock |  |",
        ] {
            assert!(table.contains(row), "no {row} in\n{table}");
        }
    }

    #[test]
    fn a_neighbours_median_and_worst_are_each_held_against_their_usual() {
        let mut results = results(&[(System::Isospin, "beside", Unit::Seconds, 0.02)]);
        results.figures[0].samples = vec![0.01, 0.02, 7.0];
        results.figures[0].usual = vec![0.005, 0.01, 0.02];
        let row = "| <beside> | 3 | 10.0 ms, 20.0 ms | 20.0 ms, 7.00 s | within 3x of usual | 2.00x: met | 350x: **missed** |";
        assert!(results.table().contains(row), "{}", results.table());
    }

    #[test]
    fn a_label_stays_text_in_the_chart() {
        let chart = chart::draw(&results(&[(System::Isospin, key::PLUG, Unit::Seconds, 0.02)]));
        assert!(chart.contains("&lt;plug&gt;") && chart.contains("20.0 ms"), "{chart}");
    }
}

//! The results as Markdown.

use clap::ValueEnum;

use super::{
    Figure, Results, median, rounded,
    targets::{TIMES_USUAL, Target, against_usual},
    worst,
};
use crate::System;

pub(super) fn write(results: &Results) -> String {
    let (loaded, rows): (Vec<_>, Vec<_>) = results.rows().into_iter().partition(|row| !row.usual.is_empty());
    let (sized, compared): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.size.is_some());
    let mut parts = vec![format!("{}.\n", results.machine)];
    parts.extend((!compared.is_empty()).then(|| comparison(results, &compared)));
    parts.extend(sized.chunk_by(|a, b| a.size == b.size).map(|rows| growth(results, rows)));
    parts.extend((!loaded.is_empty()).then(|| neighbour(&loaded)));
    parts.extend(results.failures.iter().map(|failure| format!("Failed: {failure}\n")));
    parts.join("\n")
}

fn comparison(results: &Results, rows: &[&Figure]) -> String {
    let measured = |system: &&System| rows.iter().any(|row| results.figure(**system, &row.key).is_some());
    let systems = Vec::from_iter(System::value_variants().iter().filter(measured).copied());
    let heads =
        ["Scenario"].into_iter().chain(systems.iter().map(|system| system.title())).chain(["Target", "Reached"]);
    let line = |row: &&Figure| {
        let shown = |&system| results.figure(system, &row.key).map(|figure| figure.unit.show(figure.median));
        let target = Target::of(row);
        let verdict = target.and_then(|target| target.judge(results, &row.key));
        let verdict = verdict.map(reached);
        let cells = systems.iter().map(shown).chain([target.map(|target| target.describe(row.unit)), verdict]);
        [row.label.clone()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect()
    };
    grid(heads.map(str::to_owned).collect(), rows.iter().map(line))
}

/// A column for each size, and one for the ratio of the last to the first.
fn growth(results: &Results, rows: &[&Figure]) -> String {
    let series = |row: &Figure| Vec::from_iter(results.figures.iter().filter(|figure| figure.key == row.key));
    let sizes = series(rows[0]).into_iter().filter_map(|figure| figure.size.clone());
    let line = |row: &&Figure| {
        let series = series(row);
        let cells = series.iter().map(|figure| figure.unit.show(figure.median));
        let ratio = series[1..].last().map(|last| format!("{}x", rounded(last.median / series[0].median)));
        [row.label.clone()].into_iter().chain(cells).chain([ratio.unwrap_or_default()]).collect()
    };
    grid(
        ["isospin with".to_owned()].into_iter().chain(sizes).chain(["Ratio".to_owned()]).collect(),
        rows.iter().map(line),
    )
}

fn neighbour(rows: &[&Figure]) -> String {
    let line = |row: &&Figure| {
        let both = |samples: &[f64]| {
            format!("{}, {}", row.unit.show(median(samples).unwrap_or_default()), row.unit.show(worst(samples)))
        };
        let target = format!("within {TIMES_USUAL}x of usual");
        let cells = [row.label.clone(), row.samples.len().to_string(), both(&row.usual), both(&row.samples), target];
        cells.into_iter().chain(against_usual(row).map(reached)).collect()
    };
    let heads = ["A neighbour beside", "Samples", "Usual median, worst", "Median, worst", "Target", "Median", "Worst"];
    grid(heads.map(str::to_owned).into(), rows.iter().map(line))
}

fn reached((ratio, met): (String, bool)) -> String {
    format!("{ratio}: {}", if met { "met" } else { "**missed**" })
}

fn grid(heads: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = format!("|{}\n", "---|".repeat(heads.len()));
    [line(heads), rule].into_iter().chain(rows.map(line)).collect()
}

//! The results as Markdown.

use clap::ValueEnum;

use super::{Figure, Results, rounded, targets::Target};
use crate::System;

pub(super) fn write(results: &Results) -> String {
    let (sized, compared): (Vec<_>, Vec<_>) = results.rows().into_iter().partition(|row| row.size.is_some());
    let mut parts = vec![format!("{}.\n", results.machine)];
    parts.extend((!compared.is_empty()).then(|| comparison(results, &compared)));
    parts.extend(sized.chunk_by(|a, b| a.size == b.size).map(|rows| growth(results, rows)));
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
        let verdict = verdict.map(|(ratio, met)| format!("{ratio}: {}", if met { "met" } else { "**missed**" }));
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

fn grid(heads: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = format!("|{}\n", "---|".repeat(heads.len()));
    [line(heads), rule].into_iter().chain(rows.map(line)).collect()
}

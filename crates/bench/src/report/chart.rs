//! The figures that have targets as an SVG chart: a panel each, with a bar for each system.

use clap::ValueEnum;

use super::{Figure, Results, Unit, key, targets::Target};
use crate::System;

const COLUMNS: usize = 2;
const MARGIN: usize = 24;
const HEAD: usize = 64;
const PANEL_WIDTH: usize = 460;
const PANEL_HEIGHT: usize = 142;
const NAME_WIDTH: usize = 84;
const LONGEST_BAR: f64 = 280.0;
const BAR_PITCH: usize = 20;
const STYLE: &str = "text{font-family:Helvetica,Arial,sans-serif;font-size:12px;fill:#1f2328}\
    .head{font-size:17px;font-weight:bold}.title{font-size:13px;font-weight:bold}.note{fill:#59636e}\
    .met{fill:#1a7f37}.missed{fill:#cf222e}";

pub(super) fn draw(results: &Results) -> String {
    let charted = |row: &&Figure| Target::of(row).is_some() && row.unit != Unit::Count;
    let rows = Vec::from_iter(results.rows().into_iter().filter(charted));
    let width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
    let height = HEAD + MARGIN / 2 + rows.len().div_ceil(COLUMNS) * PANEL_HEIGHT;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">\n\
         <style>{STYLE}</style>\n<rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n"
    );
    svg += &text(MARGIN, 30, "head", "isospin, OVN and stock Neutron");
    let note = format!("Medians on {}. Each panel has its own scale.", results.machine);
    svg += &text(MARGIN, 48, "note", &note);
    for (index, row) in rows.into_iter().enumerate() {
        svg += &panel(results, row, MARGIN + index % COLUMNS * PANEL_WIDTH, HEAD + index / COLUMNS * PANEL_HEIGHT);
    }
    svg + "</svg>\n"
}

fn panel(results: &Results, row: &Figure, x: usize, y: usize) -> String {
    let bar = |&system: &System| Some((system.title(), colour(system), results.figure(system, &row.key)?.median));
    let mut bars = Vec::from_iter(System::value_variants().iter().filter_map(bar));
    let replay = results.figure(System::Isospin, key::REPLAY).filter(|_| row.key == key::SWITCH_RESTART);
    bars.extend(replay.map(|replay| ("Replay", "#d0d7de", replay.median)));
    let longest = bars.iter().map(|bar| bar.2).fold(f64::MIN_POSITIVE, f64::max);

    let mut svg = text(x, y + 18, "title", &row.label);
    if let Some(target) = Target::of(row) {
        let (class, verdict) = match target.judge(results, &row.key) {
            Some((ratio, true)) => ("met", format!(". Met: {ratio}")),
            Some((ratio, false)) => ("missed", format!(". Missed: {ratio}")),
            None => ("note", String::new()),
        };
        svg += &text(x, y + 34, class, &format!("Target: {}{verdict}", target.describe(row.unit)));
    }
    for (index, (name, colour, value)) in bars.into_iter().enumerate() {
        let (left, top) = (x + NAME_WIDTH, y + 44 + index * BAR_PITCH);
        let length = (value / longest * LONGEST_BAR).ceil() as usize;
        svg += &text(x, top + 11, "note", name);
        svg += &format!("<rect x=\"{left}\" y=\"{top}\" width=\"{length}\" height=\"14\" fill=\"{colour}\"/>\n");
        svg += &text(left + length + 6, top + 11, "value", &row.unit.show(value));
    }
    svg
}

fn colour(system: System) -> &'static str {
    match system {
        System::Isospin => "#0969da",
        System::Ovn => "#e69f00",
        System::Stock => "#6e7781",
        System::Swap => "#80ccff",
    }
}

fn text(x: usize, y: usize, class: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text x=\"{x}\" y=\"{y}\" class=\"{class}\">{words}</text>\n")
}

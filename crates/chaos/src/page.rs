//! The report as one HTML page, with no script and nothing to fetch.

use std::collections::BTreeMap;

use crate::report::{GAUGES, Report, Sample, StepKind, Strike};

const ROW: f64 = 14.0;
const AXIS: f64 = 22.0;
const TIMELINE_WIDTH: f64 = 980.0;
/// A longer run scrolls sideways.
const FEWEST_PIXELS_A_SECOND: f64 = 4.0;
const CAPTION_PIXELS_A_LETTER: f64 = 5.5;
const PLOT_WIDTH: f64 = 420.0;

pub(crate) fn render(report: &Report) -> String {
    let (class, outcome) = if report.passed { ("held", "passed") } else { ("violated", "failed") };
    let checks = report
        .checks
        .iter()
        .map(|(check, verdict)| [format!("<b class='{0}'>{0}</b>", verdict.word()), check.promise().into()]);
    let violations = report.violations.iter().map(|found| format!("{:.1} s: {}\n", found.at, found.detail));
    let trouble: String = violations.chain(report.error.clone()).collect();
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>isospin chaos: seed {seed} {outcome}</title><style>{css}</style>\
         <h1>Seed {seed} <span class={class}>{outcome}</span></h1><p>{totals}.</p><pre>{replay}</pre>{checks}{trouble}\
         <h2>Timeline</h2><p><b class=fault>Faults</b>, <b class=restart>restarts of actors</b> and \
         <b class=outage>outages</b>. A storm is shaded, and a <b class=held>green line</b> marks where it had \
         settled. Point at a mark to read it.</p>{timeline}\
         <h2>Recovery by fault</h2><p>Seconds from the end of a fault until the outages that began with it were over; \
         0 if there were none. A hollow dot overlapped other faults, which may be to blame.</p>{recovery}\
         {failovers}{load}{resources}{lists}</html>",
        seed = report.seed,
        css = include_str!("page.css"),
        totals = report.totals(),
        replay = escape(&report.replay),
        checks = table(["Verdict", "Check"], checks),
        trouble = if trouble.is_empty() { trouble } else { format!("<pre class=violated>{}</pre>", escape(&trouble)) },
        timeline = timeline(report),
        recovery = recovery(report),
        failovers = failovers(report),
        load = load(report),
        resources = resources(report),
        lists = lists(report),
    )
}

fn failovers(report: &Report) -> String {
    if report.failovers.is_empty() {
        return String::new();
    }
    let rows = report.failovers.iter().map(|it| {
        [escape(&it.faults), it.ports.len().to_string(), format!("{:.1}", it.usual), format!("{:.1}", it.delay)]
    });
    format!(
        "<h2>New ports while a controller fails</h2>{}",
        table(["Faults", "Ports", "Usual (s)", "Longest delay (s)"], rows)
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The cells are HTML.
fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String = rows.map(|cells| format!("<tr><td>{}", cells.join("<td>"))).collect();
    format!("<div class=scroll><table><tr><th>{}{rows}</table></div>", heads.join("<th>"))
}

fn svg(width: f64, height: f64, content: &str) -> String {
    format!("<svg width={width:.0} height={height:.0}>{content}</svg>")
}

fn bar(class: &str, (left, right): (f64, f64), (top, height): (f64, f64), title: &str) -> String {
    let (width, title) = ((right - left).max(2.0), escape(title));
    format!(
        "<rect class={class} x={left:.1} y={top:.0} width={width:.1} height={height:.0}><title>{title}</title></rect>"
    )
}

/// Grid lines at round numbers of seconds, at least 60 pixels apart.
fn axis(from: f64, to: f64, x: impl Fn(f64) -> f64, height: f64) -> String {
    let steps = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0];
    let step = steps.into_iter().find(|step| x(*step) - x(0.0) >= 60.0).unwrap_or(60.0);
    let ticks = ((from / step).ceil() as u32..=(to / step) as u32).map(|number| f64::from(number) * step);
    ticks
        .map(|tick| format!("<path class=grid d='M{0:.1} 16V{height}'/><text x={0:.1} y=12>{tick} s</text>", x(tick)))
        .collect()
}

fn timeline(report: &Report) -> String {
    let from = report.storms.first().map_or(0.0, |storm| storm.start - 1.0);
    let settled = report.storms.iter().map(|storm| storm.settled_in.map_or(report.seconds, |took| storm.end + took));
    let steps = report.load.iter().flat_map(|load| &load.steps);
    let to = settled.chain(steps.map(|step| step.end)).reduce(f64::max).unwrap_or(report.seconds) + 3.0;
    let scale = (TIMELINE_WIDTH / (to - from)).max(FEWEST_PIXELS_A_SECOND);
    let x = |time: f64| (time - from) * scale;
    let (mut labels, mut marks, mut top) = (String::new(), String::new(), AXIS);
    let mut label = |name: &str, top: f64| labels += &format!("<text x=0 y={}>{}</text>", top + 10.0, escape(name));

    for host in &report.hosts {
        label(host, top);
        // Faults that overlap are stacked; each row remembers where its last bar ends.
        let mut rows = vec![f64::MIN];
        for fault in report.faults.iter().filter(|fault| fault.host == *host) {
            let row = rows.iter().position(|&end| end + 4.0 < x(fault.start)).unwrap_or(rows.len());
            rows.resize(rows.len().max(row + 1), 0.0);
            rows[row] = x(fault.end);
            let title = format!("{:.1} s: {} {}", fault.start, fault.kind, fault.detail);
            marks += &bar("fault", (x(fault.start), x(fault.end)), (top + row as f64 * ROW, ROW - 3.0), &title);
            if x(fault.end) - x(fault.start) > CAPTION_PIXELS_A_LETTER * fault.kind.len() as f64 {
                let (left, base) = (x(fault.start) + 2.0, top + row as f64 * ROW + 9.0);
                marks += &format!("<text class=caption x={left:.1} y={base}>{}</text>", escape(&fault.kind));
            }
        }
        top += rows.len() as f64 * ROW;
        for restart in report.restarts.iter().filter(|restart| restart.host == *host) {
            let title = format!("{:.1} s: {}: {}", restart.at, restart.actor, restart.cause);
            marks += &bar("restart", (x(restart.at), x(restart.at)), (top, ROW - 5.0), &title);
        }
        marks += &format!("<path class=grid d='M0 {}H{:.0}'/>", top + ROW, x(to));
        top += ROW + 6.0;
    }
    for path in &report.paths {
        label(path, top);
        for outage in report.outages.iter().filter(|outage| outage.path == *path) {
            let title = format!("{:.1} s: out for {:.2} s", outage.start, outage.end - outage.start);
            marks += &bar("outage", (x(outage.start), x(outage.end)), (top, ROW - 3.0), &title);
        }
        top += ROW + 4.0;
    }
    if let Some(load) = &report.load {
        label("the heavy project", top);
        for step in &load.steps {
            let title = format!("{:.1} s: {}", step.start, step.did);
            marks += &bar("step", (x(step.start), x(step.end)), (top, ROW - 3.0), &title);
        }
        top += ROW + 4.0;
        label("its neighbour's new ports", top);
        for port in &load.neighbour_ports {
            let title = format!("{:.1} s: ACTIVE on {} after {:.2} s", port.start, port.host, port.seconds);
            marks += &bar("held", (x(port.start), x(port.start + port.seconds)), (top, ROW - 3.0), &title);
        }
        top += ROW + 4.0;
    }

    let (mut behind, whole) = (String::new(), (16.0, top - 16.0));
    for storm in &report.storms {
        behind += &bar("storm", (x(storm.start), x(storm.end)), whole, "a storm");
        if let Some(took) = storm.settled_in {
            let at = x(storm.end + took);
            marks += &bar("held", (at, at), whole, &format!("settled in {took:.1} s"));
        }
    }
    marks.extend(
        report.violations.iter().map(|found| bar("violated", (x(found.at), x(found.at)), whole, &found.detail)),
    );
    let chart = svg(x(to), top, &(behind + &axis(from, to, x, top) + &marks));
    format!("<div class=beside>{}<div class=scroll>{chart}</div></div>", svg(190.0, top, &labels))
}

fn recovery(report: &Report) -> String {
    let mut kinds = BTreeMap::<&str, Vec<&Strike>>::new();
    for fault in &report.faults {
        kinds.entry(&fault.kind).or_default().push(fault);
    }
    let longest = report.faults.iter().map(|fault| fault.recovery).fold(1.0, f64::max);
    let x = |seconds: f64| 5.0 + seconds / longest * (PLOT_WIDTH - 40.0);
    let rows = kinds.into_iter().map(|(kind, mut faults)| {
        faults.sort_by(|a, b| a.recovery.total_cmp(&b.recovery));
        let dot = |fault: &&Strike| {
            let class = match (fault.healed, fault.alone) {
                (false, _) => "violated",
                (true, true) => "outage",
                (true, false) => "overlapped",
            };
            let title = format!("{:.2} s, on {} at {:.1} s", fault.recovery, escape(&fault.host), fault.start);
            format!("<circle class={class} cx={:.1} cy=7 r=4><title>{title}</title></circle>", x(fault.recovery))
        };
        let [median, most] = [faults.len() / 2, faults.len() - 1].map(|index| format!("{:.2}", faults[index].recovery));
        [
            escape(kind) + if faults.iter().all(|it| it.healed) { "" } else { " <b class=violated>not healed</b>" },
            faults.len().to_string(),
            median,
            most,
            svg(PLOT_WIDTH, ROW, &faults.iter().map(dot).collect::<String>()),
        ]
    });
    table(["Fault", "Times", "Median", "Longest", &svg(PLOT_WIDTH, 16.0, &axis(0.0, longest, x, 16.0))], rows)
}

fn load(report: &Report) -> String {
    let head = format!("<h2>One project's load</h2><p>{}.</p>", report.load_totals());
    let Some(load) = &report.load else { return head };
    let steps = StepKind::ALL.into_iter().map(|kind| {
        let taken = Vec::from_iter(load.steps.iter().filter(|step| step.kind == kind));
        let interrupted = taken.iter().filter(|step| step.attempts > 1).count();
        let last = taken.last().map_or("", |step| &step.did);
        [kind.title().to_owned(), taken.len().to_string(), interrupted.to_string(), escape(last)]
    });
    let quotas = load.quotas.iter().map(|(name, quota)| {
        let limit = if quota.limit < 0 { "none".to_owned() } else { quota.limit.to_string() };
        [escape(name), quota.used.to_string(), limit]
    });
    format!(
        "{head}{}<details><summary>Its quotas</summary>{}</details>",
        table(["Step", "Times", "Interrupted", "The last time"], steps),
        table(["Resource", "Used", "Limit"], quotas)
    )
}

fn resources(report: &Report) -> String {
    if report.storms.len() < 2 {
        return String::new();
    }
    let trend = |samples: &[&Sample], read: fn(&Sample) -> u64| {
        let values: Vec<_> = samples.iter().map(|sample| read(sample)).collect();
        let most = values.iter().copied().max().unwrap_or(0).max(1) as f64;
        let point = |(index, &value): (usize, &u64)| {
            format!(
                "{:.1},{:.1} ",
                160.0 * index as f64 / (values.len() - 1).max(1) as f64,
                23.0 - 21.0 * value as f64 / most
            )
        };
        let points: String = values.iter().enumerate().map(point).collect();
        let ends = format!("{} to {}", values[0], values[values.len() - 1]);
        svg(290.0, 24.0, &format!("<polyline class=trend points='{points}'/><text x=168 y=14>{ends}</text>"))
    };
    let rows = report.samples_by_process().into_iter().map(|(process, samples)| {
        let [memory, descriptors, actors] = GAUGES.map(|(_, read, _)| trend(&samples, read));
        [escape(process), memory, descriptors, actors]
    });
    let heads = ["Process", "Memory (KiB)", "Descriptors", "Actors"];
    format!("<h2>Resources</h2><p>After each storm, on a scale from zero.</p>{}", table(heads, rows))
}

fn lists(report: &Report) -> String {
    let faults = report.faults.iter().map(|fault| {
        let [start, lasted, outage] =
            [fault.start, fault.end - fault.start, fault.outage].map(|time| format!("{time:.1}"));
        [start, escape(&fault.host), escape(&fault.kind), escape(&fault.detail), lasted, outage]
    });
    let restarts = report.restarts.iter().map(|restart| {
        [format!("{:.1}", restart.at), escape(&restart.host), escape(&restart.actor), escape(&restart.cause)]
    });
    format!(
        "<details><summary>Every fault</summary>{}</details><details><summary>Every restart</summary>{}</details>",
        table(["At", "Host", "Fault", "Hit", "Lasted", "Longest outage"], faults),
        table(["At", "Host", "Actor", "Cause"], restarts)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Check, LoadReport, NeighbourPort, Restart, Step, Violation};

    #[test]
    fn text_from_a_run_stays_text() {
        let text = || "<script>".to_owned();
        let page = render(&Report {
            replay: text(),
            error: Some(text()),
            hosts: vec![text()],
            paths: vec![text()],
            faults: vec![Strike { kind: text(), host: text(), detail: text(), ..Strike::default() }],
            restarts: vec![Restart { at: 0.0, host: text(), actor: text(), cause: text() }],
            violations: vec![Violation { at: 0.0, check: Check::Fresh, detail: text() }],
            samples: vec![Sample { at: 0.0, process: text(), memory_kib: 0, descriptors: 0, actors: 0 }],
            load: Some(LoadReport {
                steps: vec![Step { kind: StepKind::Bulk, did: text(), start: 0.0, end: 1.0, attempts: 1 }],
                neighbour_ports: vec![NeighbourPort { host: text(), start: 0.0, seconds: 1.0 }],
                ..LoadReport::default()
            }),
            ..Report::default()
        });
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    }
}

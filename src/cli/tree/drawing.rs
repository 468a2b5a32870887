//! Turns a daemon's tree into lines for a terminal, folding what is healthy.

use isospin_supervision::{ExitKind, Kind, Restart, Snapshot, State};

use crate::msgs::control::Overview;

/// A group this small is listed whole; a larger one shows at most this many members, worst first.
const MEMBERS_SHOWN: usize = 8;
const RESTARTS_SHOWN: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Doubtful,
    Bad,
}

pub(super) type Line = Vec<(Tone, String)>;

pub(super) struct Drawing {
    /// Seconds since the Unix epoch.
    pub now: f64,
    pub unfolded: bool,
    /// Healthy subtrees are folded, deepest first, until the drawing has no more lines than this.
    pub height: usize,
}

/// A line of the tree: its branches and name, and what stands beside them.
struct Row(String, Line);

impl Drawing {
    pub(super) fn daemon(&self, overview: &Overview) -> Vec<Line> {
        let roles: Vec<_> = overview.roles.iter().map(|role| role.as_str()).collect();
        let mut lines = vec![vec![(Tone::Strong, format!("isospin {} (pid {})", roles.join(", "), overview.pid))]];
        let restarts = self.restarts(&overview.restarts);
        let mut rows = Vec::new();
        for depth in [usize::MAX, 3, 2, 1] {
            rows.clear();
            self.node(&overview.tree, overview.tree.path.clone(), "", depth, &mut rows);
            if lines.len() + rows.len() + restarts.len() <= self.height {
                break;
            }
        }
        let width = rows.iter().map(|row| row.0.chars().count()).max().unwrap_or_default();
        lines.extend(
            rows.into_iter().map(|Row(name, rest)| [vec![(Tone::Plain, format!("{name:width$}"))], rest].concat()),
        );
        lines.extend(restarts);
        lines
    }

    fn node(&self, node: &Snapshot, label: String, indent: &str, depth: usize, rows: &mut Vec<Row>) {
        let mut facts = self.facts(node, rows.is_empty());
        if depth == 0 && !node.children.is_empty() && concern(node) < Concern::Unwell {
            facts.push((Tone::Faint, format!("  +{} running", node.iter().count() - 1)));
            return rows.push(Row(label, facts));
        }
        rows.push(Row(label, facts));
        let (shown, folded) = self.members(node, depth);
        for (position, child) in shown.iter().enumerate() {
            let (branch, below) =
                if position + 1 == shown.len() && folded.is_empty() { ("└─", "  ") } else { ("├─", "│ ") };
            let label = format!("{indent}{branch} {}", child.name);
            self.node(child, label, &format!("{indent}{below} "), depth.saturating_sub(1), rows);
        }
        if !folded.is_empty() {
            let summary = match folded.iter().filter(|member| concern(member) == Concern::Unwell).count() {
                0 => (Tone::Good, "  running".to_owned()),
                unwell => (Tone::Doubtful, format!("  {unwell} of them not running; --all lists them")),
            };
            let more = if shown.is_empty() { "members" } else { "more" };
            rows.push(Row(format!("{indent}└─ {} {more}", folded.len()), vec![summary]));
        }
    }

    fn members<'a>(&self, node: &'a Snapshot, depth: usize) -> (Vec<&'a Snapshot>, Vec<&'a Snapshot>) {
        let mut shown: Vec<_> = node.children.iter().collect();
        if self.unfolded || node.kind != Kind::Group || (shown.len() <= MEMBERS_SHOWN && depth > 0) {
            return (shown, Vec::new());
        }
        shown.sort_by_cached_key(|member| std::cmp::Reverse(concern(member)));
        let notable = shown.iter().take(MEMBERS_SHOWN).take_while(|member| concern(member) > Concern::None).count();
        let folded = shown.split_off(notable);
        (shown, folded)
    }

    fn facts(&self, node: &Snapshot, is_top: bool) -> Line {
        let tone = match node.state {
            State::Running => Tone::Good,
            State::Parked | State::Restarting => Tone::Bad,
            _ => Tone::Doubtful,
        };
        let mut facts = vec![
            (tone, format!("  {:10}", node.state.as_str())),
            (Tone::Faint, format!("{:>4}", self.age(node.since))),
        ];
        facts.extend(node.waiting_for.iter().map(|what| (Tone::Doubtful, format!("  for {what}"))));
        facts.extend(node.note.iter().map(|note| (Tone::Plain, format!("  {note}"))));
        if let Some(exit) = &node.last_exit {
            let count = match node.restarts {
                0 => String::new(),
                1 => "1 restart: ".to_owned(),
                several => format!("{several} restarts, last: "),
            };
            facts.push(match (exit.kind, exit.reason.split_once(": ")) {
                // What restarted with another actor only names it, since that one's line has the reason.
                (ExitKind::Stopped, Some((with, _))) if !is_top => (Tone::Faint, format!("  [{count}{with}]")),
                (ExitKind::Stopped, _) => (Tone::Faint, format!("  [{count}{exit}]")),
                _ => (Tone::Bad, format!("  [{count}{exit}]")),
            });
        }
        facts
    }

    fn restarts(&self, restarts: &[Restart]) -> Vec<Line> {
        if restarts.is_empty() {
            return Vec::new();
        }
        let most = if self.unfolded { usize::MAX } else { RESTARTS_SHOWN };
        let entries = restarts.iter().take(most.min(self.height / 5)).map(|restart| {
            let outcome = match restart.down_for {
                Some(seconds) => format!("  (back after {})", duration(seconds)),
                None if restart.parked => "  (parked)".to_owned(),
                None => String::new(),
            };
            vec![
                (Tone::Faint, format!("{:>6} ago  ", self.age(restart.at))),
                (Tone::Plain, format!("{}  ", restart.path)),
                (Tone::Bad, restart.exit.to_string()),
                (Tone::Faint, outcome),
            ]
        });
        [Vec::new(), vec![(Tone::Strong, "recent restarts".to_owned())]].into_iter().chain(entries).collect()
    }

    fn age(&self, then: f64) -> String {
        match (self.now - then).max(0.0) as u64 {
            seconds @ ..120 => format!("{seconds}s"),
            seconds @ ..7200 => format!("{}m", seconds / 60),
            seconds @ ..172_800 => format!("{}h", seconds / 3600),
            seconds => format!("{}d", seconds / 86_400),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Concern {
    None,
    /// It has ended for a reason of its own, and not only along with others.
    Restarted,
    Unwell,
}

fn concern(subtree: &Snapshot) -> Concern {
    let own = |node: &Snapshot| match (node.state, &node.last_exit) {
        (State::Running, Some(exit)) if exit.kind != ExitKind::Stopped => Concern::Restarted,
        (State::Running, _) => Concern::None,
        _ => Concern::Unwell,
    };
    subtree.iter().map(own).max().unwrap_or(Concern::None)
}

fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.0} ms", seconds * 1000.0) } else { format!("{seconds:.1} s") }
}

/// Reasons can quote users' text, so control characters never reach the terminal.
pub(super) fn paint(line: &Line, mut width: usize, coloured: bool) -> String {
    let mut painted = String::new();
    for (tone, text) in line {
        let text: String = text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(width).collect();
        width -= text.chars().count();
        let code = match tone {
            Tone::Plain => "0",
            Tone::Strong => "1",
            Tone::Faint => "2",
            Tone::Good => "32",
            Tone::Doubtful => "33",
            Tone::Bad => "31",
        };
        painted += &if coloured { format!("\x1b[{code}m{text}\x1b[0m") } else { text };
    }
    painted
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(name: &str, kind: &str, children: Vec<Value>) -> Value {
        json!({"name": name, "path": "/", "kind": kind, "in_group": false, "state": "running", "since": 700.0,
               "restarts": 0, "children": children})
    }

    fn busy_host() -> Overview {
        let mut ports: Vec<_> = (0..2000).map(|number| node(&format!("port-{number}"), "actor", vec![])).collect();
        let panic = json!({"kind": "panicked", "reason": "bad \u{1b}[2J\nname"});
        (ports[7]["restarts"], ports[7]["last_exit"]) = (json!(2), panic.clone());
        (ports[1500]["state"], ports[1500]["waiting_for"]) = (json!("waiting"), json!("its device"));
        let bridges = ["br-int", "br-tun"].map(|name| node(name, "actor", vec![])).to_vec();
        let switch =
            node("switch", "rest_for_one", vec![node("bridges", "group", bridges), node("ports", "group", ports)]);
        let rpc = node("rpc", "rest_for_one", (0..20).map(|n| node(&format!("topic-{n}"), "actor", vec![])).collect());
        let restart =
            json!({"path": "/switch/ports/port-7", "at": 990.0, "exit": panic, "parked": false, "down_for": 0.012});
        let overview = json!({"pid": 42, "roles": ["ovs"], "tree": node("", "one_for_one", vec![rpc, switch]), "restarts": [restart]});
        serde_json::from_value(overview).unwrap()
    }

    fn draw(unfolded: bool, height: usize) -> Vec<String> {
        let lines = Drawing { now: 1000.0, unfolded, height }.daemon(&busy_host());
        lines.iter().map(|line| paint(line, 100, false)).collect()
    }

    #[test]
    fn two_thousand_ports_fit_a_small_screen_with_their_troubles_showing() {
        expectorate::assert_contents("tests/output/tree.txt", &(draw(false, 23).join("\n") + "\n"));
    }

    #[test]
    fn unfolded_lists_every_member() {
        assert_eq!(draw(true, usize::MAX).iter().filter(|line| line.contains("─ port-")).count(), 2000);
    }
}

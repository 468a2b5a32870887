//! The text of `ofproto/trace`, as a list of what happened.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event<'a> {
    /// The trace begins, or goes on with a copy of the packet that has been through the connection tracker.
    Start {
        in_port: Option<u32>,
        reg5: Option<u32>,
    },
    /// `priority` is that of the flow that matched, if any did.
    Lookup {
        table: u8,
        priority: Option<u16>,
    },
    /// An output that the switch would really make.
    Output(u32),
    /// A group has no bucket to give the packet to.
    NoLiveBucket,
    Action(&'a str),
}

/// Each event with the name of its bridge.
pub(super) fn events(trace: &str) -> Vec<(&str, Event<'_>)> {
    let mut events = Vec::new();
    // A bridge behind a patch port is printed further in, amid the actions of the one before it.
    let mut bridges: Vec<(usize, &str)> = Vec::new();
    for line in trace.lines() {
        let text = line.trim_start();
        if text.chars().all(|letter| letter == '-') {
            continue;
        }
        let depth = line.len() - text.len();
        bridges.retain(|&(outer, _)| outer == 0 || outer < depth);
        if let Some(name) = text.strip_prefix("bridge(\"").and_then(|rest| rest.strip_suffix("\")")) {
            bridges.retain(|&(outer, _)| outer < depth);
            bridges.push((depth, name));
        } else if let Some(fields) = line.strip_prefix("Flow: ") {
            let field = |name| fields.split(',').find_map(|field| number(field.strip_prefix(name)?));
            events.push(("", Event::Start { in_port: field("in_port="), reg5: field("reg5=") }));
        } else if text.starts_with(">> ") {
            // A warning after an output says why it is not made.
            events.pop_if(|(_, event)| matches!(event, Event::Output(_)));
        } else if let Some(&(_, bridge)) = bridges.last() {
            events.extend(event(text, depth).map(|event| (bridge, event)));
        }
    }
    events
}

fn event(text: &str, depth: usize) -> Option<Event<'_>> {
    if let Some((table, flow)) = text.split_once(". ")
        && let Ok(table) = table.parse()
    {
        let priority = flow.rsplit_once("priority ").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        return Some(Event::Lookup { table, priority });
    }
    let port = text.strip_prefix("output:").or_else(|| text.strip_prefix("-> output port is "));
    let port = port.or_else(|| text.strip_prefix("output(port=")?.split(',').next());
    match port.and_then(|number| number.parse().ok()) {
        Some(port) => Some(Event::Output(port)),
        None if text == "-> no live bucket" => Some(Event::NoLiveBucket),
        // The actions of a clone follow one by one.
        None if text.starts_with("clone(") => None,
        None => (depth > 0 && !text.starts_with("-> ")).then_some(Event::Action(text)),
    }
}

/// The number that `action` puts in a field that goes by one of `names`.
pub(super) fn value_set(action: &str, names: &[&str]) -> Option<u32> {
    let (value, field) =
        action.strip_prefix("set_field:").or_else(|| action.strip_prefix("load:"))?.split_once("->")?;
    number(value).filter(|_| names.contains(&field))
}

fn number(text: &str) -> Option<u32> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
}

#[cfg(test)]
mod tests {
    use super::{Event::*, *};

    #[test]
    fn events_keep_their_bridge_and_skipped_outputs_are_left_out() {
        let trace = r#"Flow: tcp,in_port=1

bridge("br-int")
----------------
 0. in_port=1, priority 5, cookie 0x1
    resubmit(,64)
    64. No match.
    output:1
     >> skipping output to input port
    output:2

    bridge("br-tun")
    ----------------
         0. priority 32768
            output:7
    output:NXM_NX_REG5[]
     -> output port is 3

Final flow: unchanged
Datapath actions: 101,3
"#;
        let expected = [
            ("", Start { in_port: Some(1), reg5: None }),
            ("br-int", Lookup { table: 0, priority: Some(5) }),
            ("br-int", Action("resubmit(,64)")),
            ("br-int", Lookup { table: 64, priority: None }),
            ("br-int", Output(2)),
            ("br-tun", Lookup { table: 0, priority: Some(32768) }),
            ("br-tun", Output(7)),
            ("br-int", Action("output:NXM_NX_REG5[]")),
            ("br-int", Output(3)),
        ];
        assert_eq!(events(trace), expected);
        assert_eq!(value_set("set_field:0x4d->tun_id", &["tun_id"]), Some(77));
    }
}

//! Flows with a host's own numbers replaced by names, so that two starts can be compared.

use std::collections::BTreeMap;

/// Each way in which `ovs-ofctl` prints a number: what comes before it, and what after.
const PORTS: [(&str, &str); 7] = [
    ("output(port=", ""),
    ("in_port=", ""),
    ("output:", ""),
    ("reg5=", ""),
    ("set_field:", "->reg5"),
    ("load:", "->NXM_NX_REG5[]"),
    ("watch_port:", ""),
];
const TAGS: [(&str, &str); 4] =
    [("dl_vlan=", ""), ("mod_vlan_vid:", ""), ("set_field:", "->vlan_vid"), ("vlan_tci=", "/0x1fff")];
/// Only on the integration bridge.
const ZONES: [(&str, &str); 5] =
    [("reg6=", ""), ("set_field:", "->reg6"), ("load:", "->NXM_NX_REG6[]"), ("ct_zone=", ""), ("zone=", "")];
const CONJUNCTIONS: [(&str, &str); 3] = [("conj_id=", ""), ("set_field:", "->reg7"), ("load:", "->NXM_NX_REG7[]")];
/// The tables of the integration bridge whose flows each list those of a network's ports that have certain numbers.
const LISTS: [&str; 3] = ["67", "69", "70"];
const VLAN_PRESENT: u64 = 0x1000;

/// A bridge's port numbers and its host's local VLANs, each with what it stands for.
pub(crate) struct Names<'a> {
    pub ports: &'a BTreeMap<u64, String>,
    pub tags: &'a BTreeMap<u64, String>,
    pub is_integration: bool,
}

pub(crate) fn table_of(flow: &str) -> &str {
    flow.strip_prefix("table=").and_then(|rest| rest.split(',').next()).unwrap_or("0")
}

/// Whether the switch wrote the flow itself, on seeing a packet.
pub(crate) fn is_learned(flow: &str) -> bool {
    flow.split_once("actions=").is_some_and(|(head, _)| head.contains("_timeout="))
}

impl Names<'_> {
    /// What a flow says, in names: one fact, or for a list of ports one per entry.
    pub(crate) fn facts(&self, flow: &str) -> Vec<String> {
        let named = self.translate(flow);
        let (head, actions) = named.split_once(" actions=").unwrap_or((&named, ""));
        if !(self.is_integration && LISTS.contains(&table_of(flow)) && head.contains("reg0=")) {
            return vec![named];
        }
        let head = Vec::from_iter(head.split(',').filter(|word| !word.starts_with("reg0="))).join(",");
        let entries = actions.split(',').filter(|word| word.contains("output") || word.contains("->reg5"));
        entries.map(|entry| format!("{head} lists {entry}")).collect()
    }

    pub(crate) fn translate(&self, flow: &str) -> String {
        let (head, actions) = flow.split_once("actions=").unwrap_or((flow, ""));
        let words =
            |text: &str| text.split([',', ' ']).filter(|word| !word.is_empty()).map(|word| self.word(word)).collect();
        let (head, mut actions): (Vec<_>, Vec<_>) = (words(head), words(actions));
        // Outputs come in the order of their numbers, and a flow's conjunctions in that of theirs.
        let alike = |a: &String, b: &String| a.starts_with("output:") && b.starts_with("output:");
        actions.chunk_by_mut(alike).for_each(<[_]>::sort);
        if actions.first().is_some_and(|first| first.starts_with("conjunction(")) {
            actions.sort();
        }
        format!("{} actions={}", head.join(","), actions.join(","))
    }

    fn word(&self, word: &str) -> String {
        if word.starts_with("conjunction(") {
            return "conjunction(*".into();
        }
        if let Some(first) = word.strip_prefix("clone(") {
            return format!("clone({}", self.word(first));
        }
        let bare = word.trim_end_matches(')');
        let replace = |forms: &[(&str, &str)], name: &dyn Fn(u64) -> Option<String>| {
            forms.iter().find_map(|(before, after)| {
                let text = bare.strip_prefix(before)?.strip_suffix(after)?;
                let number = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
                Some(format!("{before}{}{after}{}", name(number)?, &word[bare.len()..]))
            })
        };
        let tag = |number| self.tags.get(&(number & !VLAN_PRESENT)).cloned();
        replace(&PORTS, &|number| self.ports.get(&number).cloned())
            .or_else(|| replace(&TAGS, &tag))
            .or_else(|| replace(&ZONES, &tag).filter(|_| self.is_integration))
            .or_else(|| replace(&CONJUNCTIONS, &|_| Some("*".into())))
            .unwrap_or_else(|| word.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(flow: &str, ports: [u64; 2], tag: u64) -> String {
        let ports = ports.into_iter().zip(["tap-a", "tap-b"].map(String::from)).collect();
        Names { ports: &ports, tags: &[(tag, "blue".into())].into(), is_integration: true }.translate(flow)
    }

    #[test]
    fn two_numberings_of_a_flow_read_alike() {
        let first = "table=66, priority=1,reg5=0xa,reg6=0x1 actions=output:10,output:11,set_field:4097->vlan_vid";
        let second = "table=66, priority=1,reg5=0x7,reg6=0x2 actions=output:3,output:7,set_field:4098->vlan_vid";
        let named =
            "table=66,priority=1,reg5=tap-a,reg6=blue actions=output:tap-a,output:tap-b,set_field:blue->vlan_vid";
        assert_eq!([translate(first, [10, 11], 1), translate(second, [7, 3], 2)], [named, named]);
    }

    #[test]
    fn a_list_of_ports_reads_alike_however_it_is_divided() {
        let facts = |flows: &[&str], ports: [u64; 2]| {
            let ports = ports.into_iter().zip(["tap-a", "tap-b"].map(String::from)).collect();
            let names = Names { ports: &ports, tags: &BTreeMap::new(), is_integration: true };
            flows.iter().flat_map(|flow| names.facts(flow)).collect::<Vec<_>>()
        };
        let apart = ["table=67, reg0=0x102 actions=output:2", "table=67, reg0=0x103 actions=output:3"];
        assert_eq!(facts(&apart, [2, 3]), facts(&["table=67, reg0=0x101 actions=output:1,output:9"], [1, 9]));
    }

    #[test]
    fn a_number_that_stands_for_nothing_stays() {
        assert_eq!(translate("in_port=12,dl_vlan=9 actions=drop", [10, 11], 1), "in_port=12,dl_vlan=9 actions=drop");
    }

    #[test]
    fn a_flow_that_learns_is_not_learned() {
        assert!(!is_learned("table=68, priority=1 actions=learn(table=64,hard_timeout=300)"));
        assert!(is_learned("table=64, hard_timeout=300, priority=1 actions=drop"));
    }
}

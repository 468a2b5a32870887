//! A router's conntrack helpers, which read protocols such as FTP and let their further connections through its NAT.

use std::collections::{BTreeMap, BTreeSet};

use super::table::{Table, set};
use crate::msgs::router_info::ConntrackHelper;

const PROTOCOLS: [(&str, u8); 2] = [("tcp", 6), ("udp", 17)];
const LONGEST_NAME: usize = 15;

/// A helper as the kernel knows it. Its name is safe in a script, with or without quotes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KernelHelper {
    protocol: &'static str,
    name: String,
}

impl KernelHelper {
    /// `None` if no kernel can have it.
    pub(crate) fn of(asked: &ConntrackHelper) -> Option<Self> {
        let (protocol, _) = PROTOCOLS.into_iter().find(|(name, _)| asked.protocol == *name)?;
        // `h323` is the name of a module, which has a helper for each protocol.
        let name = match (asked.helper.as_str(), protocol) {
            ("h323", "tcp") => "Q.931",
            ("h323", _) => "RAS",
            (name, _) => name,
        };
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        (is_plain && (1..=LONGEST_NAME).contains(&name.len())).then(|| Self { protocol, name: name.to_owned() })
    }

    /// Returns the name by which rules refer to it.
    fn declare(&self, table: &mut Table) -> String {
        let Self { protocol, name } = self;
        let object = format!("{protocol}_{name}");
        table.add_helper(object.clone(), format!("type \"{name}\" protocol {protocol};"));
        object
    }
}

/// A script that a kernel takes only if it has all of these.
pub(crate) fn trial<'a>(helpers: impl IntoIterator<Item = &'a KernelHelper>) -> String {
    let mut table = Table::default();
    for helper in helpers {
        helper.declare(&mut table);
    }
    table.script()
}

/// Those that a kernel with the `available` helpers can attach. A connection takes only one, so each port gets the
/// first by name.
pub(crate) fn choose(
    asked: &[ConntrackHelper],
    available: &BTreeSet<KernelHelper>,
    left_out: &mut Vec<String>,
) -> Vec<ConntrackHelper> {
    let mut chosen: Vec<ConntrackHelper> = Vec::new();
    for wanted in BTreeSet::from_iter(asked) {
        if !KernelHelper::of(wanted).is_some_and(|helper| available.contains(&helper)) {
            left_out.push(format!("{wanted} is not in this kernel"));
        } else if let Some(first) =
            chosen.last().filter(|it| (&it.protocol, it.port) == (&wanted.protocol, wanted.port))
        {
            left_out.push(format!("{wanted} shares its port with {:?}", first.helper));
        } else {
            chosen.push(wanted.clone());
        }
    }
    chosen
}

/// The helper that a connection to this port gets.
pub(super) fn on_port(attached: &[ConntrackHelper], protocol: u8, port: u16) -> Option<&ConntrackHelper> {
    let (protocol, _) = PROTOCOLS.into_iter().find(|(_, number)| *number == protocol)?;
    attached.iter().find(|helper| helper.protocol == protocol && helper.port == port)
}

pub(super) fn add_chain(table: &mut Table, attached: &[ConntrackHelper]) {
    let mut ports = BTreeMap::<KernelHelper, Vec<String>>::new();
    for (helper, port) in attached.iter().filter_map(|asked| Some((KernelHelper::of(asked)?, asked.port))) {
        ports.entry(helper).or_default().push(port.to_string());
    }
    let mut rules = Vec::new();
    for (helper, ports) in ports {
        let (object, protocol) = (helper.declare(table), helper.protocol);
        rules.extend(set(ports).map(|ports| format!("{protocol} dport {ports} ct helper set \"{object}\"")));
    }
    if !rules.is_empty() {
        // After the tracker has made the connection, and before a port forwarding changes its port.
        table.add_base_chain("helpers", "filter hook prerouting priority -140", rules);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(helper: &str, protocol: &str, port: u16) -> ConntrackHelper {
        ConntrackHelper { protocol: protocol.to_owned(), port, helper: helper.to_owned() }
    }

    fn table(attached: &[ConntrackHelper]) -> Table {
        let mut table = Table::default();
        add_chain(&mut table, attached);
        table
    }

    #[test]
    fn what_cannot_be_attached_is_named_and_spares_the_rest() {
        let all = [
            asked("sip", "tcp", 21),
            asked("ftp", "tcp", 21),
            asked("ftp", "tcp", 2121),
            asked("h323", "udp", 1719),
            asked("amanda", "tcp", 21),
            asked("ftp\"; }\nflush ruleset", "tcp", 22),
            asked("ftp", "sctp", 21),
        ];
        let available = all.iter().filter_map(KernelHelper::of).filter(|helper| helper.name != "amanda").collect();
        let mut left_out = Vec::new();
        let script = table(&choose(&all, &available, &mut left_out)).script();
        expectorate::assert_contents("src/plan/router/golden/helpers.txt", &(script + &left_out.join("\n") + "\n"));
    }

    #[test]
    fn a_helper_is_declared_with_its_first_rule_and_deleted_after_its_last() {
        let script = table(&[asked("tftp", "udp", 69)]).script_from(&table(&[asked("ftp", "tcp", 21)]));
        let steps =
            ["flush chain", "ct helper udp_tftp {", "set \"udp_tftp\"", "delete ct helper inet isospin tcp_ftp"];
        assert!(steps.map(|step| script.find(step).unwrap()).is_sorted(), "{script}");
        assert_eq!(table(&[]), Table::default());
    }
}

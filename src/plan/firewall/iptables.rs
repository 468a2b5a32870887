//! Undoing the stock agent's hybrid firewall, from the text that `iptables-save` prints.

use std::collections::BTreeSet;

use isospin_model::PortId;

/// Stock names its chains after the first 16 characters of its program.
const CHAIN_PREFIX: &str = "neutron-openvswi-";
/// A chain that all of stock's agents in a namespace hang theirs on.
const SHARED_CHAIN: &str = "neutron-filter-top";

pub(crate) fn stock_chains(saved: &str) -> BTreeSet<String> {
    chains(saved).filter(|name| name.starts_with(CHAIN_PREFIX)).map(str::to_owned).collect()
}

/// Whether stock's `chains` filter a port in both directions. Their names have room for the start of its id.
pub(crate) fn filters(chains: &BTreeSet<String>, port: PortId) -> bool {
    ['i', 'o'].iter().all(|direction| chains.contains(&format!("{CHAIN_PREFIX}{direction}{:.10}", port.to_string())))
}

/// Input for `iptables-restore --noflush` that removes stock's chains and the jumps to them, and nothing else.
pub(crate) fn removal(saved: &str) -> String {
    // `filter` sorts before `raw`, whose zones it needs to recognise open connections for as long as it filters.
    saved.split("\nCOMMIT").filter_map(table_removal).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Input for `ipset restore` that removes stock's sets of group members, among the `names` of all sets.
pub(crate) fn set_removal(names: &str) -> String {
    let stocks = names.lines().filter(|name| name.starts_with("NIPv4") || name.starts_with("NIPv6"));
    stocks.map(|name| format!("destroy {name}\n")).collect()
}

fn table_removal(table: &str) -> Option<String> {
    let name = table.lines().find(|line| line.starts_with('*'))?;
    let rules = || table.lines().filter_map(|line| line.strip_prefix("-A ")?.split_once(' '));
    let shared_in_use = rules().any(|(chain, rule)| chain == SHARED_CHAIN && !rule.contains(CHAIN_PREFIX));
    let doomed = |chain: &str| chain.starts_with(CHAIN_PREFIX) || (chain == SHARED_CHAIN && !shared_in_use);

    let jumps = rules().filter(|(chain, rule)| !doomed(chain) && rule.rsplit(' ').next().is_some_and(doomed));
    let mut commands: String = jumps.map(|(chain, rule)| format!("-D {chain} {rule}\n")).collect();
    for flush_then_delete in ["-F", "-X"] {
        commands
            .extend(chains(table).filter(|chain| doomed(chain)).map(|chain| format!("{flush_then_delete} {chain}\n")));
    }
    (!commands.is_empty()).then(|| format!("{name}\n{commands}COMMIT\n"))
}

fn chains(saved: &str) -> impl Iterator<Item = &str> {
    saved.lines().filter_map(|line| line.strip_prefix(':')?.split(' ').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: &str = "\
*raw
:PREROUTING ACCEPT [0:0]
:neutron-openvswi-PREROUTING - [0:0]
-A PREROUTING -j neutron-openvswi-PREROUTING
-A neutron-openvswi-PREROUTING -i qvb11111111-11 -j CT --zone 4097
COMMIT
*nat
:POSTROUTING ACCEPT [0:0]
COMMIT
*filter
:FORWARD ACCEPT [0:0]
:neutron-filter-top - [0:0]
:neutron-openvswi-i11111111-1 - [0:0]
:neutron-openvswi-o11111111-1 - [0:0]
-A FORWARD -j neutron-filter-top
-A FORWARD -i tap11111111-11 -j LOG
-A neutron-filter-top -j neutron-openvswi-i11111111-1
COMMIT
";

    #[test]
    fn stocks_chains_go_and_the_operators_rules_stay() {
        let expected = "\
*filter
-D FORWARD -j neutron-filter-top
-F neutron-filter-top
-F neutron-openvswi-i11111111-1
-F neutron-openvswi-o11111111-1
-X neutron-filter-top
-X neutron-openvswi-i11111111-1
-X neutron-openvswi-o11111111-1
COMMIT
*raw
-D PREROUTING -j neutron-openvswi-PREROUTING
-F neutron-openvswi-PREROUTING
-X neutron-openvswi-PREROUTING
COMMIT
";
        assert_eq!(removal(SAVED), expected);
        let shared = removal(&SAVED.replace("-A FORWARD -i", "-A neutron-filter-top -i"));
        assert!(
            shared.starts_with("*filter\n-D neutron-filter-top -j neutron-openvswi-i11111111-1\n-F neutron-openvswi")
        );
    }

    #[test]
    fn only_a_port_with_its_own_chains_counts_as_filtered() {
        let chains = stock_chains(SAVED);
        assert!(filters(&chains, "11111111-1111-4111-8111-111111111111".parse().unwrap()));
        assert!(!filters(&chains, "11111111-2111-4111-8111-111111111111".parse().unwrap()));
    }
}

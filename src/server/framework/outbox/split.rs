//! Cuts a long notification into several that say the same, each far below any broker's limit.

use std::{collections::BTreeMap, net::IpAddr};

use isospin_model::NetworkId;
use serde_json::value::{RawValue, to_raw_value};

use crate::msgs::{
    Method, Notification,
    l2::{
        AddFdbEntries, AddressChange, FdbChanges, FdbEntry, NetworkFdb, RemoveFdbEntries, SecurityGroupsMemberUpdated,
        SecurityGroupsRuleUpdated, UpdateFdbEntries,
    },
    l3::RoutersUpdated,
    metering::{AddMeteringLabel, RemoveMeteringLabel, UpdateMeteringLabelRules},
    resources::Push,
};

pub(super) const PIECE_BYTES: usize = 128 << 10;
/// An entry takes up to 64 bytes, and its endpoint 45 more.
const ENTRIES_PER_PIECE: usize = PIECE_BYTES / 110;

/// In the order in which they must be sent. What concerns one object stays whole, whatever its size.
pub(crate) fn split(whole: Notification) -> Vec<Notification> {
    if whole.args.get().len() <= PIECE_BYTES {
        return vec![whole];
    }
    match pieces(&whole.method, whole.args.get()) {
        Ok(pieces) if pieces.len() > 1 => pieces.into_iter().map(|args| whole.with_args(args)).collect(),
        _ => vec![whole],
    }
}

fn pieces(method: &str, args: &str) -> serde_json::Result<Vec<Box<RawValue>>> {
    match method {
        Push::NAME => list(args, "resource_list"),
        SecurityGroupsRuleUpdated::NAME | SecurityGroupsMemberUpdated::NAME => list(args, "security_groups"),
        RoutersUpdated::NAME | AddMeteringLabel::NAME | RemoveMeteringLabel::NAME | UpdateMeteringLabelRules::NAME => {
            list(args, "routers")
        }
        AddFdbEntries::NAME => {
            let tables = tables(serde_json::from_str::<AddFdbEntries>(args)?.fdb_entries);
            tables.into_iter().map(|fdb_entries| to_raw_value(&AddFdbEntries { fdb_entries })).collect()
        }
        RemoveFdbEntries::NAME => {
            // An endpoint's flood entry comes first and must go last: a stock agent removes the tunnel along with it.
            let tables = tables(serde_json::from_str::<RemoveFdbEntries>(args)?.fdb_entries);
            tables.into_iter().rev().map(|fdb_entries| to_raw_value(&RemoveFdbEntries { fdb_entries })).collect()
        }
        UpdateFdbEntries::NAME => address_changes(serde_json::from_str::<UpdateFdbEntries>(args)?.fdb_entries)
            .iter()
            .map(to_raw_value)
            .collect(),
        _ => Ok(Vec::new()),
    }
}

/// Shares out the items of the argument `name`, and repeats the other arguments.
fn list(args: &str, name: &str) -> serde_json::Result<Vec<Box<RawValue>>> {
    let args: BTreeMap<&str, &RawValue> = serde_json::from_str(args)?;
    let items: Vec<&RawValue> = serde_json::from_str(args.get(name).map_or("[]", |list| list.get()))?;
    let (mut lists, mut bytes) = (Vec::<Vec<&RawValue>>::new(), 0);
    for item in items {
        bytes += item.get().len() + 1;
        match lists.last_mut().filter(|_| bytes <= PIECE_BYTES) {
            Some(list) => list.push(item),
            None => {
                lists.push(vec![item]);
                bytes = item.get().len() + 1;
            }
        }
    }
    let mut pieces = Vec::new();
    for list in lists {
        let list = to_raw_value(&list)?;
        let mut args = args.clone();
        args.insert(name, &list);
        pieces.push(to_raw_value(&args)?);
    }
    Ok(pieces)
}

fn tables(whole: BTreeMap<NetworkId, NetworkFdb>) -> Vec<BTreeMap<NetworkId, NetworkFdb>> {
    let mut tables = Vec::new();
    for (network, NetworkFdb { segment_id, network_type, ports }) in whole {
        let entries = ports.iter().flat_map(|(&endpoint, entries)| entries.iter().map(move |&entry| (endpoint, entry)));
        for entries in Vec::from_iter(entries).chunks(ENTRIES_PER_PIECE) {
            let mut ports = BTreeMap::<IpAddr, Vec<FdbEntry>>::new();
            for &(endpoint, entry) in entries {
                ports.entry(endpoint).or_default().push(entry);
            }
            tables.push(BTreeMap::from([(network, NetworkFdb { segment_id, network_type, ports })]));
        }
    }
    tables
}

/// Lost addresses go first, since one may have moved to another port.
fn address_changes(whole: FdbChanges) -> Vec<UpdateFdbEntries> {
    let (mut lost, mut new) = (Vec::new(), Vec::new());
    for (network, changes) in whole.chg_ip {
        for (endpoint, AddressChange { before, after }) in changes {
            let piece = |before: &[FdbEntry], after: &[FdbEntry]| {
                let change = AddressChange { before: before.to_vec(), after: after.to_vec() };
                UpdateFdbEntries { fdb_entries: FdbChanges { chg_ip: [(network, [(endpoint, change)].into())].into() } }
            };
            lost.extend(before.chunks(ENTRIES_PER_PIECE).map(|entries| piece(entries, &[])));
            new.extend(after.chunks(ENTRIES_PER_PIECE).map(|entries| piece(&[], entries)));
        }
    }
    lost.append(&mut new);
    lost
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::msgs::{Target, Version};

    const NETWORK: &str = "00000000-0000-0000-0000-000000000001";

    /// What each piece has at `pointer`.
    fn split_at(method: &str, args: Value, pointer: &str) -> Vec<Vec<Value>> {
        let stored = json!({"target": Target::any("t"), "method": method, "version": Version(1, 0), "args": args});
        let pieces = split(serde_json::from_str(&stored.to_string()).unwrap());
        let items = |piece: &Notification| {
            let args: Value = serde_json::from_str(piece.args.get()).unwrap();
            let items = args.pointer(pointer).unwrap().as_array().unwrap().clone();
            assert!(piece.args.get().len() <= PIECE_BYTES + 100 || items.len() == 1);
            items
        };
        pieces.iter().map(items).collect()
    }

    fn entries() -> Vec<Value> {
        let entries =
            (1..5000).map(|n| json!(["fa:16:3e:00:00:01", format!("2001:db8:ffff:ffff:ffff:ffff:ffff:{n:x}")]));
        [json!(FdbEntry::FLOOD)].into_iter().chain(entries).collect()
    }

    #[test]
    fn a_push_is_split_between_objects() {
        let objects = [10, PIECE_BYTES, 10, PIECE_BYTES / 2, PIECE_BYTES / 2].map(|size| json!("x".repeat(size)));
        let pieces = split_at("push", json!({"resource_list": objects, "event_type": "updated"}), "/resource_list");
        assert_eq!(Vec::from_iter(pieces.iter().map(Vec::len)), [1, 1, 2, 1]);
        assert!(pieces.concat() == objects);
    }

    #[test]
    fn flooding_begins_first_and_ends_last() {
        let table = json!({"segment_id": 1, "network_type": "vxlan", "ports": {"192.0.2.1": entries()}});
        let (args, at) = (json!({"fdb_entries": {NETWORK: table}}), format!("/fdb_entries/{NETWORK}/ports/192.0.2.1"));
        let (added, mut removed) =
            (split_at("add_fdb_entries", args.clone(), &at), split_at("remove_fdb_entries", args, &at));
        removed.reverse();
        assert!(added.len() > 1 && added.concat() == entries() && removed == added);
    }

    #[test]
    fn lost_addresses_go_before_new_ones() {
        let args =
            json!({"fdb_entries": {"chg_ip": {NETWORK: {"192.0.2.1": {"before": entries(), "after": entries()}}}}});
        let at = |side| {
            split_at("update_fdb_entries", args.clone(), &format!("/fdb_entries/chg_ip/{NETWORK}/192.0.2.1/{side}"))
        };
        let (before, after) = (at("before"), at("after"));
        assert!(before[..before.len() / 2].concat() == entries() && after[after.len() / 2..].concat() == entries());
    }
}

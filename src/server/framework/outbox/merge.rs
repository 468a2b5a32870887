//! Joins a batch's notifications that differ only in what they list, since the broker and every listener pay for each
//! message far more than for its length.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

use super::split::PIECE_BYTES;
use crate::msgs::{
    Method, Notification, Target,
    l2::{SecurityGroupsMemberUpdated, SecurityGroupsRuleUpdated},
    resources::Push,
    trunk::SUBPORT_PUSHES,
};

/// A joined message carries the request id of each of its parts.
const MOST_PARTS: usize = 16;

/// Each notification comes with its queue. Those of one queue for one target keep their order, and so do all its pushes:
/// a port must not arrive before the deletion of a rule that was revoked earlier.
pub(crate) fn merge(batch: Vec<(&str, Notification)>) -> Vec<(&str, Notification)> {
    let mut merged = Vec::<(&str, Notification)>::new();
    // The place of the latest for each target, and how many parts it has.
    let mut latest = BTreeMap::<(&str, Target), (usize, usize)>::new();
    let mut last_pushed = BTreeMap::<&str, Target>::new();
    for (queue, next) in batch {
        let key = (queue, next.target.clone());
        if next.method == Push::NAME
            && let Some(earlier) = last_pushed.insert(queue, next.target.clone())
            && earlier != next.target
        {
            latest.remove(&(queue, earlier));
        }
        if let Some((place, parts)) = latest.get_mut(&key).filter(|(_, parts)| *parts < MOST_PARTS)
            && let Some(both) = join(&merged[*place].1, &next)
        {
            merged[*place].1 = both;
            *parts += 1;
        } else {
            latest.insert(key, (merged.len(), 1));
            merged.push((queue, next));
        }
    }
    merged
}

fn join(first: &Notification, second: &Notification) -> Option<Notification> {
    let list = match first.method.as_str() {
        Push::NAME if matches!(&first.target, Target::Fanout { topic } if topic == SUBPORT_PUSHES) => return None,
        Push::NAME => "resource_list",
        SecurityGroupsRuleUpdated::NAME | SecurityGroupsMemberUpdated::NAME => "security_groups",
        _ => return None,
    };
    let fits = first.args.get().len() + second.args.get().len() <= PIECE_BYTES;
    if !fits || (&first.method, first.version) != (&second.method, second.version) {
        return None;
    }
    let mut both = first.with_args(join_lists(&first.args, &second.args, list)?);
    if let Some(id) = &second.request_id {
        match &mut both.request_id {
            Some(ids) if ids.contains(id) => {}
            Some(ids) => *ids = format!("{ids},{id}"),
            None => both.request_id = Some(id.clone()),
        }
    }
    Some(both)
}

/// `None` unless the two agree in every argument but `list`.
fn join_lists(first: &RawValue, second: &RawValue, list: &str) -> Option<Box<RawValue>> {
    let mut args: BTreeMap<&str, &RawValue> = serde_json::from_str(first.get()).ok()?;
    let mut more: BTreeMap<&str, &RawValue> = serde_json::from_str(second.get()).ok()?;
    let mut items: Vec<&RawValue> = serde_json::from_str(args.remove(list)?.get()).ok()?;
    items.extend(serde_json::from_str::<Vec<&RawValue>>(more.remove(list)?.get()).ok()?);
    if !args.keys().eq(more.keys()) || args.values().zip(more.values()).any(|(one, other)| one.get() != other.get()) {
        return None;
    }
    let items = to_raw_value(&items).ok()?;
    args.insert(list, &items);
    to_raw_value(&args).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::msgs::resources::Event::{self, Deleted, Updated};

    fn push(topic: &str, event_type: Event, object: &str) -> Notification {
        let push = Push { resource_list: vec![to_raw_value(object).unwrap()], event_type };
        Notification { request_id: Some(format!("req-{object:.2}")), ..Notification::new(Target::fanout(topic), &push) }
    }

    fn lists(batch: &[(&str, Notification)]) -> Value {
        let args = |notification: &Notification| serde_json::from_str::<Value>(notification.args.get()).unwrap();
        batch.iter().map(|(_, notification)| args(notification)["resource_list"].take()).collect()
    }

    #[test]
    fn no_push_passes_another_of_its_queue() {
        let merged = merge(vec![
            ("one", push("ports", Updated, "a")),
            ("two", push("rules", Updated, "c")),
            ("one", push("ports", Updated, "d")),
            ("one", push("ports", Deleted, "e")),
            ("one", push("ports", Updated, "f")),
            ("one", push("rules", Deleted, "g")),
            ("one", push("ports", Updated, "h")),
        ]);
        assert_eq!(lists(&merged), json!([["a", "d"], ["c"], ["e"], ["f"], ["g"], ["h"]]));
        assert_eq!(merged[0].1.request_id.as_deref(), Some("req-a,req-d"));
        assert_eq!(serde_json::from_str::<Push>(merged[0].1.args.get()).unwrap().event_type, Updated);
    }

    #[test]
    fn two_trunks_subports_stay_apart() {
        let merged = merge(["a", "b"].map(|subport| ("one", push(SUBPORT_PUSHES, Deleted, subport))).into());
        assert_eq!(lists(&merged), json!([["a"], ["b"]]));
    }

    #[test]
    fn a_joined_message_stays_short() {
        let lengths = |object: &str, count| {
            let merged = merge(vec![("one", push("ports", Updated, object)); count]);
            Vec::from_iter(lists(&merged).as_array().unwrap().iter().map(|list| list.as_array().unwrap().len()))
        };
        assert_eq!(lengths("a", MOST_PARTS + 1), [MOST_PARTS, 1]);
        assert_eq!(lengths(&"a".repeat(PIECE_BYTES / 3), 3), [2, 1]);
    }
}

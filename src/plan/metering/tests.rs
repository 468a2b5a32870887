use std::collections::BTreeMap;

use expectorate::assert_contents;
use proptest::prelude::*;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    ledger::{Count, CounterNames, Ledger, Measurement, Subject, Usage},
    matches, reports,
    table::{self, Listing},
};
use crate::msgs::{
    metering::{Label, MeteredRouter},
    objects::Direction::{Egress, Ingress},
};

fn label(number: u128, mut rules: Value) -> Label {
    for (id, rule) in (1..).zip(rules.as_array_mut().unwrap()) {
        rule["id"] = json!(Uuid::from_u128(id));
    }
    let (id, shared) = (Uuid::from_u128(number), number > 1);
    serde_json::from_value(json!({"id": id, "name": "a\" }; flush ruleset", "shared": shared, "rules": rules})).unwrap()
}

fn varied_label() -> Label {
    label(
        1,
        json!([
            {"direction": "egress", "remote_ip_prefix": "10.0.0.7/24"},
            {"direction": "ingress", "remote_ip_prefix": "10.0.0.0/24"},
            {"direction": "egress", "excluded": true, "source_ip_prefix": "10.0.0.5", "destination_ip_prefix": "192.0.2.0/24"},
            {"direction": "ingress", "source_ip_prefix": "2001:db8::/32", "remote_ip_prefix": null},
            {"direction": "egress", "source_ip_prefix": "10.0.0.0/8", "destination_ip_prefix": "::/0"},
            {"direction": "egress", "source_ip_prefix": "10.0.0.0/8 drop"},
        ]),
    )
}

fn subject(router: u128, project: &str, label_number: u128) -> Subject {
    let router = json!({"id": Uuid::from_u128(router), "tenant_id": project, "_metering_labels": []});
    Subject::new(&serde_json::from_value::<MeteredRouter>(router).unwrap(), &label(label_number, json!([])))
}

fn packets(packets: u64) -> Count {
    Count { packets, bytes: packets * 100 }
}

#[test]
fn a_change_of_rules_keeps_every_counter() {
    let labels = [varied_label(), label(2, json!([]))];
    let counters = CounterNames::from([(labels[0].id, "kept".to_owned()), (labels[1].id, "new".to_owned())]);
    let found = Listing {
        exists: true,
        counters: ["kept", "spare"].map(|name| (name.to_owned(), packets(1))).into(),
        chains: ["forward", "in_gone"].map(|name| (name.to_owned(), Vec::new())).into(),
    };
    assert_contents("src/plan/metering/golden/table.txt", &table::script(&labels, &counters, &found));
    assert_eq!(found.spare_counters(&counters), ["spare"]);
}

#[test]
fn exclusions_win_and_a_bad_rule_spares_the_others() {
    let label = varied_label();
    let counts = |direction, from: &str, to: &str| {
        matches::counts(&label, direction, from.parse().unwrap(), to.parse().unwrap())
    };
    assert!(counts(Egress, "10.0.0.6", "192.0.2.1") && counts(Egress, "10.0.0.5", "198.51.100.1"));
    assert!(!counts(Egress, "10.0.0.5", "192.0.2.1") && !counts(Egress, "10.1.0.1", "192.0.2.1"));
    assert!(counts(Ingress, "192.0.2.1", "10.0.0.5") && counts(Ingress, "2001:db8::1", "fd00::1"));
    let left_out = matches::left_out(&[label]);
    assert!(matches!(&left_out[..], [mixed, bad] if mixed.contains("IP versions") && bad.contains("not a prefix")));
}

#[test]
fn usage_is_added_up_by_each_granularity() {
    let usage = |subject, count, since| Usage { subject, count, first_update: 100, since, last_update: 460 };
    let usage = [
        usage(subject(1, "red", 1), packets(1), 160),
        usage(subject(1, "red", 2), packets(2), 160),
        usage(subject(2, "red", 2), packets(4), 400),
        usage(subject(3, "blue", 2), packets(8), 160),
    ];
    let events = [false, true].into_iter().flat_map(|granular| reports::events(&usage, "node1", granular));
    let text: String = events.map(|(kind, payload)| format!("{kind} {payload}\n")).collect();
    assert_contents("src/plan/metering/golden/events.txt", &text.replace("00000000-0000-0000-0000-00000000000", "#"));
}

#[test]
fn a_counter_that_is_unknown_counts_for_nothing_and_one_that_is_reset_goes_on() {
    let mut ledger = Ledger::default();
    let mut measure = |name: &str, count| {
        let readings = BTreeMap::from([(name.to_owned(), packets(count))]);
        let found = Measurement { namespace: "a".to_owned(), readings, wanted: vec![subject(1, "red", 1)] };
        ledger.measure(found, 0, || 1).into_values().next().unwrap()
    };
    let name = measure("unknown", 1000);
    assert_eq!([measure(&name, 10), measure(&name, 3)], [name.as_str(); 2]);
    assert!(matches!(&ledger.take_usage()[..], [usage] if usage.count == packets(13)));
    assert_eq!(ledger.take_usage(), []);
}

#[derive(Debug, Clone, Copy)]
enum Happening {
    Traffic(u64),
    /// The agent crashes before it has saved, or before it has made the counter, or not at all.
    Pass {
        saves: bool,
        installs: bool,
    },
    Report {
        saves: bool,
    },
    /// The namespace goes, just after a reading.
    Removal,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        3 => (1..9u64).prop_map(Happening::Traffic),
        3 => any::<(bool, bool)>().prop_map(|(saves, installs)| Happening::Pass { saves, installs }),
        2 => any::<bool>().prop_map(|saves| Happening::Report { saves }),
        1 => Just(Happening::Removal),
    ]
}

proptest! {
    #[test]
    fn what_the_kernel_counts_is_reported_once(history in prop::collection::vec(happening(), 0..60)) {
        let (mut file, mut kernel) = (json!(Ledger::default()), BTreeMap::<String, Count>::new());
        let (mut counted, mut reported) = (Count::default(), Count::default());
        let end = [Happening::Removal, Happening::Report { saves: true }];
        for (now, happening) in (0..).zip(history.into_iter().chain(end)) {
            let mut ledger: Ledger = serde_json::from_value(file.clone()).unwrap();
            let wanted = vec![subject(1, "red", 1)];
            let found = Measurement { namespace: "a".to_owned(), readings: kernel.clone(), wanted };
            match happening {
                Happening::Traffic(count) => {
                    prop_assert!(kernel.len() <= 1);
                    for counter in kernel.values_mut() {
                        *counter += packets(count);
                        counted += packets(count);
                    }
                }
                Happening::Pass { saves, installs } => {
                    let names = ledger.measure(found, now, || now.cast_unsigned());
                    if !saves {
                        continue;
                    }
                    for name in names.into_values().filter(|_| installs) {
                        kernel.entry(name).or_default();
                    }
                }
                Happening::Report { saves } => {
                    let usage = ledger.take_usage();
                    if !saves {
                        continue;
                    }
                    for part in usage {
                        reported += part.count;
                    }
                }
                Happening::Removal => {
                    ledger.measure(found, now, || now.cast_unsigned());
                    kernel.clear();
                }
            }
            file = json!(ledger);
        }
        prop_assert_eq!(reported, counted);
    }
}

//! What QoS keeps in OVSDB: queues on the uplinks for guaranteed bandwidth, and none of the stock agent's limits.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::PortId;
use isospin_ovs::{Changed, Id, Interface, Map, OfPort, Port, Qos, Queue, Replica, Transaction, Values};

/// Rows are labelled as the stock agent labels them, so that either agent recognises the other's.
const MINIMUM: &str = "minimum_bandwidth";
const LIMIT: &str = "bandwidth_limit";
const QOS_KIND: &str = "_type";
/// Only stock sets this one.
const QOS_USER: &str = "id";
const QUEUE_KIND: &str = "type";
const QUEUE_PORT: &str = "port";
/// The most bit/s that Linux's HTB takes. Without it, Open vSwitch caps a device of unknown speed at 100 Mbit/s.
const UNLIMITED: u64 = (1 << 35) - 1;

/// Bandwidth that one port is sure of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Guarantee {
    /// Also the number of its queue.
    pub ofport: OfPort,
    pub kbps: u64,
}

/// Gives the uplinks of `bridges` one queue for each guarantee.
pub(crate) fn reconcile(
    replica: &Replica,
    bridges: &[String],
    guarantees: &BTreeMap<PortId, Guarantee>,
) -> Transaction {
    let mut change = Transaction::new();
    let mut rows = replica.qos.iter().filter(|qos| labelled(&qos.external_ids, QOS_KIND, MINIMUM));
    let (kept, surplus) = (rows.next(), rows.map(|qos| qos.id).collect::<Vec<_>>());
    let port_of = |queue: &Queue| queue.external_ids.get(QUEUE_PORT)?.parse::<PortId>().ok();

    let mut queues = BTreeMap::new();
    for (&port, guarantee) in guarantees {
        let number = guarantee.ofport.0;
        let rates = [("min-rate", guarantee.kbps.saturating_mul(1000).min(UNLIMITED)), ("max-rate", UNLIMITED)];
        let rates = Map::from_iter(rates.map(|(key, rate)| (key.to_owned(), rate.to_string())));
        let found = kept.and_then(|qos| replica.queues.get(*qos.queues.get(&number)?));
        let id = match found.filter(|queue| port_of(queue) == Some(port) && queue.other_config == rates) {
            Some(queue) => queue.id,
            None => {
                let labels =
                    [(QUEUE_PORT, port.to_string()), (QUEUE_KIND, MINIMUM.into()), ("queue-num", number.to_string())];
                change.insert(Values::new().set(Queue::OTHER_CONFIG, rates).map(Queue::EXTERNAL_IDS, labels))
            }
        };
        queues.insert(number, id);
    }

    let in_use: BTreeSet<Id> = queues.values().copied().collect();
    let wanted = match kept {
        _ if queues.is_empty() => None,
        Some(qos) if qos.queues == queues => Some(qos.id),
        Some(qos) => {
            change.set(qos.id, Qos::QUEUES, queues);
            Some(qos.id)
        }
        None => {
            let htb = Values::new().set(Qos::KIND, "linux-htb").map(Qos::OTHER_CONFIG, [("max-rate", UNLIMITED)]);
            Some(change.insert(htb.set(Qos::QUEUES, queues).map(Qos::EXTERNAL_IDS, [(QOS_KIND, MINIMUM)])))
        }
    };
    let unwanted: Vec<Id> = surplus.into_iter().chain(kept.map(|qos| qos.id).filter(|_| wanted.is_none())).collect();
    let is_unwanted = |port: &Port| port.qos.is_some_and(|qos| unwanted.contains(&qos));
    if !unwanted.is_empty() {
        for port in replica.ports.iter().filter(|port| is_unwanted(port)) {
            change.set(port.id, Port::QOS, None);
        }
    }
    // An uplink that the operator shapes is left to the operator.
    for port in uplinks(replica, bridges).filter(|port| wanted.is_some() && (port.qos.is_none() || is_unwanted(port))) {
        change.set(port.id, Port::QOS, wanted);
    }
    for &qos in &unwanted {
        change.delete::<Qos>(qos);
    }
    let ours = replica.queues.iter().filter(|queue| labelled(&queue.external_ids, QUEUE_KIND, MINIMUM));
    for queue in ours.filter(|queue| !in_use.contains(&queue.id)) {
        change.delete::<Queue>(queue.id);
    }
    change
}

/// Removes the QoS row that we made for the uplinks, and those of its queues that the stock agent has not adopted.
pub(crate) fn release(replica: &Replica) -> Transaction {
    let mut change = Transaction::new();
    let is_ours =
        |qos: &&Qos| labelled(&qos.external_ids, QOS_KIND, MINIMUM) && !qos.external_ids.contains_key(QOS_USER);
    let (ours, theirs): (Vec<&Qos>, Vec<&Qos>) = replica.qos.iter().partition(is_ours);
    let adopted: BTreeSet<&Id> = theirs.iter().flat_map(|qos| qos.queues.values()).collect();
    for qos in ours {
        for port in replica.ports.iter().filter(|port| port.qos == Some(qos.id)) {
            change.set(port.id, Port::QOS, None);
        }
        change.delete::<Qos>(qos.id);
        for &queue in qos.queues.values().filter(|queue| !adopted.contains(queue)) {
            change.delete::<Queue>(queue);
        }
    }
    change
}

/// Removes the policing and shaping with which the stock agent limited an interface.
pub(crate) fn remove_stock_limits(replica: &Replica, interface: &Interface, change: &mut Transaction) {
    if interface.ingress_policing_rate != 0 {
        let off = Values::new().set(Interface::INGRESS_POLICING_RATE, 0).set(Interface::INGRESS_POLICING_BURST, 0);
        change.update(interface.id, off);
    }
    let Some(port) = replica.port_of(interface) else { return };
    let stocks = |qos: &&Qos| {
        labelled(&qos.external_ids, QOS_KIND, LIMIT) || labelled(&qos.external_ids, QOS_USER, &interface.name)
    };
    if let Some(qos) = port.qos.and_then(|id| replica.qos.get(id)).filter(stocks) {
        change.set(port.id, Port::QOS, None).delete::<Qos>(qos.id);
        for &queue in qos.queues.values() {
            change.delete::<Queue>(queue);
        }
    }
}

/// The uplinks on which a minimum bandwidth is due and is not kept.
pub(crate) fn uplinks_without_queues(replica: &Replica, bridges: &[String]) -> Vec<String> {
    let Some(ours) = replica.qos.iter().find(|qos| labelled(&qos.external_ids, QOS_KIND, MINIMUM)) else {
        return Vec::new();
    };
    uplinks(replica, bridges).filter(|port| port.qos != Some(ours.id)).map(|port| port.name.to_string()).collect()
}

/// Whether an uplink came or went, or its row changed, as when the operator's QoS is taken off it.
pub(crate) fn concerns_uplinks(replica: &Replica, bridges: &[String], changed: &Changed) -> bool {
    bridges.iter().any(|name| changed.bridges.contains(name))
        || uplinks(replica, bridges).any(|port| changed.ports.contains(&*port.name))
}

fn uplinks<'a>(replica: &'a Replica, bridges: &'a [String]) -> impl Iterator<Item = &'a Port> {
    let ports =
        bridges.iter().filter_map(|name| replica.bridges.named(name)).flat_map(|bridge| replica.ports_of(bridge));
    ports.filter(|port| replica.interfaces_of(port).all(|interface| matches!(&*interface.kind, "" | "system")))
}

fn labelled(labels: &Map, key: &str, value: &str) -> bool {
    labels.get(key).is_some_and(|found| found == value)
}

//! Every Prometheus metric. Labels come from fixed sets, so their number is bounded. Only the metering agent's hold ids,
//! and those series go with their counters.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

struct Metrics {
    registry: Registry,
    actors: Family<Labels, Gauge>,
    restarts: Family<Labels, Counter>,
    recovery: Timings,
    port_wiring: Histogram,
    rpc_calls: Timings,
    queue_depth: Family<Labels, Gauge>,
    drift_repairs: Family<Labels, Counter>,
    refused_notifications: Family<Labels, Counter>,
    metered_packets: Family<Labels, Counter>,
    metered_bytes: Family<Labels, Counter>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
        registry.register(name, help, metric.clone());
        metric
    }
    let one_ms_to_a_minute: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 2.0, 17));
    let timings = || Timings::new_with_constructor(one_ms_to_a_minute);
    let mut registry = Registry::with_prefix("isospin");
    let all = &mut registry;
    Metrics {
        actors: add(all, "actors", "Actors and supervisors in each state", Family::default()),
        restarts: add(all, "restarts", "Exits that led to a restart", Family::default()),
        recovery: add(all, "recovery_seconds", "From an actor's exit until it works again", timings()),
        port_wiring: add(all, "port_wiring_seconds", "From a port's plug to its confirmed flows", one_ms_to_a_minute()),
        rpc_calls: add(all, "rpc_call_seconds", "From a call to its answer or failure", timings()),
        queue_depth: add(all, "queue_depth", "Items that wait in a queue", Family::default()),
        drift_repairs: add(all, "drift_repairs", "Outside changes that were undone", Family::default()),
        refused_notifications: add(all, "refused_notifications", "Casts that the broker refused", Family::default()),
        metered_packets: add(all, "metered_packets", "Packets that a metering label has counted", Family::default()),
        metered_bytes: add(all, "metered_bytes", "Bytes that a metering label has counted", Family::default()),
        registry,
    }
});

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.replace(['"', '\\', '\n'], "_"))]
}

pub(crate) fn actors(state: &str, count: usize) {
    METRICS.actors.get_or_create(&label("state", state)).set(count as i64);
}

pub(crate) fn restarted(actor_pattern: &str, cause: &str) {
    METRICS.restarts.get_or_create(&[label("actor", actor_pattern), label("cause", cause)].concat()).inc();
}

pub(crate) fn recovered(actor_pattern: &str, after: Duration) {
    METRICS.recovery.get_or_create(&label("actor", actor_pattern)).observe(after.as_secs_f64());
}

pub(crate) fn port_wired(after: Duration) {
    METRICS.port_wiring.observe(after.as_secs_f64());
}

pub(crate) fn rpc_call_ended(method: &'static str, after: Duration) {
    METRICS.rpc_calls.get_or_create(&label("method", method)).observe(after.as_secs_f64());
}

pub(crate) fn queue_depth(queue: &str, depth: usize) {
    METRICS.queue_depth.get_or_create(&label("queue", queue)).set(depth as i64);
}

pub(crate) fn drift_repaired(bridge: &str) {
    METRICS.drift_repairs.get_or_create(&label("bridge", bridge)).inc();
}

pub(crate) fn notification_refused(cause: &'static str) {
    METRICS.refused_notifications.get_or_create(&label("cause", cause)).inc();
}

/// The reading of a label's counter in a router's namespace.
pub(crate) struct Metered<'a> {
    pub label_id: String,
    pub project_id: &'a str,
    pub namespace: &'a str,
    pub packets: u64,
    pub bytes: u64,
}

/// Replaces all readings.
pub(crate) fn metered<'a>(readings: impl Iterator<Item = Metered<'a>>) {
    METRICS.metered_packets.clear();
    METRICS.metered_bytes.clear();
    for Metered { label_id, project_id, namespace, packets, bytes } in readings {
        let labels =
            [label("label_id", &label_id), label("project_id", project_id), label("namespace", namespace)].concat();
        METRICS.metered_packets.get_or_create(&labels).inc_by(packets);
        METRICS.metered_bytes.get_or_create(&labels).inc_by(bytes);
    }
}

/// Everything, in the OpenMetrics text format.
pub(crate) fn render() -> String {
    let mut text = String::new();
    encode(&mut text, &METRICS.registry).expect("a String takes any text");
    text
}

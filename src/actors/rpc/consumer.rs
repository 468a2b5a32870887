//! Serves one endpoint, and ends when its queues go.

use isospin_supervision::{Child, Life};

use crate::bus::{Bus, Endpoint};

pub(super) fn child(bus: &Bus, endpoint: Endpoint) -> Child {
    let bus = bus.clone();
    Child::task(endpoint.name().to_owned(), move |life| run(bus.clone(), endpoint.clone(), life))
}

async fn run(bus: Bus, endpoint: Endpoint, life: Life) -> anyhow::Result<()> {
    bus.unheard().send_modify(|names| _ = names.insert(endpoint.name().to_owned()));
    life.waiting("the connection");
    bus.connected().await;
    let subscription = life.wait_for("its queues", || endpoint.subscribe(&bus)).await;
    bus.unheard().send_modify(|names| _ = names.remove(endpoint.name()));
    let reason = subscription.serve().await;
    if bus.outage().is_some() {
        // The connection's restart takes us along, and one entry in the log is enough.
        life.stopping().await;
    }
    life.lost(reason);
    Ok(())
}

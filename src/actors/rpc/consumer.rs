//! Serves one endpoint, and ends when its queues go.

use actix::{Actor, Context};
use isospin_supervision::{Child, Life, Mailbox};

use crate::bus::{Bus, Endpoint};

/// It is among the bus's unheard endpoints except while it serves its queues.
struct Consumer {
    bus: Bus,
    endpoint: Endpoint,
    life: Life,
}

impl Actor for Consumer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.note_unheard();
        self.life.spawn(context, run(self.bus.clone(), self.endpoint.clone(), self.life.clone()));
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.note_unheard();
    }
}

pub(super) fn child(bus: &Bus, endpoint: Endpoint) -> Child {
    let (bus, name) = (bus.clone(), endpoint.name().to_owned());
    Child::actor(name, &Mailbox::new(), async move |life| Consumer {
        bus: bus.clone(),
        endpoint: endpoint.clone(),
        life,
    })
}

impl Consumer {
    fn note_unheard(&self) {
        self.bus.unheard().send_modify(|names| _ = names.insert(self.endpoint.name().to_owned()));
    }
}

async fn run(bus: Bus, endpoint: Endpoint, life: Life) -> anyhow::Result<()> {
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

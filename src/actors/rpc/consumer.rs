//! Serves one endpoint, and ends when its queues go.

use actix::{Actor, Context};
use isospin_supervision::{Child, Life, Mailbox};

use crate::bus::{Bus, Endpoint};

/// It is among the bus's unheard endpoints from its start until its queues are declared.
#[derive(Clone)]
struct Consumer {
    bus: Bus,
    endpoint: Endpoint,
    life: Life,
}

impl Actor for Consumer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.life.spawn(context, self.clone().run());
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
    async fn run(self) -> anyhow::Result<()> {
        let Self { bus, endpoint, life } = self;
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
}

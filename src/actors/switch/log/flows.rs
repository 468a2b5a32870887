//! Hands the bridge each logged port's flows, with meters that share what the switch may report.

use std::collections::BTreeMap;

use actix::{Actor, Addr, Context};
use isospin_model::PortId;
use isospin_ovs::{Flow, OfPort};
use isospin_supervision::{Call, Child, Life, Mailbox, handlers};

use crate::{
    actors::switch::{bridge::Bridge, session::Sessions},
    msgs::actors::{
        bridge::{SetFlows, Withdraw},
        extensions::SetLogFlows,
    },
    plan::{
        flows::{FlowSet, Owner},
        log::Limits,
    },
};

pub(crate) struct LogFlows {
    ports: BTreeMap<PortId, (OfPort, Vec<Flow>)>,
    limits: Limits,
    integration: Addr<Bridge>,
    life: Life,
}

handlers!(LogFlows { SetLogFlows => set });

impl Actor for LogFlows {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.life.ready();
    }
}

impl LogFlows {
    pub(crate) fn child(
        sessions: &Sessions,
        mailbox: &Mailbox<Self>,
        limits: Limits,
        integration: Addr<Bridge>,
    ) -> Child {
        sessions.actor("log-flows", mailbox, move |_, life| Self {
            ports: BTreeMap::new(),
            limits,
            integration: integration.clone(),
            life,
        })
    }

    fn set(&mut self, SetLogFlows(port, wanted): SetLogFlows) {
        if self.ports.get(&port) == wanted.as_ref() {
            return;
        }
        let rate_before = self.limits.port_rate(self.ports.len());
        match wanted {
            Some(wanted) => _ = self.ports.insert(port, wanted),
            None => {
                self.ports.remove(&port);
                self.integration.cast(Withdraw(Owner::Log(port)));
            }
        }
        let (count, rate) = (self.ports.len(), self.limits.port_rate(self.ports.len()));
        let changed = if rate == rate_before { self.ports.range(port..=port) } else { self.ports.range(..) };
        for (&port, (ofport, flows)) in changed {
            // A flow whose meter is missing would report without limit, so the two are written and refused together.
            let wanted = FlowSet { flows: flows.clone(), meters: self.limits.meters(*ofport, count) };
            self.integration.cast(SetFlows(Owner::Log(port), wanted));
        }
        self.life.note(format_args!("{count} ports, each up to {rate} packets a second"));
    }
}

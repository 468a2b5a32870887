//! Hands the bridge each logged port's flows, with meters that share what the switch may report.

use std::collections::BTreeMap;

use actix::{Actor, Addr, Context};
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Life, Mailbox, handlers};

use crate::{
    actors::switch::{bridge::Bridge, session::Sessions},
    msgs::actors::{
        bridge::{SetFlows, Withdraw},
        extensions::{LoggedPort, SetLogFlows},
    },
    plan::{
        flows::{FlowSet, Owner},
        log::Limits,
    },
};

pub(crate) struct LogFlows {
    ports: BTreeMap<PortId, LoggedPort>,
    /// What the meters of each project in `ports` have been given.
    rates: BTreeMap<String, u32>,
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
            rates: BTreeMap::new(),
            limits,
            integration: integration.clone(),
            life,
        })
    }

    fn set(&mut self, SetLogFlows(port, wanted): SetLogFlows) {
        if self.ports.get(&port) == wanted.as_ref() {
            return;
        }
        match wanted {
            Some(wanted) => _ = self.ports.insert(port, wanted),
            None => {
                self.ports.remove(&port);
                self.integration.cast(Withdraw(Owner::Log(port)));
            }
        }
        let rates = self.rates_due();
        for (&id, LoggedPort { ofport, project_id, flows }) in &self.ports {
            if id == port || self.rates.get(project_id) != rates.get(project_id) {
                // A flow whose meter is missing would report without limit, so they are written and refused together.
                let wanted = FlowSet { flows: flows.clone(), meters: self.limits.meters(*ofport, rates[project_id]) };
                self.integration.cast(SetFlows(Owner::Log(id), wanted));
            }
        }
        self.rates = rates;
        let most = self.rates.values().max().unwrap_or(&self.limits.per_second);
        self.life.note(format_args!("{} ports, each up to {most} packets a second", self.ports.len()));
    }

    fn rates_due(&self) -> BTreeMap<String, u32> {
        let mut counts = BTreeMap::<&str, usize>::new();
        for port in self.ports.values() {
            *counts.entry(&port.project_id).or_default() += 1;
        }
        counts
            .iter()
            .map(|(&project, &ports)| (project.to_owned(), self.limits.port_rate(counts.len(), ports)))
            .collect()
    }
}

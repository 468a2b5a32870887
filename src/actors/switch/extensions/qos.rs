//! The `qos` extension: each port's meters and marks, and an actor for the queues that ports share.

use std::{cell::RefCell, collections::BTreeMap, convert::Infallible, rc::Rc};

use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::{Ovsdb, Transaction};
use isospin_supervision::{Child, Life};
use tokio::sync::Notify;

use super::{Extension, Plan, Switch, Wired};
use crate::{
    actors::{cache::Key, switch::roster},
    plan::{
        flows::Owner,
        qos::{
            self,
            queues::{self, Guarantee},
        },
    },
};

#[derive(Default)]
pub(super) struct Qos {
    guarantees: RefCell<BTreeMap<PortId, Guarantee>>,
    revised: Notify,
}

impl Extension for Qos {
    fn plan(&self, switch: &Rc<Switch>, &Wired { known, network, ofport, .. }: &Wired, plan: &mut Plan) {
        let policy = qos::policy_of(&known.port, known.qos_policy).and_then(|id| {
            let what = || format!("the server to describe QoS policy {id}");
            plan.read(Key::QosPolicy(id), switch.cache.qos_policy(id), what)
        });
        if plan.awaited.is_some() {
            return;
        }
        let rules = policy.as_ref().map_or(&[][..], |policy| &policy.rules);
        // Tunnels leave by whatever route the host has, where we keep no queues.
        let kbps = qos::guarantee(rules).filter(|_| network.segment.physical_network().is_some());
        self.guarantee(known.port.id, kbps.map(|kbps| Guarantee { ofport, kbps }));
        let wanted = qos::port(ofport, rules, kbps.is_some());
        let allowances = (plan.filtered && qos::limits_ingress(&wanted.meters)).then(|| qos::allowances(ofport));
        for set in [wanted].into_iter().chain(allowances) {
            plan.wanted.flows.extend(set.flows);
            plan.wanted.meters.extend(set.meters);
        }
    }

    fn release(&self, _: &Switch, port: PortId) {
        self.guarantee(port, None);
    }
}

impl Qos {
    fn guarantee(&self, port: PortId, wanted: Option<Guarantee>) {
        let mut guarantees = self.guarantees.borrow_mut();
        let before = match wanted {
            Some(wanted) => guarantees.insert(port, wanted),
            None => guarantees.remove(&port),
        };
        if before != wanted {
            self.revised.notify_one();
        }
    }

    async fn run(&self, switch: &Switch, ovsdb: &Ovsdb, life: &Life) -> Result<Infallible> {
        let what = "the take-over; the limits and queues that it found stay in force";
        life.wait_until(what, &mut switch.takeover.completion(), |&complete| complete.then_some(())).await;
        switch.integration.confirmed(Owner::Bridge).await?;
        let mut change = Transaction::new();
        ovsdb.read(|replica| {
            let plugged = replica.interfaces.iter().filter(|interface| roster::port_id(interface).is_some());
            plugged.for_each(|interface| queues::remove_stock_limits(replica, interface, &mut change));
        });
        ovsdb.commit(change).await?;

        let bridges: Vec<String> = switch.settings.ovs.bridge_mappings.values().cloned().collect();
        let mut rows = ovsdb.subscribe();
        loop {
            ovsdb.commit(ovsdb.read(|replica| queues::reconcile(replica, &bridges, &self.guarantees.borrow()))).await?;
            life.note(format_args!("{} ports with a minimum bandwidth", self.guarantees.borrow().len()));
            let uplinks_changed = async {
                while !rows.next().await?.bridges.iter().any(|name| bridges.contains(name)) {}
                anyhow::Ok(())
            };
            tokio::select! {
                biased;
                () = self.revised.notified() => {}
                outcome = uplinks_changed => outcome?,
            }
        }
    }
}

/// `None` if the extension is off.
pub(crate) fn child(switch: &Rc<Switch>) -> Option<Child> {
    let qos = switch.extensions.qos.clone()?;
    Some(switch.actor("qos", async move |switch, ovsdb, life| qos.run(switch, ovsdb, life).await))
}

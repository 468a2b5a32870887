//! The changes that the tenant makes while the faults go on.

use std::thread;

use anyhow::Result;
use isospin_lab::json;

use super::{Workload, guests::Order, rule};
use crate::policy::{DOOR, Grant, Id, Side};

const MOST_MOVERS: usize = 4;
const RACERS: usize = 4;
/// The pool has twelve addresses.
const MOST_POOLED: usize = 8;

impl Workload<'_> {
    /// Makes the next change. The seed alone decides which, so a replay makes the same.
    pub(crate) fn change(&mut self) -> Result<()> {
        let node = self.rng.usize(1..=self.cloud.setup.nodes.into());
        let kinds = if self.cloud.setup.has_services() { 23 } else { 20 };
        match (self.rng.u8(..kinds), self.rng.choice(&self.movers).copied()) {
            (0 | 1, _) => self.toggle_door(),
            (2, _) => self.toggle_green(),
            (3, _) => self.toggle_spare_router(),
            (4, _) => self.move_shared(),
            (5, _) => self.race_for_addresses(),
            (6 | 7, Some(id)) => self.destroy(id),
            (8..=10, Some(id)) => self.migrate(id, node),
            (11..=13, Some(id)) => self.regroup(id),
            (14, Some(id)) => self.toggle_enabled(id),
            (15 | 16, Some(id)) => {
                let guest = (self.rng.u8(..4) > 0).then_some(id);
                self.point_roaming(guest)
            }
            (20, _) => self.toggle_subport(),
            (21, _) => self.toggle_limit(),
            (22, _) => self.toggle_label(),
            _ => {
                self.make_room()?;
                let names: Vec<_> =
                    ["blue", "red", "green"].into_iter().filter(|name| self.networks.contains_key(name)).collect();
                let network = self.rng.choice(names).unwrap_or("blue");
                self.boot_mover(network, node).map(drop)
            }
        }
    }

    fn boot_mover(&mut self, network: &'static str, node: usize) -> Result<Id> {
        let order =
            Order { network, node, web: self.rng.bool(), friends: self.rng.bool(), shares: false, trunk: false };
        let id = self.boot(order)?;
        self.movers.push(id);
        Ok(id)
    }

    pub(crate) fn make_room(&mut self) -> Result<()> {
        if self.movers.len() >= MOST_MOVERS { self.destroy(self.movers[0]) } else { Ok(()) }
    }

    /// Boots a guest with a floating IP, which works only once every role and all that they depend on do.
    pub(crate) fn boot_newcomer(&mut self, node: usize) -> Result<()> {
        let id = self.boot_mover("blue", node)?;
        self.point_roaming(Some(id))
    }

    fn regroup(&mut self, id: Id) -> Result<()> {
        let (web, friends) = (self.rng.bool(), self.rng.bool());
        self.set(Grant::Web(id), web);
        self.set(Grant::Friends(id), friends);
        self.client.update(&self.machines[&id].port, json!({"security_groups": self.group_ids(web, friends)})).map(drop)
    }

    fn toggle_enabled(&self, id: Id) -> Result<()> {
        let enabled = !self.has(Grant::Enabled(id));
        self.set(Grant::Enabled(id), enabled);
        self.client.update(&self.machines[&id].port, json!({"admin_state_up": enabled})).map(drop)
    }

    fn toggle_door(&mut self) -> Result<()> {
        self.set(Grant::Door, self.door.is_none());
        match self.door.take() {
            Some(door) => self.client.delete(&door)?,
            None => {
                self.door = Some(self.client.create("security-group-rules", rule(&self.groups.everyone, DOOR, None))?)
            }
        }
        Ok(())
    }

    fn toggle_green(&mut self) -> Result<()> {
        let Some(green) = self.networks.remove("green") else {
            return self.add_network("green", json!({}), ("198.19.2", 10..=99), Side::Routed);
        };
        let on_it: Vec<_> = self.movers.iter().copied().filter(|id| self.machines[id].network == "green").collect();
        on_it.into_iter().try_for_each(|id| self.destroy(id))?;
        self.client.attach(&self.router, green.subnet.id(), false)?;
        self.client.delete(&green.subnet)?;
        self.client.delete(&green.resource)
    }

    fn toggle_spare_router(&mut self) -> Result<()> {
        let fields = json!({"external_gateway_info": {"network_id": self.external.id()}});
        match self.spare_router.take() {
            Some(router) => self.client.delete(&router)?,
            None => self.spare_router = Some(self.client.create("routers", fields)?),
        }
        Ok(())
    }

    fn race_for_addresses(&mut self) -> Result<()> {
        let surplus = (self.pooled.len() + RACERS).saturating_sub(MOST_POOLED);
        self.pooled.drain(..surplus).try_for_each(|port| self.client.delete(&port))?;
        let (client, fields) = (&self.client, json!({"network_id": self.networks["pool"].resource.id()}));
        let ports = thread::scope(|scope| {
            let racers = [(); RACERS].map(|()| scope.spawn(|| client.create("ports", fields.clone())));
            racers.map(|racer| racer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        ports.into_iter().try_for_each(|port| port.map(|port| self.pooled.push(port)))
    }
}

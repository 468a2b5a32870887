//! Finds members of a group by their addresses, when the server cannot list them all.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::Result;
use isospin_model::SecurityGroupId;
use serde::Deserialize;
use serde_json::{Map, json};
use uuid::Uuid;

use crate::{
    actors::cache::{
        Cache,
        fetch::{self, PAGE},
    },
    msgs::dhcp::GetPorts,
};

impl Cache {
    /// Whether only some of the group's members are known.
    pub(crate) fn is_partial(&self, group: SecurityGroupId) -> bool {
        self.state().is_partial(group)
    }

    /// Takes in the members that have these fixed IPs.
    pub(crate) async fn find_members(&self, group: SecurityGroupId, mut addresses: BTreeSet<IpAddr>) -> Result<()> {
        for known in self.members(group).known().unwrap_or_default().values().flatten() {
            addresses.remove(&known.ip.addr());
        }
        let (bus, (ticket, _)) = (self.0.heartbeat.bus(), self.change(|state| state.check_known_members(group)));
        for page in Vec::from_iter(addresses).chunks(PAGE) {
            let filters = Map::from_iter([
                ("security_groups".to_owned(), json!([group])),
                ("fixed_ips".to_owned(), json!({"ip_address": page})),
            ]);
            let found = bus.call_server(&GetPorts { filters }).await?;
            let ids = found.iter().map(|port| Uuid::deserialize(&port["id"])).collect::<Result<Vec<_>, _>>()?;
            let members = fetch::ports(bus, &ids).await?;
            self.change(|state| state.take_part(&ticket, &members));
        }
        Ok(())
    }
}

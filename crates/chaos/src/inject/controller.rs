//! Faults that only a cluster of controllers can outlast: partitions, and the loss of a whole controller.

use anyhow::Result;

use super::{Hit, Injector};
use crate::fault::Verb;

/// A controller's processes, in starting order.
const PROCESSES: [&str; 3] = ["database", "broker", "server"];

impl Injector<'_> {
    /// A killed controller is off the network first, so that nobody hears its connections close.
    pub(super) fn lose_controller(&mut self) -> Result<Hit> {
        let (cloud, host, verb) = (self.cloud, self.host, self.fault.verb);
        let cable = format!("{}-mgmt", host.name());
        if verb == Verb::Freeze {
            PROCESSES.iter().try_for_each(|name| host.process(name).freeze())?;
            self.last();
            PROCESSES.iter().try_for_each(|name| host.process(name).thaw())?;
            return Ok(Some(String::new()));
        }
        cloud.lab.fabric().run(&["ip", "link", "set", &cable, "nomaster"])?;
        if verb == Verb::Kill {
            PROCESSES.iter().try_for_each(|name| cloud.end(host, name, false).map(drop))?;
        }
        self.last();
        cloud.lab.fabric().run(&["ip", "link", "set", &cable, "master", "mgmt"])?;
        PROCESSES.iter().try_for_each(|name| cloud.start(host, name))?;
        Ok(Some(String::new()))
    }

    /// Cuts a node of RabbitMQ or Galera off from the other two. Its clients still reach it.
    pub(super) fn partition(&mut self, cluster: &str) -> Result<Hit> {
        // Erlang's port mapper and distribution, and the replication of streams; Galera's group and state transfers.
        let ports = if cluster == "broker" { "{ 4369, 25672, 6000-6500 }" } else { "{ 4567, 4568, 4444 }" };
        let (cloud, victim) = (self.cloud, self.host);
        let table = format!("inet partition_{:08x}", self.rng.u32(..));
        for host in cloud.lab.broker_hosts() {
            let from = if host.name() == victim.name() {
                String::new()
            } else {
                format!("ip saddr {}", victim.management_ip())
            };
            let rules = ["sport", "dport"].map(|end| format!("iifname mgmt {from} tcp {end} {ports} drop;")).join(" ");
            let chain = format!("chain input {{ type filter hook input priority 0; {rules} }}");
            host.run(&["nft", &format!("table {table} {{ {chain}; }}")])?;
        }
        self.last();
        for host in cloud.lab.broker_hosts() {
            host.run(&["nft", &format!("delete table {table}")])?;
        }
        Ok(Some(String::new()))
    }
}

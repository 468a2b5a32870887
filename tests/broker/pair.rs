//! Two guests on two nodes, where the second admits the first by one rule.

use isospin_lab::{Builder, Guest, Host, Lab, Resource, Result, eventually, json};

pub fn cloud() -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2)
}

pub struct Pair {
    pub network: Resource,
    pub a: Guest,
    pub b: Guest,
    group: Resource,
}

impl Pair {
    /// Also gives the rule.
    pub fn boot(lab: &Lab) -> Result<(Self, Resource)> {
        let network = lab.api().network("198.19.0.0/24")?;
        let group = lab.api().create("security-groups", json!({"name": "guarded"}))?;
        let a = lab.boot(1, &network)?;
        let b = lab.boot_port(2, &lab.api().port_with(&network, json!({"security_groups": [group.id()]}))?)?;
        let pair = Self { network, a, b, group };
        let rule = pair.admit(lab)?;
        Ok((pair, rule))
    }

    /// Lets the members of `a`'s group in, and waits until that works.
    pub fn admit(&self, lab: &Lab) -> Result<Resource> {
        let remote = &self.a.port()["security_groups"][0];
        let fields = json!({"security_group_id": self.group.id(), "direction": "ingress", "remote_group_id": remote});
        let rule = lab.api().create("security-group-rules", fields)?;
        self.a.ping(self.b.ip())?;
        Ok(rule)
    }

    pub fn wait_blocked(&self) -> Result<()> {
        eventually("the second guest stops answering", || Ok(!self.a.can_ping(self.b.ip())?))
    }
}

/// A bridge's flows without those that the switch has learned from traffic, which expire by themselves.
pub fn installed(node: &Host, bridge: &str) -> Result<Vec<String>> {
    let is_learned = |flow: &str| flow.split("actions=").next().is_some_and(|matching| matching.contains("_timeout="));
    Ok(node.flows(bridge)?.into_iter().filter(|flow| !is_learned(flow)).collect())
}

/// What the node's tree shows, as text.
pub fn tree(node: &Host) -> Result<String> {
    node.isospin(&["tree", "--json"])
}

//! Guests that are only a veth pair, which can be made by the thousand. The far ends lie on the lab's fabric.

use std::{
    fs,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::Result;
use isospin_lab::{Host, Lab, Mac, Resource, json};
use uuid::Uuid;

use crate::ovsdb;

static MADE: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Veth {
    number: u32,
    pub mac: Mac,
}

/// A veth with the port that it is for.
pub(crate) struct Vif {
    pub veth: Veth,
    pub port: Resource,
}

/// An address that nothing else in this run has.
pub(crate) fn new_mac() -> Mac {
    let [_, a, b, c] = MADE.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    Mac([0xfa, 0x16, 0x3f, a, b, c])
}

impl Veth {
    pub(crate) fn make(lab: &Lab, node: &Host, count: usize) -> Result<Vec<Self>> {
        let new = |mac: Mac| Self { number: u32::from_be_bytes([0, mac.0[3], mac.0[4], mac.0[5]]), mac };
        let veths = Vec::from_iter((0..count).map(|_| new(new_mac())));
        let inside = node.ovsdb().pid()?;
        let add = |veth: &Self| {
            format!(
                "link add {} address {} up type veth peer {} netns {inside}\n",
                veth.far_end(),
                veth.mac,
                veth.tap()
            )
        };
        batch(lab.fabric(), veths.iter().map(add).collect())?;
        batch(node, veths.iter().map(|veth| format!("link set {} up\n", veth.tap())).collect())?;
        Ok(veths)
    }

    pub(crate) fn far_end(&self) -> String {
        format!("guest{}", self.number)
    }

    fn tap(&self) -> String {
        format!("tap{}", self.number)
    }

    /// Adds them to the node's integration bridge in one transaction, as os-vif adds one.
    pub(crate) fn plug<'a>(node: &Host, all: impl IntoIterator<Item = (&'a Self, &'a Resource)>) -> Result<Plugged> {
        let (mut operations, mut rows) = (Vec::new(), Vec::new());
        for (veth, port) in all {
            let (name, interface, row) = (veth.tap(), Uuid::new_v4(), Uuid::new_v4().to_string());
            let ids = json!(["map", [["iface-id", port.id()], ["attached-mac", veth.mac], ["iface-status", "active"]]]);
            operations.extend([
                json!({"op": "insert", "table": "Interface", "uuid": interface, "row": {"name": name, "external_ids": ids}}),
                json!({"op": "insert", "table": "Port", "uuid": row, "row": {"name": name, "interfaces": ["uuid", interface]}}),
            ]);
            rows.push(row);
        }
        let plugged = Plugged(rows);
        plugged.commit(node, "insert", operations)?;
        Ok(plugged)
    }
}

impl Vif {
    pub(crate) fn plug(node: &Host, all: &[Self]) -> Result<Plugged> {
        Veth::plug(node, all.iter().map(|vif| (&vif.veth, &vif.port)))
    }
}

/// The rows of ports that were plugged together.
pub(crate) struct Plugged(Vec<String>);

impl Plugged {
    pub(crate) fn unplug(self, node: &Host) -> Result<()> {
        self.commit(node, "delete", Vec::new())
    }

    fn commit(&self, node: &Host, mutator: &str, mut operations: Vec<serde_json::Value>) -> Result<()> {
        let rows = Vec::from_iter(self.0.iter().map(String::as_str));
        operations.push(ovsdb::mutate("Bridge", "br-int", "ports", mutator, &rows));
        ovsdb::transact(&node.ovs_run_dir().join("db.sock"), "Open_vSwitch", operations)
    }
}

fn batch(host: &Host, commands: String) -> Result<()> {
    let file = host.path("tmp/veths");
    fs::write(&file, commands)?;
    host.run(&["ip", "-batch", &file]).map(drop)
}

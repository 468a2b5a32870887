//! Events for Ironic, against a stand-in that can fail. `tests/interop_hardware` has the real one.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering},
};

use isospin_lab::{Result, StandIn, Value, eventually, json};

use crate::{
    keystone::{keystone, with_account},
    server,
};

#[test]
fn events_outlast_an_outage_and_a_crash() -> Result<()> {
    let lab = with_account(server(), "ironic").set("ironic", "enable_notifications", "true");
    let lab = lab.set("ironic", "valid_interfaces", "public,internal").set("ironic", "timeout", "1");
    let lab = lab.set("DEFAULT", "send_events_interval", "0.2").up()?;
    let (node, api, status) = (lab.node(1), lab.api(), Arc::new(AtomicU16::new(503)));
    let (_keystone, answer) = (keystone(node, Arc::default())?, status.clone());
    let ironic = StandIn::start(node, 6385, move |_| (answer.load(Ordering::SeqCst), vec![], Value::Null))?;

    let network = api.create("networks", json!({}))?;
    api.delete(&api.port(&network)?)?;
    let port = api.port_with(&network, json!({"binding:vnic_type": "baremetal", "device_id": "no UUID"}))?;
    api.delete(&port)?;
    let is_waiting = || Ok::<_, anyhow::Error>(node.isospin(&["tree"])?.contains("Ironic: it answered 503"));
    eventually("a visible wait", is_waiting)?;
    lab.server().kill()?;
    let before = ironic.heard().len();
    status.store(200, Ordering::SeqCst);
    lab.server().start()?;

    eventually("the event to be sent again", || Ok(ironic.heard().len() > before))?;
    let heard = ironic.heard().remove(before);
    let event = json!({
        "event": "network.delete_port",
        "port_id": port.id(),
        "mac_address": port["mac_address"],
        "status": "DELETED",
        "binding:vnic_type": "baremetal",
    });
    assert_eq!((&*heard.target, heard.json()), ("/v1/events", json!({"events": [event]})));
    Ok(())
}

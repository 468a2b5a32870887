//! Notifications about neighbours while the server does not list a subnet's ports.

use isospin_lab::{Result, Role, eventually, json};

use crate::{operator::Operator, scene::Scene};

pub fn a_router_follows_notifications_while_a_pull_hangs(scene: &Scene) -> Result<()> {
    let (lab, router, guest) = (scene.lab(), scene.site.router.id(), &scene.pairs[0].public);
    let (node, operator, fixed) = (lab.node(2), Operator::connect(lab)?, &guest.port()["fixed_ips"][0]);
    let beside = |last: u8| format!("{}.{last}", guest.ip().to_string().rsplit_once('.').unwrap_or_default().0);
    let taken = Vec::from_iter(lab.api().list("ports")?.iter().flat_map(|port| port.ips()).map(|ip| ip.to_string()));
    let free = Vec::from_iter((2..255).map(beside).filter(|address| !taken.contains(address)));
    let (pair, other) = (free[0].clone(), free[1].clone());
    let has = |address: &str| -> Result<bool> {
        Ok(node.netns(&format!("qrouter-{router}")).sh(format!("ip neigh show {address}"))?.contains("PERMANENT"))
    };
    let notify = |method: &str, address: &str| {
        let entry =
            json!({"ip_address": address, "mac_address": guest.port()["mac_address"], "subnet_id": fixed["subnet_id"]});
        let args = json!({"payload": {"router_id": router, "arp_table": entry}});
        operator.send("l3_agent", &json!({"method": method, "version": "1.2", "args": args}))
    };
    lab.api().update(guest.port(), json!({"allowed_address_pairs": [{"ip_address": pair}]}))?;
    // Only a pull shows it to be a pair, whose withdrawal causes the next pull.
    node.role(Role::L3).restart()?;
    node.wait_running("/l3")?;
    eventually("the router knows the pair", || has(&pair))?;

    lab.server().freeze()?;
    notify("del_arp_entry", &pair)?;
    eventually("the pair has gone", || Ok(!has(&pair)?))?;
    notify("add_arp_entry", &other)?;
    eventually("the other address has come", || has(&other))?;
    let tree = node.isospin(&["tree"])?;
    assert!(!tree.contains("the ports of subnet"), "the router heard only after its pull had failed:\n{tree}");
    notify("del_arp_entry", &other)?;
    lab.server().thaw()?;
    eventually("the pull has brought the pair back", || Ok(has(&pair)? && !has(&other)?))
}

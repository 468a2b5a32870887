//! Auto-allocated topologies.

use isospin_lab::{Lab, Result, Value, json};

use crate::refused;

const OWN: &str = "auto-allocated-topology/None";

#[test]
fn a_project_gets_one_network_however_many_ask() -> Result<()> {
    let lab = Lab::api_only(env!("CARGO_BIN_EXE_isospin")).set("DEFAULT", "service_plugins", "router").up()?;
    let (admin, guest) = (lab.api(), lab.api().with_header("X-Project-Id", "guest").with_header("X-Roles", "member"));
    let dry_run = format!("{OWN}?fields=dry-run");
    refused(&guest, &format!("GET {dry_run}"), Value::Null, 409, "No default router:external network");
    admin.network_with("198.18.2.0/24", json!({"router:external": true, "is_default": true}))?;
    refused(&guest, &format!("GET {OWN}"), Value::Null, 409, "No default subnetpools");
    for (prefix, length) in [("10.0.0.0/16", 24), ("2001:db8::/48", 64)] {
        let pool = json!({"name": "p", "prefixes": [prefix], "default_prefixlen": length, "is_default": true});
        admin.create("subnetpools", pool)?;
    }
    assert_eq!(guest.get(&dry_run)?["auto_allocated_topology"]["id"], "dry-run=pass");
    assert!(guest.list("routers")?.is_empty());

    let answers: Vec<Value> = std::thread::scope(|scope| {
        let askers: Vec<_> = (0..8).map(|_| scope.spawn(|| guest.get(OWN))).collect();
        askers.into_iter().map(|asker| asker.join().unwrap()).collect::<Result<_>>()
    })?;
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    let network = guest.find("networks", answers[0]["auto_allocated_topology"]["id"].as_str().unwrap())?;
    let routers = guest.list("routers")?;
    assert_eq!((routers.len(), network["subnets"].as_array().unwrap().len()), (1, 2));
    assert_eq!(guest.list(&format!("ports?device_id={}", routers[0].id()))?.len(), 2);

    let port = guest.port(&network)?;
    refused(&guest, &format!("DELETE {OWN}"), Value::Null, 409, "NetworkInUse");
    assert_eq!(guest.list("routers")?.len(), 1);
    guest.delete(&port)?;
    assert_eq!(guest.request("DELETE", OWN, Value::Null)?.status, 204);
    assert!(guest.list("routers")?.is_empty() && guest.list("networks?project_id=guest")?.is_empty());
    Ok(())
}

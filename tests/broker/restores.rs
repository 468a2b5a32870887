//! The database goes back to a backup while the agents and the broker stay up. No timed pull falls within the test.

use std::fs;

use isospin_lab::{Lab, Result, Role, eventually, json};

use crate::pair::{Pair, cloud};

/// Copies SQLite's files while the server is stopped.
fn copy_database(lab: &Lab, from: &str, to: &str) -> Result<()> {
    lab.server().stop()?;
    for suffix in ["", "-wal", "-shm"] {
        let [from, to] = [from, to].map(|name| lab.dir().join(format!("{name}.sqlite{suffix}")));
        if from.exists() {
            fs::copy(from, to)?;
        } else if to.exists() {
            fs::remove_file(to)?;
        }
    }
    Ok(())
}

#[test]
fn agents_follow_a_restored_database_and_take_no_restart_for_a_restore() -> Result<()> {
    let lab = cloud().role(Role::L3, &[1]).up()?;
    let (api, (pair, rule)) = (lab.api(), Pair::boot(&lab)?);
    let deleted = lab.boot(1, &pair.network)?;
    let disabled = lab.boot(2, &pair.network)?;
    let router = api.create("routers", json!({}))?;
    let has_router =
        || Ok::<_, anyhow::Error>(lab.node(1).netns_names()?.iter().any(|name| name.contains(router.id())));
    api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": pair.network["subnets"][0]}))?;
    eventually("the router runs", has_router)?;
    api.delete(&rule)?;
    pair.wait_blocked()?;
    copy_database(&lab, "neutron", "backup")?;
    lab.start()?;

    pair.admit(&lab)?;
    api.delete(deleted.port())?;
    api.update(disabled.port(), json!({"admin_state_up": false}))?;
    api.update(&router, json!({"admin_state_up": false}))?;
    let newcomer = lab.boot(2, &pair.network)?;
    newcomer.ping(pair.a.ip())?;
    eventually("the router is gone", || Ok(!has_router()?))?;
    assert!(!pair.a.can_ping(deleted.ip())? && !pair.a.can_ping(disabled.ip())?);
    assert!(!lab.server().log().contains("as after a restore"));

    copy_database(&lab, "backup", "neutron")?;
    let verdict = lab.node(2).try_isospin(&["verify"])?;
    assert!(!verdict.status.success() && String::from_utf8(verdict.stdout)?.contains("server"));
    lab.start()?;
    pair.wait_blocked()?;
    eventually("the port that was never made is shut", || Ok(!newcomer.can_ping(pair.a.ip())?))?;
    pair.a.ping(disabled.ip())?;
    deleted.dhcp()?;
    disabled.ping(deleted.ip())?;
    eventually("the router is back", has_router)?;

    // Its revision is one that the agent has seen before, with other contents.
    api.update(disabled.port(), json!({"security_groups": []}))?;
    eventually("the next change is followed", || Ok(!pair.a.can_ping(disabled.ip())?))?;
    for node in lab.nodes() {
        eventually("verify finds no difference", || node.isospin(&["verify"]).map(|_| true))?;
        assert_eq!(node.role(Role::Ovs).log().matches("has been restored").count(), 1);
    }
    Ok(())
}

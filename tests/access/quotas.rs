use std::thread;

use isospin_lab::{Database, Result, Value, json};

use crate::{acting_as, server, status};

fn competing_requests_fill_a_quota_exactly(database: Database) -> Result<()> {
    let lab = server().database(database).set("quotas", "quota_port", "7").set("DEFAULT", "api_workers", "4").up()?;
    let red = acting_as(&lab, "red", "member");
    // A network each, so that nothing but the quota makes them take turns.
    let networks = red.create_all("networks", vec![json!({}); 24])?;
    let mut statuses = thread::scope(|scope| {
        let ask = |network: &isospin_lab::Resource| {
            let (red, body) = (&red, json!({"port": {"network_id": network.id()}}));
            scope.spawn(move || status(red, "POST", "ports", body))
        };
        let askers: Vec<_> = networks.iter().map(ask).collect();
        askers.into_iter().map(|asker| asker.join().unwrap()).collect::<Result<Vec<u16>>>()
    })?;
    statuses.sort();
    assert_eq!(statuses, [vec![201; 7], vec![409; 17]].concat());
    assert_eq!(red.list("ports")?.len(), 7);
    Ok(())
}

#[test]
fn quotas_hold_under_concurrency_on_sqlite() -> Result<()> {
    competing_requests_fill_a_quota_exactly(Database::Sqlite)
}

#[test]
fn quotas_hold_under_concurrency_on_postgresql() -> Result<()> {
    competing_requests_fill_a_quota_exactly(Database::Postgres)
}

#[test]
fn quotas_hold_under_concurrency_on_mariadb() -> Result<()> {
    competing_requests_fill_a_quota_exactly(Database::MariaDb)
}

#[test]
fn an_admin_sets_a_projects_limits_and_the_project_reads_them() -> Result<()> {
    let lab = server().set("quotas", "quota_network", "100").up()?;
    let (admin, red) = (lab.api(), acting_as(&lab, "red", "member"));
    let limit = |value: Value| json!({"quota": {"network": value}});
    assert_eq!(admin.put("quotas/red", limit(json!(2)))?["quota"]["network"], 2);
    assert_eq!(admin.get("quotas")?["quotas"][0]["project_id"], "red");
    assert_eq!(red.get("quotas/red/default")?["quota"]["network"], 100);

    let bulk = red.request("POST", "networks", json!({"networks": [{}, {}, {}]}))?;
    assert_eq!((bulk.status, bulk.message().as_str()), (409, "Quota exceeded for resources: ['network']."));
    let networks = red.create_all("networks", vec![json!({}); 2])?;
    assert_eq!(status(admin, "POST", "networks", json!({"network": {"project_id": "red"}}))?, 409);
    assert_eq!(red.get("quotas/red/details")?["quota"]["network"], json!({"limit": 2, "used": 2, "reserved": 0}));

    for refused in [json!(1), json!(-2), json!("many")] {
        assert_eq!(status(admin, "PUT", "quotas/red", limit(refused))?, 400);
    }
    admin.put("quotas/red", json!({"quota": {"network": 1, "force": true}}))?;
    red.update(&networks[0], json!({"name": "a project over its quota can still change things"}))?;
    assert_eq!(status(&red, "PUT", "quotas/red", limit(json!(9)))?, 403);

    assert_eq!(status(admin, "DELETE", "quotas/red", Value::Null)?, 204);
    red.create("networks", json!({})).map(drop)
}

#[test]
fn the_default_group_is_never_refused() -> Result<()> {
    let lab =
        server().set("quotas", "quota_security_group", "0").set("quotas", "quota_security_group_rule", "0").up()?;
    let red = acting_as(&lab, "red", "member");
    red.port(&red.create("networks", json!({}))?)?;
    assert_eq!(status(&red, "POST", "security-groups", json!({"security_group": {}}))?, 409);
    Ok(())
}

//! One project's requests fill only its own share of the server.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use isospin_lab::{Database, Result, eventually, json};

use crate::member_of;

#[test]
fn a_project_that_waits_for_its_own_locks_holds_up_no_other() -> Result<()> {
    let lab = crate::server().database(Database::MariaDb).up()?;
    let (stuck, calm) = (member_of(&lab, "stuck"), member_of(&lab, "calm"));
    let network = stuck.create("networks", json!({}))?;
    let (path, id) = (network.path(), network.id());
    let sessions = |statement: &str| -> Result<Vec<String>> {
        let query = format!("SELECT id FROM information_schema.processlist WHERE info LIKE '{statement}'");
        Ok(lab.sql("", &query)?.lines().map(str::to_owned).collect())
    };
    // A project may have ten of these waiting, which would take every connection.
    let body = format!(r#"{{"network": {{"name": "late"}}}}{}"#, " ".repeat(3 << 20));
    let refused = AtomicUsize::new(0);
    thread::scope(|scope| {
        let lock = format!("SELECT id FROM isospin_documents WHERE kind = 'network' AND id = '{id}' FOR UPDATE");
        let lab = &lab;
        scope.spawn(move || lab.sql("neutron", &format!("BEGIN; {lock}; SELECT SLEEP(100)")));
        eventually("the network is locked", || Ok(!sessions("SELECT SLEEP%")?.is_empty()))?;
        let rename = || {
            let reply = stuck.request_raw("PUT", &path, body.clone()).unwrap();
            refused.fetch_add((reply.status == 429).into(), Relaxed);
            assert!(reply.status == 200 || reply.message().contains("a project may have waiting"), "{}", reply.body);
        };
        for _ in 0..14 {
            scope.spawn(rename);
        }
        eventually("the project's queue is full", || Ok(refused.load(Relaxed) >= 4))?;
        eventually("it waits for the lock", || Ok(!sessions("SELECT%isospin_documents%FOR UPDATE")?.is_empty()))?;

        calm.port(&calm.network("10.0.0.0/24")?)?;
        assert_eq!(lab.api().show(&network)?["name"], "", "the lock was gone before the other project was served");
        lab.sql("", &format!("KILL {}", sessions("SELECT SLEEP%")?[0]))
    })?;
    assert_eq!(stuck.show(&network)?["name"], "late");
    Ok(())
}

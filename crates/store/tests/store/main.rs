//! One suite, run on each database. The servers are private ones from the lab, so these tests need root.

mod formats;
#[cfg(feature = "mysql")]
mod interrupted;
mod suite;
mod tls;

use std::{fs, process::Command};

use isospin_lab::{Database, Lab, Result};
use isospin_store::{Error, Store};

const STOCK_TABLE: &str = "CREATE TABLE standardattributes (id INTEGER)";
const LATER_SCHEMA: &str = "INSERT INTO isospin_migrations (version) VALUES (99)";

fn refusal(url: &str) -> String {
    match Store::open(url, 1, &[]) {
        Err(Error::Refused(reason) | Error::Superseded(reason)) => reason,
        other => panic!("not refused: {:?}", other.map(drop)),
    }
}

#[test]
fn sqlite() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let path = |name: &str| dir.path().join(name);
    let url = |name: &str| format!("sqlite:///{}", path(name).display());
    suite::run(&[url("suite")])?;

    let sql = |name: &str, statement: &str| -> Result<()> {
        let script =
            "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); db.close()";
        assert!(Command::new("python3").args(["-c", script]).arg(path(name)).arg(statement).status()?.success());
        Ok(())
    };
    formats::run(&url("formats"), &|statement| sql("formats", statement))?;
    for (name, statement, reason) in [("stock", STOCK_TABLE, "stock Neutron"), ("suite", LATER_SCHEMA, "version 99")] {
        sql(name, statement)?;
        let before = fs::read(path(name))?;
        assert!(refusal(&url(name)).contains(reason));
        assert!(fs::read(path(name))? == before, "the refused file {name} was changed");
    }
    fs::write(path("text"), "not a database, but long enough to have a header")?;
    assert!(refusal(&url("text")).contains("not a database"));
    Ok(())
}

#[test]
#[cfg(feature = "postgres")]
fn postgres() -> Result<()> {
    on_a_server(Database::Postgres)
}

#[test]
#[cfg(feature = "mysql")]
fn mariadb() -> Result<()> {
    on_a_server(Database::MariaDb)
}

#[cfg_attr(not(any(feature = "postgres", feature = "mysql")), expect(dead_code))]
fn on_a_server(database: Database) -> Result<()> {
    let lab = Lab::switches(0).database(database).up()?;
    let name = |url: &str| url.rsplit('/').next().unwrap_or_default().to_owned();
    let url = lab.fresh_database()?;
    formats::run(&url, &|statement| lab.sql(&name(&url), statement).map(drop))?;
    let url = lab.fresh_database()?;
    suite::run(std::slice::from_ref(&url))?;

    let store = Store::open(&url, 4, &[])?;
    store.write(|tx| tx.outbox_push("kept", "acknowledged"))?;
    lab.database().kill()?;
    assert!(matches!(store.read(|tx| tx.outbox_len("kept")), Err(Error::Unavailable(_))));
    lab.database().start()?;
    lab.wait_database()?;
    assert_eq!(store.read(|tx| tx.outbox_len("kept"))?, 1, "the commit survives, and the store reconnects");

    lab.sql(&name(&url), LATER_SCHEMA)?;
    assert!(refusal(&url).contains("version 99"));

    let stock = lab.fresh_database()?;
    lab.sql(&name(&stock), STOCK_TABLE)?;
    assert!(refusal(&stock).contains("stock Neutron"));
    assert!(lab.sql(&name(&stock), "SELECT * FROM isospin_migrations").is_err(), "no table was made");
    tls::run(&lab, database, &lab.fresh_database()?)
}

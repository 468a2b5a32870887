//! A server that falls silent in a transaction loses its locks, and one that is only busy keeps them.

use std::{sync::mpsc, thread, time::Duration};

use isospin_lab::{Database, Lab, Proxy, Result, eventually};
use isospin_store::{Store, Tx};

use crate::{count, increment};

fn locks_last_while_their_holder_is_heard(database: Database, port: u16) -> Result<()> {
    let lab = Lab::switches(0).database(database).up()?;
    let link = Proxy::into_lab(0, lab.ctl(), ([127, 0, 0, 1], port).into())?;
    let url = lab.database_url(lab.ctl(), "neutron")?;
    let scheme = url.split(':').next().unwrap_or_default();
    let other = &Store::open(&url, 1, &[])?;
    let holder = &Store::open(&format!("{scheme}://neutron:neutron@{}/neutron", link.address()), 1, &[])?;
    let take = |tx: &Tx| tx.lock_name("turn").and_then(|()| increment(tx, "turns"));

    // The holder's attempts, its count and the other's.
    let compete = |meanwhile: &dyn Fn() -> Result<()>| {
        thread::scope(|scope| {
            let (locked, is_locked) = mpsc::channel();
            let rival = scope.spawn(move || is_locked.recv().map(|()| other.write(take)));
            let mut attempts = 0;
            let own = holder.write(|tx| {
                let own = take(tx)?;
                attempts += 1;
                if attempts == 1 {
                    locked.send(())?;
                    meanwhile()?;
                }
                anyhow::Ok(own)
            });
            drop(locked);
            anyhow::Ok([attempts, own?, rival.join().unwrap()??])
        })
    };
    let busy = || {
        thread::sleep(Duration::from_secs(7));
        Ok(())
    };
    assert_eq!(compete(&busy)?, [1, 1, 2]);

    let watcher = Store::open(&url, 1, &[])?;
    let silent = || {
        link.hold();
        let passed = eventually("the other has had its turn", || Ok(watcher.read(|tx| count(tx, "turns"))? == 3));
        link.restore();
        passed
    };
    assert_eq!(compete(&silent)?, [2, 4, 3]);
    Ok(())
}

#[test]
fn on_postgres() -> Result<()> {
    locks_last_while_their_holder_is_heard(Database::Postgres, 5432)
}

#[test]
fn on_mariadb() -> Result<()> {
    locks_last_while_their_holder_is_heard(Database::MariaDb, 3306)
}

//! Follows OVSDB, and keeps a subtree for each trunk's bridge.

use std::{collections::BTreeSet, convert::Infallible};

use anyhow::Result;
use isospin_supervision::{Child, Group, fault_point};

use crate::{
    actors::switch::{
        rows,
        session::{Session, Sessions},
    },
    plan::trunk,
};

pub(crate) fn child(sessions: &Sessions, group: Group<String>, subtree: impl Fn(&str) -> Child + 'static) -> Child {
    sessions.task("trunk-bridges", async move |session, _| run(session, &group, &subtree).await)
}

async fn run(session: &Session, group: &Group<String>, subtree: &impl Fn(&str) -> Child) -> Result<Infallible> {
    let (ovsdb, mut left_over) = (&session.ovsdb, group.keys());
    let mut changes = ovsdb.subscribe();
    loop {
        let changed = changes.next().await?;
        for name in changed.bridges.into_iter().filter(|name| trunk::is_trunk_bridge(name)).chain(left_over.drain(..)) {
            if rows::has_bridge(ovsdb, &name) {
                group.ensure(name.clone(), || subtree(&name));
            } else {
                group.remove(&name);
            }
        }
        fault_point();
        let ends = changed.interfaces.iter().filter_map(|name| trunk::ends_of(name));
        let inner_ends = BTreeSet::from_iter(ends.map(|[inner, _]| inner));
        let change = rows::plan(ovsdb, |replica, change| {
            for name in &inner_ends {
                trunk::remove_if_orphan(replica, name, change);
            }
        });
        ovsdb.commit(change).await?;
    }
}

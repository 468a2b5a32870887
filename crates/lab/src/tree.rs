//! The supervision trees of a host's daemons.

use anyhow::{Context, Result, ensure};
use isospin_supervision::{Snapshot, State};
use serde::Deserialize;

use crate::{Flavor, Host, Role, eventually, wait_for};

#[derive(Deserialize)]
struct Daemon {
    tree: Snapshot,
}

impl Host {
    /// Every actor and supervisor of the host's daemons, parents first, from `isospin tree --json`.
    pub fn tree(&self) -> Result<Vec<Snapshot>> {
        let mut all = Vec::new();
        for line in self.isospin(&["tree", "--json"])?.lines() {
            all.extend(serde_json::from_str::<Daemon>(line)?.tree.iter().cloned());
        }
        Ok(all)
    }

    /// The control socket of the daemon that plays a role in a cloud.
    pub fn control_socket(&self, role: Role) -> String {
        format!("/run/isospin/{role}.sock")
    }

    /// The tree of that daemon alone.
    pub fn role_tree(&self, role: Role) -> Result<Snapshot> {
        let line = self.isospin(&["tree", "--json", "--socket", &self.control_socket(role)])?;
        Ok(serde_json::from_str::<Daemon>(&line)?.tree)
    }

    /// The actor or supervisor at a path, such as `/ovs/switch/ovsdb`.
    pub fn actor(&self, path: &str) -> Result<Snapshot> {
        let found = self.tree()?.into_iter().find(|actor| actor.path == path);
        found.with_context(|| format!("there is no {path} on {}", self.name()))
    }

    /// Waits until the actor at a path is in a state, and returns it.
    pub fn wait_state(&self, path: &str, state: State) -> Result<Snapshot> {
        wait_for(&format!("{path} on {} is {}", self.name(), state.as_str()), || {
            let actor = self.actor(path)?;
            ensure!(actor.state == state, "{}", describe(&actor));
            Ok(Some(actor))
        })
    }

    /// Waits until everything at and below a path runs.
    pub fn wait_running(&self, path: &str) -> Result<Snapshot> {
        wait_for(&format!("all of {path} on {} runs", self.name()), || {
            let top = self.actor(path)?;
            let others = top.iter().filter(|actor| actor.state != State::Running);
            let others: Vec<String> = others.map(describe).collect();
            ensure!(others.is_empty(), "{}", others.join("; "));
            Ok(Some(top))
        })
    }

    /// Swaps isospin in for each of the roles in turn, and waits until the host matches what is wanted.
    pub fn take_over(&self, roles: &[Role]) -> Result<()> {
        for &role in roles {
            let path = format!("/{role}");
            self.swap(role, Flavor::Isospin)?;
            self.role(role).wait_until("shows its tree", || self.actor(&path).map(|_| true))?;
            self.wait_running(&path)?;
        }
        eventually("the host matches what is wanted", || self.isospin(&["verify"]).map(|_| true))
    }

    /// Makes an actor panic, and waits until it runs again.
    pub fn crash_actor(&self, path: &str) -> Result<Snapshot> {
        let before = self.actor(path)?;
        self.isospin(&["restart", "--panic", path])?;
        self.wait_restart(&before)
    }

    /// Waits until an actor has restarted since the snapshot and runs again, and returns it.
    pub fn wait_restart(&self, before: &Snapshot) -> Result<Snapshot> {
        wait_for(&format!("{} on {} has restarted", before.path, self.name()), || {
            let actor = self.actor(&before.path)?;
            ensure!(actor.restarts > before.restarts && actor.state == State::Running, "{}", describe(&actor));
            Ok(Some(actor))
        })
    }
}

fn describe(actor: &Snapshot) -> String {
    let waiting = actor.waiting_for.as_ref().map(|what| format!(" for {what}")).unwrap_or_default();
    let exit = actor.last_exit.as_ref().map(|exit| format!(" (last exit: {exit})")).unwrap_or_default();
    format!("{} is {}{waiting}{exit}", actor.path, actor.state.as_str())
}

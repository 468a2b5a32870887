//! A bridge's groups: the balancers' on the tunnel bridge, and no others.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};
use isospin_ovs::{HashGroup, HashGroups, OpenFlow};

#[derive(Default)]
pub(super) struct Groups {
    wanted: RefCell<Option<HashGroup>>,
    unwritten: Cell<bool>,
    /// Only a bridge that may want a group has one.
    pub connection: RefCell<Option<HashGroups>>,
}

impl Groups {
    /// Says whether that is a change.
    pub(super) fn want(&self, group: HashGroup) -> bool {
        let is_change = self.wanted.replace(Some(group)) != *self.wanted.borrow();
        self.unwritten.set(self.unwritten.get() || is_change);
        is_change
    }

    pub(super) fn wanted_id(&self) -> Option<u32> {
        self.wanted.borrow().as_ref().map(|group| group.id)
    }

    /// Has the next [`Groups::write`] assume nothing about the switch.
    pub(super) fn distrust(&self) {
        self.unwritten.set(true);
    }

    /// Returns once the switch has what is wanted now, so that flows drawn next may refer to it.
    pub(super) async fn write(&self) -> Result<()> {
        while let Some(group) = self.unwritten.take().then(|| self.wanted.borrow().clone()).flatten() {
            self.connected()?.set(&group).await?;
        }
        Ok(())
    }

    /// The ids of the groups that the bridge has and should not.
    pub(super) async fn unwanted(&self, openflow: &OpenFlow) -> Result<Vec<u32>> {
        let found = openflow.groups().await?;
        Ok(found.into_iter().map(|group| group.id).filter(|&id| Some(id) != self.wanted_id()).collect())
    }

    /// How the bridge differs from what has been written, in words.
    pub(super) async fn drift(&self, openflow: &OpenFlow) -> Result<Vec<String>> {
        let mut drift = Vec::from_iter(self.unwanted(openflow).await?.iter().map(|id| format!("unwanted group {id}")));
        let written = self.wanted.borrow().clone().filter(|_| !self.unwritten.get());
        if let Some(group) = written
            && !self.connected()?.all().await?.contains(&group)
        {
            drift.push(format!("missing or altered group, wanted as {group}"));
        }
        Ok(drift)
    }

    fn connected(&self) -> Result<HashGroups> {
        self.connection.borrow().clone().context("no OpenFlow 1.5 connection to the bridge")
    }
}

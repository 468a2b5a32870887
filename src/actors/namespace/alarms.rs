//! Wakes just the actor that a change concerns.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use tokio::sync::Notify;

/// Listeners by the name of a namespace or device.
#[derive(Clone, Default)]
pub(super) struct Alarms(Rc<RefCell<BTreeMap<String, Rc<Notify>>>>);

pub(super) struct Alarm {
    alarms: Alarms,
    names: BTreeSet<String>,
    bell: Rc<Notify>,
}

impl Alarms {
    pub(super) fn new_alarm(&self) -> Alarm {
        Alarm { alarms: self.clone(), names: BTreeSet::new(), bell: Rc::default() }
    }

    /// An empty name means that changes were missed, and wakes everyone.
    pub(super) fn ring(&self, name: &str) {
        match self.0.borrow().get(name) {
            Some(bell) => bell.notify_one(),
            None if name.is_empty() => self.ring_all(),
            None => {}
        }
    }

    pub(super) fn ring_all(&self) {
        self.0.borrow().values().for_each(|bell| bell.notify_one());
    }
}

impl Alarm {
    /// Listens for these names and no others, and says whether that is a change.
    pub(super) fn listen_for(&mut self, names: BTreeSet<String>) -> bool {
        let mut listeners = self.alarms.0.borrow_mut();
        for name in self.names.difference(&names) {
            if listeners.get(name).is_some_and(|bell| Rc::ptr_eq(bell, &self.bell)) {
                listeners.remove(name);
            }
        }
        listeners.extend(names.iter().map(|name| (name.clone(), self.bell.clone())));
        std::mem::replace(&mut self.names, names) != self.names
    }

    pub(super) async fn rung(&self) {
        self.bell.notified().await;
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.listen_for(BTreeSet::new());
    }
}

//! What an actor is to listen for in a router's namespace.

use std::{future::pending, rc::Rc};

use anyhow::Result;
use isospin_supervision::{Child, change_of, until_changed};
use tokio::sync::watch;

use crate::host::netns::Netns;

/// `None` if there is nothing, so that the namespace is not held.
pub(super) struct Targets<T>(watch::Sender<Option<(Netns, Vec<T>)>>);

impl<T: Clone + PartialEq + 'static> Targets<T> {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    /// Saying the same again interrupts the actor only if it is to start `afresh`.
    pub(super) fn set(&self, netns: &Netns, targets: Vec<T>, afresh: bool) {
        let is_known = self.0.borrow().as_ref().map_or(&[][..], |(_, known)| known) == targets;
        if afresh || !is_known {
            self.0.send_replace((!targets.is_empty()).then(|| (netns.clone(), targets)));
        }
    }

    pub(super) fn clear(&self) {
        self.0.send_replace(None);
    }

    /// Runs `follow` for each set of targets, until the next. `describe` gives the actor's note.
    pub(super) fn child(
        &self,
        name: &str,
        describe: fn(&[T]) -> String,
        follow: impl AsyncFn(&Netns, &[T]) -> Result<()> + 'static,
    ) -> Child {
        let (wanted, follow) = (self.0.subscribe(), Rc::new(follow));
        Child::task(name, move |life| {
            let (mut wanted, follow) = (wanted.clone(), follow.clone());
            async move {
                loop {
                    let current = wanted.borrow_and_update().clone();
                    life.note(describe(current.as_ref().map_or(&[], |(_, targets)| targets)));
                    let following = async {
                        match &current {
                            Some((netns, targets)) => follow(netns, targets).await,
                            None => pending().await,
                        }
                    };
                    until_changed(following, change_of(Some(&mut wanted))).await?;
                }
            }
        })
    }
}

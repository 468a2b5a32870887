//! The subtree that faces operators and systemd.

use isospin_supervision::{Child, Observer, Tree};

use super::RoleContext;
use crate::actors::control::{Reloader, dbus, http, notify, socket::ControlSocket, tally};

pub(super) fn tree(context: &RoleContext, observer: &Observer, reloader: &Reloader) -> Tree {
    let settings = &context.settings;
    let socket = ControlSocket {
        settings: settings.clone(),
        observer: observer.clone(),
        admin_handlers: context.admin_handlers.clone(),
        reloader: reloader.clone(),
    };
    let mut tree = Tree::one_for_one().child(Child::task("socket", move |life| socket.clone().run(life)));
    if let Some(address) = settings.isospin.metrics_listen {
        let (counted, served) = (observer.clone(), observer.clone());
        tree = tree
            .child(Child::task("tally", move |_| tally::run(counted.clone())))
            .child(Child::task("metrics", move |life| http::run(life, address, served.clone())));
    }
    if let Some(systemd) = context.systemd.clone() {
        let (settings, observer) = (settings.clone(), observer.clone());
        tree = tree.child(Child::task("dbus", move |life| {
            dbus::run(life, settings.clone(), observer.clone(), systemd.clone())
        }));
    }
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        let observer = observer.clone();
        tree = tree.child(Child::task("notify", move |_| notify::run(observer.clone())));
    }
    tree
}

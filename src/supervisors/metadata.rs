//! The metadata role.
//!
//! ```text
//! metadata            one_for_one
//! ├─ rpc              connection, heartbeat
//! └─ listener         the socket that proxies forward to
//! ```

use anyhow::Result;
use isospin_supervision::{Child, Tree};
use tokio::sync::watch;

use super::RoleContext;
use crate::{
    actors::{
        metadata::listener,
        rpc::{self, Heartbeat},
    },
    settings::Role,
};

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    let bus = role.transport.agent_bus(Role::Metadata.as_str());
    let (state, reported) = watch::channel(None);
    let heartbeat = Heartbeat::new(&bus, &role.settings, reported);
    Ok(Tree::one_for_one()
        .child(Child::tree("rpc", rpc::tree(&bus, []).child(heartbeat.child())))
        .child(listener::child(&role.settings, &bus, state)?))
}

//! The top of a daemon's tree: the control actors, then one subtree for each role.

use std::sync::Arc;

use anyhow::{Context, Result};
use isospin_supervision::{Child, Observer, Tree};

use super::{RoleContext, control};
use crate::{
    actors::control::Reloader,
    host::capabilities,
    settings::{Role, ServicePlugin, Settings},
};

/// Builds every role before any is started, so that one role's refusal leaves the host untouched.
pub(crate) fn tree(settings: &Arc<Settings>, observer: &Observer, reloader: &Reloader) -> Result<Tree> {
    let context = RoleContext::new(settings)?;
    let mut root = Tree::one_for_one().child(Child::tree("control", control::tree(&context, observer, reloader)));
    for role in Role::ALL.into_iter().filter(|&role| settings.has_role(role) && !lacks_plugin(settings, role)) {
        let subtree = capabilities::check(&[role]).and_then(|()| match role {
            Role::Server => super::server::tree(&context, reloader),
            Role::Ovs => super::ovs::tree(&context),
            Role::Dhcp => super::dhcp::tree(&context),
            Role::L3 => super::l3::tree(&context),
            Role::Metadata => super::metadata::tree(&context),
            Role::Metering => super::metering::tree(&context),
        });
        root = root.child(Child::tree(role, subtree.with_context(|| format!("the {role} role cannot start"))?));
    }
    Ok(root)
}

/// Beside a server without its service plugin, an agent would wait for ever.
fn lacks_plugin(settings: &Settings, role: Role) -> bool {
    let plugin = match role {
        Role::L3 => ServicePlugin::Router,
        Role::Metering => ServicePlugin::Metering,
        _ => return false,
    };
    settings.has_role(Role::Server) && !settings.server.service_plugins.contains(&plugin)
}

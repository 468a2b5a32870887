//! Which routers a push of their objects concerns.

use std::collections::BTreeSet;

use isospin_model::RouterId;
use serde::Deserialize;

use crate::msgs::{objects, resources::Push};

/// For objects that name their router, also when they are deleted.
pub(super) fn routers_of(push: &Push) -> BTreeSet<RouterId> {
    #[derive(Deserialize)]
    struct OfRouter {
        router_id: RouterId,
    }
    let pushed = push.resource_list.iter().filter_map(|primitive| objects::data::<OfRouter>(primitive).ok());
    pushed.map(|object| object.router_id).collect()
}

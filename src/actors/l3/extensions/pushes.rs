//! Which routers a push of their objects concerns.

use std::collections::BTreeSet;

use isospin_model::RouterId;
use serde::Deserialize;

use crate::msgs::{actors::l3::RefreshWhere, objects, resources::Push};

/// For objects that name their router, also when they are deleted.
pub(super) fn of_their_routers(push: &Push) -> RefreshWhere {
    #[derive(Deserialize)]
    struct OfRouter {
        router_id: RouterId,
    }
    let pushed = push.resource_list.iter().filter_map(|primitive| objects::data::<OfRouter>(primitive).ok());
    let routers: BTreeSet<_> = pushed.map(|object| object.router_id).collect();
    RefreshWhere(Box::new(move |router| routers.contains(&router.id)))
}

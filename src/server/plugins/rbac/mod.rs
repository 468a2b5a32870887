//! RBAC policies. A plugin makes its records shareable by registering a [`sharing::SharedType`].

mod routes;
pub(crate) mod sharing;

use crate::{
    server::framework::{Alias, Catalog, Plugin, policy::Who},
    settings::Settings,
};

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[], register };

const ALIASES: &[Alias] = &[Alias("rbac-policies", "Sharing with chosen projects")];

const RULES: &[(&str, Who)] = &[
    ("get_rbac_policy", Who::ADMIN_OR_OWNER),
    ("create_rbac_policy", Who::ADMIN_OR_OWNER),
    ("update_rbac_policy", Who::ADMIN_OR_OWNER),
    ("delete_rbac_policy", Who::ADMIN_OR_OWNER),
    ("create_rbac_policy:target_project", Who::ADMIN),
    ("update_rbac_policy:target_project", Who::ADMIN),
];

fn register(catalog: &mut Catalog, _: &Settings) {
    catalog.policy.declare_all(RULES);
    for (action, attributes) in sharing::CHECKED_ATTRIBUTES {
        attributes.iter().for_each(|attribute| catalog.policy.declare_attribute(action, attribute));
    }
    catalog.add_all(ALIASES).add(sharing::RBAC_POLICIES);
    routes::add_routes(catalog);
}

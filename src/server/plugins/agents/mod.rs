//! Agents: their records and reports, what is scheduled to them, and what they are told again after a refusal.

mod choice;
pub(crate) mod late;
mod object_versions;
pub(crate) mod pending;
pub(crate) mod pending_work;
pub(crate) mod refused;
pub(crate) mod reports;
mod resource;
mod rpc;
pub(crate) mod scheduler_routes;
pub(crate) mod scheduling;
mod zones;

use actix_web::http::Method;
use isospin_store::Kind;

use self::{pending::Pending, refused::Behind, scheduling::Assignment};
use crate::{
    server::{
        framework::{Alias, Catalog, Hook, Notifier, Plugin, objects::InUse, outbox::history::Stored, policy::Who},
        records::Agent,
    },
    settings::Settings,
};

pub(crate) const PLUGIN: Plugin = Plugin {
    kinds: &[
        Kind::of::<Agent>(),
        Kind::of::<Assignment>(),
        Kind::of::<Behind>(),
        Kind::of::<InUse>(),
        Kind::of::<Pending>(),
        Kind::of::<Stored>(),
    ],
    register,
};

const ALIASES: &[Alias] = &[
    Alias("agent", "Agents"),
    Alias("availability_zone", "Availability zones"),
    Alias("availability_zone_filter", "Filtering availability zones"),
];

fn register(catalog: &mut Catalog, _: &Settings) {
    catalog.resource::<Agent>().policy.declare("get_availability_zone", Who::ANYONE);
    catalog.add_all(ALIASES);
    catalog.collection::<Agent>("agents").route(Method::GET, "availability_zones", zones::list);
    rpc::register(catalog);
    catalog.add(Hook { name: "object versions", run: object_versions::follow_agents });
    catalog.add(Hook { name: "agents that are behind", run: refused::forget_deleted_agents });
    catalog.add(Notifier(reports::notify));
}

//! What Nova is told about its instances' ports. Events wait in the outbox, so none is lost with a server.

mod events;
pub(crate) mod queue;

use isospin_store::Kind;

use self::queue::SetAside;
use crate::{
    server::{
        framework::{Catalog, Notifier, Plugin},
        records::Lease,
    },
    settings::Settings,
};

pub(crate) use events::plugged_elsewhere;

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<Lease>(), Kind::of::<SetAside>()], register };

fn register(catalog: &mut Catalog, _: &Settings) {
    catalog.add(Notifier(events::notify));
}

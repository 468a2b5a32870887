//! Trunks and subports as agents pull them and are pushed them.

use std::collections::BTreeMap;

use isospin_store::{Change, Key};

use super::{
    documents::{SubPort, Trunk},
    subports,
};
use crate::{
    api::Result,
    msgs::{
        Version,
        resources::Event,
        trunk::{SUBPORT_OBJECT, TRUNK_OBJECT},
    },
    server::framework::{
        Changes, Context,
        objects::{self, Versioned},
        rest::{Object, entries, object},
    },
};

impl Versioned for Trunk {
    const TYPE: &'static str = TRUNK_OBJECT.0;
    const INDEXED: &'static [(&'static str, Key<Self>)] = &[("port_id", Self::BY_PORT_ID)];
    const PULLED_BY: &'static str = "port_id";

    fn versions() -> &'static [Version] {
        &[TRUNK_OBJECT.1]
    }

    fn fields(&self, cx: &Context, _: Version) -> Result<Object> {
        let child = |subport: &SubPort| objects::child(SubPort::TYPE, subport.data());
        let fields = object! {
            "id": self.id,
            "name": self.name,
            "port_id": self.port_id,
            "admin_state_up": self.admin_state_up,
            "status": self.status,
            "sub_ports": Vec::from_iter(subports::of(cx, self.id)?.iter().map(child)),
        };
        Ok(objects::with_meta(&self.meta, fields))
    }

    fn remains(&self, cx: &Context, version: Version) -> Result<Object> {
        self.fields(cx, version)
    }
}

impl SubPort {
    fn data(&self) -> Object {
        let mut data = self.view();
        data.extend(entries! {"trunk_id": self.trunk_id});
        data
    }
}

impl Versioned for SubPort {
    const TYPE: &'static str = SUBPORT_OBJECT.0;
    const INDEXED: &'static [(&'static str, Key<Self>)] = &[("trunk_id", Self::BY_TRUNK_ID)];

    fn versions() -> &'static [Version] {
        &[SUBPORT_OBJECT.1]
    }

    fn fields(&self, _: &Context, _: Version) -> Result<Object> {
        Ok(self.data())
    }

    fn remains(&self, _: &Context, _: Version) -> Result<Object> {
        Ok(self.data())
    }
}

pub(super) fn push_changes(cx: &Context, changes: &Changes) -> Result<()> {
    for change in changes.of::<Trunk>()?.iter() {
        if let Some((event, trunk)) = creation_or_deletion(change) {
            objects::push_for(cx, &trunk.meta.project_id, event, &[trunk])?;
        }
    }
    let (subports, mut by_trunk) = (changes.of::<SubPort>()?, BTreeMap::<_, Vec<_>>::new());
    for (event, subport) in subports.iter().filter_map(creation_or_deletion) {
        by_trunk.entry((subport.trunk_id, event)).or_default().push(subport);
    }
    for ((id, event), subports) in by_trunk {
        // A trunk that is being created or deleted is on no host.
        if let (Some(trunk), Some(_)) = (cx.original::<Trunk>(id)?, cx.get::<Trunk>(id)?) {
            objects::push_for(cx, &trunk.meta.project_id, event, &subports)?;
        }
    }
    Ok(())
}

fn creation_or_deletion<T>(change: &Change<T>) -> Option<(Event, &T)> {
    match (&change.before, &change.after) {
        (None, Some(new)) => Some((Event::Created, new)),
        (Some(old), None) => Some((Event::Deleted, old)),
        _ => None,
    }
}

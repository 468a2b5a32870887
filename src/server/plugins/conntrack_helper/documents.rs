//! What is stored of a conntrack helper, and how clients and agents see it.

use isospin_model::RouterId;
use isospin_store::{Document, Index, Key};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    api::Result,
    msgs::Version,
    server::{
        framework::{
            Context,
            objects::Versioned,
            rest::{Object, entries, object},
        },
        records::Router,
    },
};

/// Its router lists it, and is locked while it changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ConntrackHelper {
    pub id: Uuid,
    pub router_id: RouterId,
    pub protocol: String,
    pub port: u16,
    pub helper: String,
}

impl ConntrackHelper {
    const BY_ROUTER_ID: Key<Self> = Key::new("router_id");

    /// As its router shows it. No two of a router's are alike in this.
    pub fn brief(&self) -> Object {
        object! {"protocol": self.protocol, "port": self.port, "helper": self.helper}
    }

    pub fn view(&self) -> Object {
        let mut view = self.brief();
        view.extend(entries! {"id": self.id});
        view
    }
}

impl Document for ConntrackHelper {
    const KIND: &'static str = "conntrack_helper";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_ROUTER_ID, self.router_id);
        index.refer::<Router>(self.router_id);
    }
}

impl Versioned for ConntrackHelper {
    const TYPE: &'static str = "ConntrackHelper";
    const INDEXED: &'static [(&'static str, Key<Self>)] = &[("router_id", Self::BY_ROUTER_ID)];

    fn versions() -> &'static [Version] {
        &[Version(1, 0)]
    }

    fn fields(&self, _: &Context, _: Version) -> Result<Object> {
        let mut fields = self.view();
        fields.extend(entries! {"router_id": self.router_id});
        Ok(fields)
    }

    /// Agents look for the router.
    fn remains(&self, cx: &Context, version: Version) -> Result<Object> {
        self.fields(cx, version)
    }
}

//! What is stored of a log.

use isospin_model::{LogId, PortId, SecurityGroupId};
use isospin_store::{Document, Index, Key};
use serde::{Deserialize, Serialize};

use crate::{
    msgs::log::LogEvent,
    server::{
        framework::{Meta, key_if_set, records},
        records::Port,
    },
};

records!(Log);

/// It has no foreign keys, so that its port and group can be deleted while the plugin is out of the settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Log {
    pub id: LogId,
    pub meta: Meta,
    pub name: String,
    pub resource_id: Option<SecurityGroupId>,
    pub target_id: Option<PortId>,
    pub event: LogEvent,
    pub enabled: bool,
}

impl Log {
    pub const BY_NAME: Key<Self> = Key::new("name");
    pub const BY_RESOURCE_ID: Key<Self> = Key::new("resource_id");
    pub const BY_TARGET_ID: Key<Self> = Key::new("target_id");

    /// Only its own project's ports count, also in a group that is shared.
    pub fn covers(&self, port: &Port) -> bool {
        self.enabled
            && port.meta.project_id == self.meta.project_id
            && self.target_id.is_none_or(|target| target == port.id)
            && self.resource_id.is_none_or(|group| port.security_groups.contains(&group))
    }
}

impl Document for Log {
    const KIND: &'static str = "log";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        key_if_set(index, Self::BY_NAME, &self.name);
        if let Some(group) = self.resource_id {
            index.key(Self::BY_RESOURCE_ID, group);
        }
        if let Some(port) = self.target_id {
            index.key(Self::BY_TARGET_ID, port);
        }
    }
}

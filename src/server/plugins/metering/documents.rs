//! What is stored of metering.

use ipnet::IpNet;
use isospin_model::MeteringLabelId;
use isospin_store::{Document, Index, Key};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    msgs::objects::Direction,
    server::framework::{Meta, key_if_set, records},
};

records!(MeteringLabel, MeteringLabelRule);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct MeteringLabel {
    pub id: MeteringLabelId,
    pub meta: Meta,
    pub name: String,
    /// Whether it counts on every router, and not only on its project's. Other projects still cannot see it.
    pub shared: bool,
}

impl MeteringLabel {
    pub const BY_NAME: Key<Self> = Key::new("name");
    /// Only shared labels have this key, with the value `true`.
    pub const BY_SHARED: Key<Self> = Key::new("shared");
}

impl Document for MeteringLabel {
    const KIND: &'static str = "metering_label";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        key_if_set(index, Self::BY_NAME, &self.name);
        if self.shared {
            index.key(Self::BY_SHARED, true);
        }
    }
}

/// It belongs to its label's project, and is made only while the label is locked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct MeteringLabelRule {
    pub id: Uuid,
    pub meta: Meta,
    pub metering_label_id: MeteringLabelId,
    pub direction: Direction,
    pub excluded: bool,
    pub remote_ip_prefix: Option<IpNet>,
    pub source_ip_prefix: Option<IpNet>,
    pub destination_ip_prefix: Option<IpNet>,
}

impl MeteringLabelRule {
    pub const BY_METERING_LABEL_ID: Key<Self> = Key::new("metering_label_id");
}

impl Document for MeteringLabelRule {
    const KIND: &'static str = "metering_label_rule";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        index.key(Self::BY_METERING_LABEL_ID, self.metering_label_id);
        index.refer::<MeteringLabel>(self.metering_label_id);
    }
}

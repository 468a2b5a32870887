//! Metering labels in the API.

use isospin_model::MeteringLabelId;
use isospin_store::Key;

use super::documents::{MeteringLabel, MeteringLabelRule};
use crate::{
    api::Result,
    server::framework::{
        Context, Meta,
        policy::{Policy, PolicyTarget, Who},
        rest::{Attribute, Attributes, Body, IDENTITY, Kind, Object, Resource, object},
    },
};

impl Resource for MeteringLabel {
    const COLLECTION: &'static str = "metering_labels";
    const NOT_FOUND: (&'static str, &'static str) = ("MeteringLabelNotFound", "Metering label");
    const POLICY: Policy = Policy::new(Who::ADMIN_OR_OWNER, Who::ADMIN.or(Who::MANAGER));
    const INDEXED: &'static [Key<Self>] = &[Self::BY_NAME, Meta::by_project()];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        &[
            Attribute::new("name", Kind::Name(255)).initial().sort(),
            Attribute::new("description", Kind::Text(1024)).initial().sort(),
            // Neutron lets a project's manager set it, and so put rules into every other project's routers.
            Attribute::new("shared", Kind::Bool).initial().admin_flag().sort(),
        ],
    ];

    fn view(&self, _: &Context) -> Result<Object> {
        Ok(object! {
            "id": self.id,
            "project_id": self.meta.project_id,
            "tenant_id": self.meta.project_id,
            "name": self.name,
            "description": self.meta.description,
            "shared": self.shared,
        })
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        // A shared label counts every project's traffic, so its own project has no say in it.
        Ok(if self.shared { PolicyTarget::default() } else { self.meta.policy_target(cx.caller) })
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let mut meta = Meta::new(cx, body.project(cx)?);
        body.apply("description", &mut meta.description)?;
        let label = Self {
            id: MeteringLabelId::random(),
            meta,
            name: body.get("name")?.unwrap_or_default(),
            shared: body.get("shared")?.unwrap_or(false),
        };
        cx.insert(&label)?;
        Ok(label)
    }

    fn delete(self, cx: &Context) -> Result<()> {
        for rule in cx.find(MeteringLabelRule::BY_METERING_LABEL_ID, self.id)? {
            cx.delete(&rule)?;
        }
        Ok(cx.delete(&self)?)
    }
}

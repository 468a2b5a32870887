//! Trunks in the API.

use isospin_model::{PortId, TrunkId};
use isospin_store::Key;

use super::{
    bindings,
    documents::{SubPort, Trunk},
    subports,
};
use crate::{
    api::{Error, Result},
    msgs::trunk::TrunkStatus,
    server::{
        framework::{
            Context, Meta,
            policy::{Policy, PolicyTarget, Who},
            rest::{self, Attribute, Attributes, Body, IDENTITY, Kind, NAME, Object, Resource, STANDARD, TAGS, object},
        },
        records::{Port, TrunkRole},
    },
};

impl Resource for Trunk {
    const COLLECTION: &'static str = "trunks";
    const NOT_FOUND: (&'static str, &'static str) = ("TrunkNotFound", "Trunk");
    const POLICY: Policy = Policy::new(Who::ADMIN_OR_OWNER, Who::ADMIN_OR_OWNER);
    const INDEXED: &'static [Key<Self>] = &[Self::BY_PORT_ID, Self::BY_NAME, Meta::by_project()];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        TAGS,
        &[
            NAME,
            Attribute::new("port_id", Kind::Uuid).required().sort(),
            Attribute::new("admin_state_up", Kind::Bool).writable().sort(),
            Attribute::new("status", Kind::Any).sort(),
            Attribute::new("sub_ports", subports::LIST).initial(),
        ],
    ];

    fn view(&self, cx: &Context) -> Result<Object> {
        let view = object! {
            "id": self.id,
            "name": self.name,
            "port_id": self.port_id,
            "admin_state_up": self.admin_state_up,
            "status": self.status,
            "sub_ports": Vec::from_iter(subports::of(cx, self.id)?.iter().map(SubPort::view)),
        };
        Ok(self.meta.view(view))
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        Ok(self.meta.policy_target(cx.caller))
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let additions = subports::additions(&body.get::<Vec<_>>("sub_ports")?.unwrap_or_default())?;
        let mut parent: Port = rest::fetch_to_change(cx, body.require::<PortId>("port_id")?, "update_port")?;
        subports::check_untrunked(&parent)?;
        // A guest that is plugged in already is on the integration bridge, and would stay there.
        if !parent.binding().host.is_empty() || parent.is_trusted() {
            return Err(subports::unfit_parent(parent.id));
        }
        let mut trunk = Self {
            id: TrunkId::random(),
            meta: Meta::requested(cx, body)?,
            name: body.get("name")?.unwrap_or_default(),
            port_id: parent.id,
            admin_state_up: body.get("admin_state_up")?.unwrap_or(true),
            status: TrunkStatus::Down,
        };
        cx.save(&mut trunk)?;
        parent.trunk = Some(TrunkRole::Parent(trunk.id));
        cx.save(&mut parent)?;
        subports::add(cx, trunk.id, &parent, additions)?;
        Ok(trunk)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        self.meta.apply(body)?;
        body.apply("name", &mut self.name)?;
        body.apply("admin_state_up", &mut self.admin_state_up)?;
        cx.save(&mut self)?;
        Ok(self)
    }

    fn delete(self, cx: &Context) -> Result<()> {
        self.check_enabled()?;
        let mut parent: Port = rest::fetch_locked(&cx.elevated(), self.port_id)?;
        if !parent.binding().host.is_empty() {
            return Err(Error::conflict(
                "TrunkInUse",
                format!("Trunk {} is in use: its parent port is bound.", self.id),
            ));
        }
        for subport in subports::of(cx, self.id)? {
            cx.delete(&subport)?;
            bindings::release(cx, subport.port_id)?;
        }
        parent.trunk = None;
        cx.save(&mut parent)?;
        Ok(cx.delete(&self)?)
    }
}

impl Trunk {
    pub(super) fn check_enabled(&self) -> Result<()> {
        if self.admin_state_up {
            return Ok(());
        }
        Err(Error::conflict("TrunkDisabled", format!("Trunk {} is disabled; set its admin_state_up first.", self.id)))
    }
}

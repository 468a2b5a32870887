//! Logs in the API.

use isospin_model::{LogId, PortId, SecurityGroupId};
use isospin_store::Key;

use super::document::Log;
use crate::{
    api::{Error, Reply, Request, Result},
    msgs::log::{LogEvent, SECURITY_GROUP},
    server::{
        framework::{
            Context, Meta,
            policy::{Policy, PolicyTarget, Who},
            rest::{self, Attribute, Attributes, Body, IDENTITY, Kind, NAME, Object, Resource, STANDARD, object},
        },
        records::{Port, SecurityGroup, VifType},
    },
};

const ADMIN_OR_MANAGER: Who = Who::ADMIN.or(Who::MANAGER);

pub(super) const RULES: &[(&str, Who)] = &[("get_loggable_resource", ADMIN_OR_MANAGER)];

impl Resource for Log {
    const COLLECTION: &'static str = "logs";
    const NOT_FOUND: (&'static str, &'static str) = ("LogResourceNotFound", "Log resource");
    const POLICY: Policy = Policy::new(ADMIN_OR_MANAGER, ADMIN_OR_MANAGER);
    const INDEXED: &'static [Key<Self>] =
        &[Self::BY_TARGET_ID, Self::BY_RESOURCE_ID, Self::BY_NAME, Meta::by_project()];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        &[
            NAME,
            Attribute::new("resource_type", Kind::Text(255)).required().sort(),
            Attribute::new("resource_id", Kind::ID_OR_NULL).initial().sort(),
            Attribute::new("target_id", Kind::ID_OR_NULL).initial().sort(),
            Attribute::new("event", Kind::OneOf(&["ACCEPT", "DROP", "ALL"])).initial().sort(),
            Attribute::new("enabled", Kind::Bool).writable().sort(),
        ],
    ];

    fn view(&self, _: &Context) -> Result<Object> {
        let mut view = self.meta.view(self.attributes());
        view.remove("tags");
        Ok(view)
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        Ok(self.meta.policy_target(cx.caller))
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let resource_type: String = body.require("resource_type")?;
        if resource_type != SECURITY_GROUP {
            let refusal = format!("The resource_type {resource_type:?} cannot be logged; use {SECURITY_GROUP}.");
            return Err(Error::bad_request("InvalidLogResourceType", refusal));
        }
        let (target_id, resource_id) =
            (body.some::<PortId>("target_id")?, body.some::<SecurityGroupId>("resource_id")?);
        let port = target_id.map(|id| named::<Port>(cx, id, "TargetResourceNotFound")).transpose()?;
        let group = resource_id.map(|id| named::<SecurityGroup>(cx, id, "ResourceNotFound")).transpose()?;

        // A log sees only its own project's ports, so an admin's goes to the project whose port or group it names.
        let named_meta = port.as_ref().map(|port| &port.meta).or(group.as_ref().map(|group| &group.meta));
        let project = match named_meta {
            Some(meta) if cx.caller.is_admin() && !body.has("project_id") && !body.has("tenant_id") => {
                meta.project_id.clone()
            }
            _ => body.project(cx)?,
        };
        match (&port, &group) {
            (Some(port), _) => check_port(port, &project, resource_id)?,
            (None, Some(group)) if !group.meta.is_open_to(&project) => {
                return Err(mismatch(format!("Project {project} does not own or share security group {}.", group.id)));
            }
            (None, _) => {}
        }

        let mut meta = Meta::new(cx, project);
        meta.apply(body)?;
        let log = Self {
            id: LogId::random(),
            meta,
            name: body.get("name")?.unwrap_or_default(),
            resource_id,
            target_id,
            event: body.get("event")?.unwrap_or(LogEvent::All),
            enabled: body.get("enabled")?.unwrap_or(true),
        };
        cx.insert(&log)?;
        Ok(log)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        self.meta.apply(body)?;
        body.apply("name", &mut self.name)?;
        body.apply("enabled", &mut self.enabled)?;
        cx.save(&mut self)?;
        Ok(self)
    }
}

impl Log {
    /// Without the standard ones.
    pub(super) fn attributes(&self) -> Object {
        object! {
            "id": self.id,
            "name": self.name,
            "resource_type": SECURITY_GROUP,
            "resource_id": self.resource_id,
            "target_id": self.target_id,
            "event": self.event,
            "enabled": self.enabled,
        }
    }
}

/// It stays locked, so that its deletion finds the new log. `missing` is Neutron's type for the error.
fn named<R: Resource>(cx: &Context, id: impl std::fmt::Display, missing: &'static str) -> Result<R> {
    rest::fetch_in_use(cx, id)
        .map_err(|error| if error.status == 404 { Error::not_found(missing, error.message) } else { error })
}

fn check_port(port: &Port, project: &str, group: Option<SecurityGroupId>) -> Result<()> {
    // A network's owner sees the other projects' ports on it.
    if port.meta.project_id != project {
        return Err(mismatch(format!("Port {} does not belong to project {project}.", port.id)));
    }
    let binding = port.binding();
    let is_on_switch = match binding.vif_type {
        VifType::Unbound | VifType::BindingFailed => binding.vnic_type == "normal",
        vif_type => matches!(vif_type, VifType::Ovs | VifType::Vhostuser),
    };
    if !is_on_switch || port.is_trusted() {
        let refusal = format!("Port {} cannot be logged, because Open vSwitch does not filter it.", port.id);
        return Err(Error::conflict("LoggingTypeNotSupported", refusal));
    }
    match group.filter(|group| !port.security_groups.contains(group)) {
        Some(group) => Err(mismatch(format!("Port {} is not in security group {group}.", port.id))),
        None => Ok(()),
    }
}

fn mismatch(message: String) -> Error {
    Error::bad_request("InvalidResourceConstraint", message)
}

pub(super) fn list_types(cx: &Context, request: &Request) -> Result<Reply> {
    const ATTRIBUTES: Attributes = &[&[Attribute::new("type", Kind::Any).sort()]];
    cx.enforce("get_loggable_resource", &PolicyTarget::project(&cx.caller.project_id))?;
    request.listing(cx, "loggable_resources", ATTRIBUTES, vec![object! {"type": SECURITY_GROUP}])
}

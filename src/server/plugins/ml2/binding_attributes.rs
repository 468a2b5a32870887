//! A port's active binding in the API.

use crate::{
    api::{Error, Result},
    server::{
        framework::{
            Context,
            policy::Who,
            rest::{Attribute, Body, Extension, Kind},
        },
        records::{Port, VNIC_TYPES, VifType},
    },
};

const fn binding(name: &'static str, kind: Kind) -> Attribute {
    Attribute::new(name, kind).seen_by(Who::ADMIN_OR_SERVICE)
}

pub(super) const PORTS: Extension<Port> = Extension {
    attributes: &[
        binding("binding:host_id", Kind::Nullable(&Kind::Text(255))).writable().set_by(Who::ADMIN_OR_SERVICE).filter(),
        binding("binding:profile", Kind::Dict(4095)).writable().set_by(Who::SERVICE),
        binding("binding:vif_type", Kind::Any).filter(),
        binding("binding:vif_details", Kind::Any),
        Attribute::new("binding:vnic_type", Kind::OneOf(VNIC_TYPES)).writable().filter(),
    ],
    apply,
    ..Extension::EMPTY
};

fn apply(_: &Context, body: &Body, before: Option<&Port>, port: &mut Port) -> Result<()> {
    let binding = &mut port.bindings[0];
    body.apply("binding:vnic_type", &mut binding.vnic_type)?;
    if before
        .map(Port::binding)
        .is_some_and(|old| old.vnic_type != binding.vnic_type && old.vif_type != VifType::Unbound)
    {
        let refusal = format!("Port {} is bound, so its binding:vnic_type cannot change.", port.id);
        return Err(Error::conflict("PortInUse", refusal));
    }
    body.apply("binding:profile", &mut binding.profile)?;
    if let Some(host) = body.get::<Option<String>>("binding:host_id")? {
        binding.host = host.unwrap_or_default();
    }
    Ok(())
}

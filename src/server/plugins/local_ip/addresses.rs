//! Local IPs in the API.

use std::net::IpAddr;

use isospin_model::{NetworkId, PortId};
use isospin_store::Key;
use serde_json::json;
use uuid::Uuid;

use super::documents::{Association, LocalIp};
use crate::{
    api::{Error, Result, bad},
    server::{
        framework::{
            Context, Meta,
            policy::{Policy, PolicyTarget, Who},
            rest::{self, Attribute, Attributes, Body, IDENTITY, Kind, NAME, Object, Resource, STANDARD, object},
        },
        plugins::ml2,
        records::{Network, Port, PortStatus, Subnet},
    },
};

/// The `device_owner` of a port that was made to hold a local IP's address.
const OWNER: &str = "network:local_ip";

impl Resource for LocalIp {
    const COLLECTION: &'static str = "local_ips";
    const NOT_FOUND: (&'static str, &'static str) = ("LocalIPNotFound", "Local IP");
    const POLICY: Policy = Policy::new(Who::ADMIN_OR_OWNER, Who::ADMIN_OR_OWNER);
    const INDEXED: &'static [Key<Self>] = &[Self::BY_LOCAL_PORT_ID, Meta::by_project()];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        &[
            NAME,
            Attribute::new("local_port_id", Kind::Uuid).initial().sort(),
            Attribute::new("network_id", Kind::Uuid).initial().sort(),
            Attribute::new("local_ip_address", Kind::Nullable(&Kind::Ip)).initial().sort(),
            Attribute::new("ip_mode", Kind::OneOf(&["translate", "passthrough"])).initial().sort(),
        ],
    ];

    fn view(&self, _: &Context) -> Result<Object> {
        let mut view = self.meta.view(self.own_fields());
        view.remove("tags");
        Ok(view)
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        Ok(self.meta.policy_target(cx.caller))
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let (id, meta, asked) = (Uuid::new_v4(), Meta::requested(cx, body)?, body.some("local_ip_address")?);
        let port = match (body.get::<PortId>("local_port_id")?, body.get::<NetworkId>("network_id")?) {
            (Some(port), _) => own_port(cx, port)?,
            (None, Some(network)) => create_port(cx, id, &meta, &rest::fetch_in_use(cx, network)?, asked)?,
            (None, None) => {
                let refusal = "A local IP needs a local_port_id or a network_id.";
                return Err(Error::bad_request("LocalIPPortOrNetworkRequired", refusal));
            }
        };
        let local_ip = Self {
            id,
            meta,
            name: body.get("name")?.unwrap_or_default(),
            local_port_id: port.id,
            network_id: port.network_id,
            local_ip_address: choose_address(&port, asked)?,
            ip_mode: body.get("ip_mode")?.unwrap_or_default(),
        };
        cx.insert(&local_ip)?;
        Ok(local_ip)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        self.meta.apply(body)?;
        body.apply("name", &mut self.name)?;
        cx.save(&mut self)?;
        Ok(self)
    }

    fn delete(self, cx: &Context) -> Result<()> {
        if cx.count(Association::BY_LOCAL_IP_ID, self.id)? > 0 {
            return Err(Error::conflict("LocalIPInUse", format!("Local IP {} still has associations.", self.id)));
        }
        cx.delete(&self)?;
        let is_last = cx.count(Self::BY_LOCAL_PORT_ID, self.local_port_id)? == 0;
        if is_last && cx.get::<Port>(self.local_port_id)?.is_some_and(|port| port.device_owner == OWNER) {
            rest::delete::<Port>(&cx.elevated(), self.local_port_id)?;
        }
        Ok(())
    }
}

/// A network's owner sees other projects' ports, but may not tie them down.
pub(super) fn own_port(cx: &Context, id: PortId) -> Result<Port> {
    let port: Port = rest::fetch_in_use(cx, id)?;
    rest::authorize(cx, "update_port", &port)?;
    Ok(port)
}

fn create_port(cx: &Context, id: Uuid, meta: &Meta, network: &Network, asked: Option<IpAddr>) -> Result<Port> {
    if cx.find(Subnet::BY_NETWORK_ID, network.id)?.iter().all(|subnet| subnet.cidr.addr().is_ipv6()) {
        return Err(bad("local_ip", format_args!("network {} has no IPv4 subnet", network.id)));
    }
    let mut port =
        json!({"project_id": meta.project_id, "network_id": network.id, "device_id": id, "device_owner": OWNER});
    if let Some(address) = asked {
        // Outside the pools it could be that of a machine that Neutron does not know, such as the gateway.
        port["fixed_ips"] = json!([{"ip_address": address}]);
        let attributes = object! {"network_id": network.id, "fixed_ips": port["fixed_ips"]};
        let target = network.policy_target(cx)?.over(meta.project_id.clone()).with(attributes);
        cx.enforce("create_port:fixed_ips", &target)?;
        if cx.is_overridden("create_port") {
            cx.enforce("create_port:fixed_ips:ip_address", &target)?;
        }
    }
    let port: Port = rest::create(&cx.elevated(), &port)?;
    ml2::edit_port(cx, port.id, |port| {
        port.status = PortStatus::NotApplicable;
        Ok(())
    })?;
    Ok(port)
}

/// The IPv4 address of the port that is `asked` for, or else its only one.
pub(super) fn choose_address(port: &Port, asked: Option<IpAddr>) -> Result<IpAddr> {
    let own = Vec::from_iter(port.fixed_ips.iter().map(|ip| ip.ip_address).filter(IpAddr::is_ipv4));
    let (kind, lack) = match (asked, &own[..]) {
        (Some(asked), _) if own.contains(&asked) => return Ok(asked),
        (None, &[only]) => return Ok(only),
        (Some(asked), _) => ("LocalIPRequestedIPNotFound", format!("does not have {asked} as an IPv4 address")),
        (None, []) => ("LocalIPNoIP", "has no IPv4 address".to_owned()),
        (None, _) => ("LocalIPNoRequestedIP", "has several IPv4 addresses, so name one".to_owned()),
    };
    Err(Error::bad_request(kind, format!("Port {} {lack}.", port.id)))
}

//! Routers in the API, and their extra routes.

use std::collections::BTreeSet;

use isospin_store::Key;
use serde_json::{Value, json};

use super::{attachments::attachments, floating_ips, gateway, kinds, quotas};
use crate::{
    api::{Error, Result},
    msgs::agent::L3_AGENT,
    server::{
        framework::{
            Context, Meta,
            policy::{Policy, PolicyTarget, Who},
            rest::{
                self, Attribute, Attributes, Body, Field, IDENTITY, Kind, NAME, Object, Resource, STANDARD, TAGS,
                object,
            },
        },
        plugins::{agents::scheduling, core::ipam::prefixes},
        records::{HostRoute, Port, Router},
    },
};

const ROUTE: Kind = Kind::Record(&[Field::Required("destination", Kind::Cidr), Field::Required("nexthop", Kind::Ip)]);
/// The quota `router_route` is the limit that counts; this one only bounds the work of reading a request.
const ROUTES: Kind = Kind::List(&ROUTE, 10_000);

impl Resource for Router {
    const COLLECTION: &'static str = "routers";
    const NOT_FOUND: (&'static str, &'static str) = ("RouterNotFound", "Router");
    const POLICY: Policy = Policy::PROJECT;
    const INDEXED: &'static [Key<Self>] = &[Self::BY_NAME, Meta::by_project()];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        TAGS,
        &[
            NAME,
            Attribute::new("admin_state_up", Kind::Bool).writable().sort(),
            Attribute::new("status", Kind::Text(16)).sort(),
            Attribute::new("external_gateway_info", gateway::INFO).writable(),
            Attribute::new("routes", ROUTES).updated_by(Who::ANYONE),
            Attribute::new("availability_zone_hints", scheduling::ZONE_HINTS).initial().filter(),
            Attribute::new("availability_zones", Kind::Any).filter(),
        ],
    ];

    fn view(&self, cx: &Context) -> Result<Object> {
        let port = self.gateway.map_or(Ok(None), |gateway| cx.get::<Port>(gateway.port_id))?;
        let gateway = self.gateway.zip(port).map(|(gateway, port)| {
            json!({"network_id": gateway.network_id, "enable_snat": gateway.enable_snat, "external_fixed_ips": port.fixed_ips})
        });
        Ok(self.meta.view(object! {
            "id": self.id,
            "name": self.name,
            "admin_state_up": self.admin_state_up,
            "status": "ACTIVE",
            "external_gateway_info": gateway,
            "routes": self.routes,
            "distributed": self.distributed,
            "ha": self.ha.is_some(),
            "availability_zone_hints": self.availability_zone_hints,
            "availability_zones": scheduling::zones(cx, self.id.0)?,
        }))
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        Ok(self.meta.policy_target(cx.caller))
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let mut router = Self {
            id: isospin_model::RouterId::random(),
            meta: Meta::requested(cx, body)?,
            name: body.get("name")?.unwrap_or_default(),
            admin_state_up: body.get("admin_state_up")?.unwrap_or(true),
            gateway: None,
            interfaces: Vec::new(),
            routes: Vec::new(),
            availability_zone_hints: body.get("availability_zone_hints")?.unwrap_or_default(),
            distributed: false,
            ha: None,
            snat_ports: Default::default(),
            conntrack_helpers: Vec::new(),
            enable_ndp_proxy: false,
        };
        kinds::choose(cx, &mut router, body)?;
        scheduling::check_zone_hints(cx, L3_AGENT, &router.availability_zone_hints)?;
        // Stored first, because its gateway port names it.
        cx.save(&mut router)?;
        gateway::set(cx, &mut router, body.some("external_gateway_info")?, "create_router")?;
        rest::apply_extensions(cx, body, None, &mut router)?;
        cx.save(&mut router)?;
        Ok(router)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        let before = self.clone();
        self.meta.apply(body)?;
        body.apply("name", &mut self.name)?;
        body.apply("admin_state_up", &mut self.admin_state_up)?;
        kinds::migrate(cx, &mut self, body, before.admin_state_up)?;
        if before.admin_state_up && !self.admin_state_up {
            floating_ips::mark_down(cx, self.id)?;
        }
        if let Some(info) = body.get("external_gateway_info")? {
            gateway::set(cx, &mut self, info, "update_router")?;
        }
        body.apply("routes", &mut self.routes)?;
        if body.has("routes") || body.has("external_gateway_info") {
            check_routes(cx, &self)?;
        }
        rest::apply_extensions(cx, body, Some(&before), &mut self)?;
        cx.save(&mut self)?;
        Ok(self)
    }

    fn delete(mut self, cx: &Context) -> Result<()> {
        if !self.interfaces.is_empty() {
            let ports: Vec<_> = self.interfaces.iter().map(ToString::to_string).collect();
            let refusal = format!("Router {} has ports still attached: {}", self.id, ports.join(", "));
            return Err(Error::conflict("RouterInUse", refusal));
        }
        gateway::set(cx, &mut self, None, "delete_router")?;
        Ok(cx.delete(&self)?)
    }
}

fn check_routes(cx: &Context, router: &Router) -> Result<()> {
    quotas::check_routes(cx, router)?;
    let attached = attachments(cx, router)?;
    let connected = prefixes::merge(attached.iter().map(|(_, subnet)| subnet.cidr));
    let own: BTreeSet<_> = attached.iter().map(|(ip, _)| ip.ip_address).collect();
    let mut seen = BTreeSet::new();
    for route in &router.routes {
        let HostRoute { destination, nexthop } = route;
        let reason = if !seen.insert(route) {
            "it is given twice"
        } else if destination.trunc() != *destination {
            "the destination has host bits set"
        } else if destination.addr().is_ipv4() != nexthop.is_ipv4() {
            "the destination and the nexthop are of different IP versions"
        } else if prefixes::overlapping(&connected, (*nexthop).into()).is_empty() {
            "the nexthop is not connected with router"
        } else if own.contains(nexthop) {
            "the nexthop is used by router"
        } else {
            continue;
        };
        return Err(Error::bad_request(
            "InvalidRoutes",
            format!("Invalid route to {destination} via {nexthop}: {reason}."),
        ));
    }
    Ok(())
}

pub(crate) fn add_routes(cx: &Context, id: &str, routes: &Value) -> Result<Router> {
    edit_routes(cx, id, routes, "add_extraroutes", |routes, given| {
        let mut present: BTreeSet<_> = routes.iter().copied().collect();
        routes.extend(given.into_iter().filter(|&route| present.insert(route)));
    })
}

pub(crate) fn remove_routes(cx: &Context, id: &str, routes: &Value) -> Result<Router> {
    edit_routes(cx, id, routes, "remove_extraroutes", |routes, given| {
        let removed = BTreeSet::from_iter(given);
        routes.retain(|route| !removed.contains(route));
    })
}

fn edit_routes(
    cx: &Context,
    id: &str,
    given: &Value,
    rule: &str,
    edit: fn(&mut Vec<HostRoute>, Vec<HostRoute>),
) -> Result<Router> {
    let given: Vec<HostRoute> =
        serde_json::from_value(Body::read("routes", ROUTES, given)?).map_err(Error::malformed)?;
    let mut router: Router = rest::fetch_to_change(cx, id, rule)?;
    edit(&mut router.routes, given);
    check_routes(cx, &router)?;
    cx.save(&mut router)?;
    Ok(router)
}

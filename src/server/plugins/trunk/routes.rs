//! The paths below `/trunks`, and what trunks add to ports.

use std::collections::BTreeMap;

use actix_web::http::Method;
use serde_json::json;

use super::{
    bindings,
    documents::{SubPort, Trunk},
    subports::{self, Requested},
};
use crate::{
    api::{Error, Reply, Request, Result},
    msgs::trunk::TrunkStatus,
    server::{
        framework::{
            Catalog, Context,
            policy::Who,
            rest::{self, Attribute, Extension, Kind, collection, entries},
        },
        records::{Port, TrunkRole},
    },
};

pub(super) const RULES: &[(&str, Who)] = &[
    ("get_subports", Who::ADMIN_OR_OWNER),
    ("add_subports", Who::ADMIN_OR_OWNER),
    ("remove_subports", Who::ADMIN_OR_OWNER),
];

pub(super) const PORTS: Extension<Port> = Extension {
    attributes: &[Attribute::new("trunk_details", Kind::Any)],
    view: |cx, port, view| {
        let Some(TrunkRole::Parent(trunk)) = port.trunk else { return Ok(()) };
        let subports = subports::of(cx, trunk)?;
        let ports = cx.get_readable::<Port>(subports.iter().map(|subport| subport.port_id))?;
        let macs = BTreeMap::from_iter(ports.iter().map(|port| (port.id, port.mac_address)));
        let mut details = Vec::new();
        for subport in subports {
            let mut detail = subport.view();
            detail.extend(entries! {"mac_address": macs.get(&subport.port_id)});
            details.push(detail);
        }
        view.extend(entries! {"trunk_details": json!({"trunk_id": trunk, "sub_ports": details})});
        Ok(())
    },
    ..Extension::EMPTY
};

pub(super) const PORTS_IN_USE: Extension<Port> = Extension {
    before_delete: |_, port| {
        let (kind, role, trunk) = match port.trunk {
            Some(TrunkRole::Parent(trunk)) => ("PortInUseAsTrunkParent", "the parent", trunk),
            Some(TrunkRole::SubPort(trunk)) => ("PortInUseAsSubPort", "a subport", trunk),
            None => return Ok(()),
        };
        Err(Error::conflict(kind, format!("Port {} is {role} of trunk {trunk}.", port.id)))
    },
    ..Extension::EMPTY
};

pub(super) fn add_routes(catalog: &mut Catalog) {
    catalog
        .tagged::<Trunk>("trunks")
        .route(Method::GET, "trunks/{}/get_subports", get_subports)
        .route(Method::PUT, "trunks/{}/add_subports", add_subports)
        .route(Method::PUT, "trunks/{}/remove_subports", remove_subports);
}

fn get_subports(cx: &Context, request: &Request) -> Result<Reply> {
    let trunk: Trunk = rest::fetch(cx, &request.params[0])?;
    rest::authorize(cx, "get_subports", &trunk)?;
    Ok(Reply::wrapped(200, "sub_ports", Vec::from_iter(subports::of(cx, trunk.id)?.iter().map(SubPort::view))))
}

fn add_subports(cx: &Context, request: &Request) -> Result<Reply> {
    change_subports(cx, request, "add_subports", |trunk, parent, requested| {
        if trunk.status == TrunkStatus::Error {
            let refusal = format!("Trunk {} is in ERROR; remove the subport that could not be bound.", trunk.id);
            return Err(Error::conflict("TrunkInErrorState", refusal));
        }
        let all_bound = subports::add(cx, trunk.id, parent, subports::additions(&requested)?)?;
        Ok(if all_bound { TrunkStatus::Down } else { TrunkStatus::Error })
    })
}

fn remove_subports(cx: &Context, request: &Request) -> Result<Reply> {
    change_subports(cx, request, "remove_subports", |trunk, _, requested| {
        subports::remove(cx, trunk.id, requested).map(|()| TrunkStatus::Down)
    })
}

/// `change` answers with the trunk's status until its agent reports.
fn change_subports(
    cx: &Context,
    request: &Request,
    rule: &str,
    change: impl FnOnce(&Trunk, &Port, Vec<Requested>) -> Result<TrunkStatus>,
) -> Result<Reply> {
    let id = rest::fetch::<Trunk>(cx, &request.params[0])?.id;
    let requested: Vec<Requested> = request.value("sub_ports", subports::LIST)?;
    let (_, parent) =
        bindings::lock(cx, id, requested.iter().map(|it| it.port_id))?.ok_or_else(|| rest::not_found::<Trunk>(id))?;
    let mut trunk: Trunk = collection::subject(cx, request, rule)?;
    trunk.check_enabled()?;
    if !requested.is_empty() {
        trunk.status = change(&trunk, &parent, requested)?;
        cx.touch(&mut trunk)?;
    }
    Ok(Reply::json(200, &rest::present(cx, &trunk)?))
}

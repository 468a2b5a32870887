//! Requests on the core resources beyond the five that every collection answers.

use ipnet::IpNet;

use super::{
    collection,
    exchange::{Reply, Request},
};
use crate::server::{
    Context, Error, Result,
    records::{AddressGroup, Record, SecurityGroup, SubnetPool},
    resources::{address_groups::ADDRESSES, security_groups, subnet_pools::PREFIXES},
    rest::{self, Body, Kind, Resource},
};

/// A project has its default group from the moment that someone looks.
pub(super) fn list_security_groups(cx: &Context, request: &Request) -> Result<Reply> {
    let query = request.list_query(cx, SecurityGroup::ATTRIBUTES)?;
    let named = query.values("project_id").and_then(<[_]>::first).filter(|id| cx.caller.is_admin() && id.len() <= 255);
    security_groups::ensure_default(cx, named.unwrap_or(&cx.caller.project_id))?;
    collection::list::<SecurityGroup>(cx, request)
}

/// Neutron answers 404, not 403, to a project that the group is only shared with.
pub(super) fn update_address_group(cx: &Context, request: &Request) -> Result<Reply> {
    let hide =
        |error: Error| if error.status == 403 { rest::not_found::<AddressGroup>(&request.params[0]) } else { error };
    collection::update::<AddressGroup>(cx, request).map_err(hide)
}

pub(super) fn add_addresses(cx: &Context, request: &Request) -> Result<Reply> {
    let group: AddressGroup = subject(cx, request, "add_addresses")?;
    collection::member(cx, request, 200, &group.add_addresses(cx, prefixes(request, "addresses", ADDRESSES)?)?)
}

pub(super) fn remove_addresses(cx: &Context, request: &Request) -> Result<Reply> {
    let group: AddressGroup = subject(cx, request, "remove_addresses")?;
    collection::member(cx, request, 200, &group.remove_addresses(cx, prefixes(request, "addresses", ADDRESSES)?)?)
}

pub(super) fn add_prefixes(cx: &Context, request: &Request) -> Result<Reply> {
    let pool: SubnetPool = subject(cx, request, "add_prefixes")?;
    Ok(Reply::wrapped(200, "prefixes", pool.add_prefixes(cx, prefixes(request, "prefixes", PREFIXES)?)?.prefixes))
}

pub(super) fn remove_prefixes(cx: &Context, request: &Request) -> Result<Reply> {
    let pool: SubnetPool = subject(cx, request, "remove_prefixes")?;
    Ok(Reply::wrapped(200, "prefixes", pool.remove_prefixes(cx, prefixes(request, "prefixes", PREFIXES)?)?.prefixes))
}

/// The resource in the path, if the caller may change it.
fn subject<R: Resource + Record>(cx: &Context, request: &Request, action: &str) -> Result<R> {
    let item: R = rest::fetch_to_change(cx, &request.params[0], R::POLICY.update, action)?;
    request.check_revision(item.meta().revision_number)?;
    Ok(item)
}

fn prefixes(request: &Request, key: &str, kind: Kind) -> Result<Vec<IpNet>> {
    serde_json::from_value(Body::read(key, kind, request.unwrapped(key)?)?).map_err(Error::malformed)
}

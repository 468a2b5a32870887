//! What L2 agents are told: versioned objects, and the older casts that agents without a cache go by.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::Segment;
use isospin_store::Change;

use super::{cast, cast_for};
use crate::{
    msgs::{Target, l2, resources::Event, topics},
    server::{
        Context, Result,
        objects::{self, Versioned},
        records::{AddressGroup, Network, Port, QosPolicy, Record, SecurityGroup, SecurityGroupRule, Subnet},
        rest::Resource,
    },
};

pub(super) fn record(cx: &Context, ports: &[Change<Port>]) -> Result<()> {
    let (networks, rules) = (cx.changes::<Network>()?, cx.changes::<SecurityGroupRule>()?);
    let mut groups = cx.changes::<SecurityGroup>()?;
    // A rule's change raises its group's revision too, and must not cost a push of all the other rules.
    groups.retain(|Change { before, after }| match (before, after) {
        (Some(before), Some(after)) => before.stateful != after.stateful || before.name != after.name,
        _ => true,
    });

    // What a port depends on goes out before it.
    push(cx, &networks)?;
    push(cx, &cx.changes::<Subnet>()?)?;
    push(cx, &cx.changes::<QosPolicy>()?)?;
    push(cx, &cx.changes::<AddressGroup>()?)?;
    push(cx, &groups)?;
    push(cx, &rules)?;
    push(cx, ports)?;
    deletions_ahead(cx, ports)?;

    networks.iter().try_for_each(|change| network_changed(cx, change))?;
    ports.iter().try_for_each(|change| port_changed(cx, change))?;
    groups_changed(cx, &rules, ports)
}

fn push<T: Versioned + Record>(cx: &Context, changes: &[Change<T>]) -> Result<()> {
    let revision = |record: &Option<T>| record.as_ref().map(|record| record.meta().revision_number);
    let revised = changes.iter().filter(|change| revision(&change.before) != revision(&change.after));
    push_by_project(cx, Event::Updated, revised.filter_map(|change| change.after.as_ref()))?;
    let deleted = changes.iter().filter(|change| change.after.is_none());
    push_by_project(cx, Event::Deleted, deleted.filter_map(|change| change.before.as_ref()))
}

fn push_by_project<'a, T: Versioned + Record + 'a>(
    cx: &Context,
    event: Event,
    records: impl Iterator<Item = &'a T>,
) -> Result<()> {
    let mut projects = BTreeMap::<&str, Vec<&T>>::new();
    for record in records {
        projects.entry(&record.meta().project_id).or_default().push(record);
    }
    projects.iter().try_for_each(|(project, records)| objects::push_for(cx, project, event, records))
}

/// Another project may take a deleted port's address at once, and must not pass for a member of that port's groups while
/// the deletion waits behind a backlog. So it goes through the common queue as well.
fn deletions_ahead(cx: &Context, ports: &[Change<Port>]) -> Result<()> {
    let mut deleted = Vec::new();
    for port in ports.iter().filter(|change| change.after.is_none()).filter_map(|change| change.before.as_ref()) {
        if !port.security_groups.is_empty()
            && cx.original::<Network>(port.network_id)?.is_some_and(|network| !network.meta.grants.is_empty())
        {
            deleted.push(port);
        }
    }
    if deleted.is_empty() { Ok(()) } else { objects::push(cx, Event::Deleted, &deleted) }
}

fn network_changed(cx: &Context, change: &Change<Network>) -> Result<()> {
    let relevant = |it: &Network| (it.mtu, it.admin_state_up, it.qos_policy_id, it.segments.clone());
    match (&change.before, &change.after) {
        (Some(before), None) => cast_for(
            cx,
            &before.meta.project_id,
            Target::fanout(topics::NETWORK_DELETE),
            &l2::NetworkDelete { network_id: before.id },
        ),
        (Some(before), Some(after)) if relevant(before) != relevant(after) => {
            let update = l2::NetworkUpdate { network: after.view(cx)?.into() };
            cast_for(cx, &after.meta.project_id, Target::fanout(topics::NETWORK_UPDATE), &update)
        }
        _ => Ok(()),
    }
}

fn port_changed(cx: &Context, change: &Change<Port>) -> Result<()> {
    let Some(before) = &change.before else { return Ok(()) };
    let project = &before.meta.project_id;
    let Some(after) = &change.after else {
        return cast_for(cx, project, Target::fanout(topics::PORT_DELETE), &l2::PortDelete { port_id: before.id });
    };
    let host = &after.binding().host;
    if before.bindings[1..].iter().any(|inactive| inactive.host == *host) {
        let (port_id, network_id) = (after.id, after.network_id);
        let left = l2::BindingDeactivate { port_id, network_id, host: before.binding().host.clone() };
        cast_for(cx, project, Target::fanout(topics::BINDING_DEACTIVATE), &left)?;
        let arrived = l2::BindingActivate { port_id, host: host.clone() };
        cast_for(cx, project, Target::fanout(topics::BINDING_ACTIVATE), &arrived)?;
    }
    let same_wiring = before.binding() == after.binding()
        && addresses(before) == addresses(after)
        && (before.admin_state_up, before.port_security_enabled, before.qos_policy_id, &before.security_groups)
            == (after.admin_state_up, after.port_security_enabled, after.qos_policy_id, &after.security_groups);
    let segment = after.binding().segment();
    if same_wiring || segment.is_none() {
        return Ok(());
    }
    let update = l2::PortUpdate {
        port: after.view(cx)?.into(),
        network_type: segment.map(Segment::network_type),
        segmentation_id: segment.and_then(Segment::segmentation_id),
        physical_network: segment.and_then(Segment::physical_network).map(str::to_owned),
    };
    cast_for(cx, project, Target::fanout(topics::PORT_UPDATE), &update)
}

fn addresses(port: &Port) -> impl PartialEq {
    (port.mac_address, &port.fixed_ips, &port.allowed_address_pairs)
}

fn groups_changed(cx: &Context, rules: &[Change<SecurityGroupRule>], ports: &[Change<Port>]) -> Result<()> {
    let target = || Target::fanout(topics::SECURITY_GROUP_UPDATE);
    let rules = rules.iter().flat_map(|change| change.before.iter().chain(&change.after));
    let mut with_new_rules: BTreeSet<_> = rules.map(|rule| rule.security_group_id).collect();
    for group in cx.changes::<AddressGroup>()?.iter().filter_map(|change| change.before.as_ref()) {
        let users = cx.find::<SecurityGroupRule>("remote_address_group_id", group.id)?;
        with_new_rules.extend(users.iter().map(|rule| rule.security_group_id));
    }
    if !with_new_rules.is_empty() {
        cast(cx, target(), &l2::SecurityGroupsRuleUpdated { security_groups: with_new_rules.into_iter().collect() })?;
    }

    let mut with_new_members = BTreeSet::new();
    for change in ports {
        match (&change.before, &change.after) {
            (Some(before), Some(after)) if addresses(before) == addresses(after) => {
                with_new_members.extend(&before.security_groups ^ &after.security_groups);
            }
            (before, after) => with_new_members.extend(before.iter().chain(after).flat_map(|it| &it.security_groups)),
        }
    }
    if with_new_members.is_empty() {
        return Ok(());
    }
    cast(cx, target(), &l2::SecurityGroupsMemberUpdated { security_groups: with_new_members.into_iter().collect() })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use isospin_store::Store;
    use serde_json::json;

    use super::*;
    use crate::{
        server::{
            Caller, KINDS, Server,
            notify::{BUS_QUEUE, queue_name},
            rest,
        },
        settings::Settings,
    };

    #[test]
    fn a_deletion_on_a_shared_network_does_not_wait_for_its_projects_queue() -> anyhow::Result<()> {
        let directory = tempfile::tempdir()?;
        let text =
            format!("[DEFAULT]\nstate_path = {}\n[ml2_type_vxlan]\nvni_ranges = 1:9", directory.path().display());
        let settings = Settings::for_tests(&text);
        let server = Server::new(Store::open(settings.database.connection.expose(), 1, KINDS)?, Arc::new(settings));
        let caller = Caller { project_id: "red".to_owned(), ..Caller::system() };
        for shared in [false, true] {
            let port: Port = server.write(&caller, |cx| {
                let network: Network = rest::create(cx, &json!({"shared": shared}))?;
                rest::create(cx, &json!({"network_id": network.id}))
            })?;
            server.write(&caller, |cx| rest::delete::<Port>(cx, port.id))?;
            let is_in_queue_of = |project| {
                let rows = server.store.read(|tx| tx.outbox_peek(&queue_name(BUS_QUEUE, project), 100)).unwrap();
                let words = ["neutron-vo-Port-", "\"deleted\"", &port.id.to_string()];
                rows.iter().any(|row| words.iter().all(|&word| row.payload.contains(word)))
            };
            assert_eq!((is_in_queue_of("red"), is_in_queue_of("")), (true, shared));
        }
        Ok(())
    }
}

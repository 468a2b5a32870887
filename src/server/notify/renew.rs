//! What to say in place of a notification that the broker refused some time ago.
//!
//! Newer ones have gone out since, and the other listeners of a fanout have had this one already. So only what is true
//! now may be repeated.

use std::{collections::BTreeSet, net::IpAddr};

use isospin_model::{Mac, NetworkId};
use serde::Serialize;
use serde_json::{
    Map, Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{
    msgs::{
        Method, Notification, Target,
        agent::{AgentUpdated, ReportAgentResourceVersions},
        dhcp::NetworkDeleteEnd,
        dvr::DvrMacAddressUpdate,
        l2::{
            AddFdbEntries, FdbEntry, NetworkDelete, NetworkUpdate, PortDelete, PortUpdate, RemoveFdbEntries,
            SecurityGroupsMemberUpdated, SecurityGroupsRuleUpdated, TunnelDelete, TunnelUpdate, UpdateFdbEntries,
        },
        l3::{AddArpEntry, DelArpEntry, RouterDeleted},
        objects::id_of,
        resources::{BulkPull, Event, Push},
    },
    server::{Context, Error, Result, l3::neighbours, ml2, rpc},
};

pub(super) enum Renewal {
    /// The same method, with these arguments.
    Cast(Box<RawValue>),
    /// Nothing of it is true any more.
    Obsolete,
    /// It cannot be told again, so its agents must pull everything.
    Pull,
}

pub(super) fn renew(cx: &Context, old: &Notification) -> Result<Renewal> {
    let unchanged = |holds: bool| if holds { Renewal::Cast(old.args.clone()) } else { Renewal::Obsolete };
    Ok(match old.method.as_str() {
        Push::NAME => match read::<Push>(old)? {
            Push { event_type: Event::Deleted, .. } => unchanged(true),
            push => present_objects(cx, push)?,
        },
        AddFdbEntries::NAME | RemoveFdbEntries::NAME => {
            let (mut fdb_entries, mut any) = (read::<AddFdbEntries>(old)?.fdb_entries, false);
            for (&network, fdb) in &mut fdb_entries {
                let table = Table::of(cx, network)?;
                let holds = if old.method == AddFdbEntries::NAME { Table::has } else { Table::may_remove };
                for (&endpoint, entries) in &mut fdb.ports {
                    entries.retain(|&entry| holds(&table, endpoint, entry));
                }
                fdb.ports.retain(|_, entries| !entries.is_empty());
                any |= !fdb.ports.is_empty();
            }
            cast_if(any, &AddFdbEntries { fdb_entries })?
        }
        UpdateFdbEntries::NAME => {
            let (mut update, mut any) = (read::<UpdateFdbEntries>(old)?, false);
            for (&network, changes) in &mut update.fdb_entries.chg_ip {
                let table = Table::of(cx, network)?;
                for (&endpoint, change) in changes {
                    change.before.retain(|entry| !table.addresses.contains(&entry.1));
                    change.after.retain(|&entry| table.has(endpoint, entry));
                    any |= !(change.before.is_empty() && change.after.is_empty());
                }
            }
            cast_if(any, &update)?
        }
        TunnelUpdate::NAME | TunnelDelete::NAME => {
            let TunnelUpdate { tunnel_ip, tunnel_type } = read(old)?;
            unchanged(ml2::is_endpoint(cx, tunnel_type, tunnel_ip)? == (old.method == TunnelUpdate::NAME))
        }
        DvrMacAddressUpdate::NAME => cast_if(true, &rpc::dvr::present_macs(cx)?)?,
        AddArpEntry::NAME | DelArpEntry::NAME => {
            let entry = read::<AddArpEntry>(old)?.payload.arp_table;
            let macs = neighbours::macs_at(cx, entry.subnet_id, entry.ip_address)?;
            // A stock agent removes an address's entry whatever MAC it is told.
            unchanged(if old.method == AddArpEntry::NAME { macs.contains(&entry.mac_address) } else { macs.is_empty() })
        }
        // Servers share the versions through the database.
        ReportAgentResourceVersions::NAME => Renewal::Obsolete,
        // A deletion is final. Sent to one host, this one means only that the network has moved.
        NetworkDeleteEnd::NAME if matches!(old.target, Target::Fanout { .. }) => unchanged(true),
        NetworkDelete::NAME | PortDelete::NAME | RouterDeleted::NAME => unchanged(true),
        // On these an agent asks the server.
        AgentUpdated::NAME
        | NetworkUpdate::NAME
        | PortUpdate::NAME
        | SecurityGroupsRuleUpdated::NAME
        | SecurityGroupsMemberUpdated::NAME => unchanged(true),
        _ => Renewal::Pull,
    })
}

fn read<M: Method>(old: &Notification) -> Result<M> {
    serde_json::from_str(old.args.get()).map_err(Error::internal)
}

fn cast_if(has_news: bool, args: &impl Serialize) -> Result<Renewal> {
    Ok(if has_news { Renewal::Cast(to_raw_value(args).map_err(Error::internal)?) } else { Renewal::Obsolete })
}

/// The objects as they are now, without those that have been deleted.
fn present_objects(cx: &Context, Push { resource_list, event_type }: Push) -> Result<Renewal> {
    let Some(first) = resource_list.first() else { return Ok(Renewal::Obsolete) };
    let first: Value = serde_json::from_str(first.get()).map_err(Error::internal)?;
    let ids: Vec<_> = resource_list.iter().filter_map(|primitive| id_of(primitive).ok()).collect();
    let pull = BulkPull {
        resource_type: first["versioned_object.name"].as_str().unwrap_or_default().to_owned(),
        version: first["versioned_object.version"].as_str().and_then(|version| version.parse().ok()),
        filter_kwargs: Some(Map::from_iter([("id".to_owned(), json!(ids))])),
    };
    let resource_list = rpc::resources::bulk_pull(cx, &pull)?;
    cast_if(!resource_list.is_empty(), &Push { resource_list, event_type })
}

/// A network's forwarding entries, as they are until the transaction ends.
struct Table {
    entries: BTreeSet<(IpAddr, FdbEntry)>,
    macs: BTreeSet<Mac>,
    addresses: BTreeSet<IpAddr>,
}

impl Table {
    fn of(cx: &Context, network: NetworkId) -> Result<Self> {
        let entries = ml2::forwarding_entries(cx, network)?;
        let (macs, addresses) = entries.iter().map(|&(_, FdbEntry(mac, address))| (mac, address)).unzip();
        Ok(Self { entries, macs, addresses })
    }

    fn has(&self, endpoint: IpAddr, entry: FdbEntry) -> bool {
        self.entries.contains(&(endpoint, entry))
    }

    /// A stock agent removes by MAC and by address, whichever endpoint they have moved to.
    fn may_remove(&self, endpoint: IpAddr, entry: FdbEntry) -> bool {
        if entry == FdbEntry::FLOOD {
            return !self.has(endpoint, entry);
        }
        !self.macs.contains(&entry.0) && !self.addresses.contains(&entry.1)
    }
}

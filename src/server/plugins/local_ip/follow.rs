//! Keeps local IPs and their associations true to their ports, and tells agents.

use std::net::IpAddr;

use isospin_store::Mark;

use super::documents::{Association, LocalIp};
use crate::{
    api::{Error, Result},
    msgs::resources::Event,
    server::{
        framework::{Context, objects},
        records::Port,
    },
};

pub(super) fn follow_ports(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Port>(since)? {
        let Some(before) = change.before else { continue };
        let kept = change.after.map(|port| port.fixed_ips).unwrap_or_default();
        let is_lost = |address: IpAddr| kept.iter().all(|ip| ip.ip_address != address);
        if !before.fixed_ips.iter().any(|ip| is_lost(ip.ip_address)) {
            continue;
        }
        // The address's next owner would not get what is sent to it.
        let local_ips = cx.find(LocalIp::BY_LOCAL_PORT_ID, before.id)?;
        if let Some(LocalIp { id, local_ip_address, .. }) = local_ips.iter().find(|it| is_lost(it.local_ip_address)) {
            let refusal = format!("Port {} holds {local_ip_address} for local IP {id}.", before.id);
            return Err(Error::conflict("ServicePortInUse", refusal));
        }
        for association in cx.find(Association::BY_FIXED_PORT_ID, before.id)? {
            if is_lost(association.fixed_ip) {
                cx.delete(&association)?;
            }
        }
    }
    for change in cx.changes_since::<Association>(since)? {
        let event = if change.after.is_some() { Event::Created } else { Event::Deleted };
        let Some(association) = change.after.or(change.before) else { continue };
        objects::push_for(cx, &association.local_ip(cx)?.meta.project_id, event, &[&association])?;
    }
    Ok(())
}

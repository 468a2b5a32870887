//! Keeps forwardings true to the ports that they lead to.

use isospin_store::Mark;

use super::forwardings;
use crate::{
    api::Result,
    server::{
        framework::Context,
        records::{Port, PortForwarding},
    },
};

/// Deletes the forwardings to an address that its port has lost.
pub(super) fn follow_ports(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Port>(since)? {
        let Some(before) = change.before else { continue };
        // Nothing is forwarded to the port of a router or of a floating IP.
        if before.belongs_to_l3() || change.after.as_ref().is_some_and(|after| after.fixed_ips == before.fixed_ips) {
            continue;
        }
        let kept = change.after.map(|port| port.fixed_ips).unwrap_or_default();
        let is_lost = |address| kept.iter().all(|ip| ip.ip_address != address);
        for forwarding in cx.find(PortForwarding::BY_INTERNAL_PORT_ID, before.id)? {
            if is_lost(forwarding.target.address)
                && let Some(floating_ip) = cx.lock(forwarding.floatingip_id)?
            {
                forwardings::delete(cx, floating_ip, &forwarding)?;
            }
        }
    }
    Ok(())
}

//! A port whose row is in OVSDB while its device is missing.
//!
//! Unless os-vif creates the tap, a live migration's target has none until QEMU starts there, and Nova starts QEMU
//! only when it has heard that the port is up.

use anyhow::Result;

use super::Pass;
use crate::{
    actors::{
        cache::{DeviceStatus, Lookup},
        switch::network::Readiness,
    },
    msgs::objects::Placement,
};

impl Pass<'_> {
    /// Reports the port down. If a guest is migrating here, brings its network to the host and reports it up.
    pub(super) async fn await_device(&self, error: &str) -> Result<()> {
        let &Self { port, device, switch, ovsdb, .. } = self;
        let arrival = match switch.cache.port(port.id) {
            Lookup::Confirmed(known) if known.port.admin_state_up => match known.placement {
                Placement::Arriving(segment) => Some((known.port.network_id, segment)),
                _ => None,
            },
            _ => None,
        };
        let Some((network, segment)) = arrival else {
            switch.cache.report(port.id, DeviceStatus::Down);
            self.without_device(error);
            return Ok(());
        };
        port.disconnect(switch);
        switch.takeover.decided(port.owner());
        self.wait(format_args!("device {}, which comes with the guest that is migrating here", device.name));
        if device.ancillary.is_none() {
            let membership = switch.networks.join(switch, ovsdb, network, &segment)?;
            let mut readiness = membership.network.readiness.subscribe();
            drop(port.membership.replace(Some(membership)));
            readiness.wait_for(|now| *now == Readiness::Ready).await?;
        }
        switch.cache.report(port.id, DeviceStatus::Up);
        port.reported_up.set(true);
        Ok(())
    }
}

//! How a namespace's devices come and go.

use std::fs;

use anyhow::Result;
use isospin_ovs::Ovsdb;
use tracing::info;

use super::Namespace;
use crate::{
    actors::namespace::plug,
    host::{files, netlink::Netlink, offload},
    plan::namespace::{Device, Found, Layout, Link, LinkKind, bridge_side},
};

impl Namespace {
    /// Returns the devices that it had not seen before.
    pub(super) async fn tune(&mut self, layout: &Layout, found: &Found) -> Result<Vec<Link>> {
        let links: Vec<_> = layout.devices.iter().filter_map(|device| found.links.get(&device.name)).collect();
        for link in links.iter().filter(|link| self.fills_checksums && !self.tuned.contains(&link.index)) {
            offload::fill_checksums(&self.netns, &link.name).await?;
        }
        let earlier = std::mem::replace(&mut self.tuned, links.iter().map(|link| link.index).collect());
        Ok(links.into_iter().filter(|link| !earlier.contains(&link.index)).cloned().collect())
    }

    pub(super) async fn remove_strays(&mut self, netlink: &Netlink, layout: &Layout, found: &Found) -> Result<()> {
        let mut ports = Vec::new();
        let mut links = Vec::new();
        for link in layout.stale_devices(found) {
            ports.push(bridge_side(&link.name, link.kind));
            links.push(link);
            // Its addresses may already be another host's, and must fall silent even if the switch is away.
            for address in &link.addresses {
                netlink.delete_address(link, *address).await?;
            }
        }
        let Some(ovsdb) = self.local.ovsdb.current() else { return Ok(()) };
        if self.may_have_strays {
            let is_wanted = |name: &str| layout.devices.iter().any(|device| device.bridge_side() == name);
            let marked = plug::marks(&ovsdb).into_iter().filter(|(namespace, _)| namespace == self.netns.name());
            ports.extend(marked.map(|(_, name)| name).filter(|name| !is_wanted(name)));
        }
        plug::remove(&ovsdb, &ports).await?;
        self.may_have_strays = false;
        for link in links {
            info!(device = link.name, "unplugged a device");
            netlink.delete_link(link).await?;
        }
        Ok(())
    }

    /// Returns what the device still waits for. `inside` is what the namespace has by its name.
    pub(super) async fn plug(
        &mut self,
        netlink: &Netlink,
        device: &Device,
        inside: Option<&Link>,
    ) -> Result<Option<String>> {
        let local = self.local.clone();
        let bridge = &local.settings.ovs.integration_bridge;
        let Some(ovsdb) = local.ovsdb.current() else { return Ok(inside.is_none().then(|| "ovsdb-server".to_owned())) };
        if ovsdb.read(|replica| replica.bridges.named(bridge).is_none()) {
            return Ok(Some(format!("bridge {bridge}, which the OVS agent makes")));
        }

        // The row is read first: a device that the switch has reported exists by the time that it is looked for.
        let (name, row) = (device.bridge_side(), plug::row(&ovsdb, device));
        let outside = local.netlink.link(&name).await?;
        let is_dead = match device.kind {
            LinkKind::Veth => inside.is_none() || outside.is_none(),
            LinkKind::Internal => {
                let was_made = row.as_ref().is_some_and(|row| row.tried) && !self.ordered.contains(&name);
                was_made && inside.is_none() && outside.is_none()
            }
        };
        if row.as_ref().is_some_and(|row| is_dead || !row.fits) {
            plug::remove(&ovsdb, std::slice::from_ref(&name)).await?;
        }
        if device.kind == LinkKind::Veth {
            self.make_veth(netlink, device, inside, outside.as_ref()).await?;
        }
        plug::add(&ovsdb, bridge, self.netns.name(), device).await?;
        match device.kind {
            LinkKind::Veth => Ok(None),
            LinkKind::Internal => self.take_delivery(netlink, &ovsdb, device, inside, outside.as_ref()).await,
        }
    }

    async fn make_veth(
        &self,
        netlink: &Netlink,
        device: &Device,
        inside: Option<&Link>,
        outside: Option<&Link>,
    ) -> Result<()> {
        let (host, name) = (&self.local.netlink, device.bridge_side());
        if inside.is_none() || outside.is_none() {
            for (netlink, half) in [(netlink, inside), (host, outside)] {
                if let Some(half) = half {
                    netlink.delete_link(half).await?;
                }
            }
            host.add_switch_veth(&name, &device.name, &self.netns, device.mtu).await?;
            // The userspace datapath leaves the host's own stack listening on the device too.
            let paths = [("ipv6", "disable_ipv6"), ("ipv4", "arp_ignore")]
                .map(|(family, parameter)| format!("/proc/sys/net/{family}/conf/{name}/{parameter}"));
            files::blocking(move || Ok(paths.map(|path| fs::write(path, "1").ok()))).await?;
            info!(device = device.name, port = %device.port, "plugged a device");
            return Ok(());
        }
        match outside.filter(|link| !link.up || device.mtu.is_some_and(|mtu| mtu != link.mtu)) {
            Some(link) => host.raise(link, None, device.mtu).await,
            None => Ok(()),
        }
    }

    /// Moves in an internal port that the switch has made. With the userspace datapath it makes a new one each time
    /// that it starts, and the one inside is then dead.
    async fn take_delivery(
        &mut self,
        netlink: &Netlink,
        ovsdb: &Ovsdb,
        device: &Device,
        inside: Option<&Link>,
        outside: Option<&Link>,
    ) -> Result<Option<String>> {
        let name = &device.name;
        let row = plug::row(ovsdb, device).filter(|row| row.tried);
        match (outside.filter(|_| row.is_some()), inside) {
            (Some(new), old) => {
                if let Some(old) = old {
                    netlink.delete_link(old).await?;
                }
                self.local.netlink.move_link(new, &self.netns).await?;
                info!(device = name, port = %device.port, "plugged a device");
            }
            (None, Some(_)) => {}
            (None, None) => {
                self.ordered.insert(name.clone());
                let why = row.and_then(|row| row.error).map(|error| format!(": {error}")).unwrap_or_default();
                return Ok(Some(format!("ovs-vswitchd to create {name}{why}")));
            }
        }
        self.ordered.remove(name);
        Ok(None)
    }
}

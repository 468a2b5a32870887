//! What the scenarios on a host need of a system, be it Neutron's kind or OVN.

mod neutron;
mod ovn;

use std::time::{Duration, Instant};

use anyhow::Result;
use isospin_lab::{Guest, Host, Lab, Mac, Process, Resource};
pub(crate) use neutron::{Neutron, wait_status};
pub(crate) use ovn::Ovn;

use crate::{
    usage::Usage,
    veth::{Veth, Vif, new_mac},
};

/// Two nodes and one network, 10.0.0.0/16, whose ports are in a group that admits its own members.
pub(crate) trait Cloud {
    fn lab(&self) -> &Lab;

    /// Creates a port for each MAC, in the group and meant for `node`.
    fn create_ports(&self, node: &Host, macs: &[Mac]) -> Result<Vec<Resource>>;

    /// The seconds from `start` until the system calls all the ports up, or all down.
    fn wait(&self, start: Instant, ports: &[&Resource], up: bool) -> Result<f64>;

    /// Adds members to the group that are on another network, and on no node.
    fn add_distant_members(&self, count: usize) -> Result<()>;

    /// Puts a port in the group, or takes it out. It may send either way.
    fn set_membership(&self, port: &Resource, member: bool) -> Result<()>;

    /// What programs the node's switch.
    fn agent(&self, node: &Host) -> Process;

    /// Every process of the system, without switches, broker or SQL database.
    fn control_plane(&self) -> Vec<Process>;

    /// The longest pause that the system makes in the middle of its work.
    fn longest_pause(&self) -> Duration;

    /// Waits until it has nothing left to do.
    fn settle(&self) -> Result<()> {
        Usage::of(self.control_plane())?.settle(self.longest_pause())
    }

    /// Ports with their devices, not plugged in.
    fn vifs(&self, node: &Host, count: usize) -> Result<Vec<Vif>> {
        let veths = Veth::make(self.lab(), node, count)?;
        let ports = self.create_ports(node, &Vec::from_iter(veths.iter().map(|veth| veth.mac)))?;
        Ok(veths.into_iter().zip(ports).map(|(veth, port)| Vif { veth, port }).collect())
    }

    fn wait_vifs(&self, start: Instant, vifs: &[Vif], up: bool) -> Result<f64> {
        self.wait(start, &Vec::from_iter(vifs.iter().map(|vif| &vif.port)), up)
    }

    /// A guest with an address, which is up.
    fn boot(&self, node: &Host) -> Result<Guest> {
        let port = self.create_ports(node, &[new_mac()])?.remove(0);
        let guest = Guest::new(node, &port, 1400)?;
        guest.plug()?;
        guest.add_address(&format!("{}/16", guest.ip()))?;
        self.wait(Instant::now(), &[&port], true)?;
        Ok(guest)
    }
}

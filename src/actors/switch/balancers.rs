//! The external load balancers as a whole: asks the mesh for a tunnel to each, and keeps the group over them.
//!
//! The switch itself leaves out a balancer that BFD has lost, so that needs no agent.

use std::{collections::BTreeMap, convert::Infallible, net::IpAddr, rc::Rc};

use anyhow::Result;
use isospin_model::TunnelType;
use isospin_ovs::OfPort;
use isospin_supervision::{Child, Life};

use super::{Switch, change_of, mesh::Mesh, until_changed};
use crate::plan::flows::{Owner, balanced};

pub(crate) fn child(switch: &Rc<Switch>) -> Option<Child> {
    let mesh = switch.mesh.clone().filter(|mesh| !mesh.setup.balancers.is_empty())?;
    Some(switch.actor("balancers", async move |switch, _, life| run(switch, &mesh, life).await))
}

async fn run(switch: &Rc<Switch>, mesh: &Rc<Mesh>, life: &Life) -> Result<Infallible> {
    switch.takeover.started(Owner::Balancers);
    let mut ports = mesh.ports.subscribe();
    let endpoints = mesh.setup.balancers.iter().map(|&address| (TunnelType::Vxlan, address));
    mesh.need(switch, Owner::Balancers, endpoints.collect());
    loop {
        until_changed(wire(switch, mesh, life), change_of(Some(&mut ports))).await?;
    }
}

async fn wire(switch: &Switch, mesh: &Mesh, life: &Life) -> Result<()> {
    if !mesh.serves(Owner::Balancers) {
        life.waiting("the tunnels");
        return Ok(());
    }
    let tunnels = tunnels(mesh);
    let fields = switch.settings.ovs.to_idc_lb_hash_fields.iter().copied().collect();
    mesh.bridge.set_group(balanced::group(fields, &tunnels));
    mesh.bridge.set(Owner::Balancers, balanced::shared(&tunnels));
    switch.takeover.decided(Owner::Balancers);
    life.ready();
    life.note(format_args!("{} in group {}", tunnels.len(), balanced::GROUP));
    mesh.bridge.confirmed(Owner::Balancers).await
}

/// The port of each balancer's tunnel, where the switch could open it.
fn tunnels(mesh: &Mesh) -> BTreeMap<IpAddr, OfPort> {
    let ports = mesh.ports.borrow();
    let port = |&address: &IpAddr| Some((address, *ports.get(&(TunnelType::Vxlan, address))?.as_ref().ok()?));
    mesh.setup.balancers.iter().filter_map(port).collect()
}

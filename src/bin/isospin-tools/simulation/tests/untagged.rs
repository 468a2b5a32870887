//! An agent that ends between writing a port's flows and tagging it, so that no row records the local VLAN.

use std::time::Duration;

use tokio::time::sleep;

use crate::simulation::{
    clock::simulate,
    host::{self, tap},
    objects::{Number, Port},
    oracle::HERE,
    steps::Step,
    world::{LOCAL_IP, PEERS, World},
};

fn create(number: Number, network: Number, host: Number) -> Step {
    let port = Port { network, host, enabled: true, groups: None, address: 0, active: host != HERE, revision: 0 };
    Step::CreatePort(number, port)
}

/// Says whether the first agent left the port with flows and no local VLAN in its row.
async fn end_agent_and_plug_another_network(after: Duration, first: Number, second: Number) -> bool {
    let text = format!("[ovs]\nlocal_ip = {LOCAL_IP}\n[agent]\ntunnel_types = vxlan\n");
    let mut world = World::new(&host::settings(HERE, &text).unwrap(), false);
    world.sends_every_frame.set(true);
    for step in [create(3, 1, PEERS[0]), create(4, 2, PEERS[0]), create(first, 1, HERE), Step::StartAgent] {
        world.take(step).await.unwrap();
    }
    world.come_to_rest(Duration::from_secs(3)).await.unwrap();

    let flows_without_port = world.host.switch.flows().len();
    world.take(Step::Plug(first)).await.unwrap();
    sleep(after).await;
    world.take(Step::EndAgent { gently: false }).await.unwrap();
    let tag = world.host.switch.rows().ports.named(&tap(first)).unwrap().tag;
    let is_unrecorded = tag != Some(1) && world.host.switch.flows().len() > flows_without_port;

    for step in [create(second, 2, HERE), Step::Plug(second), Step::StartAgent] {
        world.take(step).await.unwrap();
    }
    world.come_to_rest(Duration::from_secs(3)).await.unwrap();
    is_unrecorded
}

#[test]
fn the_next_network_with_that_vlan_never_meets_the_ports_old_flows() {
    let mut unrecorded = 0;
    for milliseconds in (0..80).step_by(4) {
        for (first, second) in [(1, 2), (2, 1)] {
            let history =
                async || end_agent_and_plug_another_network(Duration::from_millis(milliseconds), first, second).await;
            unrecorded += u32::from(simulate(milliseconds, history));
        }
    }
    assert!(unrecorded > 0);
}

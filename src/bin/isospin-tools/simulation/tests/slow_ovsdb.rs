//! An ovs-vswitchd that answers the agent before ovsdb-server has told what became of the database.

use std::time::Duration;

use isospin_ovs::memory::{Condition, Daemon};
use tokio::time::sleep;

use crate::simulation::{
    clock::simulate,
    host::{self, tap},
    objects::{Number, Port},
    oracle::HERE,
    steps::Step,
    world::{LOCAL_IP, World},
};

const SETTLED: Duration = Duration::from_secs(10);

/// A host at rest, with a guest on each of these networks. They are numbered from 1, in Open vSwitch too.
async fn host_with(networks: &[Number]) -> World {
    let text = format!("[ovs]\nlocal_ip = {LOCAL_IP}\n[agent]\ntunnel_types = vxlan\n");
    let mut world = World::new(&host::settings(HERE, &text).unwrap(), false);
    world.sends_every_frame.set(true);
    for (number, &network) in (1..).zip(networks) {
        let port = Port { network, host: HERE, enabled: true, groups: None, address: 0, active: false, revision: 0 };
        take(&mut world, [Step::CreatePort(number, port), Step::Plug(number)]).await;
        sleep(Duration::from_secs(1)).await;
    }
    take(&mut world, [Step::StartAgent]).await;
    world.come_to_rest(SETTLED).await.unwrap();
    world
}

async fn take(world: &mut World, steps: impl IntoIterator<Item = Step>) {
    for step in steps {
        world.take(step).await.unwrap();
    }
}

fn is_held(world: &World) -> bool {
    world.host.switch.rows().switch().unwrap().other_config.contains_key("flow-restore-wait")
}

/// Returns when the agent has set `flow-restore-wait`, and has not heard so yet.
async fn lose_vswitchd(world: &mut World) {
    world.host.switch.delay_ovsdb(Duration::from_millis(100));
    take(world, [Step::Switch(Daemon::Vswitchd, Condition::Dead)]).await;
    for _ in 0..1000 {
        if is_held(world) {
            return;
        }
        sleep(Duration::from_millis(1)).await;
    }
    panic!("the flag was never set");
}

#[test]
fn a_number_that_a_restart_has_given_to_another_guest_gets_none_of_the_first_ones_frames() {
    for seed in 0..4 {
        simulate(seed, async || {
            let mut world = host_with(&[1, 1, 2]).await;
            let number = |world: &World, port| world.host.switch.rows().interfaces.named(&tap(port)).unwrap().number();
            take(&mut world, [Step::Device(3, false)]).await;
            world.come_to_rest(SETTLED).await.unwrap();
            let first = number(&world, 1);

            world.host.switch.delay_ovsdb(Duration::from_secs(2));
            let dead = Step::Switch(Daemon::Vswitchd, Condition::Dead);
            take(&mut world, [dead, Step::Device(1, false), Step::Device(3, true)]).await;
            sleep(SETTLED).await;
            take(&mut world, [Step::Switch(Daemon::Vswitchd, Condition::Running)]).await;
            world.come_to_rest(6 * SETTLED).await.unwrap();
            assert_eq!(number(&world, 3), first);
        });
    }
}

#[test]
fn flow_restore_wait_is_removed_even_if_it_shows_after_the_switch_is_back() {
    for seed in 0..4 {
        simulate(seed, async || {
            let mut world = host_with(&[1]).await;
            lose_vswitchd(&mut world).await;
            take(&mut world, [Step::Switch(Daemon::Vswitchd, Condition::Running)]).await;
            sleep(Duration::from_millis(10)).await;
            world.host.observer.restart("/ovs/switch/vswitchd").unwrap();
            world.come_to_rest(SETTLED).await.unwrap();
            assert!(!is_held(&world));
        });
    }
}

#[test]
fn an_agent_that_stops_as_it_sets_flow_restore_wait_removes_it() {
    for seed in 0..4 {
        simulate(seed, async || {
            let mut world = host_with(&[1]).await;
            lose_vswitchd(&mut world).await;
            take(&mut world, [Step::EndAgent { gently: true }]).await;
            assert!(!is_held(&world));
        });
    }
}

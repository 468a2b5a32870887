use std::{
    collections::BTreeSet,
    process::Output,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use isospin_lab::{Lab, Result, Role, State, eventually, json};

use crate::ISOSPIN;

#[test]
fn sigkill_loses_no_ping_and_no_acknowledged_write() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let network = api.network("198.19.0.0/20")?;
    let (a, b) = (lab.boot(1, &network)?, lab.boot(1, &network)?);
    let dnsmasq = node.daemon("dnsmasq", network.id())?;
    let _echo = b.serve(7)?;
    let streams = [a.stream_ping(b.ip())?, a.stream_tcp(b.ip(), 7)?];

    let mut acknowledged = Vec::new();
    for _ in 0..3 {
        let count = AtomicUsize::new(0);
        let write_until_cut_off = || {
            let ports = (0..300).map_while(|_| api.port(&network).ok());
            ports.inspect(|_| _ = count.fetch_add(1, Ordering::Relaxed)).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let writers = [(); 4].map(|()| scope.spawn(write_until_cut_off));
            eventually("writes are under way", || Ok(count.load(Ordering::Relaxed) >= 10))?;
            lab.server().kill()?;
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
            lab.start()
        })?;
        node.wait_running("/")?;
    }

    let stored = api.list("ports")?;
    for port in &acknowledged {
        assert!(stored.iter().any(|it| it.id() == port.id() && it.ips() == port.ips()), "lost {}", port.id());
    }
    assert_eq!(stored.iter().map(|port| port.ip()).collect::<BTreeSet<_>>().len(), stored.len());
    // The last write before the kill has also reached the agents.
    let late = acknowledged.last().unwrap();
    lab.boot_port(1, late)?.ping(a.ip())?;
    assert_eq!(node.daemon("dnsmasq", network.id())?, dnsmasq, "the running dnsmasq is adopted");
    streams.into_iter().try_for_each(|stream| stream.stop().lossless())
}

#[test]
fn sigterm_exits_cleanly_and_leaves_traffic_and_dhcp_running() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let (a, b) = (lab.boot(1, &network)?, lab.boot(1, &network)?);
    let ping = a.stream_ping(b.ip())?;
    let (flows, written) = (lab.node(1).flows("br-int")?, lab.node(1).written_flows()?);

    lab.server().stop()?;
    assert!(lab.server().exit_status()?.success());
    assert_eq!(lab.node(1).written_flows()?, written);
    let left = lab.node(1).flows("br-int")?;
    assert!(flows.iter().all(|flow| left.contains(flow)), "learned flows are gone: {flows:#?} became {left:#?}");
    assert_eq!(b.dhcp()?.ip, b.ip());
    ping.wait_flowing()?;
    ping.stop().lossless()
}

#[test]
fn sigterm_is_not_held_up_by_a_frozen_switch() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    lab.node(1).wait_running("/")?;
    lab.node(1).vswitchd().freeze()?;
    lab.node(1).ovsdb().freeze()?;
    lab.api().network("198.19.0.0/24")?;
    lab.server().stop()?;
    assert!(lab.server().exit_status()?.success());
    Ok(())
}

#[test]
fn the_api_is_served_while_the_switch_is_absent() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).up()?;
    let node = lab.node(1);
    let network = lab.api().network("198.19.0.0/24")?;
    let waiting = node.wait_state("/ovs/switch/ovsdb", State::Waiting)?;
    assert!(waiting.waiting_for.is_some_and(|what| what.contains("ovsdb-server")));
    assert!(node.isospin(&["tree"])?.contains("waiting"));

    node.install_switch()?;
    lab.wait_alive(node, Role::Ovs)?;
    let (a, b) = (lab.boot(1, &network)?, lab.boot(1, &network)?);
    a.ping(b.ip())?;
    assert_eq!(node.actor("/ovs/switch/ovsdb")?.restarts, 0, "waiting is no restart");
    Ok(())
}

#[test]
fn guests_with_the_same_addresses_reach_only_their_own_network() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let boot =
        |network, ip| lab.boot_port(1, &lab.api().port_with(network, json!({"fixed_ips": [{"ip_address": ip}]}))?);
    let (red, blue) = (lab.api().network_with_room("198.19.0.0/24")?, lab.api().network_with_room("198.19.0.0/24")?);
    let (red_a, red_b) = (boot(&red, "198.19.0.10")?, boot(&red, "198.19.0.11")?);
    let blue_a = boot(&blue, "198.19.0.10")?;
    red_a.ping(red_b.ip())?;
    assert!(!blue_a.can_ping(red_b.ip())?);
    Ok(())
}

/// Runs `isospin standalone` behind `wrapper`, expects it to refuse, and returns what it said.
fn refusal(lab: &Lab, wrapper: &[&str]) -> Result<String> {
    let node = lab.node(1);
    let mut command = node.command("timeout")?;
    command.arg("30").args(wrapper).args([ISOSPIN, "standalone"]).args(node.config_args(&Role::ALL));
    let Output { status, stderr, .. } = command.output()?;
    let said = String::from_utf8(stderr)?;
    assert_eq!(status.code(), Some(1), "{said}");
    assert_eq!(node.vsctl("list-br")?, "br-phys1", "the host is untouched");
    Ok(said)
}

#[test]
fn missing_privileges_and_programs_are_named_with_the_fix() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).prepare()?;
    let said = refusal(&lab, &["setpriv", "--bounding-set=-net_admin"])?;
    assert!(said.contains("CAP_NET_ADMIN") && said.contains("root"), "{said}");

    // This mount is the node's alone.
    lab.node(1).sh("mount --bind /dev/null \"$(command -v dnsmasq)\"")?;
    let said = refusal(&lab, &[])?;
    assert!(said.contains("dnsmasq") && said.contains("install"), "{said}");
    Ok(())
}

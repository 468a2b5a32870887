//! DVR MACs, and router ports that are on several hosts.

use super::*;
use crate::msgs::{
    dvr::DvrMac,
    l2::{FdbEntry, NetworkFdb},
};

fn distributed_host() -> HostState {
    HostState::new(Profile { host: format!("host{HERE}"), distributed: true, ..Profile::default() })
}

fn listed(hosts: &[u8]) -> Vec<DvrMac> {
    hosts.iter().map(|&host| DvrMac { host: format!("host{host}"), mac_address: mac(host) }).collect()
}

fn pull(host: &mut HostState, hosts: &[u8]) {
    let pull_request = host.next_pull().unwrap();
    assert_eq!(pull_request.ask, Ask::DvrMacs);
    host.dvr_macs_pulled(pull_request, mac(HERE), &listed(hosts));
}

#[test]
fn a_cast_adds_peers_and_only_a_pull_removes_them() {
    let mut host = distributed_host();
    let early = host.next_pull().unwrap();
    host.dvr_macs_updated(&listed(&[1, 2, 3]));
    host.dvr_macs_pulled(early, mac(HERE), &listed(&[1, 2]));
    assert_eq!((host.dvr_mac(), host.dvr_peers()), (Lookup::Confirmed(mac(HERE)), [mac(2), mac(3)].into()));
    host.take_changes();

    host.dvr_macs_updated(&listed(&[1, 2, 3, 4]));
    assert_eq!((host.take_changes(), host.has_pulls()), ([Key::DvrPeers].into(), false));
    host.dvr_macs_updated(&listed(&[1, 2]));
    assert_eq!(host.dvr_peers().len(), 3);
    pull(&mut host, &[1, 2, 4]);
    assert_eq!(host.dvr_peers(), [mac(2), mac(4)].into());
}

#[test]
fn the_macs_come_back_from_disk_and_an_older_copy_has_none() {
    let mut before = distributed_host();
    pull(&mut before, &[1, 2]);
    let mut after = distributed_host();
    after.recall(before.save());
    assert_eq!((after.dvr_mac(), after.dvr_peers()), (Lookup::Remembered(mac(HERE)), [mac(2)].into()));
    pull(&mut after, &[1, 3]);
    assert_eq!(after.dvr_peers(), [mac(3)].into());

    let mut upgraded = distributed_host();
    upgraded.recall(serde_json::from_str(r#"{"answered":[],"objects":[],"tunnels":[],"forwarding":{}}"#).unwrap());
    assert_eq!(upgraded.dvr_mac(), Lookup::Pending);
}

#[test]
fn a_standby_router_port_asks_for_its_networks_forwarding_entries() {
    let mut standby = port(1, 0, 2, &[]).as_port().unwrap().as_ref().clone();
    standby.device_owner = "network:ha_router_replicated_interface".into();
    let mut host = Server::with([Item::Port(standby.into())]).host_with([1]);
    host.report(port_id(1), DeviceStatus::Up);
    assert_eq!(host.next_report().unwrap().refreshes, [(port_id(1), NETWORK)].into());

    let ports = [(endpoint(3), vec![FdbEntry::FLOOD])].into();
    host.add_fdb_entries(
        [(NETWORK, NetworkFdb { segment_id: Some(1), network_type: NetworkType::Vxlan, ports })].into(),
    );
    assert_eq!(host.forwarding(NETWORK).flood, [endpoint(3)].into());
}

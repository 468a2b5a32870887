//! Ports that are behind external load balancers.

use super::*;
use crate::{msgs::resources::ResourceType, plan::flows::balanced::Vips};

fn owned_by(owner: &str, number: u8, revision: u64) -> Item {
    let mut port = port(number, revision, 2, &[]).as_port().unwrap().as_ref().clone();
    port.device_owner = owner.into();
    Item::Port(port.into())
}

fn vips(numbers: &[u8]) -> Vips {
    Vips { served: numbers.iter().map(|&number| (address(number), mac(number))).collect(), ..Vips::default() }
}

#[test]
fn vips_are_pulled_with_their_network_and_follow_pushes_pulls_and_the_disk() {
    let mut server = Server::with([port(1, 0, HERE, &[]), owned_by(VIP_OWNER, 8, 0), port(9, 0, 2, &[])]);
    let mut host = server.host_with([1]);
    assert_eq!(host.vips(NETWORK), Lookup::Confirmed(vips(&[8])));

    host.pushed(owned_by(VIP_OWNER, 9, 1));
    assert_eq!(
        (host.take_changes(), host.vips(NETWORK)),
        ([Key::Vips(NETWORK)].into(), Lookup::Confirmed(vips(&[8, 9])))
    );
    let mut rebooted = super::host();
    rebooted.recall(host.save());
    assert_eq!(rebooted.vips(NETWORK), Lookup::Remembered(vips(&[8, 9])));

    let missed = owned_by("compute:nova", 9, 2);
    server.0.insert(missed.id(), missed);
    host.pull_all(2);
    server.serve(&mut host);
    assert_eq!(host.vips(NETWORK), Lookup::Confirmed(vips(&[8])));

    host.unplug(port_id(1));
    host.deleted(ResourceType::Port, port_id(1).0);
    assert_eq!((host.vips(NETWORK), host.size()), (Lookup::Absent, 0));
}

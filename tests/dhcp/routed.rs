//! One host on several segments of a routed network.

use isospin_lab::{Builder, Lab, Result, Role, eventually, json};

use crate::{ISOSPIN, client, dnsmasq, racks::Racks, restarts};

fn lab() -> Builder {
    Lab::standalone(ISOSPIN).physnets(2).set("DEFAULT", "service_plugins", "segments")
}

#[test]
fn every_segment_that_the_host_reaches_is_served() -> Result<()> {
    // Two have the same VLAN, which a stock agent could not tell apart.
    let racks = Racks::new(lab().up()?, &[("physnet1", None), ("physnet1", Some(100)), ("physnet2", Some(100))])?;
    let (node, guests) = (racks.lab.node(1), racks.boot_everywhere()?);
    let name = format!("host-{}", guests[0].ip()).replace('.', "-");
    for guest in &guests {
        assert_eq!(client::resolve(guest, guest.dhcp()?["dns"].parse()?, &name)?, guests[0].ip());
        assert!(node.isospin(&["explain", guest.port().id()])?.contains("knows it"));
    }
    let traced = node.isospin(&["trace", guests[2].port().id(), "--to", &guests[2].dhcp()?["serverid"]])?;
    assert!(traced.contains("physnet2"), "{traced}");

    let before = dnsmasq(&racks.lab, &racks.network)?;
    node.role(Role::Dhcp).crash_and_start()?;
    racks.wait_verified()?;
    assert_eq!(dnsmasq(&racks.lab, &racks.network)?, before);
    assert_eq!(restarts(node)?, []);
    racks.follow_changes()
}

#[test]
fn a_full_pool_holds_up_only_its_own_segment() -> Result<()> {
    let racks = Racks::new(lab().up()?, &[("physnet1", Some(100))])?;
    let (api, node) = (racks.lab.api(), racks.lab.node(1));
    let segment = json!({"network_id": racks.network.id(), "network_type": "flat", "physical_network": "physnet2"});
    let segment = api.create("segments", segment)?;
    let pool = json!([{"start": "198.19.1.2", "end": "198.19.1.2"}]);
    let fields = json!({"segment_id": segment.id(), "enable_dhcp": false, "allocation_pools": pool});
    let full = api.subnet(&racks.network, "198.19.1.0/24", fields)?;
    let port = api.port_with(&racks.network, json!({"fixed_ips": [{"subnet_id": full.id()}]}))?;
    api.update(&full, json!({"enable_dhcp": true}))?;

    let lacking = format!("DHCP port on segment {}", segment.id());
    for command in [&["tree"][..], &["verify"], &["explain", port.id()]] {
        eventually(&format!("{command:?} names the segment"), || {
            Ok(String::from_utf8(node.try_isospin(command)?.stdout)?.contains(&lacking))
        })?;
    }
    racks.boot(&racks.subnets[0])?;

    api.update(&full, json!({"allocation_pools": [{"start": "198.19.1.2", "end": "198.19.1.9"}]}))?;
    racks.boot(&full)?;
    racks.wait_verified()
}

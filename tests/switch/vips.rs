//! VIPs behind external load balancers.

use isospin_lab::{Lab, Result, eventually, json};

use crate::{balancing::*, support::*};

#[test]
fn connections_to_a_vip_spread_leave_a_dead_balancer_and_return_to_it() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).tunnels(&["vxlan"]).l2_population(true).balancers(3).up()?;
    let (node, network) = (lab.node(1), network(&lab, "vxlan")?);
    let client = guest(&lab, 1, &network, 201)?;
    let vip = lab.vip(&network)?;
    let requests =
        lab.balancer(1).capture(&vip.device(), &format!("arp and ether broadcast and ether src {}", client.mac()))?;
    spreads_over(&client, vip.ip(), &[1, 2, 3])?;
    assert_eq!(requests.frames()?.len(), 0, "the ARP responder did not answer");
    let journey = trace(&client, vip.ip())?;
    assert!(journey.contains("hashed over") && journey.contains("vxlan tunnel to 198.18.1.22"), "{journey}");

    lab.balancer(2).vswitchd().kill()?;
    spreads_over(&client, vip.ip(), &[1, 3])?;
    eventually("verify to name the dead balancer", || {
        let said = String::from_utf8(node.try_isospin(&["verify"])?.stdout)?;
        Ok(said.contains("tunnel to 198.18.1.222") && said.contains("BFD"))
    })?;
    lab.balancer(2).vswitchd().start()?;
    spreads_over(&client, vip.ip(), &[1, 2, 3])?;

    let wanted = groups(node)?;
    node.ofctl("del-groups br-tun")?;
    eventually("the group to return", || Ok(groups(node)? == wanted))?;
    spreads_over(&client, vip.ip(), &[1, 2, 3])?;

    lab.api().update(vip.port(), json!({"device_owner": ""}))?;
    eventually("the VIP's flows to go", || {
        Ok(!pipeline(node, "br-tun")?.concat().contains(&vip.port().mac().to_string()))
    })?;
    in_sync(node)
}

//! The `fdb` extension. A veth stands in for the NIC, so what is shown is its table, and no virtual function's traffic.

use isospin_lab::{Lab, Result, Role, eventually, json};

use crate::support::{ISOSPIN, Site};

const OPERATORS: &str = "02:00:00:00:00:99";

#[test]
fn a_nic_lists_the_guests_behind_it_and_no_longer() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 1).set("agent", "extensions", "fdb");
    let lab = lab.role(Role::Dhcp, &[]).set("FDB", "shared_physical_device_mappings", "physnet1:pf0").up()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    let add_nic = || node.sh("ip link add pf0 type veth peer name wire0");
    let lists = |mac: &str| anyhow::Ok(node.sh("bridge fdb show dev pf0")?.contains(&format!("{mac} self permanent")));
    let complains = |text: &str| node.isospin(&["verify"]).is_err_and(|error| format!("{error:#}").contains(text));

    let on_nic = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let (site, elsewhere) = (Site::new(&lab, "a", on_nic)?, Site::new(&lab, "b", json!({}))?);
    let boot = |site: &Site, host| site.guest_with(1, host, json!({"device_owner": "compute:nova"}));
    let guests = [boot(&site, 11)?, boot(&site, 12)?, boot(&site, 13)?, boot(&elsewhere, 14)?];
    let [first, second, third, tunnelled] = guests.each_ref().map(|guest| guest.mac().to_string());
    eventually("verify to name the missing NIC", || Ok(complains("device pf0")))?;

    add_nic()?;
    eventually("the entries", || Ok(lists(&first)? && lists(&second)? && lists(&third)?))?;
    assert!(!lists(&tunnelled)?);
    eventually("verify to find no difference", || node.isospin(&["verify"]).map(|_| true))?;
    node.sh(format!("bridge fdb add {OPERATORS} dev pf0"))?;

    guests[0].unplug()?;
    eventually("an unplugged guest's entry to go", || Ok(!lists(&first)?))?;
    agent.kill()?;
    guests[1].unplug()?;
    agent.start()?;
    eventually("the entry of one that left unseen to go", || Ok(!lists(&second)?))?;
    assert!(lists(&third)? && lists(OPERATORS)?);

    node.sh("ip link delete pf0")?;
    add_nic()?;
    eventually("the entry to return with the NIC", || lists(&third))
}

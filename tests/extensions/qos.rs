//! QoS rules, measured where the userspace datapath can show them.

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use anyhow::Context;
use isospin_lab::{Guest, Host, Lab, Mac, Resource, Result, Role, Value, eventually, frame, json, wait_for};

use crate::support::{ISOSPIN, Site, ports, v4, v6};

fn add_rule(site: &Site, policy: &Resource, kind: &str, fields: Value) -> Result<()> {
    let body = json!({format!("{kind}_rule"): fields});
    site.api.post(&format!("{}/{kind}_rules", policy.path()), body).map(drop)
}

fn wait_meters(node: &Host, count: usize) -> Result<()> {
    let metered =
        || Ok::<_, anyhow::Error>(node.flows("br-int")?.iter().filter(|flow| flow.contains("meter:")).count());
    eventually(&format!("{count} meters"), || {
        Ok(node.ofctl("dump-meters br-int")?.matches("meter=").count() == count && metered()? >= count)
    })?;
    node.flush_datapath()
}

/// What iperf3's receiver got over TCP in three seconds, in kbit/s.
fn throughput(from: &Guest, to: &Guest) -> Result<f64> {
    let mut server = to.command("iperf3")?.args(["--server", "--one-off", "--logfile", "/dev/null"]).spawn()?;
    let report = wait_for("iperf3", || {
        let report: Value = serde_json::from_str(&from.sh(format!("iperf3 --json --time 3 --client {}", to.ip()))?)?;
        Ok(report["end"]["sum_received"]["bits_per_second"].as_f64())
    });
    server.kill()?;
    server.wait()?;
    Ok(report? / 1000.0)
}

#[test]
fn bandwidth_limits_hold_in_both_directions_and_go_with_the_policy() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).qos().up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let policy = site.api.create("qos/policies", json!({"name": "test"}))?;
    let (limited, peer) =
        (site.guest_with(1, 10, json!({"qos_policy_id": policy.id()}))?, site.guest_with(1, 11, json!({}))?);
    for (direction, kbps) in [("egress", 2000), ("ingress", 5000)] {
        add_rule(
            &site,
            &policy,
            "bandwidth_limit",
            json!({"direction": direction, "max_kbps": kbps, "max_burst_kbps": kbps / 4}),
        )?;
    }
    wait_meters(node, 4)?;
    for (from, to, limit) in [(&limited, &peer, 2000.0), (&peer, &limited, 5000.0)] {
        let measured = throughput(from, to)?;
        println!("{measured:.0} kbit/s under a limit of {limit}");
        assert!(measured > limit / 2.0 && measured < limit * 1.15, "{measured} kbit/s under a limit of {limit}");
    }
    site.api.update(limited.port(), json!({"qos_policy_id": null}))?;
    wait_meters(node, 0)?;
    let unlimited = throughput(&limited, &peer)?;
    println!("{unlimited:.0} kbit/s without a limit");
    assert!(unlimited > 5000.0 * 1.15);
    Ok(())
}

#[test]
fn a_networks_policy_marks_packets_and_limits_their_rate() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).qos().up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let policy = site.api.create("qos/policies", json!({"name": "test"}))?;
    add_rule(&site, &policy, "dscp_marking", json!({"dscp_mark": 26}))?;
    add_rule(&site, &policy, "packet_rate_limit", json!({"direction": "egress", "max_kpps": 1, "max_burst_kpps": 1}))?;
    let guest = site.guest_with(1, 10, json!({}))?;
    let router = site.guest_with(1, 11, json!({"device_owner": "network:test"}))?;
    site.api.update(&site.network, json!({"qos_policy_id": policy.id()}))?;
    wait_meters(node, 1)?;

    let marked = router
        .capture("eth0", "(icmp and ip[1] >> 2 == 26) or (ip6 and (ip6[0:2] >> 6) & 63 == 26 and ip6[40] == 128)")?;
    [v4(11), v6(11)].into_iter().try_for_each(|address| guest.ping(address))?;
    eventually("marked packets of both versions", || {
        Ok(marked.text()?.contains("IPv4") && marked.text()?.contains("IPv6"))
    })?;

    passes_1000_a_second(&guest, &router)?;

    let inward = site.api.create("qos/policies", json!({"name": "inward"}))?;
    add_rule(&site, &inward, "packet_rate_limit", json!({"direction": "ingress", "max_kpps": 1, "max_burst_kpps": 1}))?;
    site.api.update(&site.network, json!({"qos_policy_id": null}))?;
    wait_meters(node, 0)?;
    site.api.update(router.port(), json!({"qos_policy_id": inward.id()}))?;
    wait_meters(node, 1)?;
    passes_1000_a_second(&guest, &router)
}

fn passes_1000_a_second(guest: &Guest, router: &Guest) -> Result<()> {
    let flood = frame::udp((guest.mac(), v4(10), 5), (router.mac(), v4(11), 5), b"flood");
    let bytes: String = flood.iter().map(|byte| format!("{byte:02x}")).collect();
    let received = || -> Result<f64> { Ok(router.sh("awk '/eth0/ {print $3}' /proc/net/dev")?.parse()?) };
    let (before, began) = (received()?, Instant::now());
    guest.sh(format!(
        "python3 -c 'import socket, time
s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); s.bind((\"eth0\", 0))
for n in range(10000): s.send(bytes.fromhex(\"{bytes}\")); n % 20 or time.sleep(0.001)'"
    ))?;
    let (passed, allowance) = (received()? - before, 1000.0 * (began.elapsed().as_secs_f64() + 1.0));
    println!("{passed} of 10000 packets passed, with {allowance:.0} allowed");
    assert!(passed > 500.0 && passed <= allowance + 20.0, "{passed} packets passed, with {allowance} allowed");
    Ok(())
}

/// How many packets have been counted against each limit on the host: egress, ingress, and the two allowances.
fn counted(node: &Host) -> Result<Vec<u64>> {
    let statistics = node.ofctl("meter-stats br-int")?;
    let numbers = |name: &'static str| {
        statistics.split_whitespace().filter_map(move |word| word.strip_prefix(name)?.parse().ok())
    };
    let by_id: BTreeMap<u64, u64> = numbers("meter:").zip(numbers("packet_in_count:")).collect();
    Ok(by_id.into_values().collect())
}

#[test]
fn limits_count_what_the_firewall_allows_however_it_is_addressed_and_spare_other_ports() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).qos().up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let policy = site.api.create("qos/policies", json!({"name": "test"}))?;
    for direction in ["egress", "ingress"] {
        add_rule(
            &site,
            &policy,
            "bandwidth_limit",
            json!({"direction": direction, "max_kbps": 8, "max_burst_kbps": 80}),
        )?;
    }
    let group = site.group()?;
    site.allow(&group, ports("udp", 7, 7))?;
    let limited = site.guest_with(1, 10, json!({"security_groups": [group.id()], "qos_policy_id": policy.id()}))?;
    let (sender, bystander) = (site.guest(11, &[&group])?, site.guest(12, &[&group])?);
    [&limited, &sender, &bystander]
        .into_iter()
        .try_for_each(|guest| guest.sysctl(&[("ipv6/conf/eth0/disable_ipv6", "1")]))?;
    wait_meters(node, 4)?;
    let (at_limited, at_bystander) = (limited.capture_incoming("eth0", "")?, bystander.capture_incoming("eth0", "")?);
    let send = |from: &Guest, source: u8, to: Mac, port: u16| {
        let frame = frame::udp((from.mac(), v4(source), 5), (to, v4(255), port), &[port as u8; 1000]);
        (0..30).try_for_each(|_| from.send_frame("eth0", &frame))
    };
    let all_arrive = |count: usize| {
        eventually("the bystander to hear all", || Ok(at_bystander.count_containing([7; 1000])? == count))
    };

    let before = counted(node)?;
    send(&sender, 11, limited.mac(), 8)?;
    send(&sender, 11, Mac::BROADCAST, 8)?;
    send(&limited, 66, bystander.mac(), 7)?;
    send(&sender, 11, bystander.mac(), 7)?;
    all_arrive(30)?;
    assert_eq!(counted(node)?, before, "refused packets were counted");

    send(&sender, 11, Mac::BROADCAST, 7)?;
    all_arrive(60)?;
    assert_eq!(counted(node)?, [before[0], before[1] + 30, 0, 0]);
    let heard = at_limited.count_containing([7; 1000])?;
    assert!((1..30).contains(&heard), "{heard} of 30 broadcasts passed the limit");

    let request = frame::arp_request(sender.mac(), (sender.mac(), [198, 19, 0, 11].into()), [198, 19, 0, 77].into());
    sender.send_frame("eth0", &request)?;
    eventually("ARP to pass the limit by", || Ok(at_limited.count_containing([198, 19, 0, 77])? == 1))?;
    send(&limited, 10, Mac::BROADCAST, 7)?;
    let after = [before[0] + 30, before[1] + 30];
    eventually("its own broadcasts to count as egress alone", || Ok(counted(node)?[..2] == after))?;

    // What poses as DHCP needs no rule and uses up no limit, but is bounded, from afar and from nearby apart.
    let unguarded = site.guest_with(1, 13, json!({"port_security_enabled": false, "security_groups": []}))?;
    for (source, fill) in [(IpAddr::from([192, 0, 2, 9]), 1), (v4(13), 2)] {
        let reply = frame::udp((unguarded.mac(), source, 67), (limited.mac(), v4(10), 68), &[fill; 1400]);
        eventually("DHCP replies to exceed their allowance", || {
            (0..10).try_for_each(|_| unguarded.send_frame("eth0", &reply))?;
            let (offered, heard) = (counted(node)?[4 - usize::from(fill)], at_limited.count_containing([fill; 1400])?);
            Ok(heard > 0 && offered > heard as u64 + 30)
        })?;
    }
    assert_eq!(counted(node)?[1], after[1]);
    Ok(())
}

#[test]
fn a_minimum_bandwidth_gets_a_queue_on_the_uplink_and_stocks_limits_go() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).qos().up()?;
    let flat = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let (node, site) = (lab.node(1), Site::new(&lab, "first", flat)?);
    let policy = site.api.create("qos/policies", json!({"name": "test"}))?;
    add_rule(&site, &policy, "minimum_bandwidth", json!({"min_kbps": 8000}))?;
    let guest = site.guest_with(1, 10, json!({"qos_policy_id": policy.id()}))?;
    let (name, ofport) = (guest.interface(), node.ofport(&guest.interface())?);
    let class = format!("class htb 1:{:x} ", ofport + 1);
    let has_class = || {
        Ok(node.sh("tc class show dev phys1")?.lines().any(|line| line.contains(&class) && line.contains("rate 8Mbit")))
    };
    eventually("a class on the uplink", has_class)?;
    let trace = node.isospin_json(&["trace", &name, "--to", "198.19.0.99"])?;
    let (_, actions) =
        trace["switch_trace"].as_str().and_then(|text| text.rsplit_once("Final flow: ")).context("no trace")?;
    assert!(actions.contains(&format!("skb_priority={ofport:#x},")), "{actions}");

    let queues = node.vsctl("--columns _uuid list Queue")?;
    node.role(Role::Ovs).stop()?;
    node.vsctl(format!(
        "set Interface {name} ingress_policing_rate=100 -- set Port {name} qos=@qos \
         -- --id=@qos create QoS type=linux-htb queues:0=@queue external_ids:_type=bandwidth_limit \
         -- --id=@queue create Queue other_config:max-rate=100000"
    ))?;
    node.role(Role::Ovs).start()?;
    eventually("stock's limits to go", || Ok(node.vsctl("--columns _uuid list Queue")? == queues))?;
    assert_eq!(node.vsctl(format!("get Interface {name} ingress_policing_rate -- get Port {name} qos"))?, "0\n[]");

    node.vsctl("set Port phys1 qos=@own -- --id=@own create QoS type=linux-htb")?;
    eventually("the operator's row to take effect", || Ok(!has_class()?))?;
    eventually("verify to name the uplink", || {
        Ok(String::from_utf8(node.try_isospin(&["verify"])?.stdout)?.contains("uplink phys1"))
    })?;
    node.vsctl(format!("destroy QoS {} -- clear Port phys1 qos", node.vsctl("get Port phys1 qos")?))?;
    eventually("the class to return", has_class)?;

    guest.unplug()?;
    let no_queue = || Ok(node.vsctl("list QoS -- list Queue")?.is_empty() && !has_class()?);
    eventually("the queue to go", no_queue)?;

    guest.plug()?;
    eventually("the queue to return", || Ok(!no_queue()?))?;
    node.role(Role::Ovs).stop()?;
    let config = node.config_args(&[Role::Ovs]);
    node.isospin(&[vec!["release", "ovs", "--force"], config.iter().map(String::as_str).collect()].concat())?;
    eventually("release to remove it", no_queue)
}

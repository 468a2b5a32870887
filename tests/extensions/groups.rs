//! What rules allow, and what happens when they change.

use std::{
    collections::BTreeSet,
    net::UdpSocket,
    time::{Duration, Instant},
};

use isospin_lab::{Host, Lab, Resource, Result, Role, Value, eventually, holds_for, json};
use lapin::Connection;

use crate::support::{ISOSPIN, Site, connects, is_cut_off, ports, v4, v6, with};

#[test]
fn f18_revoking_a_rule_ends_its_connections_and_only_those() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let scene = |project| -> Result<_> {
        let site = Site::new(&lab, project, json!({}))?;
        let (clients, servers) = (site.group()?, site.group()?);
        let pair = json!({"security_groups": [clients.id()], "allowed_address_pairs": [{"ip_address": v4(99)}]});
        let (client, server) = (site.guest_with(1, 10, pair)?, site.guest(11, &[&servers])?);
        client.add_address(&format!("{}/20", v4(99)))?;
        let rules = ["tcp", "udp"].map(|protocol| with(ports(protocol, 7, 7), "remote_group_id", clients.id()));
        let made = [site.allow(&servers, rules[0].clone())?, site.allow(&servers, rules[1].clone())?];
        site.allow(&servers, ports("tcp", 8, 8))?;
        let echoes = [server.serve(7)?, server.serve(8)?];
        let streams = [client.stream_tcp(v4(11), 7)?, client.stream_udp(Some(v4(99)), v4(11), 7)?];
        streams.iter().try_for_each(|stream| stream.wait_flowing())?;
        let bystander = client.stream_tcp(v4(11), 8)?;
        Ok((site, servers, rules, made, streams, bystander, client, echoes))
    };
    let (site, servers, rules, made, streams, bystander, _client, _echoes) = scene("first")?;
    let (.., other_client, _other_echoes) = scene("second")?;
    let others = [other_client.stream_tcp(v4(11), 7)?, other_client.stream_udp(Some(v4(99)), v4(11), 7)?];

    made.iter().try_for_each(|rule| site.api.delete(rule))?;
    streams.iter().try_for_each(|stream| stream.wait_silent())?;
    let tracked = lab.node(1).appctl("dpctl/dump-conntrack")?;
    assert!(tracked.lines().any(|line| line.starts_with("udp") && line.contains("mark=1")), "{tracked}");

    rules.into_iter().try_for_each(|rule| site.allow(&servers, rule).map(drop))?;
    streams.iter().try_for_each(|stream| stream.wait_flowing())?;
    others.into_iter().chain([bystander]).try_for_each(|stream| stream.stop().lossless())
}

#[test]
fn a_revoked_connection_ends_even_if_only_its_server_speaks() -> Result<()> {
    answers_end_with_the_rule(1)
}

#[test]
fn a_revoked_connection_ends_even_if_its_answers_are_fragmented() -> Result<()> {
    answers_end_with_the_rule(4000)
}

fn answers_end_with_the_rule(answer_size: usize) -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let site = Site::new(&lab, "first", json!({}))?;
    let group = site.group()?;
    let rule = site.allow(&group, ports("udp", 7, 7))?;
    let (client, server) = (site.guest(10, &[&group])?, site.guest(11, &[&group])?);
    let (asking, answering) =
        (client.enter(|| Ok(UdpSocket::bind((v4(10), 4000))?))?, server.enter(|| Ok(UdpSocket::bind((v4(11), 7))?))?);
    let arrives = |from: &UdpSocket, to: &UdpSocket| -> Result<bool> {
        to.set_read_timeout(Some(Duration::from_millis(500)))?;
        from.send_to(&vec![0; if from.local_addr()?.port() == 7 { answer_size } else { 1 }], to.local_addr()?)?;
        Ok(to.recv(&mut [0]).is_ok())
    };
    eventually("the question", || arrives(&asking, &answering))?;
    eventually("an answer", || arrives(&answering, &asking))?;
    site.api.delete(&rule)?;
    eventually("the answers to stop", || Ok(!arrives(&answering, &asking)?))?;
    holds_for(Duration::from_secs(1), "no answer comes", || Ok(!arrives(&answering, &asking)?))
}

#[test]
fn address_groups_ipv6_and_stateless_groups() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let site = Site::new(&lab, "first", json!({}))?;
    let (stateful, stateless) = (site.group()?, site.api.create("security-groups", json!({"stateful": false}))?);
    let (a, b) = (site.guest(10, &[&stateful])?, site.guest(11, &[&stateless])?);
    let _echoes = [a.serve(7)?, b.serve(7)?];
    let listed = site.api.create("address-groups", json!({"addresses": [format!("{}/128", v6(11))]}))?;
    site.allow(&stateful, json!({"ethertype": "IPv6", "remote_address_group_id": listed.id()}))?;
    site.allow(&stateless, ports("tcp", 7, 7))?;
    connects(&a, v4(11), 7)?;
    // The stateless guest has no rule yet for the answers that it gets.
    assert!(!b.can_connect(v6(10), 7)?);
    site.allow(&stateless, with(ports("tcp", 1024, 65535), "ethertype", "IPv6"))?;
    connects(&b, v6(10), 7)?;
    site.api.put(&format!("{}/remove_addresses", listed.path()), json!({"addresses": listed["addresses"]}))?;
    is_cut_off(&b, v6(10), 7)?;

    site.api.update(a.port(), json!({"security_groups": [], "port_security_enabled": false}))?;
    connects(&b, v6(10), 7)
}

/// The firewall's flows that were written within the last `age`.
fn written_within(node: &Host, age: impl Fn() -> Duration) -> Result<usize> {
    let limit = age().as_secs_f64();
    let dump = node.ofctl("dump-flows br-int")?;
    let seconds = |line: &str| line.split_once("duration=")?.1.split_once('s')?.0.parse::<f64>().ok();
    Ok(dump.lines().filter(|line| !line.contains("table=64")).filter_map(seconds).filter(|&age| age < limit).count())
}

#[test]
fn f19_a_large_group_costs_flows_by_the_sum_and_a_member_only_its_own() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let group = site.group()?;
    for port in [7, 22, 80] {
        site.allow(&group, with(ports("tcp", port, port), "remote_group_id", group.id()))?;
    }
    let (server, leaver) = (site.guest(10, &[&group])?, site.guest(11, &[&group])?);
    let _echo = server.serve(7)?;
    let member = |number: u32| {
        let address = format!("198.19.{}.{}", 1 + number / 250, 1 + number % 250);
        json!({"network_id": site.network.id(), "security_groups": [group.id()], "fixed_ips": [{"ip_address": address}]})
    };
    let local = site
        .api
        .create_all("ports", (0..48).map(|number| with(member(number), "binding:host_id", node.name())).collect())?;
    node.vsctl(local.iter().map(internal_port).collect::<String>())?;
    for batch in 0..10 {
        site.api.create_all("ports", (0..95).map(|number| member(48 + 95 * batch + number)).collect())?;
    }
    local.iter().try_for_each(|port| site.api.wait_active(port))?;
    let flows = || -> Result<BTreeSet<String>> { Ok(node.written_flows()?.into_iter().collect()) };
    let addresses = || Ok::<_, anyhow::Error>(flows()?.iter().filter(|flow| flow.ends_with(",1/2)")).count());
    eventually("two flows for each address", || Ok(addresses()? == 2 * 1002))?;
    let before = flows()?;
    println!("{} flows for 1,000 members, 50 of them local", before.len());
    assert!(before.len() < 2 * 1002 + 50 * 40 + 100, "{} flows", before.len());

    let began = Instant::now();
    site.api.create("ports", member(2000))?;
    eventually("the new member's flows", || Ok(addresses()? == 2 * 1003))?;
    assert_eq!(flows()?.symmetric_difference(&before).count(), 2);
    assert!(written_within(node, || began.elapsed())? <= 2);

    connects(&leaver, v4(10), 7)?;
    site.api.update(leaver.port(), json!({"security_groups": [site.group()?.id()]}))?;
    is_cut_off(&leaver, v4(10), 7)?;
    site.api
        .list(&format!("security-group-rules?remote_group_id={}", group.id()))?
        .iter()
        .try_for_each(|rule| site.api.delete(rule))?;
    eventually("the members' flows to go with the last rule", || Ok(!flows()?.iter().any(|flow| flow.contains("conj"))))
}

fn internal_port(port: &Resource) -> String {
    let (name, id, mac) = (format!("tap{:.11}", port.id()), port.id(), port.mac());
    format!(
        " -- add-port br-int {name} -- set Interface {name} type=internal external_ids:iface-id={id} 'external_ids:attached-mac=\"{mac}\"'"
    )
}

/// Plays a server that pushes a rule which no API would accept.
fn push_rule(lab: &Lab, rule: Value) -> Result<()> {
    let primitive = json!({
        "versioned_object.name": "SecurityGroupRule",
        "versioned_object.namespace": "versionedobjects",
        "versioned_object.version": "1.2",
        "versioned_object.data": rule,
    });
    let push =
        json!({"method": "push", "version": "1.1", "args": {"resource_list": [primitive], "event_type": "updated"}});
    let (_proxy, url) = lab.broker_proxy()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let connection =
            Connection::connect(&(url.replace("rabbit://", "amqp://") + "%2f"), Default::default()).await?;
        let (channel, exchange) = (connection.create_channel().await?, "neutron-vo-SecurityGroupRule-1.2_fanout");
        channel.confirm_select(Default::default()).await?;
        let body = push.to_string();
        channel
            .basic_publish(exchange.into(), "".into(), Default::default(), body.as_bytes(), Default::default())
            .await?
            .await?;
        Ok(())
    })
}

#[test]
fn f20_overlapping_rules_give_their_union_and_a_broken_one_nothing() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).role(Role::Dhcp, &[]).up()?;
    let site = Site::new(&lab, "first", json!({}))?;
    let (clients, ranged, whole) = (site.group()?, site.group()?, site.group()?);
    site.allow(&ranged, with(ports("tcp", 5, 100), "remote_group_id", clients.id()))?;
    let any_tcp = site.allow(&whole, json!({"protocol": "tcp", "remote_group_id": clients.id()}))?;
    let client = site.guest_with(2, 10, json!({"security_groups": [clients.id()]}))?;
    let server = site.guest(11, &[&ranged, &whole])?;
    let _echoes = [server.serve(7)?, server.serve(200)?];
    [7, 200].into_iter().try_for_each(|port| connects(&client, v4(11), port))?;
    let stream = client.stream_tcp(v4(11), 7)?;
    site.api.delete(&any_tcp)?;
    is_cut_off(&client, v4(11), 200)?;

    let id = uuid::Uuid::new_v4().to_string();
    let rule = json!({"id": id, "security_group_id": whole.id(), "direction": "ingress", "ethertype": "IPv4"});
    push_rule(&lab, with(rule, "remote_ip_prefix", "198.19.0.0/33"))?;
    let report = format!("rule {id} allows nothing: \"198.19.0.0/33\" is not an IP prefix");
    eventually("explain to report the rule", || {
        Ok(lab.node(1).isospin(&["explain", server.port().id()])?.contains(&report))
    })?;
    assert!(!client.can_connect(v4(11), 200)?);

    let second = Site::new(&lab, "second", json!({}))?;
    let (a, b) = (second.guest_with(1, 10, json!({}))?, second.guest_with(2, 11, json!({}))?);
    a.ping(b.ip())?;
    stream.stop().lossless()
}

#[test]
fn f21_a_wildcard_pair_does_not_make_a_member_of_everybody() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let site = Site::new(&lab, "first", json!({}))?;
    let (members, others) = (site.group()?, site.group()?);
    site.allow(&members, json!({"remote_group_id": members.id()}))?;
    site.allow(&others, json!({"protocol": "icmp"}))?;
    let wildcard = json!({"security_groups": [members.id()], "allowed_address_pairs": [{"ip_address": "0.0.0.0/0"}]});
    let (gateway, member, stranger) =
        (site.guest_with(1, 10, wildcard)?, site.guest(11, &[&members])?, site.guest(12, &[&others])?);
    let _echo = member.serve(7)?;
    gateway.add_address(&format!("{}/20", v4(77)))?;
    gateway.stream_udp(Some(v4(77)), v4(11), 7)?.wait_flowing()?;
    member.ping(stranger.ip())?;
    assert!(!stranger.can_connect(v4(11), 7)?);
    Ok(())
}

#[test]
fn f3_every_table_returns_after_open_vswitch_restarts_and_nothing_slips_through() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).qos().up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let (members, policy) = (site.group()?, site.api.create("qos/policies", json!({"name": "test"}))?);
    site.allow(&members, json!({"remote_group_id": members.id()}))?;
    site.api.post(
        &format!("{}/bandwidth_limit_rules", policy.path()),
        json!({"bandwidth_limit_rule": {"max_kbps": 9000}}),
    )?;
    let limited = site.guest_with(1, 10, json!({"security_groups": [members.id()], "qos_policy_id": policy.id()}))?;
    let (member, stranger) = (site.guest(11, &[&members])?, site.guest(12, &[&site.group()?])?);
    let state = || -> Result<_> {
        let flows = node.written_flows()?;
        let meters = node.ofctl("dump-meters br-int")?;
        Ok((flows, meters.lines().skip(1).collect::<String>()))
    };
    let before = state()?;
    assert!(before.1.contains("rate=9000"), "{}", before.1);
    let intrusions = member.capture("eth0", &format!("udp and src host {}", stranger.ip()))?;
    let _intruder = stranger.stream_udp(None, v4(11), 7)?;

    let (database, switch) = (node.ovsdb(), node.vswitchd());
    let stream = limited.stream_ping(member.ip())?;
    database.crash_and_start()?;
    eventually("the agent to be in sync", || node.isospin(&["verify"]).map(|_| true))?;
    stream.stop().lossless()?;
    for victims in [&[&switch][..], &[&database, &switch], &[&switch, &switch]] {
        victims.iter().try_for_each(|victim| victim.crash_and_start())?;
        eventually("the same flows and meters", || Ok(state()? == before))?;
        limited.ping(member.ip())?;
    }
    assert_eq!(intrusions.text()?, "");
    Ok(())
}

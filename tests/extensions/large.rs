//! Sets of flows that take many bundles, or that the switch refuses.

use isospin_lab::{Lab, Result, Role, State, Value, eventually, json};

use crate::support::{ISOSPIN, Site, connects, is_cut_off, ports, v4, with};

#[test]
fn large_sets_are_written_kept_repaired_and_set_aside_while_a_neighbour_works() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let (group, neighbours) = (site.group()?, site.group()?);
    site.allow(&neighbours, ports("tcp", 7, 7))?;
    let addresses = |first: u8| (0..2100).map(move |number| format!("{first}.0.{}.{}/32", number / 100, number % 100));
    let listed: Value = addresses(100).chain([format!("{}/32", v4(10))]).collect();
    let listed = site.api.create("address-groups", json!({"addresses": listed}))?;
    site.allow(&group, with(ports("tcp", 7, 7), "remote_address_group_id", listed.id()))?;
    for number in 0..30 {
        site.allow(&group, with(ports("udp", 1, 65_534), "remote_ip_prefix", format!("192.0.2.{number}/32")))?;
    }
    let (client, server) = (site.guest(10, &[&neighbours])?, site.guest(11, &[&group])?);
    let count =
        |selection: &str| anyhow::Ok(node.ofctl(format!("dump-flows br-int {selection}"))?.matches(",1/2)").count());
    assert_eq!(count("")?, 2 * 2101, "the port is ACTIVE before its group is whole");
    let _echoes = [server.serve(7)?, client.serve(7)?];
    let stream = client.stream_tcp(v4(11), 7)?;

    let agent = node.role(Role::Ovs);
    let in_sync = || eventually("the agent to be in sync", || node.isospin(&["verify"]).map(|_| true));
    let one = "table=82,ip,nw_src=100.0.3.3";
    agent.stop()?;
    node.ofctl(format!("del-flows br-int {one}"))?;
    agent.start()?;
    in_sync()?;
    assert_eq!(count(one)?, 1);
    node.ofctl(format!("del-flows br-int {one}"))?;
    eventually("the flow to return", || Ok(count(one)? == 1))?;
    in_sync()?;
    stream.stop().lossless()?;

    let limit = node.flows("br-int")?.iter().filter(|flow| flow.contains("table=82")).count() + 500;
    node.vsctl(format!("-- --id=@t create Flow_Table flow_limit={limit} -- set Bridge br-int flow_tables:82=@t"))?;
    let too_many = site.api.create("address-groups", json!({"addresses": addresses(101).collect::<Value>()}))?;
    let rule = site.allow(&group, with(ports("tcp", 8, 8), "remote_address_group_id", too_many.id()))?;
    node.wait_state(&format!("/ovs/switch/security-groups/addresses-{}", too_many.id()), State::Waiting)?;
    eventually("verify to name the refusal", || {
        Ok(node.isospin(&["verify"]).is_err_and(|report| format!("{report:#}").contains("the table is full")))
    })?;
    connects(&site.guest(12, &[&neighbours])?, v4(10), 7)?;
    connects(&client, v4(11), 7)?;
    site.api.delete(&rule)?;

    site.api.put(&format!("{}/remove_addresses", listed.path()), json!({"addresses": listed["addresses"]}))?;
    is_cut_off(&client, v4(11), 7)?;
    in_sync()?;
    assert_eq!(count("")?, 0);
    Ok(())
}

#[test]
fn after_a_restart_only_its_own_ports_wait_for_a_group_that_the_server_does_not_list() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let other = Site::new(&lab, "second", json!({}))?;
    let (group, others) = (site.group()?, other.group()?);
    site.allow(&group, with(ports("tcp", 7, 7), "remote_group_id", group.id()))?;
    let revoked = site.allow(&group, with(ports("tcp", 8, 8), "remote_group_id", group.id()))?;
    other.allow(&others, with(ports("tcp", 7, 7), "remote_group_id", others.id()))?;
    let member = |number: usize| {
        let address = |host: usize| json!({"ip_address": format!("198.19.{}.{}", 1 + host / 200, 1 + host % 200)});
        let addresses: Value = (number * 800..(number + 1) * 800).map(address).collect();
        site.api.port_with(&site.network, json!({"fixed_ips": addresses, "security_groups": [group.id()]}))
    };
    let [leaving, ..] = [member(0)?, member(1)?, member(2)?];
    let (client, server) = (site.guest(10, &[&group])?, site.guest(11, &[&group])?);
    let _echoes = [server.serve(7)?, server.serve(8)?];
    connects(&client, v4(11), 8)?;
    let stream = client.stream_tcp(v4(11), 7)?;
    let admitted = || anyhow::Ok(node.ofctl("dump-flows br-int table=82,ip")?.matches(",1/2)").count());
    let before = admitted()?;

    // An id that is not text fails every listing of the group's members.
    let sql = |statement: &str| {
        let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=30).executescript(sys.argv[2])";
        node.run(&["python3", "-c", script, &lab.dir().join("neutron.sqlite").display().to_string(), statement])
    };
    let agent = node.role(Role::Ovs);
    agent.stop()?;
    sql(&format!("INSERT INTO isospin_keys VALUES ('port', 'security_groups', '{}', X'FF')", group.id()))?;
    agent.start()?;
    lab.wait_api()?;

    // Its addresses share their flows with those of the first project's guests.
    let (near, far) = (other.guest(10, &[&others])?, other.guest(11, &[&others])?);
    let _echo = far.serve(7)?;
    connects(&near, v4(11), 7)?;
    site.api.delete(&revoked)?;
    is_cut_off(&client, v4(11), 8)?;
    assert_eq!(admitted()?, before + 2);
    node.wait_state(&format!("/ovs/switch/security-groups/{}", group.id()), State::Waiting)?;
    for command in [&["verify"][..], &["explain", server.port().id()]] {
        let report = String::from_utf8(node.try_isospin(command)?.stdout)?;
        assert!(report.contains(&format!("group {}", group.id())), "{report}");
    }

    agent.stop()?;
    std::fs::remove_file(node.state_dir().join("isospin/ovs-cache.json"))?;
    agent.start()?;
    lab.wait_api()?;
    connects(&other.guest(12, &[&others])?, v4(11), 7)?;
    site.api.delete(&leaving)?;
    sql("DELETE FROM isospin_keys WHERE id = X'FF'")?;
    eventually("the list to replace what was found", || Ok(admitted()? == before + 3 - 800))?;
    eventually("the agent to be in sync", || node.isospin(&["verify"]).map(|_| true))?;
    stream.wait_flowing()?;
    stream.stop().lossless()
}

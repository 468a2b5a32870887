//! Metadata, asked for by lab guests and answered by a stand-in for Nova inside the lab.

mod service;

use std::{io::Read, net::Shutdown};

use isospin_lab::{Builder, Lab, Result, Role, eventually, json, wait_for};
use service::{Over, assert_each_gets_its_own, boot, connect, get, nova, passing_for, send, served};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

fn lab() -> Builder {
    Lab::standalone(ISOSPIN).role(Role::Metadata, &[1])
}

fn isolated() -> Builder {
    lab().set("DEFAULT", "enable_isolated_metadata", "true")
}

#[test]
fn guests_with_one_address_each_get_their_own_on_isolated_networks() -> Result<()> {
    let lab = isolated().up()?;
    let nova = nova(&lab)?;
    let ((red, _), (blue, _)) = (boot(&lab, "red")?, boot(&lab, "blue")?);
    assert_each_gets_its_own(&red, &blue)?;

    let headers = passing_for(&blue) + "Cookie: mine\r\n";
    let post = format!("POST /openstack/latest/password?a=%20 HTTP/1.0\r\n{headers}Content-Length: 6\r\n\r\nsecret");
    let answer = served(&red, Over::Ipv4, &post)?;
    assert_eq!(answer["request"], "POST /openstack/latest/password?a=%20 secret");
    assert_eq!(answer["address"], "198.19.0.50");
    assert!(nova.heard().iter().all(|heard| heard.header("cookie").is_empty()));

    lab.server().crash_and_start()?;
    assert_eq!(served(&blue, Over::Ipv4, &get(""))?["instance"], "blue-vm");

    lab.wait_api()?;
    lab.api().update(blue.port(), json!({"device_id": ""}))?;
    assert_eq!(send(&blue, Over::Ipv4, &get(""))?.0, 404, "nothing is remembered of an instance that has left");
    served(&red, Over::Ipv4, &get(""))?;
    drop(nova);
    assert_eq!(send(&red, Over::Ipv4, &get(""))?.0, 503);
    Ok(())
}

#[test]
fn guests_with_one_address_each_get_their_own_through_routers() -> Result<()> {
    let lab = lab().role(Role::L3, &[1]).up()?;
    let _nova = nova(&lab)?;
    let routed = |project| {
        let (guest, subnets) = boot(&lab, project)?;
        let router = lab.api().create("routers", json!({"project_id": project}))?;
        // Linux ignores the advertised route to the IPv6 metadata address unless told otherwise.
        guest.sysctl(&[("ipv6/conf/eth0/accept_ra_rt_info_max_plen", "128")])?;
        for subnet in subnets {
            lab.api().put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": subnet.id()}))?;
        }
        anyhow::Ok(guest)
    };
    assert_each_gets_its_own(&routed("red")?, &routed("blue")?)
}

#[test]
fn a_link_local_address_from_another_of_the_routers_networks_gets_nothing() -> Result<()> {
    let lab = lab().role(Role::L3, &[1]).up()?;
    let (api, _nova) = (lab.api(), nova(&lab)?);
    let (blue, mut subnets) = boot(&lab, "blue")?;
    let open = api.create("networks", json!({"project_id": "blue", "port_security_enabled": false}))?;
    for (ip, cidr) in [(4, "198.19.1.0/24"), (6, "fd19:1::/64")] {
        let subnet = json!({"project_id": "blue", "network_id": open.id(), "ip_version": ip, "cidr": cidr});
        subnets.push(api.create("subnets", subnet)?);
    }
    let fields = json!({"project_id": "blue", "device_id": "other-vm", "device_owner": "compute:nova"});
    let other = lab.boot_port(1, &api.port_with(&open, fields)?)?;
    other.sysctl(&[("ipv6/conf/eth0/accept_ra_rt_info_max_plen", "128")])?;
    let router = api.create("routers", json!({"project_id": "blue"}))?;
    for subnet in subnets {
        api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": subnet.id()}))?;
    }
    assert_eq!(served(&other, Over::Ipv6, &get(""))?["instance"], "other-vm");

    let (own, borrowed) = (other.mac().link_local(), blue.mac().link_local());
    other.sh(format!("ip address add {borrowed}/64 dev eth0 nodad; ip address del {own}/64 dev eth0"))?;
    assert_eq!(wait_for("an answer", || send(&other, Over::Ipv6, &get("")).map(Some))?.0, 404);
    Ok(())
}

#[test]
fn size_connections_and_rate_are_limited_for_each_network() -> Result<()> {
    let lab = isolated()
        .set("metadata_rate_limiting", "rate_limit_enabled", "true")
        .set("metadata_rate_limiting", "base_window_duration", "3600")
        .set("metadata_rate_limiting", "base_query_rate_limit", "20")
        .set("metadata_rate_limiting", "burst_query_rate_limit", "1000")
        .up()?;
    let nova = nova(&lab)?;
    let ((red, _), (blue, _)) = (boot(&lab, "red")?, boot(&lab, "blue")?);
    served(&red, Over::Ipv4, &get(""))?;

    let filler = "x".repeat(9000);
    for (request, status) in [
        (get(&format!("X-Filler: {filler}\r\n")), 431),
        (format!("GET /{} HTTP/1.0\r\n\r\n", &filler[..2000]), 414),
        (format!("POST / HTTP/1.0\r\nContent-Length: 3000\r\n\r\n{}", &filler[..3000]), 413),
        ("DELETE / HTTP/1.0\r\n\r\n".to_owned(), 405),
        ("not HTTP\r\n\r\n".to_owned(), 400),
    ] {
        assert_eq!(send(&red, Over::Ipv4, &request)?.0, status);
    }
    assert_eq!(nova.heard().len(), 1);

    let idle = (0..16).map(|_| connect(&red, Over::Ipv4)).collect::<Result<Vec<_>>>()?;
    assert!(send(&red, Over::Ipv4, &get("")).is_err(), "a 17th connection is closed unanswered");
    served(&blue, Over::Ipv4, &get(""))?;
    for mut connection in idle {
        connection.shutdown(Shutdown::Write)?;
        connection.read_to_end(&mut Vec::new())?;
    }

    eventually("a refusal", || Ok(send(&red, Over::Ipv4, &get(""))?.0 == 429))?;
    assert!(nova.heard().len() <= 21);
    served(&blue, Over::Ipv4, &get("")).map(drop)
}

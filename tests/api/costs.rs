//! What the largest requests cost the server, in processor time, beside the same work in small ones.

use std::{collections::BTreeSet, fs, net::Ipv4Addr};

use isospin_lab::{Lab, Resource, Result, Value, json};

use crate::{member_of, refused, server};

/// Clock ticks that the server spends during `work`.
fn cost(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let ticks = || -> Result<u64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", lab.server().pid()?.id()))?;
        stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|ticks| Ok(ticks.parse::<u64>()?)).sum()
    };
    let before = ticks()?;
    work()?;
    Ok(ticks()? - before)
}

#[track_caller]
fn assert_alike(what: &str, usual: u64, extreme: u64) {
    println!("{what}: {usual} ticks, and {extreme} at the extreme");
    assert!(extreme <= 3 * usual + 20, "{what}: {extreme} ticks against {usual}");
}

fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0000 + number)
}

fn port_with(network: &Resource, addresses: usize) -> Value {
    json!({"network_id": network.id(), "fixed_ips": vec![json!({"subnet_id": network["subnets"][0]}); addresses]})
}

#[test]
fn large_requests_cost_in_proportion() -> Result<()> {
    let lab = server().set("quotas", "quota_port", "500").up()?;
    let api = &member_of(&lab, "amber");
    let network = api.network("10.0.0.0/8")?;
    let ports = |times: u32, size: u32| {
        cost(&lab, || {
            for _ in 0..times {
                let port = api.create("ports", port_with(&network, size as usize))?;
                assert_eq!(BTreeSet::from_iter(port.ips()).len(), size as usize);
                let kept = json!({"fixed_ips": port.ips().iter().rev().map(|ip| json!({"ip_address": ip})).collect::<Value>()});
                assert_eq!(api.update(&port, kept)?.ips(), port.ips());
                let others: Value = (2..size + 2).map(|number| json!({"ip_address": address(number)})).collect();
                api.delete(&api.update(&port, json!({"fixed_ips": others}))?)?;
            }
            Ok(())
        })
    };
    assert_alike("a port's addresses", ports(10, 100)?, ports(1, 1000)?);

    let rules = |times: u16, size: u16| {
        cost(&lab, || {
            for _ in 0..times {
                let group = api.create("security-groups", json!({}))?;
                let rule = |number| json!({"security_group_id": group.id(), "direction": "ingress", "remote_ip_prefix": address(number)});
                api.create_all("security-group-rules", (0..size.into()).map(rule).collect())?;
            }
            Ok(())
        })
    };
    assert_alike("a group's rules", rules(10, 50)?, rules(1, 500)?);

    // 4,093 addresses, of which the last request takes the last.
    let small = api.network("10.0.0.0/20")?;
    let forty = || cost(&lab, || api.create_all("ports", vec![json!({"network_id": small.id()}); 40]).map(drop));
    let empty = forty()?;
    api.create_all("ports", [1000, 1000, 1000, 1000, 13].map(|size| port_with(&small, size)).into())?;
    assert_alike("a nearly full subnet", empty, forty()?);
    refused(api, "POST ports", json!({"port": port_with(&small, 1)}), 409, "IpAddressGenerationFailure");

    let terms = |count| (0..count).map(|number| format!("&fixed_ips=ip_address%3D{}", address(number * 4)));
    let filter = |count| format!("ports?fields=id{}", terms(count).collect::<String>());
    let all = cost(&lab, || api.list("ports").map(drop))?;
    assert_alike("a long filter", all, cost(&lab, || api.list(&filter(1000)).map(drop))?);

    // Neither refusal is the one that making the first port would bring.
    let mut bulk = vec![port_with(&small, 1); 500];
    refused(api, "POST ports", json!({"ports": bulk}), 409, "['port']");
    bulk[499] = port_with(&small, 1001);
    refused(api, "POST ports", json!({"ports": bulk}), 400, "at most 1000");
    Ok(())
}

//! QoS policies on floating IPs and gateways.

use std::{
    net::{SocketAddr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use isospin_lab::{Guest, Host, Namespace, OUTSIDE_IP, Resource, Result, Value, eventually, json, refused, wait_for};

use crate::site::Site;

const PAYLOAD: usize = 972;
/// With the IP and UDP headers.
const KILOBITS_PER_PACKET: f64 = 8.0;
const PACKETS: u32 = 1500;
const SPACING: Duration = Duration::from_millis(1);

/// A UDP stream that a guest has opened to the outside, so that it passes any translation both ways.
struct Stream {
    inside: UdpSocket,
    outside: UdpSocket,
}

impl Stream {
    fn open(site: &Site, guest: &Guest) -> Result<Self> {
        let bind = |namespace: &Namespace| namespace.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?));
        let (inside, outside) = (bind(guest)?, bind(&site.lab.outside())?);
        inside.connect(SocketAddr::from((OUTSIDE_IP, outside.local_addr()?.port())))?;
        for socket in [&inside, &outside] {
            socket.set_read_timeout(Some(Duration::from_millis(500)))?;
        }
        let seen_as = wait_for("the outside to hear the guest", || {
            inside.send(b"hello")?;
            Ok(Some(outside.recv_from(&mut [0; 8])?.1))
        })?;
        outside.connect(seen_as)?;
        Ok(Self { inside, outside })
    }

    /// Sends up to 8,000 kbit/s each way. A limit passes its rate, and at most a second's worth besides.
    fn is_limited_to(&self, egress: Option<f64>, ingress: Option<f64>) -> Result<()> {
        for (from, to, limit) in [(&self.inside, &self.outside, egress), (&self.outside, &self.inside, ingress)] {
            let began = Instant::now();
            let (packets, seconds) = thread::scope(|scope| {
                let receiver = scope.spawn(|| {
                    let sizes = std::iter::from_fn(|| to.recv(&mut [0; PAYLOAD]).ok());
                    sizes.filter(|&size| size == PAYLOAD).count()
                });
                for _ in 0..PACKETS {
                    from.send(&[0; PAYLOAD]).unwrap();
                    thread::sleep(SPACING);
                }
                (receiver.join().unwrap(), began.elapsed().as_secs_f64())
            });
            let (passed, sent) = (packets as f64 * KILOBITS_PER_PACKET, f64::from(PACKETS) * KILOBITS_PER_PACKET);
            println!("{passed} of {sent} kbit passed in {seconds:.1} s under a limit of {limit:?} kbit/s");
            let (least, most) = limit.map_or((sent * 0.75, sent), |rate| (rate * 1.5, rate * (seconds + 1.0)));
            ensure!((least..=most).contains(&passed), "{passed} kbit passed, and not {least} to {most}");
        }
        Ok(())
    }
}

fn policy(site: &Site, limits: &[(&str, u32)]) -> Result<(Resource, Vec<String>)> {
    let policy = site.lab.api().create("qos/policies", json!({"name": "limited"}))?;
    let (path, mut rules) = (format!("{}/bandwidth_limit_rules", policy.path()), Vec::new());
    for (direction, kbps) in limits {
        let rule =
            site.lab.api().post(&path, json!({"bandwidth_limit_rule": {"direction": direction, "max_kbps": kbps}}))?;
        rules.push(format!("{path}/{}", rule["bandwidth_limit_rule"]["id"].as_str().unwrap()));
    }
    Ok((policy, rules))
}

/// Waits until a host's namespace of the router has these limits, in kbit/s.
fn wait_limits(site: &Site, (node, prefix): (&Host, &str), wanted: &[u64]) -> Result<()> {
    eventually(&format!("the limits {wanted:?}"), || {
        let listed = node.netns(&format!("{prefix}-{}", site.router.id())).sh("nft list ruleset")?;
        let rates = listed.split("limit rate over ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<u64>());
        let mut found = rates.map(|bytes| Ok(bytes? / 125)).collect::<Result<Vec<_>>>()?;
        found.sort_unstable();
        ensure!(found == wanted, "{listed}");
        Ok(true)
    })
}

/// The guests are on `node`. Each place is a host and the start of a namespace's name.
pub fn limits_hold(site: &Site, node: usize, of_floating_ip: (&Host, &str), of_gateway: (&Host, &str)) -> Result<()> {
    let (api, network) = (site.lab.api(), site.network("198.19.0.0/24")?);
    let (public, private) = (site.lab.boot(node, &network)?, site.lab.boot(node, &network)?);
    let (floating, address) = site.floating_ip(Some(&public))?;
    site.lab.outside().ping(address)?;
    let (own, shared) = (Stream::open(site, &public)?, Stream::open(site, &private)?);

    let (both_ways, rules) = policy(site, &[("egress", 600), ("ingress", 1100)])?;
    let limited = api.update(&floating, json!({"qos_policy_id": both_ways.id()}))?;
    assert_eq!((limited.text("qos_policy_id"), limited.text("port_id")), (both_ways.id(), public.port().id()));
    wait_limits(site, of_floating_ip, &[600, 1100])?;
    own.is_limited_to(Some(600.0), Some(1100.0))?;
    shared.is_limited_to(None, None)?;
    let (outward, inward) = (format!("600 kbit/s from {address}"), format!("1100 kbit/s to {address}"));
    let explained = of_floating_ip.0.isospin(&["explain", public.port().id()])?;
    assert!(explained.contains(&format!("QoS allows {outward} and {inward}")), "{explained}");
    let trace =
        |guest: &Guest| of_floating_ip.0.isospin(&["trace", guest.port().id(), "--to", &OUTSIDE_IP.to_string()]);
    let (limited, free) = (trace(&public)?, trace(&private)?);
    assert!(limited.contains(&outward) && !free.contains("QoS"), "{limited}{free}");
    refused(api, &format!("DELETE {}", both_ways.path()), Value::Null, 409, floating.id());
    api.put(&rules[0], json!({"bandwidth_limit_rule": {"max_kbps": 900}}))?;
    wait_limits(site, of_floating_ip, &[900, 1100])?;
    // The largest and the smallest values that the API takes.
    api.put(&rules[0], json!({"bandwidth_limit_rule": {"max_kbps": 1, "max_burst_kbps": i32::MAX}}))?;
    api.put(&rules[1], json!({"bandwidth_limit_rule": {"max_kbps": i32::MAX}}))?;
    wait_limits(site, of_floating_ip, &[1])?;
    api.update(&floating, json!({"qos_policy_id": null}))?;
    wait_limits(site, of_floating_ip, &[])?;

    let (inward, _) = policy(site, &[("ingress", 700)])?;
    let gateway = |mut info: Value| {
        info["network_id"] = site.external.id().into();
        api.update(&site.router, json!({"external_gateway_info": info})).map(|it| it["external_gateway_info"].clone())
    };
    gateway(json!({"qos_policy_id": inward.id()}))?;
    assert_eq!(gateway(json!({}))?["qos_policy_id"], inward.id(), "a request that does not name it keeps it");
    wait_limits(site, of_gateway, &[700])?;
    shared.is_limited_to(None, Some(700.0))?;
    own.is_limited_to(None, None)?;
    for (host, _) in [of_floating_ip, of_gateway] {
        eventually("verify finds no difference", || host.isospin(&["verify"]).map(|_| true))?;
    }
    assert!(gateway(json!({"qos_policy_id": null}))?["qos_policy_id"].is_null());
    wait_limits(site, of_gateway, &[])?;
    [both_ways, inward].iter().try_for_each(|policy| api.delete(policy))
}

/// A stock agent polices with tc, which takes a kernel that has `act_police`.
pub fn limits_hold_with_a_stock_agent(site: &Site) -> Result<()> {
    let (api, network) = (site.lab.api(), site.network("198.19.0.0/24")?);
    let (public, private) = (site.lab.boot(1, &network)?, site.lab.boot(1, &network)?);
    let (floating, address) = site.floating_ip(Some(&public))?;
    site.lab.outside().ping(address)?;
    let (own, shared) = (Stream::open(site, &public)?, Stream::open(site, &private)?);
    let gateway = api.list("ports?device_owner=network:router_gateway")?.remove(0);
    let wait_policed = |kbps: u32| {
        eventually(&format!("a filter for {kbps} kbit/s"), || {
            let show = format!("tc filter show dev qg-{:.11}", gateway.id());
            Ok(site.namespace().sh(format!("{show}; {show} ingress"))?.contains(&format!("rate {kbps}Kbit")))
        })
    };

    let (both_ways, rules) = policy(site, &[("egress", 600), ("ingress", 400)])?;
    api.update(&floating, json!({"qos_policy_id": both_ways.id()}))?;
    [600, 400].into_iter().try_for_each(wait_policed)?;
    own.is_limited_to(Some(600.0), Some(400.0))?;
    api.put(&rules[0], json!({"bandwidth_limit_rule": {"max_kbps": 900}}))?;
    wait_policed(900)?;

    let (outward, _) = policy(site, &[("egress", 700)])?;
    let info = json!({"network_id": site.external.id(), "qos_policy_id": outward.id()});
    api.update(&site.router, json!({"external_gateway_info": info}))?;
    wait_policed(700)?;
    shared.is_limited_to(Some(700.0), None)
}

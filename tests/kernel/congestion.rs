//! A minimum bandwidth on a link that cannot carry all that it is offered.

use std::{
    iter,
    net::UdpSocket,
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use isospin_lab::{Guest, OUTSIDE_IP, Result, eventually, json};

use crate::standalone::Scene;

const LINK_KBPS: u64 = 2000;
const MINIMUM_KBPS: u64 = 1500;
const FRAME_BYTES: usize = 1250;
/// Ethernet, IPv4 and UDP.
const HEADER_BYTES: usize = 42;
/// At this pace, a frame a round is 500 kbit/s.
const ROUND: Duration = Duration::from_millis(20);
const ROUNDS: u32 = 400;

pub fn minimum_bandwidth(Scene { lab, .. }: &Scene) -> Result<()> {
    let (api, node) = (lab.api(), lab.node(1));
    let flat = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let network = api.create("networks", flat)?;
    api.subnet(&network, "198.18.2.0/24", json!({"gateway_ip": OUTSIDE_IP}))?;
    let policy = api.create("qos/policies", json!({}))?;
    let rule = json!({"minimum_bandwidth_rule": {"min_kbps": MINIMUM_KBPS}});
    api.post(&format!("{}/minimum_bandwidth_rules", policy.path()), rule)?;
    let assured = lab.boot_port(1, &api.port_with(&network, json!({"qos_policy_id": policy.id()}))?)?;
    let (plain, hog) = (lab.boot(1, &network)?, lab.boot(1, &network)?);
    let guests = [&assured, &plain, &hog];
    guests.iter().try_for_each(|guest| guest.ping(OUTSIDE_IP))?;

    // A veth has no speed of its own, so the row of its queues gives it one.
    eventually("the uplink gets a speed", || {
        let row = node.vsctl("get Port phys1 qos")?;
        node.vsctl(format!("set QoS {row} other_config:max-rate={}", LINK_KBPS * 1000))?;
        Ok(node.sh("tc class show dev phys1")?.contains("ceil 2Mbit"))
    })?;
    let receiver = lab.outside().enter(|| Ok(UdpSocket::bind(("0.0.0.0", 9))?))?;
    let [assured_kbps, plain_kbps, hog_kbps] = received(&receiver, [(&assured, 3), (&plain, 3), (&hog, 9)])?;
    println!("of {LINK_KBPS} kbit/s: {assured_kbps} with a minimum, {plain_kbps} without, {hog_kbps} for the hog");
    ensure!(assured_kbps >= MINIMUM_KBPS * 95 / 100, "the minimum did not hold");
    ensure!(plain_kbps < MINIMUM_KBPS / 3, "the link was not congested");
    ensure!(plain_kbps + hog_kbps >= (LINK_KBPS - MINIMUM_KBPS) * 9 / 10, "the rest of the link went unused");

    for guest in guests {
        guest.unplug()?;
        api.delete(guest.port())?;
    }
    api.delete(&network)
}

/// Has each guest send so many frames a round, and returns the kbit/s that arrive from each.
fn received<const N: usize>(receiver: &UdpSocket, senders: [(&Guest, usize); N]) -> Result<[u64; N]> {
    let open = |guest: &Guest| guest.enter(|| Ok(UdpSocket::bind(("0.0.0.0", 0))?));
    let sockets = senders.iter().map(|(guest, _)| open(guest)).collect::<Result<Vec<_>>>()?;
    sockets.iter().chain([receiver]).try_for_each(|socket| socket.set_nonblocking(true))?;

    let (started, mut bits) = (Instant::now(), [0; N]);
    for round in 1..=ROUNDS {
        for (socket, &(_, frames)) in iter::zip(&sockets, &senders) {
            for _ in 0..frames {
                // A full buffer is the congestion.
                let _ = socket.send_to(&[0; FRAME_BYTES - HEADER_BYTES], (OUTSIDE_IP, 9));
            }
        }
        thread::sleep((started + ROUND * round).saturating_duration_since(Instant::now()));
        while let Ok((_, from)) = receiver.recv_from(&mut [0; FRAME_BYTES]) {
            if let Some(sender) = senders.iter().position(|(guest, _)| guest.ip() == from.ip()) {
                bits[sender] += FRAME_BYTES as u64 * 8;
            }
        }
    }
    Ok(bits.map(|bits| bits / started.elapsed().as_millis() as u64))
}

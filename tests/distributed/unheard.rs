//! A guest that speaks only through its router, and whose address other hosts therefore never learn.

use isospin_lab::{Result, eventually, json};

use crate::scene::Scene;

/// One of the two receivers is bound nowhere, so that what is routed to it comes to every host.
pub fn what_is_routed_to_an_unknown_address_reaches_no_open_port(scene: &Scene) -> Result<()> {
    let (lab, api) = (scene.lab(), scene.lab().api());
    for pair in &scene.pairs {
        let network = &pair.networks[1];
        let absent = api.port(network)?;
        let mut captures = Vec::new();
        for node in [2, 3] {
            let open = lab.plug(node, &api.port_with(network, json!({"port_security_enabled": false}))?)?;
            api.wait_active(open.port())?;
            captures.push(open.capture_incoming("eth0", "udp port 9")?);
        }
        let at_receiver = pair.private.capture_incoming("eth0", "udp port 9")?;
        let socket = pair.public.enter(|| Ok(std::net::UdpSocket::bind(("0.0.0.0", 0))?))?;
        eventually("routed datagrams to arrive", || {
            lab.node(2).ofctl("del-flows br-int table=64")?;
            lab.node(2).flush_datapath()?;
            for address in [absent.ip(), pair.private.ip()] {
                socket.send_to(b"routed", (address, 9))?;
            }
            Ok(at_receiver.frames()?.len() >= 3)
        })?;
        for capture in captures {
            assert_eq!(capture.text()?, "");
        }
    }
    Ok(())
}

//! Real fragments through the userspace datapath's tracker.

use isospin_lab::eventually;
use isospin_ovs::FragmentMode;

use super::*;
use crate::plan::packet::checksum;

/// The payload of each fragment.
const PIECE: u16 = 400;

/// One UDP packet from host 4 to a guest, in so many frames.
fn frames(to: u8, id: u16, count: u16) -> impl Iterator<Item = String> {
    (0..count).map(move |index| {
        let place = (u16::from(index + 1 < count) << 13) | (index * (PIECE / 8));
        let words = [0x4500, 20 + PIECE, id, place, 0x4011, 0, 0x0a00, 4, 0x0a00, to.into()];
        let mut packet = words.map(u16::to_be_bytes).concat();
        let sum = checksum(&packet);
        packet[10..12].copy_from_slice(&sum.to_be_bytes());
        packet.extend([id, 7, count * PIECE, 0].map(u16::to_be_bytes).concat());
        packet.resize(usize::from(20 + PIECE), 0);
        let frame = [&mac(to.into()).0[..], &mac(4).0[..], &[8, 0][..], &packet[..]].concat();
        frame.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
    })
}

#[tokio::test]
async fn what_is_left_of_a_refused_packet_in_many_fragments_reaches_nobody() {
    let mut bridge = Bridge::start().await;
    bridge.filter(&[(Mode::Stateful, Vec::new()), (Mode::Stateful, allow_all(Direction::Ingress))]).await;
    bridge.switch.set_fragment_mode(FragmentMode::NxMatch).await.unwrap();
    let control = bridge.sandbox.path("ovs-vswitchd.ctl");
    appctl(&control, "dpctl/ipf-set-min-frag", &["v4", "400"], Timeouts::default()).await.unwrap();
    let sent_to = |port: u32| -> isospin_lab::Result<u16> {
        let counters = bridge.sandbox.shell(&format!("ovs-ofctl dump-ports br0 {port}"))?;
        Ok(counters.split_once("tx pkts=").unwrap().1.split_once(',').unwrap().0.parse()?)
    };
    let mut expected = 0;
    // The leftovers are returned with a whole packet, and then with the fragments of one.
    for (id, count) in [(1, 1), (2, 3)] {
        for frame in frames(1, id, 150).chain(frames(2, id, count)) {
            appctl(&control, "netdev-dummy/receive", &["p3", frame.as_str()], Timeouts::default()).await.unwrap();
        }
        expected += count;
        eventually("the allowed packet", || Ok(sent_to(2)? >= expected)).unwrap();
        assert_eq!([1, 2].map(|port| sent_to(port).unwrap()), [0, expected]);
    }
}

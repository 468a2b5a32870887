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

impl Bridge {
    async fn receive(&self, frames: impl Iterator<Item = String>) {
        let control = self.sandbox.path("ovs-vswitchd.ctl");
        for frame in frames {
            appctl(&control, "netdev-dummy/receive", &["p3", frame.as_str()], Timeouts::default()).await.unwrap();
        }
    }

    /// Once the second guest has been sent `count` frames, the first must have been sent none.
    fn assert_only_the_second_got(&self, count: u16) {
        let sent_to = |port: u32| -> isospin_lab::Result<u16> {
            let counters = self.sandbox.shell(&format!("ovs-ofctl dump-ports br0 {port}"))?;
            Ok(counters.split_once("tx pkts=").unwrap().1.split_once(',').unwrap().0.parse()?)
        };
        eventually("the allowed packet", || Ok(sent_to(2)? >= count)).unwrap();
        assert_eq!([1, 2].map(|port| sent_to(port).unwrap()), [0, count]);
    }
}

#[tokio::test]
async fn fragments_too_small_to_be_put_together_do_not_pass_a_stateless_port_as_port_0() {
    let mut bridge = Bridge::start().await;
    let (protocol, any) = (Some("udp".to_owned()), allow_all(Direction::Ingress).remove(0));
    let other_ports = Traffic { protocol, port_range_min: Some(0), port_range_max: Some(5), ..any };
    bridge.filter(&[(Mode::Stateless, vec![other_ports]), (Mode::Stateless, allow_all(Direction::Ingress))]).await;
    bridge.switch.set_fragment_mode(FragmentMode::NxMatch).await.unwrap();
    // A last fragment may have any size, so the tracker would keep that.
    bridge.receive(frames(1, 1, 3).take(2).chain(frames(2, 1, 3).take(2))).await;
    bridge.assert_only_the_second_got(2);
}

#[tokio::test]
async fn what_is_left_of_a_refused_packet_in_many_fragments_reaches_nobody() {
    let mut bridge = Bridge::start().await;
    bridge.filter(&[(Mode::Stateful, Vec::new()), (Mode::Stateful, allow_all(Direction::Ingress))]).await;
    bridge.switch.set_fragment_mode(FragmentMode::NxMatch).await.unwrap();
    let control = bridge.sandbox.path("ovs-vswitchd.ctl");
    appctl(&control, "dpctl/ipf-set-min-frag", &["v4", "400"], Timeouts::default()).await.unwrap();
    let mut expected = 0;
    // The leftovers are returned with a whole packet, and then with the fragments of one.
    for (id, count) in [(1, 1), (2, 3)] {
        bridge.receive(frames(1, id, 150).chain(frames(2, id, count))).await;
        expected += count;
        bridge.assert_only_the_second_got(expected);
    }
}

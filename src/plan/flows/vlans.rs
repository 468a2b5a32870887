//! Local VLANs: the tags that keep networks apart on one host.

use std::{collections::BTreeSet, fmt};

use isospin_model::{NetworkId, Segment};
use isospin_ovs::Map;

const HIGHEST: u16 = 4094;

/// A network's tag on this host, which is also its connection tracking zone. It means nothing on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LocalVlan(u16);

impl LocalVlan {
    /// The tag of a port that belongs to no network.
    pub(crate) const DEAD: u16 = 4095;

    pub(crate) fn new(tag: u16) -> Option<Self> {
        (1..=HIGHEST).contains(&tag).then_some(Self(tag))
    }

    pub(crate) fn get(self) -> u16 {
        self.0
    }
}

impl fmt::Display for LocalVlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a port's row in OVSDB remembers of its network. The stock agent keeps the same record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Record {
    pub vlan: LocalVlan,
    pub network: Option<NetworkId>,
    pub segmentation_id: Option<u32>,
}

impl Record {
    const SEGMENTATION_ID: &str = "segmentation_id";

    /// From a port's `tag` and `other_config`.
    pub(crate) fn read(tag: Option<u16>, config: &Map) -> Option<Self> {
        Some(Self {
            vlan: LocalVlan::new(tag?)?,
            network: config.get("net_uuid").and_then(|id| id.parse().ok()),
            segmentation_id: config.get(Self::SEGMENTATION_ID).and_then(|id| id.parse().ok()),
        })
    }

    /// The `other_config` entries of a port on this network; `None` for one that must be absent.
    pub(crate) fn entries(
        vlan: LocalVlan,
        network: NetworkId,
        segment: &Segment,
    ) -> [(&'static str, Option<String>); 5] {
        [
            ("net_uuid", Some(network.to_string())),
            ("network_type", Some(segment.network_type().to_string())),
            ("physical_network", Some(segment.physical_network().unwrap_or("None").to_owned())),
            (Self::SEGMENTATION_ID, segment.segmentation_id().map(|id| id.to_string())),
            ("tag", Some(vlan.to_string())),
        ]
    }
}

/// Hands out local VLANs in rotation, so that a freed tag, and the connections tracked under it, rest for long.
#[derive(Default)]
pub(crate) struct Vlans {
    last: u16,
    /// Tags that were taken from records, out of turn. The rotation passes over each once.
    adopted: BTreeSet<u16>,
}

impl Vlans {
    /// The tag for a network that has none of the tags `in_use`, or `None` if all are taken.
    ///
    /// It gets the one that `records` give it, so that connections survive a restart. Otherwise it gets one that no
    /// record names, not even that of a port whose device is away.
    pub(crate) fn choose(
        &mut self,
        (network, segment): (NetworkId, &Segment),
        in_use: impl IntoIterator<Item = LocalVlan>,
        records: &[Record],
    ) -> Option<LocalVlan> {
        let mut taken = [false; HIGHEST as usize + 1];
        for vlan in in_use {
            taken[usize::from(vlan.0)] = true;
        }
        let its_own = |record: &&Record| {
            (record.network, record.segmentation_id) == (Some(network), segment.segmentation_id())
                && !taken[usize::from(record.vlan.0)]
        };
        if let Some(record) = records.iter().find(its_own) {
            self.adopted.insert(record.vlan.0);
            return Some(record.vlan);
        }
        for record in records.iter() {
            taken[usize::from(record.vlan.0)] = true;
        }
        let turn = (self.last + 1..=HIGHEST).chain(1..=self.last);
        self.last = turn.clone().chain(turn).find(|tag| !self.adopted.remove(tag) && !taken[usize::from(*tag)])?;
        Some(LocalVlan(self.last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(tag: u16, network: NetworkId) -> Record {
        Record { vlan: LocalVlan(tag), network: Some(network), segmentation_id: None }
    }

    #[test]
    fn a_network_gets_its_recorded_tag_and_no_other_network_does() {
        let (old, new) = (NetworkId::random(), NetworkId::random());
        let (mut vlans, records) = (Vlans::default(), [record(1, old)]);
        assert_eq!(vlans.choose((new, &Segment::Local), [], &records), Some(LocalVlan(2)));
        assert_eq!(vlans.choose((old, &Segment::Local), [LocalVlan(2)], &records), Some(LocalVlan(1)));
    }

    #[test]
    fn of_two_networks_recorded_with_one_tag_the_second_moves() {
        let (first, second) = (NetworkId::random(), NetworkId::random());
        let records = [record(1, first), record(1, second)];
        assert_eq!(Vlans::default().choose((second, &Segment::Local), [LocalVlan(1)], &records), Some(LocalVlan(2)));
    }

    #[test]
    fn a_recorded_tag_rests_too_once_its_network_has_left() {
        let (mut vlans, old, new) = (Vlans::default(), NetworkId::random(), NetworkId::random());
        assert_eq!(vlans.choose((old, &Segment::Local), [], &[record(1, old)]), Some(LocalVlan(1)));
        assert_eq!(vlans.choose((new, &Segment::Local), [], &[]), Some(LocalVlan(2)));
    }

    #[test]
    fn tags_rotate_and_run_out() {
        let (mut vlans, network) =
            (Vlans { last: HIGHEST - 1, ..Vlans::default() }, (NetworkId::random(), &Segment::Local));
        assert_eq!(vlans.choose(network, [], &[]), Some(LocalVlan(HIGHEST)));
        assert_eq!(vlans.choose(network, [], &[]), Some(LocalVlan(1)));
        assert_eq!(vlans.choose(network, (1..=HIGHEST).map(LocalVlan), &[]), None);
    }

    #[test]
    fn a_written_record_reads_back_and_a_dead_port_has_none() {
        let network = NetworkId::random();
        let entries = Record::entries(LocalVlan(7), network, &Segment::Local);
        let config = entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        assert_eq!(Record::read(Some(7), &config), Some(record(7, network)));
        assert_eq!(Record::read(Some(LocalVlan::DEAD), &config), None);
    }
}

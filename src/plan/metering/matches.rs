//! Which packets a label counts.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::msgs::{
    metering::{Label, LabelRule},
    objects::Direction,
};

/// A rule that can be used. Its addresses are those between the router's translations: the guest's own, and its peer's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Match {
    pub excluded: bool,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
}

impl Match {
    fn of(rule: &LabelRule) -> Result<Self, String> {
        let (source, destination) = match (prefix(rule.remote_ip_prefix.as_deref())?, rule.direction) {
            (Some(guests), Direction::Egress) => (Some(guests), None),
            (Some(guests), Direction::Ingress) => (None, Some(guests)),
            (None, _) => (prefix(rule.source_ip_prefix.as_deref())?, prefix(rule.destination_ip_prefix.as_deref())?),
        };
        if source.zip(destination).is_some_and(|(from, to)| from.addr().is_ipv4() != to.addr().is_ipv4()) {
            return Err("its prefixes are of different IP versions".to_owned());
        }
        Ok(Self { excluded: rule.excluded, source, destination })
    }
}

fn prefix(text: Option<&str>) -> Result<Option<IpNet>, String> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let prefix = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    prefix.map(|prefix| Some(prefix.trunc())).map_err(|_| format!("{text:?} is not a prefix"))
}

/// The label's rules for one direction, exclusions first. The first that matches a packet decides.
pub(super) fn in_order(label: &Label, direction: Direction) -> Vec<Match> {
    let rules = label.rules.iter().filter(|rule| rule.direction == direction);
    let mut matches = Vec::from_iter(rules.filter_map(|rule| Match::of(rule).ok()));
    matches.sort_by_key(|it| (!it.excluded, it.source, it.destination));
    matches
}

pub(crate) fn counts(label: &Label, direction: Direction, source: IpAddr, destination: IpAddr) -> bool {
    let holds = |prefix: Option<IpNet>, address: IpAddr| prefix.is_none_or(|prefix| prefix.contains(&address));
    let matches = in_order(label, direction);
    let first = matches.iter().find(|it| holds(it.source, source) && holds(it.destination, destination));
    first.is_some_and(|it| !it.excluded)
}

/// Names each rule that cannot be used, and says why.
pub(crate) fn left_out(labels: &[Label]) -> Vec<String> {
    let mut problems = Vec::new();
    for label in labels {
        for rule in &label.rules {
            if let Err(why) = Match::of(rule) {
                problems.push(format!("rule {} of label {} is left out: {why}", rule.id, label.id));
            }
        }
    }
    problems
}

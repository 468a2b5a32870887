//! Flows that say which set each conjunction stands for, so that the next agent can go on using a set's addresses
//! before the server has listed them. They are in the canary's table, which no packet reaches.

use std::collections::BTreeMap;

use isospin_model::{AddressGroupId, SecurityGroupId};
use isospin_ovs::{Field, Flow, Match};
use uuid::Uuid;

use super::{COOKIE, integration_tables::table::CANARY};
use crate::plan::firewall::remote::{Conjunction, RemoteSet};

pub(crate) type Labels = BTreeMap<RemoteSet, Conjunction>;

/// The registers that hold the set's id, from its first bits to its last.
const ID: [u8; 4] = [2, 3, 4, 5];

pub(crate) fn label(set: RemoteSet, conjunction: Conjunction) -> Flow {
    let (kind, id) = match set {
        RemoteSet::Members(group) => (1, group.0),
        RemoteSet::Addresses(group) => (2, group.0),
    };
    let mut matches = Match::new().reg(0, conjunction.0).reg(1, kind);
    for (register, shift) in ID.into_iter().zip([96, 64, 32, 0]) {
        matches = matches.reg(register, (id.as_u128() >> shift) as u32);
    }
    Flow::new(CANARY, 1, matches, [])
}

/// From the canary's table, and a table of rules without the pages of addresses. `None` if the bridge is empty, or has
/// the flows of an agent whose addresses cannot be told from its other flows.
pub(crate) fn read(canaries: &[Flow], rules: &[Flow]) -> Option<Labels> {
    let is_ours = |flow: &Flow| flow.cookie == COOKIE && Conjunction::of(flow).next().is_none();
    let is_usable = !canaries.is_empty() && canaries.iter().chain(rules).all(is_ours);
    is_usable.then(|| canaries.iter().filter_map(read_one).collect())
}

fn read_one(flow: &Flow) -> Option<(RemoteSet, Conjunction)> {
    let register = |number| flow.matches.value(Field::reg(number));
    let id = Uuid::from_u128(ID.into_iter().try_fold(0, |id: u128, number| Some((id << 32) | register(number)?))?);
    let set = match register(1)? {
        1 => RemoteSet::Members(SecurityGroupId(id)),
        2 => RemoteSet::Addresses(AddressGroupId(id)),
        _ => return None,
    };
    Some((set, Conjunction(register(0)? as u32)))
}

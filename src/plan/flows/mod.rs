//! The OpenFlow pipelines of the OVS agent's bridges, as functions of what is wanted. `docs/flows.md` walks through
//! the tables.

pub(crate) mod addresses;
pub(crate) mod backlog;
pub(crate) mod balanced;
pub(crate) mod desired;
pub(crate) mod distributed;
pub(crate) mod integration;
pub(crate) mod ledger;
pub(crate) mod physical;
#[cfg(test)]
mod tests;
pub(crate) mod tunnel;
pub(crate) mod vlans;

use isospin_ovs::{Action, Field, Flow, Learn, LearnSpec, Match, Source};

pub(crate) use ledger::{FlowSet, Owner};
pub(crate) use vlans::LocalVlan;

/// Marks the flows that isospin writes. It spells "isospin".
pub(crate) const COOKIE: u64 = 0x6973_6f73_7069_6e00;
/// Marks the flows that the switch learns on our behalf.
pub(crate) const LEARNED_COOKIE: u64 = COOKIE | 1;

/// The register that holds the OpenFlow port that a frame comes from or is bound for.
pub(super) const PORT_REGISTER: u8 = 5;
/// The register that holds a frame's local VLAN on the integration bridge, once it has been classified.
pub(super) const NETWORK_REGISTER: u8 = 6;
const LEARNED_SECONDS: u16 = 300;

/// What a table does when nothing else matches.
fn otherwise(table: u8, actions: impl IntoIterator<Item = Action>) -> Flow {
    Flow::new(table, 0, Match::new(), actions)
}

/// Teaches `table` to load the port register with the port behind which the sender's address is, among frames that
/// agree on `scope`.
///
/// A learned flow only names a port. Whether that port still exists and may have the frame is decided afterwards, by
/// flows that we do control, so a stale entry costs a flood and never reaches another network.
fn learn_sender(table: u8, scope: &[Field], limit: u32) -> Action {
    let same = scope.iter().map(|field| LearnSpec::Match(field.all(), Source::Field(field.all())));
    let sender = [
        LearnSpec::Match(Field::EthDst.all(), Source::Field(Field::EthSrc.all())),
        LearnSpec::Load(Field::reg(PORT_REGISTER).all(), Source::Field(Field::InPort.all())),
    ];
    let specs = same.chain(sender).collect();
    Learn {
        table,
        priority: 1,
        cookie: LEARNED_COOKIE,
        hard_timeout: LEARNED_SECONDS,
        limit,
        specs,
        ..Learn::default()
    }
    .into()
}

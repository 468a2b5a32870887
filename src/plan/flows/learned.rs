//! The tables in which the switch notes which port an address is behind.
//!
//! A learned flow only names a port. Whether that port still exists and may have the frame is decided afterwards, by
//! flows that we do control, so a stale entry costs a flood and never reaches another network.

use std::collections::BTreeSet;

use isospin_ovs::{Action, Field, Learn, LearnSpec, Source};

use super::{LEARNED_COOKIE, NETWORK_REGISTER, PORT_REGISTER, integration_tables, tunnel_tables};

const SECONDS: u16 = 300;

pub(crate) const INTEGRATION: LearnedTable =
    LearnedTable { number: integration_tables::table::LEARNED, network: &[Field::reg(NETWORK_REGISTER)] };
pub(crate) const TUNNEL: LearnedTable = LearnedTable {
    number: tunnel_tables::table::LEARNED,
    network: &[Field::TunId, Field::reg(tunnel_tables::TYPE_REGISTER)],
};

#[derive(Debug, Clone, Copy)]
pub(crate) struct LearnedTable {
    pub number: u8,
    /// The fields that tell one network's frames from another's.
    network: &'static [Field],
}

impl LearnedTable {
    /// Teaches the table to load the port register with the port behind which the sender's address is.
    pub(super) fn learn_sender(self) -> Action {
        let same = self.network.iter().map(|field| LearnSpec::Match(field.all(), Source::Field(field.all())));
        let sender = [
            LearnSpec::Match(Field::EthDst.all(), Source::Field(Field::EthSrc.all())),
            LearnSpec::Load(Field::reg(PORT_REGISTER).all(), Source::Field(Field::InPort.all())),
        ];
        let (table, specs) = (self.number, same.chain(sender).collect());
        Learn { table, priority: 1, cookie: LEARNED_COOKIE, hard_timeout: SECONDS, specs, ..Learn::default() }.into()
    }

    /// The `groups` of its `Flow_Table` row, which make each network's entries one group.
    pub(crate) fn eviction_groups(self) -> BTreeSet<String> {
        self.network.iter().map(|field| field.all().to_string()).collect()
    }
}

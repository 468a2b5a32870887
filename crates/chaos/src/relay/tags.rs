//! A broker numbers a channel's deliveries without gaps, and clients rely on that. So does the relay, whatever it loses.

use std::collections::{BTreeMap, HashMap};

use super::frames::Command;

#[derive(Default)]
pub(super) struct Tags(HashMap<[u8; 2], Channel>);

#[derive(Default)]
struct Channel {
    delivered: u64,
    /// The broker's tag for each of the client's. A copy has none.
    unsettled: BTreeMap<u64, u64>,
}

impl Tags {
    /// The delivery as the client is to get it.
    pub(super) fn renumber(&mut self, delivery: Command, is_copy: bool) -> Command {
        let channel = self.0.entry(delivery.channel()).or_default();
        channel.delivered += 1;
        if let Some(tag) = delivery.tag().filter(|_| !is_copy) {
            channel.unsettled.insert(channel.delivered, tag);
        }
        delivery.with_tag(channel.delivered)
    }

    /// What the broker is to get for a command of the client's.
    pub(super) fn translate(&mut self, mut command: Command) -> Vec<Command> {
        let Some(last) = command.tag() else { return vec![command] };
        let first = if command.take_multiple() { 0 } else { last };
        let settled = self.0.entry(command.channel()).or_default().unsettled.extract_if(first..=last, |_, _| true);
        settled.map(|(_, tag)| command.clone().with_tag(tag)).collect()
    }

    pub(super) fn close(&mut self, channel: [u8; 2]) {
        self.0.remove(&channel);
    }
}

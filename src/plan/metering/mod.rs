//! From metering labels to nftables rules, and from those rules' counters to notifications.

pub(crate) mod ledger;
pub(crate) mod matches;
pub(crate) mod reports;
pub(crate) mod table;
#[cfg(test)]
mod tests;

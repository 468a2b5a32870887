//! The firewall's tables on the integration bridge. Those that the stock agent has too mean what they mean to it.

use crate::plan::flows::integration;

pub(crate) const ADDRESS_CLAIMS: u8 = 24;
pub(crate) const SOURCE_MAC: u8 = 25;
pub(crate) const SOURCE: u8 = integration::table::EGRESS_FILTER;
pub(crate) const EGRESS_RULES: u8 = 72;
pub(crate) const EGRESS_ACCEPT: u8 = 73;
pub(crate) const EGRESS_FRAGMENTS: u8 = 74;
pub(crate) const RETURNED_FRAGMENTS: u8 = 75;
pub(crate) const PINGS: u8 = 79;
pub(crate) const INGRESS: u8 = integration::table::INGRESS_FILTER;
pub(crate) const INGRESS_RULES: u8 = 82;
pub(crate) const INGRESS_ACCEPT: u8 = 83;
pub(crate) const INGRESS_FRAGMENTS: u8 = 85;
/// These three find out whether a packet's far end is the one that its connection's label names.
pub(crate) const OWN_CONNECTIONS: u8 = 88;
pub(crate) const OWN_SUBNETS: u8 = 89;
pub(crate) const LABEL: u8 = 90;
/// With the `log` extension, what the firewall drops passes these.
pub(crate) const EGRESS_DROPPED: u8 = 95;
pub(crate) const INGRESS_DROPPED: u8 = 96;

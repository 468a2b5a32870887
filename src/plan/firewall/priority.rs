//! The priorities in the two tables of rules, each with one meaning, which is how a trace is read.
//!
//! They lie between stock's rules (70 and up) and its refusals (50 and 40), and our refusals below those. So while a
//! returning stock agent fills the same tables, a packet passes if either of us lets it.

pub(crate) const FRAGMENT: u16 = 70;
pub(crate) const CONTROL: u16 = 69;
pub(crate) const FORBIDDEN: u16 = 68;
pub(crate) const ADOPTED_INVALID: u16 = 67;
pub(crate) const TRACK: u16 = 66;
pub(crate) const INVALID: u16 = 65;
pub(crate) const RELATED: u16 = 64;
pub(crate) const ANSWER: u16 = 63;
pub(crate) const STRANGER: u16 = 62;
pub(crate) const REMOTE_RULE: u16 = 61;
pub(crate) const RULE: u16 = 60;
pub(crate) const ADOPTED: u16 = 31;
pub(crate) const REVOKED: u16 = 30;
/// This and the rest are in the tables of accepted packets.
pub(crate) const LOG: u16 = 12;
pub(crate) const OVER_SHARE: u16 = 11;
pub(crate) const JUDGING: u16 = 10;
pub(crate) const PING: u16 = 9;
pub(crate) const UNRECORDED: u16 = 8;
pub(crate) const UNCOMPARED: u16 = 7;
pub(crate) const LEFT_TO_RECEIVER: u16 = 6;
pub(crate) const VIRTUAL_LABEL: u16 = 5;
pub(crate) const OPEN_LABEL: u16 = 4;
pub(crate) const LABEL: u16 = 3;
pub(crate) const RECORD: u16 = 2;

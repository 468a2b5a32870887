//! Words for OpenFlow's error codes.

use super::wire::Reader;

/// The type and code in the body of an error message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Refusal(u16, u16);

impl Refusal {
    pub(super) const METER_EXISTS: Self = Self(12, 1);

    pub(super) fn decode(body: &[u8]) -> Self {
        let mut body = Reader(body);
        Self(body.u16().unwrap_or(u16::MAX), body.u16().unwrap_or(u16::MAX))
    }

    pub(super) fn describe(self) -> String {
        let Self(kind, code) = self;
        let words = match (kind, code) {
            (0, _) => "the bridge's protocols do not include OpenFlow14",
            (1, 1..=4) => "this version of Open vSwitch does not know the request",
            (1, 9) | (3, 2) | (5, 2) => "the table cannot be used here",
            (1, _) => "bad request",
            (2, 4) => "no such output port",
            (2, 9) => "no such group",
            (2, 10) => "an action needs a header that the match does not guarantee",
            (2, _) => "bad action",
            (3, _) => "bad instruction",
            (4, 9) => "a field is matched without its prerequisites",
            (4, _) => "bad match",
            (5, 1) => "the table is full",
            (5, _) => "the flow cannot be installed",
            (6, _) => "the group cannot be installed",
            (12, 2 | 3) => "no such meter",
            (12, 10) => "the datapath has no room for another meter",
            (12, _) => "the meter cannot be installed",
            (16, _) => "the flow monitor cannot be set up",
            (17, _) => "the bundle failed",
            _ => "see the log of ovs-vswitchd",
        };
        format!("{words} (OpenFlow error {kind}.{code})")
    }
}

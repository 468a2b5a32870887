//! OpenFlow 1.4 with the Nicira extensions. Values print in the syntax of `ovs-ofctl`.

mod action;
pub(crate) mod action_codec;
mod client;
mod conntrack;
mod field;
mod flow;
mod hashing;
mod matching;
pub(crate) mod message;
mod packet_in;
mod refusal;
mod session;
pub(crate) mod wire;

pub use action::{Action, Ct, Learn, LearnSpec, Source, ToController, Zone};
pub use client::{FlowMonitor, FragmentMode, OpenFlow};
pub use conntrack::{CtFilter, CtTuple};
pub use field::{Bits, Field, OfPort, openflow_name};
pub use flow::{Bucket, Change, Flow, FlowEvent, FlowKey, Group, GroupKind, Meter, MeterUnit};
pub use hashing::{HashGroup, HashGroups};
pub use matching::{CtState, Match, eth_type, ip_proto};
pub use packet_in::PacketIn;

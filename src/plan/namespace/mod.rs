//! What a DHCP or router namespace should hold, and how what is there differs.

mod differences;
mod layout;
mod policy;

pub(crate) use differences::{Difference, Found, Link};
pub(crate) use layout::{Device, Layout, LinkKind, METADATA_V4, METADATA_V6, Veth, Vrrp, bridge_side, device_name};
pub(crate) use policy::{
    FIRST_NUMBERED_TABLE, FLOATING_TABLE, Hop, MAIN_TABLE, Policy, Routes, Rule, is_neutrons_table,
};

//! Address management: subnets from pools, and addresses from subnets.

mod addresses;
pub(crate) mod prefixes;
pub(crate) mod ranges;
pub(crate) mod routed;

pub(crate) use addresses::{
    assign, autoconfigure, end_deferral, end_deferral_if_possible, is_router_interface, mac_under, new_mac, reassign,
    serves,
};

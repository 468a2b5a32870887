//! The kinds of document that the server upgrades at its start, and that `doctor` reads.

use isospin_store::Kind;

use super::{
    agents::Agent,
    l3::topology::Topology,
    ml2::Endpoint,
    notify::{history::Stored, refused::Behind},
    nova::queue::{Lease, SetAside},
    objects::InUse,
    quotas::Quota,
    records::{
        AddressGroup, AddressScope, FloatingIp, Network, Outpost, Port, PortForwarding, QosPolicy, Replica, Router,
        SecurityGroup, SecurityGroupRule, SegmentDetails, Subnet, SubnetPool,
    },
    scheduling::{Assignment, pending::Pending},
};
use crate::msgs::dvr::DvrMac;

pub(crate) const KINDS: &[Kind] = &[
    Kind::of::<AddressGroup>(),
    Kind::of::<AddressScope>(),
    Kind::of::<Agent>(),
    Kind::of::<Assignment>(),
    Kind::of::<Behind>(),
    Kind::of::<DvrMac>(),
    Kind::of::<Endpoint>(),
    Kind::of::<FloatingIp>(),
    Kind::of::<Stored>(),
    Kind::of::<InUse>(),
    Kind::of::<Lease>(),
    Kind::of::<Network>(),
    Kind::of::<Outpost>(),
    Kind::of::<Pending>(),
    Kind::of::<Port>(),
    Kind::of::<PortForwarding>(),
    Kind::of::<QosPolicy>(),
    Kind::of::<Quota>(),
    Kind::of::<Replica>(),
    Kind::of::<Router>(),
    Kind::of::<SecurityGroup>(),
    Kind::of::<SecurityGroupRule>(),
    Kind::of::<SegmentDetails>(),
    Kind::of::<SetAside>(),
    Kind::of::<Subnet>(),
    Kind::of::<SubnetPool>(),
    Kind::of::<Topology>(),
];

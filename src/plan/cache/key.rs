//! The names under which changes are announced.

use isospin_model::{AddressGroupId, NetworkId, PortId, QosPolicyId, SecurityGroupId};

/// Something that can be looked up, and so can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Port(PortId),
    /// Only the port's status or revision is new. Followers of [`Key::Port`] get this.
    Revision(PortId),
    /// The group or its rules.
    SecurityGroup(SecurityGroupId),
    /// Any or all of the members.
    Members(SecurityGroupId),
    /// One member joined, left or has other addresses. Followers of [`Key::Members`] get this.
    Member(SecurityGroupId, PortId),
    AddressGroup(AddressGroupId),
    QosPolicy(QosPolicyId),
    Tunnels,
    /// Followers of [`Key::Subnets`] get this.
    Forwarding(NetworkId),
    Subnets(NetworkId),
    /// Followers of [`Key::Subnets`] get this.
    Vips(NetworkId),
    /// This host's.
    DvrMac,
    /// The other hosts' DVR MACs.
    DvrPeers,
}

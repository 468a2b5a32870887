//! What the switch tells the cache, and reads from it.

use std::{collections::BTreeSet, sync::Arc};

use isospin_model::{Mac, PortId};
use isospin_supervision::handlers;
use tokio::sync::broadcast;

use super::ResourceCache;
use crate::{
    msgs::{actors::cache::*, objects::QosPolicy},
    plan::{
        cache::{DeviceStatus, Group, HostPort, Key, Lookup, ReportState},
        firewall::remote::RemoteSet,
        wiring::Endpoint,
    },
};

/// For a follower that has fallen behind. Each push is handled before the next is taken from the broker.
const PUSHES_KEPT: usize = 1024;

handlers!(more ResourceCache {
    Plug => plug,
    Unplug => unplug,
    SetPlugged => set_plugged,
    ReportPort => report_port,
    SeedForwarding => seed_forwarding,
    ReadPort => read_port,
    ReadSecurityGroups => read_security_groups,
    ReadQosPolicy => read_qos_policy,
    ReadDvrMac => read_dvr_mac,
    ReadDvrPeers => read_dvr_peers,
    ReadTunnels => read_tunnels,
    ReadNetwork => read_network,
    ReadRemoteSet => read_remote_set,
    ReadRemoteSetChanges => read_remote_set_changes,
    IsPartial => is_partial,
    FollowPushedPorts => follow_pushed_ports,
});

impl ResourceCache {
    fn plug(&mut self, Plug(port): Plug) {
        self.change(|state| state.plug(port));
    }

    fn unplug(&mut self, Unplug(port): Unplug) {
        self.change(|state| {
            state.report(port, DeviceStatus::Down);
            state.unplug(port);
        });
    }

    fn set_plugged(&mut self, SetPlugged(ports): SetPlugged) {
        let gone: BTreeSet<PortId> = self.state.plugged() - &ports;
        self.change(|state| {
            for port in gone {
                state.report(port, DeviceStatus::Down);
            }
            state.set_plugged(&ports);
        });
    }

    fn report_port(&mut self, ReportPort { port, status, unless }: ReportPort) {
        let is_reported_up = matches!(
            self.state.report_state(port),
            ReportState::Waiting { status: DeviceStatus::Up, .. }
                | ReportState::Acknowledged { status: DeviceStatus::Up, .. }
        );
        let status = match status {
            _ if unless.have_come() => return,
            PortStatus::NoLongerUp if !is_reported_up => return,
            PortStatus::NoLongerUp | PortStatus::Down => DeviceStatus::Down,
            PortStatus::Up => DeviceStatus::Up,
        };
        self.change(|state| state.report(port, status));
    }

    fn seed_forwarding(&mut self, SeedForwarding(network, found): SeedForwarding) {
        self.change(|state| state.seed_forwarding(network, found));
    }

    fn read_port(&mut self, ReadPort(port): ReadPort) -> Snapshot<Lookup<HostPort>> {
        self.snapshot(self.state.port(port), [Key::Port(port)])
    }

    fn read_security_groups(&mut self, ReadSecurityGroups(ids): ReadSecurityGroups) -> Snapshot<Vec<Lookup<Group>>> {
        let groups = ids.iter().map(|&id| self.state.security_group(id)).collect();
        self.snapshot(groups, ids.into_iter().map(Key::SecurityGroup))
    }

    fn read_qos_policy(&mut self, ReadQosPolicy(id): ReadQosPolicy) -> Snapshot<Lookup<Arc<QosPolicy>>> {
        self.snapshot(self.state.qos_policy(id), [Key::QosPolicy(id)])
    }

    fn read_dvr_mac(&mut self, _: ReadDvrMac) -> Snapshot<Lookup<Mac>> {
        self.snapshot(self.state.dvr_mac(), [Key::DvrMac])
    }

    fn read_dvr_peers(&mut self, _: ReadDvrPeers) -> Snapshot<BTreeSet<Mac>> {
        self.snapshot(self.state.dvr_peers(), [Key::DvrPeers])
    }

    fn read_tunnels(&mut self, _: ReadTunnels) -> Snapshot<Lookup<BTreeSet<Endpoint>>> {
        self.snapshot(self.state.tunnels(), [Key::Tunnels])
    }

    fn read_network(&mut self, ReadNetwork { network, is_tunnelled }: ReadNetwork) -> Snapshot<NetworkView> {
        let mut keys = vec![Key::Subnets(network)];
        let mut hosts = None;
        if is_tunnelled && !self.state.profile().l2_population {
            keys.push(Key::Tunnels);
            hosts = self.state.tunnels().known();
        }
        let state = &self.state;
        let (subnets, forwarding, vips) = (state.subnets(network), state.forwarding(network), state.vips(network));
        self.snapshot(NetworkView { subnets, forwarding, vips, hosts }, keys)
    }

    fn read_remote_set(&mut self, ReadRemoteSet(set): ReadRemoteSet) -> Snapshot<SetContents> {
        match set {
            RemoteSet::Members(group) => {
                let (members, is_partial) = (self.state.members(group), self.state.is_partial(group));
                self.snapshot(SetContents::Members { members, is_partial }, [Key::Members(group)])
            }
            RemoteSet::Addresses(group) => {
                self.snapshot(SetContents::Addresses(self.state.address_group(group)), [Key::AddressGroup(group)])
            }
        }
    }

    fn read_remote_set_changes(&mut self, request: ReadRemoteSetChanges) -> Snapshot<SetContents> {
        let RemoteSet::Members(group) = request.set else { return self.read_remote_set(ReadRemoteSet(request.set)) };
        match self.followers.take_members(group, request.most_members).filter(|_| !request.wants_everything) {
            Some((changed, has_more)) => {
                let members = changed.into_iter().map(|port| (port, self.state.member(group, port))).collect();
                self.snapshot(SetContents::ChangedMembers { members, has_more }, [Key::Members(group)])
            }
            None => {
                let whole = self.read_remote_set(ReadRemoteSet(request.set));
                self.followers.track_members(group);
                whole
            }
        }
    }

    fn is_partial(&mut self, IsPartial(group): IsPartial) -> Snapshot<bool> {
        self.snapshot(self.state.is_partial(group), [Key::Members(group)])
    }

    fn follow_pushed_ports(&mut self, _: FollowPushedPorts) -> broadcast::Receiver<PushedPorts> {
        self.pushed_ports.get_or_insert_with(|| broadcast::Sender::new(PUSHES_KEPT)).subscribe()
    }
}

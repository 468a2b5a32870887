//! The OVS agent's `switch` subtree, and which of its actors has which addresses.
//!
//! The owners of shared state come before the actors that send to them. Each starts empty and is filled by those, so
//! when one ends, everything from `vswitchd` on restarts.

use std::{rc::Rc, sync::Arc};

use actix::Addr;
use anyhow::Result;
use isospin_model::TrunkId;
use isospin_supervision::{Child, Group, Mailbox, Tree};
use tokio::sync::{broadcast, watch};
use tracing::info_span;

use crate::{
    actors::{
        cache::{Fetcher, ResourceCache},
        ovsdb::OvsdbSession,
        switch::{
            balancers::Balancers,
            bridge::{Bridge, BridgeLinks},
            bridges::{BridgeMailbox, Bridges},
            conntrack::{Conntrack, Datapath, Sweeper, shares::ConnectionShares},
            extensions::{
                Extension, Extensions,
                distributed::{Distributed, DvrMacs},
                fdb::{Fdb, FdbTable},
                firewall::{AntiSpoofing, Firewall, FirewallLinks},
                hybrid::{HybridFirewall, HybridFirewallLinks},
                qos::{Qos, QosQueues, QosQueuesLinks},
                remote_group::{RemoteGroup, RemoteGroupLinks},
                remote_groups::{RemoteGroups, RemoteGroupsLinks},
            },
            flow_restore::FlowRestore,
            inspect::Inspector,
            layout,
            local_ips::LocalIps,
            local_vlans::{LocalVlans, LocalVlansLinks},
            log::{KnownLogs, LogFlows, LogInspector, Logging, Writer},
            machine::Machine,
            network::{Network, NetworkLinks},
            ovsdb_writer::OvsdbWriter,
            pace::Pace,
            port::{Port, PortLinks},
            port_monitor::{PortMonitor, PortMonitorLinks},
            purge,
            session::{Session, Sessions},
            snooping,
            takeover::Takeover,
            trunks::{self, Trunk, TrunkLinks, TrunkPort},
            tunnel::{Tunnel, TunnelLinks},
            tunnel_manager::{TunnelManager, TunnelManagerLinks},
            vswitchd::{Vswitchd, VswitchdLinks},
        },
    },
    host::systemd::Systemd,
    msgs::agent::AgentState,
    plan::{flows::Owner, log::Limits, trunk::TrunkBridge, wiring::TunnelSetup},
    settings::{AgentExtension, FirewallDriver, Settings},
};

/// What the subtree is built from. No actor has it.
pub(super) struct SwitchTree {
    settings: Arc<Settings>,
    machine: Rc<dyn Machine>,
    cache: Addr<ResourceCache>,
    fetcher: Fetcher,
    /// `None` if trunks are not served.
    trunk_pushes: Option<broadcast::Sender<TrunkId>>,
    ovsdb: OvsdbSession,
    session: watch::Sender<Option<Rc<Session>>>,
    sessions: Sessions,
    bridges: Bridges,
    bridge_mailboxes: Vec<BridgeMailbox>,
    vswitchd: Mailbox<Vswitchd>,
    takeover: Mailbox<Takeover>,
    pace: Mailbox<Pace>,
    ovsdb_writer: Mailbox<OvsdbWriter>,
    conntrack: Mailbox<Conntrack>,
    tunnels: Mailbox<TunnelManager>,
    vlans: Mailbox<LocalVlans>,
    ports: Mailbox<PortMonitor>,
    fdb: Option<Mailbox<FdbTable>>,
    /// `None` without the `log` extension.
    logs: Option<KnownLogs>,
    log_status: watch::Sender<Option<Result<(), String>>>,
    local_ips: Option<LocalIps>,
}

/// The children, by their place in the starting order.
#[derive(Default)]
struct Children {
    /// Of state that others share.
    owners: Vec<Child>,
    /// Each of an owner's members, which restart alone.
    groups: Vec<Child>,
    /// Loops that nothing depends on.
    tasks: Vec<Child>,
}

impl SwitchTree {
    pub(super) fn new(
        settings: &Arc<Settings>,
        machine: Rc<dyn Machine>,
        cache: Addr<ResourceCache>,
        fetcher: Fetcher,
        trunk_pushes: Option<broadcast::Sender<TrunkId>>,
        logs: Option<KnownLogs>,
        local_ips: Option<LocalIps>,
    ) -> Result<Self> {
        let (session, sessions) = watch::channel(None);
        let (bridges, bridge_mailboxes) = Bridges::new(settings, machine.controller_address());
        Ok(Self {
            settings: settings.clone(),
            machine,
            cache,
            fetcher,
            trunk_pushes,
            ovsdb: OvsdbSession::new(settings)?,
            session,
            sessions: Sessions(sessions),
            bridges,
            bridge_mailboxes,
            vswitchd: Mailbox::new(),
            takeover: Mailbox::new(),
            pace: Mailbox::new(),
            ovsdb_writer: Mailbox::new(),
            conntrack: Mailbox::new(),
            tunnels: Mailbox::new(),
            vlans: Mailbox::new(),
            ports: Mailbox::new(),
            fdb: settings.agent.extensions.contains(&AgentExtension::Fdb).then(Mailbox::new),
            logs,
            log_status: watch::Sender::default(),
            local_ips,
        })
    }

    /// `state` receives what the heartbeat reports, or `None` while the switch cannot work.
    pub(super) fn tree(&self, state: watch::Sender<Option<AgentState>>, systemd: Option<Systemd>) -> Tree {
        let mut children = Children::default();
        self.add_tunnels(&mut children);
        self.add_networks(&mut children);
        let extensions = [self.firewall(&mut children), self.distributed(&mut children)];
        let optional = [self.qos(&mut children), self.fdb(&mut children), self.log(&mut children), self.local_ips()];
        let extensions = Extensions(extensions.into_iter().chain(optional.into_iter().flatten()).collect());
        self.add_ports(&mut children, extensions.clone());
        self.add_trunks(&mut children);
        children.tasks.extend(snooping::child(&self.sessions, self.settings.clone(), self.bridges.clone()));
        children.tasks.extend(purge::child(&self.sessions, self.settings.clone(), self.bridges.clone()));
        // Last, so that its end restarts nothing else.
        children.tasks.extend(self.log_writer());

        let first_owners = [
            self.vswitchd(state, systemd.clone()),
            self.takeover(),
            Pace::child(&self.pace),
            OvsdbWriter::child(&self.sessions, &self.ovsdb_writer),
            self.bridge_group(extensions),
        ];
        let owners = first_owners.into_iter().chain(children.owners);
        Tree::rest_for_one()
            .children(self.has_firewall().then(|| Conntrack::child(&self.conntrack, self.cache.clone())))
            .child(self.ovsdb.child_through(self.machine.clone(), systemd))
            .child(self.flow_restore())
            .children(owners.map(|owner| owner.restarts_from("vswitchd")))
            .children(children.groups)
            .children(children.tasks)
    }

    pub(super) fn inspector(&self) -> Inspector {
        Inspector {
            settings: self.settings.clone(),
            ovsdb: self.ovsdb.clone(),
            sessions: self.sessions.clone(),
            cache: self.cache.clone(),
            fetcher: self.fetcher.clone(),
            takeover: self.takeover.address(),
            bridges: self.bridges.clone(),
            tunnels: self.tunnel_manager(),
            vlans: self.vlans.address(),
            ports: self.ports.address(),
            fdb: self.fdb.as_ref().map(Mailbox::address),
            local_ips: self.local_ips.clone(),
            log: self.logs.clone().map(|logs| LogInspector {
                logs,
                status: self.log_status.subscribe(),
                heartbeat: self.fetcher.heartbeat.clone(),
                integration: self.integration(),
            }),
        }
    }

    fn flow_restore(&self) -> Child {
        let (ovsdb, sessions, bridges) = (self.ovsdb.clone(), self.sessions.clone(), self.bridges.clone());
        FlowRestore { ovsdb, sessions, takeover: self.takeover.address(), bridges }.child()
    }

    fn vswitchd(&self, state: watch::Sender<Option<AgentState>>, systemd: Option<Systemd>) -> Child {
        let links = VswitchdLinks {
            settings: self.settings.clone(),
            machine: self.machine.clone(),
            systemd,
            ovsdb: self.ovsdb.clone(),
            cache: self.cache.clone(),
            bridges: self.bridges.clone(),
            session: self.session.clone(),
            state,
        };
        Vswitchd::child(&self.vswitchd, links)
    }

    fn takeover(&self) -> Child {
        let mut owners = Vec::from_iter(self.settings.agent.enable_distributed_routing.then_some(Owner::DvrMacs));
        if let Some(setup) = layout::tunnel_setup(&self.settings) {
            owners.push(Owner::Tunnels);
            owners.extend((!setup.balancers.is_empty()).then_some(Owner::Balancers));
        }
        Takeover::child(&self.sessions, &self.takeover, self.cache.clone(), owners)
    }

    fn bridge_group(&self, extensions: Extensions) -> Child {
        let links = Rc::new(BridgeLinks {
            settings: self.settings.clone(),
            machine: self.machine.clone(),
            cache: self.cache.clone(),
            takeover: self.takeover.address(),
            integration: self.integration().recipient(),
            outer: self.bridges.iter().skip(1).map(|bridge| bridge.address.clone().recipient()).collect(),
            shared_flows: Box::new(move || extensions.shared_flows()),
        });
        let group = Group::interdependent();
        for (spec, mailbox) in &self.bridge_mailboxes {
            group
                .ensure(spec.name().to_owned(), || Bridge::child(&self.sessions, mailbox, spec.clone(), links.clone()));
        }
        Child::group("bridges", &group)
    }

    fn add_tunnels(&self, children: &mut Children) {
        let (Some((manager, setup)), Some(bridge)) = (self.tunnel_manager(), &self.bridges.tunnel) else { return };
        let (sessions, bridge, group) = (self.sessions.clone(), bridge.address.clone(), Group::new());
        let tunnel = Rc::new(TunnelLinks { setup: setup.clone(), bridge: bridge.clone(), manager: manager.clone() });
        let links = TunnelManagerLinks {
            setup: setup.clone(),
            has_l2_population: self.settings.agent.l2_population,
            cache: self.cache.clone(),
            takeover: self.takeover.address(),
            bridge: bridge.clone(),
            group: group.clone(),
            tunnel: Rc::new(move |&endpoint, ()| Tunnel::child(&sessions, endpoint, tunnel.clone())),
        };
        children.owners.push(TunnelManager::child(&self.sessions, &self.tunnels, links));
        children.groups.push(Child::group("tunnels", &group));
        if !setup.balancers.is_empty() {
            let (settings, takeover) = (self.settings.clone(), self.takeover.address());
            children
                .tasks
                .push(Balancers { settings, setup, takeover, bridge, tunnels: manager }.child(&self.sessions));
        }
    }

    fn add_networks(&self, children: &mut Children) {
        let (sessions, group) = (self.sessions.clone(), Group::new());
        let network = Rc::new(NetworkLinks {
            settings: self.settings.clone(),
            cache: self.cache.clone(),
            takeover: self.takeover.address(),
            pace: self.pace.address(),
            bridges: self.bridges.clone(),
            tunnels: self.tunnel_manager(),
            conntrack: self.conntrack_address(),
            vlans: self.vlans.address(),
        });
        let links = LocalVlansLinks {
            takeover: self.takeover.address(),
            bridges: self.bridges.clone(),
            tunnels: self.tunnel_manager().map(|(manager, _)| manager),
            conntrack: self.conntrack_address(),
            group: group.clone(),
            network: Rc::new(move |_, local| Network::child(&sessions, local, network.clone())),
        };
        children.owners.push(LocalVlans::child(&self.sessions, &self.vlans, links));
        children.groups.push(Child::group("networks", &group));
    }

    fn add_ports(&self, children: &mut Children, extensions: Extensions) {
        let (sessions, monitor, group) = (self.sessions.clone(), self.ports.address(), Group::new());
        let ports = Rc::new(PortLinks {
            machine: self.machine.clone(),
            cache: self.cache.clone(),
            takeover: self.takeover.address(),
            pace: self.pace.address(),
            ovsdb_writer: self.ovsdb_writer.address(),
            integration: self.integration(),
            conntrack: self.conntrack_address(),
            vlans: self.vlans.address(),
            extensions,
        });
        let links = PortMonitorLinks {
            vswitchd: self.vswitchd.address(),
            bridges: self.bridges.clone(),
            ports: ports.clone(),
            group: group.clone(),
            port: Rc::new(move |&id, _| {
                Port::child(&sessions, id, ports.clone(), monitor.clone().recipient(), monitor.clone().recipient())
            }),
        };
        children.owners.push(PortMonitor::child(&self.sessions, &self.ports, links));
        children.groups.push(Child::group("ports", &group));
    }

    fn add_trunks(&self, children: &mut Children) {
        let Some(pushes) = self.trunk_pushes.clone() else { return };
        let (sessions, machine, cache) = (self.sessions.clone(), self.machine.clone(), self.cache.clone());
        let (heartbeat, integration) = (self.fetcher.heartbeat.clone(), self.settings.ovs.integration_bridge.clone());
        let subtree = move |name: &str| {
            let bridge = Rc::new(TrunkBridge { name: name.to_owned(), integration: integration.clone() });
            let (mailbox, ports) = (Mailbox::new(), Group::new());
            let (of_ports, trunk) = (sessions.clone(), mailbox.address());
            let links = TrunkLinks {
                bridge: bridge.clone(),
                machine: machine.clone(),
                cache: cache.clone(),
                heartbeat: heartbeat.clone(),
                pushes: pushes.clone(),
                group: ports.clone(),
                port: Rc::new(move |&id, _| TrunkPort::child(&of_ports, id, bridge.clone(), trunk.clone())),
            };
            let actors = [Trunk::child(&sessions, &mailbox, links), Child::group("ports", &ports)];
            Child::tree(name, Tree::rest_for_one().children(actors))
                .labelled(info_span!(parent: None, "trunk", bridge = name))
        };
        let group = Group::new();
        children.groups.push(Child::group("trunks", &group));
        children.tasks.push(trunks::monitor::child(&self.sessions, group, subtree));
    }

    fn has_firewall(&self) -> bool {
        self.fetcher.profile.firewall
    }

    fn integration(&self) -> Addr<Bridge> {
        self.bridges.integration.address.clone()
    }

    fn tunnel_manager(&self) -> Option<(Addr<TunnelManager>, TunnelSetup)> {
        Some((self.tunnels.address(), layout::tunnel_setup(&self.settings)?))
    }

    fn conntrack_address(&self) -> Option<Addr<Conntrack>> {
        self.has_firewall().then(|| self.conntrack.address())
    }

    fn datapath(&self) -> Datapath {
        Datapath { settings: self.settings.clone(), machine: self.machine.clone() }
    }
}

/// The extensions. Each adds its own actors.
impl SwitchTree {
    fn firewall(&self, children: &mut Children) -> Box<dyn Extension> {
        if !self.has_firewall() {
            return Box::new(AntiSpoofing);
        }
        let (remote_groups, hybrid) = (Mailbox::new(), Mailbox::new());
        let (sessions, group) = (self.sessions.clone(), Group::new());
        let member = Rc::new(RemoteGroupLinks {
            cache: self.cache.clone(),
            fetcher: self.fetcher.clone(),
            takeover: self.takeover.address(),
            pace: self.pace.address(),
            integration: self.integration(),
            manager: remote_groups.address(),
        });
        let links = RemoteGroupsLinks {
            takeover: self.takeover.address(),
            integration: self.integration(),
            group: group.clone(),
            remote_group: Rc::new(move |&set, _| RemoteGroup::child(&sessions, set, member.clone())),
        };
        children.owners.push(RemoteGroups::child(&self.sessions, &remote_groups, links));
        children.groups.push(Child::group("security-groups", &group));

        let is_configured = self.settings.securitygroup.firewall_driver == FirewallDriver::IptablesHybrid;
        let links =
            HybridFirewallLinks { is_configured, takeover: self.takeover.address(), integration: self.integration() };
        children.owners.push(HybridFirewall::child(&self.sessions, &hybrid, links));

        let sweeper = Sweeper {
            datapath: self.datapath(),
            conntrack: self.conntrack.address(),
            takeover: self.takeover.address(),
            integration: self.integration(),
        };
        // New ports wait for it, so it does not wait for another task that is parked.
        children.tasks.insert(0, sweeper.child(&self.sessions));
        let (datapath, conntrack, integration) = (self.datapath(), self.conntrack.address(), self.integration());
        let has_local_ips = self.local_ips.is_some();
        children.tasks.push(ConnectionShares { datapath, conntrack, integration, has_local_ips }.child(&self.sessions));

        let links = FirewallLinks {
            cache: self.cache.clone(),
            integration: self.integration(),
            remote_groups: remote_groups.address(),
            hybrid: hybrid.address(),
        };
        Box::new(Firewall::new(&self.settings, links))
    }

    fn distributed(&self, children: &mut Children) -> Box<dyn Extension> {
        let enabled = self.settings.agent.enable_distributed_routing;
        if enabled {
            let macs = DvrMacs {
                cache: self.cache.clone(),
                vswitchd: self.vswitchd.address(),
                takeover: self.takeover.address(),
                integration: self.integration(),
            };
            // The take-over waits for it, so it does not wait for another task that is parked.
            children.tasks.insert(0, macs.child(&self.sessions));
        }
        Box::new(Distributed { enabled, cache: self.cache.clone() })
    }

    fn qos(&self, children: &mut Children) -> Option<Box<dyn Extension>> {
        if !self.fetcher.profile.qos {
            return None;
        }
        let (queues, uplink_bridges) = (Mailbox::new(), self.settings.ovs.bridge_mappings.values().cloned().collect());
        let links =
            QosQueuesLinks { uplink_bridges, takeover: self.takeover.address(), integration: self.integration() };
        children.owners.push(QosQueues::child(&self.sessions, &queues, links));
        Some(Box::new(Qos { cache: self.cache.clone(), queues: queues.address() }))
    }

    fn fdb(&self, children: &mut Children) -> Option<Box<dyn Extension>> {
        let (table, settings) = (self.fdb.as_ref()?, self.settings.clone());
        children.owners.push(FdbTable::child(&self.sessions, table, settings.clone(), self.takeover.address()));
        Some(Box::new(Fdb { settings, table: table.address() }))
    }

    fn log(&self, children: &mut Children) -> Option<Box<dyn Extension>> {
        let (logs, flows) = (self.logs.clone()?, Mailbox::new());
        children.owners.push(LogFlows::child(&self.sessions, &flows, self.log_limits(), self.integration()));
        Some(Box::new(Logging { cache: self.cache.clone(), logs, flows: flows.address() }))
    }

    fn local_ips(&self) -> Option<Box<dyn Extension>> {
        Some(Box::new(self.local_ips.clone()?))
    }

    fn log_writer(&self) -> Option<Child> {
        let writer = Writer {
            logs: self.logs.clone()?,
            settings: self.settings.clone(),
            limits: self.log_limits(),
            cache: self.cache.clone(),
            status: self.log_status.clone(),
        };
        Some(writer.child(&self.sessions))
    }

    fn log_limits(&self) -> Limits {
        let options = &self.settings.network_log;
        Limits { per_second: options.rate_limit, burst: options.burst_limit }
    }
}

//! Follows who has which address in the firewall's zones. A port gets no flows for an address before the datapath has
//! forgotten the last owner's connections. [`crate::plan::conntrack`] decides which go.

use actix::{Actor, Addr, AsyncContext, Context, StreamHandler};
use futures::{StreamExt, stream};
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Later, Mailbox, Waiters, fault_point, handlers};
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};

use crate::{
    actors::cache::ResourceCache,
    msgs::{
        actors::{
            cache::{FollowPushedPorts, PushedPorts},
            conntrack::*,
        },
        objects::Placement,
    },
    plan::{
        conntrack::{ConnectionOwners, Sweep, Withheld, ZoneRecord, Zones},
        flows::{LocalVlan, vlans::Record},
        wiring,
    },
};

/// It outlives Open vSwitch, as the kernel's connections do. A fresh one learns who had which address from the records
/// in the ports' rows.
pub(crate) struct Conntrack {
    zones: Zones,
    /// The ports that something is withheld from.
    withheld: Waiters<PortId, ()>,
    /// Signals each change of `zones`.
    changed: watch::Sender<()>,
    cache: Addr<ResourceCache>,
}

handlers!(Conntrack {
    OpenZone => open_zone,
    PortArrives => port_arrives,
    PortWired => port_wired,
    PortLeft => port_left,
    RetainPorts => retain_ports,
    RemoteAddresses => remote_addresses,
    ReadRecord => read_record,
    ReadConnectionOwners => read_owners,
    FollowZones => follow_zones,
    ListDueZones => list_due_zones,
    PlanSweep => plan_sweep,
    Swept => swept,
});

impl Actor for Conntrack {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let cache = self.cache.clone();
        let pushed = stream::once(async move { cache.call(FollowPushedPorts).await });
        let next = async |mut pushed: broadcast::Receiver<PushedPorts>| loop {
            match pushed.recv().await {
                Ok(ports) => return Some((ports, pushed)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        };
        context.add_stream(pushed.flat_map(move |pushed| stream::unfold(pushed, next)));
    }
}

impl StreamHandler<PushedPorts> for Conntrack {
    fn handle(&mut self, ports: PushedPorts, _: &mut Context<Self>) {
        fault_point();
        self.change(|zones| ports.iter().for_each(|port| zones.hear(port)));
    }

    /// The cache has ended, and this actor restarts with it.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

impl Conntrack {
    pub(crate) fn child(mailbox: &Mailbox<Self>, cache: Addr<ResourceCache>) -> Child {
        Child::actor("conntrack-zones", mailbox, async move |_| Self {
            zones: Zones::default(),
            withheld: Waiters::default(),
            changed: watch::Sender::default(),
            cache: cache.clone(),
        })
    }

    fn open_zone(&mut self, OpenZone { vlan, network, is_new }: OpenZone) {
        self.change(|zones| zones.open(vlan, network, is_new));
    }

    fn port_arrives(&mut self, PortArrives { known, vlan, row, origin }: PortArrives) -> (Withheld, Later<()>) {
        let was_here = Record::read(row.tag, &row.other_config).is_some_and(|record| record.vlan == vlan);
        let past = match row.external_ids.get(wiring::ADDRESSES) {
            _ if !was_here => ZoneRecord::None,
            // The stock agent leaves the rows' records as they are while addresses change.
            Some(record) if !origin.is_other_agent => ZoneRecord::Recorded(record),
            _ => ZoneRecord::Unrecorded,
        };
        let is_roaming = !matches!(known.placement, Placement::Here(_)) || known.port.is_replicated();
        let withheld = self.change(|zones| zones.arrive(&known.port, vlan, is_roaming, past));
        let cleared = self.withheld.add(known.port.id, (withheld == Withheld::Nothing).then_some(()));
        (withheld, cleared)
    }

    fn port_wired(&mut self, PortWired(port): PortWired) {
        self.change(|zones| zones.wired(&port));
    }

    fn port_left(&mut self, PortLeft(port): PortLeft) {
        self.change(|zones| zones.leave(port));
    }

    fn retain_ports(&mut self, RetainPorts(ports): RetainPorts) {
        self.change(|zones| zones.retain(&ports));
    }

    fn remote_addresses(&mut self, RemoteAddresses(vlan, entries): RemoteAddresses) {
        self.change(|zones| zones.hear_entries(vlan, &entries));
    }

    fn read_record(&mut self, ReadRecord(port): ReadRecord) -> Option<String> {
        self.zones.record(port)
    }

    fn read_owners(&mut self, _: ReadConnectionOwners) -> ConnectionOwners {
        self.zones.owners()
    }

    fn follow_zones(&mut self, _: FollowZones) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    fn list_due_zones(&mut self, _: ListDueZones) -> Vec<(LocalVlan, bool)> {
        self.zones.due()
    }

    fn plan_sweep(&mut self, PlanSweep { vlan, knows_all_ports }: PlanSweep) -> (Sweep, Vec<PortId>) {
        (self.zones.sweep(vlan, knows_all_ports), self.zones.losers(vlan))
    }

    fn swept(&mut self, Swept(sweep): Swept) {
        self.zones.swept(&sweep);
        self.withheld.answer(|&port| (!self.zones.is_withholding(port)).then_some(()));
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Zones) -> T) -> T {
        self.changed.send_replace(());
        change(&mut self.zones)
    }
}

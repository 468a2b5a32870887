//! Plans a port's flows for local IPs, after the firewall has planned its own.

use futures::future::LocalBoxFuture;
use isospin_ovs::Flow;

use super::pull::KnownAssociations;
use crate::{
    actors::switch::extensions::{Extension, Plan, Wired},
    msgs::objects::{Placement, Port},
    plan::{
        cache::HostPort,
        local_ip::{self, Served},
    },
    settings::DatapathType,
};

#[derive(Clone)]
pub(crate) struct LocalIps {
    pub associations: KnownAssociations,
    pub datapath: DatapathType,
}

impl Extension for LocalIps {
    fn shared_flows(&self) -> Vec<Flow> {
        local_ip::shared()
    }

    fn plan<'a>(&'a self, wired: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()> {
        let &Wired { known, network, ofport, .. } = wired;
        Box::pin(async move {
            let (port, associations) = (&known.port, self.associations.of(known.port.id));
            plan.wanted.flows.extend(local_ip::port(port, ofport, network.vlan, plan.filtered));
            // An empty bridge gets the port's flows without waiting for the list, and a take-over does wait.
            plan.remembered |= associations.is_none();
            plan.follow(self.associations.clone().change_for(port.id, associations));
            for served in self.served(known) {
                plan.wanted.flows.extend(local_ip::served(served, port.mac, ofport, network.vlan));
                if self.datapath == DatapathType::Netdev {
                    plan.wanted.flows.extend(local_ip::without_fragments(served, network.vlan));
                }
            }
        })
    }
}

impl LocalIps {
    /// None on the target of a migration.
    pub(crate) fn served(&self, HostPort { port, placement, .. }: &HostPort) -> Vec<Served> {
        if !matches!(placement, Placement::Here(_) | Placement::Leaving(_)) {
            return Vec::new();
        }
        self.associations
            .of(port.id)
            .iter()
            .flatten()
            .filter_map(|association| Served::read(association, port).ok())
            .collect()
    }

    /// Why the port cannot serve some of its local IPs.
    pub(crate) fn problems(&self, port: &Port) -> Vec<String> {
        let associations = self.associations.of(port.id).unwrap_or_default();
        let problems = associations.iter().filter_map(|association| {
            let cause = Served::read(association, port).err()?;
            Some(format!("local IP {} is not served: {cause}", association.address()))
        });
        problems.collect()
    }

    /// For `isospin explain`.
    pub(crate) fn remarks(&self, known: &HostPort) -> Vec<String> {
        let served = self.served(known).into_iter().map(|it| format!("it is associated with local IP {}", it.address));
        served.chain(self.problems(&known.port)).collect()
    }
}

//! ML2: which segment carries a network, where a port is bound, and when it is ACTIVE.

mod baremetal;
mod binder;
mod binding_attributes;
mod binding_routes;
mod distributed;
pub(crate) mod drivers;
pub(crate) mod explain;
mod l2population;
mod migration;
mod notifications;
mod openvswitch;
mod ports;
pub(crate) mod provider;
mod rebinding;
mod renewals;
mod rpc;
mod segments;
mod sriov;
mod tunnels;
mod type_drivers;

use isospin_store::Kind;

use self::{drivers::Mechanism, tunnels::Endpoint};
use super::core::port_steps::BeforePortStore;
use crate::{
    msgs::topics,
    server::{
        framework::{AfterCommit, Alias, Catalog, Hook, Notifier, PeriodicJob, Plugin, policy::Who, rpc::RpcMethods},
        records::Port,
    },
    settings::{MechanismDriver, Settings},
};

pub(crate) use notifications::PushBeforePorts;
pub(crate) use ports::{ProvisioningBlock, edit_port, move_port, spread_port};
pub(crate) use rpc::port_id;
pub(crate) use segments::network_creating;
pub(crate) use type_drivers::SegmentRequest;

pub(crate) const PLUGIN: Plugin = Plugin { kinds: &[Kind::of::<Endpoint>()], register };

const ALIASES: &[Alias] = &[
    Alias("binding", "Port binding attributes"),
    Alias("binding-extended", "Several bindings of one port"),
    Alias("multi-provider", "Networks of several segments"),
    Alias("provider", "Provider networks"),
];

const RULES: &[(&str, Who)] = &[
    ("get_port_binding", Who::ADMIN_OR_SERVICE),
    ("create_port_binding", Who::SERVICE),
    ("update_port_binding", Who::SERVICE),
    ("delete_port_binding", Who::SERVICE),
    ("activate", Who::SERVICE),
];

fn register(catalog: &mut Catalog, settings: &Settings) {
    catalog.policy.declare_all(RULES);
    catalog.add_all(ALIASES);
    catalog.extend(true, provider::NETWORKS).extend(true, binding_attributes::PORTS);
    catalog.add(BeforePortStore(ports::update_binding));
    binding_routes::add_routes(catalog);
    catalog.add(RpcMethods(topics::PLUGIN, rpc::add_methods));
    catalog.add(Hook { name: "tunnel endpoints", run: tunnels::follow_agents });
    catalog.add(Hook { name: "port bindings", run: ports::follow_segments });
    catalog.add(rebinding::TASK).add(PeriodicJob(rebinding::find_work));

    let drivers = &settings.ml2.mechanism_drivers;
    if drivers.contains(&MechanismDriver::OpenVswitch) {
        catalog.add(Mechanism(&openvswitch::OpenVswitch));
    }
    if drivers.contains(&MechanismDriver::SriovNicSwitch) {
        catalog.add(Mechanism(&sriov::SriovNicSwitch));
    }
    if drivers.contains(&MechanismDriver::Baremetal) {
        catalog.add(Mechanism(&baremetal::Baremetal));
    }
    if !drivers.is_empty() {
        catalog.add(Hook { name: "failed bindings", run: rebinding::follow_agents });
        catalog.add(AfterCommit(|changes| {
            let ports = changes.of::<Port>()?;
            Ok(Box::new(move || binder::log_bindings(&ports)))
        }));
    }
    if drivers.contains(&MechanismDriver::L2Population) {
        catalog.add(Mechanism(&l2population::L2Population)).add(Notifier(l2population::notify));
    }
    catalog.add(Notifier(notifications::notify));
    renewals::register(catalog);
}

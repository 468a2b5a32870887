//! Mechanism and extension drivers, and the steps at which they run.

use isospin_model::PortId;
use isospin_store::Change;
use serde_json::{Map, Value};

use super::{
    Binding, NetworkSegment, VifType,
    extension_drivers::{Dns, PortSecurity, Qos},
    l2population::L2Population,
    openvswitch::OpenVswitch,
};
use crate::{
    server::{
        Context, Result,
        records::{Network, Port},
    },
    settings::{self, Settings},
};

pub(super) trait Driver {
    /// The last part of every write, whose changes it reads from `cx`. An error undoes the write.
    fn precommit(&self, _: &Context) -> Result<()> {
        Ok(())
    }

    /// Runs once the write is durable, unless the server dies first. What agents must hear belongs in the outbox.
    fn postcommit(&self, _: &[Change<Port>]) {}
}

/// Connects ports to the network on their host.
pub(super) trait MechanismDriver: Driver {
    fn name(&self) -> &'static str;

    /// How the port is to be plugged in on the binding's host, if this driver can do it.
    fn bind(&self, _: &Context, _: PortId, _: &Binding, _: &Network) -> Result<Option<Plug>> {
        Ok(None)
    }

    /// The agent of these ports has lost what it knew of other hosts.
    fn refresh_tunnels(&self, _: &Context, _: &[Port], _host: Option<&str>) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Plug {
    pub segment: NetworkSegment,
    pub vif_type: VifType,
    pub vif_details: Map<String, Value>,
}

/// Keeps the attributes of one API extension consistent.
pub(super) trait ExtensionDriver: Driver {
    /// Sees each port that is about to be stored.
    fn process_port(&self, _: &Context, _: Option<&Port>, _: &mut Port) -> Result<()> {
        Ok(())
    }
}

/// Those that are configured. The one that binds comes first, so that the other sees the outcome.
pub(super) fn mechanisms(settings: &Settings) -> impl Iterator<Item = &'static dyn MechanismDriver> {
    let all: [(_, &dyn MechanismDriver); 2] = [
        (settings::MechanismDriver::OpenVswitch, &OpenVswitch),
        (settings::MechanismDriver::L2Population, &L2Population),
    ];
    all.into_iter().filter(|(name, _)| settings.ml2.mechanism_drivers.contains(name)).map(|(_, driver)| driver)
}

pub(super) fn extensions(settings: &Settings) -> impl Iterator<Item = &'static dyn ExtensionDriver> {
    settings.ml2.extension_drivers.iter().map(|name| -> &'static dyn ExtensionDriver {
        match name {
            settings::ExtensionDriver::PortSecurity => &PortSecurity,
            settings::ExtensionDriver::Qos => &Qos,
            settings::ExtensionDriver::Dns => &Dns,
        }
    })
}

fn all(settings: &Settings) -> impl Iterator<Item = &'static dyn Driver> {
    extensions(settings).map(|it| it as &dyn Driver).chain(mechanisms(settings).map(|it| it as &dyn Driver))
}

pub(crate) fn precommit(cx: &Context) -> Result<()> {
    super::ports::follow_segments(cx)?;
    all(cx.settings).try_for_each(|driver| driver.precommit(cx))
}

pub(crate) fn postcommit(settings: &Settings, ports: &[Change<Port>]) {
    all(settings).for_each(|driver| driver.postcommit(ports));
}

pub(crate) fn refresh_tunnels(cx: &Context, ports: &[Port], host: Option<&str>) -> Result<()> {
    mechanisms(cx.settings).try_for_each(|driver| driver.refresh_tunnels(cx, ports, host))
}

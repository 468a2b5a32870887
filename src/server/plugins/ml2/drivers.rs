//! Mechanism drivers. A plugin adds one by registering a [`Mechanism`].

use serde_json::{Map, Value};

use crate::{
    api::Result,
    server::{
        framework::Context,
        records::{Binding, Network, NetworkSegment, Port, VifType},
    },
};

/// Connects ports to the network on their host.
pub(crate) trait MechanismDriver: Sync {
    fn name(&self) -> &'static str;

    /// How the port is to be plugged in on the binding's host, if this driver can do it.
    fn bind(&self, _: &Context, _: &Port, _: &Binding, _: &Network) -> Result<Option<Plug>> {
        Ok(None)
    }

    /// The agent of these ports has lost what it knew of other hosts.
    fn refresh_tunnels(&self, _: &Context, _: &[Port], _host: Option<&str>) -> Result<()> {
        Ok(())
    }
}

/// A configured driver. Drivers are offered a binding in the order of their registration.
pub(crate) struct Mechanism(pub &'static dyn MechanismDriver);

pub(crate) struct Plug {
    pub segment: NetworkSegment,
    pub vif_type: VifType,
    pub vif_details: Map<String, Value>,
}

pub(crate) fn refresh_tunnels(cx: &Context, ports: &[Port], host: Option<&str>) -> Result<()> {
    cx.catalog.all().iter().try_for_each(|Mechanism(driver)| driver.refresh_tunnels(cx, ports, host))
}

//! Copies the multicast groups that the integration bridge has noted into flows, as `igmp_snooping_enable` asks.

use std::{collections::BTreeSet, convert::Infallible, rc::Rc, time::Duration};

use anyhow::Result;
use isospin_ovs::appctl;
use isospin_supervision::{Backoff, Child, Life};

use super::{Switch, bridge::Link};
use crate::plan::flows::{Owner, snooping::Memberships};

/// Open vSwitch tells nobody of a new member, so this is how long one may wait for its group's packets.
const PAUSE: Duration = Duration::from_millis(200);

/// `None` if snooping is off.
pub(crate) fn child(switch: &Rc<Switch>) -> Option<Child> {
    let enabled = switch.settings.ovs.igmp_snooping_enable;
    enabled.then(|| switch.actor("igmp-snooping", async |switch, _, life| run(switch, life).await))
}

async fn run(switch: &Switch, life: &Life) -> Result<Infallible> {
    let options = &switch.settings.ovs;
    loop {
        let memberships = life.wait_for_paced("the bridge's multicast groups", Backoff::LOCAL, || read(switch)).await;
        let mut uplinks = BTreeSet::new();
        for bridge in switch.bridges() {
            if let Link::Up { inner, .. } = *bridge.link.borrow() {
                uplinks.insert(inner);
            }
        }
        let uplinks_if = |wanted: bool| if wanted { uplinks.clone() } else { BTreeSet::new() };
        let mut flows = memberships.flows(&uplinks_if(options.igmp_flood), options.igmp_flood_unregistered);
        flows.extend(memberships.report_flows(&uplinks_if(options.igmp_flood_reports)));
        switch.integration.set(Owner::Snooping, flows);
        life.ready();
        tokio::time::sleep(PAUSE).await;
    }
}

async fn read(switch: &Switch) -> Result<Memberships> {
    let socket = switch.control_socket().await?;
    Ok(Memberships::read(&appctl(&socket, "mdb/show", &[switch.integration.name()], switch.timeouts()).await?))
}

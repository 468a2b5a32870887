//! Copies the multicast groups that the integration bridge has noted into flows, as `igmp_snooping_enable` asks.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use isospin_supervision::{Backoff, Call, Child, Life};

use super::{appctl, bridges::Bridges, session::Sessions};
use crate::{
    msgs::actors::bridge::{FollowLink, Link, SetFlows},
    plan::flows::{Owner, snooping::Memberships},
    settings::Settings,
};

/// Open vSwitch tells nobody of a new member, so this is how long one may wait for its group's packets.
const PAUSE: Duration = Duration::from_millis(200);

/// `None` if snooping is off.
pub(crate) fn child(sessions: &Sessions, settings: Arc<Settings>, bridges: Bridges) -> Option<Child> {
    let enabled = settings.ovs.igmp_snooping_enable;
    enabled.then(|| sessions.task("igmp-snooping", async move |_, life| run(&settings, &bridges, life).await))
}

async fn run(settings: &Arc<Settings>, bridges: &Bridges, life: &Life) -> Result<Infallible> {
    let options = &settings.ovs;
    loop {
        let memberships = life.wait_for_paced("the bridge's multicast groups", Backoff::LOCAL, || read(settings)).await;
        let mut uplinks = BTreeSet::new();
        for bridge in bridges.iter() {
            if let Link::Up { inner, .. } = *bridge.address.call(FollowLink).await.borrow() {
                uplinks.insert(inner);
            }
        }
        let uplinks_if = |wanted: bool| if wanted { uplinks.clone() } else { BTreeSet::new() };
        let mut flows = memberships.flows(&uplinks_if(options.igmp_flood), options.igmp_flood_unregistered);
        flows.extend(memberships.report_flows(&uplinks_if(options.igmp_flood_reports)));
        bridges.integration.address.call(SetFlows(Owner::Snooping, flows.into())).await;
        life.ready();
        tokio::time::sleep(PAUSE).await;
    }
}

async fn read(settings: &Arc<Settings>) -> Result<Memberships> {
    let shown = appctl::connect(settings).await?.run("mdb/show", &[&settings.ovs.integration_bridge]).await?;
    Ok(Memberships::read(&shown))
}

//! Gives a port its flows and its tag, and follows it until it is up.

use std::{sync::Arc, time::SystemTime};

use anyhow::Result;
use isospin_ovs::{OfPort, Port as Row, Transaction};
use isospin_supervision::{Call, change_of, until_changed};
use tracing::{info, warn};

use super::{
    links::PortLinks,
    pass::{Bound, Pass},
};
use crate::{
    actors::switch::{
        bridges,
        extensions::{Plan, Wired},
        pace,
    },
    msgs::{
        actors::{
            bridge::{Condition, IsVacating, SetPortFlows},
            cache::PortStatus,
            conntrack::{PortArrives, PortWired, ReadRecord},
            networks::{AcquireVlan, LocalNetwork, Readiness, ReleaseFormerVlan},
            switch::{AwaitTagging, HurryTagging, Share},
            takeover::Unanswered,
        },
        objects::{Placement, Port},
    },
    plan::{
        cache::HostPort,
        conntrack::{self, Withheld},
        firewall::remote::Conjunction,
        flows::integration::{self, Attachment},
        qos, wiring,
    },
};

pub(super) async fn wire(pass: &Pass<'_>, Bound { known, segment, ofport, confirmed }: Bound) -> Result<()> {
    let (id, links) = (pass.port.id, &pass.port.links);
    let network = links.vlans.call(AcquireVlan(id, (known.port.network_id, segment))).await?;
    if links.integration.call(IsVacating(id, ofport)).await {
        pass.decide();
        pass.wait("the last flows for its OpenFlow port to be removed");
        bridges::wait_for(&links.integration, Condition::Vacated(id, ofport)).await?;
    }
    let wired = Wired { known: &known, network: &network, device: &pass.device.name, ofport };
    if let Some(conntrack) = &links.conntrack {
        let (row, origin) = (pass.row(), pass.port.origin);
        let arrival = PortArrives { known: known.clone(), vlan: network.vlan, row, origin };
        match conntrack.call(arrival).await {
            (Withheld::Nothing, _) => {}
            (Withheld::Everything, cleared) => {
                // A take-over must not wait for it, as the connections go only after the old flows have.
                pass.decide();
                pass.wait("the datapath to forget the connections of its addresses' last owners");
                cleared.wait().await;
            }
            (Withheld::Addresses(gained), cleared) => {
                let meanwhile = HostPort { port: Arc::new(conntrack::without(&known.port, &gained)), ..known.clone() };
                until_changed(
                    keep_wired(pass, &Wired { known: &meanwhile, ..wired }, &known.port, confirmed),
                    cleared.wait(),
                )
                .await?;
            }
        }
    }
    keep_wired(pass, &wired, &known.port, confirmed).await
}

/// `whole` also has the addresses that are withheld. Their sweep may end first, and they must not then count as lost.
async fn keep_wired(pass: &Pass<'_>, wired: &Wired<'_>, whole: &Arc<Port>, confirmed: bool) -> Result<()> {
    let links = &pass.port.links;
    loop {
        let plan = async {
            let (plan, stale) = links.extensions.plan(wired).await;
            (send_flows(pass, wired, whole, plan, confirmed), stale)
        };
        let (sent, stale) = pace::in_turn(&links.pace, Share::Network(wired.network.vlan), plan).await;
        let follow = async {
            match sent {
                Some(sets) => follow_up(pass, wired, &sets).await,
                None => Ok(()),
            }
        };
        until_changed(follow, stale).await?;
    }
}

/// Returns the remote sets that the flows refer to, unless the plan lacks something and the port keeps what it has.
fn send_flows(
    pass: &Pass<'_>,
    wired: &Wired<'_>,
    whole: &Arc<Port>,
    plan: Plan,
    confirmed: bool,
) -> Option<Vec<Conjunction>> {
    let (Pass { port, device, .. }, &Wired { known, network, ofport, .. }) = (pass, wired);
    let Plan { mut wanted, filtered, awaited, remembered, remarks, conjunctions, unlisted, with_flows, .. } = plan;
    let links = &port.links;
    if let Some(what) = awaited {
        // A port that has its tag has flows on the switch, which a take-over without it would remove.
        if pass.record().is_none() {
            links.takeover.cast(Unanswered(pass.owner()));
        }
        pass.wait(what);
        return None;
    }
    for remark in remarks.iter().filter(|remark| !port.progress.borrow().remarks.contains(remark)) {
        warn!("{remark}");
    }
    let mut progress = port.progress.borrow_mut();
    (progress.remarks, progress.unlisted) = (remarks, unlisted);
    drop(progress);

    let metered = qos::limits_ingress(&wanted.meters);
    wanted.flows.extend(integration::port(&attachment(ofport, network, known, filtered, metered)));
    // Here it counts against this port's turn, and the bridge finds the work done.
    wanted.flows.sort_unstable();
    links.integration.cast(SetPortFlows { port: port.id, vlan: network.vlan, ofport, wanted });
    for send in with_flows {
        send();
    }
    if let Some(conntrack) = &links.conntrack {
        conntrack.cast(PortWired(whole.clone()));
    }
    links.vlans.cast(ReleaseFormerVlan(port.id));
    if confirmed && !remembered {
        pass.decide();
    } else {
        links.takeover.cast(Unanswered(pass.owner()));
    }
    port.life.note(format_args!("{}, port {ofport}, local VLAN {}", device.name, network.vlan));
    Some(conjunctions.into_values().collect())
}

async fn follow_up(pass: &Pass<'_>, wired: &Wired<'_>, sets: &[Conjunction]) -> Result<()> {
    let (Pass { port, .. }, &Wired { known, network, .. }) = (pass, wired);
    let (links, is_new) = (&port.links, port.progress.borrow().wired.is_none());
    if is_new {
        pass.wait("the switch to confirm the port's flows");
        raise_new_tap(pass, known).await;
    }
    if let Err(refusal) = bridges::wait_for(&links.integration, Condition::Confirmed(pass.owner())).await {
        links.withdraw_flows(port.id);
        pass.report(PortStatus::NoLongerUp);
        return Err(refusal);
    }
    if is_new {
        let unlisted = port.progress.borrow().unlisted;
        if let Some(set) = unlisted {
            // The list makes the plan stale.
            pass.wait(format_args!("the server to list the addresses of group {set}"));
            return Ok(());
        }
        for &set in sets {
            pass.wait("the switch to confirm the addresses of the groups that its rules name");
            bridges::wait_for(&links.integration, Condition::AddressesInstalled(set)).await?;
        }
        port.progress.borrow_mut().wired = Some(SystemTime::now());
        // A port that has its tag would only make the next new one wait.
        if pass.row().tag != Some(network.vlan.get()) {
            await_tagging(links, network).await?;
        }
    }
    pass.follow_row(async |row| tag_and_come_up(pass, wired, row).await).await
}

async fn await_tagging(links: &PortLinks, network: &LocalNetwork) -> Result<()> {
    let allowed = links.ovsdb_writer.call(AwaitTagging).await;
    let hurry = async {
        bridges::wait_for(&links.integration, Condition::NetworkConfirmed(network.vlan)).await?;
        links.ovsdb_writer.cast(HurryTagging);
        Ok(())
    };
    until_changed(hurry, allowed.wait()).await
}

async fn tag_and_come_up(pass: &Pass<'_>, &Wired { known, network, .. }: &Wired<'_>, row: &Row) -> Result<()> {
    let addresses = match &pass.port.links.conntrack {
        Some(conntrack) => conntrack.call(ReadRecord(pass.port.id)).await,
        None => None,
    };
    let record = |change: &mut Transaction| {
        wiring::bind(row, network.vlan, network.id, &network.segment, change);
        if let Some(addresses) = addresses {
            wiring::record_addresses(row, addresses, change);
        }
    };
    pass.edit(record).await?;

    let mut readiness = network.readiness.subscribe();
    loop {
        let now = readiness.borrow_and_update().clone();
        match now {
            Readiness::Ready => pass.come_up(known),
            Readiness::Waiting(what) => pass.wait(what),
        }
        change_of(Some(&mut readiness)).await;
    }
}

/// A tap that was wired before the agent started is left as it is, since an operator may have set it down.
async fn raise_new_tap(pass: &Pass<'_>, known: &HostPort) {
    let Pass { port, device, has_reopened, .. } = pass;
    let is_new = *has_reopened || pass.record().is_none();
    if is_new && known.port.device_owner.starts_with("compute:") {
        match port.links.machine.raise_tap(&device.name).await {
            Ok(true) => info!(device = device.name, "brought the tap up"),
            Ok(false) => {}
            Err(error) => warn!("{error:#}"),
        }
    }
}

fn attachment(ofport: OfPort, network: &LocalNetwork, known: &HostPort, filtered: bool, metered: bool) -> Attachment {
    let port = &known.port;
    let standby = matches!(known.placement, Placement::Elsewhere(_));
    // A fail-over moves the address before the binding follows, so it is where it was last heard from.
    let resident = matches!(known.placement, Placement::Here(_)) && !port.may_fail_over();
    let pairs = port.allowed_address_pairs.iter().map(|pair| pair.mac);
    let macs = pairs.chain((!standby).then_some(port.mac));
    // A guest that is migrating here runs on its old host until it has been heard on this one.
    let arriving = matches!(known.placement, Placement::Arriving(_));
    Attachment {
        ofport,
        vlan: network.vlan,
        home: (resident || port.is_distributed()).then_some(port.mac),
        roaming: if arriving { Vec::new() } else { macs.collect() },
        open: !port.port_security || port.is_trusted(),
        filtered,
        metered,
    }
}

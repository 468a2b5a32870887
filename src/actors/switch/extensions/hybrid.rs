//! Taking over from the stock agent's `iptables_hybrid` firewall.
//!
//! Its connections are tracked in other zones than ours, so at first we would take their replies for strangers. Hence
//! three steps: our flows go in but leave refusals to iptables; our flows begin to refuse; the iptables rules go.

use std::{collections::BTreeSet, future::pending, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, Addr, AsyncContext, Context};
use anyhow::Result;
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Life, Mailbox, handlers};
use tokio::{sync::watch, time::sleep};
use tracing::info;

use crate::{
    actors::switch::{
        bridge::Bridge,
        bridges,
        session::{Session, Sessions},
        takeover::{self, Takeover},
    },
    host::program::Program,
    msgs::actors::{
        bridge::{Condition, Withdraw},
        extensions::{EndOverlap, FollowStockChains, Overlapping, StockChainsRead},
    },
    plan::{firewall::iptables, flows::Owner},
};

/// Long enough for every connection that is in use to send a packet each way.
const OVERLAP: Duration = Duration::from_secs(3);
/// What a guest's interface on the integration bridge is called if a Linux bridge lies in between.
pub(super) const HYBRID_DEVICE: &str = "qvo";

const IPSET: Program = Program { name: "ipset", package: "ipset" };
const IPV4: [Program; 2] = [tool("iptables-save"), tool("iptables-restore")];
const IPV6: [Program; 2] = [tool("ip6tables-save"), tool("ip6tables-restore")];

const fn tool(name: &'static str) -> Program {
    Program { name, package: "iptables" }
}

pub(crate) struct HybridFirewallLinks {
    /// Whether `firewall_driver` still names it.
    pub is_configured: bool,
    pub takeover: Addr<Takeover>,
    pub integration: Addr<Bridge>,
}

/// A fresh one reads stock's chains again.
pub(crate) struct HybridFirewall {
    /// `None` until they have been read, and empty once the overlap is over.
    chains: watch::Sender<Option<Arc<BTreeSet<String>>>>,
    /// The ports that may have flows for the overlap. `None` once it is over.
    overlapping: Option<BTreeSet<PortId>>,
    links: Rc<HybridFirewallLinks>,
    session: Rc<Session>,
    life: Life,
}

handlers!(HybridFirewall {
    StockChainsRead => chains_read,
    FollowStockChains => follow_chains,
    Overlapping => overlapping,
    EndOverlap => end_overlap,
});

impl Actor for HybridFirewall {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let is_hybrid = |row: &isospin_ovs::Interface| row.name.starts_with(HYBRID_DEVICE);
        let has_hybrid_ports = self.session.ovsdb.read(|replica| replica.interfaces.iter().any(is_hybrid));
        let (links, life, myself) = (self.links.clone(), self.life.clone(), context.address());
        self.session.spawn(context, &self.life, async move {
            take_over(&links, &life, &myself, has_hybrid_ports || links.is_configured).await?;
            life.note("no rules of the stock agent");
            pending().await
        });
    }
}

impl HybridFirewall {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: HybridFirewallLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("iptables", mailbox, move |session, life| Self {
            chains: watch::Sender::default(),
            overlapping: Some(BTreeSet::new()),
            links: links.clone(),
            session,
            life,
        })
    }

    fn chains_read(&mut self, StockChainsRead(chains): StockChainsRead) {
        self.chains.send_replace(Some(Arc::new(chains)));
    }

    fn follow_chains(&mut self, _: FollowStockChains) -> watch::Receiver<Option<Arc<BTreeSet<String>>>> {
        self.chains.subscribe()
    }

    fn overlapping(&mut self, Overlapping(port): Overlapping) {
        match &mut self.overlapping {
            Some(ports) => _ = ports.insert(port),
            None => self.links.integration.cast(Withdraw(Owner::Overlap(port))),
        }
    }

    fn end_overlap(&mut self, _: EndOverlap) {
        self.chains.send_replace(Some(Arc::default()));
        for port in self.overlapping.take().unwrap_or_default() {
            self.links.integration.cast(Withdraw(Owner::Overlap(port)));
        }
    }
}

async fn take_over(
    links: &HybridFirewallLinks,
    life: &Life,
    myself: &Addr<HybridFirewall>,
    may_have_rules: bool,
) -> Result<()> {
    let [save, _] = IPV4;
    let saved = if may_have_rules && save.find().is_ok() { save.run(None, &[], "").await } else { Ok(String::new()) };
    // Rules that cannot be read hold no port up. The attempts to remove them will show the error.
    let chains = saved.as_deref().map(iptables::stock_chains).unwrap_or_default();
    if saved.is_ok() && chains.is_empty() {
        myself.cast(EndOverlap);
        return Ok(());
    }
    myself.cast(StockChainsRead(chains));
    takeover::wait_visibly(&links.takeover, myself, life, "stock's rules go on filtering").await;
    bridges::wait_for(&links.integration, Condition::Committed).await?;
    life.waiting("open connections to be seen by the new firewall");
    sleep(OVERLAP).await;
    myself.call(EndOverlap).await;
    bridges::wait_for(&links.integration, Condition::Committed).await?;
    // The datapath's cache lags behind the flow tables.
    sleep(Duration::from_secs(1)).await;
    life.wait_for("stock's iptables rules to be removed", remove_stock_rules).await;
    info!("removed the stock agent's iptables rules");
    Ok(())
}

/// IPv4 goes last, since its chains are the sign that there is work to do.
async fn remove_stock_rules() -> Result<()> {
    for [save, restore] in [IPV6, IPV4] {
        let script = match save.run(None, &[], "").await {
            // A host may have IPv6 turned off.
            Err(_) if save == IPV6[0] => continue,
            saved => iptables::removal(&saved?),
        };
        if !script.is_empty() {
            restore.run(None, &["--noflush", "--wait"], &script).await?;
        }
    }
    if IPSET.find().is_ok() {
        let script = iptables::set_removal(&IPSET.run(None, &["list", "-name"], "").await?);
        IPSET.run(None, &["restore"], &script).await?;
    }
    Ok(())
}

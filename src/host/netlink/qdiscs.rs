//! The queueing disciplines on which a stock L3 agent hangs its bandwidth limits.

use anyhow::{Context, Result};
use futures::TryStreamExt;
use rtnetlink::packet_route::tc::{TcAttribute, TcMessage};

use super::Netlink;

const STOCK_KINDS: [&str; 2] = ["htb", "ingress"];

impl Netlink {
    /// Their filters go with them. Left in place, they would limit an address whatever its policy comes to say.
    pub(crate) async fn remove_stock_qdiscs(&self) -> Result<()> {
        let all: Vec<TcMessage> = self.handle.qdisc().get().execute().try_collect().await?;
        let is_stocks =
            |attribute: &TcAttribute| matches!(attribute, TcAttribute::Kind(kind) if STOCK_KINDS.contains(&&**kind));
        for qdisc in all.into_iter().filter(|qdisc| qdisc.attributes.iter().any(is_stocks)) {
            let mut request = self.handle.qdisc().del(qdisc.header.index);
            request.message_mut().header = qdisc.header;
            request.execute().await.context("could not remove a stock agent's bandwidth limits")?;
        }
        Ok(())
    }
}

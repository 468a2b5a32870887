//! Takes the packets that the switch reports, and writes their lines.
//!
//! It has a connection of its own, so that no bundle waits behind packets, and writes on another thread.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use actix::Addr;
use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use isospin_ovs::{OpenFlow, PacketIn};
use isospin_supervision::{Backoff, Call, Child, Life, fault_point, publish};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::pull::KnownLogs;
use crate::{
    actors::{
        cache::ResourceCache,
        switch::{appctl, session::Sessions, sockets},
    },
    host::files,
    msgs::actors::cache::ReadPort,
    plan::log::{self, CONTROLLER_ID, Limiter, Limits, Report},
    settings::Settings,
};

/// The least time between two writes.
const PERIOD: Duration = Duration::from_millis(50);
/// How often the file is looked at while there is nothing to write.
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// When a frame was reported, and its headers.
type Packet = (DateTime<Utc>, Vec<u8>);

pub(crate) struct Writer {
    pub settings: Arc<Settings>,
    pub limits: Limits,
    pub cache: Addr<ResourceCache>,
    pub logs: KnownLogs,
    /// Whether lines are being written, or why not. `None` while it is not connected to the bridge.
    pub status: watch::Sender<Option<Result<(), String>>>,
}

/// Clears the status however a connection's time ends.
struct Connected<'a>(&'a Writer);

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.0.status.send_replace(None);
    }
}

impl Writer {
    pub(crate) fn child(self, sessions: &Sessions) -> Child {
        sessions.task("log-writer", async move |_, life| self.run(life).await)
    }

    async fn run(&self, life: &Life) -> Result<Infallible> {
        let bridge = &self.settings.ovs.integration_bridge;
        let connect = || async {
            let socket = sockets::management(&self.settings, bridge);
            let openflow = OpenFlow::connect(&socket, appctl::timeouts(&self.settings)).await?;
            anyhow::Ok((openflow.packet_ins(CONTROLLER_ID).await?, openflow))
        };
        loop {
            let (packets, openflow) = life.wait_for_paced(format!("bridge {bridge}"), Backoff::LOCAL, connect).await;
            self.serve(packets, life).await;
            warn!("connecting again: {}", openflow.closed().await);
            sleep(Backoff::LOCAL.delay(1)).await;
        }
    }

    /// Returns when the connection has ended.
    async fn serve(&self, mut packets: mpsc::Receiver<PacketIn>, life: &Life) {
        let _connected = Connected(self);
        let (mut limiter, mut last_taken) = (Limiter::new(self.limits, PERIOD), Instant::now());
        let (mut written, mut over_limit, mut arrived) = (0, 0, Vec::new());
        loop {
            let now = Utc::now();
            arrived.extend(std::iter::from_fn(|| packets.try_recv().ok()));
            for PacketIn { frame, userdata } in arrived.drain(..) {
                if let Some(report) = Report::read(&userdata) {
                    over_limit += usize::from(!limiter.push(report, (now, frame)));
                }
            }
            let due = limiter.take(std::mem::replace(&mut last_taken, Instant::now()).elapsed());
            let lines = self.lines(due).await;
            fault_point();
            let count = lines.len();
            let outcome = self.write(lines).await.map_err(|error| format!("{error:#}"));
            match &outcome {
                Ok(()) => {
                    written += count;
                    life.ready();
                }
                Err(error) => life.waiting_for_item(format_args!("a file for its lines: {error}")),
            }
            publish(&self.status, Some(outcome));
            life.note(format_args!("{written} lines, {over_limit} more over the host's limit"));

            sleep(PERIOD).await;
            if limiter.is_empty() {
                match timeout(CHECK_EVERY, packets.recv()).await {
                    Ok(Some(packet)) => arrived.push(packet),
                    Ok(None) => return,
                    Err(_) => {}
                }
            }
        }
    }

    /// A packet gets none if its logs have been disabled since, or if it comes from an earlier agent's flows and its
    /// port is not known yet.
    async fn lines(&self, due: Vec<(Report, Packet)>) -> Vec<(DateTime<Utc>, String)> {
        let (mut selections, mut lines) = (BTreeMap::new(), Vec::new());
        for (report, (at, frame)) in due {
            if let Entry::Vacant(entry) = selections.entry(report.port) {
                let known = self.cache.call(ReadPort(report.port)).await.value.known();
                entry.insert(known.map(|known| self.logs.select(&known.port)).unwrap_or_default());
            }
            let logs = selections[&report.port].logs(report.verdict);
            if !logs.is_empty() {
                lines.push((at, log::line(&report, logs, &frame)));
            }
        }
        lines
    }

    async fn write(&self, lines: Vec<(DateTime<Utc>, String)>) -> Result<()> {
        let path = self.settings.network_log.local_output_log_base.clone();
        files::blocking(move || {
            let Some(path) = path else {
                for (_, line) in lines {
                    info!("{line}");
                }
                return Ok(());
            };
            let mut text = String::new();
            for (at, line) in lines {
                text += &format!("{} {line}\n", at.to_rfc3339_opts(SecondsFormat::Millis, true));
            }
            files::append_private(&path, text.as_bytes())
        })
        .await
    }
}

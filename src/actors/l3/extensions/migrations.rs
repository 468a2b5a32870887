//! The actor that draws a floating IP to this host when its migrating guest resumes here. The server says so only
//! seconds later, and then tells the source to let go at the same time.

use std::{future::ready, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{
    FutureExt,
    future::{LocalBoxFuture, try_join_all},
};
use isospin_model::RouterId;
use isospin_supervision::Child;
use tokio::time::sleep;
use tracing::debug;

use super::{
    extension::{Applied, Extension, RouterExtension},
    targets::Targets,
};
use crate::{
    actors::l3::names::fip_name,
    host::{
        netns::Netns,
        packets::{self, NeighbourSocket},
    },
    plan::router::distributed::Migration,
    settings::{AgentMode, Settings},
};

/// After each frame, so that a guest cannot have the external network flooded.
const PAUSE: Duration = Duration::from_millis(50);

/// Only a host with a way out of its own takes floating IPs from others.
pub(crate) struct Migrations(pub Arc<Settings>);

struct RouterMigrations {
    settings: Arc<Settings>,
    /// The guests that are on their way here.
    arriving: Targets<Migration>,
}

impl Extension for Migrations {
    fn for_router(&self, _: RouterId) -> Option<Box<dyn RouterExtension>> {
        let has_way_out = matches!(self.0.l3.agent_mode, AgentMode::Dvr | AgentMode::DvrSnat);
        has_way_out.then(|| Box::new(RouterMigrations { settings: self.0.clone(), arriving: Targets::new() }) as _)
    }
}

impl RouterExtension for RouterMigrations {
    fn children(&self) -> Vec<Child> {
        vec![self.arriving.child("migrations", |all| format!("{} guests on their way", all.len()), follow_all)]
    }

    fn update<'a>(&'a self, applied: &'a Applied<'a>) -> LocalBoxFuture<'a, Result<()>> {
        let Applied { plan, netns, progress, .. } = applied;
        let arriving =
            plan.fip_attachment.as_ref().map(|fip_attachment| fip_attachment.migrations(&plan.main, &self.settings));
        let arriving = arriving.unwrap_or_default();
        let has_new_device = arriving.iter().any(|migration| progress.new_devices.contains(&migration.device));
        self.arriving.set(netns, arriving, has_new_device);
        ready(Ok(())).boxed_local()
    }

    fn remove<'a>(&'a self, _: Option<&'a Netns>) -> LocalBoxFuture<'a, Result<()>> {
        self.arriving.clear();
        ready(Ok(())).boxed_local()
    }
}

async fn follow_all(netns: &Netns, migrations: &[Migration]) -> Result<()> {
    try_join_all(migrations.iter().map(|migration| follow(netns, migration))).await.map(drop)
}

/// Repeats each of the guest's announcements to the outside. Returns if the device is not there.
async fn follow(netns: &Netns, migration: &Migration) -> Result<()> {
    let Some(socket) = NeighbourSocket::for_reverse_arp(netns, &migration.device, migration.mac).await? else {
        return Ok(());
    };
    loop {
        // A device that goes down says so once.
        if socket.receive().await.is_ok()
            && let Some(beyond) = Netns::open(&fip_name(migration.external_network)).await?
            && let Err(error) = packets::announce(&beyond, &migration.gateway, vec![migration.floating.into()]).await
        {
            debug!("{error:#}");
        }
        sleep(PAUSE).await;
    }
}

//! What the agent asks the server about trunks, and hears from it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use isospin_model::{Mac, PortId, TrunkId};
use serde::Deserialize;
use tokio::sync::broadcast;
use tracing::warn;

use crate::{
    bus::{Bus, Endpoint},
    msgs::{
        Target, objects,
        resources::{Pull, Push},
        trunk::{
            SUBPORT_PUSHES, SubPort, TOPIC, TRUNK_OBJECT, Trunk, TrunkStatus, UpdateSubportBindings, UpdateTrunkStatus,
        },
    },
};

/// A trunk's actor that is further behind than this pulls its trunk, whether or not that has changed.
const MOST_UNREAD: usize = 256;
/// A stock server binds them one after the other, within one call's timeout.
pub(super) const BOUND_PER_CALL: usize = 32;

/// Names each trunk of the cloud whose subports have changed.
pub(crate) fn pushes() -> (Endpoint, broadcast::Sender<TrunkId>) {
    #[derive(Deserialize)]
    struct Member {
        trunk_id: TrunkId,
    }

    let changed = broadcast::Sender::new(MOST_UNREAD);
    let sender = changed.clone();
    let endpoint = Endpoint::fanouts("SubPort", [SUBPORT_PUSHES]).on_cast(move |push: Push| {
        let members = push.resource_list.iter().filter_map(|primitive| objects::data::<Member>(primitive).ok());
        let mut trunks = Vec::from_iter(members.map(|member| member.trunk_id));
        trunks.dedup();
        for trunk in trunks {
            _ = sender.send(trunk);
        }
    });
    (endpoint, changed)
}

pub(super) async fn pull(bus: &Bus, parent: PortId) -> Result<Option<Trunk>> {
    let (kind, version) = TRUNK_OBJECT;
    let call = Pull { resource_type: kind.to_owned(), version: Some(version), resource_id: parent.to_string() };
    let primitive = bus.call_server(&call).await?;
    primitive.map(|primitive| objects::data(&primitive)).transpose().context("its answer cannot be read")
}

/// Answers with the MAC addresses of those that could be bound.
pub(super) async fn bind(bus: &Bus, subports: &[SubPort]) -> Result<BTreeMap<PortId, Mac>> {
    let mut bound = bind_together(bus, subports).await?;
    // If one fails, a stock server answers with none.
    if bound.is_empty() && subports.len() > 1 {
        for subport in subports {
            bound.extend(bind_together(bus, &[*subport]).await?);
        }
    }
    Ok(bound)
}

async fn bind_together(bus: &Bus, subports: &[SubPort]) -> Result<BTreeMap<PortId, Mac>> {
    #[derive(Deserialize)]
    struct Bound {
        id: PortId,
        mac_address: Mac,
    }

    let answer = bus.call(&Target::any(TOPIC), &UpdateSubportBindings { subports: subports.to_vec() }).await?;
    let read = |port| Bound::deserialize(port).inspect_err(|error| warn!("cannot read a subport: {error}")).ok();
    Ok(answer.values().flatten().filter_map(read).map(|port| (port.id, port.mac_address)).collect())
}

pub(super) async fn report(bus: &Bus, trunk_id: TrunkId, status: TrunkStatus) -> Result<()> {
    Ok(bus.call(&Target::any(TOPIC), &UpdateTrunkStatus { trunk_id, status }).await?)
}

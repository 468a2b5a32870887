//! To a `Trunk`.

use actix::Message;
use isospin_model::PortId;
use isospin_supervision::Lease;

use crate::plan::trunk::Patch;

/// From the actor of one of its ports as it starts. The patch is assigned again whenever its rows in OVSDB change.
#[derive(Message)]
#[rtype(result = "Lease<Patch>")]
pub(crate) struct AttachTrunkPort(pub PortId);

//! The DVR MACs as they are held and saved.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::Mac;
use serde::{Deserialize, Serialize};

use super::sync_state::Tick;

#[derive(Default)]
pub(super) struct DvrMacs {
    pub own: Option<Mac>,
    /// With when each was last heard of.
    pub peers: BTreeMap<Mac, Tick>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SavedMacs {
    pub own: Option<Mac>,
    pub peers: BTreeSet<Mac>,
}

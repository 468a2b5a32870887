//! The last networks that were pushed before any port here needed them.
//!
//! A new network's first ports follow it within moments, and its push saves each of their hosts a pull.

use std::sync::Arc;

use hashlink::LruCache;
use isospin_model::NetworkId;

use crate::msgs::objects::Network;

const KEPT: usize = 64;

/// None is wanted. A full pull empties it, for a later push may have been missed and nothing pulls these.
pub(super) struct RecentNetworks(LruCache<NetworkId, Arc<Network>>);

impl Default for RecentNetworks {
    fn default() -> Self {
        Self(LruCache::new(KEPT))
    }
}

impl RecentNetworks {
    pub(super) fn keep(&mut self, network: Arc<Network>) {
        self.0.insert(network.id, network);
    }

    pub(super) fn take(&mut self, id: NetworkId) -> Option<Arc<Network>> {
        self.0.remove(&id)
    }
}

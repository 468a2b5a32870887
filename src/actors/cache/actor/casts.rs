//! The server's casts.

use isospin_supervision::handlers;

use super::ResourceCache;
use crate::{
    msgs::{
        actors::cache::{Deleted, Pushed, PushedPorts},
        dvr::DvrMacAddressUpdate,
        l2::{AddFdbEntries, RemoveFdbEntries, TunnelDelete, TunnelUpdate, UpdateFdbEntries},
    },
    plan::cache::Item,
};

handlers!(more ResourceCache {
    Pushed => pushed,
    Deleted => deleted,
    TunnelUpdate => tunnel_update,
    TunnelDelete => tunnel_delete,
    AddFdbEntries => add_fdb_entries,
    RemoveFdbEntries => remove_fdb_entries,
    UpdateFdbEntries => update_fdb_entries,
    DvrMacAddressUpdate => dvr_mac_address_update,
});

impl ResourceCache {
    fn pushed(&mut self, Pushed(items): Pushed) {
        let port = |item: &Item| if let Item::Port(port) = item { Some(port.clone()) } else { None };
        let ports = PushedPorts::from_iter(items.iter().filter_map(port));
        if let Some(followers) = self.pushed_ports.as_ref().filter(|_| !ports.is_empty()) {
            _ = followers.send(ports);
        }
        self.change(|state| items.into_iter().for_each(|item| state.pushed(item)));
    }

    fn deleted(&mut self, Deleted(kind, ids): Deleted) {
        self.change(|state| ids.into_iter().for_each(|id| state.deleted(kind, id)));
    }

    fn tunnel_update(&mut self, cast: TunnelUpdate) {
        self.change(|state| state.tunnel_updated(cast.tunnel_type, cast.tunnel_ip));
    }

    fn tunnel_delete(&mut self, cast: TunnelDelete) {
        self.change(|state| state.tunnel_deleted(cast.tunnel_type, cast.tunnel_ip));
    }

    fn add_fdb_entries(&mut self, cast: AddFdbEntries) {
        self.change(|state| state.add_fdb_entries(cast.fdb_entries));
    }

    fn remove_fdb_entries(&mut self, cast: RemoveFdbEntries) {
        self.change(|state| state.remove_fdb_entries(cast.fdb_entries));
    }

    fn update_fdb_entries(&mut self, cast: UpdateFdbEntries) {
        self.change(|state| state.update_fdb_entries(cast.fdb_entries));
    }

    fn dvr_mac_address_update(&mut self, cast: DvrMacAddressUpdate) {
        self.change(|state| state.dvr_macs_updated(&cast.dvr_macs));
    }
}

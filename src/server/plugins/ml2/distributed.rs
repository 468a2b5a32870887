//! Binds the distributed bindings of a router's port, and notes which of them are wired.

use super::binder::bind;
use crate::{
    api::Result,
    server::{
        framework::Context,
        records::{Binding, BindingLevel, Network, Port},
    },
};

impl Port {
    pub(super) fn report_copy(&mut self, host: Option<&str>, is_up: bool) {
        let Some(host) = host else { return };
        if is_up
            && self.may_wire_distributed()
            && self.distributed_bindings.levels.get(host).is_some_and(Option::is_some)
        {
            self.distributed_bindings.wired.insert(host.to_owned());
        } else {
            self.distributed_bindings.wired.remove(host);
        }
    }
}

/// Binds the distributed bindings that are not bound, or whose segment has gone.
pub(super) fn bind_on_each_host(cx: &Context, port: &mut Port) -> Result<()> {
    let network = if port.distributed_bindings.is_empty() { None } else { cx.get::<Network>(port.network_id)? };
    let segments = network.map(|network| network.segments).unwrap_or_default();
    let mut bindings = std::mem::take(&mut port.distributed_bindings);
    for (host, level) in &mut bindings.levels {
        *level = level.take().and_then(|old| {
            Some(BindingLevel { segment: segments.iter().find(|it| it.id == old.segment.id)?.clone(), ..old })
        });
        if level.is_none() {
            let mut binding = Binding { host: host.clone(), ..Binding::default() };
            bind(cx, port, &mut binding)?;
            *level = binding.level;
            bindings.wired.remove(host);
        }
    }
    bindings.wired.retain(|host| port.may_wire_distributed() && bindings.levels.contains_key(host));
    port.distributed_bindings = bindings;
    Ok(())
}

//! What the firewall's flows for fragments need of the switch. ovs-vswitchd forgets both settings when it restarts.

use std::sync::Arc;

use anyhow::Result;
use isospin_ovs::{FragmentMode, OpenFlow};
use tracing::warn;

use super::appctl;
use crate::settings::{DatapathType, Settings};

/// The least that the userspace tracker can be set to. By itself it finds fragments under 1,200 bytes invalid.
const SMALLEST_FRAGMENT: &str = "400";

/// `openflow` leads to the integration bridge.
pub(super) async fn prepare(settings: &Arc<Settings>, openflow: &OpenFlow) -> Result<()> {
    openflow.set_fragment_mode(FragmentMode::NxMatch).await?;
    if settings.ovs.datapath_type == DatapathType::Netdev
        && let Err(error) = accept_small_fragments(settings).await
    {
        warn!("filtered ports get no packet that comes in small fragments: {error:#}");
    }
    Ok(())
}

async fn accept_small_fragments(settings: &Arc<Settings>) -> Result<()> {
    let appctl = appctl::connect(settings).await?;
    for version in ["v4", "v6"] {
        let arguments = ["netdev@ovs-netdev", version, SMALLEST_FRAGMENT];
        appctl.run("dpctl/ipf-set-min-frag", &arguments).await?;
    }
    Ok(())
}

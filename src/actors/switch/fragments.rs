//! What the firewall's flows for fragments need of the switch. ovs-vswitchd forgets both settings when it restarts.

use anyhow::Result;
use isospin_ovs::{FragmentMode, OpenFlow, appctl};
use tracing::warn;

use super::Switch;
use crate::settings::DatapathType;

/// The least that the userspace tracker can be set to. By itself it finds fragments under 1,200 bytes invalid.
const SMALLEST_FRAGMENT: &str = "400";

/// `openflow` leads to the integration bridge.
pub(super) async fn prepare(switch: &Switch, openflow: &OpenFlow) -> Result<()> {
    openflow.set_fragment_mode(FragmentMode::NxMatch).await?;
    if switch.settings.ovs.datapath_type == DatapathType::Netdev
        && let Err(error) = accept_small_fragments(switch).await
    {
        warn!("filtered ports get no packet that comes in small fragments: {error:#}");
    }
    Ok(())
}

async fn accept_small_fragments(switch: &Switch) -> Result<()> {
    let socket = switch.control_socket().await?;
    for version in ["v4", "v6"] {
        let arguments = ["netdev@ovs-netdev", version, SMALLEST_FRAGMENT];
        appctl(&socket, "dpctl/ipf-set-min-frag", &arguments, switch.timeouts()).await?;
    }
    Ok(())
}

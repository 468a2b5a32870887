//! Local IPs, whose fragments only the kernel's datapath translates.

use isospin_lab::{Result, json};

use crate::{
    local_ip_scene::{wait_answered, with_every_filter},
    standalone::Scene,
};

pub fn fragments(Scene { lab, .. }: &Scene) -> Result<()> {
    let network = lab.api().create("networks", json!({}))?;
    lab.api().subnet(&network, "198.19.9.0/24", json!({"enable_dhcp": false}))?;
    with_every_filter(lab, &network, |client, address, server| {
        [100, 4000].into_iter().try_for_each(|size| wait_answered(client, address, server, size))
    })
}

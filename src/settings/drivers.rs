//! Options for SR-IOV and bare metal.

use super::{Interface, declare::options, value::Value};

options! {
    /// `[sriov_driver]`.
    SriovDriver {
        vnic_type_prohibit_list: Vec<String> = "", "VNIC types that sriovnicswitch must not bind.";
    }
}

options! {
    /// `[ironic]`, apart from its account.
    Ironic {
        enable_notifications: bool = "false", "Tell Ironic when its ports go up or down, or are deleted.";
        auth_type: Option<String> = "", "How to log in to Keystone.";
        endpoint_override: Option<String> = "", "Ironic's URL, in place of the one in Keystone's catalogue.";
        region_name: Option<String> = "", "Ironic's region, if there are several.";
        valid_interfaces: Vec<Interface> = "public", "Which of its endpoints to use, in order of preference.";
    }
}

options! {
    /// `[fdb]`.
    Fdb {
        shared_physical_device_mappings: Vec<SharedDevice> = "",
            "physical network:device pairs, for NICs that carry both VFs and a bridge's uplink.";
    }
}

/// A physical function. A network may have several.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SharedDevice {
    pub physical_network: String,
    pub device: String,
}

impl Value for SharedDevice {
    fn parse(text: &str) -> Result<Self, String> {
        match text.split_once(':').map(|(network, device)| (network.trim(), device.trim())) {
            Some((network, device)) if !network.is_empty() && !device.is_empty() => {
                Ok(Self { physical_network: network.to_owned(), device: device.to_owned() })
            }
            _ => Err("expected physical network:device".to_owned()),
        }
    }
}

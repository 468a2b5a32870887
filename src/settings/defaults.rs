//! Where the defaults of `standalone` differ from Neutron's.

use isospin_oslo::config::DEFAULT;

/// The `transport_url` of the bus inside one process.
pub(super) const MEMORY_BUS: &str = "memory://";

/// Where the defaults of `standalone` differ from Neutron's.
pub(super) const STANDALONE: &[(&str, &str, &str)] = &[
    (DEFAULT, "transport_url", MEMORY_BUS),
    (DEFAULT, "auth_strategy", "noauth"),
    (DEFAULT, "service_plugins", "router,qos,segments,port_forwarding,trunk"),
    (DEFAULT, "driver", "iptables"),
    (DEFAULT, "notify_nova_on_port_status_changes", "false"),
    (DEFAULT, "notify_nova_on_port_data_changes", "false"),
    ("ml2", "mechanism_drivers", "openvswitch,l2population"),
    ("ml2", "extension_drivers", "port_security,qos,dns"),
    ("agent", "extensions", "qos,port_forwarding,fip_qos,gateway_ip_qos"),
    ("ovs", "ovsdb_connection", "unix:${isospin.ovs_run_dir}/db.sock"),
];

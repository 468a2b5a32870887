//! Three controllers, as installers build them.

use crate::{Builder, Database, haproxy};

/// How many controllers a cluster has.
pub(crate) const CONTROLLERS: usize = 3;

/// What Kolla-Ansible and OpenStack-Ansible set in `[oslo_messaging_rabbit]`.
const QUEUE_OPTIONS: [(&str, &str); 4] = [
    ("rabbit_quorum_queue", "true"),
    ("rabbit_transient_quorum_queue", "true"),
    ("rabbit_stream_fanout", "true"),
    ("rabbit_qos_prefetch_count", "50"),
];

impl Builder {
    /// Gives a cloud three controllers, each with a server and a node of one RabbitMQ cluster. Every role knows all
    /// three nodes.
    pub fn broker_cluster(self) -> Self {
        self.servers(CONTROLLERS).with(|spec| spec.broker_cluster = true)
    }

    /// A [`broker_cluster`](Self::broker_cluster) with quorum queues and streams, and a Galera node on each controller.
    /// HAProxy stands before the servers, and sends their connections to one Galera node at a time.
    pub fn cluster(self) -> Self {
        let database = format!("mysql+pymysql://neutron:neutron@{}/neutron", haproxy::ADDRESS);
        let mut builder = self.broker_cluster().database(Database::Galera).with(|spec| spec.haproxy = true);
        for (option, value) in QUEUE_OPTIONS {
            builder = builder.set("oslo_messaging_rabbit", option, value);
        }
        builder.set("DEFAULT", "bind_host", "0.0.0.0").set("database", "connection", &database)
    }
}

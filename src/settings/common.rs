//! Options of every role.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use super::{
    declare::options,
    defaults::MEMORY_BUS,
    role::{OVS, PROXIES, Role, SERVER, SWITCHED},
    secret::SecretUrl,
    value::choices,
};

options! {
    /// `[DEFAULT]`, as far as roles share it.
    Common {
        host: String = "", "This host's name in Neutron. The default is the machine's host name.";
        state_path: PathBuf = "/var/lib/neutron", "Directory for what must outlast a restart.";
        debug: bool = "false", "Log in detail.", reloadable();
        log_file: Option<PathBuf> = "", "File to log to, relative to log_dir.", was("logfile");
        log_dir: Option<PathBuf> = "", "Directory of the log file.", was("logdir");
        transport_url: SecretUrl = "rabbit://", "The brokers, as rabbit://user:password@host:port,.../vhost.";
        control_exchange: String = "neutron", "The exchange that Neutron's topics are on.";
        rpc_response_timeout: Duration = "60", "Seconds to wait for the answer to a call.", at_least(1);
        rpc_response_max_timeout: Duration = "600", "Seconds to which that wait may grow.", at_least(1);
        rpc_ping_enabled: bool = "false", "Answer oslo_rpc_server_ping on every topic.";
        dns_domain: String = "openstacklocal", "The domain of guests' names.", roles(&[Role::Server, Role::Dhcp]);
        external_pids: PathBuf = "$state_path/external/pids", "Directory for the pid files of radvd and stock's helpers.", roles(PROXIES);
        ovs_use_veth: bool = "false", "Plug namespaces in by veth pairs, not internal ports.", roles(PROXIES);
    }
}

impl Common {
    pub(crate) fn uses_memory_bus(&self) -> bool {
        self.transport_url.expose() == MEMORY_BUS
    }
}

choices! { LogFormat { Auto = "auto", Text = "text", Json = "json", Journal = "journal" } }
choices! { DaemonBackend { Auto = "auto", Systemd = "systemd", Pidfd = "pidfd" } }

options! {
    /// `[isospin]`: what Neutron has no option for.
    Isospin {
        run_dir: PathBuf = "/run/isospin", "Directory for control sockets and locks.";
        control_socket: Option<PathBuf> = "", "The operators' socket. The default is in run_dir.";
        metrics_listen: Option<SocketAddr> = "", "Address and port for metrics and health checks; unset for none.";
        log_format: LogFormat = "auto", "text, json, journal, or auto for the journal under systemd.";
        daemon_backend: DaemonBackend = "auto", "What runs dnsmasq, radvd and keepalived: systemd, pidfd or auto.", roles(PROXIES);
        ovs_run_dir: PathBuf = "/run/openvswitch", "Where Open vSwitch keeps its sockets.", roles(SWITCHED);
        restart_hung_vswitchd: bool = "false", "Ask systemd to restart an ovs-vswitchd that hangs.", roles(OVS);
        unfiltered_multicast: bool =
            "false", "Deliver broadcast and multicast past ingress rules, as stock's openvswitch driver does.", roles(OVS);
        vip_device_owners: Vec<String> =
            "neutron:LOADBALANCERV2", "Ports with these owners are behind the external load balancers.", roles(OVS);
        pull_interval: Duration = "300", "Most seconds between an agent's full pulls from the server.", at_least(1);
        metadata_requests_per_second: u32 = "100", "Per network or router; more wait.", roles(PROXIES), at_least(1);
        max_bulk_size: usize = "1000", "Most resources created by one request.", roles(SERVER), at_least(1);
    }
}

choices! { TlsVersion { V1_2 = "1.2", V1_3 = "1.3" } }
choices! { LoginMethod { AmqPlain = "AMQPLAIN", Plain = "PLAIN", External = "EXTERNAL" } }

options! {
    /// `[oslo_messaging_rabbit]`. The query of `transport_url` has been applied.
    Rabbit {
        amqp_durable_queues: bool = "false", "Declare shared queues and the exchange durable.";
        amqp_auto_delete: bool = "false", "Declare shared queues and the exchange auto-delete.";
        rabbit_ha_queues: bool = "false", "Ask for mirrored classic queues.";
        rabbit_quorum_queue: bool = "false", "Make shared queues quorum queues.";
        rabbit_transient_quorum_queue: bool = "false", "Make fanout and reply queues quorum queues.";
        rabbit_quorum_delivery_limit: u32 = "0", "x-delivery-limit of quorum queues; 0 for none.";
        rabbit_quorum_max_memory_length: u32 = "0", "x-max-in-memory-length of quorum queues; 0 for none.";
        rabbit_quorum_max_memory_bytes: u64 = "0", "x-max-in-memory-bytes of quorum queues; 0 for none.";
        rabbit_transient_queues_ttl: Duration = "1800", "Seconds until an unused fanout or reply queue expires.";
        rabbit_stream_fanout: bool = "false", "Receive fanouts from one shared stream per topic.";
        rabbit_qos_prefetch_count: u16 = "0", "Most unacknowledged messages from a queue with one listener; 0 to let isospin choose.";
        enable_cancel_on_failover: bool = "false", "Have the broker cancel consumers when a queue fails over.";
        heartbeat_timeout_threshold: Duration = "60", "Seconds of silence after which the broker counts as gone.";
        rabbit_login_method: LoginMethod = "AMQPLAIN", "AMQPLAIN, PLAIN or EXTERNAL.";
        ssl: bool = "false", "Connect over TLS.", was("rabbit_use_ssl");
        ssl_ca_file: Option<PathBuf> = "", "CA certificates to verify the broker with.", was("kombu_ssl_ca_certs");
        ssl_cert_file: Option<PathBuf> = "", "The client certificate.", was("kombu_ssl_certfile");
        ssl_key_file: Option<PathBuf> = "", "The client certificate's key.", was("kombu_ssl_keyfile");
        ssl_enforce_hostname_verification: bool = "true", "With ssl_ca_file, also check the name in the certificate.";
        tls_minimum_version: TlsVersion = "1.2", "1.2 or 1.3.";
        tls_maximum_version: TlsVersion = "1.3", "1.2 or 1.3.";
    }
}

//! Neutron's options that isospin does not read: harmless ones, and ones that ask for something it does not do.

use isospin_oslo::config::{Assignment, DEFAULT};

use super::{
    report::Verdict,
    role::{ALL, DHCP, L3, OVS, PROXIES, Program, Roles, SERVER},
    service_providers,
    spec::Spec,
    value::{Value, items},
};

/// The values of an option under which isospin behaves as Neutron would.
enum Accepts {
    /// Only this boolean.
    Flag(bool),
    /// Empty text, or a list of these names or of class paths that end in them.
    Names(&'static [&'static str]),
}

use Accepts::{Flag, Names};

/// Section, option, the roles that would read it, what is accepted, and what any other value asks for.
#[rustfmt::skip]
const LIMITED: &[(&str, &str, Roles, Accepts, &str)] = &[
    (DEFAULT, "core_plugin", SERVER, Names(&["ml2", "Ml2Plugin"]), "a core plugin other than ml2"),
    (DEFAULT, "api_extensions_path", SERVER, Names(&[]), "API extensions written in Python"),
    (DEFAULT, "ipam_driver", SERVER, Names(&["internal"]), "an external IPAM driver"),
    (DEFAULT, "external_dns_driver", SERVER, Names(&[]), "an external DNS service"),
    (DEFAULT, "ipv6_pd_enabled", SERVER, Flag(false), "IPv6 prefix delegation"),
    (DEFAULT, "vlan_transparent", SERVER, Flag(false), "VLAN-transparent networks"),
    (DEFAULT, "vlan_qinq", SERVER, Flag(false), "QinQ networks"),
    (DEFAULT, "dhcp_agent_notification", SERVER, Flag(true), "running without DHCP notifications"),
    (DEFAULT, "enable_traditional_dhcp", SERVER, Flag(true), "distributed DHCP"),
    (DEFAULT, "enable_default_route_ecmp", SERVER, Flag(false), "ECMP default routes"),
    (DEFAULT, "enable_default_route_bfd", SERVER, Flag(false), "BFD on default routes"),
    (DEFAULT, "interface_driver", PROXIES, Names(&["openvswitch", "OVSInterfaceDriver"]), "switches other than OVS"),
    (DEFAULT, "dhcp_driver", DHCP, Names(&["Dnsmasq"]), "DHCP servers other than dnsmasq"),
    (DEFAULT, "cleanup_on_shutdown", L3, Flag(false), "removing routers when the agent stops"),
    ("agent", "baremetal_smartnic", OVS, Flag(false), "smart NICs"),
    ("oslo_messaging_rabbit", "kombu_compression", ALL, Names(&[]), "compressed messages"),
    ("oslo_messaging_rabbit", "ssl_enforce_fips_mode", ALL, Flag(false), "FIPS mode"),
    ("keystone_authtoken", "auth_type", SERVER, Names(AUTH_TYPES), "this way of logging in to Keystone"),
    ("nova", "auth_type", SERVER, Names(AUTH_TYPES), "this way of logging in to Keystone"),
];

/// The options here of which every occurrence counts, not just the last.
pub(super) const REPEATABLE: [(&str, &str); 1] = [service_providers::OPTION];

pub(super) const AUTH_TYPES: &[&str] = &["password", "v3password", "v3applicationcredential"];

/// Why they do not matter, then options as `section.name`, or `name` for `[DEFAULT]`. A final `*` matches any rest.
const HARMLESS: &[(&str, &str)] = &[
    (
        "isospin reacts to events instead of polling",
        "agent.polling_interval agent.minimize_polling agent.ovsdb_monitor_respawn_interval resync_interval \
         resync_throttle periodic_interval periodic_fuzzy_delay bulk_reload_interval agent.check_child_processes_*",
    ),
    (
        "isospin changes the host itself, without helper programs",
        "agent.root_helper* agent.use_helper_for_ns_read agent.kill_scripts_path privsep* oslo_concurrency.* lock_path",
    ),
    (
        "isospin does not use iptables",
        "securitygroup.enable_ipset agent.comment_iptables_rules agent.debug_iptables_rules agent.use_random_fully \
         metadata_access_mark external_ingress_mark",
    ),
    (
        "it tunes Neutron's Python processes",
        "executor_thread_pool_size rpc_thread_pool_size rpc_conn_pool_size num_sync_threads metadata_workers \
         metadata_backlog setproctitle api_paste_config backlog wsgi_* tcp_keepidle retry_until_window \
         client_socket_timeout graceful_shutdown_timeout rpc_resources_processing_step http_retries \
         agent.quitting_rpc_timeout ovs.ovsdb_debug ovs.openflow_processed_per_port ovs.of_connect_timeout \
         ovs.of_interface ovs.ovsdb_interface quotas.track_quota_usage healthcheck.path backdoor_* \
         run_external_periodic_tasks max_header_line ha_keepalived_*",
    ),
    (
        "isospin has its own metrics, and `isospin tree` in place of reports",
        "oslo_reports.* profiler.* oslo_messaging_metrics.* oslo_messaging_tracing.*",
    ),
    ("isospin sets up and retries its own database sessions, all at [database] connection", "database.*"),
    ("isospin's metadata proxy is not haproxy", "metadata_haproxy.*"),
    ("subnets of different networks may always overlap", "allow_overlapping_ips"),
    ("a request without a valid token is refused either way", "keystone_authtoken.delay_auth_decision"),
    ("notifications wait in the database until they are sent", "oslo_messaging_notifications.retry"),
    (
        "logging is set by debug, log_file and [isospin] log_format",
        "verbose use_syslog use_journal use_json use_stderr syslog_log_facility log_* logging_* watch_log_file \
         default_log_levels max_logfile_* publish_errors fatal_deprecations per_router_log_files \
         router_log_files_in_ha_confs instance_* rate_limit_* nova.collect_timing nova.split_loggers",
    ),
    (
        "it is private to stock's RabbitMQ client",
        "oslo_messaging_rabbit.heartbeat_* oslo_messaging_rabbit.kombu_* oslo_messaging_rabbit.use_queue_manager \
         oslo_messaging_rabbit.hostname oslo_messaging_rabbit.processname oslo_messaging_rabbit.conn_pool_* \
         oslo_messaging_rabbit.rabbit_retry_* oslo_messaging_rabbit.rabbit_interval_max \
         oslo_messaging_rabbit.rpc_conn_pool_size oslo_messaging_rabbit.direct_mandatory_flag",
    ),
    (
        "isospin always negotiates TLS 1.2 or 1.3",
        "ssl.version ssl.ciphers nova.tls_* ironic.tls_* oslo_messaging_rabbit.ssl_version",
    ),
    (
        "isospin keeps its caches in its own memory",
        "cache.* keystone_authtoken.memcache* keystone_authtoken.cache* keystone_authtoken.use_oslo_cache",
    ),
    (
        "tokens are validated at auth_url",
        "keystone_authtoken.interface keystone_authtoken.region_name keystone_authtoken.auth_version \
         keystone_authtoken.include_service_catalog keystone_authtoken.http_request_max_retries \
         keystone_authtoken.enforce_token_bind",
    ),
    (
        "it belongs to a feature that is not in use",
        "ml2_type_vxlan.vxlan_group oslo_messaging_kafka.* placement.* designate.* ironic.* \
         ovn.* linux_bridge.* vxlan.* sriov_* experimental.* oslo_policy.enforce_scope \
         ovs.ssl_* dhcp.* metadata.*",
    ),
    ("isospin has one way of doing this", "ovs.qos_meter_bandwidth local_ip.static_nat ha_conntrackd_unix_backlog"),
    ("it only serves as a $variable", "my_ip my_ipv6"),
];

/// Judges an assignment that no declared option takes.
pub(super) fn judge(assignment: &Assignment, program: &Program, specs: &[Spec]) -> (Verdict, String) {
    let (section, key) = (assignment.section.as_str(), assignment.key.as_str());
    if let Some((section, key)) = miscased(section, key, specs) {
        return (Verdict::Invalid, format!("the case of this name matters; write [{section}] {key}"));
    }
    if (section, key) == service_providers::OPTION {
        return if program.has_any(SERVER) { service_providers::judge(&assignment.value) } else { other_role(SERVER) };
    }
    if let Some((_, _, roles, accepts, feature)) = LIMITED.iter().find(|rule| (rule.0, rule.1) == (section, key)) {
        return if !program.has_any(roles) {
            other_role(roles)
        } else if accepts.allows(assignment.value.trim()) {
            (Verdict::Harmless, "this is what isospin does anyway".to_owned())
        } else {
            (Verdict::Unsupported, format!("isospin does not support {feature}"))
        };
    }
    match why_harmless(section, key) {
        Some(reason) => (Verdict::Harmless, reason.to_owned()),
        None => (Verdict::Unknown, unknown(section, key, specs)),
    }
}

fn why_harmless(section: &str, key: &str) -> Option<&'static str> {
    let name = if section == DEFAULT { key.to_owned() } else { format!("{section}.{key}") };
    let matches = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    HARMLESS.iter().find(|(_, patterns)| patterns.split_whitespace().any(matches)).map(|&(reason, _)| reason)
}

/// The real option that this name differs from only by case. Its writer believes that it is in effect.
fn miscased<'a>(section: &'a str, key: &str, specs: &[Spec]) -> Option<(&'a str, String)> {
    let lower = key.to_lowercase();
    let meant = (if section.eq_ignore_ascii_case(DEFAULT) { DEFAULT } else { section }, lower.as_str());
    let is_real = specs.iter().any(|spec| spec.names.contains(&meant))
        || REPEATABLE.contains(&meant)
        || LIMITED.iter().any(|rule| (rule.0, rule.1) == meant)
        // Sections that are ignored whole belong to other programs, whose names may have capitals.
        || (why_harmless(meant.0, meant.1).is_some() && why_harmless(section, key).is_none());
    (meant != (section, key) && is_real).then(|| (meant.0, lower.clone()))
}

pub(super) fn other_role(roles: Roles) -> (Verdict, String) {
    let names: Vec<&str> = roles.iter().map(|role| role.as_str()).collect();
    (Verdict::OtherRole, format!("read only by: {}", names.join(", ")))
}

fn unknown(section: &str, key: &str, specs: &[Spec]) -> String {
    let normal = key.to_lowercase().replace('-', "_");
    let names = || specs.iter().flat_map(|spec| &spec.names);
    let meant = names()
        .find(|name| name.0.eq_ignore_ascii_case(section.trim()) && one_slip_apart(name.1, &normal))
        .or_else(|| names().find(|name| name.1 == normal));
    match meant {
        Some((section, key)) => format!("unknown option; did you mean [{section}] {key}?"),
        None => "unknown option".to_owned(),
    }
}

/// Whether the names are equal but for at most one wrong, missing or extra letter, or two neighbours swapped.
fn one_slip_apart(a: &str, b: &str) -> bool {
    let start = a.bytes().zip(b.bytes()).take_while(|(x, y)| x == y).count();
    let (a, b) = (&a.as_bytes()[start..], &b.as_bytes()[start..]);
    let end = a.iter().rev().zip(b.iter().rev()).take_while(|(x, y)| x == y).count();
    match (&a[..a.len() - end], &b[..b.len() - end]) {
        ([w, x], [y, z]) => (w, x) == (z, y),
        (a, b) => a.len() <= 1 && b.len() <= 1,
    }
}

impl Accepts {
    fn allows(&self, text: &str) -> bool {
        match self {
            Flag(accepted) => text.is_empty() || bool::parse(text) == Ok(*accepted),
            Names(accepted) => items(text).all(|item| accepted.contains(&item.rsplit('.').next().unwrap_or(item))),
        }
    }
}

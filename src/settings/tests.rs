use std::{collections::BTreeSet, path::Path};

use super::*;

fn read(role: Role, text: &str) -> Settings {
    Settings::from_text(&Program::Roles(vec![role]), text)
}

fn problems(role: Role, text: &str) -> Vec<String> {
    read(role, text).report.problems.iter().map(Remark::to_string).collect()
}

fn shown(settings: &Settings) -> String {
    format!("{settings:?} {}", serde_json::to_string(&settings.report).unwrap())
}

#[test]
fn every_option_has_its_own_name_and_a_usable_default() {
    let specs = Settings::specs();
    let mut names = BTreeSet::new();
    for name in specs.iter().flat_map(|spec| &spec.names) {
        assert!(names.insert(name), "{name:?} is declared twice");
    }
    assert_eq!(Settings::for_tests("").report.in_effect.len(), specs.len());
}

#[test]
fn a_pool_size_meant_for_one_stock_worker_does_not_starve_the_server() {
    let connections = |size| read(Role::Server, &format!("[database]\nmax_pool_size = {size}")).database.connections();
    assert_eq!([0, 1, 20].map(connections), [10, 10, 40]);
    let connections = |more| read(Role::Server, &format!("[database]\nmax_overflow = {more}")).database.connections();
    assert_eq!([-1, 0, 2].map(connections), [10, 5, 7]);
}

#[test]
fn standalone_needs_no_other_service() {
    let settings = Settings::for_tests("[DEFAULT]\nstate_path = /srv/net");
    assert!(settings.common.uses_memory_bus());
    assert_eq!(settings.database.connection.expose(), "sqlite:////srv/net/isospin.sqlite");
    assert_eq!((settings.server.auth_strategy, &*settings.server.bind_host), (AuthStrategy::NoAuth, "127.0.0.1"));
    assert_eq!(settings.dhcp.dhcp_confs, Path::new("/srv/net/dhcp"));
}

#[test]
fn noauth_listens_beyond_loopback_only_when_both_are_asked_for() {
    assert_eq!(read(Role::Server, "[DEFAULT]\nauth_strategy = noauth").server.bind_host, "127.0.0.1");
    let implied = Settings::from_text(&Program::Standalone, "[DEFAULT]\nbind_host = 0.0.0.0").checked();
    assert!(implied.unwrap_err().to_string().starts_with("test.conf:2: [DEFAULT] bind_host: would let the network"));
    assert_eq!(Settings::for_tests("[DEFAULT]\nbind_host = ::\nauth_strategy = noauth").server.bind_host, "::");
}

#[test]
fn load_balancers_need_vxlan_the_arp_responder_and_fields_that_exist() {
    let said = |ovs: &str, agent: &str| {
        problems(Role::Ovs, &format!("[ovs]\nlocal_ip = 10.0.0.1\n{ovs}\n[agent]\n{agent}")).join("\n")
    };
    let (one, ready) =
        ("idc_lb_vxlan_remote_ips = 10.0.0.2", "tunnel_types = vxlan\nl2_population = on\narp_responder = on");
    assert_eq!(said(&format!("{one}\nto_idc_lb_hash_fields = nw_src, tcp_src"), ready), "");
    for (ovs, agent, words) in [
        (one, "tunnel_types = gre\nl2_population = on\narp_responder = on", "needs vxlan"),
        (one, "tunnel_types = vxlan\nl2_population = on", "arp_responder"),
        ("idc_lb_vxlan_remote_ips = 10.0.0.2,10.0.0.1", ready, "10.0.0.1 is not another host's"),
        ("idc_lb_vxlan_remote_ips = fd00::2", ready, "different IP versions"),
        ("to_idc_lb_hash_fields = ip_src,nw_ttl", ready, r#"at "nw_ttl": expected one of"#),
        (&format!("{one}\nto_idc_lb_hash_fields ="), ready, "at least one field"),
        ("", "tunnel_types = vxlan\nenable_distributed_routing = on", "needs l2_population"),
    ] {
        assert!(said(ovs, agent).contains(words), "{ovs}, {agent}: {}", said(ovs, agent));
    }
}

#[test]
fn logging_needs_the_ovs_agent_and_its_firewall() {
    let log = "[agent]\nextensions = log\n";
    assert_eq!(problems(Role::Ovs, &format!("{log}[network_log]\nrate_limit = 500")), [""; 0]);
    for (role, more, cause) in [
        (Role::L3, "", "log is the OVS agent's"),
        (Role::Ovs, "[securitygroup]\nfirewall_driver = noop", "needs security groups"),
        (Role::Ovs, "[network_log]\nburst_limit = 24", "burst_limit"),
    ] {
        let problems = problems(role, &format!("{log}{more}"));
        assert!(matches!(&problems[..], [only] if only.contains(cause)), "{problems:?}");
    }
}

#[test]
fn what_keepalived_would_misread_is_refused() {
    let said = |options: &str| problems(Role::L3, &format!("[DEFAULT]\n{options}")).join("\n");
    assert_eq!(said("ha_confs_path = /srv/it's"), "");
    assert!(said("ha_confs_path = /srv/it's\nha_vrrp_health_check_interval = 5").contains("ha_confs_path"));
    assert!(said("ha_vrrp_auth_password = a}b").contains("ha_vrrp_auth_password"));
    for (interval, is_usable) in
        [("0.01", true), ("0.29", true), ("1", true), ("0", false), ("0.125", false), ("1.5", false)]
    {
        assert_eq!(said(&format!("ha_vrrp_advert_int = {interval}")).is_empty(), is_usable, "{interval}");
    }
    assert!(said("ha_vrrp_advert_int = 0.2\nha_vrrp_auth_password = abc").contains("no passwords"));
    let with_conntrackd = |path: &str| said(&format!("ha_conntrackd_enabled = true\nha_confs_path = /{path}"));
    assert_eq!(with_conntrackd(&"a".repeat(54)), "");
    assert!(["a b".to_owned(), "a".repeat(55)].iter().all(|path| with_conntrackd(path).contains("ha_confs_path")));
    assert!(said("ha_conntrackd_ipv4_mcast_addr = 192.0.2.1").contains("multicast"));
}

#[test]
fn novas_metadata_host_is_a_name_or_an_address() {
    let is_usable = |host| problems(Role::Metadata, &format!("[DEFAULT]\nnova_metadata_host = {host}")).is_empty();
    assert!(["nova-1.example.org.", "192.0.2.1", "2001:db8::1"].into_iter().all(is_usable));
    assert!(!["", "a b", "http://controller", "controller:8775"].into_iter().any(is_usable));
}

#[test]
fn every_wrong_value_is_reported_with_its_line() {
    let text = "[ovs]\nlocal_ip = 10.0.0.1 # eth0\nbridge_mappings = a:br-a,a:br-b\n[agent]\ndscp = 64\n\
                tunnel_types = vxlan,stt";
    assert_eq!(
        problems(Role::Ovs, text),
        [
            r#"test.conf:6: [agent] tunnel_types: "vxlan,stt": at "stt": expected vxlan, gre or geneve"#,
            r#"test.conf:5: [agent] dscp: "64": expected 0 to 63"#,
            r#"test.conf:2: [ovs] local_ip: "10.0.0.1 # eth0": expected an IP address (a comment needs a line of its own)"#,
            r#"test.conf:3: [ovs] bridge_mappings: "a:br-a,a:br-b": at "a:br-b": a is given twice"#,
        ]
    );
}

#[test]
fn a_trailing_comment_is_refused_except_in_a_password() {
    let text = "[DEFAULT]\nhost = a # b\ntransport_url = rabbit://c/ ; d\nmetadata_proxy_shared_secret = e #f";
    assert_eq!(problems(Role::Metadata, text).len(), 2);
    assert_eq!(read(Role::Metadata, text).metadata.metadata_proxy_shared_secret.expose(), "e #f");
}

#[test]
fn only_a_role_that_would_read_an_option_refuses_it() {
    let text = "[DEFAULT]\ncleanup_on_shutdown = true\nmetadata_port = many\n[agent]\nroot_helper = sudo";
    assert_eq!(problems(Role::L3, text).len(), 2);
    let report = read(Role::Dhcp, text).checked().unwrap().report;
    let verdicts: Vec<Verdict> = report.ignored.iter().map(|remark| remark.verdict).collect();
    assert_eq!(verdicts, [Verdict::OtherRole, Verdict::OtherRole, Verdict::Harmless]);
}

#[test]
fn notifications_have_brokers_and_options_of_their_own() {
    const SECTION: &str = "[oslo_messaging_notifications]";
    let said = |role, options: &str| {
        problems(role, &format!("[DEFAULT]\nauth_strategy = noauth\n{SECTION}\n{options}")).join("\n")
    };
    for role in [Role::Server, Role::Metering] {
        assert_eq!(said(role, "driver = messagingv2\ndriver = noop\ntransport_url = rabbit://other/"), "");
    }
    let both = "[DEFAULT]\ntransport_url = rabbit://rpc/?ssl=1\n[oslo_messaging_rabbit]\namqp_auto_delete = true";
    let own = "driver = messaging\ntransport_url = rabbit://a:b$$c@other/?amqp_durable_queues=1";
    let settings = read(Role::Server, &format!("{both}\n{SECTION}\n{own}"));
    let flags = |it: &Settings| [it.rabbit.ssl, it.rabbit.amqp_durable_queues, it.rabbit.amqp_auto_delete];
    assert_eq!((flags(&settings), flags(&settings.for_notifications())), ([true, false, true], [false, true, true]));
    let in_memory = Settings::from_text(&Program::Standalone, &format!("{SECTION}\ndriver = messagingv2"));
    assert!(in_memory.report.problems[0].reason.contains("name a broker"));
    for (options, cause) in [
        ("driver = routing", "isospin supports messagingv2"),
        ("driver = messaging\ntopics =", "at least one topic"),
        ("driver = messaging\ntransport_url = kafka://other/", "transport_url"),
        ("driver = messaging\ntransport_url = rabbit://other/?ssl=maybe", "test.conf:5: [oslo_messaging_rabbit] ssl"),
    ] {
        assert!(said(Role::Metering, options).contains(cause), "{options}");
    }
}

#[test]
fn every_refused_item_of_a_list_is_named() {
    let text = "[ovs]\nbridge_mappings = a,b:br-b,c,b:br-c\n[agent]\ntunnel_types = stt,vxlan,gtp";
    assert_eq!(
        problems(Role::Ovs, text),
        [
            r#"test.conf:4: [agent] tunnel_types: "stt,vxlan,gtp": at "stt", "gtp": expected vxlan, gre or geneve"#,
            r#"test.conf:2: [ovs] bridge_mappings: "a,b:br-b,c,b:br-c": at "a", "c": expected name:value; at "b:br-c": b is given twice"#,
        ]
    );
}

#[test]
fn an_account_takes_its_login_from_its_auth_section() {
    let shared = "[Shared]\nauth_type = password\nauth_url = http://keystone\nusername = u\npassword = p\n";
    let own = "auth_section = Shared\nusername = other\nproject_name = other\ninsecure = true";
    let settings = read(Role::Server, &format!("{shared}[keystone_authtoken]\n{own}\n[nova]\nauth_section = shared"));
    let Settings { keystone, nova, report, .. } = settings.checked().unwrap();
    assert_eq!([keystone.username.as_deref(), nova.username.as_deref()], [Some("u"); 2]);
    assert_eq!((keystone.project_name, keystone.insecure, nova.insecure), (None, true, false));
    assert_eq!(report.unknown().count(), 0);

    let said = |text: &str| problems(Role::Server, text).join("\n");
    assert!(said("[nova]\nauth_section = absent").contains("test.conf:2: [nova] auth_section: [absent] has no"));
    let other_type = said("[a]\nauth_type = v3oidcpassword\n[keystone_authtoken]\nauth_section = a");
    assert!(other_type.contains("test.conf:2: [keystone_authtoken] auth_type") && other_type.contains("in [a]"));
}

#[test]
fn a_service_provider_is_refused_only_if_neutron_itself_would_load_other_code() {
    let verdict = |provider: &str| {
        let text = format!("[service_providers]\nservice_provider = {provider}\nservice_provider = VPN:a:b.C");
        let report = Settings::from_text(&Program::Standalone, &text).report;
        report.problems.first().map(|problem| problem.verdict)
    };
    let built_in = "L3_ROUTER_NAT:ha:neutron.services.l3_router.service_providers.ha.HaDriver:default";
    assert_eq!(["", "FIREWALL_V2:a:b.C:default", built_in].map(verdict), [None; 3]);
    assert_eq!(verdict("L3_ROUTER_NAT:a:vendor.Driver"), Some(Verdict::Unsupported));
    assert_eq!(["VPN:a", "VPN:a:b.C:yes"].map(verdict), [Some(Verdict::Invalid); 2]);
}

#[test]
fn plugins_go_by_alias_or_class_path() {
    let plugins = "neutron.services.conntrack_helper.plugin.Plugin,timestamp,neutron.services.tag.tag_plugin.TagPlugin";
    let text = format!("[DEFAULT]\ncore_plugin = neutron.plugins.ml2.plugin.Ml2Plugin\nservice_plugins = {plugins}");
    assert!(Settings::for_tests(&text).server.service_plugins.contains(&ServicePlugin::Router));
}

#[test]
fn connection_parameters_join_the_query() {
    for (url, joint) in [("postgresql://u:p@db/n", '?'), ("postgresql://u:p@db/n?connect_timeout=5", '&')] {
        let settings =
            Settings::for_tests(&format!("[database]\nconnection = {url}\nconnection_parameters = sslmode=require"));
        assert_eq!(settings.database.connection.expose(), format!("{url}{joint}sslmode=require"));
    }
}

#[test]
fn an_origin_is_written_as_a_browser_sends_it() {
    let is_usable = |origin| {
        Settings::from_text(&Program::Standalone, &format!("[cors]\nallowed_origin = {origin}")).checked().is_ok()
    };
    assert!(["*", "https://a.example:8443, http://[::1]"].into_iter().all(is_usable));
    assert!(!["a.example", "https://a.example/", "https://*.example"].into_iter().any(is_usable));
}

#[test]
fn misplaced_and_misspelt_options_get_a_hint() {
    let report = read(Role::Ovs, "[ovs]\nhost = a\n[agent]\nlocal_ip = ::1\nl2_populaiton = 1\nzebra = 1").report;
    let reasons: Vec<&str> = report.unknown().map(|remark| &remark.reason["unknown option".len()..]).collect();
    let hints = ["[DEFAULT] host", "[ovs] local_ip", "[agent] l2_population"].map(|o| format!("; did you mean {o}?"));
    assert_eq!(reasons, [&hints[0], &hints[1], &hints[2], ""]);
}

#[test]
fn a_name_in_the_wrong_case_is_refused() {
    for (text, meant) in [
        ("[securitygroup]\nFirewall_Driver = noop", "[securitygroup] firewall_driver"),
        ("[database]\nConnection = mysql://db/neutron", "[database] connection"),
        ("[ml2]\nTENANT_NETWORK_TYPES = vxlan", "[ml2] tenant_network_types"),
        ("[default]\nhost = a", "[DEFAULT] host"),
        ("[DEFAULT]\nCore_Plugin = other", "[DEFAULT] core_plugin"),
        ("[agent]\nRoot_Helper = sudo", "[agent] root_helper"),
    ] {
        let said = problems(Role::Ovs, text);
        assert!(matches!(&said[..], [only] if only.starts_with("test.conf:2") && only.ends_with(meant)), "{said:?}");
    }
    assert_eq!(problems(Role::Ovs, "[SecurityGroup]\nfirewall_driver = noop\nZebra = 1\n[cache]\nHost = a"), [""; 0]);
}

#[test]
fn security_groups_are_enforced_unless_noop_is_written() {
    let driver = |text| read(Role::Ovs, text).checked().ok().map(|settings| settings.securitygroup.firewall_driver);
    assert_eq!(driver(""), Some(FirewallDriver::OpenVswitch));
    assert_eq!(driver("[securitygroup]\nfirewall_driver = noop"), Some(FirewallDriver::Noop));
    assert_eq!(driver("[securitygroup]\nfirewall_driver ="), None);
}

#[test]
fn old_names_and_the_transport_query_apply() {
    let settings = Settings::for_tests(
        "[DEFAULT]\ntransport_url = rabbit://h/?ssl=1\n[oslo_messaging_rabbit]\nssl = no\n\
         [ML2]\ntenant_network_types = vxlan,",
    );
    assert!(settings.rabbit.ssl);
    assert_eq!(settings.ml2.project_network_types, [isospin_model::NetworkType::Vxlan]);
}

#[test]
fn no_secret_is_ever_shown() {
    for text in [
        "[DEFAULT]\ntransport_url = rabbit://u:hunter2@a,u:hunter2@b/\nmetadata_proxy_shared_secret = hunter2",
        "[DEFAULT]\ntransport_url = rabbit://u:x/?hunter2@a/",
        "[DEFAULT]\ntransport_url = u:hunter2@a",
        "[database]\nconnection = postgresql://db/neutron?password=hunter2@x",
        "[keystone_authtoken]\npassword = a$hunter2",
        "[keystone_authtoken]\nusername = neutron\n password = hunter2",
        "[DEFAULT]\nhost = a\n transport_url: rabbit://u:hunter2@a",
        "[nova]\npassword = hunter2\ntimeout = $password\n[placement]\npassword = hunter2",
    ] {
        let shown = shown(&Settings::from_text(&Program::Standalone, text));
        assert!(!shown.contains("hunter2"), "{text:?} gave {shown}");
    }
}

#[test]
fn changes_name_the_options_and_notice_secrets() {
    let old = Settings::for_tests("[DEFAULT]\nmetadata_proxy_shared_secret = a\nhost = h");
    let new = Settings::for_tests("[DEFAULT]\nhost = h\nmetadata_proxy_shared_secret = b\ndebug = true");
    let changes: Vec<_> = old.changes(&new).iter().map(|change| (change.option, change.reloadable)).collect();
    assert_eq!(changes, [("debug", true), ("metadata_proxy_shared_secret", false)]);
}

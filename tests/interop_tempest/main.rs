//! Tempest and Keystone from PyPI, against a one-node lab.
//!
//! The output and the logs stay in `target/tmp/tempest`.

mod tempest;

use std::fs;

use anyhow::Context;
use isospin_lab::{Api, Host, Lab, Result, Role, Value, json};

use self::tempest::Tempest;

const EVERY_API_TEST: &str = r"^(tempest\.api\.network|neutron_tempest_plugin\.api)\.";
const IDENTITY: &str = "http://127.0.0.1:5000";

#[test]
fn the_network_api_tests_pass() -> Result<()> {
    let tempest = Tempest::prepare("tempest")?;
    let Tempest { bin, work } = &tempest;
    let lab = Lab::standalone(env!("CARGO_BIN_EXE_isospin"))
        .qos()
        .role(Role::L3, &[1])
        .set(
            "DEFAULT",
            "service_plugins",
            "router,port_forwarding,qos,segments,trunk,metering,conntrack_helper,ndp_proxy,log,local_ip",
        )
        .set("DEFAULT", "dns_domain", "example.org")
        .set("DEFAULT", "log_file", &format!("{work}/isospin.log"))
        .set("ml2", "extension_drivers", "port_security,qos,dns")
        .set("quotas", "quota_router", "50")
        .tunnels(&["vxlan"])
        .up()?;
    let (node, api) = (lab.node(1), lab.api());

    let external = json!({"name": "public", "router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let public = api.create("networks", external)?;
    api.subnet(&public, "198.18.2.0/24", json!({"enable_dhcp": false}))?;
    // Without these, the tests of auto-allocated topologies skip themselves.
    for (prefix, length) in [("10.200.0.0/16", 26), ("2001:db8:200::/48", 64)] {
        let pool = json!({"name": "default", "prefixes": [prefix], "default_prefixlen": length, "is_default": true, "shared": true});
        api.create("subnetpools", pool)?;
    }
    tempest.configure(
        api,
        &include_str!("tempest.conf").replace("PUBLIC", public.id()),
        include_str!("excluded.txt"),
    )?;

    let keystone = start_keystone(node, bin, work)?;
    node.set("DEFAULT", "auth_strategy", "keystone")?;
    node.set("keystone_authtoken", "auth_url", &format!("{IDENTITY}/v3"))?;
    for (option, value) in [("username", "admin"), ("password", "admin"), ("project_name", "admin")] {
        node.set("keystone_authtoken", option, value)?;
    }
    node.set("keystone_authtoken", "user_domain_id", "default")?;
    node.set("keystone_authtoken", "project_domain_id", "default")?;
    let isospin = node.process("standalone");
    isospin.restart()?;
    isospin.wait_until("asks for a token", || Ok(api.request("GET", "networks", json!(null))?.status == 401))?;
    access_rules_hold(&keystone, api)?;

    tempest.run(node, EVERY_API_TEST, &["tempest.api.network", "neutron_tempest_plugin.api"])
}

/// Starts Keystone with the user admin, and the network service in its catalogue.
fn start_keystone(node: &Host, bin: &str, work: &str) -> Result<Api> {
    fs::write(format!("{work}/keystone.conf"), include_str!("keystone.conf").replace("WORK", work))?;
    let (program, config, url) =
        (format!("{bin}/keystone-manage"), format!("{work}/keystone.conf"), format!("{IDENTITY}/v3"));
    let manage = |arguments: &[&str]| node.run(&[&[&program, "--config-file", &config], arguments].concat());
    manage(&["db_sync"])?;
    manage(&["fernet_setup", "--keystone-user", "root", "--keystone-group", "root"])?;
    let endpoints =
        ["--bootstrap-region-id", "RegionOne", "--bootstrap-public-url", &url, "--bootstrap-internal-url", &url];
    manage(&[&["bootstrap", "--bootstrap-password", "admin"][..], &endpoints].concat())?;

    let script = r#"OS_KEYSTONE_CONFIG_DIR=$1 exec "$2/pyuwsgi" --need-app --enable-threads --buffer-size 65535 \
        --module keystone.wsgi.api:application --http-socket 127.0.0.1:5000 --add-header 'Connection: close'"#;
    let keystone = Api::connect(node, IDENTITY)?;
    node.spawn("keystone", &["sh", "-ec", script, "sh", work, bin])?
        .wait_until("answers", || keystone.get("/v3").map(|_| true))?;

    let admin = keystone.with_header("X-Auth-Token", &log_in(&keystone, admin_login())?.0);
    let service = admin.post("/v3/services", json!({"service": {"name": "neutron", "type": "network"}}))?;
    let endpoint = json!({"service_id": service["service"]["id"], "interface": "public", "region_id": "RegionOne", "url": "http://127.0.0.1:9696"});
    admin.post("/v3/endpoints", json!({"endpoint": endpoint}))?;
    Ok(keystone)
}

fn admin_login() -> Value {
    let domain = json!({"id": "default"});
    let identity = json!({"methods": ["password"], "password": {"user": {"name": "admin", "password": "admin", "domain": domain}}});
    json!({"identity": identity, "scope": {"project": {"name": "admin", "domain": domain}}})
}

/// A token, and what Keystone says of it.
fn log_in(keystone: &Api, auth: Value) -> Result<(String, Value)> {
    let reply = keystone.request("POST", "/v3/auth/tokens", json!({"auth": auth}))?;
    let token = reply.headers.get("X-Subject-Token").with_context(|| reply.message())?;
    Ok((token.to_str()?.to_owned(), reply.body["token"].clone()))
}

/// Tempest has no test of access rules for this API.
fn access_rules_hold(keystone: &Api, api: &Api) -> Result<()> {
    let (admin_token, admin) = log_in(keystone, admin_login())?;
    let path = format!("/v3/users/{}/application_credentials", admin["user"]["id"].as_str().context("no user")?);
    let statuses = |mut credential: Value, name: &str| -> Result<Vec<u16>> {
        credential["name"] = json!(name);
        let admin = keystone.with_header("X-Auth-Token", &admin_token);
        let made = &admin.post(&path, json!({"application_credential": credential}))?["application_credential"];
        let secret = json!({"id": made["id"], "secret": made["secret"]});
        let identity = json!({"methods": ["application_credential"], "application_credential": secret});
        let api = api.with_header("X-Auth-Token", &log_in(keystone, json!({"identity": identity}))?.0);
        let requests = [("GET", "networks"), ("GET", "ports"), ("GET", "ports/any"), ("DELETE", "ports/any")];
        requests.iter().map(|(method, path)| Ok(api.request(method, path, Value::Null)?.status)).collect()
    };
    let rule = |service: &str, path: &str| json!({"service": service, "method": "GET", "path": path});
    let rules = [rule("network", "/v2.0/networks"), rule("network", "/v2.0/ports/*"), rule("compute", "/**")];
    assert_eq!(statuses(json!({"access_rules": rules}), "restricted")?, [200, 401, 404, 401]);
    assert_eq!(statuses(json!({}), "free")?, [200, 200, 404, 404]);
    println!("access rules hold");
    Ok(())
}

//! What the service plugins accept, refuse and clean up.

use isospin_lab::{Api, Lab, Result, Value, json, refused};

use crate::ISOSPIN;

fn server(plugins: &str) -> Result<Lab> {
    Lab::api_only(ISOSPIN).set("DEFAULT", "service_plugins", plugins).up()
}

fn acting_as(lab: &Lab, role: &str) -> Api {
    lab.api().with_header("X-Project-Id", "red").with_header("X-Roles", role)
}

fn restart_with(lab: &Lab, plugins: &str) -> Result<()> {
    lab.node(1).set("DEFAULT", "service_plugins", plugins)?;
    lab.server().restart()?;
    lab.wait_api()
}

#[test]
fn conntrack_helpers_are_checked_counted_and_go_with_their_router() -> Result<()> {
    let lab = server("router,conntrack_helper")?;
    let api = &acting_as(&lab, "member");
    let (router, other) = (api.create("routers", json!({}))?, api.create("routers", json!({}))?);
    let path = format!("{}/conntrack_helpers", router.path());
    let fields =
        |helper: &str, protocol: &str, port: u32| json!({"helper": helper, "protocol": protocol, "port": port});
    let ftp = api.create(&path, fields("ftp", "tcp", 21))?;
    let shown = api.show(&router)?;
    assert_eq!(shown["conntrack_helpers"], json!([fields("ftp", "tcp", 21)]));
    assert!(shown["revision_number"].as_u64() > router["revision_number"].as_u64());

    let (post, sip) = (format!("POST {path}"), api.create(&path, fields("sip", "TCP", 5060))?);
    for (wrong, cause) in [
        (fields("ftp", "tcp", 21), "duplicate"),
        (fields("ftp", "udp", 21), "InvalidProtocolForHelper"),
        (fields("ftp; flush ruleset", "tcp", 21), "ConntrackHelperNotAllowed"),
        (fields("ftp", "icmp", 21), "protocol"),
        (fields("ftp", "tcp", 65536), "port"),
    ] {
        refused(api, &post, json!({"conntrack_helper": wrong}), 400, cause);
        refused(api, &format!("PUT {}", sip.path()), json!({"conntrack_helper": wrong}), 400, cause);
    }
    assert_eq!(api.list(&format!("{path}?port=21"))?, std::slice::from_ref(&ftp));
    let astray = format!("DELETE {}/conntrack_helpers/{}", other.path(), ftp.id());
    refused(api, &astray, Value::Null, 404, "ConntrackHelperNotFound");

    let (reader, one_more) = (acting_as(&lab, "reader"), json!({"conntrack_helper": fields("tftp", "udp", 69)}));
    assert_eq!(reader.show(&ftp)?, ftp);
    refused(&reader, &post, one_more.clone(), 403, "create_router_conntrack_helper");
    lab.api().put("quotas/red", json!({"quota": {"conntrack_helper": 2}}))?;
    refused(api, &format!("POST {}/conntrack_helpers", other.path()), one_more, 409, "['conntrack_helper']");

    restart_with(&lab, "router")?;
    assert!(api.show(&router)?.get("conntrack_helpers").is_none());
    api.delete(&router)
}

//! What holds for every collection.

use isospin_lab::{Api, Result, Value, json};

use crate::{delete, member_of, put, refused, server};

fn names(api: &Api, query: &str) -> Result<String> {
    Ok(api.list(&format!("networks?{query}"))?.iter().map(|network| network.text("name")).collect())
}

#[test]
fn filters_sorting_and_pages() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let network = |name: &str, up: bool, tags: &[&str]| json!({"name": name, "admin_state_up": up, "tags": tags});
    let made = api.create_all(
        "networks",
        vec![
            network("c", true, &["red"]),
            network("a", false, &["red", "blue"]),
            network("e", true, &[]),
            network("b", true, &["blue"]),
            network("d", false, &[]),
        ],
    )?;
    for (filter, expected) in [
        ("name=b&name=d&name=x", "bd"),
        ("admin_state_up=False&name=a&name=b", "a"),
        ("tags=red,blue", "a"),
        ("tags-any=red,blue", "abc"),
        ("not-tags=red,blue", "bcde"),
        ("not-tags-any=red,blue", "de"),
        ("description=&provider:network_type=vxlan&tenant_id=fake_project_id", "abcde"),
        ("id=a", ""),
        ("changed_since=2999-01-01T00:00:00Z", ""),
    ] {
        assert_eq!(names(api, &format!("{filter}&sort_key=name&sort_dir=asc"))?, expected, "{filter}");
    }
    assert_eq!(names(api, "sort_key=admin_state_up&sort_dir=asc&sort_key=name&sort_dir=desc")?, "daecb");
    assert_eq!(api.get("networks?name=a&fields=name&fields=mtu")?, json!({"networks": [{"name": "a", "mtu": 1450}]}));

    for order in ["", "&sort_key=name&sort_dir=desc"] {
        let whole = names(api, order)?;
        let follow = |mut path: String, rel: &str| -> Result<Vec<String>> {
            let mut pages = Vec::new();
            for _ in 0..5 {
                let page = api.get(&path)?;
                pages.push(page["networks"].as_array().unwrap().iter().flat_map(|it| it["name"].as_str()).collect());
                let links = page["networks_links"].as_array().unwrap();
                let Some(link) = links.iter().find(|link| link["rel"] == rel) else { break };
                path = link["href"].as_str().unwrap().split_once("/v2.0/").unwrap().1.to_owned();
            }
            Ok(pages)
        };
        assert_eq!(follow(format!("networks?limit=2{order}"), "next")?, [&whole[..2], &whole[2..4], &whole[4..]]);
        let backwards = follow(format!("networks?limit=2&page_reverse=True{order}"), "previous")?;
        assert_eq!(backwards, [&whole[3..], &whole[1..3], &whole[..1]]);
    }

    let stranger = member_of(&lab, "other");
    assert_eq!(names(&stranger, "")? + &names(&stranger, "name=a")?, "");
    refused(&stranger, &format!("GET networks?limit=1&marker={}", made[0].id()), Value::Null, 404, "NetworkNotFound");
    for (query, cause) in [
        ("colour=red", "colour"),
        ("shared=maybe", "boolean"),
        ("limit=-1", "Limit"),
        ("sort_key=name", "must be same"),
        ("sort_key=subnets&sort_dir=asc", "subnets"),
        ("sort_key=name&sort_dir=up", "up"),
    ] {
        refused(api, &format!("GET networks?{query}"), Value::Null, 400, cause);
    }
    Ok(())
}

#[test]
fn revisions_and_tags() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let network = api.create("networks", json!({"name": "a"}))?;
    let revision = || Ok::<_, anyhow::Error>(api.show(&network)?["revision_number"].as_u64().unwrap());
    let at = |revision: u64| api.with_header("If-Match", &format!("revision_number={revision}"));

    api.update(&network, json!({"name": "a"}))?;
    assert_eq!(revision()?, 1, "nothing changed");
    at(1).update(&network, json!({"name": "b"}))?;
    refused(
        &at(1),
        &put(&network),
        json!({"network": {"name": "c"}}),
        412,
        "Constrained to 1, but current revision is 2",
    );
    refused(&at(1), &delete(&network), Value::Null, 412, "RevisionNumberConstraintFailed");
    refused(&api.with_header("If-Match", "revision_number=x"), &delete(&network), Value::Null, 400, "If-Match");
    api.subnet(&network, "10.0.0.0/24", json!({}))?;
    assert_eq!(revision()?, 3, "a new subnet changes its network");

    let tags = format!("{}/tags", network.path());
    api.put(&tags, json!({"tags": ["red", "blue"]}))?;
    assert_eq!(api.request("PUT", &format!("{tags}/a%2Fb%20c"), Value::Null)?.status, 201);
    assert_eq!(api.request("DELETE", &format!("{tags}/red"), Value::Null)?.status, 204);
    assert_eq!(api.post(&tags, json!({"tags": ["green"]}))?["tags"], json!(["a/b c", "blue", "green"]));
    refused(api, &format!("GET {tags}/red"), Value::Null, 404, "TagNotFound");
    let many: Vec<String> = (0..48).map(|n| n.to_string()).collect();
    refused(api, &format!("POST {tags}"), json!({"tags": many}), 400, "at most 50");
    assert_eq!(revision()?, 7);
    Ok(())
}

#[test]
fn bad_requests_name_their_cause_and_change_nothing() -> Result<()> {
    let lab = server().set("DEFAULT", "pagination_max_limit", "2").up()?;
    let api = lab.api();
    for (body, cause) in [
        (json!({"network": {"colour": "red"}}), "Unrecognized attribute(s) 'colour'"),
        (json!({"network": {"admin_state_up": "maybe"}}), "'maybe' cannot be converted to boolean"),
        (json!({"network": {"status": "ACTIVE"}}), "'status' not allowed in POST"),
        (json!({"network": {"name": "x".repeat(256)}}), "exceeds maximum length of 255"),
        (json!({"network": {"project_id": "a", "tenant_id": "b"}}), "do not match"),
        (json!({"network": []}), "JSON object"),
        (json!({"port": {}}), "Unable to find 'network'"),
        (json!({"networks": []}), "not empty"),
        (json!({"networks": [{}, {}, {"mtu": -1}]}), "mtu"),
        (json!({"networks": vec![json!({}); 1001]}), "At most 1000"),
    ] {
        refused(api, "POST networks", body, 400, cause);
    }
    for text in ["{not json".to_owned(), "[".repeat(100_000)] {
        assert!(api.request_raw("POST", "networks", text)?.message().starts_with("Body contains invalid data"));
    }
    refused(api, "POST networks", json!({"network": {"name": "x".repeat(5 << 20)}}), 413, "larger than 4194304 bytes");
    refused(api, "POST ports", json!({"port": {}}), 400, "Required attribute 'network_id' not specified");
    refused(api, "GET no-such-things", Value::Null, 404, "HTTPNotFound");
    refused(api, "PATCH networks", Value::Null, 405, "PATCH");
    assert!(api.list("networks")?.is_empty());

    api.create_all("networks", vec![json!({}); 3])?;
    assert_eq!([api.list("networks")?.len(), api.list("networks?limit=3")?.len()], [2, 2]);
    Ok(())
}

#[test]
fn only_what_is_switched_on_is_offered() -> Result<()> {
    let lab = server().set("DEFAULT", "service_plugins", "").set("ml2", "extension_drivers", "").up()?;
    let api = lab.api();
    assert_eq!(api.get("/")?["versions"][0]["links"][0]["href"], "http://127.0.0.1:9696/v2.0/");
    assert_eq!(api.get("extensions/binding")?["extension"]["alias"], "binding");
    for path in ["extensions/qos", "extensions/dns-integration", "qos/policies", "segments"] {
        refused(api, &format!("GET {path}"), Value::Null, 404, "HTTPNotFound");
    }
    refused(api, "POST networks", json!({"network": {"dns_domain": "a."}}), 400, "Unrecognized");
    assert!(api.create("networks", json!({}))?.get("port_security_enabled").is_none());
    Ok(())
}

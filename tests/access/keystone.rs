//! Token validation, against a stand-in that knows a few tokens.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use chrono::Utc;
use isospin_lab::{Api, Builder, Heard, Host, Lab, Result, Said, StandIn, Value, eventually, json};

use crate::{server, status};

pub const PORT: u16 = 5000;
pub const NOVA_URL: &str = "http://127.0.0.1:8774/v2.1";
const LATER: &str = "2999-01-01T00:00:00.000000Z";

pub fn with_account(builder: Builder, section: &str) -> Builder {
    let options = [
        ("auth_url", "http://127.0.0.1:5000"),
        ("username", "neutron"),
        ("password", "our-password"),
        ("project_name", "service"),
    ];
    options.into_iter().fold(builder, |builder, (option, value)| builder.set(section, option, value))
}

/// Tokens read `secret-PROJECT-ROLE`. Raising `generation` revokes the server's own token.
pub fn keystone(host: &Host, generation: Arc<AtomicUsize>) -> Result<StandIn> {
    StandIn::start(host, PORT, move |heard| answer(heard, &format!("own-{}", generation.load(Ordering::SeqCst))))
}

fn answer(heard: &Heard, own_token: &str) -> Said {
    let refusal = |status| (status, vec![], json!({"error": {"code": status}}));
    if heard.method == "POST" {
        if heard.json()["auth"]["identity"]["password"]["user"]["password"] != "our-password" {
            return refusal(401);
        }
        let catalog = json!([
            {"type": "compute", "endpoints": [{"interface": "public", "url": NOVA_URL}]},
            {"type": "baremetal", "endpoints": [{"interface": "internal", "url": "http://127.0.0.1:6385"}]},
        ]);
        let token = json!({"token": {"expires_at": LATER, "catalog": catalog}});
        return (201, vec![("X-Subject-Token", own_token.to_owned())], token);
    }
    if heard.header("x-auth-token") != own_token {
        return refusal(401);
    }
    let subject = heard.header("x-subject-token");
    let is_restricted = subject.ends_with("-restricted") && heard.header("openstack-identity-access-rules") == "1";
    let (project, role, expires_at) = match subject.split('-').collect::<Vec<_>>()[..] {
        ["secret", project, role] => (project, role, LATER),
        ["secret", project, role, "restricted"] if is_restricted => (project, role, LATER),
        ["secret", project, role, "expired"] if heard.target.contains("allow_expired") => {
            (project, role, "2020-01-01T00:00:00.000000Z")
        }
        _ => return refusal(404),
    };
    let project = if project == "domain" { Value::Null } else { json!({"id": project}) };
    let mut token = json!({"expires_at": expires_at, "project": project, "roles": [{"name": role}]});
    if is_restricted {
        token["application_credential"] = json!({"access_rules": [
            {"service": "network", "method": "GET", "path": "/v2.0/networks"},
            {"service": "network", "method": "GET", "path": "/v2.0/ports/{id}"},
            {"service": "network", "method": "GET", "path": "/v2.0/quotas/**"},
            {"service": "compute", "method": "GET", "path": "/**"},
        ]});
    }
    (200, vec![], json!({"token": token}))
}

fn guarded() -> Result<Lab> {
    let lab = with_account(server(), "keystone_authtoken")
        .set("DEFAULT", "auth_strategy", "keystone")
        .set("DEFAULT", "debug", "true")
        .prepare()?;
    lab.server().start()?;
    eventually("the API", || Ok(networks(lab.api())? == 401))?;
    Ok(lab)
}

fn holding(lab: &Lab, token: &str) -> Api {
    lab.api().with_header("X-Auth-Token", token)
}

fn networks(api: &Api) -> Result<u16> {
    status(api, "GET", "networks", Value::Null)
}

#[test]
fn only_a_token_says_who_is_asking() -> Result<()> {
    let lab = guarded()?;
    let keystone = keystone(lab.node(1), Arc::default())?;
    let pretender = holding(&lab, "secret-red-Member").with_header("X-Roles", "admin").with_header("X-Project-Id", "b");
    assert_eq!(pretender.create("networks", json!({}))?.text("project_id"), "red");
    assert_eq!(status(&pretender, "POST", "networks", json!({"network": {"shared": true}}))?, 403);
    assert_eq!(keystone.heard().len(), 2, "one login, and one validation that is then remembered");

    assert_eq!(networks(&lab.api().with_header("X-Roles", "admin"))?, 401);
    assert_eq!(networks(&holding(&lab, "made-up"))?, 401);
    assert_eq!(networks(&holding(&lab, "secret-domain-admin"))?, 403);
    assert_eq!(holding(&lab, "secret-blue-member").list("networks")?.len(), 0);
    assert_eq!(holding(&lab, "secret-blue-admin").list("networks")?.len(), 1);

    let log = lab.server().log();
    assert!(!["secret-", "own-0", "our-password"].iter().any(|secret| log.contains(secret)), "{log}");
    Ok(())
}

#[test]
fn a_service_token_vouches_for_an_expired_one() -> Result<()> {
    let lab = guarded()?;
    let _keystone = keystone(lab.node(1), Arc::default())?;
    let expired = holding(&lab, "secret-red-member-expired");
    assert_eq!(networks(&expired.with_header("X-Service-Token", "secret-nova-service"))?, 200);
    assert_eq!(networks(&expired)?, 401, "having been remembered must not revive it");
    assert_eq!(networks(&expired.with_header("X-Service-Token", "secret-red-member"))?, 401);
    assert_eq!(networks(&holding(&lab, "secret-red-member").with_header("X-Service-Token", "made-up"))?, 401);
    Ok(())
}

#[test]
fn access_rules_confine_a_token_unless_a_service_passes_the_request_on() -> Result<()> {
    let lab = guarded()?;
    let _keystone = keystone(lab.node(1), Arc::default())?;
    let restricted = holding(&lab, "secret-red-member-restricted");
    let get = |api: &Api, path: &str| status(api, "GET", path, Value::Null);
    for (path, expected) in [
        ("networks?name=any", 200),
        ("networks/any", 401),
        ("ports", 401),
        ("ports/", 401),
        ("ports/.json", 401),
        ("ports/any", 404),
        ("ports/any/tags", 401),
        ("quotas/red/details", 200),
        ("subnets", 401),
    ] {
        assert_eq!(get(&restricted, path)?, expected, "{path}");
    }
    assert_eq!(status(&restricted, "POST", "networks", json!({"network": {}}))?, 401);
    assert_eq!(get(&restricted.with_header("X-Service-Token", "secret-nova-service"), "subnets")?, 200);
    assert_eq!(get(&restricted, "subnets")?, 401, "having been passed on must not free it");
    let own = "secret-red-service-restricted";
    assert_eq!(get(&holding(&lab, own).with_header("X-Service-Token", own), "subnets")?, 401);
    Ok(())
}

#[test]
fn the_server_outlasts_a_revoked_login_and_an_outage() -> Result<()> {
    let lab = guarded()?;
    let health = || lab.api().request("GET", "/healthcheck", Value::Null);
    assert_eq!(health()?.body, "KEYSTONE UNAVAILABLE");
    let generation = Arc::<AtomicUsize>::default();
    let first = keystone(lab.node(1), generation.clone())?;
    eventually("health, asked with no token", || Ok(health()?.status == 200))?;
    assert_eq!(networks(&holding(&lab, "secret-a-member"))?, 200);
    generation.fetch_add(1, Ordering::SeqCst);
    assert_eq!(networks(&holding(&lab, "secret-b-member"))?, 200);

    drop(first);
    assert_eq!(networks(&holding(&lab, "secret-a-member"))?, 200, "a remembered token needs no Keystone");
    assert_eq!(networks(&holding(&lab, "secret-c-member"))?, 503);
    let _second = keystone(lab.node(1), generation)?;
    assert_eq!(networks(&holding(&lab, "secret-c-member"))?, 200);
    Ok(())
}

#[test]
fn a_failed_renewal_leaves_the_login_in_use_until_it_expires() -> Result<()> {
    let lab = guarded()?;
    let logins = Arc::<AtomicUsize>::default();
    let counted = logins.clone();
    let _keystone = StandIn::start(lab.node(1), PORT, move |heard| {
        let mut said = answer(heard, "own");
        if heard.method == "POST" {
            said.2["token"]["expires_at"] = json!(Utc::now() + Duration::from_secs(20));
            said.0 = if counted.fetch_add(1, Ordering::SeqCst) == 0 { 201 } else { 500 };
        }
        said
    })?;
    let health = || anyhow::Ok(lab.api().request("GET", "/healthcheck", Value::Null)?.status);
    eventually("a renewal", || health().map(|_| logins.load(Ordering::SeqCst) > 1))?;
    assert_eq!((health()?, networks(&holding(&lab, "secret-a-member"))?), (200, 200));
    eventually("the login to expire", || Ok(health()? == 503))
}

//! The lab's accounts in Keystone, and clients that are logged in with them.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{COMPUTE_PORT, CONFIGURATION, IDENTITY_PORT, IMAGE_PORT, PLACEMENT_PORT, url};
use crate::{API_PORT, Api, Builder, Lab, spec::Spec};

const PASSWORD: &str = "lab";
/// Each with its project and roles. Nova drops events about other projects' instances unless they come from an admin.
const USERS: [(&str, &str, &[&str]); 5] = [
    ("demo", "demo", &["member"]),
    ("nova", "service", &["service", "admin"]),
    ("neutron", "service", &["service"]),
    ("glance", "service", &["service"]),
    ("placement", "service", &["service"]),
];

impl Builder {
    pub(super) fn with_account(self, section: &str, user: &str) -> Self {
        let auth_url = format!("{}/v3", url(IDENTITY_PORT));
        let options = [
            ("auth_url", auth_url.as_str()),
            ("auth_type", "password"),
            ("username", user),
            ("password", PASSWORD),
            ("project_name", "service"),
            ("user_domain_id", "default"),
            ("project_domain_id", "default"),
            ("region_name", "RegionOne"),
        ];
        options.into_iter().fold(self, |builder, (option, value)| builder.set(section, option, value))
    }
}

fn token_file(spec: &Spec) -> PathBuf {
    spec.dir.join("ctl").join(CONFIGURATION).join("admin-token")
}

/// The token of the lab's own requests, if it has Keystone.
pub(crate) fn admin_token(spec: &Spec) -> Result<Option<String>> {
    spec.nova.then(|| fs::read_to_string(token_file(spec))).transpose().context("Keystone has not started")
}

/// Adds the users, their projects and the catalogue to a Keystone that has only its admin.
pub(super) fn populate(lab: &Lab) -> Result<()> {
    let token = lab.token("admin")?;
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(token_file(&lab.spec))?
        .write_all(token.as_bytes())?;
    let keystone = Api::connect(lab.ctl(), &url(IDENTITY_PORT))?.with_header("X-Auth-Token", &token);
    let id = |found: &Value| found["id"].as_str().map(str::to_owned).with_context(|| format!("no id in {found}"));
    let create = |kind: &str, fields: Value| id(&keystone.post(&format!("/v3/{kind}s"), json!({kind: fields}))?[kind]);
    let find = |kind: &str, name: &str| id(&keystone.get(&format!("/v3/{kind}?name={name}"))?[kind][0]);

    for name in ["demo", "service"] {
        create("project", json!({"name": name, "domain_id": "default"}))?;
    }
    for (name, project, roles) in USERS {
        let user = create("user", json!({"name": name, "password": PASSWORD, "domain_id": "default"}))?;
        let project = find("projects", project)?;
        for role in roles {
            keystone
                .put(&format!("/v3/projects/{project}/users/{user}/roles/{}", find("roles", role)?), Value::Null)?;
        }
    }
    let catalogue = [
        ("network", url(API_PORT)),
        ("compute", format!("{}/v2.1", url(COMPUTE_PORT))),
        ("image", url(IMAGE_PORT)),
        ("placement", url(PLACEMENT_PORT)),
    ];
    for (kind, address) in catalogue {
        let service = create("service", json!({"name": kind, "type": kind}))?;
        for interface in ["public", "internal"] {
            let fields =
                json!({"service_id": service, "interface": interface, "region_id": "RegionOne", "url": address});
            create("endpoint", fields)?;
        }
    }
    Ok(())
}

impl Lab {
    /// Logs in to the Keystone of a lab with Nova as `admin`, `demo` or a service, such as `nova`.
    pub fn token(&self, user: &str) -> Result<String> {
        let domain = json!({"id": "default"});
        let password = json!({"user": {"name": user, "password": PASSWORD, "domain": domain}});
        let project = USERS.iter().find(|(name, ..)| *name == user).map_or(user, |&(_, project, _)| project);
        let scope = json!({"project": {"name": project, "domain": domain}});
        let login = json!({"auth": {"identity": {"methods": ["password"], "password": password}, "scope": scope}});
        let reply = Api::connect(self.ctl(), &url(IDENTITY_PORT))?.request("POST", "/v3/auth/tokens", login)?;
        Ok(reply.headers.get("X-Subject-Token").with_context(|| reply.message())?.to_str()?.to_owned())
    }

    /// A client for Neutron's API that is logged in as `user`.
    pub fn network_api(&self, user: &str) -> Result<Api> {
        self.client(API_PORT, user)
    }

    /// A client for Nova's API that is logged in as `user`. Its paths begin with `/v2.1/`.
    pub fn compute_api(&self, user: &str) -> Result<Api> {
        Ok(self.client(COMPUTE_PORT, user)?.with_header("OpenStack-API-Version", "compute 2.88"))
    }

    pub(super) fn client(&self, port: u16, user: &str) -> Result<Api> {
        Ok(Api::connect(self.ctl(), &url(port))?.with_header("X-Auth-Token", &self.token(user)?))
    }
}

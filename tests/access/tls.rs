//! The API over its own TLS, and behind a proxy.

use std::fs;

use isospin_lab::{Lab, Result, Value, json, wait_for};
use reqwest::{Certificate, Identity, blocking::Client};
use tempfile::TempDir;

use crate::server;

/// `api.crt`, `client.crt` and their keys, all self-signed.
fn certificates() -> Result<TempDir> {
    let directory = TempDir::new()?;
    for name in ["api", "client"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.crt \
             -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        let made =
            std::process::Command::new("openssl").args(request.split_whitespace()).current_dir(&directory).output()?;
        assert!(made.status.success(), "{made:?}");
    }
    Ok(directory)
}

fn start(files: &TempDir, options: &[(&str, &str)]) -> Result<Lab> {
    let path = |name: &str| files.path().join(name).display().to_string();
    let builder = server().set("DEFAULT", "use_ssl", "true");
    let lab = options.iter().fold(builder, |lab, (option, file)| lab.set("ssl", option, &path(file))).prepare()?;
    lab.server().start()?;
    Ok(lab)
}

#[test]
fn tls_checks_clients_and_links_say_https() -> Result<()> {
    let files = certificates()?;
    let lab = start(&files, &[("cert_file", "api.crt"), ("key_file", "api.key"), ("ca_file", "client.crt")])?;
    let read = |name: &str| fs::read(files.path().join(name));
    let versions = |url: &str, identified: bool| {
        lab.node(1).enter(|| {
            let mut client = Client::builder().no_proxy().tls_certs_only([Certificate::from_pem(&read("api.crt")?)?]);
            if identified {
                client = client.identity(Identity::from_pem(&[read("client.crt")?, read("client.key")?].concat())?);
            }
            Ok(client.build()?.get(url).send()?.json::<Value>()?)
        })
    };
    let answer = wait_for("the API", || versions("https://127.0.0.1:9696/", true).map(Some))?;
    assert_eq!(answer["versions"][0]["links"][0]["href"], "https://127.0.0.1:9696/v2.0/");
    assert!(versions("https://127.0.0.1:9696/", false).is_err());
    assert!(versions("http://127.0.0.1:9696/", true).is_err());
    Ok(())
}

#[test]
fn the_wrong_key_stops_the_start() -> Result<()> {
    let files = certificates()?;
    let lab = start(&files, &[("cert_file", "api.crt"), ("key_file", "client.key")])?;
    assert!(!lab.server().exit_status()?.success());
    lab.server().wait_log("key_file does not hold the key of cert_file")
}

#[test]
fn links_follow_a_proxy_only_when_told_to() -> Result<()> {
    for (trusted, start) in [("true", "https://cloud.example/net/v2.0/"), ("false", "http://127.0.0.1:9696/v2.0/")] {
        let lab = server().set("oslo_middleware", "enable_proxy_headers_parsing", trusted).up()?;
        let proxied = lab.api().with_header("Forwarded", "proto=https;host=cloud.example");
        proxied.create("networks", json!({}))?;
        let page = proxied.with_header("X-Forwarded-Prefix", "/net").get("networks?limit=1")?;
        assert!(page["networks_links"][0]["href"].as_str().is_some_and(|link| link.starts_with(start)), "{page}");
    }
    Ok(())
}

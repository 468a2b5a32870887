//! HTTP clients for other OpenStack services.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use reqwest::{Certificate, Client, Identity, redirect};

/// How a client trusts its servers, and proves itself to them.
pub(crate) struct Trust<'a> {
    /// In place of the system's CAs.
    pub ca_file: Option<&'a Path>,
    pub cert_file: Option<&'a Path>,
    /// Unless the key is in `cert_file`.
    pub key_file: Option<&'a Path>,
    pub insecure: bool,
}

/// Requests carry tokens and signatures, so the client follows no redirect and uses no proxy.
pub(crate) fn build(trust: &Trust, timeout: Duration) -> Result<Client> {
    let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let builder = || {
        let mut builder = Client::builder()
            .user_agent(concat!("isospin/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .timeout(timeout)
            .tls_danger_accept_invalid_certs(trust.insecure);
        if let Some(cert_file) = trust.cert_file {
            let pem = [read(cert_file)?, trust.key_file.map(read).transpose()?.unwrap_or_default()].join(&b'\n');
            let identity = Identity::from_pem(&pem)
                .with_context(|| format!("{} and its key are not a certificate and key in PEM", cert_file.display()))?;
            builder = builder.identity(identity);
        }
        anyhow::Ok(builder)
    };
    let authorities = match trust.ca_file {
        Some(ca_file) => Certificate::from_pem_bundle(&read(ca_file)?)
            .ok()
            .filter(|authorities| !authorities.is_empty())
            .with_context(|| format!("{} holds no certificate in PEM", ca_file.display()))?,
        None => match builder()?.build() {
            Ok(client) => return Ok(client),
            // A host without CA certificates can still speak plain HTTP.
            Err(_) => Vec::new(),
        },
    };
    builder()?.tls_certs_only(authorities).build().context("cannot set up TLS")
}

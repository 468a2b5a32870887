//! Nova's metadata service, which believes a request's instance id if it is signed.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result};
use hmac::{Hmac, Mac};
use hyper::StatusCode;
use reqwest::{Client, Url};
use sha2::Sha256;
use tracing::warn;

use super::{
    FORWARDED_FOR,
    http::{self, Answer, Question},
    lookup::Instance,
};
use crate::{
    host::http_client::{self, Trust},
    settings::{Metadata, Secret},
};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Nova {
    client: Client,
    /// Scheme, host and port.
    origin: String,
    secret: Secret,
}

impl Nova {
    pub(super) fn new(options: &Metadata) -> Result<Self> {
        let Metadata { nova_metadata_protocol: scheme, nova_metadata_host: host, nova_metadata_port: port, .. } =
            options;
        let origin = if host.contains(':') {
            format!("{scheme}://[{host}]:{port}")
        } else {
            format!("{scheme}://{host}:{port}")
        };
        Url::parse(&origin).with_context(|| format!("nova_metadata_host {host:?} is not a host name or address"))?;
        let trust = Trust {
            ca_file: options.auth_ca_cert.as_deref(),
            cert_file: options.nova_client_cert.as_deref(),
            key_file: options.nova_client_priv_key.as_deref(),
            insecure: options.nova_metadata_insecure,
        };
        let client = http_client::build(&trust, TIMEOUT)?;
        Ok(Self { client, origin, secret: options.metadata_proxy_shared_secret.clone() })
    }

    pub(super) async fn ask(&self, instance: &Instance, address: IpAddr, question: Question) -> Result<Answer> {
        let request = self
            .client
            .request(question.method, format!("{}{}", self.origin, question.target))
            .header(FORWARDED_FOR, address.to_string())
            .header("x-instance-id", &instance.id)
            .header("x-tenant-id", &instance.project)
            .header("x-instance-id-signature", sign(&self.secret, &instance.id))
            .body(question.body);
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("Nova at {} did not answer", self.origin))?;
        if response.status() == StatusCode::FORBIDDEN {
            warn!("Nova refused a signature; metadata_proxy_shared_secret must be the same here and in nova.conf");
        }
        http::relay(hyper::Response::from(response)).await
    }
}

fn sign(secret: &Secret, instance: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.expose().as_bytes()).expect("HMAC takes keys of any length");
    hex::encode(mac.chain_update(instance).finalize().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_the_one_that_stock_neutron_sends() {
        let captured = "8a62dbffde8a7656d7ca2a53ff533243cdc49e06733a6580a2212cb44f25e699";
        assert_eq!(sign(&"neutron".to_owned().into(), "instance-a"), captured);
    }
}

//! The API's own TLS, from `use_ssl` and `[ssl]`.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use crate::settings::Server;

/// `None` for plain HTTP.
pub(super) fn config(options: &Server) -> Result<Option<ServerConfig>> {
    let Some(cert_file) = options.ssl_cert_file.as_deref().filter(|_| options.use_ssl) else { return Ok(None) };
    let chain = certificates(cert_file).context("cannot use [ssl] cert_file")?;
    let key_file = options.ssl_key_file.as_deref().unwrap_or(cert_file);
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("cannot use [ssl] key_file: no private key in {}", key_file.display()))?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let clients = match &options.ssl_ca_file {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(ca_file) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(ca_file).context("cannot use [ssl] ca_file")?);
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
                .build()
                .context("cannot use [ssl] ca_file")?
        }
    };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key);
    Ok(Some(config.context("[ssl] key_file does not hold the key of cert_file")?))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(found)
}

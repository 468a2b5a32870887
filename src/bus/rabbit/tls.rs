//! TLS to the broker, trusting what oslo.messaging trusts with the same options.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use lapin::tcp::RustlsConnector;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    version::{TLS12, TLS13},
};
use tracing::warn;

use crate::settings::{Rabbit, TlsVersion};

pub(super) fn connector(options: &Rabbit) -> anyhow::Result<RustlsConnector> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Verifier {
        roots: options.ssl_ca_file.as_deref().map(roots).transpose()?,
        checks_name: options.ssl_enforce_hostname_verification,
        algorithms: provider.signature_verification_algorithms,
    };
    if verifier.roots.is_none() {
        warn!("ssl_ca_file is not set, so the broker's certificate is not checked");
    }
    let versions = [
        (options.tls_minimum_version == TlsVersion::V1_2).then_some(&TLS12),
        (options.tls_maximum_version == TlsVersion::V1_3).then_some(&TLS13),
    ];
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&Vec::from_iter(versions.into_iter().flatten()))
        .context("tls_minimum_version and tls_maximum_version leave neither TLS 1.2 nor 1.3")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(certificate) = &options.ssl_cert_file else { return Ok(builder.with_no_client_auth().into()) };
    let key = options.ssl_key_file.as_ref().unwrap_or(certificate);
    let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("no private key in {}", key.display()))?;
    let config = builder.with_client_auth_cert(certificates(certificate)?, key);
    Ok(config.context("ssl_cert_file and ssl_key_file do not go together")?.into())
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

fn roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path)?);
    ensure!(!roots.is_empty(), "{} holds no usable CA certificate", path.display());
    Ok(roots)
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let leaf = ParsedCertificate::try_from(leaf)?;
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&leaf, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

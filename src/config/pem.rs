//! Certificates and keys. No error quotes a file, which could be a key.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::ConfigError;
use super::file::TlsSection;
use super::inputs::Inputs;

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| "expected PEM certificates".into())
}

pub fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| "expected an unencrypted PEM private key".into())
}

pub fn listener(tls: &TlsSection, inputs: &mut Inputs) -> Result<Arc<ServerConfig>, ConfigError> {
    let (chain, key) =
        (inputs.parse(&tls.cert_file, certificates)?, inputs.parse(&tls.key_file, private_key)?);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = match &tls.client_ca_file {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(file) => inputs.parse(file, |pem| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(pem)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .allow_unauthenticated()
                .build()
                .map_err(|e| e.to_string())
        })?,
    };
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| tls.cert_file.error(error.to_string()))?;
    let config = builder.with_client_cert_verifier(clients).with_single_cert(chain, key);
    let mut config =
        config.map_err(|error| tls.key_file.error(format!("the key does not fit certFile: {error}")))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config.into())
}

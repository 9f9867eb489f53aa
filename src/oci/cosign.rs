//! cosign's signatures by key, in both of its forms. Transparency logs and certificates are not looked at.

use std::sync::Arc;

use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::Digest;

const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const IN_TOTO: &str = "application/vnd.in-toto+json";
/// An attestation has the same container as a signature, and another predicate.
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

const ALGORITHMS: [&dyn VerificationAlgorithm; 6] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P256_SHA256_FIXED,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ED25519,
];

/// One key, ready for each algorithm that it suits.
#[derive(Clone, Debug)]
pub struct PublicKey(Arc<[ParsedPublicKey]>);

impl PublicKey {
    pub fn all_in(pem: &str) -> Result<Vec<Self>, String> {
        // Whoever may read the policy would get it.
        if pem.contains("PRIVATE KEY") {
            return Err("it has a private key; give only the public one, cosign.pub".into());
        }
        let parse = |der: SubjectPublicKeyInfoDer| {
            let uses: Arc<[_]> =
                ALGORITHMS.into_iter().flat_map(|algorithm| ParsedPublicKey::new(algorithm, &der)).collect();
            (!uses.is_empty()).then_some(Self(uses))
        };
        let keys: Option<Vec<_>> =
            SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes()).map(|der| parse(der.ok()?)).collect();
        keys.filter(|keys| !keys.is_empty())
            .ok_or_else(|| "expected PEM public keys, as in cosign.pub: ECDSA, RSA or Ed25519".into())
    }

    fn has_signed(&self, message: &[u8], signature: &Value) -> bool {
        decoded(signature)
            .is_some_and(|signature| self.0.iter().any(|key| key.verify_sig(message, &signature).is_ok()))
    }
}

/// A layer of a manifest that may hold a signature.
pub struct SignatureLayer {
    pub digest: Digest,
    /// In the older form, the layer is the payload and this is its signature. A bundle has its own.
    detached: Option<Value>,
}

impl SignatureLayer {
    pub fn all_in(manifest: &[u8]) -> Vec<Self> {
        let manifest: Value = serde_json::from_slice(manifest).unwrap_or_default();
        let read = |layer: &Value| {
            let detached = match layer["mediaType"].as_str()? {
                SIMPLE_SIGNING => Some(layer["annotations"]["dev.cosignproject.cosign/signature"].clone()),
                other if other.starts_with(BUNDLE) => None,
                _ => return None,
            };
            Some(Self { digest: layer["digest"].as_str()?.parse().ok()?, detached })
        };
        manifest["layers"].as_array().into_iter().flatten().filter_map(read).collect()
    }

    /// Whether, with this `content`, it is a signature of `image` by `key`.
    pub fn signs(&self, content: &[u8], image: &Digest, key: &PublicKey) -> bool {
        let document: Value = serde_json::from_slice(content).unwrap_or_default();
        let Some(signature) = &self.detached else {
            return bundle_signs(&document["dsseEnvelope"], image, key);
        };
        let names = ["docker-manifest-digest", "Docker-manifest-digest"]
            .map(|name| &document["critical"]["image"][name]);
        names.iter().any(|named| **named == image.to_string()) && key.has_signed(content, signature)
    }
}

fn bundle_signs(envelope: &Value, image: &Digest, key: &PublicKey) -> bool {
    let (Some(payload), Some([signature])) =
        (decoded(&envelope["payload"]), envelope["signatures"].as_array().map(Vec::as_slice))
    else {
        return false;
    };
    let statement: Value = serde_json::from_slice(&payload).unwrap_or_default();
    let is_image = |subject: &Value| subject["digest"][image.algorithm().name()] == image.hex();
    let message =
        [format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len()).into_bytes(), payload].concat();
    envelope["payloadType"] == IN_TOTO
        && statement["predicateType"] == SIGNATURE_PREDICATE
        && statement["subject"].as_array().is_some_and(|subjects| subjects.iter().any(is_image))
        && key.has_signed(&message, &signature["sig"])
}

fn decoded(base64: &Value) -> Option<Vec<u8>> {
    STANDARD.decode(base64.as_str()?).ok()
}

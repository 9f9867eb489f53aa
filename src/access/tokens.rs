//! Our own bearer tokens. Each is a sealed [`Proof`], so nothing about it is stored.

use std::io;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Access, Audience, Proof};
use crate::clock::Moment;
use crate::config::{Config, Credentials, Secret};
use crate::oci::{Algorithm, Digest, Registry};

pub const PREFIX: &str = "layerhaul.";
/// A token grants nothing by itself: its holder's rights are checked on each request.
pub const TOKEN_LIFETIME: Duration = Duration::from_hours(1);
pub const SESSION_LIFETIME: Duration = Duration::from_hours(12);

/// A local identity carries a hash of its secret, so that changing the secret ends the token.
#[derive(Deserialize, Serialize)]
enum Holder {
    Guest,
    Admin { secret: Digest },
    User { name: String, secret: Digest },
    Password { username: String, password: String, registry: Option<String> },
    IdentityToken { token: String, registry: Option<String> },
}

pub struct Sealer(RandomizedNonceKey);

impl Sealer {
    pub fn new(secret: &Secret) -> io::Result<Self> {
        RandomizedNonceKey::new(&AES_256_GCM_SIV, hash(secret).as_bytes()).map(Self).map_err(io::Error::other)
    }

    /// What is sealed for one `purpose` does not open for another.
    fn seal(&self, purpose: &str, value: &impl Serialize) -> Option<String> {
        let mut bytes = serde_json::to_vec(value).ok()?;
        let nonce = self.0.seal_in_place_append_tag(Aad::from(purpose), &mut bytes).ok()?;
        Some(URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &bytes].concat()))
    }

    fn open<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        serde_json::from_slice(self.0.open_in_place(Nonce::from(&*nonce), Aad::from(purpose), sealed).ok()?)
            .ok()
    }
}

impl Access {
    /// For a challenge's realm: a token request does not otherwise say which registry its login is for.
    pub fn seal_registry(&self, registry: &Registry) -> Option<String> {
        self.sealer.seal("realm", &registry.as_str())
    }

    pub fn open_registry(&self, sealed: &str) -> Option<Registry> {
        self.sealer.open("realm", sealed)
    }

    pub fn issue(&self, config: &Config, proof: &Proof, registry: Option<&Registry>) -> Option<String> {
        self.seal_proof(config, proof, registry, ("token", TOKEN_LIFETIME))
    }

    pub(super) fn redeem(&self, config: &Config, token: &str) -> Option<(Proof, Option<Moment>)> {
        self.open_proof(config, token, "token")
    }

    /// For a browser's cookie, which is no use as a token.
    pub fn seal_session(&self, config: &Config, proof: &Proof) -> Option<String> {
        self.seal_proof(config, proof, None, ("session", SESSION_LIFETIME))
    }

    pub fn open_session(&self, config: &Config, session: &str) -> Option<Proof> {
        self.open_proof(config, session, "session").map(|(proof, _)| proof)
    }

    fn seal_proof(
        &self,
        config: &Config,
        proof: &Proof,
        registry: Option<&Registry>,
        (purpose, lifetime): (&str, Duration),
    ) -> Option<String> {
        let (registry, text) =
            (registry.map(Registry::to_string), |secret: &Secret| secret.expose().to_owned());
        let holder = match proof {
            Proof::Admin => Holder::Admin { secret: hash(self.admin_token(config)) },
            Proof::User(name) => Holder::User { name: name.to_string(), secret: user_secret(config, name)? },
            Proof::Foreign(Credentials::Password { username, password }, Audience::ThisRequest) => {
                Holder::Password { username: text(username), password: text(password), registry }
            }
            Proof::Foreign(Credentials::IdentityToken(token), Audience::ThisRequest) => {
                Holder::IdentityToken { token: text(token), registry }
            }
            _ => Holder::Guest,
        };
        let expiry = Moment::now().after(lifetime).micros();
        Some(format!("{PREFIX}{}", self.sealer.seal(purpose, &(holder, expiry))?))
    }

    fn open_proof(&self, config: &Config, token: &str, purpose: &str) -> Option<(Proof, Option<Moment>)> {
        let (holder, expiry) = self.sealer.open(purpose, token.strip_prefix(PREFIX)?)?;
        let audience =
            |registry: Option<String>| Audience::Challenged(registry.and_then(|it| it.parse().ok()));
        let proof = match holder {
            Holder::Guest => Proof::Guest,
            Holder::Admin { secret } if secret == hash(self.admin_token(config)) => Proof::Admin,
            Holder::User { name, secret } if Some(secret) == user_secret(config, &name) => {
                Proof::User(name.into())
            }
            Holder::Admin { .. } | Holder::User { .. } => return None,
            Holder::Password { username, password, registry } => {
                let login = Credentials::Password { username: username.into(), password: password.into() };
                Proof::Foreign(login, audience(registry))
            }
            Holder::IdentityToken { token, registry } => {
                Proof::Foreign(Credentials::IdentityToken(token.into()), audience(registry))
            }
        };
        let expiry = Moment::from_micros(expiry);
        (Moment::now() < expiry).then_some((proof, Some(expiry)))
    }
}

fn user_secret(config: &Config, name: &str) -> Option<Digest> {
    config.users.as_ref()?.hash_of(name).map(hash)
}

fn hash(secret: &Secret) -> Digest {
    Algorithm::Sha256.digest(secret.expose().as_bytes())
}

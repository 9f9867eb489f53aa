//! Secrets, which cannot be printed, and the logins made of them.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use http::HeaderValue;

use crate::oci::{Algorithm, Digest, from_text};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

from_text!(Secret);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in constant time.
    pub fn matches(&self, guess: &str) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(self.0.as_bytes(), guess.as_bytes()).is_ok()
    }

    /// `None` if the secret cannot stand in a header.
    pub fn bearer_header(&self) -> Option<HeaderValue> {
        sensitive(format!("Bearer {}", self.0))
    }
}

impl<T: Into<Arc<str>>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// What proves an identity to a registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Credentials {
    /// Some registries take a token as the user name, so that is a secret too.
    Password { username: Secret, password: Secret },
    /// An OAuth2 refresh token, which the token service exchanges.
    IdentityToken(Secret),
    /// A bearer token for the registry itself.
    RegistryToken(Secret),
}

impl Credentials {
    /// Reads base64 of `username:password`, padded or not.
    pub fn from_basic(encoded: &str) -> Option<Self> {
        let text =
            String::from_utf8(STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?).ok()?;
        let (username, password) = text.trim_end_matches(['\r', '\n']).split_once(':')?;
        Some(Self::Password { username: username.into(), password: password.into() })
    }

    pub fn basic_header(&self) -> Option<HeaderValue> {
        let Self::Password { username, password } = self else { return None };
        sensitive(format!("Basic {}", STANDARD.encode(format!("{}:{}", username.0, password.0))))
    }

    /// Tells credentials apart without keeping them.
    pub fn fingerprint(&self) -> Digest {
        let text = match self {
            Self::Password { username, password } => {
                format!("{}:{}:{}", username.0.len(), username.0, password.0)
            }
            Self::IdentityToken(token) => format!("identity:{}", token.0),
            Self::RegistryToken(token) => format!("registry:{}", token.0),
        };
        Algorithm::Sha256.digest(text.as_bytes())
    }
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// How to come by the operator's credentials for one registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CredentialSource {
    Fixed(Credentials),
    /// Ask `docker-credential-<name>` about `server`.
    Helper {
        name: String,
        server: String,
    },
}

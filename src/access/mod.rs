//! Who a client is, and what this proxy's own rules let it do. What the upstream lets it read is for `cache`.

mod keys;
mod passwords;
mod tokens;
mod visitor;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use passwords::Overloaded;
pub use tokens::{SESSION_LIFETIME, TOKEN_LIFETIME};
pub use visitor::{Denial, Source, Visitor, client_address};

use crate::catalog::Tiers;
use crate::clock::Moment;
use crate::config::{Config, Credentials, Forwarding, Secret};
use crate::oci::Registry;
use passwords::Passwords;
use tokens::Sealer;

pub const ADMIN_TOKEN_FILE: &str = "admin.token";

/// What an `Authorization` header has shown.
#[derive(Clone, Debug, Default)]
pub enum Proof {
    #[default]
    Nothing,
    /// A wrong password, or a token that has expired or is not ours. It counts as nothing.
    Invalid,
    /// A token of ours that names nobody.
    Guest,
    Admin,
    User(Arc<str>),
    /// A login that means nothing here, and so may be meant for an upstream.
    Foreign(Credentials, Audience),
}

/// Which registry a foreign login was sent for.
#[derive(Clone, Debug)]
pub enum Audience {
    /// The one that the request that carries it is for.
    ThisRequest,
    /// It was exchanged for a token, after a challenge that named this registry, or none.
    Challenged(Option<Registry>),
}

pub struct Access {
    sealer: Sealer,
    passwords: Passwords,
    /// Used unless the configuration has one.
    generated_admin_token: Secret,
}

impl Access {
    pub async fn open(data_dir: &Path, catalog: &Tiers) -> io::Result<Self> {
        let sealer = Sealer::new(&keys::load(data_dir, "token.key", catalog).await?)?;
        let generated_admin_token = keys::load(data_dir, ADMIN_TOKEN_FILE, catalog).await?;
        Ok(Self { sealer, passwords: Passwords::default(), generated_admin_token })
    }

    /// Also says until when that holds, if the configuration stays as it is.
    pub async fn examine(
        &self,
        config: &Config,
        authorization: &str,
    ) -> Result<(Proof, Option<Moment>), Overloaded> {
        let (scheme, value) = authorization.split_once(' ').unwrap_or_default();
        Ok(match scheme.to_ascii_lowercase().as_str() {
            "basic" => match Credentials::from_basic(value) {
                Some(login) => (self.examine_login(config, login).await?, None),
                None => (Proof::Invalid, None),
            },
            "bearer" if self.admin_token(config).matches(value.trim()) => (Proof::Admin, None),
            "bearer" => self.redeem(config, value.trim()).unwrap_or((Proof::Invalid, None)),
            _ => (Proof::Invalid, None),
        })
    }

    /// Only what is certainly not ours comes out as foreign, since that may be sent upstream.
    pub async fn examine_login(&self, config: &Config, login: Credentials) -> Result<Proof, Overloaded> {
        let is_ours = |secret: &Secret| {
            self.admin_token(config).matches(secret.expose()) || secret.expose().starts_with(tokens::PREFIX)
        };
        Ok(match &login {
            Credentials::Password { username, password } => {
                let name = username.expose();
                if name == "admin" && self.admin_token(config).matches(password.expose()) {
                    Proof::Admin
                } else if let Some(hash) = config.users.as_ref().and_then(|users| users.hash_of(name)) {
                    if self.passwords.verify(password, hash).await? {
                        Proof::User(name.into())
                    } else {
                        Proof::Invalid
                    }
                } else if is_ours(username) || is_ours(password) {
                    Proof::Invalid
                } else {
                    Proof::Foreign(login, Audience::ThisRequest)
                }
            }
            Credentials::IdentityToken(token) | Credentials::RegistryToken(token) if is_ours(token) => {
                Proof::Invalid
            }
            _ => Proof::Foreign(login, Audience::ThisRequest),
        })
    }

    fn admin_token<'a>(&'a self, config: &'a Config) -> &'a Secret {
        config.admin_token.as_ref().unwrap_or(&self.generated_admin_token)
    }
}

/// Whether a login that was meant for this proxy can be of use to some upstream.
pub fn forwards_any_login(config: &Config) -> bool {
    config.upstreams.iter().any(|upstream| upstream.forwarding == Forwarding::Always)
}

//! One request's sender, before the access rules.

use std::net::{IpAddr, SocketAddr};

use super::{Audience, Proof};
use crate::cache::{Puller, Target};
use crate::config::{Config, Credentials, Permission, Principal, Reach};
use crate::oci::Name;

pub struct Visitor<'a> {
    pub proof: &'a Proof,
    /// From a client certificate.
    pub certified_user: Option<&'a str>,
    pub address: Option<IpAddr>,
}

/// The name that a request asks for, before mapping.
pub struct Source {
    pub name: Name,
    /// Whether the `ns` parameter named the registry, as a mirror's clients do.
    pub is_from_ns: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("no access rule allows this to a client that has not signed in")]
    SignIn,
    #[error("no access rule allows this")]
    Forbidden,
}

impl Visitor<'_> {
    pub fn user(&self) -> Option<&str> {
        if let Proof::User(user) = self.proof { Some(user) } else { self.certified_user }
    }

    pub fn require(&self, config: &Config, permission: Permission, reach: Reach<'_>) -> Result<(), Denial> {
        let principal = Principal { user: self.user(), address: self.address };
        if matches!(self.proof, Proof::Admin) || config.access.allow(principal, permission, reach) {
            return Ok(());
        }
        let could_sign_in = config.users.is_some() || permission != Permission::Pull;
        Err(if could_sign_in && !matches!(self.proof, Proof::User(_)) {
            Denial::SignIn
        } else {
            Denial::Forbidden
        })
    }

    pub fn puller(&self, source: &Source, target: &Target) -> Result<Puller, Denial> {
        let may = |permission| self.require(&target.config, permission, Reach::In(target.as_str()));
        may(Permission::Pull)?;
        Ok(Puller { is_trusted: may(Permission::PullPrivate).is_ok(), login: self.login_for(source, target) })
    }

    /// A rule for a network is not enough to push.
    pub fn pusher(&self, target: &Target) -> Result<(), Denial> {
        if self.user().is_none() && !matches!(self.proof, Proof::Admin) {
            return Err(Denial::SignIn);
        }
        self.require(&target.config, Permission::Push, Reach::In(target.as_str()))
    }

    /// The client's own login, if it was meant for the registry that the request ends up at.
    fn login_for(&self, source: &Source, target: &Target) -> Option<Credentials> {
        let Proof::Foreign(login, audience) = self.proof else { return None };
        let registry = source.name.registry();
        let is_for_source = match audience {
            Audience::ThisRequest => source.is_from_ns,
            Audience::Challenged(None) => false,
            Audience::Challenged(Some(challenged)) if challenged == registry => source.is_from_ns,
            Audience::Challenged(Some(_)) => return None,
        };
        target.takes_login(is_for_source).then(|| login.clone())
    }
}

/// The nearest hop that is not a trusted proxy. `None` if a proxy names one that is not an address.
pub fn client_address<'a>(
    config: &Config,
    peer: IpAddr,
    forwarded_for: impl DoubleEndedIterator<Item = &'a str>,
) -> Option<IpAddr> {
    let mut hops = forwarded_for.flat_map(|line| line.split(',')).map(str::trim);
    let mut address = peer;
    while config.is_trusted_proxy(address)
        && let Some(hop) = hops.next_back()
    {
        address = hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|it| it.ip())).ok()?.to_canonical();
    }
    Some(address)
}

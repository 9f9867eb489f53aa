//! The `access` rules. They only allow: what no rule allows is refused.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Glob, Network, or_default, present};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Permission {
    /// Pull what is public, and what the client's own upstream login may read.
    Pull,
    /// Pull anything, with the upstream credentials of this configuration.
    PullPrivate,
    Push,
    Preheat,
    /// Use the management API, and everything else.
    Admin,
}

impl Permission {
    fn includes(self, other: Self) -> bool {
        self == other || self == Self::Admin || (self, other) == (Self::PullPrivate, Self::Pull)
    }
}

/// Whom a rule is asked about.
#[derive(Clone, Copy, Debug, Default)]
pub struct Principal<'a> {
    pub user: Option<&'a str>,
    pub address: Option<IpAddr>,
}

/// Which repositories a permission is wanted for.
#[derive(Clone, Copy, Debug)]
pub enum Reach<'a> {
    Everywhere,
    Somewhere,
    In(&'a str),
}

/// Applies where all of its keys match. An omitted key matches everything.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rule {
    /// Local users, or "*" for any who has signed in.
    #[serde(default, deserialize_with = "present")]
    users: Option<Vec<String>>,
    /// The client's address.
    #[serde(default, deserialize_with = "present")]
    networks: Option<Vec<Network>>,
    /// Globs over full names after mapping, such as docker.io/library/*.
    #[serde(default, deserialize_with = "present")]
    repositories: Option<Vec<Glob>>,
    allow: Vec<Permission>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct AccessRules(#[serde(deserialize_with = "or_default")] Vec<Rule>);

impl Default for AccessRules {
    fn default() -> Self {
        Self(vec![Rule { users: None, networks: None, repositories: None, allow: vec![Permission::Pull] }])
    }
}

impl AccessRules {
    pub fn allow(&self, who: Principal<'_>, permission: Permission, reach: Reach<'_>) -> bool {
        let is_user =
            |users: &Vec<String>| who.user.is_some_and(|user| users.iter().any(|u| u == user || u == "*"));
        let is_within = |networks: &Vec<Network>| {
            who.address.is_some_and(|ip| networks.iter().any(|n| n.0.contains(&ip)))
        };
        let is_covered = |globs: &Vec<Glob>| match reach {
            Reach::Everywhere => false,
            Reach::Somewhere => true,
            Reach::In(name) => Glob::any_matches(globs, name),
        };
        self.0.iter().any(|rule| {
            rule.allow.iter().any(|allowed| allowed.includes(permission))
                && rule.users.as_ref().is_none_or(is_user)
                && rule.networks.as_ref().is_none_or(is_within)
                && rule.repositories.as_ref().is_none_or(is_covered)
        })
    }
}

//! Logins as Docker, Podman and Kubernetes store them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{CredentialSource, Credentials, Secret};
use crate::oci::{Registry, Repository};

/// A `config.json`, an `auth.json` or a `.dockerconfigjson`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DockerConfig {
    helpers: BTreeMap<Registry, String>,
    store: Option<String>,
    /// The most specific first.
    logins: Vec<(Scope, Credentials)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    auths: Option<BTreeMap<String, Entry>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<Secret>,
    username: Option<Secret>,
    password: Option<Secret>,
    identitytoken: Option<Secret>,
    registrytoken: Option<Secret>,
}

impl DockerConfig {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        // serde_json's own message could quote a secret.
        let document: Document = serde_json::from_str(text)
            .map_err(|error| format!("line {} is not what a Docker config.json holds", error.line()))?;
        // Kubernetes' older .dockercfg is the inner map alone.
        let entries = document.auths.or_else(|| serde_json::from_str(text).ok()).unwrap_or_default();
        let mut logins = Vec::new();
        for (key, entry) in entries {
            let credentials = entry
                .credentials()
                .map_err(|()| format!("the auth of {key:?} is not user:password in base64"))?;
            logins.extend(credentials.map(|credentials| (Scope::parse(&key), credentials)));
        }
        logins.sort_by_key(|(scope, _)| (usize::MAX - scope.path.len(), scope.host.contains('*')));
        let helpers = document.cred_helpers.into_iter().flatten();
        let helpers =
            helpers.filter_map(|(key, name)| Some((Scope::parse(&key).host.parse().ok()?, name))).collect();
        Ok(Self { helpers, store: document.creds_store.filter(|name| !name.is_empty()), logins })
    }

    pub fn find(&self, registry: &Registry, repository: &Repository) -> Option<CredentialSource> {
        match self.helpers.get(registry).or(self.store.as_ref()).filter(|name| !name.is_empty()) {
            Some(name) => Some(helper(name, registry)),
            None => {
                let (_, credentials) =
                    self.logins.iter().find(|(scope, _)| scope.covers(registry, repository))?;
                Some(CredentialSource::Fixed(credentials.clone()))
            }
        }
    }
}

pub(super) fn helper(name: &str, registry: &Registry) -> CredentialSource {
    let server = if registry.is_docker_hub() { "https://index.docker.io/v1/" } else { registry.as_str() };
    CredentialSource::Helper { name: name.into(), server: server.into() }
}

impl Entry {
    fn credentials(self) -> Result<Option<Credentials>, ()> {
        let set = |field: Option<Secret>| field.filter(|secret| !secret.expose().is_empty());
        Ok(if let Some(token) = set(self.registrytoken) {
            Some(Credentials::RegistryToken(token))
        } else if let Some(token) = set(self.identitytoken) {
            Some(Credentials::IdentityToken(token))
        } else if let Some(auth) = set(self.auth) {
            Some(Credentials::from_basic(auth.expose()).ok_or(())?)
        } else {
            let password = self.password.unwrap_or_else(|| "".into());
            set(self.username).map(|username| Credentials::Password { username, password })
        })
    }
}

/// A key of `auths`: a host, in which `*` stands for one label, and an optional path.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Scope {
    host: String,
    path: String,
}

impl Scope {
    fn parse(key: &str) -> Self {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
        let (host, path) = key.split_once('/').unwrap_or((key, ""));
        let path = match path.split_once('/').unwrap_or((path, "")) {
            ("v1" | "v2", rest) => rest,
            _ => path,
        };
        let host =
            host.parse().map_or_else(|_| host.to_lowercase(), |registry: Registry| registry.to_string());
        Self { host, path: path.into() }
    }

    fn covers(&self, registry: &Registry, repository: &Repository) -> bool {
        let (wanted, labels) = (self.host.split('.'), registry.as_str().split('.'));
        let below = repository.as_str().strip_prefix(&self.path);
        wanted.clone().count() == labels.clone().count()
            && wanted
                .zip(labels)
                .all(|(wanted, label)| wanted == label || wanted == "*" && !label.contains(':'))
            && below.is_some_and(|rest| self.path.is_empty() || rest.is_empty() || rest.starts_with('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::Name;

    fn find(config: &str, name: &str) -> Option<CredentialSource> {
        let name: Name = name.parse().unwrap();
        DockerConfig::parse(config).unwrap().find(name.registry(), name.repository())
    }

    fn login(username: &str, password: &str) -> Option<CredentialSource> {
        Some(CredentialSource::Fixed(Credentials::Password {
            username: username.into(),
            password: password.into(),
        }))
    }

    #[test]
    fn the_most_specific_key_wins() {
        let config = r#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOnA6dw"},
            "*.corp.test": {"username": "any", "password": "1"},
            "a.corp.test": {"username": "host", "password": "2"},
            "https://a.corp.test/v2/team": {"username": "team", "password": "3"},
            "empty.test": {}
        }}"#;
        assert_eq!(find(config, "redis"), login("hub", "p:w"));
        assert_eq!(find(config, "b.corp.test/x"), login("any", "1"));
        assert_eq!(find(config, "a.corp.test/teams/x"), login("host", "2"));
        assert_eq!(find(config, "a.corp.test/team/x"), login("team", "3"));
        for name in ["a.corp.test:5000/x", "x.a.corp.test/x", "corp.test/x", "empty.test/x"] {
            assert_eq!(find(config, name), None, "{name}");
        }
    }

    #[test]
    fn a_helper_beats_the_store_which_beats_a_login() {
        let config = r#"{"auths": {"b.test": {"auth": "dTpw"}}, "credsStore": "pass", "credHelpers": {"a.test": "ecr"}}"#;
        let asked = |name: &str, server: &str| {
            Some(CredentialSource::Helper { name: name.into(), server: server.into() })
        };
        assert_eq!(find(config, "a.test/x"), asked("ecr", "a.test"));
        assert_eq!(find(config, "b.test/x"), asked("pass", "b.test"));
        assert_eq!(find(config, "redis"), asked("pass", "https://index.docker.io/v1/"));
    }

    #[test]
    fn a_dockercfg_is_read_and_errors_quote_no_secret() {
        assert_eq!(find(r#"{"a.test": {"auth": "dTpw"}}"#, "a.test/x"), login("u", "p"));
        for config in [r#"{"auths": "s3cret"}"#, r#"{"auths": {"a.test": {"auth": "s3cret"}}}"#] {
            assert!(!DockerConfig::parse(config).unwrap_err().contains("s3cret"));
        }
    }
}

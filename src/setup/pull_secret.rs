//! The `kubernetes.io/dockerconfigjson` Secret with which pods sign in.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::error::{Result, unfit};
use crate::config::{ProxyHost, Secret, SecretName, is_dns_label};
use crate::oci::Invalid;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesNamespace(String);

impl KubernetesNamespace {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for KubernetesNamespace {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        if text.len() > 63 || !is_dns_label(text) {
            let rule = "expected up to 63 lowercase letters and digits, joined by '-'";
            return Err(Invalid::new("namespace", text, rule));
        }
        Ok(Self(text.into()))
    }
}

#[derive(Debug)]
pub struct PullSecret(Secret);

impl PullSecret {
    pub fn new(host: &ProxyHost, username: &str, password: &Secret) -> Result<Self> {
        if username.is_empty() || username.contains(':') {
            return unfit("a user name cannot be empty or hold a colon");
        }
        if password.expose().is_empty() {
            return unfit("the password is empty");
        }
        let auth = STANDARD.encode(format!("{username}:{}", password.expose()));
        Ok(Self(STANDARD.encode(json!({"auths": {host.to_string(): {"auth": auth}}}).to_string()).into()))
    }

    /// The Secret's one value, in base64.
    pub fn value(&self) -> &Secret {
        &self.0
    }

    /// Without a namespace, it goes wherever it is applied.
    pub fn manifest(&self, name: &SecretName, namespace: Option<&KubernetesNamespace>) -> Secret {
        let namespace = namespace.map(|it| format!("\n  namespace: \"{}\"", it.0)).unwrap_or_default();
        let manifest = format!(
            "apiVersion: v1\nkind: Secret\nmetadata:\n  name: \"{name}\"{namespace}\n\
             type: kubernetes.io/dockerconfigjson\ndata:\n  .dockerconfigjson: {}",
            self.0.expose()
        );
        manifest.into()
    }
}

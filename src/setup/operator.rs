//! What an operator needs in order to name images at run time, as KOTS gives it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::config::SecretName;
use crate::oci::{ImageRef, Invalid};
use crate::rewrite::Naming;

/// Without a local registry, its three fields are empty.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct OperatorFacts {
    pub has_local_registry: bool,
    pub local_registry_host: String,
    pub local_registry_namespace: String,
    /// `host/namespace`, or the host alone.
    pub local_registry_address: String,
    /// Empty if there is none.
    pub image_pull_secret_name: String,
}

impl OperatorFacts {
    /// The local registry is where a name goes that no rule is written for.
    pub fn new(naming: Naming<'_>, pull_secret: Option<&SecretName>) -> Result<Self, Invalid> {
        let stranger: ImageRef = "registry.invalid/image".parse()?;
        let (host, namespace) = if naming.target(&stranger.name)?.registry() == stranger.name.registry() {
            (naming.via.map(ToString::to_string).unwrap_or_default(), String::new())
        } else {
            let local = naming.local_name(&stranger)?.name;
            (local.registry().to_string(), local.repository().split_namespace().0.into())
        };
        Ok(Self {
            has_local_registry: !host.is_empty(),
            local_registry_address: format!("{host}/{namespace}").trim_end_matches('/').into(),
            local_registry_host: host,
            local_registry_namespace: namespace,
            image_pull_secret_name: pull_secret.map(ToString::to_string).unwrap_or_default(),
        })
    }

    /// A container's `env:`, with `more` at its end.
    pub fn env<'a>(&'a self, more: impl Iterator<Item = (&'a str, &'a str)>) -> String {
        let own = [
            ("HAS_LOCAL_REGISTRY", if self.has_local_registry { "true" } else { "false" }),
            ("LOCAL_REGISTRY_HOST", &self.local_registry_host),
            ("LOCAL_REGISTRY_NAMESPACE", &self.local_registry_namespace),
            ("LOCAL_REGISTRY_ADDRESS", &self.local_registry_address),
            ("IMAGE_PULL_SECRET_NAME", &self.image_pull_secret_name),
        ];
        // Quoted, since Kubernetes reads a bare `true`, `no` or `1` as no string.
        let entry = |(name, value)| format!("\n  - name: {}\n    value: {}", json!(name), json!(value));
        format!("env:{}", own.into_iter().chain(more).map(entry).collect::<String>())
    }
}

/// `NAME=IMAGE`, or an image alone, which is named `RELATED_IMAGE_` and its last word.
#[derive(Clone, Debug)]
pub struct ImageVariable {
    pub name: String,
    /// As it was written.
    pub image: String,
}

impl FromStr for ImageVariable {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, image) = text.split_once('=').map_or((None, text), |(name, image)| (Some(name), image));
        let parsed: ImageRef = image.parse()?;
        let word = parsed.name.repository().split_namespace().1.to_uppercase().replace(['.', '-'], "_");
        let name = name.map_or_else(|| format!("RELATED_IMAGE_{word}"), String::from);
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if !name.chars().all(is_word) || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(Invalid::new(
                "variable",
                &name,
                "expected letters, digits and '_', not starting with a digit",
            ));
        }
        Ok(Self { name, image: image.into() })
    }
}

//! The `rewrite` and `admission` sections.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Glob, or_default};
use crate::oci::{Invalid, Registry, from_text};

pub const ADMISSION_PATH: &str = "/admission";

from_text!(FieldPath, ProxyHost, SecretName);

/// How images are found and named in Kubernetes objects.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RewriteSettings {
    /// This proxy's host as nodes reach it, to put before each name. Default: names are only mapped.
    pub via: Option<ProxyHost>,
    /// The Secret to add to the imagePullSecrets of each pod spec that is changed.
    pub pull_secret: Option<SecretName>,
    /// Further fields that hold an image.
    #[serde(deserialize_with = "or_default")]
    pub paths: Vec<ImagePath>,
    /// Globs of variables that hold an image, beside RELATED_IMAGE_*.
    #[serde(deserialize_with = "or_default")]
    pub variables: Vec<Glob>,
}

/// Serves the mutating admission webhook at /admission.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AdmissionSection {
    /// Default: rewrite.via.
    via: Option<ProxyHost>,
    /// Default: rewrite.pullSecret.
    pull_secret: Option<SecretName>,
}

impl AdmissionSection {
    pub(super) fn resolve(self, rewrite: &RewriteSettings) -> RewriteSettings {
        RewriteSettings { via: self.via, pull_secret: self.pull_secret, ..Default::default() }.over(rewrite)
    }
}

impl RewriteSettings {
    /// Takes what is not set here from `base`, and adds to its lists.
    pub fn over(self, base: &Self) -> Self {
        Self {
            via: self.via.or_else(|| base.via.clone()),
            pull_secret: self.pull_secret.or_else(|| base.pull_secret.clone()),
            paths: [&base.paths[..], &self.paths].concat(),
            variables: [&base.variables[..], &self.variables].concat(),
        }
    }

    pub fn is_image_variable(&self, name: &str) -> bool {
        name.starts_with("RELATED_IMAGE_") || Glob::any_matches(&self.variables, name)
    }
}

/// A host that runtimes recognise as one at the start of an image's name.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct ProxyHost(Registry);

impl ProxyHost {
    pub fn registry(&self) -> &Registry {
        &self.0
    }
}

impl FromStr for ProxyHost {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let registry: Registry = text.parse()?;
        if !Registry::looks_like_one(registry.as_str()) || registry.is_docker_hub() {
            let rule = "runtimes would pull from Docker Hub; expected the proxy's host, with a dot or a port";
            return Err(Invalid::new("proxy host", text, rule));
        }
        Ok(Self(registry))
    }
}

/// The name of a Kubernetes Secret.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct SecretName(String);

impl SecretName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SecretName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > 253 || !text.split('.').all(is_dns_label) {
            let rule = "expected up to 253 lowercase letters and digits, joined by '-' or '.'";
            return Err(Invalid::new("Secret name", text, rule));
        }
        Ok(Self(text.into()))
    }
}

/// Of any length.
pub fn is_dns_label(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_word) && text.ends_with(is_word) && text.chars().all(|c| is_word(c) || c == '-')
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImagePath {
    /// Default: every kind.
    #[serde(default)]
    pub kind: Option<String>,
    /// Such as spec.steps[].image, spec.*.image, **.container.image or metadata.annotations["a.b/c"].
    pub path: FieldPath,
}

/// The way from an object to some of its fields.
#[derive(Clone, Debug)]
pub struct FieldPath(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    /// `*` or `[]`: each value of a map, or each item of a list.
    Each,
    /// `**`: any number of levels, or none.
    AnyDepth,
}

impl FromStr for FieldPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let rule = r#"expected keys joined by dots, with [], *, ** or ["a.b"], such as spec.steps[].image"#;
        let (mut steps, mut rest) = (Vec::new(), text);
        while steps.is_empty() || !rest.is_empty() {
            let (step, after) = first_step(rest).ok_or_else(|| Invalid::new("path", text, rule))?;
            steps.push(step);
            rest = after;
        }
        if steps.last() == Some(&Step::AnyDepth) {
            return Err(Invalid::new("path", text, "it would take every value for an image"));
        }
        Ok(Self(steps))
    }
}

fn first_step(text: &str) -> Option<(Step, &str)> {
    if let Some(rest) = text.strip_prefix("[]").or_else(|| text.strip_prefix("[*]")) {
        return Some((Step::Each, rest));
    }
    if let Some(quoted) = text.strip_prefix("[\"") {
        return quoted.split_once("\"]").map(|(key, rest)| (Step::Key(key.into()), rest));
    }
    let text = text.strip_prefix('.').unwrap_or(text);
    let (word, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    // A slash is how kustomize separates keys, and such a path would silently match nothing.
    let is_key = !word.is_empty() && !word.contains(['*', ']', '/', '$', ' ']);
    match word {
        "*" => Some((Step::Each, rest)),
        "**" => Some((Step::AnyDepth, rest)),
        _ => is_key.then(|| (Step::Key(word.into()), rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_step_by_step() {
        let key = |key: &str| Step::Key(key.into());
        let FieldPath(steps) = r#"**.a[].*[*]["b.c/d"].e"#.parse().unwrap();
        let each = || Step::Each;
        assert_eq!(steps, [Step::AnyDepth, key("a"), each(), each(), each(), key("b.c/d"), key("e")]);
        for text in ["", ".", "a..b", "a.", "a[0]", "a[\"b", "a*", "spec/image", "$.a", "a.**"] {
            assert!(text.parse::<FieldPath>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_proxy_host_must_read_as_a_host() {
        for text in ["hub", "docker.io", "https://hub.test", "hub.test/x", ""] {
            assert!(text.parse::<ProxyHost>().is_err(), "{text}");
        }
    }
}

//! One entry of `registryConfig`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use regex::Regex;
use schemars::JsonSchema;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::oci::{Invalid, Name, Registry, Repository, from_text};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// The registry whose names this rule maps.
    pub from: Registry,
    /// The registry to send them to, optionally with a path to put before each name.
    pub to: Destination,
    /// Replaces a namespace that `namespaceMapping` does not list.
    #[serde(default, alias = "registryDefaultNamespace", deserialize_with = "unless_empty")]
    pub default_namespace: Option<Namespace>,
    /// Replacements for whole namespaces. Either side may be empty.
    #[serde(default, alias = "namespaces", deserialize_with = "map_or_pairs")]
    pub namespace_mapping: BTreeMap<Namespace, Namespace>,
    /// Limits the rule to repositories that this regular expression matches in full.
    #[serde(default, rename = "match")]
    pub pattern: Option<Pattern>,
    /// The new repository, in which `$1` or `${name}` is a capture of `match`.
    #[serde(default)]
    pub replace: Option<String>,
}

impl Rule {
    /// `None` if the rule is not for this name.
    pub fn apply(&self, source: &Name) -> Option<Result<Name, Invalid>> {
        if self.from != *source.registry() {
            return None;
        }
        if let Some(Pattern { anchored, .. }) = &self.pattern {
            let captures = anchored.captures(source.repository().as_str())?;
            if let Some(template) = &self.replace {
                let mut repository = String::new();
                captures.expand(template, &mut repository);
                return Some(self.to.name(&[&repository]));
            }
        }
        let (namespace, last) = source.repository().split_namespace();
        let replacement = self.namespace_mapping.get(namespace).or(self.default_namespace.as_ref());
        Some(self.to.name(&[replacement.map_or(namespace, Namespace::as_str), last]))
    }

    pub fn validate(&self) -> Result<(), String> {
        let Some(template) = &self.replace else { return Ok(()) };
        let fault = |fault: &str| Err(format!("the rule for {} {fault}", self.from));
        let Some(Pattern { anchored, .. }) = &self.pattern else {
            return fault("has `replace` but no `match`");
        };
        if self.default_namespace.is_some() || !self.namespace_mapping.is_empty() {
            return fault("has `replace`, so its namespace keys would have no effect");
        }
        // The regex crate expands an unknown capture to nothing, which would merge distinct names.
        for after_dollar in template.split('$').skip(1) {
            let mut words =
                after_dollar.trim_start_matches('{').split(|c: char| !c.is_alphanumeric() && c != '_');
            let capture = words.next().unwrap_or_default();
            let is_numbered = capture.parse().is_ok_and(|number: usize| number < anchored.captures_len());
            if !is_numbered && !anchored.capture_names().any(|name| name == Some(capture)) {
                return fault(&format!(
                    "uses ${capture}, which `match` does not capture; write ${{1}} before text"
                ));
            }
        }
        Ok(())
    }
}

/// A registry and an optional path within it.
#[derive(Clone, Debug)]
pub struct Destination {
    pub registry: Registry,
    pub prefix: Namespace,
}

impl Destination {
    /// Joins `parts` under this destination; an empty one is dropped with its slash.
    pub fn name(&self, parts: &[&str]) -> Result<Name, Invalid> {
        let parts = [self.prefix.as_str()].into_iter().chain(parts.iter().copied());
        let repository = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        Ok(Name::new(self.registry.clone(), repository.parse()?))
    }
}

impl From<Registry> for Destination {
    fn from(registry: Registry) -> Self {
        Self { registry, prefix: Namespace::default() }
    }
}

impl FromStr for Destination {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (registry, prefix) = text.split_once('/').filter(|_| !text.contains("://")).unwrap_or((text, ""));
        Ok(Self { registry: registry.parse()?, prefix: prefix.parse()? })
    }
}

/// The part of a repository before its last slash; possibly empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namespace(String);

impl Namespace {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Namespace {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl FromStr for Namespace {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.is_empty() {
            text.parse::<Repository>()?;
        }
        Ok(Self(text.into()))
    }
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    anchored: Regex,
}

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        Regex::new(text)?; // Alone first, so that it cannot close the group below.
        Ok(Self { text: text.into(), anchored: Regex::new(&format!("^(?:{text})$"))? })
    }
}

from_text!(Destination, Namespace, Pattern);

/// Helm charts write `""` for a value that is not set.
pub fn unless_empty<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let text = Option::<String>::deserialize(input)?.filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

/// Reads `{a: b}` and `[{from: a, to: b}]` alike.
fn map_or_pairs<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<Namespace, Namespace>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Pair {
        from: Namespace,
        to: Namespace,
    }

    struct Either;

    impl<'de> Visitor<'de> for Either {
        type Value = BTreeMap<Namespace, Namespace>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a map of namespaces, or a list of {from, to}")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(BTreeMap::new())
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut pairs: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            while let Some(Pair { from, to }) = pairs.next_element()? {
                map.entry(from).or_insert(to);
            }
            Ok(map)
        }
    }

    input.deserialize_any(Either)
}

/// A list whose entries are all commented out is empty.
pub fn unless_null<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Rule>, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

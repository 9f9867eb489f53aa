//! The `registries` rules, which turn a source name into a target name.
//!
//! A name can be mapped twice, once in a workload and once when it is pulled, so rules that would
//! change their own results are refused.

mod idempotence;
mod rule;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::oci::{Invalid, Name, Registry};
use rule::{Destination, Namespace, Rule};

/// Rules that are known to be idempotent.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Rules")]
pub struct Mapping(Rules);

/// Maps the names that clients ask for to the names that are fetched.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rules {
    /// Replaces the registry of a name that no rule matches.
    #[serde(deserialize_with = "rule::unless_empty")]
    default_registry: Option<Destination>,
    /// Replaces the namespace of a name that no rule matches.
    #[serde(deserialize_with = "rule::unless_empty")]
    default_namespace: Option<Namespace>,
    /// The first rule that matches decides.
    #[serde(alias = "registriyConfig", deserialize_with = "rule::unless_null")]
    registry_config: Vec<Rule>,
    #[serde(skip)]
    hosted: Vec<Registry>,
}

/// Why a name maps as it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Reason {
    #[display("rule {} of registryConfig", _0 + 1)]
    Rule(usize),
    #[display("no rule matches, so the global defaults apply")]
    Defaults,
    #[display("the registry is a rule's target, which the global defaults skip")]
    AlreadyMapped,
    #[display("the registry is hosted, which the global defaults skip")]
    Hosted,
    #[display("no rule matches")]
    NoRule,
}

impl Mapping {
    /// Fails if a rule builds an illegal name, such as one that is too long.
    pub fn map(&self, source: &Name) -> Result<(Name, Reason), Invalid> {
        self.0.map(source)
    }

    /// With the registries that the global defaults must leave alone.
    pub fn sparing(self, hosted: Vec<Registry>) -> Self {
        Self(Rules { hosted, ..self.0 })
    }

    /// The registries that names are sent to.
    pub fn targets(&self) -> impl Iterator<Item = &Registry> {
        let by_rule = self.0.registry_config.iter().map(|rule| &rule.to);
        by_rule.chain(&self.0.default_registry).map(|to| &to.registry)
    }

    /// The registries that rules are written for.
    pub fn sources(&self) -> impl Iterator<Item = &Registry> {
        self.0.registry_config.iter().map(|rule| &rule.from)
    }

    /// A name in each namespace of `registry` that is mapped unlike the others. `None` if a regular
    /// expression could single out any name.
    pub fn exceptions(&self, registry: &Registry) -> Option<Vec<Name>> {
        let rules = self.0.registry_config.iter().filter(|rule| rule.from == *registry);
        let namespaces = rules.clone().flat_map(|rule| rule.namespace_mapping.keys());
        let names =
            namespaces.flat_map(|it| Destination::from(registry.clone()).name(&[it.as_str(), "0name0"]));
        rules.clone().all(|rule| rule.pattern.is_none()).then(|| names.collect())
    }

    /// Whether some rule is written for `registry`.
    pub fn has_rule_for(&self, registry: &Registry) -> bool {
        self.sources().any(|source| source == registry)
    }
}

impl Rules {
    fn map(&self, source: &Name) -> Result<(Name, Reason), Invalid> {
        for (index, rule) in self.registry_config.iter().enumerate() {
            if let Some(target) = rule.apply(source) {
                return Ok((target?, Reason::Rule(index)));
            }
        }
        if self.default_registry.is_none() && self.default_namespace.is_none() {
            return Ok((source.clone(), Reason::NoRule));
        }
        if self.registry_config.iter().any(|rule| rule.to.registry == *source.registry()) {
            return Ok((source.clone(), Reason::AlreadyMapped));
        }
        if self.hosted.contains(source.registry()) {
            return Ok((source.clone(), Reason::Hosted));
        }
        let (namespace, last) = source.repository().split_namespace();
        let namespace = self.default_namespace.as_ref().map_or(namespace, Namespace::as_str);
        let to = self.default_registry.clone().unwrap_or_else(|| source.registry().clone().into());
        Ok((to.name(&[namespace, last])?, Reason::Defaults))
    }
}

impl TryFrom<Rules> for Mapping {
    type Error = String;

    fn try_from(rules: Rules) -> Result<Self, String> {
        rules.registry_config.iter().try_for_each(Rule::validate)?;
        idempotence::check(&rules)?;
        Ok(Self(rules))
    }
}

#[cfg(test)]
mod tests;

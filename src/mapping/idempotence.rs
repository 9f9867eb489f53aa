//! Proves that mapping a name a second time changes nothing.

use std::collections::BTreeSet;

use super::Rules;
use super::rule::{Destination, Namespace, Rule};

pub fn check(rules: &Rules) -> Result<(), String> {
    check_patterns(rules)?;
    check_samples(rules)
}

/// Without regular expressions, a result depends only on which of the registries and namespaces in the
/// rules a name has. So those, and one stranger of each kind, stand for all names.
fn check_samples(rules: &Rules) -> Result<(), String> {
    let listed = rules.registry_config.iter().flat_map(|rule| rule.namespace_mapping.keys());
    let namespaces: BTreeSet<&str> = listed.map(Namespace::as_str).chain(["", "any-namespace"]).collect();
    let registries = rules.registry_config.iter().map(|rule| rule.from.clone());
    for registry in registries.chain("any-registry.test".parse()).map(Destination::from) {
        for namespace in &namespaces {
            let Ok(source) = registry.name(&[namespace, "app"]) else { continue };
            let (once, _) =
                rules.map(&source).map_err(|invalid| format!("{source} cannot be mapped: {invalid}"))?;
            if let Ok((twice, reason)) = rules.map(&once)
                && twice != once
            {
                return Err(format!(
                    "the rules must leave their own results alone, but {source} becomes {once}, and that \
                     becomes {twice} ({reason})"
                ));
            }
        }
    }
    Ok(())
}

/// Captures can be anything, so where a regular expression takes part, results must start differently
/// from every name that a rule for their registry can match.
fn check_patterns(rules: &Rules) -> Result<(), String> {
    let by_rule =
        rules.registry_config.iter().map(|rule| (&rule.to, result_starts(rule), rule.pattern.is_some()));
    let by_default = rules
        .default_registry
        .iter()
        .map(|to| (to, vec![rules.default_namespace.as_ref().map(directory).unwrap_or_default()], false));
    for (to, starts, has_pattern) in by_rule.chain(by_default) {
        for (index, next) in rules.registry_config.iter().enumerate() {
            if next.from != to.registry || !has_pattern && next.pattern.is_none() {
                continue;
            }
            let matched = match_start(next);
            let overlaps = |start: String| start.starts_with(matched) || matched.starts_with(&start);
            if starts.iter().map(|start| directory(&to.prefix) + start).any(overlaps) {
                return Err(format!(
                    "the rules must leave their own results alone, but rule {} could match names that were \
                     already mapped to {}; start its `match` with text that no result starts with",
                    index + 1,
                    to.registry,
                ));
            }
        }
    }
    Ok(())
}

fn directory(namespace: &Namespace) -> String {
    match namespace.as_str() {
        "" => String::new(),
        namespace => format!("{namespace}/"),
    }
}

/// Every result of `rule` starts with one of these.
fn result_starts(rule: &Rule) -> Vec<String> {
    if let Some(template) = &rule.replace {
        return template.split('$').take(1).map(String::from).collect();
    }
    let unlisted = rule.default_namespace.as_ref().map_or_else(|| match_start(rule).into(), directory);
    rule.namespace_mapping.values().map(directory).chain([unlisted]).collect()
}

/// Every repository that `rule` matches starts with this.
fn match_start(rule: &Rule) -> &str {
    let Some(pattern) = rule.pattern.as_ref().filter(|pattern| !pattern.text.contains('|')) else {
        return "";
    };
    let text = pattern.text.trim_start_matches('^');
    let literal =
        text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"/_-".contains(byte)).count();
    let last_is_optional = text[literal..].starts_with(['?', '*', '{']);
    &text[..literal.saturating_sub(last_is_optional.into())]
}

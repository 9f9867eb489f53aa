//! A policy's filters, which go by names, and its criteria, which go by content.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::values::Glob;
use crate::oci::{Name, PublicKey, Registry, Severity, VersionRange};

const ALTERNATIVE_LIMIT: usize = 256;

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
enum FilterType {
    Repository,
    Tag,
    Semver,
    Newest,
    Signature,
    Label,
    Vulnerability,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Filter")]
pub struct WrittenFilter {
    #[serde(rename = "type")]
    kind: FilterType,
    value: Value,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "WrittenFilter", into = "WrittenFilter")]
pub struct Filter {
    written: WrittenFilter,
    pub test: Test,
}

#[derive(Clone, Debug)]
pub enum Test {
    Repository(RepositoryGlob),
    Tag(Glob),
    Semver(VersionRange),
    Newest(NonZeroUsize),
    /// One key is enough.
    Signature(Vec<PublicKey>),
    /// Each `name` or `name=value` is needed.
    Label(Vec<String>),
    /// The highest that passes.
    Vulnerability(Severity),
}

#[derive(Clone, Debug)]
pub struct RepositoryGlob {
    pub glob: Glob,
    /// With its braces multiplied out, since names with no wildcard need no catalog.
    pub alternatives: Vec<String>,
}

impl RepositoryGlob {
    pub fn is_literal(text: &str) -> bool {
        !text.contains(['*', '?', '[', '\\'])
    }

    /// Why a part of it can match no full name.
    pub(super) fn fault(&self) -> Option<String> {
        let is_namespace = |first: &str| Self::is_literal(first) && !Registry::looks_like_one(first);
        self.alternatives.iter().find_map(|text| match text.parse::<Name>() {
            _ if text.split('/').next().is_some_and(is_namespace) => {
                Some(format!("{text:?} needs its registry, as in docker.io/library/redis"))
            }
            Ok(name) if name.to_string() != *text => Some(format!("{text:?} is written {name}")),
            Err(cause) if Self::is_literal(text) => Some(format!("{text:?} is not a repository: {cause}")),
            _ => None,
        })
    }
}

/// `a{b,c}` is `ab` and `ac`. The innermost braces go first.
fn alternatives(pattern: &str) -> Result<Vec<String>, String> {
    let (mut done, mut open) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(text) = open.pop() {
        match text.split_once('}').and_then(|(head, after)| Some((head.rsplit_once('{')?, after))) {
            Some(((before, choices), after)) => {
                open.extend(choices.split(',').map(|it| format!("{before}{it}{after}")))
            }
            None => done.push(text),
        }
        if done.len() + open.len() > ALTERNATIVE_LIMIT {
            return Err(format!("it has more than {ALTERNATIVE_LIMIT} alternatives"));
        }
    }
    done.sort();
    done.dedup();
    Ok(done)
}

impl WrittenFilter {
    fn test(&self) -> Result<Test, String> {
        let text = || {
            self.value
                .as_str()
                .filter(|text| text.len() <= 4096)
                .ok_or("expected a string of up to 4,096 bytes")
        };
        let pattern = || text().map(|text| if text.is_empty() { "**" } else { text });
        let glob = || pattern()?.parse::<Glob>();
        let texts = || match &self.value {
            Value::Array(all) => all.iter().map(Value::as_str).collect(),
            one => one.as_str().map(|one| vec![one]),
        };
        let number = || self.value.as_u64().or_else(|| self.value.as_str()?.parse().ok());
        Ok(match self.kind {
            FilterType::Repository => {
                Test::Repository(RepositoryGlob { glob: glob()?, alternatives: alternatives(pattern()?)? })
            }
            FilterType::Tag => Test::Tag(glob()?),
            FilterType::Semver => Test::Semver(text()?.parse()?),
            FilterType::Newest => {
                let count = number().and_then(|count| NonZeroUsize::new(count.try_into().ok()?));
                Test::Newest(count.ok_or("expected a number of 1 or more")?)
            }
            FilterType::Signature => {
                Test::Signature(PublicKey::all_in(&texts().unwrap_or_default().join("\n"))?)
            }
            FilterType::Label => {
                // Harbor's pages put a list in braces.
                let labels = texts()
                    .ok_or("expected labels")?
                    .into_iter()
                    .flat_map(|it| it.trim_matches(['{', '}']).split(','));
                Test::Label(
                    labels.map(str::trim).filter(|label| !label.is_empty()).map(String::from).collect(),
                )
            }
            FilterType::Vulnerability => Test::Vulnerability(match number() {
                Some(threshold) => {
                    Severity::below(threshold).ok_or("expected Harbor's threshold, from 1 to 6")?
                }
                None => text()?.parse()?,
            }),
        })
    }
}

impl TryFrom<WrittenFilter> for Filter {
    type Error = String;

    fn try_from(written: WrittenFilter) -> Result<Self, String> {
        let test = written.test().map_err(|cause| format!("the {} filter is bad: {cause}", written.kind))?;
        Ok(Self { written, test })
    }
}

impl From<Filter> for WrittenFilter {
    fn from(filter: Filter) -> Self {
        filter.written
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_mean_what_harbors_do() {
        for (pattern, matches, misses) in [
            ("*", "api", "web/ui"),
            ("web/**", "web/ui/x", "web"),
            ("**/ui", "ui", "web/gui"),
            ("web/**/ui", "web/ui", "web/x"),
            ("web**", "webapp", "web/ui"),
            ("{api,web/{a,[^b]}}", "web/c", "web/b"),
        ] {
            let glob: Glob = pattern.parse().unwrap();
            assert!(glob.matches(matches) && !glob.matches(misses), "{pattern}");
        }
    }

    #[test]
    fn the_largest_globs_compile() {
        for pattern in ["{a,*".repeat(32) + &"}".repeat(32), "*?".repeat(2048), "**/a".repeat(1024)] {
            assert!(!pattern.parse::<Glob>().unwrap().matches("b/c"));
        }
    }

    #[test]
    fn braces_are_multiplied_out_within_a_limit() {
        assert_eq!(alternatives("r/{a,b/{c,d}}").unwrap(), ["r/a", "r/b/c", "r/b/d"]);
        assert!(alternatives(&"{a,b}".repeat(40)).is_err());
    }
}

//! Tags as versions.

use std::str::FromStr;

use semver::{Version, VersionReq};

use super::Tag;

impl Tag {
    /// `v1.25` is 1.25.0, `1.25-alpine` is a prerelease of it, and Helm's `_` stands for `+`.
    pub fn version(&self) -> Option<Version> {
        let text = self.as_str().strip_prefix(['v', 'V']).unwrap_or(self.as_str()).replacen('_', "+", 1);
        let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let numbers: Vec<u64> =
            numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [major, minor, patch] = [0, 1, 2].map(|place| numbers.get(place).copied().unwrap_or(0));
        Version::parse(&format!("{major}.{minor}.{patch}{rest}")).ok().filter(|_| numbers.len() <= 3)
    }

    /// Tag lists have no dates, so this goes by names: versions are the newest, and other tags are in the
    /// order that people would give them, with `build-10` after `build-9`.
    pub fn newness(&self) -> impl Ord + use<> {
        let runs = self.as_str().as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let natural: Vec<_> = runs
            .map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
            .collect();
        (self.version(), natural)
    }

    /// Whether it is one of those under which cosign and others attach things to a digest.
    pub fn is_attachment(&self) -> bool {
        let hex = self.as_str().strip_prefix("sha256-").and_then(|rest| rest.split('.').next());
        hex.is_some_and(|hex| hex.len() == 64)
    }
}

/// As npm and Helm write them: `>=1.2 <2 || 3.x`.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{text}")]
pub struct VersionRange {
    text: String,
    alternatives: Vec<VersionReq>,
}

impl VersionRange {
    pub fn contains(&self, tag: &Tag) -> bool {
        tag.version().is_some_and(|version| self.alternatives.iter().any(|range| range.matches(&version)))
    }
}

impl FromStr for VersionRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let alternatives = text
            .split("||")
            .map(|part| VersionReq::parse(&in_cargos_dialect(part)))
            .collect::<Result<_, _>>();
        Ok(Self {
            text: text.into(),
            alternatives: alternatives.map_err(|cause| format!("{text:?} is not a range: {cause}"))?,
        })
    }
}

/// Cargo wants commas, takes no `v`, and reads a bare version as a caret.
fn in_cargos_dialect(range: &str) -> String {
    let range =
        range.split_once(" - ").map_or_else(|| range.into(), |(low, high)| format!(">={low} <={high}"));
    let (mut comparators, mut operator) = (Vec::new(), String::new());
    for word in range.split([' ', ',']) {
        let version = word.trim_start_matches(['<', '>', '=', '~', '^']);
        operator.push_str(&word[..word.len() - version.len()]);
        if !version.is_empty() {
            let is_wildcard = version.ends_with(['*', 'x', 'X']) && !version.contains('-');
            let implied = if operator.is_empty() && !is_wildcard { "=" } else { "" };
            comparators.push(format!(
                "{implied}{}{}",
                std::mem::take(&mut operator),
                version.trim_start_matches('v')
            ));
        }
    }
    comparators.extend(Some(operator).filter(|dangling| !dangling.is_empty()));
    comparators.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(text: &str) -> impl Iterator<Item = Tag> {
        text.split(' ').map(|tag| tag.parse().unwrap())
    }

    #[test]
    fn ranges_are_read_as_people_write_them() {
        for (range, inside, outside) in [
            (">= v1.2 <2", "1.2 v1.25.3 1.9.0_build.5", "1.1.9 2 1.3-alpine latest 1.2.3.4"),
            ("1.2.3", "1.2.3", "1.2.4"),
            ("1.x || ~3.1", "1.7 3.1.9", "2.0 3.2"),
            ("1.2 - 1.4", "1.2.0 1.4.9", "1.5"),
            (">=2.0.0-0", "2.0.0-rc.1 2024.01.05", "1.0"),
            ("*", "7", "latest"),
        ] {
            let range: VersionRange = range.parse().unwrap();
            assert!(
                tags(inside).all(|tag| range.contains(&tag))
                    && !tags(outside).any(|tag| range.contains(&tag)),
                "{range}"
            );
        }
        ["", ">=", "1 <", "one", "1 ||"]
            .iter()
            .for_each(|text| assert!(text.parse::<VersionRange>().is_err(), "{text}"));
    }

    #[test]
    fn versions_are_newer_than_other_tags() {
        assert!(
            tags("build-9 build-10 latest v1.9 1.10.0-rc.1 v1.10 1.10.1")
                .is_sorted_by_key(|tag| tag.newness())
        );
    }
}

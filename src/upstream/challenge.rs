//! `WWW-Authenticate`, read as leniently as registries write it.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Challenge {
    Basic,
    Bearer(Realm),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Realm {
    pub url: String,
    pub service: Option<String>,
    pub scopes: BTreeSet<String>,
}

impl Challenge {
    /// The best challenge on offer.
    pub fn parse<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut found = Vec::new();
        for line in lines {
            let mut scheme = String::new();
            for (key, value) in items(line) {
                match (value, found.last_mut()) {
                    (None, _) if key == "basic" => found.push(Self::Basic),
                    (None, _) if key == "bearer" => found.push(Self::Bearer(Realm::default())),
                    (None, _) => {}
                    (Some(value), Some(Self::Bearer(realm))) if scheme == "bearer" => {
                        realm.set(&key, value);
                        continue;
                    }
                    (Some(_), _) => continue,
                }
                // What follows a comma inside a bare scope is not a scheme.
                if !matches!(key.as_str(), "pull" | "push") {
                    scheme = key;
                }
            }
        }
        let bearer = found.iter().find(|it| matches!(it, Self::Bearer(realm) if !realm.url.is_empty()));
        bearer.or_else(|| found.iter().find(|it| **it == Self::Basic)).cloned()
    }

    /// What holds for the registry's other repositories too.
    pub fn in_general(mut self) -> Self {
        if let Self::Bearer(realm) = &mut self {
            realm.scopes.retain(|scope| !scope.starts_with("repository:") && !scope.starts_with("registry:"));
        }
        self
    }

    pub fn for_repository(mut self, repository: &str) -> Self {
        if let Self::Bearer(realm) = &mut self {
            realm.scopes.insert(format!("repository:{repository}:pull"));
        }
        self
    }
}

impl Realm {
    fn set(&mut self, key: &str, value: String) {
        match key {
            "realm" => self.url = value,
            "service" => self.service = Some(value),
            "scope" => self.scopes.extend(value.split_whitespace().take(8).map(String::from)),
            _ => {}
        }
    }
}

/// Each scheme, and each parameter with its value. Schemes and keys are in lowercase.
fn items(line: &str) -> impl Iterator<Item = (String, Option<String>)> {
    let is_gap = |c: char| c == ',' || c.is_whitespace();
    let mut rest = line;
    std::iter::from_fn(move || {
        rest = Some(rest.trim_start_matches(is_gap)).filter(|rest| !rest.is_empty())?;
        let (key, after) = rest.split_at(rest.find(|c| is_gap(c) || c == '=').unwrap_or(rest.len()));
        let value;
        (value, rest) = match after.trim_start().strip_prefix('=').map(str::trim_start) {
            None => (None, after),
            Some(text) => match text.strip_prefix('"') {
                Some(quoted) => unquote(quoted),
                None => {
                    let (bare, after) = text.split_at(text.find(is_gap).unwrap_or(text.len()));
                    (Some(bare.into()), after)
                }
            },
        };
        Some((key.to_lowercase(), value))
    })
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str) -> (Option<String>, &str) {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next().filter(|&c| c != '"') {
        value.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    (Some(value), characters.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bearer(url: &str, service: Option<&str>, scopes: &[&str]) -> Option<Challenge> {
        let scopes = scopes.iter().map(|&scope| scope.into()).collect();
        Some(Challenge::Bearer(Realm { url: url.into(), service: service.map(String::from), scopes }))
    }

    #[test]
    fn the_best_challenge_is_found_however_it_is_written() {
        for (line, expected) in [
            (
                r#"Bearer realm="r",service="s",scope="a:pull,push b""#,
                bearer("r", Some("s"), &["a:pull,push", "b"]),
            ),
            (
                "bEARER Realm = http://r/?a=b, scope=a:pull,push,SERVICE=s",
                bearer("http://r/?a=b", Some("s"), &["a:pull"]),
            ),
            (r#"Basic realm="x", Bearer realm="r", Digest realm="y""#, bearer("r", None, &[])),
            (r#"Negotiate abc==, Bearer error="x", Basic realm="Bearer realm=r""#, Some(Challenge::Basic)),
            ("Negotiate", None),
        ] {
            assert_eq!(Challenge::parse([line].into_iter()), expected, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_survives_whatever_follows_it(service in ".*", junk in r#"[a-z=,"\\ é]*"#) {
            let quoted = service.replace('\\', r"\\").replace('"', r#"\""#);
            let line = format!(r#"Bearer realm="r",service="{quoted}", Other {junk}"#);
            prop_assert_eq!(Challenge::parse([line.as_str()].into_iter()), bearer("r", Some(&service), &[]));
        }
    }

    #[test]
    fn fuzzed_lines_give_no_challenge_without_a_realm() {
        let samples = [
            r#"Bearer realm="https://a.test/t",service="s\"",scope="a:pull b""#,
            "Basic a=b, bearer realm = r",
        ];
        crate::fuzz::fuzz(&samples, |text| {
            if let Some(Challenge::Bearer(realm)) = Challenge::parse(text.lines()) {
                assert!(!realm.url.is_empty() && realm.url.len() < text.len());
            }
        });
    }
}

//! Where an image lives: a registry, a repository in it, and the two together.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::sync::Arc;

use super::Invalid;

const DOCKER_HUB: &str = "docker.io";
const LENGTH_LIMIT: usize = 255;

/// `host[:port]`, in lowercase and with Docker Hub's spellings made one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub struct Registry(Arc<str>);

impl Registry {
    pub fn docker_hub() -> Self {
        Self(DOCKER_HUB.into())
    }

    pub fn is_docker_hub(&self) -> bool {
        &*self.0 == DOCKER_HUB
    }

    /// Whether the first component of a name is a registry rather than a namespace.
    pub fn looks_like_one(component: &str) -> bool {
        component == "localhost"
            || component.bytes().any(|b| b == b'.' || b == b':' || b.is_ascii_uppercase())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The spelling that is legal inside a repository name: `host_5000` for `host:5000`.
    pub fn as_path_component(&self) -> String {
        self.0.replace(':', "_")
    }

    pub fn from_path_component(component: &str) -> Result<Self, Invalid> {
        match component.rsplit_once('_') {
            Some((host, port)) => format!("{host}:{port}").parse(),
            None => component.parse(),
        }
    }
}

impl FromStr for Registry {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_port = |port: &str| port.bytes().all(|b| b.is_ascii_digit()) && port.parse::<u16>().is_ok();
        let is_label = |label: &str| {
            !label.is_empty()
                && !label.starts_with('-')
                && !label.ends_with('-')
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        let host = text.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(text, |(host, _)| host);
        let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => host.split('.').all(is_label),
        };
        if !is_host || text.len() > LENGTH_LIMIT {
            return Err(Invalid::new("registry", text, "expected host or host:port, with no scheme or path"));
        }
        Ok(match text.to_ascii_lowercase().as_str() {
            "index.docker.io" | "registry-1.docker.io" | "registry.hub.docker.com" => Self::docker_hub(),
            lowercase => Self(lowercase.into()),
        })
    }
}

/// A repository's path within its registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub struct Repository(Arc<str>);

impl Repository {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Everything before the last slash, possibly nothing, and everything after it.
    pub fn split_namespace(&self) -> (&str, &str) {
        self.0.rsplit_once('/').unwrap_or(("", &self.0))
    }
}

impl FromStr for Repository {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > LENGTH_LIMIT {
            return Err(Invalid::new("repository name", text, "the limit is 255 characters"));
        }
        let is_word = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        let is_separator =
            |run: &[u8]| matches!(run, b"/" | b"." | b"_" | b"__") || run.iter().all(|&byte| byte == b'-');
        let bytes = text.as_bytes();
        let ends_are_words = bytes.first().is_some_and(is_word) && bytes.last().is_some_and(is_word);
        if !ends_are_words || !bytes.split(is_word).all(is_separator) {
            let rule = "expected lowercase letters and digits, joined by '/', '.', '_', '__' or dashes";
            return Err(Invalid::new("repository name", text, rule));
        }
        Ok(Self(text.into()))
    }
}

/// A fully qualified repository, such as `docker.io/library/redis`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    registry: Registry,
    repository: Repository,
}

impl Name {
    pub fn new(registry: Registry, mut repository: Repository) -> Self {
        if registry.is_docker_hub() && !repository.0.contains('/') {
            repository = Repository(["library/", &repository.0].concat().into());
        }
        Self { registry, repository }
    }

    /// Reads back a printed name. Its first component is the registry, even if it has no dot.
    pub fn from_qualified(text: &str) -> Result<Self, Invalid> {
        let (host, path) = text.split_once('/').unwrap_or(("", text));
        Ok(Self::new(host.parse()?, path.parse()?))
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn repository(&self) -> &Repository {
        &self.repository
    }
}

/// Reads a name as Docker does: one that starts with no host is on Docker Hub.
impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = match text.split_once('/') {
            Some((host, path)) if Registry::looks_like_one(host) => Self::new(host.parse()?, path.parse()?),
            _ => Self::new(Registry::docker_hub(), text.parse()?),
        };
        // In lowercase, `Host/app` would name a repository on Docker Hub.
        if !Registry::looks_like_one(name.registry.as_str()) {
            return Err(Invalid::new("name", text, "expected lowercase, or a host with a dot or a port"));
        }
        // `library/` counts towards the limit.
        name.repository.as_str().parse::<Repository>()?;
        Ok(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn docker_hub_has_one_spelling() {
        for text in ["redis", "library/redis", "docker.io/redis", "Index.Docker.io/library/redis"] {
            assert_eq!(text.parse::<Name>().unwrap().to_string(), "docker.io/library/redis");
        }
        assert_eq!("quay.io/redis".parse::<Name>().unwrap().to_string(), "quay.io/redis");
    }

    #[test]
    fn a_name_that_would_not_read_back_is_refused() {
        for text in ["Team/app", &"x".repeat(248)] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_registry_is_only_a_host_and_a_port() {
        for text in ["localhost", "a-b.test:5000", "127.0.0.1:1", "[::1]", "[::1]:5000"] {
            assert_eq!(text.parse::<Registry>().unwrap().as_str(), text);
        }
        for text in
            ["", "a..b", "a/b", "u@a.test", "a.test:", "a.test:+1", "a.test:99999", "https://a", "[x]"]
        {
            assert!(text.parse::<Registry>().is_err(), "{text}");
        }
        assert_eq!(Registry::from_path_component("a.test_5000").unwrap().as_str(), "a.test:5000");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn repositories_follow_the_specifications_grammar(text in "[a1a1._/A-]{0,9}") {
            static GRAMMAR: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
                let component = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*";
                regex::Regex::new(&format!("^{component}(/{component})*$")).unwrap()
            });
            prop_assert_eq!(text.parse::<Repository>().is_ok(), GRAMMAR.is_match(&text));
        }

        #[test]
        fn a_printed_name_parses_to_itself(text in "([a-z]{1,3}(\\.io)?(:50)?/)?[a-z]{1,3}(/[a-z]{1,3}){0,2}") {
            let name: Name = text.parse().unwrap();
            prop_assert_eq!(name.to_string().parse(), Ok(name));
        }
    }
}

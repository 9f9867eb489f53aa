//! The name by which a workload should ask for an image.

use crate::config::ProxyHost;
use crate::mapping::Mapping;
use crate::oci::{ImageRef, Invalid, Name, Registry};

/// The `registries` rules, and then the way through the proxy if there is one.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub mapping: &'a Mapping,
    pub via: Option<&'a ProxyHost>,
}

impl Naming<'_> {
    /// Keeps the tag and the digest. Naming a result again changes nothing.
    pub fn local_name(&self, image: &ImageRef) -> Result<ImageRef, Invalid> {
        let target = self.target(&image.name)?;
        let text = match self.via {
            Some(via) if !self.is_on_proxy(&target) => {
                format!("{via}/{}/{}", target.registry().as_path_component(), target.repository())
            }
            _ => target.to_string(),
        };
        // Read as a runtime will, which takes a rule's `to: mirror` for a namespace on Docker Hub.
        let name: Name = text.parse()?;
        if name.to_string() != text {
            return Err(Invalid::new("name for a workload", &text, "its registry needs a dot or a port"));
        }
        Ok(ImageRef { name, ..image.clone() })
    }

    /// Where the rules send `name`. They are not for the proxy's own names, which are mapped when pulled.
    pub fn target(&self, name: &Name) -> Result<Name, Invalid> {
        if self.is_on_proxy(name) { Ok(name.clone()) } else { Ok(self.mapping.map(name)?.0) }
    }

    /// The name that the proxy reads from the path of `name`, if that is the proxy's and names a registry.
    pub fn behind_proxy(&self, name: &Name) -> Option<Name> {
        let (host, rest) = name.repository().as_str().split_once('/').filter(|_| self.is_on_proxy(name))?;
        let registry = Registry::from_path_component(host).ok()?;
        Registry::looks_like_one(registry.as_str()).then_some(Name::new(registry, rest.parse().ok()?))
    }

    fn is_on_proxy(&self, name: &Name) -> bool {
        self.via.is_some_and(|via| via.registry() == name.registry())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "{defaultRegistry: all.test, registryConfig: [{from: quay.io, to: 'q.test:5000'}]}";

    fn named(rules: &str, via: Option<&str>, image: &str) -> Result<String, Invalid> {
        let (mapping, via) = (serde_saphyr::from_str(rules).unwrap(), via.map(|it| it.parse().unwrap()));
        let naming = Naming { mapping: &mapping, via: via.as_ref() };
        let once = naming.local_name(&image.parse()?)?;
        assert_eq!(naming.local_name(&once.to_string().parse()?)?, once);
        Ok(once.to_string())
    }

    #[test]
    fn names_are_mapped_and_then_sent_through_the_proxy() {
        let (via, pinned) = (Some("hub.test"), format!(":1@sha256:{}", "a".repeat(64)));
        for (rules, via, image, expected) in [
            ("{}", via, "redis", "hub.test/docker.io/library/redis"),
            ("{}", via, &format!("a.test/b{pinned}"), &format!("hub.test/a.test/b{pinned}")),
            (RULES, None, "quay.io/a/b:1", "q.test:5000/a/b:1"),
            (RULES, via, "quay.io/a/b:1", "hub.test/q.test_5000/a/b:1"),
            (RULES, via, "hub.test/library/redis", "hub.test/library/redis"),
            (RULES, Some("all.test"), "redis", "all.test/library/redis"),
        ] {
            assert_eq!(named(rules, via, image).unwrap(), expected);
        }
    }

    #[test]
    fn a_name_that_a_runtime_would_misread_is_refused() {
        assert!(named("{defaultRegistry: mirror}", None, "redis").is_err());
        assert!(named("{}", Some("hub.test"), "[::1]:5000/app").is_err());
        assert!(named("{}", Some("hub.test"), &format!("a.test/{}", "x".repeat(250))).is_err());
    }
}

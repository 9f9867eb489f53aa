//! The name by which a workload should ask for an image.

use crate::config::{Config, ProxyHost};
use crate::oci::{ImageRef, Invalid, Name};

/// The `registries` rules, and then the way through the proxy if there is one.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub config: &'a Config,
    pub via: Option<&'a ProxyHost>,
}

impl Naming<'_> {
    /// Keeps the tag and the digest. Naming a result again changes nothing.
    pub fn local_name(&self, image: &ImageRef) -> Result<ImageRef, Invalid> {
        let target = self.target(&image.name)?;
        let text = match self.via {
            Some(via) if !self.is_on_proxy(&image.name) && !self.is_pulled_as_it_is(&target) => {
                format!("{via}/{}/{}", target.registry().as_path_component(), target.repository())
            }
            _ => target.to_string(),
        };
        // Read as a runtime will, which takes a rule's `to: mirror` for a namespace on Docker Hub.
        let name: Name = text.parse()?;
        if name.to_string() != text {
            return Err(Invalid::new("name for a workload", &text, "its registry needs a dot or a port"));
        }
        if name != target && self.behind_proxy(&name).is_none() {
            let rule = "the proxy takes a registry with no dot for a namespace, unless it is among the \
                        upstreams of the configuration";
            return Err(Invalid::new("name for a workload", &text, rule));
        }
        Ok(ImageRef { name, ..image.clone() })
    }

    /// Where the rules send `name`. They are not for the proxy's own names, which are mapped when pulled.
    pub fn target(&self, name: &Name) -> Result<Name, Invalid> {
        if self.is_on_proxy(name) { Ok(name.clone()) } else { Ok(self.config.mapping.map(name)?.0) }
    }

    /// The name that the proxy reads from the path of `name`, if that is the proxy's and names a registry.
    pub fn behind_proxy(&self, name: &Name) -> Option<Name> {
        let in_path = self.config.registry_in_path(name.repository().as_str());
        let (registry, rest) = in_path.filter(|_| self.is_on_proxy(name))?;
        Some(Name::new(registry, rest.parse().ok()?))
    }

    /// Whether a rule's result needs no prefix. The proxy reads only the path of a name, so one of a
    /// registry that it hosts under its own name can lead to `defaultUpstream` instead.
    fn is_pulled_as_it_is(&self, target: &Name) -> bool {
        let Config { upstreams, default_upstream, mapping, .. } = self.config;
        let leads_back = || {
            let by_default = || Name::new(default_upstream.clone(), target.repository().clone());
            mapping.map(&self.behind_proxy(target).unwrap_or_else(by_default)).is_ok_and(|it| it.0 == *target)
        };
        self.is_on_proxy(target) && (upstreams.hosted().all(|it| it != target.registry()) || leads_back())
    }

    fn is_on_proxy(&self, name: &Name) -> bool {
        self.via.is_some_and(|via| via.registry() == name.registry())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::tests::config;

    const RULES: &str =
        "registries: {defaultRegistry: all.test, registryConfig: [{from: quay.io, to: 'q.test:5000'}]}";
    const HOSTED: &str = "upstreams: {hub.test: {hosted: true}}\n\
        registries: {defaultRegistry: hub.test, registryConfig: [{from: docker.io, to: up.test}]}";

    fn named(rules: &str, via: Option<&str>, image: &str) -> Result<String, Invalid> {
        let (config, via) = (config(rules), via.map(|it| it.parse().unwrap()));
        let naming = Naming { config: &config, via: via.as_ref() };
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
            ("upstreams: {'reg:5000': }", via, "reg:5000/app", "hub.test/reg_5000/app"),
            (HOSTED, via, "quay.io/a/b", "hub.test/hub.test/a/b"),
            (&format!("{HOSTED}\ndefaultUpstream: hub.test"), via, "quay.io/a/b", "hub.test/a/b"),
        ] {
            assert_eq!(named(rules, via, image).unwrap(), expected);
        }
    }

    #[test]
    fn a_name_that_a_runtime_or_the_proxy_would_misread_is_refused() {
        assert!(named("registries: {defaultRegistry: mirror}", None, "redis").is_err());
        assert!(named("upstreams: {'*': }", Some("hub.test"), "reg:5000/app").is_err());
        assert!(named("{}", Some("hub.test"), "[::1]:5000/app").is_err());
        assert!(named("{}", Some("hub.test"), &format!("a.test/{}", "x".repeat(250))).is_err());
    }
}

//! What a node needs to know about this proxy.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::str::FromStr;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{Result, unfit};
use crate::config::{BaseUrl, Config};
use crate::oci::Registry;

/// What a server says of itself.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = NodeFacts)]
pub struct Facts {
    /// How clients reach it.
    #[schema(value_type = String)]
    pub url: BaseUrl,
    /// Those that it serves by name: its upstreams, and the sources of its mapping rules.
    #[schema(value_type = Vec<String>)]
    pub registries: BTreeSet<Registry>,
    /// Its upstreams that stand for many registries.
    pub wildcards: Vec<String>,
    /// For requests that name no registry.
    #[schema(value_type = String)]
    pub default_upstream: Registry,
    /// Whether it serves the admission webhook.
    pub has_admission: bool,
}

impl Facts {
    pub fn new(config: &Config, url: BaseUrl) -> Self {
        let wildcards = config.upstreams.iter().filter(|it| it.is_wildcard());
        Self {
            url,
            registries: config.upstreams.registries().chain(config.mapping.sources()).cloned().collect(),
            wildcards: wildcards.map(|it| it.key.to_string()).collect(),
            default_upstream: config.default_upstream.clone(),
            has_admission: config.admission.is_some(),
        }
    }
}

/// PEM certificates, and nothing that must not be copied to a file that all can read.
#[derive(Clone, Debug)]
pub struct Authorities(String);

impl Authorities {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Authorities {
    type Err = &'static str;

    fn from_str(pem: &str) -> std::result::Result<Self, Self::Err> {
        if pem.contains("PRIVATE KEY") {
            return Err("it holds a private key; give only the authority's certificate");
        }
        match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(Self(pem.into())),
            _ => Err("expected PEM certificates"),
        }
    }
}

/// How a node is to use the proxy.
#[derive(Clone, Debug)]
pub struct Mirror {
    pub url: BaseUrl,
    /// `None` if the server was not asked.
    pub facts: Option<Facts>,
    /// Empty for all that the client can send.
    pub only: BTreeSet<Registry>,
    pub ca: Option<Authorities>,
    /// Whether the node may go to the origin when the proxy fails.
    pub has_fallback: bool,
}

impl From<Facts> for Mirror {
    fn from(facts: Facts) -> Self {
        Self { facts: Some(facts.clone()), ..Self::at(facts.url) }
    }
}

impl Mirror {
    pub fn at(url: BaseUrl) -> Self {
        Self { url, facts: None, only: BTreeSet::new(), ca: None, has_fallback: true }
    }

    pub fn validate(&self) -> Result<()> {
        if self.address().is_some_and(|it| it.is_unspecified()) || self.url.url().port() == Some(0) {
            return unfit(format_args!(
                "no node can dial {}; give --mirror, or set externalUrl",
                self.base()
            ));
        }
        if self.ca.is_some() && self.is_plain() {
            return unfit(format_args!("--ca is for a mirror on https://, and this one is {}", self.base()));
        }
        Ok(())
    }

    /// The URL to which `/v2` is appended.
    pub(super) fn base(&self) -> &str {
        self.url.as_str().strip_suffix("/v2").filter(|it| !it.ends_with('/')).unwrap_or(self.url.as_str())
    }

    pub(super) fn has_path(&self) -> bool {
        !matches!(self.url.url().path().trim_end_matches('/'), "" | "/v2")
    }

    /// As it starts an image's name, for `client`, which has no place for a path.
    pub fn host(&self, client: &str) -> Result<String> {
        self.validate()?;
        if self.has_path() {
            return unfit(format_args!("{client} cannot use {}, since it has a path", self.base()));
        }
        let (host, port) = (self.url.authority(), self.url.url().port_or_known_default().unwrap_or_default());
        // A bare word would be read as a namespace on Docker Hub.
        Ok(if Registry::looks_like_one(host) { host.into() } else { format!("{host}:{port}") })
    }

    pub(super) fn is_plain(&self) -> bool {
        self.url.url().scheme() == "http"
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.url.url().host_str() == Some("localhost") || self.address().is_some_and(|it| it.is_loopback())
    }

    fn address(&self) -> Option<IpAddr> {
        self.url.url().host_str()?.trim_matches(['[', ']']).parse().ok()
    }

    /// For clients that must be told each registry.
    pub(super) fn registries(&self) -> Result<&BTreeSet<Registry>> {
        let known = self.facts.as_ref().map(|facts| &facts.registries);
        match [Some(&self.only), known].into_iter().flatten().find(|it| !it.is_empty()) {
            Some(registries) => Ok(registries),
            None => unfit("this client must be told each registry, and none is known; give --registry"),
        }
    }

    /// What such a client will not send here.
    pub(super) fn wildcard_note(&self) -> Option<String> {
        let wildcards = &self.facts.as_ref().filter(|_| self.only.is_empty())?.wildcards;
        (!wildcards.is_empty()).then(|| {
            format!("this client cannot mirror {}; name each registry with --registry", wildcards.join(", "))
        })
    }

    /// `registry` is `None` for a client's entry that stands for all others.
    pub(super) fn is_for(&self, registry: Option<&Registry>) -> bool {
        self.only.is_empty() || registry.is_some_and(|it| self.only.contains(it))
    }
}

/// The registry in a client's setting, which may or may not be a URL.
pub(super) fn registry_at(address: &str) -> Option<Registry> {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    rest.split('/').next()?.trim_end_matches(":443").parse().ok()
}

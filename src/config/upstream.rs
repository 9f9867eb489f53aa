//! The `upstreams` section: the registries that may be dialled, and how.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::docker::{self, DockerConfig};
use super::inputs::{FileName, Inputs};
use super::pem::{certificates, private_key};
use super::values::{BaseUrl, Glob, or_default};
use super::{ConfigError, CredentialSource, Credentials, Secret};
use crate::mapping::Mapping;
use crate::oci::{Invalid, Registry, Repository, Tag};

const WELL_KNOWN: [&str; 9] = [
    "docker.io",
    "gcr.io",
    "ghcr.io",
    "mcr.microsoft.com",
    "nvcr.io",
    "public.ecr.aws",
    "quay.io",
    "registry.gitlab.com",
    "registry.k8s.io",
];

/// A key of `upstreams`. The variants are in order of precedence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum HostPattern {
    Exact(Registry),
    #[display("*.{_0}")]
    Below(Registry),
    #[display("*")]
    Any,
}

impl FromStr for HostPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_prefix("*.") {
            _ if text == "*" => Ok(Self::Any),
            Some(domain) => domain.parse().map(Self::Below),
            None => text.parse().map(Self::Exact),
        }
    }
}

/// When a client's own login is passed to an upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Forwarding {
    /// When the request shows that the login was meant for this registry, as containerd's do.
    #[default]
    Auto,
    Always,
    Never,
}

pub type UpstreamSections = BTreeMap<String, Spanned<Option<UpstreamSection>>>;

/// A registry, or a mirror of one. A mirror takes none of the last four keys.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Upstream")]
pub struct UpstreamSection {
    /// It has no upstream, and takes no other key: its content is pushed or imported.
    hosted: bool,
    /// Where the registry is; /v2 is appended. Default: https:// and the key.
    url: Option<BaseUrl>,
    /// A path to put before each repository, such as a Harbor project.
    repository_prefix: Option<Repository>,
    /// Certificate authorities to trust beside the system's.
    ca_file: Option<FileName>,
    /// A client certificate.
    cert_file: Option<FileName>,
    key_file: Option<FileName>,
    username: Option<Secret>,
    username_file: Option<FileName>,
    password: Option<Secret>,
    password_file: Option<FileName>,
    /// An OAuth2 refresh token.
    identity_token: Option<Secret>,
    identity_token_file: Option<FileName>,
    /// A Docker config.json or a Kubernetes .dockerconfigjson.
    docker_config_file: Option<FileName>,
    /// Runs docker-credential-<this>.
    credential_helper: Option<String>,
    /// Hosts besides the registry's own whose token service may be sent credentials.
    #[serde(deserialize_with = "or_default")]
    token_hosts: Vec<Registry>,
    /// Tried first for content by digest, and for tags while `url` is down.
    #[schemars(with = "Vec<UpstreamSection>")]
    #[serde(deserialize_with = "or_default")]
    mirrors: Vec<Spanned<UpstreamSection>>,
    /// Globs of private repositories that every permitted puller may read.
    #[serde(deserialize_with = "or_default")]
    share: Vec<Glob>,
    /// Globs of tags that never move, and so are not checked again.
    #[serde(deserialize_with = "or_default")]
    immutable_tags: Vec<Glob>,
    forward_credentials: Option<Forwarding>,
}

#[derive(Clone, Debug)]
pub struct UpstreamConfig {
    pub key: HostPattern,
    pub is_hosted: bool,
    pub main: EndpointConfig,
    pub mirrors: Vec<EndpointConfig>,
    pub forwarding: Forwarding,
    share: Vec<Glob>,
    immutable_tags: Vec<Glob>,
}

impl UpstreamConfig {
    /// With no settings but the way to its server.
    pub fn plain(key: HostPattern, main: EndpointConfig) -> Self {
        let (mirrors, share, immutable_tags) = Default::default();
        Self { key, is_hosted: false, main, mirrors, forwarding: Forwarding::Never, share, immutable_tags }
    }

    pub fn is_wildcard(&self) -> bool {
        !matches!(self.key, HostPattern::Exact(_))
    }

    pub fn shares(&self, repository: &Repository) -> bool {
        Glob::any_matches(&self.share, repository.as_str())
    }

    pub fn is_immutable(&self, tag: &Tag) -> bool {
        Glob::any_matches(&self.immutable_tags, tag.as_str())
    }
}

/// How to reach one server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndpointConfig {
    pub url: Option<BaseUrl>,
    pub repository_prefix: Option<Repository>,
    pub authorities: Vec<CertificateDer<'static>>,
    /// The certificates and their key, as PEM.
    pub client_certificate: Option<Secret>,
    pub token_hosts: Vec<Registry>,
    login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Login {
    Fixed(Credentials),
    Helper(String),
    Docker(DockerConfig),
}

impl EndpointConfig {
    /// Where it has no login, it takes those that `docker login` has saved.
    pub fn or_docker_logins(mut self) -> Result<Self, String> {
        let directory = std::env::var_os("DOCKER_CONFIG").map(Into::into);
        let file =
            directory.or_else(|| Some(dirs::home_dir()?.join(".docker"))).map(|it| it.join("config.json"));
        if let Some(file) = file.filter(|file| self.login.is_none() && file.exists()) {
            let text = std::fs::File::open(&file).and_then(super::read_text).map_err(|it| it.to_string());
            let logins = text.and_then(|text| DockerConfig::parse(&text));
            self.login = Some(Login::Docker(logins.map_err(|fault| format!("{}: {fault}", file.display()))?));
        }
        Ok(self)
    }

    /// The operator's credentials for `repository` on this server, whose host is `host`.
    pub fn credentials(&self, host: &Registry, repository: &Repository) -> Option<CredentialSource> {
        match self.login.as_ref()? {
            Login::Fixed(credentials) => Some(CredentialSource::Fixed(credentials.clone())),
            Login::Helper(name) => Some(docker::helper(name, host)),
            Login::Docker(config) => config.find(host, repository),
        }
    }

    /// Whether asking this server with its settings can show more than asking it anonymously.
    pub fn has_secrets(&self) -> bool {
        self.login.is_some() || self.client_certificate.is_some()
    }
}

/// The allow list.
#[derive(Debug)]
pub struct Upstreams(BTreeMap<HostPattern, Arc<UpstreamConfig>>);

impl Upstreams {
    /// Naming a registry as the default upstream or as a mapping's target lists it too.
    pub(super) fn resolve(
        sections: Option<UpstreamSections>,
        default: Option<&Registry>,
        mapping: &Mapping,
        inputs: &mut Inputs,
    ) -> Result<Self, ConfigError> {
        let mut implied: Vec<Registry> = mapping.targets().chain(default).cloned().collect();
        if sections.is_none() {
            implied.extend(WELL_KNOWN.iter().flat_map(|host| host.parse()));
        }
        let mut upstreams = Self(BTreeMap::new());
        for (key, section) in sections.iter().flatten() {
            let key: HostPattern =
                key.parse().map_err(|invalid| ConfigError::new(format!("{invalid}")).at(section))?;
            let upstream =
                section.value.as_ref().unwrap_or(&UpstreamSection::default()).upstream(&key, inputs);
            let upstream = upstream.map_err(|error| error.at(section))?;
            if upstreams.0.insert(key.clone(), upstream.into()).is_some() {
                return Err(ConfigError::new(format!("{key} is listed twice")).at(section));
            }
        }
        for registry in implied {
            if upstreams.find(&registry).is_none_or(|found| found.key == HostPattern::Any) {
                let key = HostPattern::Exact(registry);
                upstreams.0.insert(key.clone(), UpstreamSection::default().upstream(&key, inputs)?.into());
            }
        }
        Ok(upstreams)
    }

    pub fn find(&self, registry: &Registry) -> Option<&Arc<UpstreamConfig>> {
        let domains =
            registry.as_str().match_indices('.').flat_map(|(dot, _)| registry.as_str()[dot + 1..].parse());
        let keys = [HostPattern::Exact(registry.clone())].into_iter().chain(domains.map(HostPattern::Below));
        keys.chain([HostPattern::Any]).find_map(|key| self.0.get(&key))
    }

    /// The registry that a server at `host` is: the one of that name, or else the one whose `url` is there.
    pub fn known_as(&self, host: Registry) -> Registry {
        let is_there = |upstream: &&UpstreamConfig| {
            upstream.main.url.as_ref().is_some_and(|url| url.authority() == host.as_str())
        };
        match self.iter().find(is_there).map(|upstream| &upstream.key) {
            Some(HostPattern::Exact(key)) if self.find(&host).is_none_or(|named| named.is_wildcard()) => {
                key.clone()
            }
            _ => host,
        }
    }

    /// Those that are listed by name.
    pub fn registries(&self) -> impl Iterator<Item = &Registry> {
        self.0
            .keys()
            .filter_map(|key| if let HostPattern::Exact(registry) = key { Some(registry) } else { None })
    }

    pub fn hosted(&self) -> impl Iterator<Item = &Registry> {
        self.registries().filter(|registry| self.find(registry).is_some_and(|it| it.is_hosted))
    }

    pub fn iter(&self) -> impl Iterator<Item = &UpstreamConfig> {
        self.0.values().map(Arc::as_ref)
    }
}

impl UpstreamSection {
    fn upstream(&self, key: &HostPattern, inputs: &mut Inputs) -> Result<UpstreamConfig, ConfigError> {
        let mirrors =
            self.mirrors.iter().map(|mirror| mirror.value.mirror(inputs).map_err(|error| error.at(mirror)));
        let upstream = UpstreamConfig {
            key: key.clone(),
            is_hosted: self.hosted,
            mirrors: mirrors.collect::<Result<_, _>>()?,
            main: self.endpoint(inputs)?,
            forwarding: self.forward_credentials.unwrap_or_default(),
            share: self.share.clone(),
            immutable_tags: self.immutable_tags.clone(),
        };
        let has_settings = upstream.main != EndpointConfig::default() || self.has_policy();
        if self.hosted && (upstream.is_wildcard() || has_settings) {
            return Err(ConfigError::new("a hosted registry has one exact name, and takes no other key"));
        }
        if upstream.is_wildcard() && (self.url.is_some() || !self.mirrors.is_empty()) {
            return Err(ConfigError::new(format!(
                "{key} stands for many registries, so it takes no url or mirrors"
            )));
        }
        let is_for_any_host = matches!(upstream.main.login, Some(Login::Fixed(_) | Login::Helper(_)));
        if *key == HostPattern::Any && (is_for_any_host || upstream.forwarding == Forwarding::Always) {
            let fault = "\"*\" would send a login to any host that a client names; use dockerConfigFile";
            return Err(ConfigError::new(fault));
        }
        Ok(upstream)
    }

    fn has_policy(&self) -> bool {
        let has_globs = !self.share.is_empty() || !self.immutable_tags.is_empty();
        has_globs || self.forward_credentials.is_some() || !self.mirrors.is_empty()
    }

    fn mirror(&self, inputs: &mut Inputs) -> Result<EndpointConfig, ConfigError> {
        if self.url.is_none() {
            return Err(ConfigError::new("a mirror needs a url"));
        }
        if self.has_policy() || self.hosted {
            let keys = "hosted, mirrors, share, immutableTags and forwardCredentials";
            return Err(ConfigError::new(format!("{keys} belong to the upstream, not to its mirror")));
        }
        self.endpoint(inputs)
    }

    fn endpoint(&self, inputs: &mut Inputs) -> Result<EndpointConfig, ConfigError> {
        let client_certificate = match (&self.cert_file, &self.key_file) {
            (None, None) => None,
            (Some(certificate), Some(key)) => {
                let certificate =
                    inputs.parse(certificate, |pem| certificates(pem).map(|_| pem.to_owned()))?;
                let key = inputs.parse(key, |pem| private_key(pem).map(|_| pem.to_owned()))?;
                Some(format!("{certificate}\n{key}").into())
            }
            (Some(file), None) | (None, Some(file)) => {
                return Err(file.error("certFile and keyFile go together"));
            }
        };
        let authorities = self.ca_file.as_ref().map(|file| inputs.parse(file, certificates)).transpose()?;
        Ok(EndpointConfig {
            url: self.url.clone(),
            repository_prefix: self.repository_prefix.clone(),
            authorities: authorities.unwrap_or_default(),
            client_certificate,
            token_hosts: self.token_hosts.clone(),
            login: self.login(inputs)?,
        })
    }

    fn login(&self, inputs: &mut Inputs) -> Result<Option<Login>, ConfigError> {
        let username = inputs.secret("username", &self.username, &self.username_file)?;
        let password = match (username, inputs.secret("password", &self.password, &self.password_file)?) {
            (Some(username), Some(password)) => Some(Credentials::Password { username, password }),
            (None, None) => None,
            _ => return Err(ConfigError::new("username and password go together")),
        };
        let token = inputs.secret("identityToken", &self.identity_token, &self.identity_token_file)?;
        let docker = self
            .docker_config_file
            .as_ref()
            .map(|file| inputs.parse(file, DockerConfig::parse))
            .transpose()?;
        let logins = [
            password.map(Login::Fixed),
            token.map(Credentials::IdentityToken).map(Login::Fixed),
            self.credential_helper.clone().map(Login::Helper),
            docker.map(Login::Docker),
        ];
        let mut logins = logins.into_iter().flatten();
        match (logins.next(), logins.next()) {
            (login, None) => Ok(login),
            _ => Err(ConfigError::new(
                "set only one of password, identityToken, credentialHelper and dockerConfigFile",
            )),
        }
    }
}

//! Settings, loaded and validated.
//!
//! A [`Config`] holds the contents of every file that the configuration names, so rotating a secret or a
//! certificate is an ordinary reload.

mod access;
mod docker;
mod error;
mod file;
mod filter;
mod htpasswd;
mod inputs;
mod instance;
mod pem;
mod policy;
mod preheat;
mod replicas;
mod rewrite;
mod secret;
mod upstream;
mod values;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

pub use access::{AccessRules, Permission, Principal, Reach};
pub use error::{ConfigError, no_break_hint};
pub use file::{CacheSettings, Limits, Timeouts};
pub use filter::{RepositoryGlob, Test};
pub use htpasswd::Users;
pub use inputs::{Inputs, read_decoded, read_text};
pub use instance::{AuthMode, InstanceSpec, LOCAL, Provider};
pub use policy::{EventKind, InstanceRef, PolicySpec, Project, TriggerType, WISH_LIMIT};
pub use preheat::PreheatSettings;
pub use replicas::Sharing;
pub use rewrite::{
    ADMISSION_PATH, FieldPath, ImagePath, ProxyHost, RewriteSettings, SecretName, Step, is_dns_label,
};
pub use secret::{CredentialSource, Credentials, Secret};
pub use upstream::{EndpointConfig, Forwarding, HostPattern, UpstreamConfig, Upstreams};
pub use values::{BaseUrl, Glob, ListenAddress, Size};

use crate::mapping::Mapping;
use crate::oci::{Platform, Registry, Selector};
use file::File;

const SETTLING_TIME: Duration = Duration::from_millis(200);
/// `mirrors` can be nested, and each level takes much stack.
const DEPTH_LIMIT: usize = 16;

#[derive(Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub external_url: Option<BaseUrl>,
    pub data_dir: PathBuf,
    pub offline: bool,
    pub default_upstream: Registry,
    pub upstreams: Upstreams,
    pub mapping: Mapping,
    pub cache: CacheSettings,
    pub timeouts: Timeouts,
    /// Empty for the usual ones.
    pub platforms: Vec<Selector>,
    pub runtime_classes: BTreeMap<String, Platform>,
    pub preheat: PreheatSettings,
    pub rewrite: RewriteSettings,
    /// What the webhook applies, if it is served.
    pub admission: Option<RewriteSettings>,
    pub limits: Limits,
    pub admin_token: Option<Secret>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub users: Option<Users>,
    trusted_proxies: Vec<IpNet>,
    pub access: AccessRules,
    /// `None` on a single node.
    pub sharing: Option<Sharing>,
}

impl Config {
    /// Puts `defaultUpstream` before an image that names no registry, as a pull through this proxy does.
    pub fn qualify(&self, image: &mut String) -> Result<(), String> {
        let (text, registry) = (image.trim(), &self.default_upstream);
        let has_registry = text.split_once('/').is_some_and(|(first, _)| Registry::looks_like_one(first));
        if has_registry || registry.is_docker_hub() {
            return Ok(());
        }
        if !Registry::looks_like_one(registry.as_str()) {
            return Err(format!(
                "\"{text:.300}\" needs a registry, since defaultUpstream has no dot or port"
            ));
        }
        *image = format!("{registry}/{text}");
        Ok(())
    }

    /// The registry that the name in a request's path starts with, and the rest.
    pub fn registry_in_path<'a>(&self, path: &'a str) -> Option<(Registry, &'a str)> {
        let (first, rest) = path.split_once('/')?;
        // `myhost_5000` is as likely a namespace, unless the configuration knows it.
        let is_known = |registry: &Registry| {
            self.mapping.has_rule_for(registry)
                || self.upstreams.find(registry).is_some_and(|it| !it.is_wildcard())
        };
        let is_host = Registry::looks_like_one(first);
        let registry =
            (is_host || first.contains('_')).then(|| Registry::from_path_component(first).ok())??;
        (is_host || is_known(&registry)).then_some((registry, rest))
    }

    pub fn is_trusted_proxy(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }
}

/// Where the settings come from: a file, and the command line, which wins.
#[derive(Clone, Debug, Default)]
pub struct ConfigSource {
    pub path: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub data_dir: Option<PathBuf>,
    pub offline: bool,
}

impl ConfigSource {
    pub fn load(&self) -> Result<Config, ConfigError> {
        self.load_tracked().0
    }

    /// Also says which files were read, even if one of them was bad.
    pub fn load_tracked(&self) -> (Result<Config, ConfigError>, Inputs) {
        let mut inputs = Inputs::relative_to(self.path.as_deref().and_then(Path::parent));
        let result = self.read(&mut inputs).and_then(|file| self.resolve(file, &mut inputs));
        (result.map_err(|error| error.in_file(self.path.as_deref())), inputs)
    }

    /// `None` if there is nothing new to load. A file must first stop changing: one that is half written
    /// could be valid, and lack its access rules.
    pub fn reload(&self, last: &Inputs, is_forced: bool) -> Option<(Result<Config, ConfigError>, Inputs)> {
        let can_be_reread = self.path.as_ref().is_none_or(|path| path.is_file() || !path.exists());
        if !can_be_reread || !is_forced && !last.have_changed() {
            return None;
        }
        let (config, inputs) = self.load_tracked();
        std::thread::sleep(SETTLING_TIME);
        (!inputs.have_changed()).then_some((config, inputs))
    }

    fn read(&self, inputs: &mut Inputs) -> Result<File, ConfigError> {
        let Some(path) = &self.path else { return Ok(File::default()) };
        let text =
            inputs.read_path(path).map_err(|error| ConfigError::new(format!("cannot be read: {error}")))?;
        parse(&text)
    }

    fn resolve(&self, file: File, inputs: &mut Inputs) -> Result<Config, ConfigError> {
        let data_dir = self.data_dir.clone().or_else(|| file.data_dir.map(|dir| inputs.locate(&dir)));
        let data_dir = data_dir.or_else(|| Some(dirs::data_local_dir()?.join("layerhaul")));
        let upstreams =
            Upstreams::resolve(file.upstreams, file.default_upstream.as_ref(), &file.registries, inputs)?;
        let listen = self.listen.unwrap_or(file.listen.0);
        let config = Config {
            listen,
            sharing: Sharing::resolve((file.object_store, file.database, file.replica), listen, inputs)?,
            external_url: file.external_url,
            data_dir: data_dir
                .ok_or_else(|| ConfigError::new("there is no home directory, so set dataDir"))?,
            offline: self.offline || file.offline,

            default_upstream: file.default_upstream.unwrap_or_else(Registry::docker_hub),
            mapping: file.registries.sparing(upstreams.hosted().cloned().collect()),
            upstreams,
            cache: file.cache,
            timeouts: file.timeouts,
            platforms: file.platforms,
            runtime_classes: file.runtime_classes,
            preheat: PreheatSettings::default(),
            admission: file.admission.map(|section| section.resolve(&file.rewrite)),
            rewrite: file.rewrite,
            limits: file.limits,
            admin_token: inputs.secret("token", &file.admin.token, &file.admin.token_file)?,
            tls: file.tls.map(|tls| pem::listener(&tls, inputs)).transpose()?,
            users: file.auth.htpasswd_file.map(|file| inputs.parse(&file, Users::parse)).transpose()?,
            trusted_proxies: file.auth.trusted_proxies.into_iter().map(|network| network.0).collect(),
            access: file.access,
        };
        Ok(Config { preheat: file.preheat.resolve(&config, inputs)?, ..config })
    }
}

fn parse(text: &str) -> Result<File, ConfigError> {
    // A snippet of the file could show a secret.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: DEPTH_LIMIT },
    };
    let file = serde_saphyr::from_str_with_options::<Option<File>>(text, options);
    Ok(file.map_err(|error| ConfigError::from(error).found_in(text))?.unwrap_or_default())
}

/// The JSON Schema of the configuration file.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(File)
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;

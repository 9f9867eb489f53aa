//! The configuration file as it is written. The comments on its fields become the JSON Schema's.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use humantime::format_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::inputs::FileName;
use super::preheat::PreheatSection;
use super::replicas::{DatabaseSection, ObjectStoreSection, ReplicaSection};
use super::rewrite::{AdmissionSection, RewriteSettings};
use super::upstream::{UpstreamSection, UpstreamSections};
use super::values::{BaseUrl, ListenAddress, Network, Size, or_default, present};
use super::{AccessRules, Secret};
use crate::mapping::Mapping;
use crate::oci::{Platform, Registry, Selector};

/// layerhaul's configuration. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "layerhaul")]
pub struct File {
    /// For editors; ignored.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The address to serve on. Default: 127.0.0.1:5000.
    pub listen: ListenAddress,
    /// How others reach this proxy. Default: each request's own Host.
    pub external_url: Option<BaseUrl>,
    /// Where content is kept. Default: layerhaul in the user's data directory.
    pub data_dir: Option<PathBuf>,
    /// Never dial an upstream.
    pub offline: bool,
    /// The registry for requests that name none. Default: docker.io.
    pub default_upstream: Option<Registry>,
    /// The registries that may be pulled from. Default: the well-known public ones.
    #[serde(deserialize_with = "present")]
    #[schemars(with = "BTreeMap<String, Option<UpstreamSection>>")]
    pub upstreams: Option<UpstreamSections>,
    #[serde(deserialize_with = "or_default")]
    pub registries: Mapping,
    #[serde(deserialize_with = "or_default")]
    pub cache: CacheSettings,
    #[serde(deserialize_with = "or_default")]
    pub timeouts: Timeouts,
    /// What a preheat takes from an index: platforms, or "all". Default: whichever of linux/amd64 and linux/arm64 it has.
    #[serde(deserialize_with = "or_default")]
    pub platforms: Vec<Selector>,
    /// The platform of each runtime class, such as windows(10.0.17763)/amd64.
    #[serde(deserialize_with = "or_default")]
    pub runtime_classes: BTreeMap<String, Platform>,
    #[serde(deserialize_with = "or_default")]
    pub preheat: PreheatSection,
    #[serde(deserialize_with = "or_default")]
    pub rewrite: RewriteSettings,
    #[serde(deserialize_with = "present")]
    pub admission: Option<AdmissionSection>,
    #[serde(deserialize_with = "or_default")]
    pub limits: Limits,
    #[serde(deserialize_with = "or_default")]
    pub admin: Admin,
    pub tls: Option<TlsSection>,
    #[serde(deserialize_with = "or_default")]
    pub auth: Auth,
    /// Who may do what. Default: anyone may pull.
    pub access: AccessRules,
    pub object_store: Option<ObjectStoreSection>,
    pub database: Option<DatabaseSection>,
    pub replica: Option<ReplicaSection>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CacheSettings {
    /// The most that content may take on disk. Default: half of the free space plus what is held.
    pub max_size: Option<Size>,
    /// How long a tag's answer is trusted without asking again. Default: 0s.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "String", transform = no_default)]
    pub tag_ttl: Duration,
    /// How long an upstream's word on who may read a repository is trusted. Default and most: 1m.
    #[serde(deserialize_with = "up_to_a_minute")]
    #[schemars(with = "String", transform = no_default)]
    pub access_ttl: Duration,
    /// How often each file is rehashed. Default: 7d.
    #[serde(deserialize_with = "not_zero")]
    #[schemars(with = "String", transform = no_default)]
    pub scrub_interval: Duration,
}

const MINUTE: Duration = Duration::from_secs(60);
const DECADE: Duration = Duration::from_hours(87_660);

impl CacheSettings {
    /// The age at which a repository in use is asked about again, so that no hit has to wait for that.
    pub fn refresh_access_after(&self) -> Duration {
        self.access_ttl * 3 / 4
    }
}

impl Default for CacheSettings {
    fn default() -> Self {
        let scrub_interval = Duration::from_hours(7 * 24);
        Self { max_size: None, tag_ttl: Duration::ZERO, access_ttl: MINUTE, scrub_interval }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Timeouts {
    /// How long a client may neither finish a request nor take a byte. Default: 60s.
    #[serde(deserialize_with = "not_zero")]
    #[schemars(with = "String", transform = no_default)]
    pub client_idle: Duration,
    /// How long an upstream may take to answer, with its tokens, redirects and retries. Default: 15s.
    #[serde(deserialize_with = "not_zero")]
    #[schemars(with = "String", transform = no_default)]
    pub upstream_answer: Duration,
    /// How long a download may bring nothing before it is resumed on a new connection. Default: 20s.
    #[serde(deserialize_with = "not_zero")]
    #[schemars(with = "String", transform = no_default)]
    pub upstream_stall: Duration,
    /// How long an unfinished push is kept after its last request. Default: 6h.
    #[serde(deserialize_with = "not_zero")]
    #[schemars(with = "String", transform = no_default)]
    pub upload: Duration,
    /// How long running transfers get after SIGTERM. Default: 30s.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "String", transform = no_default)]
    pub shutdown: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            client_idle: MINUTE,
            upstream_answer: Duration::from_secs(15),
            upstream_stall: Duration::from_secs(20),
            upload: Duration::from_hours(6),
            shutdown: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    /// The most client connections that may be open at once.
    pub connections: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: const { NonZeroU32::new(10_000).unwrap() } }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Admin {
    /// The token for the management API. Default: generated into admin.token in dataDir.
    pub token: Option<Secret>,
    pub token_file: Option<FileName>,
}

/// Serve HTTPS, with HTTP/1.1 and HTTP/2.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TlsSection {
    pub cert_file: FileName,
    pub key_file: FileName,
    /// Accept client certificates from these authorities. A certificate's common name is its user.
    pub client_ca_file: Option<FileName>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Auth {
    /// Local users, with bcrypt passwords as `htpasswd -B` writes them.
    pub htpasswd_file: Option<FileName>,
    /// The networks whose X-Forwarded-For and X-Forwarded-Proto are believed.
    #[serde(deserialize_with = "or_default")]
    pub trusted_proxies: Vec<Network>,
}

/// A `Duration` would print its default as an object, which the file does not accept.
fn no_default(schema: &mut schemars::Schema) {
    schema.remove("default");
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    duration_in(input, Duration::ZERO..=DECADE)
}

fn not_zero<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    duration_in(input, Duration::from_millis(1)..=DECADE)
}

fn up_to_a_minute<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    duration_in(input, Duration::ZERO..=MINUTE)
}

fn duration_in<'de, D: Deserializer<'de>>(
    input: D,
    range: RangeInclusive<Duration>,
) -> Result<Duration, D::Error> {
    let text = String::deserialize(input)?;
    let fault = match humantime::parse_duration(&text) {
        Ok(duration) if range.contains(&duration) => return Ok(duration),
        Ok(_) => format!(
            "is not between {} and {}",
            format_duration(*range.start()),
            format_duration(*range.end())
        ),
        Err(_) => "is not a duration such as 30s, 5m or 1h".into(),
    };
    Err(serde::de::Error::custom(format!("{text:?} {fault}")))
}

//! A provider instance: somewhere that a policy can warm.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use reqwest::Certificate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::inputs::{FileName, Inputs};
use super::values::Label;
use super::{BaseUrl, ConfigError, Credentials, Secret};

pub const LOCAL: &str = "local";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Local,
    Dragonfly,
    Kraken,
    Layerhaul,
}

impl Provider {
    pub const ALL: [Self; 4] = [Self::Local, Self::Dragonfly, Self::Kraken, Self::Layerhaul];
}

/// Harbor's spellings are taken too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AuthMode {
    #[default]
    #[serde(alias = "NONE")]
    None,
    /// `username` and `password`.
    #[serde(alias = "BASIC")]
    Basic,
    /// `token`.
    #[serde(alias = "OAUTH", alias = "oauth")]
    Bearer,
    /// Headers, by name.
    #[serde(alias = "CUSTOM")]
    Custom,
}

/// Secrets by name. They serialise as nothing, so no answer can hold them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuthData(pub Vec<(String, Secret)>);

impl AuthData {
    pub fn get(&self, key: &str) -> Option<&Secret> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, secret)| secret)
    }

    pub fn expose(&self) -> Value {
        self.0.iter().map(|(name, secret)| (name.clone(), secret.expose())).collect()
    }
}

impl<'de> Deserialize<'de> for AuthData {
    /// By hand, since a derived error would quote a secret that is in the wrong place.
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let entries = match Value::deserialize(input)? {
            Value::Null => Some(Vec::new()),
            Value::Object(fields) => {
                fields.iter().map(|(name, it)| Some((name.clone(), it.as_str()?.into()))).collect()
            }
            _ => None,
        };
        entries.map(Self).ok_or_else(|| serde::de::Error::custom("expected an object of strings"))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InstanceSpec {
    #[schema(value_type = String)]
    pub name: Label,
    #[serde(default, deserialize_with = "super::values::or_default")]
    pub description: String,
    pub provider: Provider,
    #[schema(value_type = Option<String>)]
    pub endpoint: Option<BaseUrl>,
    #[serde(default)]
    pub auth_mode: AuthMode,
    /// Never returned.
    #[serde(default, skip_serializing)]
    #[schema(value_type = Option<Object>, write_only)]
    pub auth_data: AuthData,
    #[serde(default = "yes")]
    pub enabled: bool,
    /// Whether policies that name no target get this one.
    #[serde(default)]
    pub default: bool,
    /// `ca`, in PEM, to trust; and for Dragonfly, `scheduler_cluster_ids` and further job arguments such as `scope`.
    #[serde(default, deserialize_with = "super::values::or_default")]
    #[schema(value_type = Object)]
    pub extensions: Map<String, Value>,
}

pub(super) fn yes() -> bool {
    true
}

impl InstanceSpec {
    pub fn validate(&self) -> Result<(), String> {
        let needed: &[_] = match self.auth_mode {
            AuthMode::Basic => &["username", "password"],
            AuthMode::Bearer => &["token"],
            AuthMode::None | AuthMode::Custom => &[],
        };
        if (self.provider == Provider::Local) != (self.name.as_str() == LOCAL) {
            Err("provider: the built-in instance is the only one with the provider or the name local".into())
        } else if self.endpoint.is_none() != (self.provider == Provider::Local) {
            Err("endpoint: every provider but local needs one".into())
        } else if let Some(key) = needed.iter().find(|key| self.auth_data.get(key).is_none()) {
            Err(format!("auth_data: this auth_mode needs a {key}"))
        } else if self.login().is_none() {
            Err("auth_data: it cannot be sent as headers".into())
        } else {
            let fault = |(key, value): (&String, _)| {
                Some(format!("extensions.{key}: {}", extension_fault(key, value)?))
            };
            self.extensions.iter().find_map(fault).map_or(Ok(()), Err)
        }
    }

    /// The headers that each call carries.
    pub fn login(&self) -> Option<HeaderMap> {
        let data = &self.auth_data;
        let custom = |(name, secret): &(String, Secret)| {
            let mut value = HeaderValue::try_from(secret.expose()).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        };
        let authorization = match self.auth_mode {
            AuthMode::None => return Some(HeaderMap::new()),
            AuthMode::Custom => return data.0.iter().map(custom).collect(),
            AuthMode::Bearer => data.get("token")?.bearer_header(),
            AuthMode::Basic => Credentials::Password {
                username: data.get("username")?.clone(),
                password: data.get("password")?.clone(),
            }
            .basic_header(),
        };
        Some(HeaderMap::from_iter([(header::AUTHORIZATION, authorization?)]))
    }
}

fn extension_fault(key: &str, value: &Value) -> Option<&'static str> {
    let is_pem = |pem: &str| Certificate::from_pem_bundle(pem.as_bytes()).is_ok_and(|all| !all.is_empty());
    // Dragonfly reads keys in any case.
    match key.to_lowercase().as_str() {
        "password" | "headers" => {
            Some("extensions are shown to all who may preheat, so they take no secrets")
        }
        "ca" if !value.as_str().is_some_and(is_pem) => Some("expected certificates in PEM"),
        "scheduler_cluster_ids" if Option::<Vec<u32>>::deserialize(value).is_err() => {
            Some("expected a list of numbers")
        }
        _ => None,
    }
}

/// A provider instance.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Instance")]
pub struct InstanceSection {
    name: Label,
    #[serde(default)]
    description: String,
    provider: Provider,
    endpoint: BaseUrl,
    /// A bearer token.
    token: Option<Secret>,
    token_file: Option<FileName>,
    username: Option<Secret>,
    password: Option<Secret>,
    password_file: Option<FileName>,
    #[serde(default = "yes")]
    enabled: bool,
    /// Whether policies that name no target get this one.
    #[serde(default)]
    default: bool,
    #[serde(default)]
    extensions: Map<String, Value>,
}

impl InstanceSection {
    pub(super) fn resolve(&self, inputs: &mut Inputs) -> Result<InstanceSpec, ConfigError> {
        let token = inputs.secret("token", &self.token, &self.token_file)?;
        let password = inputs.secret("password", &self.password, &self.password_file)?;
        let auth_mode = match (&token, &self.username, &password) {
            (None, None, None) => AuthMode::None,
            (Some(_), None, None) => AuthMode::Bearer,
            (None, Some(_), Some(_)) => AuthMode::Basic,
            _ => return Err(ConfigError::new("set a token, or a username and a password")),
        };
        let secrets = [("token", token), ("username", self.username.clone()), ("password", password)];
        let spec = InstanceSpec {
            name: self.name.clone(),
            description: self.description.clone(),
            provider: self.provider,
            endpoint: Some(self.endpoint.clone()),
            auth_mode,
            auth_data: AuthData(
                secrets.into_iter().filter_map(|(key, secret)| Some((key.into(), secret?))).collect(),
            ),
            enabled: self.enabled,
            default: self.default,
            extensions: self.extensions.clone(),
        };
        spec.validate().map(|()| spec).map_err(ConfigError::new)
    }
}

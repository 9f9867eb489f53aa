//! What an execution is asked to do.

use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::PreheatError;
use super::record::{Artifact, ArtifactKind, Status};
use crate::cache::{Holder, Wish};
use crate::config::{Config, Credentials, PolicySpec, Size, WISH_LIMIT};
use crate::oci::{ImageRef, Name, Registry, Selector, Tag};

pub const ARTIFACT_LIMIT: usize = 10_000;

#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    /// Such as `redis:7` or `ghcr.io/org/app@sha256:…`.
    pub images: Vec<String>,
    /// Single layers, as `repository@digest`.
    pub blobs: Vec<String>,
    /// Such as `linux/arm64`, or `all`. The configured ones apply if there are no runtime classes either.
    #[serde(deserialize_with = "one_or_many")]
    pub platforms: Vec<String>,
    pub runtime_classes: Vec<String>,
    /// Keep the content until it is unpinned.
    pub pin: bool,
    /// Bytes a second, such as `10MiB`.
    #[schema(value_type = Option<String>)]
    pub bandwidth: Option<Size>,
    /// `username` and `password`, or a bearer `token`; and `registry` if the images are from several.
    /// They are never stored or shown.
    #[serde(skip_serializing)]
    #[schema(value_type = Option<Object>, write_only)]
    pub credentials: Option<Login>,
}

/// As the catalog keeps it.
#[derive(Deserialize, Serialize)]
#[serde(untagged)]
pub(super) enum Work {
    Policy { policy_id: i64, scope: Option<Scope> },
    Order(Order),
}

impl Work {
    pub fn policy_id(&self) -> Option<i64> {
        if let Self::Policy { policy_id, .. } = self { Some(*policy_id) } else { None }
    }

    pub fn is_same_run(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Policy { policy_id: a, scope: x }, Self::Policy { policy_id: b, scope: y }) if (a, x) == (b, y))
    }
}

/// The part of a policy that an event concerns: one repository, and perhaps one tag.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Scope {
    pub name: Name,
    pub tag: Option<Tag>,
}

impl Scope {
    pub fn covers(&self, image: &ImageRef) -> bool {
        image.name == self.name && (self.tag.is_none() || image.tag == self.tag)
    }
}

impl TryFrom<String> for Scope {
    type Error = crate::oci::Invalid;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(|ImageRef { name, tag, .. }| Self { name, tag })
    }
}

impl From<Scope> for String {
    fn from(Scope { name, tag }: Scope) -> Self {
        ImageRef { name, tag, digest: None }.to_string()
    }
}

#[derive(Clone, Debug)]
pub struct Login {
    pub credentials: Credentials,
    pub registry: Option<Registry>,
}

impl<'de> Deserialize<'de> for Login {
    /// By hand, since a derived error would quote a secret that is in the wrong place.
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let fields = Value::deserialize(input)?;
        let credentials = match ["username", "password", "token"].map(|key| fields[key].as_str()) {
            [Some(username), Some(password), None] => {
                Credentials::Password { username: username.into(), password: password.into() }
            }
            [None, None, Some(token)] => Credentials::RegistryToken(token.into()),
            _ => {
                return Err(serde::de::Error::custom(
                    "credentials take a username and a password, or a token",
                ));
            }
        };
        let registry =
            fields["registry"].as_str().map(str::parse).transpose().map_err(serde::de::Error::custom)?;
        Ok(Self { credentials, registry })
    }
}

pub fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(input)? {
        Value::Null => Ok(Vec::new()),
        Value::String(one) => Ok(vec![one]),
        many => serde_json::from_value(many).map_err(serde::de::Error::custom),
    }
}

impl Order {
    pub(super) fn for_platforms_of(policy: &PolicySpec) -> Self {
        let platforms = policy.platforms.iter().map(Selector::to_string).collect();
        Self { platforms, runtime_classes: policy.runtime_classes.clone(), ..Self::default() }
    }

    /// Each once. One whose name is bad has failed already, and holds up no other.
    pub(super) fn artifacts(&self) -> Result<Vec<Artifact>, PreheatError> {
        if !(1..=ARTIFACT_LIMIT).contains(&(self.images.len() + self.blobs.len())) {
            return Err(PreheatError::bad(format!("name from 1 to {ARTIFACT_LIMIT} images and blobs")));
        }
        let images = self.images.iter().map(|text| (text, ArtifactKind::Image));
        let artifacts =
            images.chain(self.blobs.iter().map(|text| (text, ArtifactKind::Blob))).map(|(text, kind)| {
                let failed = |error| Artifact {
                    name: text.chars().take(300).collect(),
                    kind,
                    status: Status::Failed,
                    error: Some(error),
                    ..Artifact::default()
                };
                match text.trim().parse::<ImageRef>() {
                    Ok(image) if kind == ArtifactKind::Blob && image.digest.is_none() => {
                        failed("a blob is written as repository@digest".into())
                    }
                    Ok(image) => {
                        Artifact { name: image.or_latest().to_string(), kind, ..Artifact::default() }
                    }
                    Err(invalid) => failed(invalid.to_string()),
                }
            });
        let mut seen = HashSet::new();
        Ok(artifacts.filter(|artifact| seen.insert((artifact.name.clone(), artifact.kind))).collect())
    }

    /// Those that are well formed.
    pub fn names(&self) -> impl Iterator<Item = ImageRef> {
        self.images.iter().chain(&self.blobs).flat_map(|text| text.trim().parse())
    }

    /// A login for one registry must not be shown to the others in the list.
    pub(super) fn address_login(&mut self) -> Result<(), PreheatError> {
        let registries: HashSet<_> = self.names().map(|image| image.name.registry().clone()).collect();
        match &mut self.credentials {
            Some(Login { registry: None, .. }) if registries.len() > 1 => Err(PreheatError::bad(
                "the images are from several registries, so credentials need a registry",
            )),
            Some(Login { registry: registry @ None, .. }) => {
                *registry = registries.into_iter().next();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn wishes(&self, config: &Config) -> Result<Vec<Wish>, PreheatError> {
        let named = wishes(config, &self.platforms, &self.runtime_classes)?;
        let by_default = |selector| Wish { holder: Holder::Operator, selector };
        Ok(match (named.is_empty(), config.platforms.is_empty()) {
            (false, _) => named,
            (true, false) => config.platforms.iter().cloned().map(Some).map(by_default).collect(),
            (true, true) => vec![by_default(None)],
        })
    }
}

/// A platform is the operator's wish, and a runtime class its own.
pub fn wishes(config: &Config, platforms: &[String], classes: &[String]) -> Result<Vec<Wish>, PreheatError> {
    if platforms.len() + classes.len() > WISH_LIMIT {
        return Err(PreheatError::bad(format!("name at most {WISH_LIMIT} platforms and runtime classes")));
    }
    let platforms =
        platforms.iter().map(|text| Ok((Holder::Operator, text.parse().map_err(PreheatError::bad)?)));
    let classes = classes.iter().map(|class| match config.runtime_classes.get(class) {
        Some(platform) => Ok((Holder::Class(class.clone()), Selector::One(platform.clone()))),
        None => {
            let known: Vec<_> = config.runtime_classes.keys().collect();
            Err(PreheatError::bad(format!(
                "the runtime class {class:?} is not among runtimeClasses, which has {known:?}"
            )))
        }
    });
    platforms
        .chain(classes)
        .map(|wish| wish.map(|(holder, selector)| Wish { holder, selector: Some(selector) }))
        .collect()
}

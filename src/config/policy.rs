//! A preheat policy: what to warm, where and when. The file and the API write it alike.

use std::str::FromStr;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Config;
use super::filter::{Filter, Test};
use super::instance::yes;
use super::values::{Label, or_default};
use crate::clock::Moment;
use crate::oci::{Name, Registry, Repository, Selector};

const FILTER_LIMIT: usize = 32;
/// Platforms and runtime classes, in a policy or in an execution.
pub const WISH_LIMIT: usize = 64;

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Policy")]
pub struct PolicySpec {
    #[schema(value_type = String)]
    pub name: Label,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    /// An instance's id or name. Default: the default instance.
    #[serde(default)]
    pub target: Option<InstanceRef>,
    #[serde(default, alias = "artifactType")]
    pub artifact_type: ArtifactType,
    #[serde(default = "yes")]
    pub enabled: bool,
    /// A prefix of names, such as docker.io/team, that limits the policy and says who may manage it.
    #[serde(default, deserialize_with = "unless_blank")]
    #[schema(value_type = Option<String>)]
    pub project: Option<Project>,
    #[serde(default, deserialize_with = "perhaps_in_a_string")]
    #[schemars(with = "WrittenTrigger")]
    #[schema(value_type = Object)]
    pub trigger: Trigger,
    /// All must pass. With none, it selects everything in its project, and nothing without one.
    #[serde(default, deserialize_with = "perhaps_in_a_string")]
    #[schemars(with = "Vec<super::filter::WrittenFilter>")]
    #[schema(value_type = Vec<Object>)]
    pub filters: Vec<Filter>,
    #[serde(default, deserialize_with = "or_default")]
    #[schema(value_type = Vec<String>)]
    pub platforms: Vec<Selector>,
    #[serde(default, alias = "runtimeClasses", deserialize_with = "or_default")]
    pub runtime_classes: Vec<String>,
    /// Keep what it selects, until it no longer does.
    #[serde(default)]
    pub pin: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema, derive_more::Display)]
#[serde(untagged, expecting = "expected an instance's id or name")]
pub enum InstanceRef {
    Id(i64),
    Name(String),
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ArtifactType {
    #[default]
    Image,
}

impl PolicySpec {
    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        self.filters.iter().map(|filter| &filter.test)
    }

    /// What no single field shows. `is_local` is whether its target is this proxy.
    pub fn validate(&self, config: &Config, is_local: bool) -> Result<(), String> {
        let globs: Vec<_> = self
            .tests()
            .filter_map(|test| if let Test::Repository(it) = test { Some(it) } else { None })
            .collect();
        if let Some(class) =
            self.runtime_classes.iter().find(|class| !config.runtime_classes.contains_key(*class))
        {
            Err(format!("runtime_classes: {class:?} is not among runtimeClasses"))
        } else if self.pin && !is_local {
            Err("pin: only the local instance can pin".into())
        } else if self.platforms.len() + self.runtime_classes.len() > WISH_LIMIT {
            Err(format!("platforms: the limit is {WISH_LIMIT}, runtime classes included"))
        } else if self.filters.len() > FILTER_LIMIT {
            Err(format!("filters: the limit is {FILTER_LIMIT}"))
        } else if self.project.is_none() && globs.is_empty() && !self.filters.is_empty() {
            Err("filters: without a project, one of them must be for the repository".into())
        } else if let Some(fault) = globs.iter().find_map(|it| it.fault()).filter(|_| self.project.is_none())
        {
            Err(format!("filters: {fault}"))
        } else {
            Ok(())
        }
    }
}

/// Harbor sends these fields as strings of JSON.
fn perhaps_in_a_string<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    input: D,
) -> Result<T, D::Error> {
    let value = match Value::deserialize(input)? {
        Value::String(text) if text.trim().is_empty() => Value::Null,
        Value::String(text) => serde_json::from_str(&text).map_err(D::Error::custom)?,
        value => value,
    };
    Ok(serde_json::from_value::<Option<T>>(value).map_err(D::Error::custom)?.unwrap_or_default())
}

fn unless_blank<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Project>, D::Error> {
    or_default(input).and_then(|text: String| {
        (!text.is_empty()).then(|| text.parse().map_err(D::Error::custom)).transpose()
    })
}

/// A registry, and perhaps a path in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Project {
    pub registry: Registry,
    path: Option<Repository>,
}

crate::oci::from_text!(Project);
crate::oci::as_text!(Project);

impl Project {
    /// What is left of `name` below this project; empty if it is the project itself.
    pub fn relative<'a>(&self, name: &'a Name) -> Option<&'a str> {
        let repository = Some(name.repository().as_str()).filter(|_| *name.registry() == self.registry)?;
        let Some(path) = &self.path else { return Some(repository) };
        let rest = repository.strip_prefix(path.as_str())?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn join(&self, relative: &str) -> Option<Name> {
        format!("{self}/{relative}").parse().ok()
    }
}

impl FromStr for Project {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (registry, path) =
            text.trim_end_matches('/').split_once('/').unwrap_or((text.trim_end_matches('/'), ""));
        let path = (!path.is_empty()).then(|| path.parse()).transpose();
        match (registry.parse(), path) {
            (Ok(parsed), Ok(path)) if Registry::looks_like_one(registry) => {
                Ok(Self { registry: parsed, path })
            }
            _ => Err(format!("{text:?} is not a registry or a path in one, such as docker.io/team")),
        }
    }
}

impl std::fmt::Display for Project {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.registry)?;
        self.path.iter().try_for_each(|path| write!(f, "/{path}"))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    JsonSchema,
    ToSchema,
    derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum TriggerType {
    #[default]
    Manual,
    #[serde(alias = "scheduled")]
    Cron,
    #[serde(alias = "event_based")]
    Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Push,
    Scan,
    Label,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Trigger")]
struct WrittenTrigger {
    #[serde(rename = "type")]
    kind: TriggerType,
    #[serde(default, alias = "triggerSetting", deserialize_with = "or_default")]
    trigger_setting: TriggerSetting,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TriggerSetting {
    /// Five fields, or six with seconds first, in UTC.
    #[serde(skip_serializing_if = "String::is_empty")]
    cron: String,
    /// Default: all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    events: Vec<EventKind>,
    /// How often Harbor is asked about labels. Default: 1m.
    #[serde(skip_serializing_if = "String::is_empty")]
    interval: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(try_from = "WrittenTrigger", into = "WrittenTrigger")]
pub struct Trigger {
    written: WrittenTrigger,
    cron: Option<Box<Cron>>,
    interval: Option<Duration>,
}

impl Trigger {
    pub fn kind(&self) -> TriggerType {
        self.written.kind
    }

    pub fn fires_on(&self, event: EventKind) -> bool {
        let events = &self.written.trigger_setting.events;
        self.kind() == TriggerType::Event && (events.is_empty() || events.contains(&event))
    }

    pub fn next_after(&self, moment: Moment) -> Option<Moment> {
        // Whole seconds, or a time that has just fired could be found again.
        let after = jiff::Timestamp::from_second(moment.micros() / 1_000_000)
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let next = self.cron.as_ref()?.find_next_occurrence(&after, false).ok()?;
        Some(Moment::from_micros(next.timestamp().as_microsecond()))
    }

    pub fn label_interval(&self) -> Duration {
        self.interval.unwrap_or(Duration::from_mins(1))
    }
}

impl TryFrom<WrittenTrigger> for Trigger {
    type Error = String;

    fn try_from(written: WrittenTrigger) -> Result<Self, String> {
        let TriggerSetting { cron, interval, .. } = &written.trigger_setting;
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .build();
        let bad_cron = |cause: &dyn std::fmt::Display| {
            format!("the cron {cron:?} is not five or six valid fields: {cause}")
        };
        let parsed = (written.kind == TriggerType::Cron)
            .then(|| parser.parse(cron))
            .transpose()
            .map_err(|cause| bad_cron(&cause))?;
        let parse_interval = || {
            humantime::parse_duration(interval)
                .ok()
                .filter(|it| it.as_secs() > 0)
                .ok_or("the interval must be 1s or more")
        };
        let interval = (!interval.is_empty()).then(parse_interval).transpose()?;
        let trigger = Self { cron: parsed.map(Box::new), interval, written: written.clone() };
        match trigger.cron.is_some() && trigger.next_after(Moment::now()).is_none() {
            true => Err(bad_cron(&"it never fires")),
            false => Ok(trigger),
        }
    }
}

impl From<Trigger> for WrittenTrigger {
    fn from(trigger: Trigger) -> Self {
        trigger.written
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn crons_of_five_and_six_fields_fire_in_utc() {
        let monday: Moment = serde_json::from_value(json!("2027-01-04T10:02:30.5Z")).unwrap();
        let trigger = |cron| {
            serde_json::from_value::<Trigger>(json!({"type": "scheduled", "trigger_setting": {"cron": cron}}))
        };
        for (cron, next) in [
            ("*/5 * * * *", "04T10:05:00"),
            ("30 2 10 * * *", "05T10:02:30"),
            ("0 5/10 * ? * *", "04T10:05:00"),
            ("0 0 * * SUN", "10T00:00:00"),
        ] {
            assert_eq!(
                json!(trigger(cron).unwrap().next_after(monday)),
                json!(format!("2027-01-{next}.000Z")),
                "{cron}"
            );
        }
        for cron in ["", "* * *", "61 * * * *", "0 0 0 1 1 * 2030", "0 0 31 2 *"] {
            assert!(trigger(cron).is_err(), "{cron}");
        }
    }
}

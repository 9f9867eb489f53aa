//! The instances and the policies that exist, in memory and in the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::{PreheatError, Result};
use crate::cache::CacheError;
use crate::catalog::Catalog;
use crate::clock::Moment;
use crate::config::{InstanceSpec, PolicySpec};

const LIMIT: usize = 1000;
const RECORD_LIMIT: usize = 64 << 10;
/// What a client gets, and may send back with its changes.
const READ_ONLY: [&str; 4] = ["id", "origin", "status", "setup_timestamp"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    BuiltIn,
    /// The configuration file, which alone can change it.
    File,
    Api,
}

#[derive(Clone, Debug)]
pub struct Defined<S> {
    pub id: i64,
    pub origin: Origin,
    /// Seconds since the Unix epoch.
    pub setup_timestamp: i64,
    pub spec: S,
}

pub type Instance = Defined<InstanceSpec>;
pub type Policy = Defined<PolicySpec>;

pub trait Spec: Serialize + DeserializeOwned + Clone {
    const KIND: &str;

    fn name(&self) -> &str;

    /// With what no answer may show.
    fn in_full(&self) -> Value {
        json!(self)
    }

    /// Reads `fields`, taking those that are omitted from `base`. An error names its field.
    fn read(base: Option<&Self>, fields: Map<String, Value>) -> Result<Self> {
        let mut all = base.map_or_else(|| json!({}), Self::in_full);
        for (key, value) in fields.into_iter().filter(|(key, _)| !READ_ONLY.contains(&key.as_str())) {
            // The file's spelling must replace the other, and not stand beside it.
            let is_same = |known: &&String| known.replace('_', "").eq_ignore_ascii_case(&key);
            let known = all.as_object().and_then(|all| all.keys().find(is_same)).cloned();
            all[known.unwrap_or(key)] = value;
        }
        if all.to_string().len() > RECORD_LIMIT {
            return Err(PreheatError::bad(format!("the {} is over the limit of 64 KiB", Self::KIND)));
        }
        serde_path_to_error::deserialize(all).map_err(PreheatError::bad)
    }
}

impl Spec for InstanceSpec {
    const KIND: &str = "instance";

    fn name(&self) -> &str {
        self.name.as_str()
    }

    fn in_full(&self) -> Value {
        let mut all = json!(self);
        all["auth_data"] = self.auth_data.expose();
        all
    }
}

impl Spec for PolicySpec {
    const KIND: &str = "policy";

    fn name(&self) -> &str {
        self.name.as_str()
    }
}

pub struct Table<S> {
    entries: BTreeMap<i64, Arc<Defined<S>>>,
    last_id: i64,
}

impl<S: Spec> Table<S> {
    pub async fn load(catalog: &Catalog) -> Result<Self> {
        let mut table = Self { entries: BTreeMap::new(), last_id: 0 };
        table.reload(catalog).await.map(|()| table)
    }

    /// An entry that has not changed stays the same one, with its timer and with the file's secrets.
    pub async fn reload(&mut self, catalog: &Catalog) -> Result<()> {
        let (rows, mut entries) = (catalog.definitions(S::KIND).await?, BTreeMap::new());
        self.last_id = rows.last().map_or(0, |(id, _)| *id);
        for (id, record) in rows.into_iter().filter(|(_, record)| !record.is_empty()) {
            let damaged = |error| {
                CacheError::Storage(format!("{} {id} in the catalog is damaged: {error}", S::KIND).into())
            };
            let (origin, setup_timestamp, spec) = serde_json::from_str(&record).map_err(damaged)?;
            let known = self.entries.get(&id).filter(|known| known.record() == record).cloned();
            entries
                .insert(id, known.unwrap_or_else(|| Arc::new(Defined { id, origin, setup_timestamp, spec })));
        }
        self.entries = entries;
        Ok(())
    }

    pub fn all(&self) -> Vec<Arc<Defined<S>>> {
        self.entries.values().cloned().collect()
    }

    pub fn get(&self, id: i64) -> Result<Arc<Defined<S>>> {
        self.entries.get(&id).cloned().ok_or(PreheatError::Absent(S::KIND))
    }

    pub fn named(&self, name: &str) -> Option<Arc<Defined<S>>> {
        self.entries.values().find(|entry| entry.spec.name() == name).cloned()
    }

    /// Replaces `old`, or adds one.
    pub async fn save(
        &mut self,
        catalog: &Catalog,
        old: Option<&Defined<S>>,
        origin: Origin,
        spec: S,
    ) -> Result<Arc<Defined<S>>> {
        let (id, setup_timestamp) = old
            .map_or((self.last_id + 1, Moment::now().micros() / 1_000_000), |old| {
                (old.id, old.setup_timestamp)
            });
        if self.named(spec.name()).is_some_and(|other| other.id != id) {
            return Err(PreheatError::Conflict(format!(
                "name: another {} is named {}",
                S::KIND,
                spec.name()
            )));
        }
        if old.is_none() && self.entries.len() >= LIMIT {
            return Err(PreheatError::Conflict(format!("the limit of {LIMIT} has been reached")));
        }
        let entry = Arc::new(Defined { id, origin, setup_timestamp, spec });
        self.last_id = self.last_id.max(id);
        catalog.save_definition(S::KIND, id, entry.record()).await?;
        self.entries.insert(id, Arc::clone(&entry));
        Ok(entry)
    }

    pub async fn delete(&mut self, catalog: &Catalog, id: i64) -> Result<()> {
        catalog.save_definition(S::KIND, id, String::new()).await?;
        self.entries.remove(&id);
        Ok(())
    }
}

impl<S: Spec> Defined<S> {
    /// As the catalog has it. The file's secrets stay in the file.
    fn record(&self) -> String {
        let spec = if self.origin == Origin::File { json!(self.spec) } else { self.spec.in_full() };
        json!([self.origin, self.setup_timestamp, spec]).to_string()
    }

    pub(super) fn unless_declared(&self) -> Result<()> {
        match self.origin {
            Origin::File => Err(PreheatError::Conflict(format!(
                "this {} is declared in the configuration file; change it there",
                S::KIND
            ))),
            Origin::BuiltIn | Origin::Api => Ok(()),
        }
    }

    pub(super) fn unless_fixed(&self) -> Result<()> {
        match self.origin {
            Origin::BuiltIn => {
                Err(PreheatError::Conflict(format!("the built-in {} cannot be deleted", S::KIND)))
            }
            Origin::File | Origin::Api => self.unless_declared(),
        }
    }
}

//! Serving stock: what was imported or pushed. It is on a shelf under its source name, apart from what is
//! proxied, so it needs no upstream's word and opens no way to that content.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::RwLock;
use serde_json::value::RawValue;

use super::gate::{Pull, Way};
use super::memory::{HeldBlob, HeldManifest};
use super::repo::Repo;
use super::{CacheError, Core, Result, Target};
use crate::clock::Moment;
use crate::mapping::Mapping;
use crate::oci::{Digest, Name, Reference, Tag};

#[derive(Default)]
pub(super) struct Stock {
    /// Spares a plain mirror the lock.
    has_shelves: AtomicBool,
    shelves: RwLock<Shelves>,
    /// Held while stock is added or removed.
    pub changing: tokio::sync::Mutex<()>,
    /// Shared by those who load rows into memory, so that none brings back what has just been removed.
    pub loading: tokio::sync::RwLock<()>,
}

#[derive(Default)]
struct Shelves {
    mapping: Mapping,
    by_source: HashMap<Name, Arc<Repo>>,
    /// Those whose name the mapping changes.
    by_target: HashMap<Name, Vec<Arc<Repo>>>,
}

impl Shelves {
    fn add(&mut self, shelf: Arc<Repo>) {
        if let Some((target, _)) = self.mapping.map(&shelf.name).ok().filter(|(it, _)| *it != shelf.name) {
            self.by_target.entry(target).or_default().push(Arc::clone(&shelf));
        }
        self.by_source.insert(shelf.name.clone(), shelf);
    }
}

impl Stock {
    pub fn set_mapping(&self, mapping: &Mapping) {
        let mut shelves = self.shelves.write();
        let old =
            std::mem::replace(&mut *shelves, Shelves { mapping: mapping.clone(), ..Shelves::default() });
        old.by_source.into_values().for_each(|shelf| shelves.add(shelf));
    }

    /// Makes it if it is new.
    pub fn shelf(&self, name: &Name) -> Arc<Repo> {
        let mut shelves = self.shelves.write();
        self.has_shelves.store(true, Relaxed);
        shelves.by_source.get(name).cloned().unwrap_or_else(|| {
            let shelf = Arc::new(Repo::shelf(name.clone()));
            shelves.add(Arc::clone(&shelf));
            shelf
        })
    }

    pub fn remove_shelf(&self, name: &Name) {
        let mut shelves = self.shelves.write();
        shelves.by_source.remove(name);
        if let Ok((target, _)) = shelves.mapping.map(name) {
            shelves.by_target.entry(target).and_modify(|all| all.retain(|shelf| shelf.name != *name));
        }
    }

    /// Those that serve a name. A mapped name stands for its source only while it has just one.
    pub fn serving(&self, source: &Name, target: &Name) -> Vec<Arc<Repo>> {
        if !self.has_shelves.load(Relaxed) {
            return Vec::new();
        }
        let shelves = self.shelves.read();
        let other = match shelves.by_target.get(target).map(Vec::as_slice) {
            _ if source != target => shelves.by_source.get(target),
            Some([only]) => Some(only),
            _ => None,
        };
        shelves.by_source.get(source).into_iter().chain(other).cloned().collect()
    }
}

impl Core {
    pub(super) async fn shelved_manifest(
        self: &Arc<Self>,
        shelf: &Repo,
        reference: &Reference,
    ) -> Result<Option<Arc<HeldManifest>>> {
        let known = match reference {
            Reference::Tag(tag) => self.memory.tag(shelf.id, tag).map(|it| Arc::clone(&it.held)),
            Reference::Digest(digest) => self.memory.manifest(shelf.id, digest),
        };
        if known.is_some() {
            return Ok(known);
        }
        let _loading = self.stock.loading.read().await;
        match reference {
            Reference::Tag(tag) => Ok(self.held_tag(shelf, tag).await?.map(|it| Arc::clone(&it.held))),
            Reference::Digest(digest) => self.held_manifest(shelf, digest).await,
        }
    }
}

impl Target {
    pub(super) fn shelves(&self) -> Vec<Arc<Repo>> {
        let mut shelves = self.core.stock.serving(&self.source, self.name());
        // Another replica may have taken the first push a moment ago.
        if let Some(own) = self.own_shelf.as_ref().filter(|own| shelves.iter().all(|it| it.id != own.id)) {
            shelves.push(Arc::clone(own));
        }
        shelves
    }

    pub(super) fn pull_from(&self, shelf: Arc<Repo>) -> Pull {
        Pull::new(&Arc::new(Self { repo: shelf, ..self.clone() }), Way::Trusted)
    }

    /// What was not found for an outage is left to the upstream, if there is one.
    pub(super) fn unless_proxied<T>(&self, found: Result<Option<T>>) -> Result<Option<T>> {
        found.or_else(|error| {
            if self.is_proxied && !self.config.offline && self.core.catalog.is_shared() {
                Ok(None)
            } else {
                Err(error)
            }
        })
    }

    pub async fn stocked_manifest(&self, reference: &Reference) -> Result<Option<Arc<HeldManifest>>> {
        Ok(self.find_manifest(reference).await?.map(|(_, held)| held))
    }

    pub(super) async fn find_manifest(
        &self,
        reference: &Reference,
    ) -> Result<Option<(Arc<Repo>, Arc<HeldManifest>)>> {
        for shelf in self.shelves() {
            let found = Box::pin(self.manifest_on(&shelf, reference)).await;
            if let Ok(Some(held)) = found {
                held.entry.iter().for_each(|entry| entry.touch(Moment::now()));
                return Ok(Some((shelf, held)));
            }
            // The upstream's tag of that name may be another image.
            if let Reference::Tag(tag) = reference
                && self.is_proxied
                && Box::pin(self.core.catalog.tag_history(&shelf.key, tag))
                    .await
                    .is_ok_and(|it| !it.is_empty())
            {
                found?;
                return Err(CacheError::Storage(
                    format!("{}:{tag} is damaged; import it again", shelf.name).into(),
                ));
            }
            self.unless_proxied(found)?;
        }
        Ok(None)
    }

    /// A replica reads a pushed tag each time, so that a pull which follows a push never gets the old image.
    async fn manifest_on(&self, shelf: &Repo, reference: &Reference) -> Result<Option<Arc<HeldManifest>>> {
        let (Reference::Tag(tag), Some(_)) = (reference, &self.own_shelf) else {
            return self.core.shelved_manifest(shelf, reference).await;
        };
        match self.core.catalog.tag_history(&shelf.key, tag).await?.first() {
            Some((digest, _)) => self.core.shelved_manifest(shelf, &Reference::Digest(*digest)).await,
            None => Ok(None),
        }
    }

    pub async fn stocked_size(&self, digest: &Digest) -> Result<Option<u64>> {
        match self.stocked_blob(digest).await? {
            Some(held) => Ok(Some(held.entry.size)),
            None => Ok(self.stocked_in_bucket(digest).await?.map(|(_, size)| size)),
        }
    }

    pub(super) async fn stocked_in_bucket(&self, digest: &Digest) -> Result<Option<(Arc<Repo>, u64)>> {
        for shelf in self.shelves() {
            if let Some(size) = self.core.shared_size(&shelf, digest).await? {
                return Ok(Some((shelf, size)));
            }
        }
        Ok(None)
    }

    pub(super) async fn stocked_blob(&self, digest: &Digest) -> Result<Option<Arc<HeldBlob>>> {
        for shelf in self.shelves() {
            let load = || async {
                let _loading = self.core.stock.loading.read().await;
                self.core.held_blob(&shelf, digest).await
            };
            let held = match self.core.memory.blob(shelf.id, digest) {
                None => Box::pin(load()).await?,
                known => known,
            };
            if held.is_some() {
                return Ok(held);
            }
        }
        Ok(None)
    }

    pub(super) async fn stocked_tags(&self) -> Result<Vec<Tag>> {
        let mut tags = Vec::new();
        for shelf in self.shelves() {
            let listed = self.core.catalog.tags(&shelf.key).await.map(Some).map_err(Into::into);
            tags.extend(self.unless_proxied(listed)?.into_iter().flatten());
        }
        Ok(tags)
    }

    /// `None` if the subject is the upstream's to speak for.
    pub(super) async fn stocked_referrers(&self, subject: &Digest) -> Result<Option<Vec<Box<RawValue>>>> {
        if self.is_proxied && self.stocked_manifest(&Reference::Digest(*subject)).await?.is_none() {
            return Ok(None);
        }
        let mut all = BTreeMap::new();
        for shelf in self.shelves() {
            all.extend(self.core.catalog.stock_referrers(&shelf.key, subject).await?);
        }
        Ok(Some(all.into_values().flat_map(RawValue::from_string).collect()))
    }
}

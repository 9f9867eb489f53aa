//! What is known about a repository as a whole: whom its upstream lets in, and what it has just served.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::error::{Result, warn_unless_saved};
use super::read_ahead::Recent;
use crate::catalog::{RepositoryRecord, Tiers, Visibility, is_shelf, shelf_key};
use crate::clock::{Latest, Moment};
use crate::oci::{Algorithm, Digest, Name};

/// Stands for a name in keys. It is a hash that nobody can match with a name of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RepoId(u128);

impl RepoId {
    pub fn of(key: &str) -> Self {
        Self(
            Algorithm::Sha256
                .digest(key.as_bytes())
                .as_bytes()
                .iter()
                .fold(0, |id, &byte| id << 8 | u128::from(byte)),
        )
    }
}

/// The upstream's word on whether one identity may read one repository.
#[derive(Default)]
pub struct Standing {
    pub granted: Latest,
    pub refused: Latest,
    /// When the upstream last failed to say.
    pub unanswered: Latest,
    pub refreshed: Latest,
}

impl Standing {
    /// `None` unless the last word was yes.
    pub fn granted_at(&self) -> Option<Moment> {
        Some(self.granted.get()).filter(|&at| at != Moment::NEVER && at >= self.refused.get())
    }

    /// `None` unless the last word was no.
    pub fn refused_at(&self) -> Option<Moment> {
        Some(self.refused.get()).filter(|&at| at > self.granted.get())
    }
}

pub struct Repo {
    pub id: RepoId,
    pub name: Name,
    /// The name as the catalog has it.
    pub key: String,
    /// Anonymous clients' standing.
    pub public: Standing,
    /// When a blob was last served anonymously with no manifest to ask about. That says less than a
    /// manifest does, so it counts only where there is no doubt.
    pub blobs_granted: Latest,
    pub is_on_anonymous_mirror: AtomicBool,
    /// Whether something was fetched with a secret, so that only a manifest can show it to be public.
    is_doubtful: AtomicBool,
    /// A manifest with which to ask again.
    pub witness: Mutex<Option<Digest>>,
    pub recent: Recent,
    saved: tokio::sync::Mutex<RepositoryRecord>,
}

impl Repo {
    fn new(name: Name, key: String, record: RepositoryRecord) -> Self {
        let if_it_is = |visibility| {
            Latest::new(if record.visibility == visibility { Moment::LONG_AGO } else { Moment::NEVER })
        };
        Self {
            id: RepoId::of(&key),
            public: Standing {
                granted: if_it_is(Visibility::Public),
                refused: if_it_is(Visibility::Private),
                ..Standing::default()
            },
            blobs_granted: if_it_is(Visibility::Blobs),
            is_on_anonymous_mirror: AtomicBool::new(false),
            is_doubtful: (record.visibility == Visibility::Doubtful).into(),
            witness: record.witness.into(),
            recent: Recent::default(),
            saved: record.into(),
            name,
            key,
        }
    }

    /// Where a name's stock is. No upstream has a word on it.
    pub fn shelf(name: Name) -> Self {
        let key = shelf_key(&name);
        Self::new(name, key, RepositoryRecord::default())
    }

    pub fn is_shelf(&self) -> bool {
        is_shelf(&self.key)
    }

    /// Takes up what another replica has learnt from the upstream, unless this one has a later word.
    pub async fn adopt(&self, record: RepositoryRecord, as_of: Moment) {
        let mut saved = self.saved.lock().await;
        match record.visibility {
            Visibility::Public => _ = self.public.granted.advance(as_of),
            Visibility::Private => _ = self.public.refused.advance(as_of),
            Visibility::Blobs => _ = self.blobs_granted.advance(Moment::LONG_AGO),
            Visibility::Unknown => self.public.granted.clear(),
            Visibility::Doubtful => {
                self.public.granted.clear();
                self.note_use_of_secret();
            }
        }
        let mut witness = self.witness.lock();
        (*witness, *saved) = (witness.or(record.witness), record);
    }

    pub fn blobs_granted_at(&self) -> Option<Moment> {
        Some(self.blobs_granted.get()).filter(|&at| at != Moment::NEVER && !self.is_doubtful())
    }

    pub fn note_use_of_secret(&self) {
        self.is_doubtful.store(true, Relaxed);
    }

    pub fn is_doubtful(&self) -> bool {
        self.is_doubtful.load(Relaxed) || self.public.refused.get() != Moment::NEVER
    }

    /// Content is recorded only after this has succeeded, so that no restart finds it under an old status.
    pub async fn save(&self, catalog: &Tiers) -> bool {
        self.save_if(catalog, |_| true).await
    }

    /// Leaves no row for a name that has never held anything.
    pub async fn save_change(&self, catalog: &Tiers) {
        self.save_if(catalog, |saved| *saved != RepositoryRecord::default()).await;
    }

    async fn save_if(&self, catalog: &Tiers, is_wanted: impl FnOnce(&RepositoryRecord) -> bool) -> bool {
        let mut saved = self.saved.lock().await;
        let record = RepositoryRecord { visibility: self.visibility(), witness: *self.witness.lock() };
        // Any witness will do, so a new one alone is not worth a write.
        let is_news =
            record.visibility != saved.visibility || record.witness.is_some() != saved.witness.is_some();
        if is_news && is_wanted(&saved) {
            let as_of = self.public.granted_at().or(self.public.refused_at()).unwrap_or(Moment::LONG_AGO);
            warn_unless_saved(
                catalog.save_repository(&self.key, record, as_of).await.map(|()| *saved = record),
            );
        }
        saved.visibility == record.visibility
    }

    fn visibility(&self) -> Visibility {
        match (self.public.granted_at(), self.public.refused_at(), self.blobs_granted_at()) {
            (Some(_), ..) => Visibility::Public,
            (_, Some(_), _) => Visibility::Private,
            (.., Some(_)) => Visibility::Blobs,
            _ if self.is_doubtful() => Visibility::Doubtful,
            _ => Visibility::Unknown,
        }
    }
}

/// Sees to it that a name has one [`Repo`] at a time, so that a refusal reaches everyone who uses it.
#[derive(Default)]
pub struct Repos(Mutex<HashMap<Name, Weak<Repo>>>);

impl Repos {
    pub fn in_use(&self, name: &Name) -> Option<Arc<Repo>> {
        self.0.lock().get(name).and_then(Weak::upgrade)
    }

    pub fn all_in_use(&self) -> Vec<Arc<Repo>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub async fn get(&self, name: Name, catalog: &Tiers) -> Result<Arc<Repo>> {
        if let Some(repo) = self.in_use(&name) {
            return Ok(repo);
        }
        let key = name.to_string();
        let record = catalog.repository(&key).await?;
        let mut repos = self.0.lock();
        if repos.len() == repos.capacity() {
            repos.retain(|_, repo| repo.strong_count() > 0);
            let live = repos.len();
            repos.reserve(live);
        }
        let slot = repos.entry(name.clone()).or_default();
        let repo = slot.upgrade().unwrap_or_else(|| Arc::new(Repo::new(name, key, record)));
        *slot = Arc::downgrade(&repo);
        Ok(repo)
    }
}

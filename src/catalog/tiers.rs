//! The catalog as a pull sees it. A replica has the shared database, and in its own file a copy of what it
//! has read and written there. The copy spares the database, and stands in for it while it is down.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::outbox::{Outbox, Write};
use super::{Catalog, Delivery, Notice, Removed, RepositoryRecord, Result, Visibility, describe, is_shelf};
use crate::clock::Moment;
use crate::metrics::METRICS;
use crate::oci::{Descriptor, Digest, Manifest, Name, Tag};

const PULL_PATIENCE: Duration = Duration::from_secs(2);
const WRITE_PATIENCE: Duration = Duration::from_secs(20);

/// It derefs to the catalog that has the last word.
pub struct Tiers {
    main: Catalog,
    /// `None` on a single node, whose own file is the main one.
    copy: Option<Catalog>,
    /// Of this process. Older ones sort first.
    pub replica: String,
    outbox: Outbox,
    is_up: AtomicBool,
}

impl Deref for Tiers {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.main
    }
}

impl Tiers {
    pub fn new(own: Catalog, shared: Option<Catalog>, replica: String) -> Self {
        let (main, copy) = match shared {
            Some(shared) => (Catalog { sender: Some(replica.clone()), ..shared }, Some(own)),
            None => (own, None),
        };
        Self { main, copy, replica, outbox: Outbox::default(), is_up: true.into() }
    }

    pub fn is_shared(&self) -> bool {
        self.copy.is_some()
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    /// The one in the data directory.
    pub fn own(&self) -> &Catalog {
        self.copy.as_ref().unwrap_or(&self.main)
    }

    /// Runs a query of the shared database that a pull waits for. Once one has failed, the others fail at
    /// once, until [`Self::watch`] has seen an answer.
    pub async fn briefly<T>(&self, query: impl Future<Output = Result<T>>) -> Result<T> {
        if !self.is_up() {
            return Err(sqlx::Error::PoolTimedOut);
        }
        self.watch(query).await
    }

    /// Runs a query of the shared database, and takes note of whether that is up.
    pub async fn watch<T>(&self, query: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(PULL_PATIENCE, query).await.unwrap_or(Err(sqlx::Error::PoolTimedOut));
        METRICS.shared_up.with_label_values(&["database"]).set(answer.is_ok().into());
        match (&answer, self.is_up.swap(answer.is_ok(), Relaxed)) {
            (Err(error), true) => tracing::warn!("going on without the database: {}", describe(error)),
            (Ok(_), false) => tracing::info!("the database answers again"),
            _ => {}
        }
        answer
    }

    /// Runs a write that may be long, and gives it up once the database has been down for a while. Otherwise
    /// one that got no answer would hold its locks for as long as TCP tries.
    pub async fn unless_down<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        let stays_down = async {
            let mut looks = 0;
            while looks < 5 {
                sleep(Duration::from_secs(1)).await;
                looks = if self.is_up() { 0 } else { looks + 1 };
            }
        };
        tokio::select! {
            written = write => written,
            () = stays_down => Err(sqlx::Error::PoolTimedOut),
        }
    }

    /// Tells the other replicas, if there are any. See [`Self::flush`].
    pub fn announce(&self, notice: Notice) {
        self.send_later(Write::Notice { from: self.replica.clone(), notice });
    }

    pub fn send_later(&self, write: Write) {
        if self.is_shared() {
            self.outbox.add(write);
        }
    }

    /// Returns once the shared database has all that was written so far.
    pub async fn flush(&self) -> Result<()> {
        timeout(WRITE_PATIENCE, self.outbox.send(&self.main)).await.unwrap_or(Err(sqlx::Error::PoolTimedOut))
    }

    /// Runs for as long as a replica does.
    pub async fn keep_sending(&self) {
        loop {
            self.outbox.filled.notified().await;
            while self.flush().await.is_err() {
                sleep(Duration::from_millis(500)).await;
            }
        }
    }

    async fn write(&self, write: Write) -> Result<()> {
        self.own().apply(&write).await?;
        self.send_later(write);
        Ok(())
    }

    pub async fn add_link(&self, key: &str, digest: &Digest, size: u64) -> Result<()> {
        self.write(Write::Link(key.into(), Descriptor { digest: *digest, size })).await
    }

    pub async fn add_manifest(&self, key: &str, manifest: &Manifest) -> Result<()> {
        if manifest.outline.is_index {
            let entries = manifest.outline.manifests.iter().map(|entry| entry.digest).collect();
            self.write(Write::Entries(key.into(), manifest.digest, entries)).await?;
        }
        self.write(Write::Manifest(key.into(), manifest.digest, manifest.media_type.as_str().into())).await
    }

    pub async fn set_tag(&self, key: &str, tag: &Tag, digest: &Digest, seen: Moment) -> Result<()> {
        self.write(Write::Tag(key.into(), tag.clone(), *digest, seen)).await?;
        self.announce(Notice::Added { key: key.into(), tags: vec![(tag.to_string(), *digest)] });
        Ok(())
    }

    /// Does nothing unless the repository holds `subject`, with whose eviction the answer goes.
    pub async fn save_referrer_list(&self, key: &str, subject: &Digest, answer: &str) -> Result<()> {
        self.write(Write::ReferrerList(key.into(), *subject, answer.into())).await
    }

    /// `as_of` is the date of the upstream's word.
    pub async fn save_repository(&self, name: &str, record: RepositoryRecord, as_of: Moment) -> Result<()> {
        self.write(Write::Repository(name.into(), record, as_of)).await?;
        self.announce(Notice::Repository { name: name.into(), record, as_of: as_of.micros() });
        Ok(())
    }

    /// See [`Catalog::add_stock`].
    pub async fn add_stock(&self, deliveries: &[Delivery], now: Moment) -> Result<bool> {
        let is_added = self.unless_down(self.main.add_stock(deliveries, now)).await?;
        match self.copy.as_ref().filter(|_| is_added) {
            Some(copy) => copy.add_stock(deliveries, now).await,
            None => Ok(is_added),
        }
    }

    pub async fn remove_from_copy(&self, key: &str, Removed { tags, digests }: &Removed) -> Result<()> {
        let Some(copy) = &self.copy else { return Ok(()) };
        for tag in tags {
            copy.unlink(key, Some(tag), &[]).await?;
        }
        copy.unlink(key, None, digests).await
    }

    /// What the copy and the main catalog say. A single node has only the latter.
    async fn both<'a, T: Default>(
        &'a self,
        query: impl Fn(&'a Catalog) -> BoxFuture<'a, Result<T>>,
    ) -> Result<(T, Result<T>)> {
        match &self.copy {
            Some(copy) => Ok((query(copy).await?, self.briefly(query(&self.main)).await)),
            None => Ok((T::default(), Ok(query(&self.main).await?))),
        }
    }

    /// A fact about proxied content stays true, so the copy's word is enough. Stock can be removed, so
    /// there it counts only in an outage. `to_copy` is how a fact is written down.
    async fn find<'a, T: Clone>(
        &'a self,
        key: &str,
        query: impl Fn(&'a Catalog) -> BoxFuture<'a, Result<Option<T>>>,
        to_copy: impl FnOnce(T) -> Write,
    ) -> Result<Option<T>> {
        let Some(copy) = &self.copy else { return query(&self.main).await };
        let known = query(copy).await?;
        if known.is_some() && !is_shelf(key) {
            return Ok(known);
        }
        match self.briefly(query(&self.main)).await {
            Ok(Some(found)) if known.is_none() => {
                copy.apply(&to_copy(found.clone())).await.map(|()| Some(found))
            }
            Err(_) if known.is_some() || !is_shelf(key) => Ok(known),
            answer => answer,
        }
    }

    pub async fn media_type(&self, key: &str, digest: &Digest) -> Result<Option<String>> {
        let to_copy = |media_type| Write::Manifest(key.into(), *digest, media_type);
        self.find(key, |it| it.media_type(key, digest).boxed(), to_copy).await
    }

    pub async fn blob_size(&self, key: &str, digest: &Digest) -> Result<Option<u64>> {
        let to_copy = |size| Write::Link(key.into(), Descriptor { digest: *digest, size });
        self.find(key, |it| it.blob_size(key, digest).boxed(), to_copy).await
    }

    pub async fn referrer_list(&self, key: &str, subject: &Digest) -> Result<Option<String>> {
        let (known, shared) = self.both(|it| it.referrer_list(key, subject).boxed()).await?;
        Ok(shared.ok().flatten().or(known))
    }

    pub async fn tag_history(&self, key: &str, tag: &Tag) -> Result<Vec<(Digest, Moment)>> {
        let (mut history, shared) = self.both(|it| it.tag_history(key, tag).boxed()).await?;
        let shared = match shared {
            Err(error) if history.is_empty() && is_shelf(key) => return Err(error),
            Err(_) => return Ok(history),
            Ok(shared) => shared,
        };
        if let Some(copy) = self.copy.as_ref().filter(|_| history.first() != shared.first()) {
            if is_shelf(key) {
                copy.unlink(key, Some(tag), &[]).await?;
                history.clear();
            }
            if let Some(&(digest, seen)) = shared.first() {
                copy.apply(&Write::Tag(key.into(), tag.clone(), digest, seen)).await?;
            }
        }
        history.extend(shared);
        history.sort_by_key(|&(_, seen)| std::cmp::Reverse(seen));
        history.dedup_by_key(|(digest, _)| *digest);
        Ok(history)
    }

    /// In any order, and perhaps twice.
    pub async fn tags(&self, key: &str) -> Result<Vec<Tag>> {
        match self.both(|it| it.tags(key).boxed()).await? {
            (_, shared) if is_shelf(key) => shared,
            (known, shared) => Ok([known, shared.unwrap_or_default()].concat()),
        }
    }

    pub async fn linked_repositories(&self, digest: &Digest, registry: &str) -> Result<Vec<Name>> {
        let (known, shared) = self.both(|it| it.linked_repositories(digest, registry).boxed()).await?;
        Ok([known, shared.unwrap_or_default()].concat())
    }

    pub async fn likely_witnesses(&self, key: &str) -> Result<Vec<Digest>> {
        let (known, shared) = self.both(|it| it.likely_witnesses(key).boxed()).await?;
        Ok(shared.unwrap_or(known))
    }

    /// Where the two disagree, the one that lets fewer in counts.
    pub async fn repository(&self, name: &str) -> Result<RepositoryRecord> {
        let (known, shared) = self.both(|it| it.repository(name).boxed()).await?;
        let is_closed = matches!(known.visibility, Visibility::Private | Visibility::Doubtful);
        let record =
            shared.ok().filter(|it| !is_closed && *it != RepositoryRecord::default()).unwrap_or(known);
        if let Some(copy) = self.copy.as_ref().filter(|_| record != known) {
            copy.apply(&Write::Repository(name.into(), record, Moment::LONG_AGO)).await?;
        }
        Ok(record)
    }

    pub async fn close(&self) {
        timeout(PULL_PATIENCE, self.main.close()).await.ok();
        self.own().close().await;
    }
}

impl Catalog {
    pub async fn apply(&self, write: &Write) -> Result<()> {
        write.apply(&mut *self.writer.acquire().await?).await
    }
}

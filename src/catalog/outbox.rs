//! Writes that no pull should wait for. They reach the shared database in order, once it answers.

use std::collections::VecDeque;

use parking_lot::Mutex;
use sqlx::{AnyConnection, query};
use tokio::sync::Notify;

use super::content::{add_link, add_manifest, save_referrer_list, set_tag};
use super::inventory::add_entries;
use super::replicas::add_notice;
use super::repositories::save_repository;
use super::{Catalog, Notice, RepositoryRecord, Result};
use crate::clock::Moment;
use crate::oci::{Descriptor, Digest, Tag};

const BATCH: usize = 256;
const LIMIT: usize = 100_000;

/// Those that start with a text are about the repository with that key.
#[derive(Clone)]
pub enum Write {
    Repository(String, RepositoryRecord, Moment),
    Link(String, Descriptor),
    /// With its media type.
    Manifest(String, Digest, String),
    /// Of an index.
    Entries(String, Digest, Vec<Digest>),
    Tag(String, Tag, Digest, Moment),
    ReferrerList(String, Digest, String),
    Notice {
        from: String,
        notice: Notice,
    },
    Release {
        lease: String,
        token: String,
    },
    /// Of the object at this path, which was never finished.
    Abandon(String),
}

impl Write {
    pub(super) async fn apply(&self, sql: &mut AnyConnection) -> Result<()> {
        match self {
            Self::Repository(key, record, as_of) => save_repository(sql, key, *record, *as_of).await,
            Self::Link(key, blob) => add_link(sql, key, *blob, None).await,
            Self::Manifest(key, digest, media_type) => add_manifest(sql, key, digest, media_type).await,
            Self::Entries(key, index, entries) => add_entries(sql, key, index, entries).await,
            Self::Tag(key, tag, digest, seen) => set_tag(sql, key, tag, digest, *seen).await,
            Self::ReferrerList(key, subject, answer) => save_referrer_list(sql, key, subject, answer).await,
            Self::Notice { from, notice } => add_notice(sql, from, notice).await,
            Self::Release { lease, token } => {
                let release = query("delete from leases where name = $1 and token = $2");
                release.bind(lease).bind(token).execute(sql).await.map(drop)
            }
            Self::Abandon(path) => {
                let abandon =
                    query("update objects set state = 'deleting' where path = $1 and state = 'uploading'");
                abandon.bind(path).execute(sql).await.map(drop)
            }
        }
    }

    /// Without one of these, something is at worst downloaded again.
    fn is_dispensable(&self) -> bool {
        !matches!(self, Self::Repository(..) | Self::Release { .. } | Self::Abandon(_))
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    waiting: Mutex<VecDeque<Write>>,
    sending: tokio::sync::Mutex<()>,
    pub filled: Notify,
}

impl Outbox {
    pub fn add(&self, write: Write) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < LIMIT || !write.is_dispensable() {
            waiting.push_back(write);
        }
        self.filled.notify_one();
    }

    /// Sends what is waiting now. Each write may be repeated, so it can be cancelled at any point.
    pub async fn send(&self, to: &Catalog) -> Result<()> {
        let _sending = self.sending.lock().await;
        let mut left = self.waiting.lock().len();
        while left > 0 {
            let batch: Vec<_> = self.waiting.lock().iter().take(left.min(BATCH)).cloned().collect();
            let send = async {
                let mut sql = to.begin().await?;
                for write in &batch {
                    write.apply(&mut sql).await?;
                }
                sql.commit().await
            };
            send.await?;
            self.waiting.lock().drain(..batch.len());
            left -= batch.len();
        }
        Ok(())
    }
}

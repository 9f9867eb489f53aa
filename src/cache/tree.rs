//! The walk from a manifest to everything below it that is held.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::memory::HeldManifest;
use super::repo::Repo;
use super::{Core, Result};
use crate::oci::Digest;

/// Entries past these limits are not followed.
const DEPTH_LIMIT: usize = 8;
const ENTRY_LIMIT: usize = 10_000;

/// Visits each held manifest once, with one in memory at a time.
pub(super) struct Walk<'a> {
    core: &'a Core,
    repo: &'a Repo,
    root: Option<Arc<HeldManifest>>,
    queue: VecDeque<(Digest, usize)>,
    seen: HashSet<Digest>,
}

impl Walk<'_> {
    pub async fn next(&mut self) -> Result<Option<Arc<HeldManifest>>> {
        let (held, depth) = loop {
            if let Some(root) = self.root.take() {
                break (root, 0);
            }
            let Some((digest, depth)) = self.queue.pop_front() else { return Ok(None) };
            if let Some(held) = self.core.held_manifest(self.repo, &digest).await? {
                break (held, depth);
            }
        };
        for entry in held.manifest.outline.manifests.iter().filter(|_| depth < DEPTH_LIMIT) {
            if self.seen.len() < ENTRY_LIMIT && self.seen.insert(entry.digest) {
                self.queue.push_back((entry.digest, depth + 1));
            }
        }
        Ok(Some(held))
    }
}

impl Core {
    pub(super) fn walk<'a>(&'a self, repo: &'a Repo, root: &Arc<HeldManifest>) -> Walk<'a> {
        Walk { core: self, repo, root: Some(Arc::clone(root)), queue: VecDeque::new(), seen: HashSet::new() }
    }

    /// Whether some platform's image can be pulled with no upstream.
    pub(super) async fn is_whole(&self, repo: &Repo, root: &Arc<HeldManifest>) -> Result<bool> {
        let mut walk = self.walk(repo, root);
        while let Some(held) = walk.next().await? {
            if held.manifest.outline.manifests.is_empty() && self.holds_blobs_of(repo, &held).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn holds_blobs_of(&self, repo: &Repo, image: &HeldManifest) -> Result<bool> {
        for blob in image.manifest.outline.blobs() {
            if self.held_blob(repo, &blob.digest).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

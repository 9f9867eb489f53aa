//! What is held below a manifest.

use std::sync::Arc;

use super::memory::HeldManifest;
use super::repo::Repo;
use super::{Core, Result};
use crate::oci::{Platform, Tree};

impl Core {
    pub(super) async fn held_tree(&self, repo: &Repo, root: &HeldManifest) -> Result<Tree> {
        let load = |digest| async move {
            Ok(self.held_manifest(repo, &digest).await?.map(|held| Arc::clone(&held.manifest.outline)))
        };
        Tree::grow(root.manifest.digest, &root.manifest.outline, load).await
    }

    /// Whether some platform's image can be pulled with no upstream.
    pub(super) async fn is_whole(&self, repo: &Repo, root: &HeldManifest) -> Result<bool> {
        for leaf in self.held_tree(repo, root).await?.leaves {
            if !leaf.platform.as_ref().is_some_and(Platform::is_unknown)
                && let Some(image) = self.held_manifest(repo, &leaf.digest).await?
                && self.holds_blobs_of(repo, &image).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn holds_blobs_of(&self, repo: &Repo, image: &HeldManifest) -> Result<bool> {
        for blob in image.manifest.outline.blobs() {
            if self.held_blob(repo, &blob.digest).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

//! What is held below a manifest.

use std::collections::HashSet;
use std::sync::Arc;

use super::memory::HeldManifest;
use super::repo::Repo;
use super::{Core, Result};
use crate::oci::{Leaf, Platform, Selector, Tree};

impl Core {
    pub(super) async fn held_tree(self: &Arc<Self>, repo: &Repo, root: &HeldManifest) -> Result<Tree> {
        let load = |digest| async move {
            Ok(self.held_manifest(repo, &digest).await?.map(|held| Arc::clone(&held.manifest.outline)))
        };
        Tree::grow(root.manifest.digest, &root.manifest.outline, load).await
    }

    /// Whether some platform's image, and those that are `needed`, can be pulled with no upstream.
    pub(super) async fn is_whole(
        self: &Arc<Self>,
        repo: &Repo,
        root: &HeldManifest,
        needed: &[Selector],
    ) -> Result<bool> {
        let (tree, mut whole) = (self.held_tree(repo, root).await?, HashSet::new());
        for leaf in &tree.leaves {
            if let Some(image) = self.held_manifest(repo, &leaf.digest).await?
                && self.holds_blobs_of(repo, &image).await?
            {
                whole.insert(leaf.digest);
            }
        }
        let is_image = |leaf: &&Leaf| !leaf.platform.as_ref().is_some_and(Platform::is_unknown);
        let are_whole =
            |leaves: Vec<&Leaf>| !leaves.is_empty() && leaves.iter().all(|leaf| whole.contains(&leaf.digest));
        Ok(tree.leaves.iter().filter(is_image).any(|leaf| whole.contains(&leaf.digest))
            && needed.iter().all(|selector| are_whole(tree.select(selector))))
    }

    async fn holds_blobs_of(&self, repo: &Repo, image: &HeldManifest) -> Result<bool> {
        for blob in image.manifest.outline.blobs() {
            if self.held_blob(repo, &blob.digest).await?.is_none()
                && self.shared_size(repo, &blob.digest).await?.is_none()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

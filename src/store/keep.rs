//! Content that eviction must leave alone.

use std::sync::Arc;

use super::Store;
use crate::oci::Digest;

/// Keeps some digests for as long as it lives, whether their files are there yet or not.
pub struct Kept {
    store: Arc<Store>,
    digests: Vec<Digest>,
    /// False for what is kept elsewhere.
    is_kept_here: bool,
}

impl Store {
    pub fn keep(self: &Arc<Self>, digests: impl IntoIterator<Item = Digest>) -> Kept {
        self.keep_if(true, digests)
    }

    /// Without `is_kept_here`, it is only a list.
    pub fn keep_if(self: &Arc<Self>, is_kept_here: bool, digests: impl IntoIterator<Item = Digest>) -> Kept {
        let mut kept = Kept { store: Arc::clone(self), digests: Vec::new(), is_kept_here };
        kept.extend(digests);
        kept
    }

    pub fn is_kept(&self, digest: &Digest) -> bool {
        self.index.lock().is_kept(digest)
    }

    /// Such files are kept, and set aside if they are damaged, since they cannot be fetched again.
    pub fn add_to_stock(&self, digests: impl IntoIterator<Item = Digest>) {
        let mut index = self.index.lock();
        for digest in digests {
            if index.stocked.insert(digest) {
                index.keep(digest);
            }
        }
    }

    pub fn remove_from_stock(&self, digest: &Digest) {
        let mut index = self.index.lock();
        if index.stocked.remove(digest) {
            index.release(digest);
        }
    }

    pub fn stocked(&self) -> Vec<Digest> {
        self.index.lock().stocked.iter().copied().collect()
    }

    pub fn is_stocked(&self, digest: &Digest) -> bool {
        self.index.lock().stocked.contains(digest)
    }

    /// Removes a file unless it is kept, and says how many bytes that freed. Its readers go on.
    pub fn delete(&self, digest: &Digest) -> Option<u64> {
        let _changing = self.changing.lock();
        let entry = self.index.lock().condemn(digest)?;
        self.remove(&entry);
        Some(entry.size)
    }
}

impl Kept {
    pub fn digests(&self) -> &[Digest] {
        &self.digests
    }

    pub fn extend(&mut self, digests: impl IntoIterator<Item = Digest>) {
        let known = self.digests.len();
        self.digests.extend(digests);
        let mut index = self.store.index.lock();
        self.digests[known..].iter().filter(|_| self.is_kept_here).for_each(|digest| index.keep(*digest));
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        let mut index = self.store.index.lock();
        self.digests.iter().filter(|_| self.is_kept_here).for_each(|digest| index.release(digest));
    }
}

//! The fills that are running, for people to watch.

use crate::cache::Cache;
use crate::oci::{Digest, Name};

pub struct Download {
    /// The repository that it was first asked through.
    pub name: Name,
    pub digest: Digest,
    pub written: u64,
    pub size: Option<u64>,
}

impl Cache {
    /// Those that wait for their turn too.
    pub fn downloads(&self) -> Vec<Download> {
        let fills: Vec<_> = self.core.fills.0.lock().values().flatten().cloned().collect();
        let describe = |fill: &super::Fill| Download {
            name: Name::new(fill.origin.upstream.registry.clone(), fill.first_route.repository.clone()),
            digest: fill.origin.digest,
            written: fill.written(),
            size: fill.size(),
        };
        fills.iter().map(|fill| describe(fill)).collect()
    }
}

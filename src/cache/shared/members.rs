//! Which replicas are running. Each watches the others' beats by its own clock, so clocks need not agree.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Shared;
use crate::cache::Core;

const BEAT: Duration = Duration::from_secs(1);
const DEAD_AFTER: Duration = Duration::from_secs(6);

impl Core {
    pub(super) async fn keep_beating(&self, shared: &Shared) {
        let (catalog, mut seen) = (&self.catalog, HashMap::<String, (i64, Instant)>::new());
        loop {
            // After an outage nobody has been heard of, so everyone starts afresh.
            let members =
                catalog.watch(catalog.beat(&catalog.replica, &shared.address)).await.unwrap_or_default();
            let with_age = |(id, beat): (String, i64)| {
                let unchanged = seen.get(&id).copied().filter(|(last, _)| *last == beat);
                (id, unchanged.unwrap_or((beat, Instant::now())))
            };
            seen = members.into_iter().map(with_age).collect();
            shared.is_leader.store(seen.keys().min() == Some(&catalog.replica), Relaxed);
            for (id, (beat, _)) in seen.iter().filter(|(_, (_, since))| since.elapsed() > DEAD_AFTER) {
                tracing::warn!(replica = id, "a replica has fallen silent, and others take over its work");
                catalog.watch(catalog.remove_replica(id, *beat)).await.ok();
            }
            sleep(BEAT).await;
        }
    }
}

//! Running work away from the request that asked for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

/// Runs `work` where it may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// The result of a task that nobody aborts.
pub async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Work in progress. It runs to its end whether or not anyone waits for it.
pub type Flight<V> = Shared<BoxFuture<'static, V>>;

/// Lets concurrent callers with the same key share one run of the same work.
pub struct Flights<K, V>(Arc<Mutex<HashMap<K, Flight<V>>>>);

impl<K, V> Default for Flights<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, V> Flights<K, V>
where
    K: Clone + Eq + Hash + Send + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Joins the flight for `key`, or starts `work` as that flight.
    pub fn join<F>(&self, key: K, work: impl FnOnce() -> F) -> Flight<V>
    where
        F: Future<Output = V> + Send + 'static,
    {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.get(&key) {
            return flight.clone();
        }
        let (work, all, landed) = (work().boxed(), Arc::clone(&self.0), key.clone());
        let task = tokio::spawn(async move {
            let result = std::panic::AssertUnwindSafe(work).catch_unwind().await;
            all.lock().remove(&landed);
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        flights.entry(key).or_insert(joined(task).boxed().shared()).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn callers_share_a_run_only_while_it_lasts() {
        let flights = Flights::default();
        let first = flights.join("key", || async { 1 });
        let second = flights.join("key", || async { 2 });
        let other = flights.join("other", || async { 3 });
        assert_eq!((first.await, second.await, other.await), (1, 1, 3));
        assert_eq!(flights.join("key", || async { 4 }).await, 4);
    }
}

//! bcrypt is slow on purpose, so checks are remembered, and get a bounded share of the processor.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::config::{Credentials, Secret};
use crate::oci::Digest;
use crate::task::{Flights, blocking};

const QUEUE_LIMIT: usize = 64;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("too many passwords are waiting to be checked")]
pub struct Overloaded;

pub struct Passwords {
    /// Only right ones, so that wrong ones cannot push them out.
    right: moka::sync::Cache<Digest, ()>,
    checks: Flights<Digest, Result<bool, Overloaded>>,
    queue: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

impl Default for Passwords {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            right: moka::sync::Cache::builder()
                .max_capacity(10_000)
                .time_to_idle(Duration::from_hours(1))
                .build(),
            checks: Flights::default(),
            queue: Semaphore::new(QUEUE_LIMIT).into(),
            running: Semaphore::new((cores / 4).max(1)).into(),
        }
    }
}

impl Passwords {
    pub async fn verify(&self, password: &Secret, hash: &Secret) -> Result<bool, Overloaded> {
        let key = Credentials::Password { username: hash.clone(), password: password.clone() }.fingerprint();
        if self.right.get(&key).is_some() {
            return Ok(true);
        }
        let (password, hash, right) = (password.clone(), hash.clone(), self.right.clone());
        let (queue, running) = (Arc::clone(&self.queue), Arc::clone(&self.running));
        let check = self.checks.join(key, || async move {
            let _queued = queue.try_acquire().map_err(|_| Overloaded)?;
            let _running = running.acquire().await;
            let is_right =
                blocking(move || bcrypt::verify(password.expose(), hash.expose()).unwrap_or(false)).await;
            if is_right {
                right.insert(key, ());
            }
            Ok(is_right)
        });
        check.await
    }
}

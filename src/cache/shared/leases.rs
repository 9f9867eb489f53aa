//! The right to do what only one replica should do at a time.

use std::sync::Arc;
use std::time::Duration;

use crate::cache::{Cache, Core, Result};
use crate::catalog::{Holding, Write};
use crate::random::random_name;

/// Dropping it releases it, after all that this replica has written so far.
pub struct Lease {
    core: Arc<Core>,
    name: String,
    token: Option<String>,
}

pub(super) enum Claim {
    Ours(Lease),
    /// `None` if it has just been released.
    Theirs(Option<Holding>),
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(token) = self.token.take() {
            self.core.catalog.send_later(Write::Release { lease: std::mem::take(&mut self.name), token });
        }
    }
}

impl Core {
    /// `instead_of` is the token of a holder that has failed.
    pub(super) async fn claim(self: &Arc<Self>, name: &str, instead_of: &str) -> Result<Claim> {
        let (catalog, token) = (&self.catalog, random_name());
        // Made first, since a claim whose answer is lost may have been granted.
        let mut lease = Lease { core: Arc::clone(self), name: name.into(), token: Some(token.clone()) };
        if !catalog.is_shared() {
            return Ok(Claim::Ours(lease));
        }
        let holding = catalog.briefly(catalog.claim(name, (&catalog.replica, &token), instead_of)).await?;
        if holding.as_ref().is_some_and(|it| it.token == token) {
            return Ok(Claim::Ours(lease));
        }
        lease.token = None;
        Ok(Claim::Theirs(holding))
    }
}

impl Cache {
    /// Waits until no other replica has it. A single node always gets it at once.
    pub async fn lease(&self, name: &str) -> Result<Lease> {
        let mut pause = Duration::from_millis(10);
        loop {
            if let Claim::Ours(lease) = self.core.claim(name, "").await? {
                return Ok(lease);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}

//! Where a fill looks before it goes upstream: in the bucket, and at the replica that is downloading the blob.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Method, header};
use parking_lot::Mutex;
use reqwest::Response;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::Shared;
use super::leases::{Claim, Lease};
use crate::cache::gate::Pull;
use crate::catalog::{Holding, Object};
use crate::oci::Digest;
use crate::upstream::{self, Shortcut, UpstreamError};

/// A holder answers once its upstream has.
const HOLDER_PATIENCE: Duration = Duration::from_secs(4);
const HOLDERS_TRIED: usize = 4;

pub struct Nearby {
    pull: Pull,
    digest: Digest,
    source: Mutex<Source>,
    /// Whether the repository has shown that it has the blob, by the rules for a stored one and for a fill.
    may_take: [OnceCell<bool>; 2],
}

enum Source {
    Undecided,
    Bucket(Object),
    Replica,
    /// For good, so that no two replicas ever wait for each other.
    Upstream(Option<Lease>),
}

impl Nearby {
    pub fn of(pull: &Pull, digest: Digest) -> Option<Arc<Self>> {
        let new = |_| Self {
            pull: pull.clone(),
            digest,
            source: Source::Undecided.into(),
            may_take: Default::default(),
        };
        pull.target.core.shared.as_ref().map(new).map(Arc::new)
    }

    /// Call when the fill has ended. What came from the upstream goes to the bucket, and until it is
    /// there, the lease sends others here.
    pub fn finish(&self, is_stored: bool) {
        let mut source = self.source.lock();
        if let Source::Upstream(lease) = &mut *source {
            let lease = lease.take();
            if is_stored {
                self.pull.target.core.offer(self.digest, lease);
            }
        }
    }

    async fn find(&self, range: Option<&str>) -> Option<Response> {
        let core = &self.pull.target.core;
        let (shared, mut failed) = (core.shared.as_ref()?, String::new());
        // Until it is verified, a fill is only its upstream's word.
        let name = format!("{} {}", self.pull.target.upstream.registry, self.digest);
        let mut lease = None;
        for _ in 0..HOLDERS_TRIED {
            if let Ok(Some(object)) = core.object(shared, &self.digest).await
                && self.may_take(true).await
                && let Ok(response) = core.read_object(shared, &object, range).await
            {
                *self.source.lock() = Source::Bucket(object);
                return Some(response);
            }
            if lease.is_some() || self.pull.target.repo.is_shelf() {
                break;
            }
            match core.claim(&name, &failed).await {
                // The last holder may have finished just now, so the bucket gets another look.
                Ok(Claim::Ours(ours)) => lease = Some(ours),
                Ok(Claim::Theirs(None)) => {}
                Ok(Claim::Theirs(Some(holder)))
                    if holder.replica != core.catalog.replica && self.may_take(false).await =>
                {
                    match timeout(HOLDER_PATIENCE, self.ask(shared, &holder, range)).await {
                        Ok(Some(response)) => {
                            *self.source.lock() = Source::Replica;
                            return Some(response);
                        }
                        Ok(None) => failed = holder.token,
                        // Its upstream may be slow. If it is the holder that hangs, its lease ends by itself.
                        Err(_) => {}
                    }
                }
                _ => break,
            }
        }
        if !self.pull.target.repo.is_shelf() {
            *self.source.lock() = Source::Upstream(lease);
        }
        None
    }

    async fn may_take(&self, is_stored: bool) -> bool {
        let (pull, digest) = (&self.pull, &self.digest);
        let find_out = || async move {
            pull.is_linked(digest).await
                || match is_stored {
                    true => pull.may_link(digest).await.unwrap_or(false),
                    false => pull.probe(digest).await.is_ok(),
                }
        };
        *self.may_take[usize::from(is_stored)].get_or_init(find_out).await
    }

    async fn ask(&self, shared: &Shared, holder: &Holding, range: Option<&str>) -> Option<Response> {
        let target =
            format!("/fills/{}/{}", self.pull.target.upstream.registry.as_path_component(), self.digest);
        let request = shared.calls.to(holder.address.as_ref()?, Method::GET, &target);
        let request = range.iter().fold(request, |request, range| request.header(header::RANGE, *range));
        request.send().await.ok().filter(|it| it.status().is_success())
    }
}

impl Shortcut for Nearby {
    fn open<'a>(&'a self, range: Option<&'a str>) -> BoxFuture<'a, upstream::Result<Option<Response>>> {
        let is_settled = matches!(*self.source.lock(), Source::Upstream(_));
        async move {
            match if is_settled { None } else { self.find(range).await } {
                None if self.pull.target.repo.is_shelf() => Err(UpstreamError::Unavailable(
                    "this replica does not have it, and cannot read it from the bucket".into(),
                )),
                found => Ok(found),
            }
        }
        .boxed()
    }

    fn open_beside<'a>(&'a self, range: Option<&'a str>) -> Option<BoxFuture<'a, Option<Response>>> {
        let object = match &*self.source.lock() {
            Source::Upstream(_) => return None,
            Source::Bucket(object) => Some(object.clone()),
            // More connections to a replica would not make its download faster.
            Source::Replica | Source::Undecided => None,
        };
        let core = &self.pull.target.core;
        Some(async move { core.read_object(core.shared.as_ref()?, &object?, range).await.ok() }.boxed())
    }

    fn blame(&self) -> BoxFuture<'_, ()> {
        let object =
            if let Source::Bucket(object) = &*self.source.lock() { Some(object.clone()) } else { None };
        async move {
            if let Some(object) = object {
                self.pull.target.core.report_damage(&object).await;
            }
        }
        .boxed()
    }
}

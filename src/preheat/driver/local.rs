//! Warming this proxy's own cache.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Description, Driver, Errand, Fault, Outcome};
use crate::cache::{CacheError, Holder, Progress, Puller, Readers, Target, WarmError, Warmed};
use crate::config::{InstanceSpec, Provider};
use crate::oci::{ImageRef, Reference};
use crate::preheat::{Artifact, ArtifactKind, Login, Order};

pub struct Local;

pub struct Warming {
    task: AbortOnDropHandle<Outcome<Warmed>>,
    progress: Arc<Progress>,
    /// Kept until the execution ends, so that its last image cannot evict its first.
    warmed: Option<Warmed>,
}

impl Driver for Local {
    const DESCRIPTION: Description =
        Description { id: Provider::Local, description: "This proxy's own cache.", reports_progress: true };
    const PARALLEL_ARTIFACTS: usize = 32;
    type Ticket = Warming;

    fn new(_: &InstanceSpec, _: usize) -> Outcome<Self> {
        Ok(Self)
    }

    async fn check_health(&self) -> Outcome<()> {
        Ok(())
    }

    async fn preheat(
        &self,
        errand: &Arc<Errand>,
        image: &ImageRef,
        artifact: &mut Artifact,
    ) -> Outcome<Warming> {
        let (errand, image, kind, progress) =
            (Arc::clone(errand), image.clone(), artifact.kind, Arc::new(Progress::default()));
        let meter = Arc::clone(&progress);
        let task = tokio::spawn(async move {
            warm(&errand, &image, kind, &meter)
                .await
                .map_err(|error| Fault(explain(&error, errand.run.is_resumed)))
        });
        Ok(Warming { task: AbortOnDropHandle::new(task), progress, warmed: None })
    }

    async fn check_progress(&self, warming: &mut Warming, artifact: &mut Artifact) -> Outcome<bool> {
        let ended = timeout(Duration::from_millis(100), &mut warming.task).await;
        (artifact.bytes_done, artifact.bytes_total) =
            (warming.progress.done.load(Relaxed), warming.progress.total.load(Relaxed));
        artifact.digest = *warming.progress.digest.lock();
        let Ok(ended) = ended else { return Ok(false) };
        let warmed = warming.warmed.insert(ended.map_err(Fault::of)??);
        artifact.describe(warmed.digest, warmed.parts.iter().flat_map(|part| &part.leaves));
        artifact.note = note(warmed);
        Ok(true)
    }
}

async fn warm(
    errand: &Errand,
    image: &ImageRef,
    kind: ArtifactKind,
    progress: &Progress,
) -> Result<Warmed, WarmError> {
    let target = errand.cache.view().target(&image.name).await?;
    let (puller, meter) = (puller(&errand.order, image, &target), (&errand.run.job, progress));
    let warmed = match (kind, image.digest) {
        (ArtifactKind::Blob, Some(digest)) => {
            target.warm_blob(digest, Holder::Operator, &puller, meter).await?
        }
        _ => target.warm(&image.reference(), &errand.wishes, &puller, meter).await?,
    };
    // Others will pull it by the tag alone. A policy has just looked the tag up.
    if let (ArtifactKind::Image, Some(tag), Some(_), None) =
        (kind, &image.tag, image.digest, errand.run.work.policy_id())
    {
        target.manifest(&Reference::Tag(tag.clone()), &puller).await.ok();
    }
    if errand.order.pin {
        target.pin(image, &warmed).await?;
    }
    target.share(&warmed).await;
    Ok(warmed)
}

/// A preheat hands out no content, so it may use the operator's credentials. A login goes where a pull's would.
fn puller(order: &Order, image: &ImageRef, target: &Target) -> Puller {
    let is_meant =
        |login: &&Login| login.registry.as_ref() == Some(image.name.registry()) && target.takes_login(true);
    let login = order.credentials.as_ref().filter(is_meant);
    Puller { is_trusted: true, login: login.map(|login| login.credentials.clone()) }
}

fn note(warmed: &Warmed) -> Option<String> {
    let readers = match warmed.readers {
        Readers::Anyone => None,
        Readers::Shared => {
            Some("It is private, and the upstream's `share` opens it to everyone who may pull.")
        }
        Readers::Permitted => Some(
            "It is private: only clients with `pullPrivate`, or whose own login the upstream accepts, can pull it. \
             While the upstream is down, a login works only if it was accepted in the last day.",
        ),
    };
    let stale = warmed
        .is_stale
        .then_some("The upstream is unavailable or has withdrawn it, so this is what the tag last meant.");
    Some(stale.into_iter().chain(readers).collect::<Vec<_>>().join(" ")).filter(|note| !note.is_empty())
}

fn explain(error: &WarmError, is_resumed: bool) -> String {
    let is_refusal = matches!(error, WarmError::Cache(cause) | WarmError::Below(_, cause) if CacheError::is_refusal(cause));
    match (is_refusal, is_resumed) {
        (false, _) => error.to_string(),
        (true, false) => format!("{error}: it does not exist, or it needs other credentials"),
        (true, true) => {
            format!("{error}; a request's credentials do not survive a restart, so send it again")
        }
    }
}

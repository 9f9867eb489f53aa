//! Warming this proxy's own cache.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, stream};

use super::record::{Artifact, ArtifactKind, Status};
use super::{Login, Result, Run};
use crate::cache::{Cache, CacheError, Holder, Progress, Puller, Readers, Target, WarmError, Warmed, Wish};
use crate::oci::{ImageRef, Reference};

const PARALLEL_ARTIFACTS: usize = 32;

/// Everything is kept until the end, so that the last image cannot evict the first.
pub(super) async fn warm(cache: &Cache, run: &Run) -> Result<()> {
    let wishes = &run.order.wishes(&cache.view().config)?;
    let artifacts = run.snapshot().artifacts.into_iter().enumerate().filter(|(_, it)| !it.status.is_final());
    let warm = |(place, artifact)| warm_and_record(cache, run, wishes, place, artifact);
    let _kept: Vec<_> = stream::iter(artifacts.collect::<Vec<_>>())
        .map(warm)
        .buffer_unordered(PARALLEL_ARTIFACTS)
        .collect()
        .await;
    if run.order.pin {
        cache.make_durable().await?;
    }
    Ok(())
}

async fn warm_and_record(
    cache: &Cache,
    run: &Run,
    wishes: &[Wish],
    place: usize,
    artifact: Artifact,
) -> Option<Warmed> {
    let (image, progress) = (artifact.name.parse().ok()?, Arc::new(Progress::default()));
    let update = |artifact| run.record.lock().artifacts.get_mut(place).map(|slot| *slot = artifact);
    update(Artifact { status: Status::Running, ..artifact.clone() });
    run.progress.lock().insert(place, Arc::clone(&progress));

    let result = warm_one(cache, run, wishes, (&image, artifact.kind), &progress).await;
    let artifact = Artifact {
        digest: *progress.digest.lock(),
        bytes_done: progress.done.load(Relaxed),
        bytes_total: progress.total.load(Relaxed),
        ..artifact
    };
    update(match &result {
        Ok(warmed) => {
            let leaves = warmed.parts.iter().flat_map(|part| &part.leaves);
            let mut platforms: Vec<_> = leaves
                .flat_map(|leaf| &leaf.platform)
                .filter(|it| !it.is_unknown())
                .map(ToString::to_string)
                .collect();
            platforms.sort();
            platforms.dedup();
            Artifact {
                status: Status::Finished,
                digest: Some(warmed.digest),
                platforms,
                note: note(warmed),
                ..artifact
            }
        }
        Err(error) => Artifact { status: Status::Failed, error: Some(explain(error, run)), ..artifact },
    });
    run.progress.lock().remove(&place);
    result.ok()
}

async fn warm_one(
    cache: &Cache,
    run: &Run,
    wishes: &[Wish],
    (image, kind): (&ImageRef, ArtifactKind),
    progress: &Progress,
) -> std::result::Result<Warmed, WarmError> {
    let target = cache.view().target(&image.name).await?;
    let (puller, meter) = (puller(run, image, &target), (&run.job, progress));
    let warmed = match (kind, image.digest) {
        (ArtifactKind::Blob, Some(digest)) => {
            target.warm_blob(digest, Holder::Operator, &puller, meter).await?
        }
        _ => target.warm(&image.reference(), wishes, &puller, meter).await?,
    };
    // Others will pull it by the tag alone.
    if let (ArtifactKind::Image, Some(tag), Some(_)) = (kind, &image.tag, image.digest) {
        target.manifest(&Reference::Tag(tag.clone()), &puller).await.ok();
    }
    if run.order.pin {
        target.pin(image, &warmed).await?;
    }
    Ok(warmed)
}

/// A preheat hands out no content, so it may use the operator's credentials. A login goes where a pull's would.
fn puller(run: &Run, image: &ImageRef, target: &Target) -> Puller {
    let is_meant =
        |login: &&Login| login.registry.as_ref() == Some(image.name.registry()) && target.takes_login(true);
    let login = run.order.credentials.as_ref().filter(is_meant);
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
    let stale = warmed.is_stale.then_some("The upstream is unavailable, so this is what the tag last meant.");
    Some(stale.into_iter().chain(readers).collect::<Vec<_>>().join(" ")).filter(|note| !note.is_empty())
}

fn explain(error: &WarmError, run: &Run) -> String {
    let is_refusal = matches!(error, WarmError::Cache(cause) | WarmError::Below(_, cause) if CacheError::is_refusal(cause));
    match (is_refusal, run.is_resumed) {
        (false, _) => error.to_string(),
        (true, false) => format!("{error}: it does not exist, or it needs other credentials"),
        (true, true) => {
            format!("{error}; a request's credentials do not survive a restart, so send it again")
        }
    }
}

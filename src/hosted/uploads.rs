//! Blobs on their way in, in one request or in many.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;

use super::{Hosted, PushError, Result};
use crate::cache::{Intake, Target};
use crate::clock::{Latest, Moment};
use crate::oci::{Digest, Name};
use crate::random::random_name;
use crate::task::blocking;

const UPLOAD_LIMIT: usize = 4096;

/// It cannot be guessed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub struct UploadId(pub String);

impl UploadId {
    /// The process in which it began.
    pub fn replica(&self) -> &str {
        self.0.split('_').next().unwrap_or_default()
    }
}

pub struct Upload {
    pub id: UploadId,
    repository: Name,
    last_request: Latest,
    /// `None` once it has ended.
    intake: tokio::sync::Mutex<Option<Intake>>,
}

#[derive(Default)]
pub(super) struct Uploads(Mutex<HashMap<UploadId, Arc<Upload>>>);

impl Uploads {
    pub async fn expire(&self, lifetime: Duration) {
        let is_abandoned =
            |it: &Arc<Upload>| Arc::strong_count(it) == 1 && it.last_request.get().elapsed() > lifetime;
        let expired: Vec<_> = self.0.lock().extract_if(|_, upload| is_abandoned(upload)).collect();
        blocking(move || drop(expired)).await;
    }
}

impl Upload {
    pub async fn size(&self) -> Result<u64> {
        self.intake.lock().await.as_ref().map(Intake::size).ok_or(PushError::NoUpload)
    }

    /// Clients open uploads that they never use, such as when they only meant to mount.
    fn is_unused(&self) -> bool {
        self.intake.try_lock().is_ok_and(|intake| intake.as_ref().is_none_or(|it| it.size() == 0))
    }
}

impl Hosted {
    pub fn begin_upload(&self, target: &Target) -> Result<Arc<Upload>> {
        let upload = Arc::new(Upload {
            id: UploadId(format!("{}_{}", self.cache.catalog().replica, random_name())),
            repository: target.name().clone(),
            last_request: Latest::new(Moment::now()),
            intake: Some(self.cache.intake()).into(),
        });
        let mut uploads = self.uploads.0.lock();
        if uploads.len() >= UPLOAD_LIMIT {
            let oldest = uploads.values().filter(|it| it.is_unused()).min_by_key(|it| it.last_request.get());
            let oldest = oldest.ok_or(PushError::TooManyUploads)?.id.clone();
            uploads.remove(&oldest);
        }
        uploads.insert(upload.id.clone(), Arc::clone(&upload));
        Ok(upload)
    }

    pub fn upload(&self, target: &Target, id: &UploadId) -> Result<Arc<Upload>> {
        let upload = self.uploads.0.lock().get(id).filter(|it| it.repository == *target.name()).cloned();
        upload.inspect(|it| _ = it.last_request.advance(Moment::now())).ok_or(PushError::NoUpload)
    }

    /// Adds a chunk, which starts at `start` and has `length` bytes if the client says so. What arrives
    /// of a chunk that breaks off is kept, so that the client can resume.
    pub async fn append(
        &self,
        upload: &Upload,
        (start, length): (Option<u64>, Option<u64>),
        mut body: impl Stream<Item = Option<Bytes>> + Unpin,
    ) -> Result<()> {
        let mut intake = upload.intake.lock().await;
        let open = intake.as_mut().ok_or(PushError::NoUpload)?;
        if start.is_some_and(|start| start != open.size()) {
            return Err(PushError::OutOfOrder(open.size()));
        }
        open.expect(length.unwrap_or(0)).await?;
        let written = async {
            while let Some(chunk) = body.next().await {
                let Some(bytes) = chunk else { return open.flush().await.map(|()| false) };
                open.write(bytes).await?;
                upload.last_request.advance(Moment::now());
            }
            open.flush().await.map(|()| true)
        };
        match written.await {
            Ok(is_whole) => is_whole.then_some(()).ok_or(PushError::Cut),
            Err(failure) => {
                drop(intake);
                self.cancel(upload).await;
                Err(failure.into())
            }
        }
    }

    /// Ends the upload, whether or not it matches.
    pub async fn finish(&self, target: &Target, upload: &Upload, digest: Digest) -> Result<()> {
        let intake = self.take(upload).await.ok_or(PushError::NoUpload)?;
        self.add_blob(target, &intake.finish(Some(digest)).await?).await
    }

    pub async fn cancel(&self, upload: &Upload) {
        let intake = self.take(upload).await;
        blocking(move || drop(intake)).await;
    }

    async fn take(&self, upload: &Upload) -> Option<Intake> {
        self.uploads.0.lock().remove(&upload.id);
        upload.intake.lock().await.take()
    }
}

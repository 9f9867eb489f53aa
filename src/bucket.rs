//! Objects in S3. What they are, and which may go, is the catalog's to say.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode, header};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{ObjectStoreExt, RetryConfig};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::metrics::METRICS;
use crate::store::FileSpan;

const PART: usize = 8 << 20;
/// Below S3's limit of 10,000.
const MOST_PARTS: usize = 9000;
const PARTS_AT_ONCE: usize = 4;
/// Of all uploads together.
const BYTES_IN_MEMORY: usize = 48 << 20;
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);
/// How long a request runs before the store is asked whether it is still there.
const SUSPICION: Duration = Duration::from_secs(2);

type Result<T> = std::result::Result<T, BucketError>;

/// Its text has no signed URL.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BucketError {
    #[error("the object store has lost an object")]
    Absent,
    #[error("the object store failed: {0}")]
    Failed(String),
}

pub struct Bucket {
    s3: AmazonS3,
    prefix: Path,
    /// For reads, which are by signed URL, so that they are resumed and split like any download.
    client: reqwest::Client,
    memory: Semaphore,
    is_up: AtomicBool,
}

impl Bucket {
    pub fn open(url: &Url) -> Result<Self> {
        let retry =
            RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let s3 = AmazonS3Builder::from_env().with_bucket_name(url.authority()).with_retry(retry);
        let client = reqwest::Client::builder().http1_only().no_gzip().no_zstd().no_deflate();
        Ok(Self {
            s3: s3.build().map_err(failed)?,
            prefix: Path::from_url_path(url.path()).map_err(failed)?,
            client: client.redirect(reqwest::redirect::Policy::none()).build().map_err(failed)?,
            memory: Semaphore::new(BYTES_IN_MEMORY),
            is_up: true.into(),
        })
    }

    /// False from a failure until a [`Self::probe`] has succeeded.
    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    pub async fn probe(&self, key: &str) -> Result<()> {
        self.call(self.s3.put(&self.path(key), Bytes::new().into())).await?;
        self.delete(key, None).await?;
        self.note(true);
        Ok(())
    }

    /// `range` is the value of that header.
    pub async fn get(&self, key: &str, range: Option<&str>) -> Result<reqwest::Response> {
        let get = async {
            let url = self
                .s3
                .signed_url(Method::GET, &self.path(key), Duration::from_mins(15))
                .await
                .map_err(failed)?;
            let request = range
                .iter()
                .fold(self.client.get(url), |request, range| request.header(header::RANGE, *range));
            let response =
                request.send().await.map_err(|error| failed(crate::upstream::root_cause(error)))?;
            match response.status() {
                status if status.is_success() => Ok(response),
                // A bucket that is absent, or a wrong endpoint, says nothing about the object.
                StatusCode::NOT_FOUND if response.text().await.is_ok_and(|it| it.contains("NoSuchKey")) => {
                    Err(BucketError::Absent)
                }
                status => Err(failed(format!("it answered {status}"))),
            }
        };
        METRICS.object_store_requests.inc();
        self.heed(timeout(ANSWER_PATIENCE, get).await.unwrap_or_else(|_| Err(silence())))
    }

    /// The id of a multipart upload, if the size calls for one.
    pub async fn begin(&self, key: &str, size: u64) -> Result<Option<String>> {
        if size <= PART as u64 {
            return Ok(None);
        }
        self.call(self.s3.create_multipart(&self.path(key))).await.map(Some)
    }

    /// The object appears whole or not at all.
    pub async fn put(&self, key: &str, upload: Option<&String>, mut file: FileSpan) -> Result<()> {
        let path = &self.path(key);
        let Some(upload) = upload else {
            let (bytes, _room) = self.read(file).await?;
            return self.call(self.s3.put(path, bytes.into())).await.map(drop);
        };
        let length = PART.max(file.len().div_ceil(MOST_PARTS));
        let parts = std::iter::from_fn(move || Some(file.split_to(length)).filter(|part| !part.is_empty()));
        let send = |(number, part)| async move {
            let (bytes, _room) = self.read(part).await?;
            self.call(self.s3.put_part(path, upload, number, bytes.into())).await
        };
        let mut sent: Vec<_> = stream::iter(parts.enumerate())
            .map(|part| async { Ok::<_, BucketError>((part.0, send(part).await?)) })
            .buffer_unordered(PARTS_AT_ONCE)
            .try_collect()
            .await?;
        sent.sort_by_key(|(number, _)| *number);
        let sent = sent.into_iter().map(|(_, part)| part).collect();
        self.call(self.s3.complete_multipart(path, upload, sent)).await.map(drop)
    }

    /// Removes an object, and what an upload of it has left.
    pub async fn delete(&self, key: &str, upload: Option<&String>) -> Result<()> {
        let path = self.path(key);
        let absent_is_fine =
            |result| if matches!(result, Err(BucketError::Absent)) { Ok(()) } else { result };
        if let Some(upload) = upload {
            absent_is_fine(self.call(self.s3.abort_multipart(&path, upload)).await)?;
        }
        absent_is_fine(self.call(self.s3.delete(&path)).await)
    }

    async fn read(&self, part: FileSpan) -> Result<(Bytes, tokio::sync::SemaphorePermit<'_>)> {
        let room = self.memory.acquire_many(part.len().min(BYTES_IN_MEMORY) as u32).await.map_err(failed)?;
        Ok((crate::task::blocking(move || read_part(part)).await.map_err(failed)?, room))
    }

    async fn call<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        METRICS.object_store_requests.inc();
        let answer = tokio::select! {
            answer = request => answer.map_err(|error| match error {
                object_store::Error::NotFound { .. } if !error.to_string().contains("NoSuchBucket") => BucketError::Absent,
                error => failed(error),
            }),
            () = self.falls_silent() => Err(silence()),
        };
        self.heed(answer)
    }

    /// A slow upload may go on, but nobody should wait for a store that answers nothing at all.
    async fn falls_silent(&self) {
        loop {
            sleep(SUSPICION).await;
            METRICS.object_store_requests.inc();
            if timeout(ANSWER_PATIENCE, self.s3.head(&self.path("probe"))).await.is_err() {
                return;
            }
        }
    }

    fn heed<T>(&self, answer: Result<T>) -> Result<T> {
        if matches!(answer, Err(BucketError::Failed(_))) {
            self.note(false);
        }
        answer
    }

    fn note(&self, is_up: bool) {
        self.is_up.store(is_up, Relaxed);
        METRICS.shared_up.with_label_values(&["object_store"]).set(is_up.into());
    }

    fn path(&self, key: &str) -> Path {
        self.prefix.parts().chain(Path::from(key).parts()).collect()
    }
}

/// glibc keeps freed blocks of up to 32 MiB for the thread that had them, so parts would pile up far past
/// [`BYTES_IN_MEMORY`]. A larger block goes back to the system, and only its used pages count.
fn read_part(mut part: FileSpan) -> std::io::Result<Bytes> {
    if part.len() < 256 << 10 {
        return part.read_now();
    }
    let mut bytes = vec![0; part.len().max(33 << 20)];
    bytes.truncate(part.len());
    part.read_exact(&mut bytes)?;
    Ok(bytes.into())
}

fn silence() -> BucketError {
    failed("it does not answer")
}

fn failed(cause: impl std::fmt::Display) -> BucketError {
    BucketError::Failed(format!("{cause:.500}"))
}

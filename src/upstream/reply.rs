//! An upstream's response, and what its status means.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use bytesize::ByteSize;
use http::StatusCode;
use http::header::{self, AsHeaderName};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::{Result, UpstreamError, root_cause};
use super::transport::Destination;

const ERROR_BODY_LIMIT: usize = 16 << 10;

const SMALL_BODY: usize = 64 << 10;
/// Bytes of larger ones that may be on their way into memory at once.
static LARGE_BODIES: Semaphore = Semaphore::const_new(128 << 20);

pub struct Reply {
    pub response: reqwest::Response,
    /// Where the redirects ended.
    pub from: Destination,
    /// Whether they left the origin that was asked.
    pub has_left: bool,
    /// Whether URLs that this server names must be public.
    pub is_public: bool,
    pub saw_secret: bool,
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn host(&self) -> &str {
        self.from.url.authority()
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub fn headers(&self, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
        self.response.headers().get_all(name).into_iter().flat_map(|value| value.to_str())
    }

    pub fn length(&self) -> Option<u64> {
        self.header(header::CONTENT_LENGTH)?.parse().ok()
    }

    /// Registries report a bad or expired token with any of these.
    pub fn is_rejection(&self) -> bool {
        matches!(self.status().as_u16(), 400 | 401 | 403)
    }

    /// A login page or a wrong path can answer 200 to anything, so it proves nothing.
    pub fn unless_web_page(self) -> Result<Self> {
        if self.header(header::CONTENT_TYPE).is_some_and(|kind| kind.to_lowercase().starts_with("text/html"))
        {
            return Err(UpstreamError::invalid(format!("{} answered with a web page", self.host())));
        }
        Ok(self)
    }

    pub async fn success(mut self) -> Result<Self> {
        let (status, retry_after) = (self.status(), self.retry_after());
        if status.is_success() {
            return Ok(self);
        }
        // Reading the body also frees the connection for the next request.
        let body = timeout(Duration::from_millis(200), self.body(ERROR_BODY_LIMIT)).await;
        let detail = body.ok().and_then(Result::ok).and_then(|body| self.detail(&body)).unwrap_or_default();
        let cause = format!("{} answered {status}{detail}", self.host()).into();
        Err(match status.as_u16() {
            404 => UpstreamError::NotFound,
            // From anyone else, these mean an expired signature.
            401 | 403 if !self.has_left => UpstreamError::Refused,
            429 => UpstreamError::Limited { cause, retry_after },
            401 | 403 | 408 | 500.. => UpstreamError::Unavailable(cause),
            _ => UpstreamError::Invalid(cause),
        })
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        self.response.chunk().await.map_err(|error| {
            UpstreamError::invalid(format!(
                "the answer from {} broke off: {}",
                self.host(),
                root_cause(error)
            ))
        })
    }

    pub async fn body(&mut self, limit: usize) -> Result<Bytes> {
        let (mut body, mut room) = (Vec::new(), Vec::new());
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                let limit = ByteSize(limit as u64).display().iec();
                let cause = format!("the answer from {} is over the limit of {limit:.0}", self.host());
                return Err(UpstreamError::invalid(cause));
            }
            if body.len() + chunk.len() > SMALL_BODY {
                let busy = |_| UpstreamError::Busy("memory for large manifests and lists".into());
                room.push(LARGE_BODIES.try_acquire_many(chunk.len() as u32).map_err(busy)?);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into_boxed_slice().into())
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(header::RETRY_AFTER)?;
        let until = || {
            Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
        };
        text.parse().ok().map(Duration::from_secs).or_else(until)
    }

    /// The registry's own words, unless it could be repeating a secret or a signed URL.
    fn detail(&self, body: &[u8]) -> Option<String> {
        let document: serde_json::Value = serde_json::from_slice(body).ok()?;
        let message =
            document["errors"][0]["message"].as_str().filter(|_| !self.saw_secret && !self.has_left)?;
        Some(format!(": {}", message.chars().filter(|c| !c.is_control()).take(200).collect::<String>()))
    }
}

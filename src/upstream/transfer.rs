//! A blob's bytes in order, over as many responses as it takes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::{sleep, timeout};

use super::blob::{BlobOrigin, Part};
use super::error::{Result, UpstreamError};
use super::route::{Via, persist};

/// In milliseconds, before each further try that follows one without progress.
const RESUME_PAUSES: [u64; 6] = [0, 100, 400, 1000, 2000, 3000];

/// Nothing here is verified; that is for whoever reads it.
pub struct Transfer {
    origin: Arc<BlobOrigin>,
    /// The bytes that are still to come. `u64::MAX` stands for the blob's end.
    rest: Range<u64>,
    size: Option<u64>,
    /// Its `start` follows its body.
    part: Option<Part>,
    fruitless_tries: usize,
}

impl Transfer {
    /// Asks for the whole blob, and returns once an upstream has agreed to send it.
    pub async fn begin(origin: &Arc<BlobOrigin>) -> Result<(Self, Option<Via>)> {
        let mut transfer = Self::of(origin, 0..u64::MAX, None);
        let (part, via) = persist(&origin.upstream, || origin.ask(&transfer.rest)).await?;
        transfer.accept(part)?;
        Ok((transfer, via))
    }

    /// Connects when it is first read.
    pub fn of(origin: &Arc<BlobOrigin>, range: Range<u64>, size: Option<u64>) -> Self {
        Self { origin: Arc::clone(origin), rest: range, size, part: None, fruitless_tries: 0 }
    }

    /// A range beside a running transfer. It is not resumed, and fails unless the upstream honours it.
    pub async fn alongside(origin: &Arc<BlobOrigin>, range: Range<u64>, size: Option<u64>) -> Result<Self> {
        let part = origin.ask_again(&range).await?;
        if part.start != range.start {
            return Err(UpstreamError::invalid("the upstream does not honour ranges"));
        }
        let mut transfer = Self::of(origin, range, size);
        transfer.accept(part)?;
        Ok(transfer)
    }

    /// Of the whole blob, if the upstream has said.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// The next bytes, resuming as often as that makes progress.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let is_resuming = self.part.is_none();
            let failure = match self.next_once().await {
                Ok(bytes) => {
                    self.fruitless_tries = 0;
                    return Ok(bytes);
                }
                Err(failure) => failure,
            };
            let pause = RESUME_PAUSES.get(self.fruitless_tries).filter(|_| failure.is_outage());
            let Some(&pause) = pause else { return Err(failure) };
            // Each of these has already cost much time.
            let is_slow = is_resuming && matches!(failure, UpstreamError::TimedOut(_));
            self.fruitless_tries += if is_slow { 3 } else { 1 };
            tracing::info!(digest = %self.origin.digest, offset = self.rest.start, "resuming: {failure}");
            self.part = None;
            self.origin.distrust_last_server();
            sleep(Duration::from_millis(pause)).await;
        }
    }

    /// The next bytes of the current response.
    pub async fn next_once(&mut self) -> Result<Option<Bytes>> {
        let end = self.rest.end.min(self.size.unwrap_or(u64::MAX));
        if self.rest.start >= end {
            // Seeing the body end hands the connection back to the pool.
            if let Some(mut part) = self.part.take() {
                timeout(Duration::from_millis(5), part.reply.chunk()).await.ok();
            }
            return Ok(None);
        }
        let stall = self.origin.upstream.timeouts.upstream_stall;
        loop {
            let Some(part) = &mut self.part else {
                let (part, _) = self.origin.ask(&self.rest).await?;
                self.accept(part)?;
                continue;
            };
            let chunk = timeout(stall, part.reply.chunk()).await;
            let Some(mut bytes) = chunk.map_err(|_| UpstreamError::silence(part.reply.host(), stall))??
            else {
                return match self.size {
                    None if part.start >= self.rest.start => {
                        self.size = Some(self.rest.start);
                        Ok(None)
                    }
                    _ => Err(UpstreamError::invalid(format!("{} sent too few bytes", part.reply.host()))),
                };
            };
            part.server.iter().for_each(|it| it.route.upstream.fetched_bytes.inc_by(bytes.len() as u64));
            // An upstream that ignores a range starts earlier than it was asked to.
            let surplus = self.rest.start.saturating_sub(part.start).min(bytes.len() as u64);
            part.start += bytes.len() as u64;
            bytes.advance(surplus as usize);
            bytes.truncate((end - self.rest.start).try_into().unwrap_or(usize::MAX));
            self.rest.start += bytes.len() as u64;
            if self.size.is_none() && self.origin.expected_size.is_some_and(|size| self.rest.start > size) {
                self.fruitless_tries = usize::MAX;
                return Err(UpstreamError::invalid(
                    "the upstream sends more than the manifest says there is",
                ));
            }
            if !bytes.is_empty() {
                return Ok(Some(bytes));
            }
        }
    }

    fn accept(&mut self, part: Part) -> Result<()> {
        let is_other_size = self.size.zip(part.size).is_some_and(|(known, claimed)| known != claimed);
        if part.start > self.rest.start || is_other_size {
            return Err(UpstreamError::invalid(format!("{} sent the wrong range", part.reply.host())));
        }
        self.size = self.size.or(part.size);
        self.part = Some(part);
        Ok(())
    }
}

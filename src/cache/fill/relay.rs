//! A blob that cannot be stored, fetched for one client and verified all the same.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::{Fill, wrong_digest};
use crate::cache::Result;
use crate::oci::{Digest, Hasher};
use crate::store::FileSpan;
use crate::upstream::{self, BlobOrigin, Transfer};

pub struct Relay {
    origin: Arc<BlobOrigin>,
    transfer: Transfer,
    /// Where the client's response began.
    start: u64,
    /// Of the client's response, if that reaches the blob's end and has yet to be verified.
    sent: Option<Hasher>,
    held_back: Option<Bytes>,
    _slot: OwnedSemaphorePermit,
}

impl Relay {
    /// Goes on from `position` in `range`, the bytes before which were `sent` from the fill's file.
    pub async fn take_over(
        fill: &Fill,
        range: Range<u64>,
        position: u64,
        sent: Option<FileSpan>,
    ) -> Result<Self> {
        let (origin, size) = (Arc::clone(&fill.origin), fill.size());
        let reaches_end = range.end >= size.unwrap_or(u64::MAX);
        let mut hasher = origin.digest.algorithm().hasher();
        if let Some(span) = sent.filter(|_| reaches_end) {
            hasher = span.file.hash(span.range, hasher).await?;
        }
        Ok(Self {
            transfer: Transfer::of(&origin, position..if reaches_end { u64::MAX } else { range.end }, size),
            start: range.start,
            sent: reaches_end.then_some(hasher),
            held_back: None,
            _slot: origin.upstream.relay_slot().await?,
            origin,
        })
    }

    pub async fn next(&mut self) -> upstream::Result<Option<Bytes>> {
        while let Some(bytes) = self.transfer.next().await? {
            let Some(sent) = &mut self.sent else { return Ok(Some(bytes)) };
            sent.update(&bytes);
            if let Some(earlier) = self.held_back.replace(bytes) {
                return Ok(Some(earlier));
            }
        }
        if let Some(sent) = self.sent.take()
            && !self.is_right(sent.finish()).await?
        {
            self.origin.blame().await;
            return Err(wrong_digest(&self.origin.digest));
        }
        Ok(self.held_back.take())
    }

    /// A digest covers the whole blob, so a part of it can be verified only by fetching the whole.
    async fn is_right(&self, sent: Digest) -> upstream::Result<bool> {
        let digest = self.origin.digest;
        if self.start == 0 {
            return Ok(sent == digest);
        }
        let mut audit = Transfer::of(&self.origin, 0..u64::MAX, self.transfer.size());
        let (mut whole, mut part, mut to_skip) =
            (digest.algorithm().hasher(), digest.algorithm().hasher(), self.start);
        while let Some(bytes) = audit.next().await? {
            let skipped = to_skip.min(bytes.len() as u64);
            to_skip -= skipped;
            whole.update(&bytes);
            part.update(&bytes[skipped as usize..]);
        }
        Ok(whole.finish() == digest && part.finish() == sent)
    }
}

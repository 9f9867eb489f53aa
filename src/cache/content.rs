//! Bytes on their way to a client.

use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::Result;
use crate::store::FileSpan;

/// A response that reaches a blob's end keeps back this much until the digest has matched.
pub(super) const HOLDBACK: u64 = 32 << 10;

pub enum Chunk {
    Bytes(Bytes),
    File(FileSpan),
}

/// An error in `rest` must abort the response, or the client would take what it has for the whole.
#[derive(Default)]
pub struct Content {
    pub first: Option<Chunk>,
    pub rest: Option<BoxStream<'static, Result<Chunk>>>,
    /// Whether it counts as served bytes, as manifests and blobs do.
    pub is_counted: bool,
}

impl From<Chunk> for Content {
    fn from(chunk: Chunk) -> Self {
        Self { first: Some(chunk), ..Self::default() }
    }
}

impl From<Bytes> for Content {
    fn from(bytes: Bytes) -> Self {
        Chunk::Bytes(bytes).into()
    }
}

//! An archive's files go into the store by digest. Their paths are only keys in memory.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::archive::{self, Member};
use super::import::{ImportError, Result};
use super::layout::{INDEX, INVENTORY, MARKER, claim_of};
use crate::cache::{Cache, Intake, IntakeError, Received};
use crate::oci::Digest;
use crate::task::blocking;

const ENTRY_LIMIT: usize = 1_000_000;
const LIST_LIMIT: u64 = 64 << 20;
const LINK_DEPTH: usize = 8;
const CHUNK: u64 = 1 << 20;
/// Files that are being finished while the next is read.
const FINISHING: usize = 8;

/// Docker's table of contents, or in skopeo's directories the image's own manifest.
pub const MANIFEST_JSON: &str = "manifest.json";

#[derive(Default)]
pub struct Unpacked {
    /// The tables of contents.
    pub lists: HashMap<String, Bytes>,
    pub files: HashMap<Digest, Received>,
    paths: HashMap<String, Digest>,
    links: HashMap<String, String>,
}

impl Unpacked {
    pub fn at(&self, path: &str) -> Option<&Received> {
        let hops = std::iter::successors(Some(archive::joined("", path.as_bytes())), |it| {
            self.links.get(it).cloned()
        });
        hops.take(LINK_DEPTH).find_map(|path| self.files.get(self.paths.get(&path)?))
    }
}

struct Unpacker {
    cache: Arc<Cache>,
    runtime: Handle,
    unpacked: Unpacked,
    finishing: FuturesUnordered<JoinHandle<Result<(String, Received)>>>,
}

pub async fn unpack(cache: &Arc<Cache>, source: impl Read + Send + 'static) -> Result<Unpacked> {
    // An archive may repeat what is held, and has headers and padding.
    let limit = cache.capacity().await.saturating_mul(2).saturating_add(64 << 20);
    let (unpacked, finishing) = Default::default();
    let mut unpacker = Unpacker { cache: Arc::clone(cache), runtime: Handle::current(), unpacked, finishing };
    blocking(move || {
        archive::walk(source, limit, |path, member| unpacker.add(path, member).map(|()| true))?;
        unpacker.wait_until_left(0).map(|()| unpacker.unpacked)
    })
    .await
}

impl Unpacker {
    fn add(&mut self, path: String, member: Member<'_>) -> Result<()> {
        if self.unpacked.paths.len() + self.unpacked.links.len() > ENTRY_LIMIT {
            return Err(ImportError::bad("it has more than 1,000,000 entries"));
        }
        match member {
            Member::Link(to) => drop(self.unpacked.links.insert(path, to)),
            Member::File { size, content } if [INDEX, MARKER, MANIFEST_JSON].contains(&path.as_str()) => {
                if size > LIST_LIMIT {
                    return Err(ImportError::bad(format!("its {path} is over the limit of 64 MiB")));
                }
                self.unpacked.lists.insert(path, read_chunk(content, size)?);
            }
            Member::File { .. } if is_bookkeeping(&path) => {}
            Member::File { size, content } => self.add_file(path, size, content)?,
        }
        Ok(())
    }

    fn add_file(&mut self, path: String, size: u64, content: &mut dyn Read) -> Result<()> {
        let (claim, cache) = (claim_of(&path), Arc::clone(&self.cache));
        if let Some(digest) = claim.filter(|digest| cache.file(digest).is_some())
            && let Some(held) = self.runtime.block_on(cache.reuse_unless_proxied(&digest))?
        {
            self.record(path, held);
            return Ok(());
        }
        let (mut intake, first) = (cache.intake(), read_chunk(content, size.min(CHUNK))?);
        if size > CHUNK {
            self.runtime.block_on(intake.expect(size))?;
        }
        self.runtime.block_on(intake.write(first))?;
        while intake.size() < size {
            let chunk = read_chunk(content, CHUNK.min(size - intake.size()))?;
            self.runtime.block_on(intake.write(chunk))?;
        }
        self.finishing.push(self.runtime.spawn(finish(intake, path, claim)));
        self.wait_until_left(FINISHING)
    }

    fn wait_until_left(&mut self, count: usize) -> Result<()> {
        while self.finishing.len() > count
            && let Some(ended) = self.runtime.block_on(self.finishing.next())
        {
            let (path, received) = ended.map_err(std::io::Error::other)??;
            self.record(path, received);
        }
        Ok(())
    }

    fn record(&mut self, path: String, received: Received) {
        self.unpacked.paths.insert(path, received.file.digest);
        self.unpacked.files.insert(received.file.digest, received);
    }
}

async fn finish(intake: Intake, path: String, claim: Option<Digest>) -> Result<(String, Received)> {
    match intake.finish(claim).await {
        Ok(received) => Ok((path, received)),
        Err(IntakeError::NoRoom(cause)) => Err(cause.into()),
        Err(mismatch) => Err(ImportError::bad(format!("{path:?} is damaged: {mismatch}"))),
    }
}

fn read_chunk(content: &mut dyn Read, size: u64) -> Result<Bytes> {
    let mut chunk = vec![0; size as usize];
    content.read_exact(&mut chunk)?;
    Ok(chunk.into())
}

/// What tools write for themselves.
fn is_bookkeeping(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    [INVENTORY, "VERSION", "json", "repositories", "version"].contains(&name)
}

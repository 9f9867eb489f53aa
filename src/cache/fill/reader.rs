//! A client's way through a fill.

use std::ops::Range;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;

use super::relay::Relay;
use super::{Fill, Phase, Progress};
use crate::cache::Result;
use crate::cache::content::{Chunk, HOLDBACK};
use crate::store::FileSpan;

const WANTED_LIMIT: usize = 16;

struct Reader {
    fill: Arc<Fill>,
    updates: watch::Receiver<Progress>,
    range: Range<u64>,
    position: u64,
    relay: Option<Relay>,
}

enum Step {
    Send(FileSpan),
    Wait,
    Relay(Option<FileSpan>),
    End,
}

impl Fill {
    /// An end of `u64::MAX` stands for the blob's.
    pub fn read(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Chunk>> {
        let reader = Reader {
            updates: self.progress.subscribe(),
            fill: self,
            position: range.start,
            range,
            relay: None,
        };
        stream::try_unfold(reader, |mut reader| async {
            Ok(reader.next().await?.map(|chunk| (chunk, reader)))
        })
        .boxed()
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            if let Some(relay) = &mut self.relay {
                return Ok(Box::pin(relay.next()).await?.map(Chunk::Bytes));
            }
            match self.step()? {
                Step::Send(span) => {
                    self.position = span.range.end;
                    return Ok(Some(Chunk::File(span)));
                }
                Step::Wait => drop(self.updates.changed().await),
                Step::Relay(sent) => {
                    let relay = Relay::take_over(&self.fill, self.range.clone(), self.position, sent);
                    self.relay = Some(Box::pin(relay).await?);
                }
                Step::End => return Ok(None),
            }
        }
    }

    fn step(&mut self) -> Result<Step> {
        let progress = self.updates.borrow_and_update();
        let size = progress.size.unwrap_or(u64::MAX);
        let (position, end) = (self.position, self.range.end.min(size));
        let span = |range| progress.file.clone().map(|file| FileSpan { file, range });
        let written = progress.written.end_of_run(position);
        let ready = match &progress.phase {
            Phase::Failed(error) if position < end || end == size => return Err(error.clone().into()),
            Phase::Relay if position < end || end == size => {
                return Ok(Step::Relay(span(self.range.start..position)));
            }
            Phase::Done => end,
            _ if end < size => written.min(end),
            _ => written.min(progress.size.unwrap_or(written).saturating_sub(HOLDBACK)),
        };
        if let Some(span) = span(position..ready).filter(|span| !span.is_empty()) {
            return Ok(Step::Send(span));
        }
        if position >= end && (end < size || matches!(progress.phase, Phase::Done)) {
            return Ok(Step::End);
        }
        let is_ahead = written == position && position > progress.written.end_of_run(0);
        drop(progress);
        let mut wanted = self.fill.wanted.lock();
        if is_ahead && wanted.len() < WANTED_LIMIT && !wanted.contains(&position) {
            wanted.push(position);
        }
        Ok(Step::Wait)
    }
}

//! One connection of a fill: from the upstream into the file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::demand::Urgency;
use super::download::{Download, Halt};
use super::plan::ClaimId;
use crate::task::blocking;
use crate::upstream::{self, Transfer};

/// Chunks that may wait for the disk.
const QUEUE: usize = 4;
/// How much is reserved at a time for a blob of unknown size.
const RESERVE_STEP: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Has an open-ended response, which it resumes, and runs on into whatever is free.
    Lead,
    /// Has one range, and gives back what it cannot get.
    Helper,
}

impl Download {
    /// Copies the bytes of a claim, the first of which is at `start`.
    pub async fn copy(&self, role: Role, claim: ClaimId, start: u64, transfer: Transfer) -> Result<(), Halt> {
        let (sender, receiver) = mpsc::channel(QUEUE);
        // What was received must be written even if the transfer then fails, since nobody will fetch it again.
        let receive = async { Ok(self.receive(role, claim, transfer, sender).await) };
        let (received, ()) = tokio::try_join!(receive, self.write(start, receiver))?;
        Ok(received?)
    }

    async fn receive(
        &self,
        role: Role,
        claim: ClaimId,
        mut transfer: Transfer,
        writer: mpsc::Sender<Bytes>,
    ) -> upstream::Result<()> {
        while let Some(mut bytes) = match role {
            Role::Lead => transfer.next().await?,
            Role::Helper => transfer.next_once().await?,
        } {
            self.take_turn(bytes.len()).await;
            while !bytes.is_empty() {
                let ours = self.plan.lock().receive(claim, bytes.len());
                if ours > 0 {
                    let offered = Instant::now();
                    writer.send(bytes.split_to(ours)).await.ok();
                    self.pace.lock().note_wait_for_disk(offered.elapsed());
                } else if role == Role::Helper || !self.run_on(claim).await {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Not reading is what slows the sender.
    async fn take_turn(&self, bytes: usize) {
        loop {
            match self.fill.demand.urgency() {
                Urgency::Live => return self.core.traffic.note_live(),
                Urgency::Background(job) if self.core.traffic.admits(&job, bytes) => return,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// The lead gives up its response only once a helper is seen to deliver what comes next.
    async fn run_on(&self, claim: ClaimId) -> bool {
        loop {
            let is_promised = {
                let mut plan = self.plan.lock();
                if plan.extend(claim) {
                    return true;
                }
                plan.is_followed_by_promise(claim)
            };
            if !is_promised {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn write(&self, mut offset: u64, mut chunks: mpsc::Receiver<Bytes>) -> Result<(), Halt> {
        let mut batch = Vec::new();
        while chunks.recv_many(&mut batch, QUEUE).await > 0 {
            let range = offset..offset + batch.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
            if range.end > self.partial.reserved() {
                self.core.reserve(&self.partial, range.end.next_multiple_of(RESERVE_STEP)).await?;
            }
            let (file, batch) = (Arc::clone(self.partial.file()), std::mem::take(&mut batch));
            blocking(move || file.write(offset, &batch)).await?;
            offset = range.end;
            self.fill.progress.send_modify(|progress| progress.written.insert(range));
        }
        Ok(())
    }
}

//! The life of a fill: open, fetch on as many connections as pay, verify, commit.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::demand::Urgency;
use super::pace::Pace;
use super::plan::{ClaimId, Plan};
use super::worker::Role;
use super::{Askers, Fill, Phase, wrong_digest};
use crate::cache::Core;
use crate::cache::gate::Pull;
use crate::metrics::METRICS;
use crate::oci::Digest;
use crate::store::{NoRoom, Partial};
use crate::task::blocking;
use crate::upstream::{Transfer, UpstreamError};

const CONNECTIONS_FOR_CLIENTS: usize = 32;
const TICK: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error("the preheat that wanted it was stopped")]
    Abandoned,
}

impl From<std::io::Error> for Halt {
    fn from(error: std::io::Error) -> Self {
        Self::NoRoom(error.into())
    }
}

pub struct Download {
    pub fill: Arc<Fill>,
    pub core: Arc<Core>,
    pub partial: Arc<Partial>,
    pub plan: Mutex<Plan>,
    pub pace: Mutex<Pace>,
    size: Option<u64>,
}

type Workers = JoinSet<(Role, ClaimId, Result<(), Halt>)>;

/// Returns the phase that the fill ends in.
pub async fn run(fill: &Arc<Fill>, pull: &Pull) -> Phase {
    let (repository, digest) = (pull.target.as_str(), fill.origin.digest);
    match fetch(fill, pull).await {
        Ok(()) => {
            METRICS.fills_stored.inc();
            Phase::Done
        }
        // A relay needs a connection of its own, and could only fail after its status had gone out.
        Err(Halt::NoRoom(NoRoom::Io(cause)))
            if matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE)) =>
        {
            METRICS.fills_failed.inc();
            Phase::Failed(UpstreamError::Busy("file descriptors".into()))
        }
        Err(Halt::NoRoom(cause)) => {
            tracing::warn!(repository, %digest, "relaying a blob without storing it: {cause}");
            METRICS.fills_relayed.inc();
            Phase::Relay
        }
        Err(halt @ Halt::Abandoned) => Phase::Failed(UpstreamError::invalid(halt)),
        Err(Halt::Upstream(error)) => {
            if !matches!(fill.progress.borrow().phase, Phase::Opening) {
                tracing::warn!(repository, %digest, "a download failed: {error}");
            }
            METRICS.fills_failed.inc();
            Phase::Failed(error)
        }
    }
}

async fn fetch(fill: &Arc<Fill>, pull: &Pull) -> Result<(), Halt> {
    let (core, digest) = (&pull.target.core, fill.origin.digest);
    let _slot = fill.origin.upstream.download_slot().await?;
    if pull.job.is_none() {
        core.traffic.note_live();
    }
    let (asked, date) = (Instant::now(), fill.first_route.evidence_date());
    let (transfer, via) = Transfer::begin(&fill.origin).await?;
    via.into_iter().for_each(|via| pull.learn_from_blob(&fill.first_route, via, date));
    let (size, pace) = (transfer.size(), Pace::new(Instant::now(), asked.elapsed()).into());
    fill.progress.send_modify(|progress| progress.size = size);

    let partial = core.begin_file(size.unwrap_or(0)).await?;
    let file = Some(Arc::clone(partial.file()));
    fill.progress.send_modify(|progress| (progress.phase, progress.file) = (Phase::Filling, file));
    let plan = Plan::new(size.unwrap_or(u64::MAX)).into();
    let download =
        Arc::new(Download { fill: Arc::clone(fill), core: Arc::clone(core), partial, plan, pace, size });
    let hashed = tokio::select! {
        Err(halt) = download.direct(transfer) => Err(halt),
        hashed = download.hash() => hashed,
    };
    if hashed.as_ref().is_ok_and(|hashed| *hashed != digest) {
        fill.origin.blame().await;
    }
    // Dropping a partial file deletes it, which can take a while.
    let entry = blocking(move || match hashed? {
        hashed if hashed == digest => Ok(download.partial.commit(digest)?),
        _ => Err(Halt::Upstream(wrong_digest(&digest))),
    });
    let entry = entry.await?;
    let askers = std::mem::replace(&mut *fill.askers.lock(), Askers::Linked(Arc::clone(&entry)));
    if let Askers::Waiting(repos) = askers {
        for repo in repos {
            core.link(&repo, Arc::clone(&entry)).await.ok();
        }
    }
    Ok(())
}

impl Download {
    /// Follows the contiguous front to the blob's end.
    async fn hash(&self) -> Result<Digest, Halt> {
        let (mut hasher, mut hashed) = (self.fill.origin.digest.algorithm().hasher(), 0);
        let mut updates = self.fill.progress.subscribe();
        loop {
            let (front, size) = {
                let progress = updates.borrow_and_update();
                (progress.written.end_of_run(0), progress.size)
            };
            if front > hashed {
                hasher = self.partial.file().hash(hashed..front, hasher).await?;
                hashed = front;
            } else if size == Some(hashed) {
                return Ok(hasher.finish());
            } else {
                updates.changed().await.ok();
            }
        }
    }

    /// Keeps connections at work until every byte is written.
    async fn direct(self: &Arc<Self>, first: Transfer) -> Result<(), Halt> {
        let mut workers = Workers::new();
        let mut lead = self.start_lead(&mut workers, Some(first));
        while !workers.is_empty() {
            let active = workers.len();
            let ended = timeout(TICK, workers.join_next()).await.ok().flatten().transpose();
            if let Some((role, claim, result)) = ended.map_err(UpstreamError::invalid)? {
                self.plan.lock().release(claim);
                lead.take_if(|lead| *lead == claim);
                match result {
                    Err(Halt::Upstream(cause)) if role == Role::Helper => {
                        tracing::debug!(digest = %self.fill.origin.digest, "a range failed: {cause}");
                        self.pace.lock().back_off(workers.len());
                    }
                    result => result?,
                }
            }
            // Those that clients need are left free, and a download that is held back cannot be measured.
            let reserve = match self.fill.demand.urgency() {
                Urgency::Live => Some(0),
                Urgency::Background(job) => {
                    (!self.core.traffic.holds_back(&job)).then_some(CONNECTIONS_FOR_CLIENTS)
                }
                Urgency::Abandoned => return Err(Halt::Abandoned),
            };
            let Some(size) = self.size else { continue };
            let received = self.plan.lock().received;
            if let Some(reserve) = reserve {
                self.pace.lock().observe(Instant::now(), received, size - received, active);
                while self.start_helper(&mut workers, lead, reserve).is_some() {}
            } else {
                self.pace.lock().start_over(Instant::now(), received);
            }
            if workers.is_empty() {
                lead = self.start_lead(&mut workers, None);
            }
        }
        let received = self.plan.lock().received;
        self.fill.progress.send_modify(|progress| progress.size = Some(received));
        Ok(())
    }

    fn start_lead(self: &Arc<Self>, workers: &mut Workers, transfer: Option<Transfer>) -> Option<ClaimId> {
        let (claim, Range { start, .. }) = self.plan.lock().claim(u64::MAX)?;
        let transfer =
            transfer.unwrap_or_else(|| Transfer::of(&self.fill.origin, start..u64::MAX, self.size));
        let download = Arc::clone(self);
        workers.spawn(
            async move { (Role::Lead, claim, download.copy(Role::Lead, claim, start, transfer).await) },
        );
        Some(claim)
    }

    fn start_helper(
        self: &Arc<Self>,
        workers: &mut Workers,
        lead: Option<ClaimId>,
        reserve: usize,
    ) -> Option<()> {
        let connection = self.fill.origin.upstream.spare_connection(reserve)?;
        let (claim, range) = self.next_piece(workers.len(), lead)?;
        let download = Arc::clone(self);
        workers.spawn(async move {
            let result = download.help(claim, range).await;
            drop(connection);
            (Role::Helper, claim, result)
        });
        Some(())
    }

    /// Where a reader waits, or else just ahead of the front.
    fn next_piece(&self, active: usize, lead: Option<ClaimId>) -> Option<(ClaimId, Range<u64>)> {
        let (mut plan, pace) = (self.plan.lock(), self.pace.lock());
        while pace.most_connections() > active.max(1)
            && let Some(offset) = self.fill.wanted.lock().pop()
        {
            plan.free_from(offset, 4 * pace.head_start());
            if let Some(piece) = plan.claim_at(offset, pace.piece(u64::MAX)) {
                return Some(piece);
            }
        }
        if pace.connections() <= active.max(1) {
            return None;
        }
        if let Some(lead) = lead {
            let share = pace.head_start() + pace.piece(self.size? - plan.received);
            plan.shorten(lead, share);
        }
        if plan.unclaimed() == 0 {
            plan.relieve_straggler(pace.patience(), pace.single_rate());
        }
        let length = pace.piece(plan.unclaimed());
        plan.claim(length)
    }

    async fn help(&self, claim: ClaimId, range: Range<u64>) -> Result<(), Halt> {
        let (asked, start, patience) = (Instant::now(), range.start, 2 * self.pace.lock().patience());
        let transfer = Transfer::alongside(&self.fill.origin, range, self.size);
        let transfer = timeout(patience.max(Duration::from_secs(2)), transfer).await;
        let transfer = transfer.map_err(UpstreamError::invalid)??;
        self.pace.lock().note_latency(asked.elapsed());
        self.copy(Role::Helper, claim, start, transfer).await
    }
}

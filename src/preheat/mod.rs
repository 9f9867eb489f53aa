//! Warming images ahead of a rollout. An execution is recorded before it is acknowledged, and so
//! goes on after a crash.

mod definitions;
mod driver;
mod manage;
mod order;
mod policy;
mod record;
mod runners;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use definitions::{Instance, Origin, Policy, Spec};
pub use driver::{Description, describe_all};
pub use manage::Health;
pub use order::{Login, Order, one_or_many, wishes};
pub use policy::{Candidate, Evaluation, Event};
pub use record::{Artifact, ArtifactKind, Execution, Status};

use crate::cache::{Cache, CacheError, Job, Lease};
use crate::catalog::{ExecutionFilter, ExecutionRow, Tiers};
use crate::clock::Moment;
use crate::config::{InstanceRef, LOCAL, TriggerType};
use manage::Definitions;
use order::Work;

const RUNNING_LIMIT: usize = 16;
/// In both, an execution weighs ten, and each of its artifacts one.
const QUEUE_WEIGHT: i64 = 50_000;
const HISTORY_WEIGHT: i64 = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum PreheatError {
    #[error("{0}")]
    Bad(String),
    #[error("{0}")]
    Conflict(String),
    #[error("there is no such {0}")]
    Absent(&'static str),
    #[error("too many executions are waiting; try again later")]
    QueueFull,
    #[error(transparent)]
    Cache(#[from] CacheError),
}

impl PreheatError {
    pub fn bad(cause: impl Display) -> Self {
        Self::Bad(cause.to_string())
    }
}

impl From<sqlx::Error> for PreheatError {
    fn from(error: sqlx::Error) -> Self {
        Self::Cache(error.into())
    }
}

pub type Result<T> = std::result::Result<T, PreheatError>;

pub struct Preheater {
    cache: Arc<Cache>,
    /// The executions that have not ended.
    runs: Mutex<HashMap<i64, Arc<Run>>>,
    /// Keeps the queue's weight from changing between its check and its use.
    submitting: tokio::sync::Mutex<()>,
    slots: Semaphore,
    /// Those with a bandwidth of their own can take days, so they get only half of the slots.
    slow_slots: Semaphore,
    defined: tokio::sync::Mutex<Definitions>,
    /// By policy, whose runs take turns.
    turns: Mutex<HashMap<i64, Arc<tokio::sync::Mutex<()>>>>,
}

struct Run {
    work: Work,
    owner: String,
    /// Whether it was begun by an earlier process, and so has lost any credentials.
    is_resumed: bool,
    record: Mutex<Execution>,
    job: Arc<Job>,
    ended: CancellationToken,
}

impl Run {
    fn new(work: Work, owner: String, record: Execution, is_resumed: bool) -> Self {
        let bandwidth = if let Work::Order(order) = &work { order.bandwidth } else { None };
        let job = Job::new(bandwidth.and_then(|size| size.0.try_into().ok())).into();
        Self { work, owner, is_resumed, record: record.into(), job, ended: CancellationToken::new() }
    }

    fn snapshot(&self) -> Execution {
        self.record.lock().clone()
    }

    fn weight(&self) -> i64 {
        10 + self.record.lock().artifacts.len() as i64
    }

    fn row(&self, record: &Execution, catalog: &Tiers) -> ExecutionRow {
        ExecutionRow {
            id: record.id,
            status: record.status.to_string(),
            trigger_type: record.trigger_type.to_string(),
            policy_id: record.policy_id,
            owner: self.owner.clone(),
            runner: catalog.replica.clone(),
            weight: self.weight(),
            request: serde_json::json!(self.work).to_string(),
            record: serde_json::json!(record).to_string(),
        }
    }
}

impl Preheater {
    pub async fn open(cache: Arc<Cache>) -> Result<Arc<Self>> {
        let _alone = cache.lease(manage::CHANGING).await?;
        let (defined, slots) =
            (Definitions::load(cache.catalog()).await?.into(), Semaphore::new(RUNNING_LIMIT));
        Ok(Arc::new(Self {
            cache,
            runs: Mutex::default(),
            submitting: Default::default(),
            slots,
            slow_slots: Semaphore::new(RUNNING_LIMIT / 2),
            defined,
            turns: Mutex::default(),
        }))
    }

    pub async fn submit(
        self: &Arc<Self>,
        mut order: Order,
        trigger_type: TriggerType,
        owner: String,
    ) -> Result<Execution> {
        let artifacts = order.artifacts()?;
        order.wishes(&self.cache.view().config)?;
        order.address_login()?;
        // The record has them, each once and at a bounded length.
        (order.images, order.blobs) = Default::default();
        self.queue(Work::Order(order), owner, Execution { trigger_type, artifacts, ..Execution::default() })
            .await
    }

    async fn queue(self: &Arc<Self>, work: Work, owner: String, record: Execution) -> Result<Execution> {
        let run = Run::new(work, owner, Execution { start_time: Moment::now(), ..record }, false);
        // A caller that hangs up must not leave a row that nothing runs.
        crate::task::joined(tokio::spawn(Arc::clone(self).enqueue(run))).await
    }

    async fn enqueue(self: Arc<Self>, run: Run) -> Result<Execution> {
        let _submitting = self.submitting.lock().await;
        let is_waiting =
            |other: &Run| other.record.lock().status == Status::Pending && !other.job.stop.is_cancelled();
        if let Some(same) =
            self.runs.lock().values().find(|other| other.work.is_same_run(&run.work) && is_waiting(other))
        {
            return Ok(same.snapshot());
        }
        if self.runs.lock().values().map(|queued| queued.weight()).sum::<i64>() + run.weight() > QUEUE_WEIGHT
        {
            return Err(PreheatError::QueueFull);
        }
        let mut record = run.snapshot();
        record.id = self.cache.catalog().add_execution(run.row(&record, self.cache.catalog())).await?;
        run.record.lock().id = record.id;
        self.start(run);
        Ok(record)
    }

    fn start(self: &Arc<Self>, run: Run) {
        let (preheater, id, run) = (Arc::clone(self), run.snapshot().id, Arc::new(run));
        self.runs.lock().insert(id, Arc::clone(&run));
        tokio::spawn(async move {
            // Held until the end is recorded, so that a policy's runs are never seen to overlap.
            let mut turn = None;
            let work = async {
                turn = OptionFuture::from(run.work.policy_id().map(|id| preheater.take_turn(id))).await;
                preheater.execute(&run).await;
            };
            let was_stopped = tokio::select! {
                biased;
                () = run.job.stop.cancelled() => true,
                () = work => false,
                () = preheater.report(&run) => true,
            };
            run.job.stop.cancel();
            let mut record = run.snapshot();
            record.conclude(was_stopped);
            tracing::info!(id, status = %record.status, error = record.error, "a preheat ended");
            // Callers are told only what a restart would tell them too.
            while let Err(error) =
                preheater.cache.catalog().update_execution(run.row(&record, preheater.cache.catalog())).await
            {
                tracing::warn!(id, %error, "cannot record the end of a preheat");
                sleep(Duration::from_secs(5)).await;
            }
            preheater.runs.lock().remove(&id);
            run.ended.cancel();
            drop(turn);
        });
    }

    /// Among this process's runs of a policy, and then among the replicas'.
    async fn take_turn(&self, policy: i64) -> (OwnedMutexGuard<()>, Option<Lease>) {
        let turn = Arc::clone(self.turns.lock().entry(policy).or_default());
        (turn.lock_owned().await, self.cache.lease(&format!("policy {policy}")).await.ok())
    }

    async fn execute(&self, run: &Arc<Run>) {
        let _slow_slot = OptionFuture::from(run.job.bandwidth.map(|_| self.slow_slots.acquire())).await;
        let _slot = self.slots.acquire().await;
        run.record.lock().status = Status::Running;
        // A row that still says Pending is resumed just the same.
        self.cache.catalog().update_execution(run.row(&run.snapshot(), self.cache.catalog())).await.ok();
        let result = match &run.work {
            Work::Policy { policy_id, scope } => self.run_policy(run, *policy_id, scope.as_ref()).await,
            Work::Order(order) => self.run_order(run, order).await,
        };
        run.record.lock().error = result.err().map(|error| error.to_string());
    }

    async fn run_order(&self, run: &Arc<Run>, order: &Order) -> Result<()> {
        let local = self.defined().await.instance(Some(&InstanceRef::Name(LOCAL.into())))?;
        self.drive(run, &local, order.clone(), order.wishes(&self.cache.view().config)?).await
    }

    /// Runs for as long as the server does.
    pub async fn keep_up(self: &Arc<Self>) {
        tokio::join!(self.schedule(), self.prune_history(), self.keep_adopting());
    }

    async fn prune_history(&self) {
        loop {
            if let Err(error) = self.cache.catalog().prune_executions(HISTORY_WEIGHT).await {
                tracing::warn!(%error, "cannot prune the history of preheats");
            }
            sleep(Duration::from_secs(30)).await;
        }
    }

    /// Waits up to `patience` for it to end. With an `owner`, others' executions are absent.
    pub async fn get(&self, id: i64, owner: Option<&str>, patience: Duration) -> Result<Execution> {
        if let Some(run) = self.running(id, owner)
            && (patience.is_zero() || timeout(patience, run.ended.cancelled()).await.is_err())
        {
            return Ok(run.snapshot());
        }
        let deadline = Instant::now() + patience;
        loop {
            // One that has not ended is another replica's.
            let record = self.saved_record(id, owner).await?;
            if record.status.is_final() || Instant::now() >= deadline || !self.cache.catalog().is_shared() {
                return Ok(record);
            }
            sleep(patience.min(runners::REPORT_PERIOD / 2)).await;
        }
    }

    async fn saved_record(&self, id: i64, owner: Option<&str>) -> Result<Execution> {
        let row = self.cache.catalog().execution(id).await?;
        saved(
            &row.filter(|row| owner.is_none_or(|owner| owner == row.owner))
                .ok_or(PreheatError::Absent("execution"))?,
        )
    }

    /// Downloads that a client or another execution wants go on.
    pub async fn stop(&self, id: i64, owner: Option<&str>) -> Result<Execution> {
        match self.running(id, owner) {
            Some(run) => run.job.stop.cancel(),
            None => {
                self.saved_record(id, owner).await?;
                self.cache.catalog().ask_to_stop(id).await?;
            }
        }
        self.get(id, owner, Duration::from_secs(5)).await
    }

    /// A page of them, the newest first, and how many there are in all.
    pub async fn list(&self, filter: ExecutionFilter, skip: i64, take: i64) -> Result<(Vec<Execution>, i64)> {
        let (rows, total) = self.cache.catalog().executions(filter, skip, take).await?;
        let current = |row: &ExecutionRow| {
            self.running(row.id, None).map_or_else(|| saved(row), |run| Ok(run.snapshot()))
        };
        Ok((rows.iter().map(current).collect::<Result<_>>()?, total))
    }

    fn running(&self, id: i64, owner: Option<&str>) -> Option<Arc<Run>> {
        self.runs.lock().get(&id).filter(|run| owner.is_none_or(|owner| owner == run.owner)).cloned()
    }
}

fn saved(row: &ExecutionRow) -> Result<Execution> {
    Ok(Execution { id: row.id, ..serde_json::from_str(&row.record).map_err(|error| damaged(row, &error))? })
}

fn damaged(row: &ExecutionRow, error: &serde_json::Error) -> CacheError {
    CacheError::Storage(format!("execution {} in the catalog is damaged: {error}", row.id).into())
}

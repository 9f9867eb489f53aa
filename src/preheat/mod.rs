//! Warming images ahead of a rollout. An execution is recorded before it is acknowledged, and so
//! goes on after a crash.

mod local;
mod order;
mod record;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use order::{Login, Order, one_or_many, wishes};
pub use record::{Artifact, ArtifactKind, Execution, Status, TriggerType};

use crate::cache::{Cache, CacheError, Job, Progress};
use crate::catalog::{ExecutionFilter, ExecutionRow};
use crate::clock::Moment;

const RUNNING_LIMIT: usize = 16;
/// In both, an execution weighs ten, and each of its artifacts one.
const QUEUE_WEIGHT: i64 = 50_000;
const HISTORY_WEIGHT: i64 = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum PreheatError {
    #[error("{0}")]
    Bad(String),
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
}

struct Run {
    order: Order,
    owner: String,
    /// Whether it was begun by an earlier process, and so has lost any credentials.
    is_resumed: bool,
    record: Mutex<Execution>,
    /// Of the artifacts that are running, by their place in the record.
    progress: Mutex<HashMap<usize, Arc<Progress>>>,
    job: Arc<Job>,
    ended: CancellationToken,
}

impl Run {
    fn new(order: Order, owner: String, record: Execution, is_resumed: bool) -> Self {
        let job = Job::new(order.bandwidth.and_then(|size| size.0.try_into().ok())).into();
        Self {
            order,
            owner,
            is_resumed,
            record: record.into(),
            progress: Mutex::default(),
            job,
            ended: CancellationToken::new(),
        }
    }

    fn snapshot(&self) -> Execution {
        let mut record = self.record.lock().clone();
        for (&place, progress) in self.progress.lock().iter() {
            if let Some(artifact) = record.artifacts.get_mut(place) {
                artifact.digest = *progress.digest.lock();
                (artifact.bytes_done, artifact.bytes_total) =
                    (progress.done.load(Relaxed), progress.total.load(Relaxed));
            }
        }
        record
    }

    fn weight(&self) -> i64 {
        10 + self.record.lock().artifacts.len() as i64
    }

    fn row(&self, record: &Execution) -> ExecutionRow {
        ExecutionRow {
            id: record.id,
            status: record.status.to_string(),
            trigger_type: record.trigger_type.to_string(),
            policy_id: None,
            owner: self.owner.clone(),
            weight: self.weight(),
            request: serde_json::json!(self.order).to_string(),
            record: serde_json::json!(record).to_string(),
        }
    }
}

impl Preheater {
    pub fn new(cache: Arc<Cache>) -> Arc<Self> {
        Arc::new(Self {
            cache,
            runs: Mutex::default(),
            submitting: Default::default(),
            slots: Semaphore::new(RUNNING_LIMIT),
        })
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
        let record = Execution { trigger_type, start_time: Moment::now(), artifacts, ..Execution::default() };
        // A caller that hangs up must not leave a row that nothing runs.
        crate::task::joined(tokio::spawn(Arc::clone(self).enqueue(Run::new(order, owner, record, false))))
            .await
    }

    async fn enqueue(self: Arc<Self>, run: Run) -> Result<Execution> {
        let _submitting = self.submitting.lock().await;
        if self.runs.lock().values().map(|queued| queued.weight()).sum::<i64>() + run.weight() > QUEUE_WEIGHT
        {
            return Err(PreheatError::QueueFull);
        }
        let mut record = run.snapshot();
        record.id = self.cache.catalog().add_execution(run.row(&record)).await?;
        run.record.lock().id = record.id;
        self.start(run);
        Ok(record)
    }

    fn start(self: &Arc<Self>, run: Run) {
        let (preheater, id, run) = (Arc::clone(self), run.snapshot().id, Arc::new(run));
        self.runs.lock().insert(id, Arc::clone(&run));
        tokio::spawn(async move {
            let was_stopped = run.job.stop.run_until_cancelled(preheater.execute(&run)).await.is_none();
            run.job.stop.cancel();
            let mut record = run.snapshot();
            record.conclude(was_stopped);
            tracing::info!(id, status = %record.status, error = record.error, "a preheat ended");
            // Callers are told only what a restart would tell them too.
            while let Err(error) = preheater.cache.catalog().update_execution(run.row(&record)).await {
                tracing::warn!(id, %error, "cannot record the end of a preheat");
                sleep(Duration::from_secs(5)).await;
            }
            preheater.runs.lock().remove(&id);
            run.ended.cancel();
        });
    }

    async fn execute(&self, run: &Run) {
        let _slot = self.slots.acquire().await;
        run.record.lock().status = Status::Running;
        // A row that still says Pending is resumed just the same.
        self.cache.catalog().update_execution(run.row(&run.snapshot())).await.ok();
        if let Err(error) = local::warm(&self.cache, run).await {
            run.record.lock().error = Some(error.to_string());
        }
    }

    /// Takes up what an earlier process left. Call before anything is submitted.
    pub async fn resume(self: &Arc<Self>) -> Result<()> {
        for row in self.cache.catalog().unfinished_executions().await? {
            let order = serde_json::from_str(&row.request).unwrap_or_default();
            self.start(Run::new(
                order,
                row.owner.clone(),
                Execution { status: Status::Pending, ..saved(&row)? },
                true,
            ));
        }
        Ok(())
    }

    /// Runs for as long as the server does.
    pub async fn keep_up(&self) {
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
        let row = self.cache.catalog().execution(id).await?;
        saved(
            &row.filter(|row| owner.is_none_or(|owner| owner == row.owner))
                .ok_or(PreheatError::Absent("execution"))?,
        )
    }

    /// Downloads that a client or another execution wants go on.
    pub async fn stop(&self, id: i64, owner: Option<&str>) -> Result<Execution> {
        if let Some(run) = self.running(id, owner) {
            run.job.stop.cancel();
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
    let damaged =
        |error| CacheError::Storage(format!("execution {} in catalog.db is damaged: {error}", row.id).into());
    Ok(Execution { id: row.id, ..serde_json::from_str(&row.record).map_err(damaged)? })
}

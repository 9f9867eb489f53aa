//! Which process runs an execution. Each runs its own, and takes up those whose process is gone.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Execution, Preheater, Result, Run, Status, damaged, saved};

const ADOPTION_PERIOD: Duration = Duration::from_secs(1);
pub(super) const REPORT_PERIOD: Duration = Duration::from_millis(250);

impl Preheater {
    /// Takes up what an earlier process, or a replica that has died, left.
    pub async fn resume(self: &Arc<Self>) -> Result<()> {
        let catalog = self.cache.catalog();
        for row in catalog.adopt_executions(&catalog.replica).await? {
            if self.running(row.id, None).is_none() {
                let work = serde_json::from_str(&row.request).map_err(|error| damaged(&row, &error))?;
                let record = Execution { status: Status::Pending, ..saved(&row)? };
                self.start(Run::new(work, row.owner.clone(), record, true));
            }
        }
        Ok(())
    }

    pub(super) async fn keep_adopting(self: &Arc<Self>) {
        while self.cache.catalog().is_shared() {
            sleep(ADOPTION_PERIOD).await;
            if self.cache.catalog().is_up() {
                self.resume().await.ok();
            }
        }
    }

    /// Lets other replicas see a run's progress. It returns if one of them has stopped it or taken it over.
    pub(super) async fn report(&self, run: &Run) {
        let (catalog, mut last) = (self.cache.catalog(), String::new());
        while catalog.is_shared() {
            // A long record is costly to write.
            sleep(REPORT_PERIOD.mul_f64(1.0 + run.weight() as f64 / 500.0)).await;
            let row = run.row(&run.snapshot(), catalog);
            let record = Some(row.record.clone()).filter(|record| *record != last);
            match catalog.briefly(catalog.report_progress(&row, record.as_deref())).await {
                Ok(true) => last = row.record,
                Ok(false) => return,
                Err(_) => {}
            }
        }
        std::future::pending().await
    }
}

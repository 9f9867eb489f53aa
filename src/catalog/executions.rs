//! Preheat executions, as rows.

use sqlx::{FromRow, query, query_as, query_scalar};

use super::{Catalog, Result};

#[derive(FromRow)]
pub struct ExecutionRow {
    /// Ignored when the row is added.
    pub id: i64,
    pub status: String,
    pub trigger_type: String,
    pub policy_id: Option<i64>,
    pub owner: String,
    pub weight: i64,
    pub request: String,
    pub record: String,
    pub runner: String,
}

/// What is `None` matches every row.
#[derive(Default)]
pub struct ExecutionFilter {
    pub status: Option<String>,
    pub trigger_type: Option<String>,
    pub policy_id: Option<i64>,
    pub owner: Option<String>,
}

macro_rules! filtered {
    ($select:literal, $rest:literal) => {
        concat!(
            $select,
            " from executions where status = coalesce($1, status) and trigger_type = coalesce($2, trigger_type)
              and ($3 is null or policy_id = $3) and owner = coalesce($4, owner) ",
            $rest
        )
    };
}

impl Catalog {
    /// Returns its id. The newest row is never pruned, so no id is used twice.
    pub async fn add_execution(&self, row: ExecutionRow) -> Result<i64> {
        let add = query_scalar(
            "insert into executions (id, status, trigger_type, policy_id, owner, weight, request, record, runner, is_stopping)
             select coalesce(max(id), 0) + 1, $1, $2, $3, $4, $5, $6, $7, $8, 0 from executions returning id",
        );
        let add =
            add.bind(row.status).bind(row.trigger_type).bind(row.policy_id).bind(row.owner).bind(row.weight);
        let mut sql = self.begin().await?;
        let mut ids = add.bind(row.request).bind(row.record).bind(row.runner).fetch_all(&mut *sql).await?;
        sql.commit().await?;
        ids.pop().ok_or(sqlx::Error::RowNotFound)
    }

    /// Does nothing if another process has taken it over.
    pub async fn update_execution(&self, row: ExecutionRow) -> Result<()> {
        let update = query(
            "update executions set status = $1, weight = $2, record = $3 where id = $4 and runner = $5",
        );
        let update = update.bind(row.status).bind(row.weight).bind(row.record).bind(row.id).bind(row.runner);
        update.execute(&self.writer).await.map(drop)
    }

    /// Saves `record` if there is one, and says whether its runner should go on.
    pub async fn report_progress(&self, row: &ExecutionRow, record: Option<&str>) -> Result<bool> {
        let report = query(
            "update executions set record = coalesce($1, record)
             where id = $2 and runner = $3 and is_stopping = 0 and status in ('Pending', 'Running')",
        );
        Ok(report.bind(record).bind(row.id).bind(&row.runner).execute(&self.chores).await?.rows_affected()
            > 0)
    }

    pub async fn ask_to_stop(&self, id: i64) -> Result<()> {
        query("update executions set is_stopping = 1 where id = $1")
            .bind(id)
            .execute(&self.writer)
            .await
            .map(drop)
    }

    pub async fn execution(&self, id: i64) -> Result<Option<ExecutionRow>> {
        query_as("select * from executions where id = $1").bind(id).fetch_optional(&self.readers).await
    }

    /// Gives `runner` the unfinished ones whose process is gone, and returns them, the oldest first.
    pub async fn adopt_executions(&self, runner: &str) -> Result<Vec<ExecutionRow>> {
        let adopt = query_as(
            "update executions set runner = $1
             where status in ('Pending', 'Running') and runner <> $1 and runner not in (select id from replicas)
             returning *",
        );
        let mut rows: Vec<ExecutionRow> = adopt.bind(runner).fetch_all(&self.chores).await?;
        rows.sort_by_key(|row| row.id);
        Ok(rows)
    }

    /// A page of them, the newest first, and how many there are in all.
    pub async fn executions(
        &self,
        filter: ExecutionFilter,
        skip: i64,
        take: i64,
    ) -> Result<(Vec<ExecutionRow>, i64)> {
        let ExecutionFilter { status, trigger_type, policy_id, owner } = &filter;
        let page = query_as(filtered!("select *", "order by id desc limit $5 offset $6"));
        let page = page.bind(status).bind(trigger_type).bind(policy_id).bind(owner).bind(take).bind(skip);
        let total = query_scalar(filtered!("select count(*)", ""))
            .bind(status)
            .bind(trigger_type)
            .bind(policy_id)
            .bind(owner);
        Ok((page.fetch_all(&self.readers).await?, total.fetch_one(&self.readers).await?))
    }

    /// Keeps those that are unfinished, and the newest up to a total `weight`.
    pub async fn prune_executions(&self, weight: i64) -> Result<()> {
        query(
            "delete from executions where status not in ('Pending', 'Running') and id < (
                 select max(id) from (select id, sum(weight) over (order by id desc) as total from executions) as sums
                 where total > $1)",
        )
        .bind(weight)
        .execute(&self.chores)
        .await
        .map(drop)
    }
}

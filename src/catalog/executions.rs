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
        query_scalar(
            "insert into executions (id, status, trigger_type, policy_id, owner, weight, request, record)
             select coalesce(max(id), 0) + 1, $1, $2, $3, $4, $5, $6, $7 from executions returning id",
        )
        .bind(row.status)
        .bind(row.trigger_type)
        .bind(row.policy_id)
        .bind(row.owner)
        .bind(row.weight)
        .bind(row.request)
        .bind(row.record)
        .fetch_all(&self.writer)
        .await?
        .pop()
        .ok_or(sqlx::Error::RowNotFound)
    }

    pub async fn update_execution(&self, row: ExecutionRow) -> Result<()> {
        let update = query("update executions set status = $1, weight = $2, record = $3 where id = $4");
        update
            .bind(row.status)
            .bind(row.weight)
            .bind(row.record)
            .bind(row.id)
            .execute(&self.writer)
            .await
            .map(drop)
    }

    pub async fn execution(&self, id: i64) -> Result<Option<ExecutionRow>> {
        query_as("select * from executions where id = $1").bind(id).fetch_optional(&self.readers).await
    }

    pub async fn unfinished_executions(&self) -> Result<Vec<ExecutionRow>> {
        query_as("select * from executions where status in ('Pending', 'Running') order by id")
            .fetch_all(&self.readers)
            .await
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
        .execute(&self.writer)
        .await
        .map(drop)
    }
}

//! What replicas agree on through the database: who is running, who holds what, and what has changed.

use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, query, query_as, query_scalar};

use super::{Catalog, Removed, RepositoryRecord, Result};
use crate::oci::Digest;

const NOTICES_KEPT: i64 = 100_000;

#[derive(Clone, Deserialize, Serialize)]
pub enum Notice {
    /// With the date of the upstream's word, in microseconds.
    Repository {
        name: String,
        record: RepositoryRecord,
        as_of: i64,
    },
    /// Content has come to a repository or its stock, with these tags.
    Added {
        key: String,
        tags: Vec<(String, Digest)>,
    },
    Removed {
        key: String,
        tags: Vec<String>,
        digests: Vec<Digest>,
    },
    Pins {
        image: String,
    },
    Everything,
}

/// A lease's holder.
pub struct Holding {
    pub replica: String,
    pub token: String,
    pub address: Option<String>,
}

impl Notice {
    pub fn of_removal(key: &str, Removed { tags, digests }: &Removed) -> Self {
        Self::Removed {
            key: key.into(),
            tags: tags.iter().map(ToString::to_string).collect(),
            digests: digests.clone(),
        }
    }
}

impl Catalog {
    /// In the transaction of the change itself, so that no crash comes between the two.
    pub(super) async fn notify(&self, sql: &mut AnyConnection, notice: Notice) -> Result<()> {
        match &self.sender {
            Some(sender) => add_notice(sql, sender, &notice).await,
            None => Ok(()),
        }
    }

    /// Shows that a replica is running, and gives each one's id and beat.
    pub async fn beat(&self, id: &str, address: &str) -> Result<Vec<(String, i64)>> {
        let beat = query(
            "insert into replicas (id, address, beat) values ($1, $2, 0)
             on conflict (id) do update set beat = replicas.beat + 1",
        );
        beat.bind(id).bind(address).execute(&self.chores).await?;
        query_as("select id, beat from replicas").fetch_all(&self.chores).await
    }

    /// Does nothing if its beat has passed `beat` meanwhile.
    pub async fn remove_replica(&self, id: &str, beat: i64) -> Result<()> {
        query("delete from replicas where id = $1 and beat <= $2")
            .bind(id)
            .bind(beat)
            .execute(&self.chores)
            .await?;
        query("delete from leases where replica not in (select id from replicas)")
            .execute(&self.chores)
            .await
            .map(drop)
    }

    pub async fn replica_address(&self, id: &str) -> Result<Option<String>> {
        query_scalar("select address from replicas where id = $1")
            .bind(id)
            .fetch_optional(&self.readers)
            .await
    }

    /// Takes a lease if it is free, or held under the token `instead_of`, and says who has it now.
    pub async fn claim(
        &self,
        name: &str,
        (replica, token): (&str, &str),
        instead_of: &str,
    ) -> Result<Option<Holding>> {
        let claim = query(
            "insert into leases (name, replica, token) values ($1, $2, $3)
             on conflict (name) do update set replica = excluded.replica, token = excluded.token
             where leases.token = $4 or leases.replica not in (select id from replicas)",
        );
        if claim
            .bind(name)
            .bind(replica)
            .bind(token)
            .bind(instead_of)
            .execute(&self.writer)
            .await?
            .rows_affected()
            > 0
        {
            return Ok(Some(Holding { replica: replica.into(), token: token.into(), address: None }));
        }
        let holder = query_as(
            "select replica, token, address from leases left join replicas on id = replica where name = $1",
        );
        let holder = holder.bind(name).fetch_optional(&self.readers).await?;
        Ok(holder.map(|(replica, token, address)| Holding { replica, token, address }))
    }

    /// In order: each one's id, its sender, and itself unless it is from a newer version.
    pub async fn notices_after(&self, id: i64) -> Result<Vec<(i64, String, Option<Notice>)>> {
        let rows = query_as("select id, replica, body from notices where id > $1 order by id limit 1000");
        let rows: Vec<(i64, String, String)> = rows.bind(id).fetch_all(&self.chores).await?;
        Ok(rows
            .into_iter()
            .map(|(id, replica, body)| (id, replica, serde_json::from_str(&body).ok()))
            .collect())
    }

    pub async fn prune_notices(&self) -> Result<()> {
        let prune =
            query("delete from notices where id < (select value from counters where name = 'changes') - $1");
        prune.bind(NOTICES_KEPT).execute(&self.chores).await.map(drop)
    }

    /// Zero if it has never been set.
    pub async fn counter(&self, name: &str) -> Result<i64> {
        let value = query_scalar("select value from counters where name = $1").bind(name);
        Ok(value.fetch_optional(&self.chores).await?.unwrap_or(0))
    }

    /// False if it is that high already.
    pub async fn raise_counter(&self, name: &str, value: i64) -> Result<bool> {
        let raise = query(
            "insert into counters (name, value) values ($1, $2)
             on conflict (name) do update set value = excluded.value where counters.value < excluded.value",
        );
        Ok(raise.bind(name).bind(value).execute(&self.writer).await?.rows_affected() > 0)
    }

    pub async fn clear_counter(&self, name: &str) -> Result<()> {
        query("delete from counters where name = $1").bind(name).execute(&self.writer).await.map(drop)
    }

    /// The first proposal stands for all.
    pub async fn agree_on_secret(&self, name: &str, proposal: &str) -> Result<String> {
        let propose = query("insert into secrets (name, value) values ($1, $2) on conflict do nothing");
        propose.bind(name).bind(proposal).execute(&self.writer).await?;
        query_scalar("select value from secrets where name = $1").bind(name).fetch_one(&self.readers).await
    }
}

pub(super) async fn add_notice(sql: &mut AnyConnection, replica: &str, notice: &Notice) -> Result<()> {
    query("update counters set value = value + 1 where name = 'changes'").execute(&mut *sql).await?;
    let add = query(
        "insert into notices (id, replica, body) select value, $1, $2 from counters where name = 'changes'",
    );
    add.bind(replica).bind(serde_json::json!(notice).to_string()).execute(sql).await.map(drop)
}

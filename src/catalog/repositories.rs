//! What is known about each repository as a whole.

use serde::{Deserialize, Serialize};
use sqlx::{AnyExecutor, query, query_as, query_scalar};

use super::{Catalog, Result, parse_key, parsed};
use crate::clock::Moment;
use crate::oci::{Digest, Name};

/// What the upstream last let an anonymous client read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Visibility {
    Public,
    /// Blobs were served; no manifest has been asked for.
    Blobs,
    Private,
    /// Not known, but something was fetched with a secret.
    Doubtful,
    #[default]
    Unknown,
}

impl Visibility {
    const ALL: [Self; 5] = [Self::Public, Self::Blobs, Self::Private, Self::Doubtful, Self::Unknown];

    fn as_str(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Blobs => "blobs",
            Self::Private => "private",
            Self::Doubtful => "doubtful",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct RepositoryRecord {
    pub visibility: Visibility,
    /// A manifest with which to ask the upstream again.
    pub witness: Option<Digest>,
}

impl Catalog {
    pub async fn repository(&self, name: &str) -> Result<RepositoryRecord> {
        let row: Option<(String, Option<String>)> =
            query_as("select visibility, witness from repositories where name = $1")
                .bind(name)
                .fetch_optional(&self.readers)
                .await?;
        let (visibility, witness) = row.unwrap_or_default();
        Ok(RepositoryRecord {
            visibility: Visibility::ALL
                .into_iter()
                .find(|known| known.as_str() == visibility)
                .unwrap_or_default(),
            witness: witness.and_then(|digest| digest.parse().ok()),
        })
    }

    /// A few of a repository's manifests, the most recently tagged first.
    pub async fn likely_witnesses(&self, name: &str) -> Result<Vec<Digest>> {
        query_scalar(
            "select digest from manifests left join tags using (repository, digest) where repository = $1
             group by digest order by coalesce(max(seen_at), 0) desc limit 4",
        )
        .bind(name)
        .fetch_all(&self.readers)
        .await
        .map(parsed)
    }

    /// The repositories that hold a manifest, and whether in stock.
    pub async fn repositories(&self) -> Result<Vec<(Name, bool)>> {
        let keys: Vec<String> =
            query_scalar("select distinct repository from manifests").fetch_all(&self.readers).await?;
        Ok(keys.iter().filter_map(|key| parse_key(key)).collect())
    }

    /// Drops the records of repositories that hold nothing.
    pub async fn prune_repositories(&self) -> Result<()> {
        query(
            "delete from repositories
             where not exists (select 1 from manifests where repository = name)
               and not exists (select 1 from links where repository = name)",
        )
        .execute(&self.writer)
        .await
        .map(drop)
    }
}

/// Replicas' writes can arrive out of order, and an old yes must not undo a later no.
pub(super) async fn save_repository(
    sql: impl AnyExecutor<'_>,
    name: &str,
    record: RepositoryRecord,
    as_of: Moment,
) -> Result<()> {
    query(
        "insert into repositories (name, visibility, witness, as_of) values ($1, $2, $3, $4)
         on conflict (name) do update
             set visibility = excluded.visibility, witness = excluded.witness, as_of = excluded.as_of
         where repositories.visibility <> 'private' or repositories.as_of <= excluded.as_of",
    )
    .bind(name)
    .bind(record.visibility.as_str())
    .bind(record.witness.map(|digest| digest.to_string()))
    .bind(as_of.micros())
    .execute(sql)
    .await
    .map(drop)
}

//! Copying a single node's rows into the database that replicas share.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row, query, query_as, query_scalar};

use super::{Catalog, Result, parsed};
use crate::oci::Digest;

/// Each with its columns. `#` marks a number.
const TABLES: [(&str, &str); 12] = [
    ("repositories", "name visibility #as_of witness"),
    ("manifests", "repository digest media_type"),
    ("links", "repository digest #size #unclaimed_since"),
    ("tags", "repository tag digest #seen_at"),
    ("referrer_lists", "repository digest answer"),
    ("needs", "repository manifest digest"),
    ("referrers", "repository digest subject descriptor"),
    ("pins", "image holder selector repository digest #was_public #pinned_at"),
    ("pinned", "image holder selector digest"),
    ("misses", "image platform digest #requests #asked_at"),
    ("executions", "#id status trigger_type #policy_id owner #weight request record runner #is_stopping"),
    ("definitions", "kind #id record"),
];

impl Catalog {
    /// Whether it has something that cannot be fetched again.
    pub async fn has_kept_content(&self) -> Result<bool> {
        Ok(query("select digest from kept limit 1").fetch_optional(&self.readers).await?.is_some())
    }

    /// Every digest that a repository may serve.
    pub async fn all_digests(&self) -> Result<Vec<Digest>> {
        query_scalar("select digest from links union select digest from manifests")
            .fetch_all(&self.readers)
            .await
            .map(parsed)
    }

    /// Those that are pinned or in stock.
    pub async fn kept_digests(&self) -> Result<Vec<Digest>> {
        query_scalar("select distinct digest from kept").fetch_all(&self.readers).await.map(parsed)
    }

    /// An instance or a policy whose id `other` has given to something else.
    pub async fn clash_with(&self, other: &Self) -> Result<Option<(String, i64)>> {
        const ADDED: &str = "select kind, id, record from definitions where record not like '[\"built_in\"%'";
        let ours: Vec<(String, i64, String)> = query_as(ADDED).fetch_all(&self.readers).await?;
        let theirs: Vec<(String, i64, String)> = query_as(ADDED).fetch_all(&other.readers).await?;
        let clashes =
            |a: &(String, i64, String)| theirs.iter().any(|b| (&a.0, a.1) == (&b.0, b.1) && a.2 != b.2);
        Ok(ours.into_iter().find(clashes).map(|(kind, id, _)| (kind, id)))
    }

    /// All of it or none. What `other` has already stays as it is, but for what is built in.
    pub async fn copy_into(&self, other: &Self) -> Result<()> {
        let mut sql = other.begin().await?;
        query("delete from definitions where record like '[\"built_in\"%'").execute(&mut *sql).await?;
        query("update counters set value = value + 1 where name = 'definitions'").execute(&mut *sql).await?;
        for (table, columns) in TABLES {
            let names = columns.replace('#', "").replace(' ', ", ");
            let places: Vec<_> =
                (1..).zip(columns.split(' ')).map(|(number, _)| format!("${number}")).collect();
            let insert = format!(
                "insert into {table} ({names}) values ({}) on conflict do nothing",
                places.join(", ")
            );
            let mut rows = query(AssertSqlSafe(format!("select {names} from {table}"))).fetch(&self.readers);
            while let Some(row) = rows.try_next().await? {
                let mut insert = query(AssertSqlSafe(insert.as_str()));
                for (place, column) in columns.split(' ').enumerate() {
                    insert = match column.starts_with('#') {
                        true => insert.bind(row.try_get::<Option<i64>, _>(place)?),
                        false => insert.bind(row.try_get::<Option<String>, _>(place)?),
                    };
                }
                insert.execute(&mut *sql).await?;
            }
        }
        sql.commit().await
    }
}

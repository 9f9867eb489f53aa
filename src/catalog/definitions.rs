//! Provider instances and policies, as rows of JSON.

use sqlx::{query, query_as};

use super::{Catalog, Result};

impl Catalog {
    /// By id. One that was deleted has an empty record, so that its id is not used again.
    pub async fn definitions(&self, kind: &str) -> Result<Vec<(i64, String)>> {
        query_as("select id, record from definitions where kind = $1 order by id")
            .bind(kind)
            .fetch_all(&self.readers)
            .await
    }

    pub async fn save_definition(&self, kind: &str, id: i64, record: String) -> Result<()> {
        let save = query(
            "insert into definitions (kind, id, record) values ($1, $2, $3)
             on conflict (kind, id) do update set record = excluded.record",
        );
        let mut sql = self.begin().await?;
        save.bind(kind).bind(id).bind(record).execute(&mut *sql).await?;
        query("update counters set value = value + 1 where name = 'definitions'").execute(&mut *sql).await?;
        sql.commit().await?;
        self.sync().await
    }
}

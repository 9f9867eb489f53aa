//! What clients asked for and did not get, as rows.

use sqlx::{FromRow, query, query_as};

use super::{Catalog, Result};

pub const MISS_LIMIT: usize = 10_000;

#[derive(FromRow)]
pub struct MissRow {
    pub image: String,
    pub platform: String,
    pub digest: String,
    pub requests: i64,
    pub asked_at: i64,
}

impl Catalog {
    pub async fn misses(&self) -> Result<Vec<MissRow>> {
        query_as("select * from misses order by image, platform").fetch_all(&self.readers).await
    }

    /// Past the limit, the oldest go.
    pub async fn add_misses(&self, misses: Vec<MissRow>) -> Result<()> {
        let mut sql = self.begin().await?;
        for miss in misses {
            query(
                "insert into misses (image, platform, digest, requests, asked_at) values ($1, $2, $3, $4, $5)
                 on conflict (image, platform) do update set digest = excluded.digest,
                     requests = misses.requests + excluded.requests, asked_at = excluded.asked_at",
            )
            .bind(miss.image)
            .bind(miss.platform)
            .bind(miss.digest)
            .bind(miss.requests)
            .bind(miss.asked_at)
            .execute(&mut *sql)
            .await?;
        }
        let trim = "delete from misses where asked_at <=
                        (select asked_at from misses order by asked_at desc limit 1 offset $1)";
        query(trim).bind(MISS_LIMIT as i64).execute(&mut *sql).await?;
        sql.commit().await
    }

    pub async fn delete_miss(&self, miss: &MissRow) -> Result<()> {
        let delete = query("delete from misses where image = $1 and platform = $2");
        delete.bind(&miss.image).bind(&miss.platform).execute(&self.writer).await.map(drop)
    }
}

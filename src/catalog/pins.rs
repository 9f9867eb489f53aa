//! Pins, as rows.

use sqlx::{FromRow, query, query_as};

use super::{Catalog, Result};

#[derive(FromRow)]
pub struct PinRow {
    pub image: String,
    pub holder: String,
    pub selector: String,
    pub repository: String,
    pub digest: String,
    pub content: String,
    pub was_public: i64,
    pub pinned_at: i64,
}

impl Catalog {
    pub async fn pins(&self) -> Result<Vec<PinRow>> {
        query_as("select * from pins").fetch_all(&self.readers).await
    }

    pub async fn save_pin(&self, pin: PinRow) -> Result<()> {
        query(
            "insert into pins (image, holder, selector, repository, digest, content, was_public, pinned_at)
             values ($1, $2, $3, $4, $5, $6, $7, $8)
             on conflict (image, holder, selector) do update set repository = excluded.repository,
                 digest = excluded.digest, content = excluded.content, was_public = excluded.was_public,
                 pinned_at = excluded.pinned_at",
        )
        .bind(pin.image)
        .bind(pin.holder)
        .bind(pin.selector)
        .bind(pin.repository)
        .bind(pin.digest)
        .bind(pin.content)
        .bind(pin.was_public)
        .bind(pin.pinned_at)
        .execute(&self.writer)
        .await
        .map(drop)
    }

    pub async fn delete_pin(&self, pin: PinRow) -> Result<()> {
        let delete = query("delete from pins where image = $1 and holder = $2 and selector = $3");
        delete.bind(pin.image).bind(pin.holder).bind(pin.selector).execute(&self.writer).await.map(drop)
    }
}

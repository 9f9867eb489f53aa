//! Pins, as rows.

use std::collections::HashMap;

use sqlx::{AnyConnection, FromRow, query, query_as};

use super::{Catalog, Notice, Result};

#[derive(FromRow)]
pub struct PinRow {
    pub image: String,
    pub holder: String,
    pub selector: String,
    pub repository: String,
    pub digest: String,
    #[sqlx(skip)]
    pub content: Vec<String>,
    pub was_public: i64,
    pub pinned_at: i64,
}

macro_rules! with_content {
    ($rest:literal) => {
        concat!(
            "select pins.*, pinned.digest as part from pins join pinned using (image, holder, selector) ",
            $rest
        )
    };
}

impl Catalog {
    /// Of one image, or of all.
    pub async fn pins(&self, image: Option<&str>) -> Result<Vec<PinRow>> {
        #[derive(FromRow)]
        struct Row {
            #[sqlx(flatten)]
            pin: PinRow,
            part: String,
        }
        let rows = match image {
            Some(image) => query_as(with_content!("where image = $1")).bind(image),
            None => query_as(with_content!("")),
        };
        let (mut rows, mut pins) = (rows.fetch(&self.readers), HashMap::new());
        while let Some(Row { pin, part }) = futures_util::TryStreamExt::try_next(&mut rows).await? {
            let key = (pin.image.clone(), pin.holder.clone(), pin.selector.clone());
            pins.entry(key).or_insert(pin).content.push(part);
        }
        Ok(pins.into_values().collect())
    }

    pub async fn save_pin(&self, pin: &PinRow) -> Result<()> {
        let mut sql = self.begin().await?;
        delete(&mut sql, pin).await?;
        let add = pin.keyed(
            "insert into pins (image, holder, selector, repository, digest, was_public, pinned_at)
             values ($1, $2, $3, $4, $5, $6, $7)",
        );
        add.bind(&pin.repository)
            .bind(&pin.digest)
            .bind(pin.was_public)
            .bind(pin.pinned_at)
            .execute(&mut *sql)
            .await?;
        for digest in &pin.content {
            let add = "insert into pinned (image, holder, selector, digest) values ($1, $2, $3, $4) on conflict do nothing";
            pin.keyed(add).bind(digest).execute(&mut *sql).await?;
        }
        self.notify(&mut sql, Notice::Pins { image: pin.image.clone() }).await?;
        sql.commit().await
    }

    pub async fn delete_pin(&self, pin: &PinRow) -> Result<()> {
        let mut sql = self.begin().await?;
        delete(&mut sql, pin).await?;
        self.notify(&mut sql, Notice::Pins { image: pin.image.clone() }).await?;
        sql.commit().await
    }
}

impl PinRow {
    fn keyed(
        &self,
        statement: &'static str,
    ) -> sqlx::query::Query<'static, sqlx::Any, sqlx::any::AnyArguments> {
        query(statement).bind(&self.image).bind(&self.holder).bind(&self.selector)
    }
}

async fn delete(sql: &mut AnyConnection, pin: &PinRow) -> Result<()> {
    pin.keyed("delete from pins where image = $1 and holder = $2 and selector = $3")
        .execute(&mut *sql)
        .await?;
    pin.keyed("delete from pinned where image = $1 and holder = $2 and selector = $3")
        .execute(sql)
        .await
        .map(drop)
}

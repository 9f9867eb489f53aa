//! What is in the bucket, and what may leave it.

use std::collections::HashMap;
use std::sync::LazyLock;

use sqlx::{AnyConnection, query, query_as, query_scalar};

use super::content::forget;
use super::{Catalog, Result, parsed};
use crate::clock::Moment;
use crate::oci::Digest;

const BATCH: usize = 128;
const VICTIMS_AT_ONCE: i64 = 256;

#[derive(Clone)]
pub struct Object {
    pub path: String,
    pub size: u64,
}

/// A statement that ends in `digest in`, with a placeholder for each of a batch.
fn for_batch(start: &str, first: usize, end: &str) -> String {
    let places: Vec<_> = (first..first + BATCH).map(|number| format!("${number}")).collect();
    format!("{start} ({}) {end}", places.join(", "))
}

/// Each is filled up with its own digests, so that one prepared statement serves all.
fn batches(digests: &[Digest]) -> impl Iterator<Item = Vec<String>> {
    digests.chunks(BATCH).map(|batch| batch.iter().cycle().take(BATCH).map(Digest::to_string).collect())
}

impl Catalog {
    /// It counts as a use, so that eviction takes it last.
    pub async fn use_object(&self, digest: &Digest) -> Result<Option<Object>> {
        let used = query_as(
            "update objects set used_at = $2 where digest = $1 and state = 'stored' returning path, size",
        );
        let mut rows: Vec<(String, i64)> =
            used.bind(digest.to_string()).bind(Moment::now().micros()).fetch_all(&self.writer).await?;
        Ok(rows.pop().map(|(path, size)| Object { path, size: size.cast_unsigned() }))
    }

    /// The sizes of those that are stored.
    pub async fn objects(&self, digests: &[Digest]) -> Result<HashMap<Digest, u64>> {
        objects(&mut *self.readers.acquire().await?, digests).await
    }

    pub async fn note_uses(&self, digests: &[Digest]) -> Result<()> {
        static UPDATE: LazyLock<String> = LazyLock::new(|| {
            for_batch("update objects set used_at = $1 where state = 'stored' and digest in", 2, "")
        });
        for batch in batches(digests).collect::<Vec<_>>() {
            let (update, mut sql) =
                (query(UPDATE.as_str()).bind(Moment::now().micros()), self.begin_chore().await?);
            batch.into_iter().fold(update, |update, digest| update.bind(digest)).execute(&mut *sql).await?;
            sql.commit().await?;
        }
        Ok(())
    }

    /// The size of a blob that the repository may serve and the bucket has.
    pub async fn shared_size(&self, repository: &str, digest: &Digest) -> Result<Option<u64>> {
        let size = query_scalar(
            "select objects.size from links join objects using (digest)
             where repository = $1 and digest = $2 and state = 'stored'",
        );
        Ok(size
            .bind(repository)
            .bind(digest.to_string())
            .fetch_optional(&self.readers)
            .await?
            .map(i64::cast_unsigned))
    }

    /// Before a byte is sent, so that what a crash leaves behind is known.
    pub async fn begin_object(
        &self,
        object: &Object,
        digest: &Digest,
        replica: &str,
        upload: Option<&String>,
    ) -> Result<()> {
        let begin = query(
            "insert into objects (path, digest, size, state, used_at, replica, upload)
             values ($1, $2, $3, 'uploading', 0, $4, $5)",
        );
        let begin = begin.bind(&object.path).bind(digest.to_string()).bind(object.size.cast_signed());
        begin.bind(replica).bind(upload).execute(&self.writer).await.map(drop)
    }

    /// False if the upload was given up meanwhile, or another replica's came first.
    pub async fn finish_object(&self, path: &str) -> Result<bool> {
        let finish = query(
            "update objects set state = 'stored', used_at = $2, upload = null where path = $1 and state = 'uploading'",
        );
        match finish.bind(path).bind(Moment::now().micros()).execute(&self.writer).await {
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
            finished => Ok(finished?.rows_affected() > 0),
        }
    }

    /// False if that is known, or if it has been evicted meanwhile.
    pub async fn mark_damaged(&self, path: &str) -> Result<bool> {
        let mark = query("update objects set state = 'damaged' where path = $1 and state = 'stored'");
        Ok(mark.bind(path).execute(&self.writer).await?.rows_affected() > 0)
    }

    /// Those of which the bucket has only a damaged copy.
    pub async fn damaged_objects(&self) -> Result<Vec<Digest>> {
        let damaged = query_scalar(
            "select digest from objects where state = 'damaged' and not exists
                 (select 1 from objects as other where other.digest = objects.digest and other.state <> 'damaged')",
        );
        damaged.fetch_all(&self.chores).await.map(parsed)
    }

    /// Condemns those of these that nothing names, and says how many bytes they take.
    pub async fn discard_objects(&self, digests: &[Digest]) -> Result<u64> {
        let (mut sql, mut bytes) = (self.begin().await?, 0);
        for digest in digests {
            let discard = query_scalar(
                "update objects set state = 'deleting' where digest = $1 and state = 'stored'
                     and not exists (select 1 from links where digest = $1)
                     and not exists (select 1 from manifests where digest = $1)
                     and not exists (select 1 from pinned where digest = $1)
                 returning size",
            );
            let sizes: Vec<i64> = discard.bind(digest.to_string()).fetch_all(&mut *sql).await?;
            bytes += sizes.iter().sum::<i64>().cast_unsigned();
        }
        sql.commit().await.map(|()| bytes)
    }

    /// Bytes in all, and of what is kept.
    pub async fn bucket_use(&self) -> Result<(u64, u64)> {
        let (all, kept): (i64, i64) = query_as(
            "select (select cast(coalesce(sum(size), 0) as bigint) from objects where state = 'stored'),
                    (select cast(coalesce(sum(size), 0) as bigint) from objects
                     where state = 'stored' and digest in (select digest from kept))",
        )
        .fetch_one(&self.chores)
        .await?;
        Ok((all.cast_unsigned(), kept.cast_unsigned()))
    }

    /// Condemns some of the least recently used that are not kept, for up to `excess` bytes, and drops their
    /// rows. Says how many bytes they take.
    pub async fn evict_objects(&self, excess: u64) -> Result<u64> {
        let (mut sql, mut freed) = (self.begin_chore().await?, 0);
        let victims = query_as(
            "select path, digest, size from objects where state = 'stored'
                 and not exists (select 1 from kept where kept.digest = objects.digest)
             order by used_at limit $1",
        );
        let victims: Vec<(String, String, i64)> = victims.bind(VICTIMS_AT_ONCE).fetch_all(&mut *sql).await?;
        for (path, digest, size) in victims {
            if freed < excess {
                query("update objects set state = 'deleting' where path = $1")
                    .bind(path)
                    .execute(&mut *sql)
                    .await?;
                forget(&mut sql, &digest).await?;
                freed += size.cast_unsigned();
            }
        }
        sql.commit().await.map(|()| freed)
    }

    /// Some paths to be deleted, each with its unfinished upload. A damaged object stays for as long as
    /// it is all there is of something kept.
    pub async fn condemned_objects(&self) -> Result<Vec<(String, Option<String>)>> {
        query(
            "update objects set state = 'deleting'
             where state = 'uploading' and replica not in (select id from replicas)
                or state = 'damaged' and (not exists (select 1 from kept where kept.digest = objects.digest)
                    or exists (select 1 from objects as sound where sound.digest = objects.digest and sound.state = 'stored'))",
        )
        .execute(&self.chores)
        .await?;
        let condemned = query_as("select path, upload from objects where state = 'deleting' limit $1");
        condemned.bind(VICTIMS_AT_ONCE).fetch_all(&self.chores).await
    }

    pub async fn remove_object(&self, path: &str) -> Result<()> {
        query("delete from objects where path = $1").bind(path).execute(&self.chores).await.map(drop)
    }
}

pub(super) async fn objects(sql: &mut AnyConnection, digests: &[Digest]) -> Result<HashMap<Digest, u64>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        for_batch("select digest, size from objects where state = 'stored' and digest in", 1, "")
    });
    let mut found = HashMap::new();
    for batch in batches(digests).collect::<Vec<_>>() {
        let select = batch.into_iter().fold(query_as(SELECT.as_str()), |select, digest| select.bind(digest));
        let rows: Vec<(String, i64)> = select.fetch_all(&mut *sql).await?;
        found.extend(
            rows.iter()
                .filter_map(|(digest, size)| Some((digest.parse::<Digest>().ok()?, size.cast_unsigned()))),
        );
    }
    Ok(found)
}

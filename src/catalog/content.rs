//! A repository's manifests, links, tags and referrers.

use sqlx::{AnyConnection, AnyExecutor, query, query_as, query_scalar};

use super::{Catalog, Result, names, parsed};
use crate::clock::Moment;
use crate::oci::{Descriptor, Digest, Name, Tag};

impl Catalog {
    /// `None` unless the repository may serve this manifest.
    pub async fn media_type(&self, repository: &str, digest: &Digest) -> Result<Option<String>> {
        query_scalar("select media_type from manifests where repository = $1 and digest = $2")
            .bind(repository)
            .bind(digest.to_string())
            .fetch_optional(&self.readers)
            .await
    }

    /// `None` unless the repository may serve this blob.
    pub async fn blob_size(&self, repository: &str, digest: &Digest) -> Result<Option<u64>> {
        let size = query_scalar("select size from links where repository = $1 and digest = $2");
        let size = size.bind(repository).bind(digest.to_string()).fetch_optional(&self.readers).await?;
        Ok(size.map(i64::cast_unsigned))
    }

    /// Some of the repositories that may serve a blob, those of `registry` first.
    pub async fn linked_repositories(&self, digest: &Digest, registry: &str) -> Result<Vec<Name>> {
        query_scalar(
            "select repository from links where digest = $1 order by repository not like $2 limit 16",
        )
        .bind(digest.to_string())
        .bind(format!("{registry}/%"))
        .fetch_all(&self.readers)
        .await
        .map(names)
    }

    /// Some of the repositories that may serve a digest, and whether as a manifest.
    pub async fn holders(&self, digest: &Digest) -> Result<Vec<(Name, bool)>> {
        let rows: Vec<(String, i64)> = query_as(
            "select repository, 1 from manifests where digest = $1
             union all select repository, 0 from links where digest = $1 limit 16",
        )
        .bind(digest.to_string())
        .fetch_all(&self.readers)
        .await?;
        Ok(rows
            .iter()
            .filter_map(|(name, kind)| Some((Name::from_qualified(name).ok()?, *kind == 1)))
            .collect())
    }

    /// What a tag has meant and since when, the latest first.
    pub async fn tag_history(&self, repository: &str, tag: &Tag) -> Result<Vec<(Digest, Moment)>> {
        let rows: Vec<(String, i64)> = query_as(
            "select digest, seen_at from tags where repository = $1 and tag = $2 order by seen_at desc limit 256",
        )
        .bind(repository)
        .bind(tag.as_str())
        .fetch_all(&self.readers)
        .await?;
        Ok(rows
            .iter()
            .filter_map(|(digest, seen)| Some((digest.parse().ok()?, Moment::from_micros(*seen))))
            .collect())
    }

    pub async fn tags(&self, repository: &str) -> Result<Vec<Tag>> {
        let tags = query_scalar("select distinct tag from tags where repository = $1");
        tags.bind(repository).fetch_all(&self.readers).await.map(parsed)
    }

    pub async fn referrer_list(&self, repository: &str, subject: &Digest) -> Result<Option<String>> {
        query_scalar("select answer from referrer_lists where repository = $1 and digest = $2")
            .bind(repository)
            .bind(subject.to_string())
            .fetch_optional(&self.readers)
            .await
    }

    /// Drops every row about proxied content that has been evicted.
    pub async fn forget(&self, digests: &[Digest]) -> Result<()> {
        let mut sql = self.begin().await?;
        for digest in digests {
            forget(&mut sql, &digest.to_string()).await?;
        }
        sql.commit().await
    }
}

pub(super) async fn forget(sql: &mut AnyConnection, digest: &str) -> Result<()> {
    for statement in [
        super::inventory::FORGET_ENTRIES,
        "delete from links where digest = $1 and repository not like '+%'",
        "delete from manifests where digest = $1 and repository not like '+%'",
        "delete from tags where digest = $1 and repository not like '+%'",
        "delete from referrer_lists where digest = $1",
    ] {
        query(statement).bind(digest).execute(&mut *sql).await?;
    }
    Ok(())
}

pub(super) async fn save_referrer_list(
    sql: impl AnyExecutor<'_>,
    repository: &str,
    subject: &Digest,
    answer: &str,
) -> Result<()> {
    query(
        "insert into referrer_lists (repository, digest, answer)
         select repository, digest, $3 from manifests where repository = $1 and digest = $2
         on conflict (repository, digest) do update set answer = excluded.answer",
    )
    .bind(repository)
    .bind(subject.to_string())
    .bind(answer)
    .execute(sql)
    .await
    .map(drop)
}

pub(super) async fn add_manifest(
    sql: impl AnyExecutor<'_>,
    repository: &str,
    digest: &Digest,
    media_type: &str,
) -> Result<()> {
    query(
        "insert into manifests (repository, digest, media_type) values ($1, $2, $3)
         on conflict (repository, digest) do update set media_type = excluded.media_type",
    )
    .bind(repository)
    .bind(digest.to_string())
    .bind(media_type)
    .execute(sql)
    .await
    .map(drop)
}

pub(super) async fn add_link(
    sql: impl AnyExecutor<'_>,
    repository: &str,
    blob: Descriptor,
    unclaimed_since: Option<Moment>,
) -> Result<()> {
    query(
        "insert into links (repository, digest, size, unclaimed_since) values ($1, $2, $3, $4)
         on conflict (repository, digest) do update
             set size = excluded.size, unclaimed_since = excluded.unclaimed_since",
    )
    .bind(repository)
    .bind(blob.digest.to_string())
    .bind(blob.size.cast_signed())
    .bind(unclaimed_since.map(Moment::micros))
    .execute(sql)
    .await
    .map(drop)
}

pub(super) async fn set_tag(
    sql: impl AnyExecutor<'_>,
    repository: &str,
    tag: &Tag,
    digest: &Digest,
    seen: Moment,
) -> Result<()> {
    query(
        "insert into tags (repository, tag, digest, seen_at) values ($1, $2, $3, $4)
         on conflict (repository, tag, digest) do update set seen_at = excluded.seen_at",
    )
    .bind(repository)
    .bind(tag.as_str())
    .bind(digest.to_string())
    .bind(seen.micros())
    .execute(sql)
    .await
    .map(drop)
}

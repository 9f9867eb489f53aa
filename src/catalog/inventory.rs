//! Listing what is held, a page at a time, and taking some of it out.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

use sqlx::{AnyConnection, AssertSqlSafe, query, query_as};

use super::{Catalog, MissRow, Result, parse_key};
use crate::oci::{Digest, ImageRef, Tag};

/// How many rows one statement takes as values.
const VALUES: usize = 100;

/// An image's place in the listing, where each repository's tags come before its untagged manifests.
#[derive(Clone, Debug)]
pub struct ImageKey {
    pub repository: Arc<str>,
    pub tag: Option<Tag>,
    pub digest: Digest,
}

impl std::fmt::Display for ImageKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{},{},{}", self.repository, self.tag.as_ref().map_or("", Tag::as_str), self.digest)
    }
}

impl FromStr for ImageKey {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let [repository, tag, digest] = *text.split(',').collect::<Vec<_>>() else { return Err(Self::BAD) };
        parse_key(repository).and_then(|_| Self::new(repository, tag, digest)).ok_or(Self::BAD)
    }
}

impl ImageKey {
    const BAD: &str = "that is no place in the list of images";

    fn new(repository: &str, tag: &str, digest: &str) -> Option<Self> {
        let tag = (!tag.is_empty()).then(|| tag.parse()).transpose().ok()?;
        Some(Self { repository: repository.into(), tag, digest: digest.parse().ok()? })
    }
}

/// A part of `name:tag`, a part of a digest, or both with `@` between. Case does not matter.
#[derive(Default)]
pub struct Search {
    name: String,
    digest: String,
    /// The repository at which the first page starts.
    start: String,
}

impl Search {
    pub fn new(text: &str) -> Self {
        // No name has such characters or such a length, and not every database would take them.
        let tame = |it: char| if it.is_ascii_graphic() { it.to_ascii_lowercase() } else { '?' };
        let text: String = text.trim().chars().take(1000).map(tame).collect();
        let is_digest = text.starts_with("sha256:") || text.starts_with("sha512:");
        let (name, digest) =
            text.split_once('@').unwrap_or(if is_digest { ("", &text) } else { (&text, "") });
        Self { name: name.into(), digest: digest.into(), start: String::new() }
    }

    pub fn starting_at(repository: &str) -> Self {
        Self { start: repository.into(), ..Self::default() }
    }

    pub fn finds(&self, image: &ImageRef, digest: &Digest) -> bool {
        image.to_string().to_lowercase().contains(&self.name)
            && (self.digest.is_empty() || digest.to_string().contains(&self.digest))
    }

    /// For `like … escape '!'`.
    fn patterns(&self) -> [String; 2] {
        [&self.name, &self.digest]
            .map(|part| format!("%{}%", part.replace('!', "!!").replace('%', "!%").replace('_', "!_")))
    }
}

/// Only the database compares names, so any collation will do. Untagged manifests are mostly entries of
/// indexes, so they are looked at no further than the page's tags reach.
const IMAGES: &str = "
    with tagged as (
        select repository, tag, digest, seen_at from tags
        where (repository, tag, digest) > ($1, $2, $3) and repository <> $4
            and lower(repository || ':' || tag) like $6 escape '!' and digest like $7 escape '!'
        order by repository, tag, digest limit $8
    ), untagged as (
        select repository, digest from manifests as m
        where (repository, digest) > ($1, $5)
            and repository < coalesce(
                (select repository from tagged order by repository limit 1 offset $8 - 1),
                (select max(repository) from manifests) || 'z')
            and repository like $6 escape '!' and digest like $7 escape '!'
            and not exists (select 1 from needs where repository = m.repository and digest = m.digest)
            and not exists (select 1 from tags where repository || '' = m.repository and digest = m.digest)
        order by repository, digest limit $8
    )
    select repository, cast(0 as bigint), tag, digest, cast(case when exists (
        select 1 from tags where repository = t.repository and tag = t.tag and seen_at > t.seen_at
    ) then 0 else 1 end as bigint) from tagged as t
    union all select repository, cast(1 as bigint), '', digest, cast(1 as bigint) from untagged
    order by 1, 2, 3, 4 limit $8";

/// For a proxied index that is about to lose its rows in `manifests`.
pub(super) const FORGET_ENTRIES: &str = "delete from needs where manifest = $1 and repository in
    (select repository from manifests where digest = $1 and repository not like '+%')";

impl Catalog {
    /// Up to `length` manifests that have a tag or are in no index, each with whether its tag still means it.
    pub async fn images(
        &self,
        search: &Search,
        after: Option<&ImageKey>,
        length: usize,
    ) -> Result<Vec<(ImageKey, bool)>> {
        let (repository, digest) =
            after.map(|it| (&*it.repository, it.digest.to_string())).unwrap_or_default();
        let place = match after.and_then(|it| it.tag.as_ref()) {
            Some(tag) => [repository, tag.as_str(), &digest, "", ""],
            None if after.is_none() => [&search.start, "", "", "", ""],
            None => [repository, "", "", repository, &digest],
        };
        let texts = place.map(String::from).into_iter().chain(search.patterns());
        let select = texts.fold(query_as(IMAGES), |select, text| select.bind(text)).bind(length as i64);
        let rows: Vec<(String, i64, String, String, i64)> = select.fetch_all(&self.readers).await?;
        let parse = |(repository, _, tag, digest, is_current): &(String, _, String, String, i64)| {
            // Leaving it out could end a listing early.
            let damaged = || sqlx::Error::InvalidArgument(format!("a row of {repository:?} names no image"));
            Ok((ImageKey::new(repository, tag, digest).ok_or_else(damaged)?, *is_current == 1))
        };
        rows.iter().map(parse).collect()
    }

    /// Those that their repository may serve neither as a blob nor as a manifest.
    pub async fn unheld(&self, content: &[(Arc<str>, Digest)]) -> Result<HashSet<(Arc<str>, Digest)>> {
        let mut unheld = HashSet::new();
        let statement: Arc<str> = format!(
            "with asked (repository, digest) as (values {}) select repository, digest from asked as a
             where not exists (select 1 from links where repository = a.repository and digest = a.digest)
             and not exists (select 1 from manifests where repository = a.repository and digest = a.digest)",
            values(VALUES, |row| format!("${}, ${}", 2 * row + 1, 2 * row + 2))
        )
        .into();
        for chunk in content.chunks(VALUES) {
            let mut select = query_as::<_, (String, String)>(AssertSqlSafe(Arc::clone(&statement)));
            // A short chunk repeats itself, so that one prepared statement serves all.
            for (repository, digest) in chunk.iter().cycle().take(VALUES) {
                select = select.bind(repository.to_string()).bind(digest.to_string());
            }
            let rows = select.fetch_all(&self.readers).await?;
            unheld.extend(
                rows.into_iter().filter_map(|(key, digest)| Some((key.into(), digest.parse().ok()?))),
            );
        }
        Ok(unheld)
    }

    /// The latest first.
    pub async fn latest_misses(&self, search: &Search, skip: i64, take: i64) -> Result<Vec<MissRow>> {
        let [name, digest] = search.patterns();
        let select = query_as(
            "select * from misses where lower(image) like $1 escape '!' and digest like $2 escape '!'
             order by asked_at desc, image, platform limit $3 offset $4",
        );
        select.bind(name).bind(digest).bind(take).bind(skip).fetch_all(&self.readers).await
    }

    /// Takes a tag and some content out of one repository.
    pub async fn unlink(&self, repository: &str, tag: Option<&Tag>, digests: &[Digest]) -> Result<()> {
        let mut transaction = self.begin().await?;
        let by_tag = tag.map(|tag| ("delete from tags where repository = $1 and tag = $2", tag.to_string()));
        let by_digest = digests.iter().flat_map(|digest| {
            [
                "delete from links where repository = $1 and digest = $2",
                "delete from manifests where repository = $1 and digest = $2",
                "delete from tags where repository = $1 and digest = $2",
                "delete from referrer_lists where repository = $1 and digest = $2",
                "delete from referrers where repository = $1 and digest = $2",
                "delete from needs where repository = $1 and manifest = $2",
            ]
            .map(|statement| (statement, digest.to_string()))
        });
        for (statement, key) in by_tag.into_iter().chain(by_digest).collect::<Vec<_>>() {
            query(statement).bind(repository).bind(key).execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }
}

/// Records which manifests are an index's entries, and so no images of their own.
pub(super) async fn add_entries(
    sql: &mut AnyConnection,
    repository: &str,
    index: &Digest,
    entries: &[Digest],
) -> Result<()> {
    for chunk in entries.chunks(VALUES) {
        let rows = values(chunk.len(), |row| format!("$1, $2, ${}", row + 3));
        let insert =
            format!("insert into needs (repository, manifest, digest) values {rows} on conflict do nothing");
        let insert = query(AssertSqlSafe(insert)).bind(repository).bind(index.to_string());
        chunk.iter().fold(insert, |insert, entry| insert.bind(entry.to_string())).execute(&mut *sql).await?;
    }
    Ok(())
}

fn values(rows: usize, placeholders: impl Fn(usize) -> String) -> String {
    (0..rows).map(|row| format!("({})", placeholders(row))).collect::<Vec<_>>().join(", ")
}

//! Stock: what was imported or pushed, and stays until it is removed.

use sqlx::{AnyConnection, query, query_as, query_scalar};

use super::content::{add_link, add_manifest, set_tag};
use super::objects::objects;
use super::{Catalog, Notice, Result, parsed};
use crate::clock::Moment;
use crate::oci::{Descriptor, Digest, Manifest, Name, Referrer, Tag};

const MARK: char = '+';

/// The key of a name's stock, which is apart from what is proxied under that name.
pub fn shelf_key(name: &Name) -> String {
    format!("{MARK}{name}")
}

pub fn is_shelf(key: &str) -> bool {
    key.starts_with(MARK)
}

/// The name in a key, and whether the key is of its stock.
pub fn parse_key(key: &str) -> Option<(Name, bool)> {
    let name = key.strip_prefix(MARK);
    Some((Name::from_qualified(name.unwrap_or(key)).ok()?, name.is_some()))
}

/// What is added to one name's stock.
pub struct Delivery {
    pub name: Name,
    /// If no manifest comes with them, they expire unless one follows.
    pub blobs: Vec<Descriptor>,
    pub manifests: Vec<Manifest>,
    pub tags: Vec<(Tag, Digest)>,
}

impl Delivery {
    pub fn to(name: Name) -> Self {
        Self { name, blobs: Vec::new(), manifests: Vec::new(), tags: Vec::new() }
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.blobs.iter().map(|it| it.digest).chain(self.manifests.iter().map(|it| it.digest))
    }
}

#[derive(Clone, Debug)]
pub enum Item {
    Tag(Tag),
    /// With its tags, and with what only it needed.
    Manifest(Digest),
    Blob(Digest),
}

/// What has left one name's stock.
#[derive(Default)]
pub struct Removed {
    pub tags: Vec<Tag>,
    pub digests: Vec<Digest>,
}

impl Catalog {
    /// Every name that has stock, and every digest in it.
    pub async fn stock(&self) -> Result<(Vec<Name>, Vec<Digest>)> {
        let keys = query_scalar(
            "select repository from manifests where repository like '+%'
             union select repository from links where repository like '+%'",
        );
        let digests = query_scalar(
            "select digest from manifests where repository like '+%'
             union all select digest from links where repository like '+%'",
        );
        let (keys, digests): (Vec<String>, _) =
            tokio::try_join!(keys.fetch_all(&self.readers), digests.fetch_all(&self.readers))?;
        Ok((keys.iter().filter_map(|key| Some(parse_key(key)?.0)).collect(), parsed(digests)))
    }

    /// All of it or none. False if there is a bucket, and some of it is not in there.
    pub async fn add_stock(&self, deliveries: &[Delivery], now: Moment) -> Result<bool> {
        let mut sql = self.begin().await?;
        if self.sender.is_some() {
            let digests: Vec<_> = deliveries.iter().flat_map(Delivery::digests).collect();
            let stored = objects(&mut sql, &digests).await?;
            if !digests.iter().all(|digest| stored.contains_key(digest)) {
                return Ok(false);
            }
        }
        for Delivery { name, blobs, manifests, tags } in deliveries {
            let shelf = shelf_key(name);
            for blob in blobs {
                add_link(&mut *sql, &shelf, *blob, manifests.is_empty().then_some(now)).await?;
            }
            for manifest in manifests {
                add_manifest(&mut *sql, &shelf, &manifest.digest, manifest.media_type.as_str()).await?;
                add_relations(&mut sql, &shelf, manifest).await?;
            }
            for (tag, digest) in tags {
                remove_tag(&mut sql, &shelf, tag).await?;
                set_tag(&mut *sql, &shelf, tag, digest, now).await?;
            }
            let tags = tags.iter().map(|(tag, digest)| (tag.to_string(), *digest)).collect();
            self.notify(&mut sql, Notice::Added { key: shelf, tags }).await?;
        }
        sql.commit().await.map(|()| true)
    }

    pub async fn remove_stock(&self, shelf: &str, item: &Item) -> Result<Removed> {
        let (mut sql, mut removed) = (self.begin().await?, Removed::default());
        match item {
            Item::Tag(tag) => {
                removed.tags.extend(remove_tag(&mut sql, shelf, tag).await?.then(|| tag.clone()))
            }
            Item::Manifest(digest) => remove_manifest(&mut sql, shelf, digest, &mut removed).await?,
            Item::Blob(digest) => {
                let remove = "delete from links where repository = $1 and digest = $2 returning digest";
                removed.digests = parsed(column(&mut sql, remove, shelf, &digest.to_string()).await?);
            }
        }
        self.notify(&mut sql, Notice::of_removal(shelf, &removed)).await?;
        sql.commit().await.map(|()| removed)
    }

    /// Removes the pushed blobs that no manifest has claimed since `before`, and says from where.
    pub async fn expire_unclaimed(&self, before: Moment) -> Result<Vec<(Name, Digest)>> {
        let rows: Vec<(String, String)> = query_as(
            "delete from links where unclaimed_since < $1 and not exists
                 (select 1 from needs where needs.repository = links.repository and needs.digest = links.digest)
             returning repository, digest",
        )
        .bind(before.micros())
        .fetch_all(&self.writer)
        .await?;
        Ok(rows.iter().filter_map(|(key, digest)| Some((parse_key(key)?.0, digest.parse().ok()?))).collect())
    }

    /// The descriptors of a subject's referrers, as JSON.
    pub async fn stock_referrers(&self, shelf: &str, subject: &Digest) -> Result<Vec<(Digest, String)>> {
        let rows: Vec<(String, String)> =
            query_as("select digest, descriptor from referrers where repository = $1 and subject = $2")
                .bind(shelf)
                .bind(subject.to_string())
                .fetch_all(&self.readers)
                .await?;
        Ok(rows.into_iter().filter_map(|(digest, json)| Some((digest.parse().ok()?, json))).collect())
    }

    /// The manifests that name `digest`.
    pub async fn parents(&self, shelf: &str, digest: &Digest) -> Result<Vec<Digest>> {
        column(&mut *self.readers.acquire().await?, PARENTS, shelf, &digest.to_string()).await.map(parsed)
    }

    pub async fn tags_of(&self, shelf: &str, digest: &Digest) -> Result<Vec<Tag>> {
        column(&mut *self.readers.acquire().await?, TAGS, shelf, &digest.to_string()).await.map(parsed)
    }

    pub async fn has_rows(&self, shelf: &str) -> Result<bool> {
        let any = query(
            "select digest from manifests where repository = $1 union all select digest from links where repository = $1 limit 1",
        );
        Ok(any.bind(shelf).fetch_optional(&self.readers).await?.is_some())
    }

    /// `None` if no repository has a digest, and otherwise whether one has it in stock.
    pub async fn is_in_stock(&self, digest: &Digest) -> Result<Option<bool>> {
        let key: Option<String> = query_scalar(
            "select repository from (select repository from links where digest = $1
                 union all select repository from manifests where digest = $1) as holders
             order by repository not like '+%' limit 1",
        )
        .bind(digest.to_string())
        .fetch_optional(&self.readers)
        .await?;
        Ok(key.as_deref().map(is_shelf))
    }
}

const PARENTS: &str = "select manifest from needs where repository = $1 and digest = $2 limit 16";
const TAGS: &str =
    "select tag from tags where repository = $1 and digest = $2 order by seen_at desc limit 16";

async fn column(
    sql: &mut AnyConnection,
    statement: &'static str,
    shelf: &str,
    key: &str,
) -> Result<Vec<String>> {
    query_scalar(statement).bind(shelf).bind(key).fetch_all(sql).await
}

async fn add_relations(sql: &mut AnyConnection, shelf: &str, manifest: &Manifest) -> Result<()> {
    let (outline, own) = (&manifest.outline, manifest.digest.to_string());
    let needed = outline.blobs().map(|it| it.digest).chain(outline.manifests.iter().map(|it| it.digest));
    for digest in needed.collect::<Vec<_>>() {
        let add = query(
            "insert into needs (repository, manifest, digest) values ($1, $2, $3) on conflict do nothing",
        );
        add.bind(shelf).bind(&own).bind(digest.to_string()).execute(&mut *sql).await?;
    }
    if let Some(Referrer { subject, descriptor }) = manifest.as_referrer() {
        let add = query(
            "insert into referrers (repository, digest, subject, descriptor) values ($1, $2, $3, $4)
             on conflict do nothing",
        );
        add.bind(shelf)
            .bind(&own)
            .bind(subject.to_string())
            .bind(descriptor.to_string())
            .execute(sql)
            .await?;
    }
    Ok(())
}

async fn remove_tag(sql: &mut AnyConnection, shelf: &str, tag: &Tag) -> Result<bool> {
    let remove = "delete from tags where repository = $1 and tag = $2 returning tag";
    Ok(!column(sql, remove, shelf, tag.as_str()).await?.is_empty())
}

async fn remove_manifest(
    sql: &mut AnyConnection,
    shelf: &str,
    root: &Digest,
    removed: &mut Removed,
) -> Result<()> {
    const MANIFEST: &str = "delete from manifests where repository = $1 and digest = $2 returning digest";
    const ITS_TAGS: &str = "delete from tags where repository = $1 and digest = $2 returning tag";
    const REFERRER: &str = "delete from referrers where repository = $1 and digest = $2 returning digest";
    const NEEDS: &str = "delete from needs where repository = $1 and manifest = $2 returning digest";
    // An unclaimed one is part of a push that is still running.
    const LINK: &str = "delete from links where repository = $1 and digest = $2 and unclaimed_since is null returning digest";
    let mut queue = vec![root.to_string()];
    while let Some(manifest) = queue.pop() {
        removed.digests.extend(parsed::<Digest>(column(sql, MANIFEST, shelf, &manifest).await?));
        removed.tags.extend(parsed::<Tag>(column(sql, ITS_TAGS, shelf, &manifest).await?));
        column(sql, REFERRER, shelf, &manifest).await?;
        for part in column(sql, NEEDS, shelf, &manifest).await? {
            if column(sql, PARENTS, shelf, &part).await?.is_empty() {
                let blob = parsed::<Digest>(column(sql, LINK, shelf, &part).await?);
                if blob.is_empty() && column(sql, TAGS, shelf, &part).await?.is_empty() {
                    queue.push(part);
                }
                removed.digests.extend(blob);
            }
        }
    }
    Ok(())
}

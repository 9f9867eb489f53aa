//! Everything that is held at once, and taking some of it out.

use sqlx::{query, query_as};

use super::{Catalog, Result};
use crate::oci::{Digest, Tag};

/// Each row starts with its repository and its digest.
pub struct InventoryRows {
    pub manifests: Vec<(String, String)>,
    pub links: Vec<(String, String)>,
    /// With the tag, the latest meaning first.
    pub tags: Vec<(String, String, String)>,
}

impl Catalog {
    pub async fn inventory(&self) -> Result<InventoryRows> {
        let (manifests, links, tags) = tokio::try_join!(
            query_as("select repository, digest from manifests").fetch_all(&self.readers),
            query_as("select repository, digest from links").fetch_all(&self.readers),
            query_as("select repository, digest, tag from tags order by seen_at desc")
                .fetch_all(&self.readers),
        )?;
        Ok(InventoryRows { manifests, links, tags })
    }

    /// Takes a tag and some content out of one repository.
    pub async fn unlink(&self, repository: &str, tag: Option<&Tag>, digests: &[Digest]) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let by_tag = tag.map(|tag| ("delete from tags where repository = $1 and tag = $2", tag.to_string()));
        let by_digest = digests.iter().flat_map(|digest| {
            [
                "delete from links where repository = $1 and digest = $2",
                "delete from manifests where repository = $1 and digest = $2",
                "delete from tags where repository = $1 and digest = $2",
                "delete from referrer_lists where repository = $1 and digest = $2",
            ]
            .map(|statement| (statement, digest.to_string()))
        });
        for (statement, key) in by_tag.into_iter().chain(by_digest).collect::<Vec<_>>() {
            query(statement).bind(repository).bind(key).execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }
}

//! `objectStore`, `database` and `replica`: what replicas share, and how they reach each other.

use std::net::SocketAddr;

use http::uri::Authority;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::inputs::{FileName, Inputs};
use super::values::{ListenAddress, Size};
use super::{ConfigError, Secret};

const DEFAULT_BUCKET_SIZE: u64 = 1 << 40;

/// Where replicas share blobs. Credentials, region and endpoint come from the AWS_* variables.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "ObjectStore")]
pub struct ObjectStoreSection {
    /// Such as s3://bucket/prefix.
    url: String,
    /// The most that content may take in the bucket. Default: 1TiB.
    max_size: Option<Size>,
}

/// Where replicas share the catalog.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Database")]
pub struct DatabaseSection {
    /// Such as postgres://user:password@host/layerhaul.
    url: Option<Secret>,
    url_file: Option<FileName>,
}

/// How the other replicas reach this one.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Replica")]
pub struct ReplicaSection {
    /// Default: a free port on the IP address of `listen`.
    listen: Option<ListenAddress>,
    /// As host:port. Default: that port, on the address from which the database is reached.
    address: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Sharing {
    pub bucket: Url,
    pub bucket_size: u64,
    pub database: Secret,
    pub listen: SocketAddr,
    pub address: Option<Authority>,
}

impl Sharing {
    pub(super) fn resolve(
        sections: (Option<ObjectStoreSection>, Option<DatabaseSection>, Option<ReplicaSection>),
        listen: SocketAddr,
        inputs: &mut Inputs,
    ) -> Result<Option<Self>, ConfigError> {
        let (store, database, replica) = match sections {
            (None, None, None) => return Ok(None),
            (Some(store), Some(database), replica) => (store, database, replica.unwrap_or_default()),
            _ => return Err(ConfigError::new("a replica needs both objectStore and database")),
        };
        let is_bucket = |url: &Url| url.scheme() == "s3" && url.host_str() == Some(url.authority());
        let bucket = store.url.parse().ok().filter(is_bucket);
        let is_postgres = |url: &Secret| {
            url.expose().parse().is_ok_and(|url: Url| matches!(url.scheme(), "postgres" | "postgresql"))
        };
        let database = inputs.secret("url", &database.url, &database.url_file)?.filter(is_postgres);
        let address = replica.address.map(|text| {
            let address = text.parse::<Authority>().ok().filter(|it| it.port().is_some());
            address.ok_or_else(|| ConfigError::new("replica.address: expected host:port"))
        });
        Ok(Some(Self {
            bucket: bucket.ok_or_else(|| ConfigError::new("objectStore.url: expected s3://bucket/prefix"))?,
            bucket_size: store.max_size.map_or(DEFAULT_BUCKET_SIZE, |size| size.0),
            database: database
                .ok_or_else(|| ConfigError::new("database.url: expected postgres://user@host/name"))?,
            listen: replica.listen.map_or(SocketAddr::new(listen.ip(), 0), |it| it.0),
            address: address.transpose()?,
        }))
    }

    /// Whether `other` could take effect without a restart.
    pub fn has_same_places(&self, other: &Self) -> bool {
        (&self.bucket, &self.database, self.listen, &self.address)
            == (&other.bucket, &other.database, other.listen, &other.address)
    }
}

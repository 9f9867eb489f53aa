//! What one cluster's replicas share: a database and a prefix in a bucket.
//!
//! With `LAYERHAUL_TEST_AS_REPLICA` set, every proxy of every test is a cluster of one.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectMeta, ObjectStore};
use serde_json::json;

use super::Content;
use super::programs::{ACCESS_KEY, BUCKET, SECRET_KEY, Service, free_address};

static STORE_ADDRESS: LazyLock<SocketAddr> = LazyLock::new(free_address);
static DATABASE: LazyLock<Arc<Service>> = LazyLock::new(|| for_all_tests(Service::postgres));
static STORE: LazyLock<Arc<Service>> = LazyLock::new(|| for_all_tests(|| Service::minio(*STORE_ADDRESS)));

/// On a thread of its own, since the test that needs it first may not be able to await.
fn for_all_tests<F: Future<Output = Service>>(start: fn() -> F) -> Arc<Service> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let service = std::thread::scope(|scope| scope.spawn(|| runtime().block_on(start())).join().unwrap());
    service.end_with_this_process();
    service.into()
}

pub fn is_every_proxy_a_replica() -> bool {
    std::env::var_os("LAYERHAUL_TEST_AS_REPLICA").is_some()
}

/// What any command needs that may be given such a proxy's configuration.
pub(super) fn default_environment() -> impl Iterator<Item = (String, String)> {
    is_every_proxy_a_replica().then(|| environment(*STORE_ADDRESS)).into_iter().flatten()
}

/// With these, the S3 client looks nowhere else for credentials.
fn environment(store: SocketAddr) -> [(String, String); 5] {
    [
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ("AWS_ENDPOINT", format!("http://{store}").as_str()),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_REGION", "us-east-1"),
    ]
    .map(|(name, value)| (name.into(), value.into()))
}

pub struct Tier {
    pub database: Arc<Service>,
    pub store: Arc<Service>,
    /// Where replicas reach the store.
    pub endpoint: SocketAddr,
    pub max_size: &'static str,
    /// Of the database and the prefix.
    name: String,
}

impl Tier {
    /// On the servers that all tests share, which must not be stopped.
    pub fn new() -> Self {
        Self::on(DATABASE.clone(), STORE.clone())
    }

    pub async fn with_own_database() -> Self {
        Self::on(Service::postgres().await.into(), STORE.clone())
    }

    pub async fn with_own_store() -> Self {
        Self::on(DATABASE.clone(), Service::minio(free_address()).await.into())
    }

    fn on(database: Arc<Service>, store: Arc<Service>) -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        database.sql("postgres", &format!("create database {name}")).unwrap();
        Self { database, endpoint: store.address, store, max_size: "1TiB", name }
    }

    pub fn environment(&self) -> [(String, String); 5] {
        environment(self.endpoint)
    }

    /// A configuration in JSON or YAML, with the keys that make it a replica's.
    pub fn added_to(&self, config: &str) -> String {
        let store = json!({"url": format!("s3://{BUCKET}/{}", self.name), "maxSize": self.max_size});
        let database = json!({"url": self.database.url_of(&self.name)});
        match config.trim_start().strip_prefix('{') {
            Some(rest) => format!("{{objectStore: {store}, database: {database}, {rest}"),
            None => format!("{config}\nobjectStore: {store}\ndatabase: {database}\n"),
        }
    }

    pub fn sql(&self, statement: &str) -> String {
        self.database.sql(&self.name, statement).unwrap()
    }

    /// Call it before the replicas start.
    pub fn log_statements(&self) {
        self.sql(&format!("alter database {} set log_statement = 'all'", self.name));
    }

    /// How many statements PostgreSQL has logged for an application, but for a new connection's settings.
    pub fn statements_of(&self, application: &str) -> usize {
        let start = format!("{}/{application}/LOG:", self.name);
        let is_counted = |line: &&str| line.starts_with(&start) && !line.contains("statement: set ");
        self.database.log().lines().filter(is_counted).count()
    }

    pub fn s3(&self) -> AmazonS3 {
        let configure = |s3: AmazonS3Builder, (name, value): (String, String)| {
            s3.with_config(name.to_lowercase().parse().unwrap(), value)
        };
        let s3 = environment(self.store.address).into_iter().fold(AmazonS3Builder::new(), configure);
        s3.with_bucket_name(BUCKET).build().unwrap()
    }

    /// The blobs and manifests that the store lists.
    pub async fn objects(&self) -> Vec<ObjectMeta> {
        self.s3().list(Some(&format!("{}/blobs", self.name).into())).try_collect().await.unwrap()
    }

    pub async fn object_of(&self, content: &Content) -> Option<ObjectMeta> {
        let is_it = |it: &ObjectMeta| content.digest.ends_with(it.location.filename().unwrap());
        self.objects().await.into_iter().find(is_it)
    }

    /// Waits until the store has these, and the replicas can know that.
    pub async fn receives(&self, contents: impl IntoIterator<Item = &Content>) {
        for content in contents {
            let stored =
                format!("select 1 from objects where state = 'stored' and digest = '{}'", content.digest);
            let has_it = async || self.object_of(content).await.is_some() && self.sql(&stored) == "1";
            super::eventually(&format!("the bucket has {}", content.digest), has_it).await;
        }
    }
}

impl Drop for Tier {
    fn drop(&mut self) {
        if Arc::strong_count(&self.database) > 1 {
            self.database.sql("postgres", &format!("drop database {} with (force)", self.name)).ok();
        }
    }
}

//! Names in SQL: which repository may serve what, and what tags mean.

mod content;
mod definitions;
mod executions;
mod handover;
mod inventory;
mod misses;
mod objects;
mod outbox;
mod pins;
mod replicas;
mod repositories;
mod stock;
mod tiers;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use prometheus::IntCounter;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{Any, AnyPool, AssertSqlSafe, ConnectOptions, Connection, Executor, Transaction};
use tokio::time::timeout;

pub use executions::{ExecutionFilter, ExecutionRow};
pub use inventory::{ImageKey, Search};
pub use misses::{MISS_LIMIT, MissRow};
pub use objects::Object;
pub use outbox::Write;
pub use pins::PinRow;
pub use replicas::{Holding, Notice};
pub use repositories::{RepositoryRecord, Visibility};
pub use stock::{Delivery, Item, Removed, is_shelf, parse_key, shelf_key};
pub use tiers::Tiers;

use crate::config::Secret;
use crate::metrics::METRICS;
use crate::oci::Name;

pub type Result<T> = std::result::Result<T, sqlx::Error>;

const REMEDY: &str = "restore it from a backup, or move catalog.db* aside to start an empty one, after which \
                      proxied images are fetched again, and imported or pushed ones are lost";

/// An error, with the way out if it is damage.
pub fn describe(error: &sqlx::Error) -> String {
    let code = error
        .as_database_error()
        .and_then(|error| error.code().filter(|code| code.len() < 5)?.parse::<u32>().ok());
    // SQLITE_CORRUPT and SQLITE_NOTADB, or the finding of `check`.
    if matches!(code.map(|code| code & 0xff), Some(11 | 26))
        || matches!(error, sqlx::Error::InvalidArgument(_))
    {
        return format!("catalog.db is damaged ({error}); stop layerhaul and {REMEDY}");
    }
    if matches!(error, sqlx::Error::PoolTimedOut) {
        "the database does not answer".into()
    } else {
        error.to_string()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} was written by a newer layerhaul; run that version, or choose another dataDir", .0.display())]
    Newer(PathBuf),
    #[error(
        "the catalog {} cannot be used: {cause}. It was left as it is. If it is damaged, {REMEDY}",
        path.display()
    )]
    Unusable { path: PathBuf, cause: String },
    #[error("the shared database cannot be used: {0}")]
    Shared(String),
}

pub struct Catalog {
    readers: AnyPool,
    /// SQLite has one writer at a time, and queueing here is fairer than its own retries.
    writer: AnyPool,
    /// For a replica's upkeep, which must not wait behind pulls.
    chores: AnyPool,
    /// SQLite's write-ahead log.
    log: Option<PathBuf>,
    /// In a shared database, the replica that notices are from.
    sender: Option<String>,
}

static MIGRATIONS: Migrator = sqlx::migrate!("src/catalog/migrations");

impl Catalog {
    pub async fn open(data_dir: &Path) -> std::result::Result<Self, OpenError> {
        let path = data_dir.join("catalog.db");
        let unusable = |cause: &dyn std::fmt::Display| OpenError::Unusable {
            path: path.clone(),
            cause: cause.to_string(),
        };
        // SQLite would take it for a new one.
        let has_blobs =
            || std::fs::read_dir(data_dir.join("blobs")).is_ok_and(|mut all| all.next().is_some());
        if path.metadata().is_ok_and(|file| file.len() == 0) && has_blobs() {
            return Err(unusable(&"the file is empty"));
        }
        create_if_absent(&path).map_err(|error| unusable(&error))?;
        let catalog = Self::connect(&path).await.map_err(|error| unusable(&error))?;
        match MIGRATIONS.run(&catalog.writer).await {
            Ok(()) => Ok(catalog),
            Err(MigrateError::VersionMissing(_)) => Err(OpenError::Newer(path)),
            Err(error) => Err(unusable(&error)),
        }
    }

    async fn connect(path: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let file = url::Url::from_file_path(std::path::absolute(path)?);
        let file = file.map_err(|()| sqlx::Error::Configuration("the path is not absolute".into()))?;
        let options =
            AnyConnectOptions::from_str(&format!("sqlite://{}", file.path()))?.disable_statement_logging();
        // Connections stay open, so that the catalog still answers when descriptors have run out.
        let pool = |connections| {
            AnyPoolOptions::new()
                .min_connections(connections)
                .max_connections(connections)
                .idle_timeout(None)
                .max_lifetime(None)
                .test_before_acquire(false)
                .acquire_timeout(Duration::from_secs(10))
                .after_connect(|connection, _| {
                    Box::pin(async { connection.execute(PRAGMAS).await.map(drop) })
                })
                .connect_with(options.clone())
        };
        // A pool would retry a damaged file until it timed out, and lose the cause.
        let mut first = options.connect().await?;
        first.execute(PRAGMAS).await?;
        let writer = pool(1).await?;
        Ok(Self {
            chores: writer.clone(),
            writer,
            readers: pool(2).await?,
            log: Some(path.with_extension("db-wal")),
            sender: None,
        })
    }

    /// Several replicas may do this at once: the migrations take a lock.
    pub async fn open_shared(url: &Secret) -> std::result::Result<Self, OpenError> {
        sqlx::any::install_default_drivers();
        let unusable = |error: sqlx::Error| OpenError::Shared(error.to_string());
        let options =
            AnyConnectOptions::from_str(url.expose()).map_err(unusable)?.disable_statement_logging();
        let first = timeout(Duration::from_secs(10), options.connect()).await;
        let mut first =
            first.map_err(|_| OpenError::Shared("it does not answer".into()))?.map_err(unusable)?;
        match MIGRATIONS.run_direct(None, &mut first, false).await {
            Err(MigrateError::VersionMissing(_)) => {
                Err(OpenError::Shared("a newer layerhaul has migrated it".into()))
            }
            migrated => migrated.map_err(|error| OpenError::Shared(error.to_string())),
        }?;
        let readers =
            shared_pool(16, "layerhaul", Some(&METRICS.sql_statements)).connect_lazy_with(options.clone());
        Ok(Self {
            writer: readers.clone(),
            readers,
            chores: shared_pool(4, "layerhaul upkeep", None).connect_lazy_with(options),
            log: None,
            sender: None,
        })
    }

    /// Transactions take turns, so each sees all that the others did, and none can deadlock.
    async fn begin(&self) -> Result<Transaction<'static, Any>> {
        Self::take_turn(self.writer.begin().await?).await
    }

    async fn begin_chore(&self) -> Result<Transaction<'static, Any>> {
        Self::take_turn(self.chores.begin().await?).await
    }

    async fn take_turn(mut sql: Transaction<'static, Any>) -> Result<Transaction<'static, Any>> {
        sqlx::query("update counters set value = value where name = 'changes'").execute(&mut *sql).await?;
        Ok(sql)
    }

    /// Reads every page, and says what is wrong if anything is.
    pub async fn check(&self) -> Result<()> {
        match sqlx::query_scalar::<_, String>("pragma quick_check(1)")
            .fetch_one(&self.readers)
            .await?
            .as_str()
        {
            "ok" => Ok(()),
            damage => Err(sqlx::Error::InvalidArgument(damage.into())),
        }
    }

    /// Makes what has been written survive the machine too.
    pub async fn sync(&self) -> Result<()> {
        // A checkpoint would do the same, but gives up while someone reads.
        let Some(log) = self.log.clone() else { return Ok(()) };
        Ok(crate::task::blocking(move || std::fs::File::open(log)?.sync_all()).await?)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
        self.chores.close().await;
    }
}

/// A connection is tried before each use and after it, so that a database which has fallen silent gives an
/// error in good time, and no dead connection takes the place of a new one.
fn shared_pool(
    connections: u32,
    application: &'static str,
    uses: Option<&'static IntCounter>,
) -> AnyPoolOptions {
    const PATIENCE: Duration = Duration::from_secs(3);
    AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(PATIENCE)
        .after_connect(move |connection, _| {
            // A replica that freezes in a transaction must not hold up the others.
            let settings = format!(
                "set idle_in_transaction_session_timeout = '10s'; set client_min_messages = warning; \
                 set application_name = '{application}'"
            );
            Box::pin(async move { connection.execute(AssertSqlSafe(settings)).await.map(drop) })
        })
        .after_release(move |connection, _| {
            uses.inspect(|uses| uses.inc());
            Box::pin(async {
                timeout(PATIENCE, connection.ping())
                    .await
                    .map_err(|_| sqlx::Error::PoolTimedOut)?
                    .map(|()| true)
            })
        })
}

/// A commit survives the process at once, and the machine after the next checkpoint. The log stays near 1 MiB.
const PRAGMAS: &str = "pragma journal_mode = wal; pragma synchronous = normal; \
                       pragma wal_autocheckpoint = 250; pragma journal_size_limit = 1048576";

/// The names of private images are private too.
fn create_if_absent(path: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::OpenOptionsExt;
    std::fs::File::options().append(true).create(true).mode(0o600).open(path).map(drop)
}

/// A row that does not parse is left out: what it named is fetched again.
fn parsed<T: FromStr>(rows: Vec<String>) -> Vec<T> {
    rows.iter().flat_map(|row| row.parse()).collect()
}

/// Not [`parsed`], which would take a registry without a dot for a namespace on Docker Hub.
fn names(rows: Vec<String>) -> Vec<Name> {
    rows.iter().flat_map(|row| Name::from_qualified(row)).collect()
}

//! `layerhaul migrate`.

use std::path::PathBuf;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;
use tracing_subscriber::filter::LevelFilter;

use super::logs::{self, LogFormat};
use super::meter::Meter;
use super::{count, print};
use crate::access::Access;
use crate::cache::{Cache, HandedOver};
use crate::config::ConfigSource;

#[derive(Args)]
pub struct Migrate {
    /// The replicas' configuration, with objectStore and database
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The data directory of the node, which must be stopped [default: the configuration's]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Migrate {
    pub async fn run(self) -> anyhow::Result<()> {
        logs::start(LogFormat::Text, LevelFilter::ERROR);
        let config =
            ConfigSource { path: Some(self.config), data_dir: self.data_dir, ..ConfigSource::default() }
                .load()?;
        let (directory, bucket) =
            (config.data_dir.clone(), config.sharing.as_ref().map(|it| it.bucket.clone()));
        let Some(bucket) = bucket else { anyhow::bail!("the configuration has no objectStore and database") };
        ensure!(
            directory.join("blobs").exists(),
            "{} is not a layerhaul data directory",
            directory.display()
        );
        let meter = Meter::new("copied", None)?;
        let (cache, HandedOver { files, bytes }) =
            Cache::hand_over(config, |bytes| meter.advance(bytes)).await?;
        meter.finish();
        // The node's tokens go on working.
        let agreed = Access::open(&directory, cache.catalog()).await;
        cache.close().await;
        agreed?;
        Ok(print(format_args!(
            "{} is in {bucket} and the database ({}, {})",
            directory.display(),
            count(files, "file"),
            ByteSize(bytes)
        ))?)
    }
}

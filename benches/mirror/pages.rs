//! The dashboard and `ls`, on a cache that holds many images.

use std::fs;
use std::time::Instant;

use serde_json::json;
use sqlx::{AnyPool, AssertSqlSafe};

use crate::measure::{Measure, Sample};
use crate::server::{Setup, UPSTREAM};
use crate::support::{Content, Image, KIB, Proxy, Registry, eventually};
use crate::usage::Meter;

const TAGS_PER_REPOSITORY: u64 = 100;
const MISSES: u64 = 10_000;

pub struct Crowded {
    proxy: Proxy,
    images: u64,
    _upstream: Registry,
}

/// Files, and the rows of the catalog as SQL values, as pulls would leave them in many minutes.
#[derive(Default)]
struct Seed {
    manifests: Vec<String>,
    links: Vec<String>,
    needs: Vec<String>,
    bytes: usize,
}

impl Seed {
    fn add(&mut self, proxy: &Proxy, repository: &str, image: &Image) {
        let Content { digest, media_type, .. } = &image.manifest;
        self.manifests.push(format!("('{repository}', '{digest}', '{media_type}')"));
        self.links
            .extend(image.blobs.iter().map(|it| format!("('{repository}', '{}', {})", it.digest, it.size())));
        for content in image.blobs.iter().chain([&image.manifest]) {
            let file = proxy.file_of(content);
            if !file.exists() {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, &content.bytes).unwrap();
                self.bytes += content.size();
            }
        }
        for child in &image.children {
            self.needs.push(format!("('{repository}', '{digest}', '{}')", child.digest()));
            self.add(proxy, repository, child);
        }
    }
}

impl Crowded {
    /// Every fourth is an index of two platforms, and every tenth has no tag. A repository shares its layers.
    pub async fn holding(images: u64) -> Self {
        let upstream = Registry::start();
        let mut proxy = Setup::before(&upstream).layerhaul().start();
        proxy.stop();
        let (mut seed, mut tags) = (Seed::default(), Vec::new());
        for number in 0..images {
            let group = number / TAGS_PER_REPOSITORY;
            let one = |own| Image::of_layers(own, (0..3).map(|layer| Content::layer(3 * group + layer, KIB)));
            let image = match number % 4 {
                0 => Image::index([("linux/amd64", one(number)), ("linux/arm64", one(images + number))]),
                _ => one(number),
            };
            let repository = format!("{UPSTREAM}/bench/app-{group}");
            seed.add(&proxy, &repository, &image);
            tags.extend(
                (number % 10 != 9).then(|| format!("('{repository}', 'v{number}', '{}', 1)", image.digest())),
            );
        }
        let misses =
            (0..MISSES).map(|number| format!("('{UPSTREAM}/absent:v{number}', '', '', 1, {number})"));
        sqlx::any::install_default_drivers();
        let catalog =
            AnyPool::connect(&format!("sqlite://{}/catalog.db", proxy.data_dir().display())).await.unwrap();
        for (table, rows) in [
            ("manifests (repository, digest, media_type)", seed.manifests),
            ("links (repository, digest, size)", seed.links),
            ("needs (repository, manifest, digest)", seed.needs),
            ("tags (repository, tag, digest, seen_at)", tags),
            ("misses (image, platform, digest, requests, asked_at)", misses.collect()),
        ] {
            let insert = format!("insert or ignore into {table} values {}", rows.join(", "));
            sqlx::raw_sql(AssertSqlSafe(insert)).execute(&catalog).await.unwrap();
        }
        catalog.close().await;

        proxy.restart();
        let is_indexed = async || proxy.metric("layerhaul_disk_bytes").await >= seed.bytes as f64;
        eventually("every file is counted", is_indexed).await;
        let some: Vec<_> = (0..9).map(|number| format!("bench/app-0:v{number}")).collect();
        proxy.admin().ended(proxy.admin().submit(&json!({"images": some})).await).await;
        Self { proxy, images, _upstream: upstream }
    }

    /// The time of the slowest.
    pub async fn open_pages(&self) -> Sample {
        let (admin, last, mut slowest) = (self.proxy.admin(), self.images - 2, 0_f64);
        let middle = format!("{UPSTREAM}/bench/app-3,v350,sha256:{}", "0".repeat(64));
        for (path, expected) in [
            ("/ui", "Hit ratio"),
            ("/ui/images", "rel=\"next\""),
            (&format!("/ui/images?after={middle}"), ":v351"),
            (&format!("/ui/images?q=:v{last}"), "Remove"),
            ("/ui/images?q=absent", "Nothing matches"),
            ("/ui/images?q=sha256:abc", "Remove"),
            ("/ui/pins", "Nothing is pinned"),
            ("/ui/missing", "absent:v9999"),
            ("/ui/preheats", "and 8 more"),
            ("/ui/preheats/1", "app-0:v8"),
            ("/ui/policies", "notified-pushes"),
            ("/ui/providers", "local"),
            ("/ui/names?image=bench/app-1", "no rule matches"),
        ] {
            let start = Instant::now();
            let page = admin.get(path).await;
            let seconds = start.elapsed().as_secs_f64();
            assert!(page.is_whole() && page.text().contains(expected), "{path}: {page:?}");
            eprintln!("{:>8.1} ms {path:.40}", 1000.0 * seconds);
            slowest = slowest.max(seconds);
        }
        Sample::from([(Measure::Time, slowest)])
    }

    pub fn list(&self) -> Sample {
        let (meter, start) = (Meter::start(self.proxy.pid()), Instant::now());
        let table = String::from_utf8(self.proxy.cli("ls").output().unwrap().stdout).unwrap();
        let seconds = start.elapsed().as_secs_f64();
        assert_eq!(table.lines().count() as u64, 1 + self.images);
        Sample::from([(Measure::Time, seconds), (Measure::Heap, meter.finish().peak_heap)])
    }
}

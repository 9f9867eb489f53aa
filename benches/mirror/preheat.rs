//! Preheats and cold exports, and listing what they leave behind.

use std::time::Instant;

use serde_json::{Value, json};

use crate::measure::{Measure, Sample};
use crate::server::{Contender, REPOSITORY, Setup, TAG, UPSTREAM};
use crate::support::programs::Shell;
use crate::support::{Content, EXECUTIONS, Image, KIB, Link, MIB, Proxy, Registry, eventually};
use crate::usage::Meter;
use crate::{bundles, cold};

const ROLLOUT_IMAGES: usize = 50;
const BASE_LAYERS: usize = 5;
const BASE_LAYER: usize = 30 * MIB;
const OWN_LAYERS: [usize; 3] = [10 * MIB, 2 * MIB, 100 * KIB];
const LIVE_LAYERS: [usize; 4] = [30 * MIB, 60 * MIB, 12 * MIB, 2 * MIB];

/// An upstream with images, each in a repository of its own.
struct Catalog {
    upstream: Registry,
    repositories: Vec<String>,
}

impl Catalog {
    fn of(images: impl Iterator<Item = Image>) -> Self {
        let upstream = Registry::start();
        let push = |(number, image)| {
            let repository = format!("bench/app-{number}");
            upstream.push(&repository, TAG, &image);
            repository
        };
        Self { repositories: images.enumerate().map(push).collect(), upstream }
    }

    fn order(&self) -> Value {
        json!({"images": self.repositories.iter().map(|it| format!("{UPSTREAM}/{it}:{TAG}")).collect::<Vec<_>>()})
    }

    fn start_proxy(&self) -> Proxy {
        // Nobody pays for writing out what the last contender left in memory.
        rustix::fs::sync();
        self.upstream.reset_counts();
        Setup::before(&self.upstream).layerhaul().start()
    }

    /// Waits for as long as it takes.
    async fn preheat(&self, proxy: &Proxy) {
        let (admin, mut record) = (proxy.admin(), Value::Null);
        let path = format!("{EXECUTIONS}/{}?wait=30", admin.submit(&self.order()).await);
        while record["finish_time"].is_null() {
            record = admin.get(&path).await.json();
        }
        assert_eq!(record["status"], "Finished", "{}", record["error"]);
    }
}

async fn timed(proxy: &Proxy, work: impl Future<Output = ()>) -> Sample {
    let (meter, start) = (Meter::start(proxy.pid()), Instant::now());
    work.await;
    Sample::from([(Measure::Time, start.elapsed().as_secs_f64()), (Measure::Heap, meter.finish().peak_heap)])
}

/// Images with shared base layers, none of them held.
pub struct Rollout {
    catalog: Catalog,
    /// Of the distinct blobs.
    bytes: usize,
    link: Link,
    live: Image,
}

impl Rollout {
    pub fn on(link: Link) -> Self {
        let mut seeds = 1000..;
        let mut layer = |size| Content::layer(seeds.next().unwrap(), size);
        let bases = [BASE_LAYER; BASE_LAYERS].map(&mut layer);
        let mut bytes = BASE_LAYERS * BASE_LAYER;
        let catalog = Catalog::of((0..ROLLOUT_IMAGES).map(|number| {
            let layers = [bases[number % BASE_LAYERS].clone()].into_iter().chain(OWN_LAYERS.map(&mut layer));
            let image = Image::of_layers(number as u64, layers);
            bytes += image.blob_bytes() - BASE_LAYER;
            image
        }));
        let live = Image::new(u64::MAX, &LIVE_LAYERS);
        catalog.upstream.push(REPOSITORY, TAG, &live);
        catalog.upstream.set(|it| it.link = link);
        Self { catalog, bytes, link, live }
    }

    pub async fn fetch_all(&self, contender: Contender) -> Sample {
        let mut sample = if contender == Contender::Crane {
            self.pull_with(|image, _| format!("crane pull --format oci {image} layout")).await
        } else {
            let proxy = self.catalog.start_proxy();
            timed(&proxy, self.catalog.preheat(&proxy)).await
        };
        let capacity = self.link.total_rate.unwrap() as f64 * sample[&Measure::Time];
        sample.insert(Measure::LinkUse, self.bytes as f64 / capacity);
        sample.insert(Measure::Fetched, self.catalog.upstream.blob_bytes_sent() as f64 / self.bytes as f64);
        sample
    }

    pub async fn export_all(&self, contender: Contender) -> Sample {
        let mut sample = if contender == Contender::Skopeo {
            // The layers are noise, which it would otherwise compress.
            let copy =
                "skopeo copy --src-tls-verify=false --preserve-digests --dest-oci-accept-uncompressed-layers";
            self.pull_with(|image, name| format!("{copy} docker://{image} oci:layout:{name}")).await
        } else {
            let proxy = self.catalog.start_proxy();
            let images: Vec<_> = self.catalog.repositories.iter().map(|it| format!("{it}:{TAG}")).collect();
            bundles::timed(&proxy, &format!("export -o site.tar {}", images.join(" ")))
        };
        sample.insert(Measure::Fetched, self.catalog.upstream.blob_bytes_sent() as f64 / self.bytes as f64);
        sample
    }

    /// Into one OCI layout, so that the peer too can skip the layers that it has. `command` is given
    /// each image, and its repository.
    async fn pull_with(&self, command: impl Fn(&str, &str) -> String) -> Sample {
        let (Catalog { upstream, repositories }, shell) = (&self.catalog, Shell::new());
        rustix::fs::sync();
        upstream.reset_counts();
        let start = Instant::now();
        for repository in repositories {
            shell.run(&command(&format!("{}/{repository}:{TAG}", upstream.address()), repository)).await;
        }
        Sample::from([(Measure::Time, start.elapsed().as_secs_f64())])
    }

    /// Times a client's pull of another image, which begins once the preheat fills the link.
    pub async fn pull_meanwhile(&self, contender: Contender) -> Sample {
        let (proxy, upstream) = (self.catalog.start_proxy(), &self.catalog.upstream);
        if contender != Contender::Idle {
            proxy.admin().submit(&self.catalog.order()).await;
            eventually("the preheat is under way", async || upstream.blob_bytes_sent() > self.bytes / 10)
                .await;
        }
        let sample = timed(&proxy, cold::pull(proxy.client.clone(), &self.live)).await;
        let running = proxy.admin().get(&format!("{EXECUTIONS}?status=Running")).await.json();
        assert!(contender == Contender::Idle || running != json!([]), "the preheat ended before the pull");
        sample
    }
}

/// A cache that holds many small images.
pub struct Stocked {
    proxy: Proxy,
    catalog: Catalog,
}

impl Stocked {
    /// `link` applies once they are held.
    pub async fn with(images: u64, link: Link) -> Self {
        let catalog = Catalog::of((0..images).map(|seed| Image::new(seed, &[KIB; 5])));
        let proxy = catalog.start_proxy();
        catalog.preheat(&proxy).await;
        catalog.upstream.set(|it| it.link = link);
        Self { proxy, catalog }
    }

    /// After a restart, so that nothing comes from memory.
    pub async fn preheat_again(&mut self) -> Sample {
        self.proxy.restart();
        self.catalog.upstream.reset_counts();
        let sample = timed(&self.proxy, self.catalog.preheat(&self.proxy)).await;
        assert_eq!(self.catalog.upstream.blob_bytes_sent(), 0, "they were not held");
        sample
    }

    pub async fn list(&self) -> Sample {
        let list = async {
            let table = String::from_utf8(self.proxy.cli("ls").output().unwrap().stdout).unwrap();
            assert_eq!(table.lines().count(), 1 + self.catalog.repositories.len());
        };
        timed(&self.proxy, list).await
    }
}

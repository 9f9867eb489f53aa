//! Starting on a cache that holds many blobs.

use std::time::Instant;

use futures_util::{StreamExt, stream};

use crate::measure::{Measure, Sample};
use crate::server::{Setup, TAG};
use crate::support::{Image, KIB, Proxy, Registry, eventually};
use crate::usage::Meter;

const BLOBS_PER_IMAGE: usize = 50;
const CONCURRENT_PULLS: usize = 16;

pub struct Bench {
    proxy: Proxy,
    images: Vec<Image>,
    upstream: Registry,
}

impl Bench {
    /// Fills the cache by real pulls, so that the catalog is as large as it would be in use.
    pub async fn holding(blobs: usize) -> Self {
        let layers = [KIB; BLOBS_PER_IMAGE - 1];
        let images: Vec<_> =
            (0..blobs / BLOBS_PER_IMAGE).map(|seed| Image::new(seed as u64, &layers)).collect();
        let upstream = Registry::start();
        let proxy = Setup::before(&upstream).layerhaul().start();

        let start = Instant::now();
        let pull = async |(number, image)| {
            upstream.push(&repository(number), TAG, image);
            proxy.client.pull(&repository(number), TAG).await.unwrap();
        };
        stream::iter(images.iter().enumerate()).for_each_concurrent(CONCURRENT_PULLS, pull).await;
        eprintln!("pulled {blobs} blobs in {:.1?}", start.elapsed());
        Self { proxy, images, upstream }
    }

    pub async fn sample(&mut self) -> Sample {
        self.proxy.stop();
        self.upstream.reset_counts();
        let number = fastrand::usize(..self.images.len());
        let blob = &self.images[number].layers()[0];

        let start = Instant::now();
        self.proxy.restart();
        let meter = Meter::start(self.proxy.pid());
        self.proxy.client.blob(&repository(number), blob).await.assert_is(blob);
        let time = start.elapsed();
        assert_eq!(self.upstream.blob_bytes_sent(), 0, "that was no hit");

        // The heap counts until every file is in the index, in case that goes on in the background.
        let held = self.images.iter().map(|image| image.blob_bytes() + image.manifest.size()).sum::<usize>();
        let is_indexed = async || self.proxy.metric("layerhaul_disk_bytes").await >= held as f64;
        eventually("every blob is counted", is_indexed).await;
        Sample::from([(Measure::Time, time.as_secs_f64()), (Measure::Heap, meter.finish().peak_heap)])
    }
}

fn repository(number: usize) -> String {
    format!("bench/app-{number}")
}

//! Reading a large blob that only the bucket has.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use object_store::{GetOptions, ObjectStore};

use crate::cold::download;
use crate::measure::{Measure, Sample};
use crate::server::{Contender, REPOSITORY, Setup};
use crate::support::{Content, MIB, Registry, Tier};
use crate::usage::Meter;

const RANGE: usize = 16 * MIB;
const RANGES_AT_ONCE: usize = 8;

pub struct Stored {
    blob: Content,
    upstream: Registry,
    tier: Arc<Tier>,
}

impl Stored {
    pub async fn of(size: usize) -> Self {
        let stored =
            Self { blob: Content::layer(1, size), upstream: Registry::start(), tier: Tier::new().into() };
        stored.upstream.push_blob(REPOSITORY, &stored.blob);
        let mut first = stored.setup().layerhaul().start();
        download(&first.client, &stored.blob).await;
        stored.tier.receives([&stored.blob]).await;
        first.stop();
        stored
    }

    pub async fn sample(&self, contender: Contender) -> Sample {
        rustix::fs::sync();
        if contender == Contender::Store { self.in_ranges().await } else { self.through_a_replica().await }
    }

    fn setup(&self) -> Setup<'_> {
        Setup { tier: Some(&self.tier), ..Setup::before(&self.upstream) }
    }

    async fn through_a_replica(&self) -> Sample {
        self.upstream.reset_counts();
        let fresh = self.setup().layerhaul().start();
        let (meter, start) = (Meter::start(fresh.pid()), Instant::now());
        download(&fresh.client, &self.blob).await;
        let throughput = self.throughput_since(start);
        assert_eq!(self.upstream.blob_bytes_sent(), 0, "it did not come from the bucket");
        Sample::from([throughput, (Measure::Heap, meter.finish().peak_heap)])
    }

    /// It compares the bytes, as the replica's client does, but neither hashes nor saves them.
    async fn in_ranges(&self) -> Sample {
        let (s3, path) = (self.tier.s3(), self.tier.object_of(&self.blob).await.unwrap().location);
        let read = async |(place, mut expected): (usize, &[u8])| {
            let start = (place * RANGE) as u64;
            let options = GetOptions::default().with_range(Some(start..start + expected.len() as u64));
            let mut body = s3.get_opts(&path, options).await.unwrap().into_stream();
            while let Some(chunk) = body.next().await {
                expected = expected.strip_prefix(&chunk.unwrap()[..]).expect("the right bytes");
            }
            assert!(expected.is_empty(), "too few bytes");
        };
        let (ranges, start) = (stream::iter(self.blob.bytes.chunks(RANGE).enumerate()), Instant::now());
        ranges.for_each_concurrent(RANGES_AT_ONCE, read).await;
        Sample::from([self.throughput_since(start)])
    }

    fn throughput_since(&self, start: Instant) -> (Measure, f64) {
        (Measure::Throughput, self.blob.size() as f64 / start.elapsed().as_secs_f64())
    }
}

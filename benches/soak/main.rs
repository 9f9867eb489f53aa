//! Mixes pulls, upstream faults and eviction for a while, and fails on any wrong byte or any leak.
//!
//! `cargo bench --bench soak -- 10m` runs it for ten minutes.

// A broken promise should stop the run on the spot.
#![allow(clippy::expect_used, clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod clients;
mod weather;

use std::fs;
use std::time::{Duration, Instant};

use clap::Parser;
use fastrand::Rng;
use futures_util::future::join_all;

use clients::Tally;
use support::image::digest_like;
use support::{Auth, Content, Image, KIB, MIB, Proxy, Registry, eventually};

const CLIENTS: usize = 12;
const IMAGES: usize = 48;
/// About a sixth of what the images hold.
const CACHE_SIZE: usize = 64 * MIB;
const HEAP_LIMIT: usize = 128 * MIB;
/// For the catalog's pool, which grows on demand.
const SPARE_DESCRIPTORS: usize = 16;
const TAG: &str = "v1";

#[derive(Parser)]
struct Options {
    /// How long to run
    #[arg(default_value = "30s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Chooses the images, the faults and the clients' moves
    #[arg(long, default_value_t = fastrand::u64(..), hide_default_value = true)]
    seed: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// What the clients and the faults work on.
struct World {
    upstream: Registry,
    proxy: Proxy,
    /// By repository.
    images: Vec<(String, Image)>,
    end: Instant,
}

impl World {
    fn new(rng: &mut Rng, duration: Duration) -> Self {
        let upstream = Registry::start();
        upstream.set(|it| (it.auth, it.cdn) = (Auth::Bearer, true));
        let images = images(rng);
        images.iter().for_each(|(repository, image)| upstream.push(repository, TAG, image));
        let proxy = Proxy::start(&format!(
            "defaultUpstream: soak.test\nupstreams: {{soak.test: {{url: '{}'}}}}\n\
             cache: {{maxSize: {}MiB}}\ntimeouts: {{upstreamAnswer: 2s, upstreamStall: 1s}}",
            upstream.url(),
            CACHE_SIZE / MIB,
        ));
        Self { upstream, proxy, images, end: Instant::now() + duration }
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.end
    }
}

/// Each image shares a base layer with others, and has one of its own in each size class.
fn images(rng: &mut Rng) -> Vec<(String, Image)> {
    let bases: Vec<_> = (0..4).map(|_| Content::layer(rng.u64(..), 3 * MIB)).collect();
    let image = |number: usize| {
        let own = [100..64 * KIB, 64 * KIB..MIB, MIB..14 * MIB]
            .map(|sizes| Content::layer(rng.u64(..), rng.usize(sizes)));
        let layers = [bases[number % bases.len()].clone()].into_iter().chain(own);
        (format!("soak/app-{number}"), Image::of_layers(number as u64, layers))
    };
    (0..IMAGES).map(image).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Options { duration, seed, .. } = Options::parse();
    println!("Soaking for {} with --seed {seed}.\n", humantime::format_duration(duration));
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(&mut rng, duration);
    let idle_descriptors = world.proxy.open_descriptors();
    let tally = Tally::default();

    let clients = join_all((0..CLIENTS).map(|_| clients::run(&world, rng.fork(), &tally)));
    let (_, faults, peak_heap) = tokio::join!(clients, weather::run(&world, rng), watch(&world, &tally));

    assert_recovers(&world).await;
    let evictions = world.proxy.metric("layerhaul_evictions_total").await;
    println!("\n{tally}; {faults} replies spoiled; {evictions} evictions.");
    assert!(
        tally.whole.get() > 0 && faults > 0 && evictions > 0.0,
        "the run was too short to prove anything"
    );

    println!("{} were refused.", tally.refused.get());
    assert!(tally.refused.get() * 100 < tally.whole.get(), "expired tokens should rarely fail a request");

    assert_comes_to_rest(&mut world, idle_descriptors).await;
    let (heap, descriptors) = (world.proxy.heap() / MIB, world.proxy.open_descriptors());
    println!("Heap: {} MiB at the peak, {heap} MiB at the end.", peak_heap / MIB);
    println!("Descriptors: {idle_descriptors} at the start, {descriptors} at the end.");
    assert!(peak_heap <= HEAP_LIMIT, "the heap grew too large");
    assert!(!world.proxy.log().contains("panicked"), "a task panicked");
    world.proxy.stop();
    println!("No wrong byte was served or stored.");
}

/// Holds the cache to its cap, prints ten rows of progress, and returns the peak heap.
async fn watch(world: &World, tally: &Tally) -> usize {
    println!("| Time | Heap | Descriptors | Disk | Requests |\n|---|---|---|---|---|");
    let start = Instant::now();
    let row_interval = (world.end - start) / 10;
    let (mut peak_heap, mut next_row) = (0, start + row_interval);
    while !world.is_over() {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let disk = world.proxy.metric("layerhaul_disk_bytes").await as usize;
        assert!(disk <= CACHE_SIZE, "the cache holds {disk} bytes");
        let heap = world.proxy.heap();
        peak_heap = peak_heap.max(heap);
        if Instant::now() >= next_row {
            next_row += row_interval;
            let (time, descriptors) = (start.elapsed().as_secs(), world.proxy.open_descriptors());
            println!("| {time} s | {} MiB | {descriptors} | {} MiB | {tally} |", heap / MIB, disk / MIB);
        }
    }
    peak_heap
}

/// Nothing that happened may spoil a pull from a healthy upstream.
async fn assert_recovers(world: &World) {
    let is_idle = async || world.proxy.metric("layerhaul_fills_active").await == 0.0;
    eventually("the last fills end", is_idle).await;
    for (repository, image) in &world.images {
        assert_eq!(world.proxy.client.pull(repository, TAG).await.unwrap(), image.digest());
    }
}

/// Without peers it holds no descriptors for them, only right files, and a right count of those.
async fn assert_comes_to_rest(world: &mut World, idle_descriptors: usize) {
    world.upstream.stop();
    world.proxy.client = support::Client::new(&world.proxy.url);
    let proxy = &world.proxy;
    let is_counted = async || {
        let stored: u64 = proxy.stored_files().iter().map(|(_, length)| length).sum();
        proxy.metric("layerhaul_disk_bytes").await == stored as f64
    };
    eventually("the reported usage equals the directory's", is_counted).await;
    for (path, _) in proxy.stored_files() {
        let digest = digest_like("sha256", &fs::read(&path).unwrap());
        assert!(path.ends_with(&digest["sha256:".len()..]), "{path:?} holds {digest}");
    }
    // It may keep the files that it holds open, to serve them faster.
    let limit = idle_descriptors + SPARE_DESCRIPTORS + proxy.stored_files().len();
    eventually("the descriptors are closed", async || proxy.open_descriptors() <= limit).await;
}

//! Measures layerhaul beside nginx and docker-registry, and prints a Markdown table.
//!
//! It needs Linux, two cores, and `nginx`, `docker-registry`, `crane`, `skopeo`, `wrk` and `taskset` on the path.
//! The cases of replicas need root, PostgreSQL and MinIO too.
//! `cargo bench --bench mirror -- --help` shows how to run a part of it.

// A broken measurement should stop the run on the spot.
#![allow(clippy::expect_used, clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod bucket;
mod bundles;
mod cases;
mod cold;
mod hits;
mod measure;
mod nginx;
mod pages;
mod policy;
mod preheat;
mod push;
mod report;
mod server;
mod start;
mod usage;

use clap::Parser;

use cases::{Case, Work};
use measure::Sample;
use report::Outcome;
use server::Contender;

#[derive(Parser)]
struct Options {
    /// Run only the cases with a word in their names that begins with one of these
    filters: Vec<String>,
    /// How many times each contender runs each case
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long wrk runs each time
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// The size of the bundle that is exported and imported, in MiB
    #[arg(long, default_value_t = 5120, value_parser = clap::value_parser!(u32).range(1..))]
    bundle_size: u32,
    /// Leave these peers out
    #[arg(long, value_name = "PEER", value_delimiter = ',')]
    without: Vec<Contender>,
    /// Run layerhaul without any peer
    #[arg(long)]
    alone: bool,
    /// Describe the cases instead of running them
    #[arg(long)]
    list: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn selects(&self, case: &Case) -> bool {
        // So that `ls` does not select `tls-small`.
        let matches = |filter| format!("-{}", case.name).contains(&format!("-{filter}"));
        self.filters.is_empty() || self.filters.iter().any(matches)
    }

    fn contenders(&self, case: &Case, round: u32) -> Vec<Contender> {
        // As a proxy, docker-registry is the base of no target, and would take most of the time.
        let is_push = matches!(case.work, Work::Push(_));
        let is_due = |peer| peer != Contender::DockerRegistry || round == 0 || is_push;
        let peers = case.peers.iter().copied();
        let peers = peers.filter(|&peer| is_due(peer) && !self.alone && !self.without.contains(&peer));
        let mut contenders: Vec<_> = peers.chain([Contender::Layerhaul]).collect();
        // Nobody always runs in the wake of the same other.
        if round % 2 == 1 {
            contenders.reverse();
        }
        contenders
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    let mut outcomes = Vec::new();
    for case in cases::all().into_iter().filter(|case| options.selects(case)) {
        if options.list {
            println!("{:18}{}", case.name, case.description);
        } else {
            outcomes.push(run(case, &options).await);
        }
    }
    if !options.list {
        assert!(!outcomes.is_empty(), "no case matches; see --list");
        report::print(&outcomes);
    }
}

async fn run(case: Case, options: &Options) -> Outcome {
    let samples = match &case.work {
        Work::Hits(hits) => {
            let bench = hits.prepare(options.seconds);
            interleave(&case, options, async |contender| bench.sample(contender).await).await
        }
        Work::Cold(cold) => {
            let bench = cold.prepare();
            interleave(&case, options, async |contender| bench.sample(contender).await).await
        }
        Work::Rollout(link) => {
            let bench = preheat::Rollout::on(*link);
            interleave(&case, options, async |contender| bench.fetch_all(contender).await).await
        }
        Work::PullDuringRollout(link) => {
            let bench = preheat::Rollout::on(*link);
            interleave(&case, options, async |contender| bench.pull_meanwhile(contender).await).await
        }
        Work::PreheatAgain { images, link } => {
            let mut bench = preheat::Stocked::with(*images, *link).await;
            interleave(&case, options, async |_| bench.preheat_again().await).await
        }
        Work::List { images } => {
            let bench = preheat::Stocked::with(*images, Default::default()).await;
            interleave(&case, options, async |_| bench.list().await).await
        }
        Work::Pages { images } => {
            let bench = pages::Crowded::holding(*images).await;
            interleave(&case, options, async |_| bench.open_pages().await).await
        }
        Work::LongList { images } => {
            let bench = pages::Crowded::holding(*images).await;
            interleave(&case, options, async |_| bench.list()).await
        }
        Work::Policy { tags, link } => {
            let bench = policy::ManyTags::on(*tags, *link);
            interleave(&case, options, async |contender| bench.sample(contender).await).await
        }
        Work::Export | Work::Import => {
            let bench = bundles::Large::of(options.bundle_size as usize * support::MIB);
            interleave(&case, options, async |contender| match contender {
                Contender::Sha256 => bench.hash(),
                Contender::Disk => bench.write(),
                _ if matches!(case.work, Work::Export) => bench.export(),
                _ => bench.import(),
            })
            .await
        }
        Work::ColdExport(link) => {
            let bench = preheat::Rollout::on(*link);
            interleave(&case, options, async |contender| bench.export_all(contender).await).await
        }
        Work::ImportSaved { images, layers, size } => {
            let bench = bundles::Saved::with(*images, *layers, *size);
            interleave(&case, options, async |_| bench.import()).await
        }
        Work::Push(layers) => {
            let bench = push::Layout::with(layers);
            interleave(&case, options, async |contender| bench.push(contender).await).await
        }
        Work::FromBucket(size) => {
            let bench = bucket::Stored::of(*size).await;
            interleave(&case, options, async |contender| bench.sample(contender).await).await
        }
        Work::Start { blobs } => {
            let mut bench = start::Bench::holding(*blobs).await;
            interleave(&case, options, async |_| bench.sample().await).await
        }
    };
    Outcome { case, samples }
}

/// Lets the contenders take turns, so that a drift in the machine's speed touches all alike.
async fn interleave(
    case: &Case,
    options: &Options,
    mut measure: impl AsyncFnMut(Contender) -> Sample,
) -> Vec<(Contender, Sample)> {
    let mut samples = Vec::new();
    for round in 0..options.rounds {
        for contender in options.contenders(case, round) {
            let sample = measure(contender).await;
            let readings: Vec<_> = sample.iter().map(|(measure, &value)| measure.format(value)).collect();
            eprintln!("{:18}{contender:17}{}", case.name, readings.join(", "));
            samples.push((contender, sample));
        }
    }
    samples
}

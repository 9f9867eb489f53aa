//! Every case, with its targets.

use std::time::Duration;

use crate::cold::Cold;
use crate::hits::{Credentials, Hits, Object};
use crate::measure::Measure::{self, Cpu, Fetched, FirstByte, Heap, LinkUse, Requests, Throughput, Time};
use crate::measure::Target::{self, AsCostly, AsFast, AsFastAsEither, AtLeast, AtMost, Beside};
use crate::server::Contender::{
    self, Anonymous, Crane, Direct, Disk, DockerRegistry, Idle, Nginx, Sha256, SingleNode, Skopeo, Store,
};
use crate::support::{KIB, Link, MIB};

const SMALL_BLOB: Object = Object::Blob(8 * KIB);
const LARGE_BLOB: Object = Object::Blob(32 * MIB);
const SMALL_HEAP: (Measure, Target) = (Heap, AtMost((64 * MIB) as f64));
const ONE_DOWNLOAD: (Measure, Target) = (Fetched, AtMost(1.02));

pub struct Case {
    pub name: &'static str,
    pub description: &'static str,
    pub work: Work,
    pub peers: &'static [Contender],
    pub targets: Vec<(Measure, Target)>,
}

pub enum Work {
    Hits(Hits),
    Cold(Cold),
    Rollout(Link),
    PullDuringRollout(Link),
    PreheatAgain { images: u64, link: Link },
    List { images: u64 },
    LongList { images: u64 },
    Pages { images: u64 },
    Policy { tags: usize, link: Link },
    Export,
    Import,
    ColdExport(Link),
    ImportSaved { images: u64, layers: u64, size: usize },
    Push(Vec<usize>),
    FromBucket(usize),
    Start { blobs: usize },
}

pub fn all() -> Vec<Case> {
    let groups = [
        hits(),
        cold_pulls(),
        other_links(),
        tls_hits(),
        authenticated_hits(),
        preheats(),
        bundles(),
        pushes(),
        replicas(),
        vec![start()],
    ];
    groups.into_iter().flatten().collect()
}

fn hits() -> Vec<Case> {
    let case = |name, description, object, targets: &[_]| Case {
        name,
        description,
        work: Work::Hits(Hits::of(object)),
        peers: &[Nginx, DockerRegistry],
        targets: [targets, &[SMALL_HEAP]].concat(),
    };
    let small = [(Requests, AsFast(1.6, Nginx))];
    let large = [(Throughput, AsFast(1.0, Nginx)), (Cpu, AsCostly(1.25, Nginx))];
    vec![
        case("hit-tag", "warm tag", Object::Tag, &small),
        case("hit-manifest", "warm manifest by digest", Object::Manifest, &small),
        case("hit-small", "warm 8 KiB blob", SMALL_BLOB, &small),
        case("hit-large", "warm 32 MiB blob", LARGE_BLOB, &large),
    ]
}

fn cold_pulls() -> Vec<Case> {
    let case = |name, description, cold, targets: &[_]| Case {
        name,
        description,
        work: Work::Cold(cold),
        peers: &[Nginx, DockerRegistry],
        targets: [targets, &[SMALL_HEAP]].concat(),
    };
    let shaped = link(50, 25, 125);
    vec![
        case(
            "cold-large",
            "layers of 30, 200, 12 and 2 MiB, shaped",
            Cold::pull(&mebibytes(&[30, 200, 12, 2]), shaped),
            &[(Time, AsFast(3.0, Nginx)), ONE_DOWNLOAD],
        ),
        case(
            "cold-small",
            "layers of 3 MiB and 19 × 200 KiB, shaped",
            Cold::pull(&[&[3 * MIB][..], &[200 * KIB; 19]].concat(), shaped),
            &[(Time, AsFast(1.4, Nginx))],
        ),
        case(
            "cold-crowd",
            "32 clients on one 64 MiB layer, shaped",
            Cold::crowd(32, 64 * MIB, shaped),
            &[(Time, AsFast(2.5, Nginx)), (FirstByte, AtMost(0.4)), ONE_DOWNLOAD],
        ),
        case(
            "cold-unshaped",
            "one layer of 1 GiB, unshaped",
            Cold::pull(&[1024 * MIB], Link::default()),
            &[(Time, AsCostly(1.5, Nginx))],
        ),
    ]
}

/// These show whether the download strategy adapts, or merely fits the cases above.
fn other_links() -> Vec<Case> {
    let case = |name, description, cold, target| Case {
        name,
        description,
        work: Work::Cold(cold),
        peers: &[Direct],
        targets: vec![(Time, target), ONE_DOWNLOAD, SMALL_HEAP],
    };
    vec![
        case(
            "link-full",
            "layers of 10, 70, 4 and 1 MiB; 50 ms, 50 MiB/s that one connection fills",
            Cold::pull(&mebibytes(&[10, 70, 4, 1]), link(50, 50, 50)),
            AsFast(1.0, Direct),
        ),
        case(
            "link-narrow",
            "one layer of 16 MiB; 20 ms, 10 MiB/s that one connection fills",
            Cold::pull(&[16 * MIB], link(20, 10, 10)),
            Beside(Direct),
        ),
        case(
            "link-far",
            "layers of 20, 3 and 1 MiB; 150 ms, 8 MiB/s a connection, 60 in all",
            Cold::pull(&mebibytes(&[20, 3, 1]), link(150, 8, 60)),
            Beside(Direct),
        ),
        case(
            "link-near",
            "twelve layers of 24 MiB; 5 ms, 100 MiB/s a connection, 500 in all",
            Cold::pull(&[24 * MIB; 12], link(5, 100, 500)),
            Beside(Direct),
        ),
        case(
            "link-cdn",
            "layers of 28, 50, 8 and 5 × 1 MiB, shaped, behind a token and a redirect",
            Cold {
                like_docker_hub: true,
                ..Cold::pull(&mebibytes(&[28, 50, 8, 1, 1, 1, 1, 1]), link(50, 25, 125))
            },
            Beside(Direct),
        ),
    ]
}

fn tls_hits() -> Vec<Case> {
    let case = |name, description, object, measure| Case {
        name,
        description,
        work: Work::Hits(Hits { tls: true, ..Hits::of(object) }),
        peers: &[Nginx],
        targets: vec![(measure, AsFast(1.0, Nginx)), SMALL_HEAP],
    };
    vec![
        case("tls-small", "warm 8 KiB blob over TLS", SMALL_BLOB, Requests),
        case("tls-large", "warm 32 MiB blob over TLS", LARGE_BLOB, Throughput),
    ]
}

fn authenticated_hits() -> Vec<Case> {
    let case = |name, description, credentials| Case {
        name,
        description,
        work: Work::Hits(Hits { credentials: Some(credentials), ..Hits::of(Object::Manifest) }),
        peers: &[Anonymous],
        targets: vec![(Requests, AsFast(0.8, Anonymous)), SMALL_HEAP],
    };
    vec![
        case("auth-token", "warm manifest, with a local user's token", Credentials::LocalToken),
        case("auth-password", "warm manifest, with a local user's password", Credentials::LocalPassword),
        case("auth-secret", "warm private manifest, with a pull secret's token", Credentials::PullSecret),
    ]
}

fn preheats() -> Vec<Case> {
    let shaped = link(50, 25, 125);
    vec![
        Case {
            name: "preheat-rollout",
            description: "50 images with 5 shared base layers, 755 MiB in all, shaped",
            work: Work::Rollout(shaped),
            peers: &[Crane],
            targets: vec![(Time, AsFast(2.0, Crane)), (LinkUse, AtLeast(0.9)), ONE_DOWNLOAD, SMALL_HEAP],
        },
        Case {
            name: "preheat-held",
            description: "1,000 images that are held, after a restart, shaped",
            work: Work::PreheatAgain { images: 1000, link: shaped },
            peers: &[],
            targets: vec![(Time, AtMost(5.0))],
        },
        Case {
            name: "preheat-live",
            description: "a cold pull of 30, 60, 12 and 2 MiB during a preheat of 50 images, shaped",
            work: Work::PullDuringRollout(shaped),
            peers: &[Idle],
            targets: vec![(Time, AsCostly(1.3, Idle))],
        },
        Case {
            name: "policy-tags",
            description: "a dry run that picks 3 of 10,000 tags in pages of 1,000, beside the tag list, shaped",
            work: Work::Policy { tags: 10_000, link: shaped },
            peers: &[Direct],
            targets: vec![(Time, AsCostly(1.5, Direct))],
        },
        Case {
            name: "ls",
            description: "listing 5,000 images",
            work: Work::List { images: 5000 },
            peers: &[],
            targets: vec![(Time, AtMost(1.0)), (Heap, AtMost((128 * MIB) as f64))],
        },
        Case {
            name: "ls-long",
            description: "listing 50,000 images",
            work: Work::LongList { images: 50_000 },
            peers: &[],
            targets: vec![(Time, AtMost(5.0)), (Heap, AtMost((128 * MIB) as f64))],
        },
        Case {
            name: "pages",
            description: "the slowest of the dashboard's pages, with 50,000 images",
            work: Work::Pages { images: 50_000 },
            peers: &[],
            targets: vec![(Time, AtMost(0.1))],
        },
    ]
}

fn bundles() -> Vec<Case> {
    let large = |name, description, work| Case {
        name,
        description,
        work,
        peers: &[Sha256, Disk],
        targets: vec![(Throughput, AsFastAsEither([(0.7, Sha256), (1.0, Disk)])), SMALL_HEAP],
    };
    vec![
        large("export-warm", "a bundle of --bundle-size from a warm cache", Work::Export),
        large("import-bundle", "a bundle of --bundle-size into an empty cache", Work::Import),
        Case {
            name: "export-cold",
            description: "50 images with 5 shared base layers, 755 MiB in all, shaped",
            work: Work::ColdExport(link(50, 25, 125)),
            peers: &[Skopeo],
            targets: vec![(Time, AsFast(2.0, Skopeo)), ONE_DOWNLOAD],
        },
        Case {
            name: "import-saved",
            description: "`docker save` of 100 images with 40 layers of 16 KiB each",
            work: Work::ImportSaved { images: 100, layers: 40, size: 16 * KIB },
            peers: &[],
            targets: vec![SMALL_HEAP],
        },
    ]
}

fn pushes() -> Vec<Case> {
    let case = |name, description, layers| Case {
        name,
        description,
        work: Work::Push(layers),
        peers: &[DockerRegistry],
        targets: vec![(Time, AsFast(1.0, DockerRegistry)), SMALL_HEAP],
    };
    vec![
        case("push-large", "crane pushes layers of 30, 200, 12 and 2 MiB", mebibytes(&[30, 200, 12, 2])),
        case("push-small", "crane pushes 100 layers of 100 KiB", vec![100 * KIB; 100]),
    ]
}

fn replicas() -> Vec<Case> {
    let hit = |name, description, object, measure| Case {
        name,
        description,
        work: Work::Hits(Hits { on_replica: true, ..Hits::of(object) }),
        peers: &[SingleNode],
        targets: vec![(measure, AsFast(0.95, SingleNode)), SMALL_HEAP],
    };
    vec![
        hit("replica-tag", "warm tag on a replica", Object::Tag, Requests),
        hit("replica-small", "warm 8 KiB blob on a replica", SMALL_BLOB, Requests),
        hit("replica-large", "warm 32 MiB blob on a replica", LARGE_BLOB, Throughput),
        Case {
            name: "replica-fresh",
            description: "a fresh replica serves 512 MiB from MinIO",
            work: Work::FromBucket(512 * MIB),
            peers: &[Store],
            targets: vec![(Throughput, AsFast(0.8, Store)), SMALL_HEAP],
        },
    ]
}

fn start() -> Case {
    Case {
        name: "start",
        description: "from starting to the first hit, with 100,000 blobs held",
        work: Work::Start { blobs: 100_000 },
        peers: &[],
        targets: vec![(Time, AtMost(1.0)), (Heap, AtMost((128 * MIB) as f64))],
    }
}

/// Rates are in MiB/s. A new connection costs two more round trips, as TCP and TLS do.
fn link(delay_ms: u64, connection_rate: usize, total_rate: usize) -> Link {
    Link {
        request_delay: Duration::from_millis(delay_ms),
        connection_delay: Duration::from_millis(2 * delay_ms),
        connection_rate: Some(connection_rate * MIB),
        total_rate: Some(total_rate * MIB),
    }
}

fn mebibytes(sizes: &[usize]) -> Vec<usize> {
    sizes.iter().map(|size| size * MIB).collect()
}

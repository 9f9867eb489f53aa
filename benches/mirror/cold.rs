//! Pulls into an empty cache.

use std::time::Instant;

use futures_util::{StreamExt, future::join_all, stream};
use reqwest::redirect;

use crate::measure::{GIB, Measure, Sample};
use crate::server::{Contender, REPOSITORY, Setup, TAG};
use crate::support::{Auth, CONCURRENT_LAYERS, Client, Content, Image, Link, MIB, Registry};
use crate::usage::Meter;

/// Below this many bytes, the kernel's 10 ms ticks are too coarse for a CPU figure.
const ENOUGH_FOR_CPU: usize = 200 * MIB;

pub struct Cold {
    pub layers: Vec<usize>,
    pub link: Link,
    pub demand: Demand,
    /// Whether the upstream asks for a token, and redirects blobs to a CDN.
    pub like_docker_hub: bool,
}

#[derive(Clone, Copy)]
pub enum Demand {
    /// One client pulls the image.
    Pull,
    /// This many clients ask for the first layer at once.
    Crowd(usize),
}

impl Cold {
    pub fn pull(layers: &[usize], link: Link) -> Self {
        Self { layers: layers.into(), link, demand: Demand::Pull, like_docker_hub: false }
    }

    pub fn crowd(clients: usize, layer: usize, link: Link) -> Self {
        Self { demand: Demand::Crowd(clients), ..Self::pull(&[layer], link) }
    }

    pub fn prepare(&self) -> Bench {
        let (image, upstream) = (Image::new(1, &self.layers), Registry::start());
        upstream.push(REPOSITORY, TAG, &image);
        upstream.set(|it| it.link = self.link);
        if self.like_docker_hub {
            upstream.set(|it| (it.auth, it.cdn) = (Auth::Bearer, true));
        }
        Bench { demand: self.demand, image, upstream }
    }
}

pub struct Bench {
    demand: Demand,
    image: Image,
    upstream: Registry,
}

impl Bench {
    pub async fn sample(&self, contender: Contender) -> Sample {
        // Nobody pays for writing out what the last contender left in memory.
        rustix::fs::sync();
        self.upstream.reset_counts();
        let server = Setup::before(&self.upstream).start(contender).await;
        let client =
            Client::built(&server.url, |it| it.tls_certs_only([]).redirect(redirect::Policy::default()));

        let mut sample = Sample::new();
        let meter = server.pid.map(Meter::start);
        let start = Instant::now();
        let (wanted, served) = match self.demand {
            Demand::Pull => {
                pull(client, &self.image).await;
                (self.image.blob_bytes(), self.image.blob_bytes())
            }
            Demand::Crowd(clients) => {
                let layer = &self.image.layers()[0];
                let first_bytes = join_all((0..clients).map(|_| download(&client, layer))).await;
                sample.insert(
                    Measure::FirstByte,
                    (first_bytes.into_iter().max().unwrap() - start).as_secs_f64(),
                );
                (layer.size(), clients * layer.size())
            }
        };
        sample.insert(Measure::Time, start.elapsed().as_secs_f64());

        if let Some(usage) = meter.map(Meter::finish) {
            sample.insert(Measure::Heap, usage.peak_heap);
            if served >= ENOUGH_FOR_CPU {
                sample.insert(Measure::Cpu, usage.cpu_seconds / (served as f64 / GIB));
            }
        }
        drop(server);
        sample.insert(Measure::Fetched, self.upstream.blob_bytes_sent() as f64 / wanted as f64);
        sample
    }
}

/// Makes containerd's requests, in containerd's order.
pub async fn pull(mut client: Client, image: &Image) {
    let tag = format!("/v2/{REPOSITORY}/manifests/{TAG}");
    let mut head = client.head(&tag).await;
    if head.status == 401 {
        client = client.authorized(&client.ask_for_token(&head.challenge(), None).await.bearer().unwrap());
        head = client.head(&tag).await;
    }
    assert_eq!(head.header("docker-content-digest"), Some(image.digest()), "{head:?}");
    client.manifest(REPOSITORY, image.digest()).await.assert_is(&image.manifest);
    download(&client, image.config()).await;
    let layers = stream::iter(image.layers()).map(|layer| download(&client, layer));
    layers.buffer_unordered(CONCURRENT_LAYERS).count().await;
}

/// Returns when the first byte came. Comparing checks as much as hashing does, at a cost too small
/// to take the CPU from the server.
pub async fn download(client: &Client, blob: &Content) -> Instant {
    let mut response = client.open_blob(REPOSITORY, blob).await;
    assert_eq!(response.status(), 200);
    let (mut expected, mut first_byte) = (&blob.bytes[..], None);
    while let Some(chunk) = response.chunk().await.unwrap() {
        first_byte.get_or_insert_with(Instant::now);
        let (due, rest) = expected.split_at(chunk.len());
        assert!(chunk == due, "wrong bytes");
        expected = rest;
    }
    assert!(expected.is_empty(), "too few bytes");
    first_byte.unwrap()
}

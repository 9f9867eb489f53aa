//! The usual set-up, one proxy in front of one upstream, and what every topic imports.

use std::process::{Command, Stdio};
pub use std::time::Duration;

pub use futures_util::future::join_all;
pub use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub use crate::support::*;

/// A table of tests: each row calls the async function `$check` with its arguments, under its own name.
macro_rules! cases {
    ($check:ident { $($name:ident: $($argument:expr),+;)+ }) => {
        mod $check {
            use super::*;
            $(#[tokio::test] async fn $name() { $check($($argument),+).await })+
        }
    };
}

/// The upstream's key in the configuration.
pub const ORIGIN: &str = "origin.test";
pub const APP: &str = "team/app";

pub const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A configuration with `upstream` as the default upstream, and `extra` merged into it.
pub fn config(upstream: &Registry, extra: Value) -> String {
    let mut config = json!({"defaultUpstream": ORIGIN, "upstreams": {ORIGIN: {"url": upstream.url()}}});
    merge(&mut config, extra);
    format!("{config:#}")
}

pub fn merge(base: &mut Value, extra: Value) {
    match extra {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut base[key], value)),
        other => *base = other,
    }
}

/// Extra configuration that gives the upstream these keys.
pub fn origin(keys: Value) -> Value {
    json!({"upstreams": {ORIGIN: keys}})
}

pub fn start() -> (Registry, Proxy) {
    start_with(json!({}))
}

pub fn start_with(extra: Value) -> (Registry, Proxy) {
    let upstream = Registry::start();
    let proxy = Proxy::start(&config(&upstream, extra));
    (upstream, proxy)
}

/// Puts a new image upstream, under [`APP`].
pub fn publish(upstream: &Registry, tag: &str, layer_sizes: &[usize]) -> Image {
    let seed = tag.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(131).wrapping_add(byte.into()));
    let image = Image::new(seed, layer_sizes);
    upstream.push(APP, tag, &image);
    image
}

/// Puts a lone blob upstream, under [`APP`].
pub fn publish_blob(upstream: &Registry, size: usize) -> Content {
    let blob = Content::layer(size as u64, size);
    upstream.push_blob(APP, &blob);
    blob
}

/// A table cell that injects a fault.
pub fn fault(on: impl Into<On>, fault: Fault) -> impl FnOnce(&Registry) {
    move |upstream| drop(upstream.inject(on, fault))
}

/// Pulls a tag of [`APP`] and checks that it is `image`.
pub async fn pull(proxy: &Proxy, tag: &str, image: &Image) {
    assert_eq!(proxy.client.pull(APP, tag).await.unwrap(), image.digest(), "pulling {tag}");
}

/// Pulls, and checks that no manifest or blob was downloaded for it.
pub async fn pull_from_cache(upstream: &Registry, proxy: &Proxy, tag: &str, image: &Image) {
    upstream.reset_counts();
    pull(proxy, tag, image).await;
    let downloads = [Kind::Manifest, Kind::Blob].map(|kind| upstream.requests(On::get(kind))).concat();
    assert!(downloads.is_empty(), "{tag} was not cached: {downloads:#?}");
}

pub async fn fills_end(proxy: &Proxy) {
    eventually("no fill is active", async || proxy.metric("layerhaul_fills_active").await == 0.0).await;
}

pub fn blob_path(blob: &Content) -> String {
    format!("/v2/{APP}/blobs/{}", blob.digest)
}

pub fn manifest_path(reference: &str) -> String {
    format!("/v2/{APP}/manifests/{reference}")
}

pub fn stored_bytes(proxy: &Proxy) -> u64 {
    proxy.stored_files().iter().map(|(_, length)| length).sum()
}

/// A blob response that the test reads at its own pace.
pub struct Download {
    response: reqwest::Response,
    received: Vec<u8>,
}

impl Download {
    /// Returns once at least `bytes` have arrived.
    pub async fn begin(client: &Client, blob: &Content, bytes: usize) -> Self {
        let begin = async {
            let (mut response, mut received) = (client.open_blob(APP, blob).await, Vec::new());
            assert!(response.status().is_success(), "{:?}", Answer::read(response).await);
            while received.len() < bytes {
                received.extend_from_slice(&response.chunk().await.unwrap().expect("the body goes on"));
            }
            Self { response, received }
        };
        within(PATIENCE, begin).await
    }

    pub async fn finish(self) -> Answer {
        let rest = within(PATIENCE, Answer::read(self.response)).await;
        Answer { body: [&self.received[..], &rest.body].concat().into(), ..rest }
    }
}

/// Sends a GET exactly as written, which a real client would tidy up, and leaves the answer unread.
pub async fn raw_get(proxy: &Proxy, target: &str) -> TcpStream {
    let mut stream = TcpStream::connect(proxy.address()).await.unwrap();
    let request = format!("GET {target} HTTP/1.1\r\nHost: proxy.test\r\n\r\n");
    // The server may refuse an oversized request before it has read all of it.
    let _ = stream.write_all(request.as_bytes()).await;
    stream
}

pub async fn raw_status(proxy: &Proxy, target: &str) -> u16 {
    let mut line = [0; "HTTP/1.1 200".len()];
    let mut stream = raw_get(proxy, target).await;
    within(PATIENCE, stream.read_exact(&mut line)).await.unwrap_or_else(|it| panic!("{target:.200}: {it}"));
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// The exit code, stdout and stderr of a command that should end by itself.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    if wait_patiently(&mut child).is_none() {
        child.kill().unwrap();
    }
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap_or_else(|| panic!("it did not end:\n{stdout}{stderr}")), stdout, stderr)
}

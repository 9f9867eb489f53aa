//! What every topic imports.

use std::path::PathBuf;
use std::process::Command;

pub use http::Method;

pub use crate::rig::*;

pub const V1: &str = "origin.test/team/app:v1";
pub const V2: &str = "origin.test/team/app:v2";
/// A repository of the registry that [`hosting`] adds.
pub const OWN: &str = "corp.test/own/app";

/// A connected proxy, an offline one with the same upstream, and a medium that goes between them.
pub struct Gap {
    pub upstream: Registry,
    pub outside: Proxy,
    pub inside: Proxy,
    medium: tempfile::TempDir,
}

impl Gap {
    pub fn new() -> Self {
        Self::with(json!({}))
    }

    /// `extra` is merged into the inside's configuration.
    pub fn with(extra: Value) -> Self {
        let (upstream, outside) = start();
        let inside = Proxy::start(&config(&upstream, all([json!({"offline": true}), extra])));
        Self { upstream, outside, inside, medium: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.medium.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.medium.path()).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// A command for the connected proxy, on the medium.
    pub fn out(&self, arguments: &str) -> Command {
        self.on_medium(self.outside.cli(arguments))
    }

    /// A command for the offline proxy, on the medium.
    pub fn within(&self, arguments: &str) -> Command {
        self.on_medium(self.inside.cli(arguments))
    }

    pub fn on_medium(&self, mut command: Command) -> Command {
        command.current_dir(self.medium.path());
        command
    }

    /// Writes `site.tar`.
    #[track_caller]
    pub fn export(&self, arguments: &str) -> Archive {
        succeed(self.out(&format!("export {arguments} -o site.tar")));
        Archive::read(&self.read("site.tar"))
    }

    /// Exports, and imports the result.
    #[track_caller]
    pub fn carry(&self, arguments: &str) -> String {
        self.export(arguments);
        succeed(self.within("import site.tar"))
    }

    /// The command that imports these bytes.
    pub fn import(&self, bytes: impl AsRef<[u8]>) -> Command {
        self.write("given.tar", bytes);
        self.within("import given.tar")
    }
}

pub fn all(parts: impl IntoIterator<Item = Value>) -> Value {
    let mut all = json!({});
    parts.into_iter().for_each(|part| merge(&mut all, part));
    all
}

pub fn capped(size: &str) -> Value {
    json!({"cache": {"maxSize": size}})
}

pub fn hosting() -> Value {
    json!({"upstreams": {"corp.test": {"hosted": true}}})
}

/// A proxy with a hosted registry, and a client that may push to it.
pub fn start_hosting(extra: Value) -> (Registry, Proxy, Client) {
    let (upstream, proxy) = start_with(all([hosting(), extra]));
    let admin = proxy.admin();
    (upstream, proxy, admin)
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn succeed(mut command: Command) -> String {
    let (code, output, errors) = outcome(&mut command);
    assert_eq!(code, 0, "{:?}: {output}{errors}", command.get_args());
    output
}

#[track_caller]
pub fn assert_fails(mut command: Command, cause: &str) {
    let (code, output, errors) = outcome(&mut command);
    assert_eq!(code, 1, "{:?}: {output}{errors}", command.get_args());
    assert_contains(&errors, cause);
}

pub fn two_platforms(seed: u64) -> Image {
    let image = |n| Image::of_layers(n, [Content::layer(seed, 20 * KIB), Content::layer(n, 30 * KIB)]);
    Image::index([("linux/amd64", image(100 * seed + 1)), ("linux/arm64", image(100 * seed + 2))])
}

/// The tag under which cosign, or a registry with no referrers API, attaches something to `image`.
pub fn attachment_tag(image: &Image, suffix: &str) -> String {
    format!("{}{suffix}", image.digest().replace(':', "-"))
}

/// As `name:tag`, or the name alone.
pub async fn held(proxy: &Proxy) -> Vec<String> {
    let images = proxy.admin().get("/api/images").await.json();
    let title =
        |it: &Value| Vec::from_iter(["name", "tag"].iter().flat_map(|key| it[key].as_str())).join(":");
    images.as_array().unwrap().iter().map(title).collect()
}

pub async fn referrers(client: &Client, repository: &str, subject: &Image) -> Vec<String> {
    let list = client.get(&format!("/v2/{repository}/referrers/{}", subject.digest())).await.json();
    let entries = list["manifests"].as_array().unwrap_or_else(|| panic!("no list: {list}"));
    entries.iter().map(|it| it["digest"].as_str().unwrap().into()).collect()
}

/// Pulls 4 MiB of other images.
pub async fn churn(upstream: &Registry, proxy: &Proxy) {
    for tag in (0..16).map(|number| format!("churn-{number}")) {
        pull(proxy, &tag, &publish(upstream, &tag, &[256 * KIB])).await;
    }
}

impl Client {
    pub async fn write(&self, method: Method, path: &str, body: &[u8]) -> Answer {
        Answer::read(self.request(method, path).body(body.to_vec()).send().await.unwrap()).await
    }

    /// In one request.
    pub async fn put_blob(&self, repository: &str, blob: &Content) -> Answer {
        let path = format!("/v2/{repository}/blobs/uploads/?digest={}", blob.digest);
        self.write(Method::POST, &path, &blob.bytes).await
    }

    pub async fn put_manifest(&self, repository: &str, reference: &str, manifest: &Content) -> Answer {
        let path = format!("/v2/{repository}/manifests/{reference}");
        self.with_header("content-type", &manifest.media_type)
            .write(Method::PUT, &path, &manifest.bytes)
            .await
    }

    pub async fn push(&self, repository: &str, reference: &str, image: &Image) -> Answer {
        for child in &image.children {
            Box::pin(self.push(repository, child.digest(), child)).await;
        }
        for blob in &image.blobs {
            assert_status(&self.put_blob(repository, blob).await, 201);
        }
        let answer = self.put_manifest(repository, reference, &image.manifest).await;
        assert_status(&answer, 201);
        answer
    }

    pub async fn mount(&self, repository: &str, blob: &Content, from: &str) -> Answer {
        let path = format!("/v2/{repository}/blobs/uploads/?mount={}&from={from}", blob.digest);
        self.send(Method::POST, &path).await
    }
}

#[track_caller]
pub fn assert_status(answer: &Answer, status: u16) {
    assert_eq!(answer.status, status, "{answer:?}");
}

//! A registry client that hides nothing: no redirects, no decoding and no retries.

use std::fmt;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderName, Method, header};
use reqwest::{Certificate, ClientBuilder, RequestBuilder, Response, redirect};
use serde_json::Value;

use super::image::{Content, MANIFEST_TYPES, digest_like};

/// How many layers containerd fetches at a time.
pub const CONCURRENT_LAYERS: usize = 3;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    headers: HeaderMap,
    ns: Option<String>,
    architecture: String,
}

impl Client {
    pub fn new(base: &str) -> Self {
        Self::built(base, |builder| builder.tls_certs_only([]))
    }

    /// A client for a server whose certificate comes from the authority `ca`, given in PEM.
    pub fn trusting(base: &str, ca: &str) -> Self {
        let ca = Certificate::from_pem(ca.as_bytes()).unwrap();
        Self::built(base, |builder| builder.tls_certs_only([ca]).http1_only())
    }

    /// A client with further transport settings, such as a certificate or a source address.
    pub fn built(base: &str, adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        let plain = ClientBuilder::new().no_proxy().no_gzip().no_zstd().no_deflate();
        let http = adjust(plain.redirect(redirect::Policy::none())).build().unwrap();
        Self { http, base: base.into(), headers: HeaderMap::new(), ns: None, architecture: "amd64".into() }
    }

    /// The same client, sending `?ns=` as containerd does.
    pub fn ns(&self, registry: &str) -> Self {
        Self { ns: Some(registry.into()), ..self.clone() }
    }

    /// The same client, choosing this architecture from an index.
    pub fn architecture(&self, architecture: &str) -> Self {
        Self { architecture: architecture.into(), ..self.clone() }
    }

    /// The same client, sending this header on every request.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        client
    }

    /// The same client, asking for a range such as `0-99` or `100-`.
    pub fn range(&self, range: &str) -> Self {
        self.with_header("range", &format!("bytes={range}"))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = url::Url::parse(&format!("{}{path}", self.base)).unwrap();
        if let Some(ns) = &self.ns {
            url.query_pairs_mut().append_pair("ns", ns);
        }
        self.request_to(method, url)
    }

    pub fn request_to(&self, method: Method, url: url::Url) -> RequestBuilder {
        let accept = format!("{}, */*", MANIFEST_TYPES.join(", "));
        self.http.request(method, url).header(header::ACCEPT, accept).headers(self.headers.clone())
    }

    pub async fn send(&self, method: Method, path: &str) -> Answer {
        Answer::read(self.request(method, path).send().await.expect("the server answers")).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send(Method::GET, path).await
    }

    pub async fn head(&self, path: &str) -> Answer {
        self.send(Method::HEAD, path).await
    }

    pub async fn manifest(&self, repository: &str, reference: &str) -> Answer {
        self.get(&format!("/v2/{repository}/manifests/{reference}")).await
    }

    pub async fn blob(&self, repository: &str, blob: &Content) -> Answer {
        Answer::read(self.open_blob(repository, blob).await).await
    }

    /// Asks for a blob and returns as soon as the headers are in.
    pub async fn open_blob(&self, repository: &str, blob: &Content) -> Response {
        let path = format!("/v2/{repository}/blobs/{}", blob.digest);
        self.request(Method::GET, &path).send().await.expect("the server answers")
    }

    /// Pulls as containerd does, checks every digest and size, and returns the root's digest.
    pub async fn pull(&self, repository: &str, reference: &str) -> Result<String> {
        let path = format!("/v2/{repository}/manifests/{reference}");
        let head = Answer::read(self.request(Method::HEAD, &path).send().await?).await;
        ensure!(head.status == 200, "HEAD {path}: {head:?}");
        let root = head.header("docker-content-digest").context("HEAD gave no digest")?;
        let size: u64 = head.header("content-length").context("HEAD gave no length")?.parse()?;

        let mut descriptor = serde_json::json!({"digest": root, "size": size});
        let manifest = loop {
            let bytes = self.fetch(repository, "manifests", &descriptor).await?;
            let document: Value = serde_json::from_slice(&bytes)?;
            let Some(entries) = document["manifests"].as_array() else { break document };
            let ours = entries.iter().find(|entry| entry["platform"]["architecture"] == *self.architecture);
            descriptor = ours.context("the index lacks our platform")?.clone();
        };

        self.fetch(repository, "blobs", &manifest["config"]).await?;
        let layers = manifest["layers"].as_array().context("the manifest has no layers")?.clone();
        let fetch = |layer| async move { self.fetch(repository, "blobs", &layer).await.map(drop) };
        stream::iter(layers).map(Ok).try_for_each_concurrent(CONCURRENT_LAYERS, fetch).await?;
        Ok(root.into())
    }

    async fn fetch(&self, repository: &str, route: &str, descriptor: &Value) -> Result<Bytes> {
        let digest = descriptor["digest"].as_str().context("a descriptor has no digest")?;
        let path = format!("/v2/{repository}/{route}/{digest}");
        let answer = Answer::read(self.request(Method::GET, &path).send().await?).await;
        ensure!(answer.is_whole(), "GET {path}: {answer:?}");
        let right = descriptor["size"] == answer.body.len() && digest_like(digest, &answer.body) == digest;
        ensure!(right, "GET {path}: wrong bytes ended cleanly: {answer:?}");
        Ok(answer.body)
    }
}

/// A response, read to its end or to where it broke off.
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub ended_cleanly: bool,
}

impl Answer {
    pub async fn read(mut response: Response) -> Self {
        let mut body = Vec::new();
        let ended_cleanly = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                end => break end.is_ok(),
            }
        };
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: body.into(), ended_cleanly }
    }

    /// Whether a client would take this for a complete, successful answer.
    pub fn is_whole(&self) -> bool {
        self.status == 200 && self.ended_cleanly
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The status and the specification's error code.
    #[track_caller]
    pub fn error(&self) -> (u16, String) {
        (self.status, self.json()["errors"][0]["code"].as_str().unwrap_or_default().into())
    }

    #[track_caller]
    pub fn assert_is(&self, content: &Content) {
        assert!(self.is_whole() && self.body == content.bytes, "expected {}: {self:?}", content.digest);
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let end = if self.ended_cleanly { "" } else { " and broke off" };
        write!(f, "{} with {} bytes{end} {:?}", self.status, self.body.len(), self.headers)?;
        match str::from_utf8(&self.body) {
            Ok(text) => write!(f, " {text:.1000}"),
            Err(_) => Ok(()),
        }
    }
}

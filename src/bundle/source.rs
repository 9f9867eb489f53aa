//! A layerhaul's registry API, from which a command takes what a plan names.

use anyhow::{Context, bail};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header};

use crate::config::Secret;
use crate::oci::{Digest, Manifest, Name};

#[derive(Clone)]
pub struct Source {
    pub client: Client,
    pub base: String,
    pub token: Option<Secret>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Absent(String);

impl Source {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.base));
        self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose()))
    }

    pub(super) async fn manifest(&self, name: &str, digest: &Digest) -> anyhow::Result<Manifest> {
        let response = send(self.content(Method::GET, name, "manifests", digest)?).await?;
        let media_type =
            response.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()).map(String::from);
        let manifest = Manifest::parse(response.bytes().await?, digest.algorithm(), media_type.as_deref());
        manifest
            .ok()
            .filter(|it| it.digest == *digest)
            .with_context(|| format!("{name}@{digest} arrived damaged"))
    }

    /// The server aborts a body that does not match its digest.
    pub(super) async fn blob(&self, name: &str, digest: &Digest) -> anyhow::Result<Response> {
        send(self.content(Method::GET, name, "blobs", digest)?).await
    }

    /// Has the server start to fetch a blob, or to check its copy.
    pub(super) async fn prepare(&self, name: &str, digest: &Digest) -> anyhow::Result<()> {
        let request = self.content(Method::GET, name, "blobs", digest)?.header(header::RANGE, "bytes=0-0");
        let response = send(request).await?;
        if response.status() == StatusCode::PARTIAL_CONTENT {
            response.bytes().await?;
        }
        Ok(())
    }

    fn content(
        &self,
        method: Method,
        name: &str,
        kind: &str,
        digest: &Digest,
    ) -> anyhow::Result<RequestBuilder> {
        let name = Name::from_qualified(name)?;
        let ns: String = form_urlencoded::byte_serialize(name.registry().as_str().as_bytes()).collect();
        Ok(self.request(method, &format!("/v2/{}/{kind}/{digest}?ns={ns}", name.repository())))
    }
}

async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let response =
        request.send().await.map_err(reqwest::Error::without_url).context("cannot reach layerhaul")?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body: serde_json::Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    let cause = body["errors"][0]["message"].as_str().map_or_else(|| status.to_string(), String::from);
    if status == StatusCode::NOT_FOUND {
        bail!(Absent(cause));
    }
    bail!(cause)
}

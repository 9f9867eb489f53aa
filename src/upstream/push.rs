//! Writing to a registry.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::error::{Result, UpstreamError};
use super::route::Route;
use super::transport::{Request, follow};
use crate::oci::{Descriptor, Manifest, Reference, Repository};

/// Times `upstreamStall`: a registry may copy a large blob within its storage before it answers.
const UPLOAD_PATIENCE: u32 = 15;

impl Route {
    /// `content` is asked again if the upload has to be repeated. If the registry can mount the blob
    /// `from` another repository, it is not asked at all.
    pub async fn push_blob(
        &self,
        blob: Descriptor,
        from: Option<&Repository>,
        content: impl Fn() -> BoxStream<'static, anyhow::Result<Bytes>> + Send + Sync + 'static,
    ) -> Result<()> {
        let server = self.origin();
        let mut begin = server.request(Method::POST, "blobs/uploads/", sized(0));
        if let Some(from) = from {
            let mut query = begin.to.url.query_pairs_mut();
            query
                .append_pair("mount", &blob.digest.to_string())
                .append_pair("from", &server.endpoint.prefixed(from));
        }
        let reply = server.attempt(async { server.send(&begin).await?.success().await }).await?;
        if reply.status() == StatusCode::CREATED {
            return Ok(());
        }
        let location = reply.header(header::LOCATION).and_then(|location| follow(&reply.from.url, location));
        let mut to = reply.from.clone();
        to.url = location
            .ok_or_else(|| UpstreamError::invalid(format!("{} names no place to upload to", reply.host())))?;
        to.url.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
        let mut headers = sized(blob.size);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        let progress = Arc::new(Notify::new());
        let sending = Arc::clone(&progress);
        let payload = Arc::new(move || {
            let sending = Arc::clone(&sending);
            reqwest::Body::wrap_stream(content().inspect(move |_| sending.notify_one()))
        });
        let request = Request { method: Method::PUT, headers, payload: Some(payload), ..Request::get(to) };
        let upload = async {
            match server.endpoint.is_own(&request.to.url) {
                true => server.send(&request).await,
                false => server.endpoint.transport.send(request).await,
            }
        };
        let patience = self.upstream.timeouts.upstream_stall.saturating_mul(UPLOAD_PATIENCE);
        tokio::select! {
            reply = upload => reply?.success().await.map(drop),
            () = async { while timeout(patience, progress.notified()).await.is_ok() {} } => {
                Err(UpstreamError::silence(server.endpoint.authority(), patience))
            }
        }
    }

    /// Says whether the registry has taken note of the manifest's subject.
    pub async fn push_manifest(&self, reference: &Reference, manifest: &Manifest) -> Result<bool> {
        let (server, bytes, mut headers) =
            (self.origin(), manifest.bytes.clone(), sized(manifest.bytes.len() as u64));
        headers.insert(header::CONTENT_TYPE, manifest.media_type.header());
        let request = server.request(Method::PUT, &format!("manifests/{reference}"), headers);
        let request = Request { payload: Some(Arc::new(move || bytes.clone().into())), ..request };
        let reply = server.attempt(async { server.send(&request).await?.success().await }).await?;
        Ok(reply.header("oci-subject").is_some())
    }
}

fn sized(length: u64) -> HeaderMap {
    HeaderMap::from_iter([(header::CONTENT_LENGTH, length.into())])
}

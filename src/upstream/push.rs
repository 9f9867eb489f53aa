//! Writing to a registry.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};

use super::error::{Result, UpstreamError};
use super::reply::Reply;
use super::route::Route;
use super::transport::{Payload, Request, follow};
use crate::oci::{Descriptor, Manifest, Reference, Repository};

impl Route {
    /// `content` is asked again if the upload has to be repeated. If the registry can mount the blob
    /// `from` another repository, it is not asked at all.
    pub async fn push_blob(
        &self,
        blob: Descriptor,
        from: Option<&Repository>,
        content: Payload,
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
        let request = Request { method: Method::PUT, headers, payload: Some(content), ..Request::get(to) };
        let reply = match server.endpoint.is_own(&request.to.url) {
            true => server.send(&request).await?,
            false => server.endpoint.transport.send(request).await?,
        };
        reply.success().await.map(drop)
    }

    /// Says whether the registry has taken note of the manifest's subject.
    pub async fn push_manifest(&self, reference: &Reference, manifest: &Manifest) -> Result<bool> {
        let (server, bytes, mut headers) =
            (self.origin(), manifest.bytes.clone(), sized(manifest.bytes.len() as u64));
        headers.insert(header::CONTENT_TYPE, manifest.media_type.header());
        let request = server.request(Method::PUT, &format!("manifests/{reference}"), headers);
        let request = Request { payload: Some(Arc::new(move || bytes.clone().into())), ..request };
        let reply: Reply = server.attempt(async { server.send(&request).await?.success().await }).await?;
        Ok(reply.header("oci-subject").is_some())
    }
}

fn sized(length: u64) -> HeaderMap {
    HeaderMap::from_iter([(header::CONTENT_LENGTH, length.into())])
}

//! Asking for manifests.

use http::{HeaderMap, HeaderValue, Method, header};

use super::error::{Result, UpstreamError};
use super::reply::Reply;
use super::route::{Route, Server, Via, persist};
use crate::oci::{Algorithm, DIGEST_HEADER, Digest, MANIFEST_LIMIT, Manifest, Reference};

/// Registries convert or hide what is not listed, so this is the same whatever the client accepts.
const ACCEPT: HeaderValue = HeaderValue::from_static(
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, \
     application/vnd.docker.distribution.manifest.v2+json, */*",
);

pub struct FetchedManifest {
    pub manifest: Manifest,
    /// What the upstream called it, which is what its answer to a HEAD will say, right or wrong.
    pub claimed: Option<Digest>,
}

impl Route {
    /// Asks the origin, by HEAD, whether it serves `reference`, and as which digest if it says.
    pub async fn resolve(&self, reference: &Reference) -> Result<Option<Digest>> {
        let _place = self.upstream.admit(&self.upstream.allowance.lookups)?;
        let origin = self.origin();
        origin.attempt(origin.resolve(reference)).await
    }

    pub async fn manifest(&self, reference: &Reference) -> Result<(FetchedManifest, Via)> {
        let _place = self.upstream.admit(&self.upstream.allowance.lookups)?;
        let ask = |server: Server| async move { server.manifest(reference).await };
        if let Reference::Digest(_) = reference {
            return persist(&self.upstream, || {
                self.ask_anyone(async { self.resolve(reference).await.is_ok() }, ask)
            })
            .await;
        }
        let origin = self.origin();
        let outage = match persist(&self.upstream, || origin.attempt(ask(origin.clone()))).await {
            Err(error) if error.is_outage() => error,
            answer => return Ok((answer?, Via::Origin)),
        };
        self.ask_mirrors(ask).await.map(|fetched| (fetched, Via::AnonymousMirror)).ok_or(outage)
    }
}

impl Server {
    async fn resolve(&self, reference: &Reference) -> Result<Option<Digest>> {
        let reply = self.ask(Method::HEAD, reference).await?;
        if matches!(reply.status().as_u16(), 405 | 501) {
            return Ok(Some(self.manifest(reference).await?.manifest.digest));
        }
        Ok(claimed_digest(&reply.success().await?.unless_web_page()?))
    }

    async fn manifest(&self, reference: &Reference) -> Result<FetchedManifest> {
        let fetched = self.download(reference).await?;
        match (reference, fetched.claimed) {
            // Either the header is wrong, as it often is, or the body was damaged on the way.
            (Reference::Tag(_), Some(claimed)) if claimed != fetched.manifest.digest => {
                match self.download(&Reference::Digest(claimed)).await {
                    Err(UpstreamError::NotFound) => Ok(fetched),
                    by_digest => by_digest,
                }
            }
            _ => Ok(fetched),
        }
    }

    async fn download(&self, reference: &Reference) -> Result<FetchedManifest> {
        let mut reply = self.ask(Method::GET, reference).await?.success().await?;
        let bytes = reply.body(MANIFEST_LIMIT).await?;
        self.route.upstream.fetched_bytes.inc_by(bytes.len() as u64);
        let invalid = |fault: &dyn std::fmt::Display| {
            UpstreamError::invalid(format!("{} sent a bad answer for {reference}: {fault}", reply.host()))
        };
        let claimed = claimed_digest(&reply);
        let algorithm = match reference {
            Reference::Digest(digest) if !digest.matches(&bytes) => {
                return Err(invalid(&"it has another digest"));
            }
            Reference::Digest(digest) => digest.algorithm(),
            Reference::Tag(_) => claimed.map_or(Algorithm::Sha256, |claimed| claimed.algorithm()),
        };
        let manifest = Manifest::parse(bytes, algorithm, reply.header(header::CONTENT_TYPE));
        Ok(FetchedManifest { manifest: manifest.map_err(|fault| invalid(&fault))?, claimed })
    }

    async fn ask(&self, method: Method, reference: &Reference) -> Result<Reply> {
        let headers = HeaderMap::from_iter([(header::ACCEPT, ACCEPT)]);
        self.send(&self.request(method, &format!("manifests/{reference}"), headers)).await
    }
}

fn claimed_digest(reply: &Reply) -> Option<Digest> {
    reply.header(DIGEST_HEADER)?.parse().ok()
}

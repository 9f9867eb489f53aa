//! Uploads, manifests and deletes on a hosted registry.

use std::sync::Arc;

use futures_util::StreamExt;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, header};
use http_body::Body;
use hyper::body::Incoming;

use super::error::RegistryError;
use super::route::{self, Item, parameter, parameters};
use super::{Answer, Exchange};
use crate::cache::{Content, Target};
use crate::catalog::Item as Stock;
use crate::hosted::{PushError, Upload, UploadId};
use crate::oci::{DIGEST_HEADER, Digest, ErrorCode, MANIFEST_LIMIT, Reference, Tag};
use crate::server::inbound::{chunks, collect, discard};
use crate::server::replica;

const UPLOAD_ID: HeaderName = HeaderName::from_static("docker-upload-uuid");
const SUBJECT: HeaderName = HeaderName::from_static("oci-subject");
const TAG: HeaderName = HeaderName::from_static("oci-tag");

pub(super) enum Write {
    /// Without an id, it begins.
    Upload(Option<UploadId>),
    Item(Item),
}

struct Push<'a> {
    exchange: &'a Exchange<'a>,
    /// As the client wrote it.
    name: &'a str,
    target: &'a Arc<Target>,
}

impl Exchange<'_> {
    pub(super) async fn write(&self, name: &str, write: Write, body: Incoming) -> Answer {
        let named = self.peer.last_name.resolve(&self.view, &self.request, name).await?;
        let answer = async {
            let target = named.target.as_ref().ok().filter(|target| target.is_hosted());
            let target = target.ok_or_else(|| {
                unsupported(format!(
                    "{} is not in a hosted registry, and a proxied name only serves pulls. Start the name with a \
                     registry that has `hosted: true`, or make that the `defaultUpstream`",
                    named.source.name
                ))
            })?;
            self.visitor().pusher(target)?;
            Push { exchange: self, name, target }.answer(write, body).await
        };
        Ok(answer.await.unwrap_or_else(|error| {
            let (method, path) = (&self.request.method, self.request.uri.path());
            tracing::info!(%method, path, status = error.status.as_u16(), "refused: {}", error.message);
            self.refuse(error, Some(&named.source))
        }))
    }
}

impl Push<'_> {
    async fn answer(&self, write: Write, body: Incoming) -> Answer {
        let Exchange { app, peer, request, .. } = self.exchange;
        let hosted = &app.hosted;
        match (&request.method, write) {
            (&Method::POST, Write::Upload(None)) => self.begin(body).await,
            (_, Write::Upload(Some(id)))
                if id.replica() != app.cache.catalog().replica && !peer.is_local() =>
            {
                let answer =
                    replica::pass_on(app, id.replica(), request, body).await.map_err(PushError::from)?;
                Ok(answer.ok_or(PushError::NoUpload)?)
            }
            (method, Write::Upload(Some(id))) => {
                let upload = hosted.upload(self.target, &id)?;
                match *method {
                    Method::GET | Method::HEAD => self.progress(StatusCode::NO_CONTENT, &upload).await,
                    Method::PATCH => self.append(&upload, body, None).await,
                    Method::PUT => self.append(&upload, body, Some(self.digest_in("digest")?)).await,
                    Method::DELETE => {
                        hosted.cancel(&upload).await;
                        Ok(empty(StatusCode::NO_CONTENT, []))
                    }
                    _ => Err(unsupported("an upload takes GET, PATCH, PUT and DELETE")),
                }
            }
            (&Method::PUT, Write::Item(Item::Manifest(reference))) => {
                self.add_manifest(&reference, body).await
            }
            (&Method::DELETE, Write::Item(item)) => self.delete(item).await,
            _ => Err(unsupported("this route does not take this method")),
        }
    }

    async fn begin(&self, body: Incoming) -> Answer {
        let (request, hosted) = (&self.exchange.request, &self.exchange.app.hosted);
        if let Some(digest) = self.mount().await? {
            return Ok(self.created("blobs", &digest));
        }
        let digest = parameter(request, "digest").map(|_| self.digest_in("digest")).transpose()?;
        let upload = hosted.begin_upload(self.target)?;
        if digest.is_none() {
            return self.progress(StatusCode::ACCEPTED, &upload).await;
        }
        let answer = self.append(&upload, body, digest).await;
        // The client has no way to resume it.
        hosted.cancel(&upload).await;
        answer
    }

    /// `None` for whatever reason, so that the answer does not show what a closed repository has.
    async fn mount(&self) -> Result<Option<Digest>, RegistryError> {
        let Exchange { app, view, request, .. } = self.exchange;
        let from =
            parameter(request, "from").and_then(|from| route::source(&view.config, request, &from).ok());
        if let (Some(from), Ok(digest)) = (from, self.digest_in("mount"))
            && let Ok(source) = view.target(&from.name).await
            && let Ok(puller) = self.exchange.visitor().puller(&from, &source)
        {
            return Ok(app.hosted.mount(self.target, &digest, &source, &puller).await?.then_some(digest));
        }
        Ok(None)
    }

    /// With a digest, this is the last chunk.
    async fn append(&self, upload: &Upload, body: Incoming, digest: Option<Digest>) -> Answer {
        let Exchange { app, view, .. } = self.exchange;
        let length = body.size_hint().exact();
        let mut body = chunks(body, view.config.timeouts.client_idle);
        let appended =
            app.hosted.append(upload, (self.chunk_start(length)?, length), (&mut body).map(Result::ok)).await;
        if matches!(appended, Err(PushError::Intake(_) | PushError::OutOfOrder(_))) {
            discard(body);
        }
        match appended {
            Err(error @ PushError::OutOfOrder(_)) => {
                let mut response = RegistryError::from(error).into_response();
                add_headers(&mut response, self.whereabouts(upload).await?);
                return Ok(response);
            }
            appended => appended?,
        }
        let Some(digest) = digest else { return self.progress(StatusCode::ACCEPTED, upload).await };
        app.hosted.finish(self.target, upload, digest).await?;
        Ok(self.created("blobs", &digest))
    }

    fn chunk_start(&self, length: Option<u64>) -> Result<Option<u64>, RegistryError> {
        // Some clients write the range of no bytes as `0--1`.
        let header = self.exchange.request.headers.get(header::CONTENT_RANGE).filter(|_| length != Some(0));
        let Some(header) = header else { return Ok(None) };
        let start = header.to_str().ok().and_then(|text| {
            let (start, end) = text.trim_start_matches("bytes ").split('/').next()?.split_once('-')?;
            let (start, end) = (start.parse::<u64>().ok()?, end.parse::<u64>().ok()?);
            let stated = end.checked_sub(start)?.checked_add(1)?;
            length.is_none_or(|length| length == stated).then_some(start)
        });
        let fault = "Content-Range must be start-end, and agree with Content-Length";
        let fault =
            || RegistryError::new(StatusCode::RANGE_NOT_SATISFIABLE, ErrorCode::BlobUploadInvalid, fault);
        start.map(Some).ok_or_else(fault)
    }

    async fn add_manifest(&self, reference: &Reference, body: Incoming) -> Answer {
        let Exchange { app, view, request, .. } = self.exchange;
        let bytes = collect(body, MANIFEST_LIMIT, view.config.timeouts.client_idle).await;
        let bytes =
            bytes.map_err(|fault| RegistryError::new(fault.status(), ErrorCode::ManifestInvalid, fault))?;
        let tags: Vec<Tag> = parameters(request, "tag").map(|tag| tag.parse()).collect::<Result<_, _>>()?;
        let content_type = request.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let manifest =
            app.hosted.add_manifest(self.target, (reference, tags.clone()), content_type, bytes).await?;
        tracing::info!(repository = self.target.as_str(), %reference, digest = %manifest.digest, "pushed");
        let mut response = self.created("manifests", &manifest.digest);
        add_headers(&mut response, manifest.as_referrer().map(|it| (SUBJECT, it.subject.to_string())));
        add_headers(&mut response, tags.iter().map(|tag| (TAG, tag.to_string())));
        Ok(response)
    }

    async fn delete(&self, item: Item) -> Answer {
        let code = item.code_if_absent();
        let item = match item {
            Item::Manifest(Reference::Tag(tag)) => Stock::Tag(tag),
            Item::Manifest(Reference::Digest(digest)) => Stock::Manifest(digest),
            Item::Blob(digest) => Stock::Blob(digest),
            Item::Tags | Item::Referrers(_) => return Err(unsupported("a list cannot be deleted")),
        };
        match self.target.delete(item).await.map_err(|error| RegistryError::from_cache(error, code))? {
            true => Ok(empty(StatusCode::ACCEPTED, [])),
            false => Err(RegistryError::new(StatusCode::NOT_FOUND, code, "this repository does not have it")),
        }
    }

    fn digest_in(&self, key: &str) -> Result<Digest, RegistryError> {
        let digest = parameter(&self.exchange.request, key).unwrap_or_default().parse();
        digest
            .map_err(|invalid| RegistryError::new(StatusCode::BAD_REQUEST, ErrorCode::DigestInvalid, invalid))
    }

    fn created(&self, kind: &str, digest: &Digest) -> Response<Content> {
        let location = self.location(&format!("{kind}/{digest}"));
        empty(StatusCode::CREATED, [location, (DIGEST_HEADER, digest.to_string())])
    }

    async fn progress(&self, status: StatusCode, upload: &Upload) -> Answer {
        Ok(empty(status, self.whereabouts(upload).await?))
    }

    async fn whereabouts(&self, upload: &Upload) -> Result<[(HeaderName, String); 3], RegistryError> {
        let range = (header::RANGE, format!("0-{}", upload.size().await?.saturating_sub(1)));
        Ok([
            self.location(&format!("blobs/uploads/{}", upload.id)),
            range,
            (UPLOAD_ID, upload.id.to_string()),
        ])
    }

    fn location(&self, rest: &str) -> (HeaderName, String) {
        let ns = parameter(&self.exchange.request, "ns");
        let ns = ns
            .map(|ns| format!("?ns={}", form_urlencoded::byte_serialize(ns.as_bytes()).collect::<String>()));
        (header::LOCATION, format!("/v2/{}/{rest}{}", self.name, ns.unwrap_or_default()))
    }
}

pub(super) fn unsupported(message: impl std::fmt::Display) -> RegistryError {
    RegistryError::new(StatusCode::METHOD_NOT_ALLOWED, ErrorCode::Unsupported, message)
}

fn empty(status: StatusCode, headers: impl IntoIterator<Item = (HeaderName, String)>) -> Response<Content> {
    let mut response = Response::new(Content::default());
    *response.status_mut() = status;
    add_headers(&mut response, headers);
    response
}

fn add_headers(response: &mut Response<Content>, headers: impl IntoIterator<Item = (HeaderName, String)>) {
    let headers =
        headers.into_iter().filter_map(|(name, text)| Some((name, HeaderValue::try_from(text).ok()?)));
    headers.for_each(|(name, value)| _ = response.headers_mut().append(name, value));
}

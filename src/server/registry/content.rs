//! Manifests and blobs as responses.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};

use super::error::RegistryError;
use crate::cache::{self, Blob, Content, Puller, Reading, Target};
use crate::metrics::Outcome;
use crate::oci::{ByteRange, Digest, ErrorCode, Reference};

type Answer = cache::Result<(Response<Content>, Outcome)>;

pub async fn manifest(target: &Arc<Target>, reference: &Reference, puller: &Puller) -> Answer {
    let (held, outcome) = target.manifest(reference, puller).await?;
    Ok((response((held.headers.clone(), held.manifest.bytes.clone().into())), outcome))
}

pub async fn blob(request: &Parts, target: &Arc<Target>, digest: &Digest, puller: &Puller) -> Answer {
    let reading = reading(request);
    let blob = target.blob(digest, reading, puller).await?;
    let outcome = blob.outcome;
    Ok((blob_response(blob, reading), outcome))
}

pub fn reading(request: &Parts) -> Reading {
    match request.headers.get(header::RANGE) {
        _ if request.method == Method::HEAD => Reading::Head,
        range => {
            range.and_then(|it| ByteRange::parse(it.to_str().ok()?)).map_or(Reading::Whole, Reading::Part)
        }
    }
}

pub fn blob_response(blob: Blob, reading: Reading) -> Response<Content> {
    // containerd asks for `0-` even of an empty blob.
    let (Reading::Part(range), Some(size @ 1..)) = (reading, blob.size) else {
        return response(blob.read(None));
    };
    let (mut response, place) = match range.within(size) {
        Some(range) => {
            let (length, place) =
                (range.end - range.start, format!("bytes {}-{}/{size}", range.start, range.end - 1));
            let mut response = response(blob.read(Some(range)));
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
            (response, place)
        }
        None => {
            let message = format!("the range is outside the blob's {size} bytes");
            let error =
                RegistryError::new(StatusCode::RANGE_NOT_SATISFIABLE, ErrorCode::SizeInvalid, message);
            (error.into_response(), format!("bytes */{size}"))
        }
    };
    response.headers_mut().extend(HeaderValue::try_from(place).map(|place| (header::CONTENT_RANGE, place)));
    response
}

fn response((headers, content): (HeaderMap, Content)) -> Response<Content> {
    let mut response = Response::new(Content { is_counted: true, ..content });
    *response.headers_mut() = headers;
    response
}

//! Request bodies, bounded in time and size.

use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStream, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

const LINGER: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum BodyFault {
    #[error("the body did not arrive in time")]
    Slow,
    #[error("the body broke off")]
    Cut,
    #[error("the body is over the limit of {:.0}", ByteSize(*.0 as u64).display().iec())]
    TooLarge(usize),
}

impl BodyFault {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::Cut => StatusCode::BAD_REQUEST,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        }
    }
}

/// For a body of any size. Only a pause of `patience` times out.
pub fn chunks(body: Incoming, patience: Duration) -> BoxStream<'static, Result<Bytes, BodyFault>> {
    let next = move |mut body: http_body_util::BodyDataStream<Incoming>| async move {
        let chunk = timeout(patience, body.try_next()).await.map_err(|_| BodyFault::Slow)?;
        Ok(chunk.map_err(|_| BodyFault::Cut)?.map(|chunk| (chunk, body)))
    };
    stream::try_unfold(body.into_data_stream(), next).boxed()
}

/// For a small body, all of which must arrive within `patience`.
pub async fn collect(body: Incoming, limit: usize, patience: Duration) -> Result<Bytes, BodyFault> {
    let add = |mut all: Vec<u8>, chunk: Bytes| async move {
        all.extend_from_slice(&chunk);
        if all.len() > limit { Err(BodyFault::TooLarge(limit)) } else { Ok(all) }
    };
    let all = timeout(patience, chunks(body, patience).try_fold(Vec::new(), add)).await;
    Ok(all.map_err(|_| BodyFault::Slow)??.into_boxed_slice().into())
}

/// For a body that is refused. A client that is still sending would see a broken pipe instead of the reason.
pub fn discard<E: Send + 'static>(rest: impl TryStream<Ok = Bytes, Error = E> + Send + 'static) {
    tokio::spawn(timeout(LINGER, rest.try_for_each(|_| async { Ok(()) })));
}

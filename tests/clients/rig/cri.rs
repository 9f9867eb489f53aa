//! As much of the Container Runtime Interface as it takes to pull like a kubelet.

use std::path::Path;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;

use crate::support::Login;

pub async fn list_images(socket: &Path) -> Result<(), String> {
    call(socket, "runtime.v1.ImageService/ListImages", &[]).await
}

/// The error is the runtime's message.
pub async fn pull_image(socket: &Path, image: &str, secret: Option<Login>) -> Result<(), String> {
    let image_spec = field(1, image.as_bytes());
    let mut message = field(1, &image_spec);
    if let Some(Login { user, password }) = secret {
        let auth_config = [field(1, user.as_bytes()), field(2, password.as_bytes())].concat();
        message.extend(field(2, &auth_config));
    }
    call(socket, "runtime.v1.ImageService/PullImage", &message).await
}

/// A length-delimited protobuf field that is short enough for a one-byte length.
fn field(number: u8, value: &[u8]) -> Vec<u8> {
    let length = i8::try_from(value.len()).unwrap().cast_unsigned();
    [&[number << 3 | 2, length], value].concat()
}

async fn call(socket: &Path, method: &str, message: &[u8]) -> Result<(), String> {
    let stream = TokioIo::new(UnixStream::connect(socket).await.unwrap());
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);

    let uncompressed = [0];
    let length = u32::try_from(message.len()).unwrap().to_be_bytes();
    let request = Request::post(format!("http://localhost/{method}"))
        .header("content-type", "application/grpc")
        .body(Full::new(Bytes::from([&uncompressed[..], &length, message].concat())))
        .unwrap();
    let (head, body) = sender.send_request(request).await.unwrap().into_parts();

    // A failure has no body, and then gRPC puts the status in the head.
    let outcome = body.collect().await.unwrap().trailers().cloned().unwrap_or(head.headers);
    if outcome["grpc-status"] == "0" {
        return Ok(());
    }
    Err(outcome["grpc-message"].to_str().unwrap().to_owned())
}

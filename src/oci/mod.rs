//! The distribution protocol's types. Each can only be constructed valid, and none does I/O.

mod cosign;
mod digest;
mod error;
mod manifest;
mod name;
mod platform;
mod range;
mod reference;
mod referrer;
mod severity;
mod tree;
mod version;

pub use cosign::{PublicKey, SignatureLayer};
pub use digest::{Algorithm, Digest, Hasher};
pub use error::{ErrorCode, Invalid};
pub use manifest::{
    Descriptor, IndexEntry, MANIFEST_LIMIT, Manifest, MediaType, OCI_INDEX, OCI_MANIFEST, Outline,
};
pub use name::{Name, Registry, Repository};
pub use platform::Platform;
pub use range::{ByteRange, ContentRange};
pub use reference::{ImageRef, Reference, Tag};
pub use referrer::Referrer;
pub use severity::Severity;
pub use tree::{Leaf, Selector, Tree};
pub use version::VersionRange;

use http::{HeaderMap, HeaderName, HeaderValue, header};

pub const DIGEST_HEADER: HeaderName = HeaderName::from_static("docker-content-digest");

/// The headers that describe a manifest or, without a media type, a blob.
pub fn content_headers(digest: &Digest, media_type: Option<&MediaType>, size: Option<u64>) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(6);
    match media_type {
        Some(media_type) => headers.insert(header::CONTENT_TYPE, media_type.header()),
        None => {
            headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"))
        }
    };
    headers.extend(size.map(|size| (header::CONTENT_LENGTH, size.into())));
    headers.extend(HeaderValue::try_from(digest.to_string()).map(|value| (DIGEST_HEADER, value)));
    headers
}

/// Implements `Deserialize` and `JsonSchema` for a type that is written as a string and has `FromStr`.
macro_rules! from_text {
    ($($type:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    )+};
}
pub(crate) use from_text;

/// Implements `Serialize` for a type that has `Display`.
macro_rules! as_text {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )+};
}
pub(crate) use as_text;

as_text!(Digest, Registry, Selector);

from_text!(Digest, Platform, Registry, Repository, Selector);

#[cfg(test)]
mod fuzz;

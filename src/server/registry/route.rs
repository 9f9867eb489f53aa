//! From a request's path and query to what it asks for.

use std::borrow::Cow;

use http::StatusCode;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::error::RegistryError;
use crate::access::Source;
use crate::config::Config;
use crate::hosted::UploadId;
use crate::metrics::Kind;
use crate::oci::{Digest, ErrorCode, Invalid, Name, Reference, Registry};
use crate::server::peer::host;

#[derive(Debug, PartialEq, Eq)]
pub enum Route<'a> {
    Ping,
    Token,
    Catalog,
    /// With the name as the client wrote it.
    Repository(&'a str, Item),
    /// Without an id, where uploads begin.
    Upload(&'a str, Option<UploadId>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    Manifest(Reference),
    Blob(Digest),
    Tags,
    Referrers(Digest),
}

impl Item {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Manifest(_) => Kind::Manifest,
            Self::Blob(_) => Kind::Blob,
            Self::Tags | Self::Referrers(_) => Kind::List,
        }
    }

    pub fn code_if_absent(&self) -> ErrorCode {
        match self {
            // For referrers, oras takes NAME_UNKNOWN for an error rather than a reason to fall back.
            Self::Manifest(_) | Self::Referrers(_) => ErrorCode::ManifestUnknown,
            Self::Blob(_) => ErrorCode::BlobUnknown,
            Self::Tags => ErrorCode::NameUnknown,
        }
    }
}

impl<'a> Route<'a> {
    /// `blobs` and `manifests` are legal in names, so a path is read from the right.
    pub fn parse(path: &'a str) -> Result<Self, RegistryError> {
        let rest = match path.strip_prefix("/v2/").unwrap_or_default() {
            "" => return Ok(Self::Ping),
            "token" => return Ok(Self::Token),
            "_catalog" => return Ok(Self::Catalog),
            rest => rest,
        };
        let unknown = || RegistryError::new(StatusCode::NOT_FOUND, ErrorCode::Unsupported, "no such route");
        let mut parts = rest.rsplitn(3, '/');
        let (Some(last), Some(kind), Some(name)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(unknown());
        };
        match (name.strip_suffix("/blobs"), kind, last) {
            (_, "blobs", "uploads") => return Ok(Self::Upload(name, None)),
            (Some(name), "uploads", id) => {
                return Ok(Self::Upload(name, (!id.is_empty()).then(|| UploadId(id.into()))));
            }
            _ => {}
        }
        let last = percent_decode_str(last).decode_utf8_lossy();
        let bad_digest =
            |invalid| RegistryError::new(StatusCode::BAD_REQUEST, ErrorCode::DigestInvalid, invalid);
        let bad_tag =
            |invalid| RegistryError::new(StatusCode::NOT_FOUND, ErrorCode::ManifestUnknown, invalid);
        let item = match kind {
            "manifests" if last.contains(':') => {
                Item::Manifest(Reference::Digest(last.parse().map_err(bad_digest)?))
            }
            "manifests" => Item::Manifest(Reference::Tag(last.parse().map_err(bad_tag)?)),
            "blobs" => Item::Blob(last.parse().map_err(bad_digest)?),
            "referrers" => Item::Referrers(last.parse().map_err(bad_digest)?),
            "tags" if last == "list" => Item::Tags,
            _ => return Err(unknown()),
        };
        Ok(Self::Repository(name, item))
    }
}

pub fn parameter<'a>(request: &'a Parts, name: &str) -> Option<Cow<'a, str>> {
    parameters(request, name).next()
}

pub fn parameters<'a>(request: &'a Parts, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
    let all = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    all.filter(move |(key, _)| key == name).map(|(_, value)| value)
}

/// The registry is `ns`, or else a host at the start of the path, or else the default.
pub fn source(config: &Config, request: &Parts, path: &str) -> Result<Source, Invalid> {
    let is_us = |ns: &str| {
        Some(ns) == host(request) || config.external_url.as_ref().is_some_and(|url| url.authority() == ns)
    };
    let ns = parameter(request, "ns").filter(|ns| !ns.is_empty() && !is_us(ns));
    let ns: Option<Registry> = ns.map(|ns| ns.parse()).transpose()?;
    let in_path = config.registry_in_path(path);
    let is_from_ns = ns.is_some();
    let (registry, repository) = match (ns, in_path) {
        (Some(ns), Some((first, rest))) if first == ns => (ns, rest),
        (Some(ns), _) => (ns, path),
        (None, Some(in_path)) => in_path,
        (None, None) => (config.default_upstream.clone(), path),
    };
    Ok(Source { name: Name::new(registry, repository.parse()?), is_from_ns })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_may_be_made_of_route_words(name in "(blobs|manifests|tags|list|v2|token)(/(blobs|manifests|tags|list)){0,4}") {
            let path = format!("/v2/{name}/manifests/list");
            let item = Item::Manifest("list".parse().unwrap());
            prop_assert_eq!(Route::parse(&path).ok(), Some(Route::Repository(&name, item)));
        }
    }

    #[test]
    fn fuzzed_targets_give_only_names_that_are_safe_in_a_url() {
        let defaults = crate::config::ConfigSource { data_dir: Some("data".into()), ..Default::default() };
        let config = defaults.load().unwrap();
        let blob = format!("/v2/a.test_5000/app/blobs/sha256%3A{}", "0f".repeat(32));
        let samples =
            ["/v2/team/app/manifests/v1?ns=a.test%3A5000", "/v2/a.test/app/tags/list?n=1&ns=a.test", &blob];
        crate::fuzz::fuzz(&samples, |text| {
            let Ok(request) = http::Request::get(text).body(()) else { return };
            let (request, ()) = request.into_parts();
            let Ok(Route::Repository(path, _)) = Route::parse(request.uri.path()) else { return };
            let Ok(Source { name, .. }) = source(&config, &request, path) else { return };
            let url = url::Url::parse(&format!("https://a.test/{}", name.repository())).unwrap();
            assert_eq!(&url.path()[1..], name.repository().as_str());
            assert!(!name.registry().as_str().contains(['/', '@', '?', '#', '%', '\\']));
        });
    }
}

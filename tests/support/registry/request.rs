//! A request, parsed once and kept in the log.

use http::{HeaderMap, Method, request::Parts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Registry,
    Token,
    Cdn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ping,
    Manifest,
    Blob,
    Tags,
    Referrers,
    Token,
    Other,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub service: Service,
    pub kind: Kind,
    pub method: Method,
    /// The request target as it was sent.
    pub target: String,
    pub path: String,
    pub repository: String,
    /// The tag or digest.
    pub reference: String,
    pub headers: HeaderMap,
    /// The query's parameters, then those of a posted form.
    pub parameters: Vec<(String, String)>,
}

impl Seen {
    pub(super) fn new(service: Service, head: Parts, body: &[u8]) -> Self {
        let path = head.uri.path();
        let (kind, repository, reference) = match service {
            Service::Token => (Kind::Token, "", ""),
            Service::Registry | Service::Cdn => route(path).unwrap_or((Kind::Other, "", "")),
        };
        let query = head.uri.query().unwrap_or_default().as_bytes();
        Self {
            service,
            kind,
            target: head.uri.to_string(),
            path: path.into(),
            repository: repository.into(),
            reference: reference.into(),
            parameters: [query, body].iter().flat_map(|it| form_urlencoded::parse(it).into_owned()).collect(),
            method: head.method,
            headers: head.headers,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn host(&self) -> &str {
        self.header("host").expect("a request names its host")
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// Reads from the right, since `blobs` and `manifests` may be part of a name.
fn route(path: &str) -> Option<(Kind, &str, &str)> {
    let (_, route) = path.split_once("/v2/")?;
    if route.is_empty() {
        return Some((Kind::Ping, "", ""));
    }
    let (rest, reference) = route.rsplit_once('/')?;
    let (repository, noun) = rest.rsplit_once('/')?;
    let kind = match noun {
        "manifests" => Kind::Manifest,
        "blobs" => Kind::Blob,
        "tags" => Kind::Tags,
        "referrers" => Kind::Referrers,
        _ => return None,
    };
    Some((kind, repository, reference))
}

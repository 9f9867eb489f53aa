//! Values that the file writes as text.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use crate::oci::from_text;

from_text!(BaseUrl, Glob, Label, ListenAddress, Network);

/// For lists whose absence means "all": one whose entries were commented out is empty, not absent.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<Option<T>, D::Error> {
    or_default(input).map(Some)
}

/// For sections that are left empty.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// An HTTP URL that paths are appended to. It holds no secret, so it may be logged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BaseUrl(Url);

impl BaseUrl {
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// Without a final slash.
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    /// `host[:port]`.
    pub fn authority(&self) -> &str {
        self.0.authority()
    }
}

impl FromStr for BaseUrl {
    type Err = &'static str;

    /// The errors do not repeat the text, which could hold a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected a URL that starts with https:// or http://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL cannot hold a login; use username and password");
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err("this URL cannot have a query or a fragment");
        }
        Ok(Self(url))
    }
}

/// What people call an instance or a policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
pub struct Label(String);

impl Label {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_fit = (1..=128).contains(&text.chars().count())
            && text == text.trim()
            && !text.contains(char::is_control);
        is_fit
            .then(|| Self(text.into()))
            .ok_or("expected 1 to 128 characters on one line, with no space at either end")
    }
}

/// A pattern in which `*` stops at a slash and `**` does not.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{}", _0.glob())]
pub struct Glob(GlobMatcher);

impl Glob {
    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    pub fn any_matches(globs: &[Self], text: &str) -> bool {
        globs.iter().any(|glob| glob.matches(text))
    }
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Compiling one that is nested too deeply panics.
        if text.matches('{').count() > 32 {
            return Err("a glob may have at most 32 pairs of braces".into());
        }
        let glob = GlobBuilder::new(text).literal_separator(true).empty_alternates(true).build();
        Ok(Self(glob.map_err(|error| error.to_string())?.compile_matcher()))
    }
}

/// `host:port`, or `:port` for every IPv4 address.
#[derive(Clone, Copy, Debug)]
pub struct ListenAddress(pub SocketAddr);

impl Default for ListenAddress {
    fn default() -> Self {
        Self((Ipv4Addr::LOCALHOST, 5000).into())
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
        let address = format!("{host}{text}").to_socket_addrs().ok().and_then(Iterator::min);
        address.map(Self).ok_or_else(|| format!("{text:?} is not an address such as 127.0.0.1:5000"))
    }
}

/// A CIDR block, or one address.
#[derive(Clone, Copy, Debug)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!("{text:?} is not a network such as 10.0.0.0/8"))
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(inline, extend("type" = ["string", "integer"]))]
pub struct Size(#[schemars(with = "String")] pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(input)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(serde::de::Error::custom)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size =
            text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes > 0);
        size.map(Self).ok_or_else(|| format!("{text:?} is not a size above zero, such as 200GiB or 500MB"))
    }
}

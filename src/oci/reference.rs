//! Which manifest of a repository is meant.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Digest, Invalid, Name};

#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub struct Tag(Arc<str>);

impl Tag {
    pub fn latest() -> Self {
        Self("latest".into())
    }

    /// The order of a tag list, which ignores case.
    pub fn order(a: &str, b: &str) -> std::cmp::Ordering {
        let lowercase = |byte: u8| byte.to_ascii_lowercase();
        a.bytes().map(lowercase).cmp(b.bytes().map(lowercase)).then_with(|| a.cmp(b))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Tag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-');
        if !(1..=128).contains(&text.len()) || text.starts_with(['.', '-']) || !text.bytes().all(is_legal) {
            let rule = "expected up to 128 letters, digits, '_', '.' and '-', not starting with '.' or '-'";
            return Err(Invalid::new("tag", text, rule));
        }
        Ok(Self(text.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Reference {
    Tag(Tag),
    Digest(Digest),
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains(':') { text.parse().map(Self::Digest) } else { text.parse().map(Self::Tag) }
    }
}

/// An image as people write it: `name[:tag][@digest]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageRef {
    pub name: Name,
    pub tag: Option<Tag>,
    pub digest: Option<Digest>,
}

impl ImageRef {
    pub fn new(name: Name, reference: &Reference) -> Self {
        match reference {
            Reference::Tag(tag) => Self { name, tag: Some(tag.clone()), digest: None },
            Reference::Digest(digest) => Self { name, tag: None, digest: Some(*digest) },
        }
    }

    /// With the tag that is understood where there is neither a tag nor a digest.
    pub fn or_latest(self) -> Self {
        let latest = self.digest.is_none().then(Tag::latest);
        Self { tag: self.tag.or(latest), ..self }
    }

    /// Whether an image with this tag and digest agrees with whichever of them are given here.
    pub fn covers(&self, tag: Option<&Tag>, digest: &Digest) -> bool {
        self.tag.as_ref().is_none_or(|own| Some(own) == tag) && self.digest.is_none_or(|own| own == *digest)
    }

    /// A digest overrides a tag.
    pub fn reference(&self) -> Reference {
        self.digest
            .map_or_else(|| Reference::Tag(self.tag.clone().unwrap_or_else(Tag::latest)), Reference::Digest)
    }
}

impl FromStr for ImageRef {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse()?)),
            None => (text, None),
        };
        // A colon before the last slash belongs to a port.
        let (name, tag) = match rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, tag)) => (name, Some(tag.parse()?)),
            None => (rest, None),
        };
        Ok(Self { name: name.parse()?, tag, digest })
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_a_tag() {
        let image: ImageRef = "reg.test:5000/app".parse().unwrap();
        assert_eq!((image.name.registry().as_str(), image.tag), ("reg.test:5000", None));
        assert_eq!("app:5000".parse::<ImageRef>().unwrap().to_string(), "docker.io/library/app:5000");
    }

    #[test]
    fn illegal_tags_are_refused() {
        for text in ["", ".", "..", "-x", "a b", "é", &"x".repeat(129)] {
            assert!(text.parse::<Tag>().is_err(), "{text}");
        }
    }
}

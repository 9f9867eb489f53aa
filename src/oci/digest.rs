//! Content addresses.

use std::fmt;
use std::str::FromStr;

use sha2::Digest as _;

use super::Invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Sha256,
    Sha512,
}

impl Algorithm {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }

    pub fn hasher(self) -> Hasher {
        match self {
            Self::Sha256 => Hasher::Sha256(sha2::Sha256::new()),
            Self::Sha512 => Hasher::Sha512(sha2::Sha512::new()),
        }
    }

    pub fn digest(self, bytes: &[u8]) -> Digest {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        hasher.finish()
    }
}

#[derive(Clone)]
pub enum Hasher {
    Sha256(sha2::Sha256),
    Sha512(sha2::Sha512),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha512(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> Digest {
        match self {
            Self::Sha256(hasher) => Digest::Sha256(hasher.finalize().into()),
            Self::Sha512(hasher) => Digest::Sha512(hasher.finalize().into()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Digest {
    Sha256([u8; 32]),
    Sha512([u8; 64]),
}

impl Digest {
    pub fn from_hex(algorithm: Algorithm, hex: &str) -> Option<Self> {
        // Only lowercase is legal, or one blob would have many names.
        fn decode<const N: usize>(hex: &str) -> Option<[u8; N]> {
            let mut bytes = [0; N];
            base16ct::lower::decode(hex, &mut bytes).ok().filter(|decoded| decoded.len() == N)?;
            Some(bytes)
        }
        match algorithm {
            Algorithm::Sha256 => decode(hex).map(Self::Sha256),
            Algorithm::Sha512 => decode(hex).map(Self::Sha512),
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        match self {
            Self::Sha256(_) => Algorithm::Sha256,
            Self::Sha512(_) => Algorithm::Sha512,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Sha256(bytes) => bytes,
            Self::Sha512(bytes) => bytes,
        }
    }

    pub fn hex(&self) -> String {
        base16ct::lower::encode_string(self.as_bytes())
    }

    pub fn matches(&self, bytes: &[u8]) -> bool {
        self.algorithm().digest(bytes) == *self
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(name, hex)| Self::from_hex(Algorithm::ALL.into_iter().find(|a| a.name() == name)?, hex);
        text.split_once(':').and_then(parse).ok_or_else(|| {
            Invalid::new("digest", text, "expected sha256: and 64, or sha512: and 128, lowercase hex digits")
        })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm().name(), self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY_JSON: &str = "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";

    #[test]
    fn hashes_print_and_parse_back() {
        assert_eq!(Algorithm::Sha256.digest(b"{}").to_string(), EMPTY_JSON);
        for algorithm in Algorithm::ALL {
            let digest = algorithm.digest(b"{}");
            assert_eq!(digest.to_string().parse(), Ok(digest));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let (upper, sha512) = (EMPTY_JSON.replace('f', "F"), EMPTY_JSON.replace("256", "512"));
        let long = format!("{EMPTY_JSON}00");
        for text in ["", "sha256:", "sha256:../..", "md5:00", &EMPTY_JSON[..69], &upper, &sha512, &long] {
            assert!(text.parse::<Digest>().is_err(), "{text}");
        }
    }
}

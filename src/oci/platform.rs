//! Platforms, spelled and matched as containerd does.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::Invalid;

const SYSTEMS: [&str; 9] =
    ["linux", "windows", "darwin", "macos", "freebsd", "netbsd", "openbsd", "solaris", "wasip1"];
const ARCHITECTURES: [&str; 17] = [
    "386", "i386", "amd64", "x86_64", "x86-64", "arm", "armhf", "armel", "arm64", "aarch64", "loong64",
    "mips64le", "ppc64", "ppc64le", "riscv64", "s390x", "wasm",
];
/// Windows Server 2022, from which on a host runs older builds too.
const STABLE_WINDOWS_BUILD: u32 = 20348;
/// Windows Server 2025, which is the oldest that later hosts run.
const LATEST_WINDOWS_LTSC: u32 = 26100;

/// Always normalised, so that equal platforms are equal values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    os: String,
    os_version: String,
    os_features: Vec<String>,
    architecture: String,
    variant: String,
}

/// As an index entry or an image's config writes it.
#[derive(Deserialize)]
struct Written {
    os: String,
    architecture: String,
    variant: Option<String>,
    #[serde(rename = "os.version")]
    os_version: Option<String>,
    #[serde(rename = "os.features")]
    os_features: Option<Vec<String>>,
}

impl Platform {
    /// Reads an entry's `platform`, or an image's config.
    pub fn from_json(json: &[u8]) -> Option<Self> {
        let it: Written = serde_json::from_slice(json).ok()?;
        let features = it.os_features.unwrap_or_default();
        let (version, variant) = (it.os_version.unwrap_or_default(), it.variant.unwrap_or_default());
        // By way of its text, which refuses whatever could not be printed or stored.
        Self::new(&it.os, &version, features, &it.architecture, &variant).to_string().parse().ok()
    }

    fn new(os: &str, version: &str, mut os_features: Vec<String>, architecture: &str, variant: &str) -> Self {
        let (os, architecture, variant) =
            (os.to_lowercase(), architecture.to_lowercase(), variant.to_lowercase());
        let (architecture, variant) = match (architecture.as_str(), variant.trim_start_matches('v')) {
            ("i386", _) => ("386", String::new()),
            ("armhf", _) | ("arm", "") => ("arm", "v7".into()),
            ("armel", _) => ("arm", "v6".into()),
            ("x86_64" | "x86-64" | "amd64", "" | "1") => ("amd64", String::new()),
            ("x86_64" | "x86-64" | "amd64", level) => ("amd64", format!("v{level}")),
            ("aarch64" | "arm64", "" | "8" | "8.0") => ("arm64", String::new()),
            ("aarch64" | "arm64", level) => ("arm64", format!("v{}", level.trim_end_matches(".0"))),
            ("arm", level) => ("arm", format!("v{level}")),
            (other, _) => (other, variant.clone()),
        };
        os_features.sort();
        let os = if os == "macos" { "darwin".into() } else { os };
        Self { os, os_version: version.into(), os_features, architecture: architecture.into(), variant }
    }

    /// What a preheat takes when nothing says otherwise.
    pub fn usual() -> [Self; 2] {
        ["amd64", "arm64"].map(|architecture| Self::new("linux", "", Vec::new(), architecture, ""))
    }

    /// BuildKit's attestations have this platform.
    pub fn is_unknown(&self) -> bool {
        self.os == "unknown"
    }

    /// For those who know only `os/architecture[/variant]`.
    pub fn without_version(self) -> Self {
        Self { os_version: String::new(), os_features: Vec::new(), ..self }
    }

    pub fn has_architecture_of(&self, other: &Self) -> bool {
        self.architecture == other.architecture
    }

    /// How well `image` suits this host; the least is the best. `None` if it does not run there.
    pub fn rank<'a>(&self, image: &'a Self) -> Option<impl Ord + use<'a>> {
        let has_features = image.os_features.iter().all(|it| it == "win32k" || self.os_features.contains(it));
        let is_same = |(architecture, variant): &(&str, String)| {
            (*architecture, variant) == (&image.architecture, &image.variant)
        };
        let distance = self.fallbacks().iter().position(is_same)?;
        let is_fit = self.os == image.os && has_features && self.runs_version_of(image);
        is_fit.then(|| {
            (distance, Reverse(image.version().collect::<Vec<_>>()), Reverse(image.os_features.len()))
        })
    }

    /// The architectures and variants that this host runs, the best first.
    fn fallbacks(&self) -> Vec<(&str, String)> {
        let mut level = self.variant.trim_start_matches('v').split('.').map(|part| part.parse::<u8>().ok());
        let (major, minor) = (level.next().flatten(), level.next().flatten().unwrap_or(0));
        let arm = |highest: u8| (5..=highest).rev().map(|level| ("arm", format!("v{level}")));
        let arm64 = |major: u8, highest: u8| {
            (0..=highest).rev().map(move |minor| match (major, minor) {
                (8, 0) => ("arm64", String::new()),
                (_, 0) => ("arm64", format!("v{major}")),
                _ => ("arm64", format!("v{major}.{minor}")),
            })
        };
        let mut all = vec![(self.architecture.as_str(), self.variant.clone())];
        match (self.architecture.as_str(), major) {
            ("amd64", _) => {
                all.extend((2..major.unwrap_or(1)).rev().map(|level| ("amd64", format!("v{level}"))));
                all.extend([("amd64", String::new()), ("386", String::new())]);
            }
            ("arm", Some(level)) => all.extend(arm(level)),
            ("arm64", Some(9)) => all.extend(arm64(9, minor).chain(arm64(8, minor.min(4) + 5)).chain(arm(8))),
            ("arm64", None | Some(8)) => all.extend(arm64(8, minor).chain(arm(8))),
            _ => {}
        }
        all
    }

    fn runs_version_of(&self, image: &Self) -> bool {
        let [host, image] = [self, image].map(|it| it.version().take(3).collect::<Vec<_>>());
        match (host.split_last(), image.split_last()) {
            (Some((&host, host_release)), Some((&image, image_release))) if self.os == "windows" => {
                let oldest = match host {
                    ..STABLE_WINDOWS_BUILD => host,
                    STABLE_WINDOWS_BUILD..=LATEST_WINDOWS_LTSC => STABLE_WINDOWS_BUILD,
                    _ => LATEST_WINDOWS_LTSC,
                };
                host_release == image_release && (oldest..=host).contains(&image)
            }
            _ => true,
        }
    }

    fn version(&self) -> impl Iterator<Item = u32> {
        self.os_version.split('.').map_while(|part| part.parse().ok())
    }
}

impl FromStr for Platform {
    type Err = Invalid;

    /// A lone architecture is for Linux, and a lone system for amd64.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            Invalid::new(
                "platform",
                text,
                "expected os[(version)]/architecture[/variant], such as linux/arm64",
            )
        };
        let parts: Vec<_> = text.split('/').collect();
        let is_among = |known: &[&str], part: &str| {
            known.contains(&part.split('(').next().unwrap_or_default().to_lowercase().as_str())
        };
        let (system, architecture, variant) = match parts[..] {
            [system] if is_among(&SYSTEMS, system) => (system, "amd64", None),
            [architecture] if is_among(&ARCHITECTURES, architecture) => ("linux", architecture, None),
            [system, architecture] => (system, architecture, None),
            [system, architecture, variant] => (system, architecture, Some(variant)),
            _ => return Err(invalid()),
        };
        let (os, details) = match system.split_once('(') {
            Some((os, rest)) => (os, rest.strip_suffix(')').ok_or_else(invalid)?),
            None => (system, ""),
        };
        let mut details = details.split('+');
        let (version, features) = (details.next().unwrap_or_default(), details.collect::<Vec<_>>());
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
        };
        let mut words = [os, architecture].into_iter().chain(variant).chain(features.iter().copied());
        if text.len() > 200 || !words.all(is_word) || !(version.is_empty() || is_word(version)) {
            return Err(invalid());
        }
        let features = features.into_iter().map(String::from).collect();
        Ok(Self::new(os, version, features, architecture, variant.unwrap_or_default()))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = [std::slice::from_ref(&self.os_version), &self.os_features].concat().join("+");
        let details = if details.is_empty() { details } else { format!("({details})") };
        let slash = if self.variant.is_empty() { "" } else { "/" };
        write!(f, "{}{details}/{}{slash}{}", self.os, self.architecture, self.variant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_normalised_and_nonsense_is_refused() {
        let table = "Linux/x86_64=linux/amd64 linux/amd64/v1=linux/amd64 aarch64=linux/arm64 linux/arm64/v8=linux/arm64 \
                     linux/arm64/9.0=linux/arm64/v9 linux/arm=linux/arm/v7 linux/armel=linux/arm/v6 linux/arm/5=linux/arm/v5 \
                     macos/i386=darwin/386 windows(10.0.20348+win32k)=windows(10.0.20348+win32k)/amd64";
        for (text, expected) in table.split_whitespace().flat_map(|row| row.split_once('=')) {
            assert_eq!(text.parse::<Platform>().unwrap().to_string(), expected);
        }
        for text in ["", "linux/*", "linux/arm/v7/x", "linux/", "gpu", "windows(10/amd64", "linux/amd64\n"] {
            assert!(text.parse::<Platform>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_host_takes_what_containerd_would() {
        let linux = "linux/386 linux/amd64/v2 linux/amd64/v4 linux/arm/v5 linux/arm/v7 linux/arm64/v8.5 linux/arm64/v8.6";
        let windows =
            "windows(10.0.17763.1)/amd64 windows(10.0.20348.999)/amd64 windows(10.0.20348.1000+win32k)/amd64";
        for (host, images, expected) in [
            ("linux/amd64", linux, Some("linux/386")),
            ("linux/amd64/v3", linux, Some("linux/amd64/v2")),
            ("linux/arm/v6", linux, Some("linux/arm/v5")),
            ("linux/arm64", linux, Some("linux/arm/v7")),
            ("linux/arm64/v9", linux, Some("linux/arm64/v8.5")),
            ("linux/s390x", linux, None),
            ("linux/amd64", "linux(+erofs)/amd64", None),
            ("linux(+erofs)/amd64", "linux/amd64 linux(+erofs)/amd64", Some("linux(+erofs)/amd64")),
            ("windows(10.0.17763)/amd64", windows, Some("windows(10.0.17763.1)/amd64")),
            ("windows(10.0.19041)/amd64", windows, None),
            ("windows(10.0.26100)/amd64", windows, Some("windows(10.0.20348.1000+win32k)/amd64")),
            ("windows(10.0.27000)/amd64", windows, None),
            ("windows(10.0.20348)/amd64", "windows(10.0.26100)/amd64", None),
            ("windows(10.0.20348)/amd64", "windows/amd64", Some("windows/amd64")),
        ] {
            let (host, images): (Platform, Vec<Platform>) =
                (host.parse().unwrap(), images.split(' ').flat_map(str::parse).collect());
            let best = images.iter().filter(|it| host.rank(it).is_some()).min_by_key(|it| host.rank(it));
            assert_eq!(best.map(Platform::to_string).as_deref(), expected, "{host}");
        }
    }
}

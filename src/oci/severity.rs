//! How bad an image's worst known vulnerability is.

use std::str::FromStr;

/// In the order of Harbor's codes, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Severity {
    None,
    Negligible,
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    const ALL: [Self; 6] =
        [Self::None, Self::Negligible, Self::Low, Self::Medium, Self::High, Self::Critical];

    /// The highest that passes one of Harbor's thresholds, which are exclusive.
    pub fn below(threshold: u64) -> Option<Self> {
        Self::ALL.get(usize::try_from(threshold.checked_sub(1)?).ok()?).copied()
    }
}

impl FromStr for Severity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|severity| severity.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            format!("{:?} is not none, negligible, low, medium, high or critical", format!("{text:.40}"))
        })
    }
}

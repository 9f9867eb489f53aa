//! Byte ranges, as clients ask for them and registries answer them.

use std::ops::Range;

/// The one range of a `Range` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteRange {
    From(u64),
    /// Both ends are included.
    Between(u64, u64),
    Last(u64),
}

impl ByteRange {
    /// `None` for a header that is to be ignored: another unit, several ranges, or bad syntax.
    pub fn parse(header: &str) -> Option<Self> {
        let (unit, range) = header.split_once('=')?;
        let ends = range.trim().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
        Some(match ends {
            ("", count) => Self::Last(number(count)?),
            (first, "") => Self::From(number(first)?),
            (first, last) => Self::Between(number(first)?, number(last)?),
        })
    }

    /// The bytes meant in a blob of `size`, or `None` if there are none.
    pub fn within(self, size: u64) -> Option<Range<u64>> {
        let range = match self {
            Self::From(first) => first..size,
            Self::Between(first, last) => first..last.saturating_add(1).min(size),
            Self::Last(count) => size.saturating_sub(count)..size,
        };
        (!range.is_empty()).then_some(range)
    }
}

/// What a `Content-Range` header says about a 206.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentRange {
    pub start: u64,
    pub size: Option<u64>,
}

impl ContentRange {
    pub fn parse(header: &str) -> Option<Self> {
        let (range, size) =
            header.trim_start_matches("bytes").trim_start_matches([' ', '=']).split_once('/')?;
        Some(Self { start: number(range.split_once('-')?.0)?, size: number(size) })
    }
}

/// A position too large to represent is past the end of any blob.
fn number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranges_resolve_as_the_conformance_suite_expects() {
        for (header, expected) in [
            ("bytes=500-1499", Some(500..1500)),
            ("bytes=500-", Some(500..2000)),
            ("bytes=-500", Some(1500..2000)),
            ("bytes=-5000", Some(0..2000)),
            ("bytes=500-99999999999999999999999", Some(500..2000)),
            ("bytes=500-0", None),
            ("bytes=2000-", None),
            ("bytes=-0", None),
        ] {
            assert_eq!(ByteRange::parse(header).unwrap().within(2000), expected, "{header}");
        }
    }

    #[test]
    fn other_headers_are_ignored() {
        for header in ["bytes=0-1,5-6", "items=0-1", "bytes=-", "bytes=+1-2", "bytes=a-", ""] {
            assert_eq!(ByteRange::parse(header), None, "{header}");
        }
    }

    #[test]
    fn a_content_range_may_omit_the_size() {
        assert_eq!(ContentRange::parse("bytes 5-9/10"), Some(ContentRange { start: 5, size: Some(10) }));
        assert_eq!(ContentRange::parse("bytes 5-9/*"), Some(ContentRange { start: 5, size: None }));
        assert_eq!(ContentRange::parse("bytes */10"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_range_selects_exactly_the_bytes_it_names(first in 0..40u64, last in 0..40u64, size in 0..30u64) {
            let range = ByteRange::parse(&format!("bytes={first}-{last}")).unwrap().within(size);
            let expected: Vec<u64> = (0..size).filter(|at| (first..=last).contains(at)).collect();
            prop_assert_eq!(range.into_iter().flatten().collect::<Vec<_>>(), expected);
        }
    }
}

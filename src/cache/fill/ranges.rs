//! A set of byte offsets.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each run's end by its start. Runs that touch are one.
#[derive(Debug, Default)]
pub struct RangeSet(BTreeMap<u64, u64>);

impl RangeSet {
    /// `range` must not overlap what is here.
    pub fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            let end = self.0.remove(&range.end).unwrap_or(range.end);
            let before = self.0.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
            self.0.insert(before.map_or(range.start, |(&start, _)| start), end);
        }
    }

    /// The first offset from `offset` on that is not in the set.
    pub fn end_of_run(&self, offset: u64) -> u64 {
        self.0.range(..=offset).next_back().map_or(offset, |(_, &end)| end.max(offset))
    }

    pub fn first(&self) -> Option<u64> {
        self.0.keys().next().copied()
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    /// Removes up to `length` offsets, from `offset` to the end of its run at most.
    pub fn take(&mut self, offset: u64, length: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..=offset).next_back().filter(|&(_, &end)| end > offset)?;
        let taken = offset..end.min(offset.saturating_add(length));
        self.0.remove(&start);
        self.insert(start..offset);
        self.insert(taken.end..end);
        Some(taken)
    }
}

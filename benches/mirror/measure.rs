//! What is measured, and what counts as good enough.

use std::collections::BTreeMap;

use crate::server::Contender;
use crate::support::MIB;

pub const GIB: f64 = (1024 * MIB) as f64;

/// One contender's readings from one round.
pub type Sample = BTreeMap<Measure, f64>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    /// Requests a second.
    Requests,
    /// Bytes a second.
    Throughput,
    /// Seconds until all the work is done.
    Time,
    /// Seconds until the last client has its first byte.
    FirstByte,
    /// The server's CPU seconds for each GiB served.
    Cpu,
    /// Bytes sent by the upstream, over the size of the content.
    Fetched,
    /// The size of the content, over what the link could have carried in that time.
    LinkUse,
    /// The peak `RssAnon` of the server, and of an export or import beside it, in bytes.
    Heap,
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Throughput => "throughput",
            Self::Time => "time",
            Self::FirstByte => "last first byte",
            Self::Cpu => "server CPU",
            Self::Fetched => "bytes fetched",
            Self::LinkUse => "link use",
            Self::Heap => "peak heap",
        }
    }

    pub fn format(self, value: f64) -> String {
        match self {
            Self::Requests => format!("{:.1}k/s", value / 1000.0),
            Self::Throughput => format!("{:.2} GiB/s", value / GIB),
            Self::Time | Self::FirstByte => format!("{value:.3} s"),
            Self::Cpu => format!("{value:.3} s/GiB"),
            Self::Fetched => format!("{value:.3}×"),
            Self::LinkUse => format!("{:.1}%", 100.0 * value),
            Self::Heap => format!("{:.1} MiB", value / MIB as f64),
        }
    }

    /// The median of the rounds, or the worst round for what must never pass a limit.
    pub fn summarise(self, mut values: Vec<f64>) -> Option<f64> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(match self {
            Self::FirstByte | Self::Fetched | Self::Heap => values[last],
            _ => f64::midpoint(values[last / 2], values[last.div_ceil(2)]),
        })
    }

    /// How many times as fast `ours` is as `theirs`.
    pub fn speedup(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::Requests | Self::Throughput => ours / theirs,
            _ => theirs / ours,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times as fast as a peer.
    AsFast(f64, Contender),
    /// It is enough to reach one of the two.
    AsFastAsEither([(f64, Contender); 2]),
    /// At most this many times what a peer spends.
    AsCostly(f64, Contender),
    AtMost(f64),
    AtLeast(f64),
    /// No target, but the speed is put beside a peer's.
    Beside(Contender),
}

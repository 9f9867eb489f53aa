//! Time that fits in an atomic, a SQL column and a file's modification time.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

/// Microseconds since the Unix epoch. Within one process, `now` never goes backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

static START: LazyLock<(Moment, Instant)> = LazyLock::new(|| (SystemTime::now().into(), Instant::now()));

impl Moment {
    pub const NEVER: Self = Self(0);
    /// For what is known to have happened, but not when.
    pub const LONG_AGO: Self = Self(1);

    pub fn now() -> Self {
        START.0.after(START.1.elapsed())
    }

    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }

    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub fn elapsed(self) -> Duration {
        Self::now().since(self)
    }

    pub fn from_micros(micros: i64) -> Self {
        Self(micros.try_into().unwrap_or(0))
    }

    pub fn micros(self) -> i64 {
        self.0.try_into().unwrap_or(i64::MAX)
    }
}

impl From<SystemTime> for Moment {
    fn from(time: SystemTime) -> Self {
        Self::NEVER.after(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Moment> for SystemTime {
    fn from(moment: Moment) -> Self {
        Self::UNIX_EPOCH + moment.since(Moment::NEVER)
    }
}

/// RFC 3339, in UTC.
impl serde::Serialize for Moment {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis((*self).into()))
    }
}

impl<'de> serde::Deserialize<'de> for Moment {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(input)?)
            .map(Self::from)
            .map_err(serde::de::Error::custom)
    }
}

/// The latest of the moments that it was given.
#[derive(Debug, Default)]
pub struct Latest(AtomicU64);

impl Latest {
    pub fn new(moment: Moment) -> Self {
        Self(AtomicU64::new(moment.0))
    }

    pub fn get(&self) -> Moment {
        Moment(self.0.load(Relaxed))
    }

    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    /// Returns the value before.
    pub fn advance(&self, moment: Moment) -> Moment {
        Moment(self.0.fetch_max(moment.0, Relaxed))
    }
}

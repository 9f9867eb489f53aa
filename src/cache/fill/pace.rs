//! How many connections a download should use, and how much each should ask for. It goes by what it
//! measures: more connections pay only while each of them is about as fast as one alone.

use std::time::{Duration, Instant};

const MIB: f64 = (1 << 20) as f64;
const FIRST_STEP: usize = 8;
const CONNECTION_LIMIT: usize = 16;
/// Above this, hashing and copying are the limit.
const FAST_ENOUGH: f64 = 400.0 * MIB;
/// Less than this is not worth another request.
const SMALLEST_PIECE: f64 = 0.5 * MIB;
const LARGEST_PIECE: f64 = 64.0 * MIB;

pub struct Pace {
    /// From a request to its first byte.
    latency: Duration,
    /// Bytes a second that one connection has been seen to carry.
    single_rate: f64,
    wanted: usize,
    /// Lowered when the upstream objects.
    allowed: usize,
    window: Window,
}

struct Window {
    began: Instant,
    received_before: u64,
    last_look: Instant,
    connection_seconds: f64,
    /// Of those, the ones spent waiting for the disk.
    held_up_seconds: f64,
}

impl Window {
    fn new(now: Instant, received: u64) -> Self {
        Self {
            began: now,
            received_before: received,
            last_look: now,
            connection_seconds: 0.0,
            held_up_seconds: 0.0,
        }
    }
}

impl Pace {
    pub fn new(now: Instant, latency: Duration) -> Self {
        Self { latency, single_rate: 0.0, wanted: 1, allowed: CONNECTION_LIMIT, window: Window::new(now, 0) }
    }

    pub fn connections(&self) -> usize {
        self.wanted.min(self.allowed)
    }

    /// Including those for readers who wait far ahead.
    pub fn most_connections(&self) -> usize {
        self.allowed
    }

    pub fn single_rate(&self) -> f64 {
        self.single_rate
    }

    /// The first request also paid for a connection, a token and a redirect.
    pub fn note_latency(&mut self, latency: Duration) {
        self.latency = self.latency.min(latency);
    }

    pub fn note_wait_for_disk(&mut self, wait: Duration) {
        self.window.held_up_seconds += wait.as_secs_f64();
    }

    /// Forgets what was measured while something else set the pace.
    pub fn start_over(&mut self, now: Instant, received: u64) {
        (self.wanted, self.window) = (1, Window::new(now, received));
    }

    /// A range has failed, while `others` still run.
    pub fn back_off(&mut self, others: usize) {
        self.allowed = (self.allowed - 1).min(others).max(1);
    }

    /// `active` connections have run since the last call.
    pub fn observe(&mut self, now: Instant, received: u64, remaining: u64, active: usize) {
        let window = &mut self.window;
        window.connection_seconds += (now - window.last_look).as_secs_f64() * active as f64;
        window.last_look = now;
        let length = if self.wanted == 1 { 0.03 } else { (4.0 * self.latency.as_secs_f64()).max(0.3) };
        let (seconds, bytes) =
            ((now - window.began).as_secs_f64(), (received - window.received_before) as f64);
        if seconds < length || bytes == 0.0 {
            return;
        }
        let (total, each) = (bytes / seconds, bytes / window.connection_seconds.max(seconds));
        let could_take_more = total < FAST_ENOUGH && window.held_up_seconds < window.connection_seconds / 4.0;
        self.window = Window::new(now, received);
        if self.wanted == 1 {
            self.single_rate = each;
            let is_long =
                remaining as f64 > (2.0 * MIB).max(each * (2.0 * self.latency.as_secs_f64() + 0.05));
            self.wanted = if is_long && could_take_more { FIRST_STEP } else { 1 };
            return;
        }
        self.single_rate = self.single_rate.max(each);
        if each > 0.7 * self.single_rate && could_take_more {
            self.wanted = (2 * self.wanted).min(CONNECTION_LIMIT);
        } else if total < 1.2 * self.single_rate {
            // One fills the link. A second hides the pauses between requests.
            self.wanted = 2;
        }
    }

    /// What one connection carries while another waits for its first byte.
    pub fn head_start(&self) -> u64 {
        (self.single_rate * self.latency.as_secs_f64().max(0.02)).clamp(SMALLEST_PIECE, LARGEST_PIECE) as u64
    }

    /// Long enough that the pauses between requests cost little, and shorter towards the end, so that all
    /// connections finish together.
    pub fn piece(&self, unclaimed: u64) -> u64 {
        let longest = (6 * self.head_start()).min(LARGEST_PIECE as u64);
        (unclaimed / self.connections() as u64).clamp(self.head_start() / 2, longest)
    }

    /// How much longer a connection must need before another is worth starting on its bytes.
    pub fn patience(&self) -> Duration {
        4 * self.latency + Duration::from_millis(200)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The connections in use after five seconds on a link with these limits, in MiB/s.
    fn settles_at(per_connection: f64, in_all: f64, size_mib: u64) -> usize {
        let (start, step) = (Instant::now(), Duration::from_millis(10));
        let (mut pace, mut received) = (Pace::new(start, Duration::from_millis(50)), 0);
        for tick in 1..=500 {
            let active = pace.connections();
            received += ((per_connection * active as f64).min(in_all) * MIB * step.as_secs_f64()) as u64;
            pace.observe(start + step * tick, received, (size_mib << 20).saturating_sub(received), active);
        }
        pace.connections()
    }

    #[test]
    fn connections_are_added_only_while_they_pay() {
        assert_eq!(settles_at(5.0, 1000.0, 10_000), 16);
        assert_eq!(settles_at(25.0, 125.0, 10_000), 8);
        assert_eq!(settles_at(100.0, 100.0, 10_000), 2);
        assert_eq!(settles_at(900.0, 900.0, 10_000), 1);
        assert_eq!(settles_at(25.0, 125.0, 3), 1);
    }
}

//! Who wants a fill, which decides how fast it runs and whether it goes on.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::cache::Job;

pub struct Demand(Mutex<State>);

enum State {
    /// A client has asked, and so it runs to its end at full speed.
    Live,
    Background(Vec<Arc<Job>>),
    Abandoned,
}

pub enum Urgency {
    Live,
    Background(Arc<Job>),
    Abandoned,
}

impl Demand {
    pub fn new(job: Option<&Arc<Job>>) -> Self {
        Self(job.map_or(State::Live, |job| State::Background(vec![Arc::clone(job)])).into())
    }

    /// Adds a job, or with `None` a client. False if it is too late for that.
    pub fn add(&self, job: Option<&Arc<Job>>) -> bool {
        let mut state = self.0.lock();
        match (&mut *state, job) {
            (State::Abandoned, _) => return false,
            (State::Background(jobs), Some(job)) => jobs.push(Arc::clone(job)),
            _ => *state = State::Live,
        }
        true
    }

    /// In the background, it runs at the pace of the job that allows the most.
    pub fn urgency(&self) -> Urgency {
        let mut state = self.0.lock();
        let State::Background(jobs) = &mut *state else {
            return if matches!(*state, State::Live) { Urgency::Live } else { Urgency::Abandoned };
        };
        jobs.retain(|job| !job.stop.is_cancelled());
        let fastest = jobs.iter().max_by_key(|job| job.bandwidth.map_or(u64::MAX, u64::from)).cloned();
        fastest.map(Urgency::Background).unwrap_or_else(|| {
            *state = State::Abandoned;
            Urgency::Abandoned
        })
    }
}

//! Which connection fetches which bytes. Every byte is free, claimed by one connection, or received.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::ranges::RangeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimId(u32);

struct Claim {
    rest: Range<u64>,
    /// When its first bytes came, and where.
    began: Option<(Instant, u64)>,
}

pub struct Plan {
    free: RangeSet,
    claims: BTreeMap<ClaimId, Claim>,
    next_id: u32,
    pub received: u64,
}

impl Plan {
    pub fn new(size: u64) -> Self {
        let mut free = RangeSet::default();
        free.insert(0..size);
        Self { free, claims: BTreeMap::new(), next_id: 0, received: 0 }
    }

    pub fn unclaimed(&self) -> u64 {
        self.free.total()
    }

    /// Claims the first free bytes.
    pub fn claim(&mut self, length: u64) -> Option<(ClaimId, Range<u64>)> {
        self.claim_at(self.free.first()?, length)
    }

    pub fn claim_at(&mut self, offset: u64, length: u64) -> Option<(ClaimId, Range<u64>)> {
        let (id, rest) = (ClaimId(self.next_id), self.free.take(offset, length)?);
        self.next_id = self.next_id.wrapping_add(1);
        self.claims.insert(id, Claim { rest: rest.clone(), began: None });
        Some((id, rest))
    }

    /// Of `count` bytes that have arrived for a claim, how many are still its own to write.
    pub fn receive(&mut self, id: ClaimId, count: usize) -> usize {
        let Some(claim) = self.claims.get_mut(&id) else { return 0 };
        let count = (claim.rest.end - claim.rest.start).min(count as u64);
        claim.began.get_or_insert_with(|| (Instant::now(), claim.rest.start));
        claim.rest.start += count;
        self.received += count;
        count as usize
    }

    /// Lets a claim run on into the free bytes after it, if there are any.
    pub fn extend(&mut self, id: ClaimId) -> bool {
        let Some(claim) = self.claims.get_mut(&id) else { return false };
        self.free.take(claim.rest.end, u64::MAX).map(|more| claim.rest.end = more.end).is_some()
    }

    /// Whether the bytes after a claim belong to one that has yet to deliver.
    pub fn is_followed_by_promise(&self, id: ClaimId) -> bool {
        let end = self.claims.get(&id).map(|claim| claim.rest.end);
        self.claims.iter().any(|(&other, it)| other != id && it.began.is_none() && Some(it.rest.start) == end)
    }

    /// Frees all but the next `length` bytes of a claim.
    pub fn shorten(&mut self, id: ClaimId, length: u64) {
        if let Some(claim) = self.claims.get_mut(&id) {
            let end = claim.rest.end.min(claim.rest.start.saturating_add(length));
            self.free.insert(end..claim.rest.end);
            claim.rest.end = end;
        }
    }

    pub fn release(&mut self, id: ClaimId) {
        self.shorten(id, 0);
        self.claims.remove(&id);
    }

    /// Frees the bytes from `offset` on, if their claim has more than `distance` to go before them.
    pub fn free_from(&mut self, offset: u64, distance: u64) {
        let holder = self.claims.iter().find(|(_, claim)| claim.rest.contains(&offset));
        if let Some((&id, before)) = holder.map(|(id, claim)| (id, offset - claim.rest.start))
            && before > distance
        {
            self.shorten(id, before);
        }
    }

    /// Frees part of the claim that will end last, if that is more than `patience` away. The slower it is
    /// beside a connection that does `usual_rate`, the less it keeps.
    pub fn relieve_straggler(&mut self, patience: Duration, usual_rate: f64) {
        let outlooks = self.claims.iter().filter_map(|(&id, claim)| {
            let (since, from) = claim.began.filter(|(since, _)| since.elapsed() > patience / 2)?;
            let rate = (claim.rest.start - from) as f64 / since.elapsed().as_secs_f64();
            Some((id, rate, (claim.rest.end - claim.rest.start) as f64))
        });
        let seconds_left = |&(_, rate, rest): &(ClaimId, f64, f64)| rest / rate.max(1.0);
        let last = outlooks.max_by(|a, b| seconds_left(a).total_cmp(&seconds_left(b)));
        if let Some((id, rate, rest)) = last.filter(|last| seconds_left(last) > patience.as_secs_f64()) {
            let share = rate / (rate + usual_rate);
            self.shorten(id, if share < 0.1 { 0 } else { (rest * share.max(0.5)) as u64 });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_byte_is_received_exactly_once(steps in prop::collection::vec((0..7u8, 0..8usize, 1..100u64), 0..80)) {
            const SIZE: u64 = 100;
            let (mut plan, mut open, mut counts) = (Plan::new(SIZE), Vec::new(), [0; SIZE as usize]);
            let mut deliver = |plan: &mut Plan, (id, at): &mut (ClaimId, u64), amount: u64| {
                let count = plan.receive(*id, amount as usize);
                counts[*at as usize..][..count].iter_mut().for_each(|times| *times += 1);
                *at += count as u64;
            };
            for (action, which, amount) in steps {
                let which = which % open.len().max(1);
                match (action, open.get_mut(which)) {
                    (0, _) => open.extend(plan.claim(amount).map(|(id, range)| (id, range.start))),
                    (1, _) => {
                        plan.free_from(amount, 3);
                        open.extend(plan.claim_at(amount, 9).map(|(id, range)| (id, range.start)));
                    }
                    (2 | 3, Some(claim)) => deliver(&mut plan, claim, amount / 4),
                    (4, Some(claim)) => plan.shorten(claim.0, amount / 4),
                    (5, Some(claim)) => drop(plan.extend(claim.0)),
                    (_, Some(_)) => plan.release(open.remove(which).0),
                    (_, None) => {}
                }
            }
            open.into_iter().for_each(|(id, _)| plan.release(id));
            while let Some((id, range)) = plan.claim(u64::MAX) {
                deliver(&mut plan, &mut (id, range.start), SIZE);
            }
            prop_assert_eq!((counts, plan.received), ([1; SIZE as usize], SIZE));
        }
    }
}

//! Short spells of trouble at the upstream, one after another.

use std::time::Duration;

use fastrand::Rng;

use crate::World;
use crate::support::{Fault, Kind, Link, MIB, On, Registry, Service};

/// Returns how many replies were spoiled, and leaves the upstream healthy.
pub async fn run(world: &World, mut rng: Rng) -> usize {
    let upstream = &world.upstream;
    let mut spoiled = 0;
    while !world.is_over() {
        change_conditions(upstream, &mut rng);
        let (on, fault) = choose_fault(&mut rng);
        let injected = upstream.inject(on.times(rng.usize(1..8)), fault);
        // A few spells outlast the proxy's timeouts.
        let spell = if rng.u8(..25) == 0 { 2500 } else { rng.u64(20..300) };
        tokio::time::sleep(Duration::from_millis(spell)).await;

        spoiled += injected.strikes();
        upstream.heal();
        upstream.restart();
        upstream.reset_counts();
    }
    upstream.set(|it| it.link = Link::default());
    spoiled
}

fn change_conditions(upstream: &Registry, rng: &mut Rng) {
    // A slow connection brings parallel ranges into play.
    let link = Link { connection_rate: rng.bool().then_some(10 * MIB), ..Link::default() };
    upstream.set(|it| (it.link, it.ignore_ranges) = (link, rng.u8(..10) == 0));
    match rng.u8(..30) {
        0 => upstream.stop(),
        1..4 => upstream.expire_tokens(),
        4..7 => upstream.expire_signed_urls(),
        _ => {}
    }
}

fn choose_fault(rng: &mut Rng) -> (On, Fault) {
    let blob = || On::get(Kind::Blob).at(Service::Cdn);
    // Spread evenly over the orders of magnitude, as the blobs' sizes are.
    let offset = 2f64.powf(rng.f64() * 23.0) as usize;
    let faults = [
        (blob(), Fault::CutAt(offset)),
        (blob(), Fault::FlipAt(offset)),
        (blob(), Fault::HoldAt(offset)),
        (blob(), Fault::Short(1)),
        (blob(), Fault::Long(1)),
        (blob(), Fault::WebPage),
        (blob(), Fault::NoLength),
        (Kind::Manifest.into(), Fault::Silence),
        (Service::Token.into(), Fault::Status(500)),
        (On::any(), Fault::HangUp),
        (On::any(), Fault::Status(429)),
        (On::any(), Fault::Status(503)),
    ];
    rng.choice(faults).unwrap()
}

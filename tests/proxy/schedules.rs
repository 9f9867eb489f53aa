//! Any schedule of cuts and readers on one fill gives every reader its exact bytes.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::*;

/// Positions are in thousandths of the blob, so that they stay valid as its size shrinks.
const WHOLE: usize = 1000;

#[derive(Clone, Debug)]
struct Schedule {
    size: usize,
    ranges_work: bool,
    length_is_known: bool,
    /// In order of position.
    events: Vec<(usize, Event)>,
}

/// What happens when the download reaches a position.
#[derive(Clone, Debug)]
enum Event {
    Cut,
    Expiry,
    Reader(Reader),
}

#[derive(Clone, Debug)]
enum Reader {
    Whole,
    From(usize),
    Between(usize, usize),
    Leaves,
}

fn schedules() -> impl Strategy<Value = Schedule> {
    let reader = prop_oneof![
        Just(Reader::Whole),
        Just(Reader::Leaves),
        (0..WHOLE).prop_map(Reader::From),
        (0..WHOLE, 0..WHOLE).prop_map(|(a, b)| Reader::Between(a.min(b), a.max(b))),
    ];
    let event =
        prop_oneof![2 => Just(Event::Cut), 1 => Just(Event::Expiry), 4 => reader.prop_map(Event::Reader)];
    let size = prop_oneof![WHOLE..100 * KIB, WHOLE..3 * MIB];
    let mostly = || prop::bool::weighted(0.8);
    (size, mostly(), mostly(), vec((1..WHOLE, event), 0..10)).prop_map(
        |(size, ranges_work, length_is_known, mut events)| {
            events.sort_by_key(|(position, _)| *position);
            events.dedup_by_key(|(position, _)| *position);
            Schedule { size, ranges_work, length_is_known, events }
        },
    )
}

async fn read(client: Client, blob: Content, reader: Reader) {
    let offset = |position| position * blob.size() / WHOLE;
    let (range, part) = match reader {
        Reader::Whole => return client.blob(APP, &blob).await.assert_is(&blob),
        Reader::Leaves => return drop(client.open_blob(APP, &blob).await),
        Reader::From(start) => (format!("{}-", offset(start)), offset(start)..blob.size()),
        Reader::Between(start, end) => {
            (format!("{}-{}", offset(start), offset(end)), offset(start)..offset(end) + 1)
        }
    };
    let answer = client.range(&range).blob(APP, &blob).await;
    assert!(
        answer.status == 206 && answer.ended_cleanly && answer.body == blob.bytes[part],
        "{range}: {answer:?}"
    );
}

async fn play(upstream: &Registry, proxy: &Proxy, blob: Content, schedule: Schedule) {
    upstream.heal();
    upstream.push_blob(APP, &blob);
    upstream.set(|it| it.ignore_ranges = !schedule.ranges_work);
    if !schedule.length_is_known {
        upstream.inject(&blob, Fault::NoLength);
    }
    let prepare = |(position, event)| {
        let offset = position * blob.size() / WHOLE;
        if matches!(event, Event::Cut) {
            upstream.inject(On::get(&blob).times(1), Fault::CutAt(offset));
        }
        (offset, upstream.inject(&blob, Fault::HoldAt(offset)), event)
    };
    let steps: Vec<_> = schedule.events.into_iter().map(prepare).collect();

    let mut readers = tokio::task::JoinSet::new();
    readers.spawn(read(proxy.client.clone(), blob.clone(), Reader::Whole));
    for (offset, hold, event) in steps {
        eventually("the download gets there", async || upstream.sent(&blob) >= offset).await;
        match event {
            Event::Cut => {}
            Event::Expiry => {
                upstream.expire_tokens();
                upstream.expire_signed_urls();
            }
            Event::Reader(reader) => drop(readers.spawn(read(proxy.client.clone(), blob.clone(), reader))),
        }
        // A round trip gives a new reader time to join.
        proxy.client.get("/healthz").await;
        hold.lift();
    }

    within(PATIENCE, readers.join_all()).await;
    assert!(std::fs::read(proxy.file_of(&blob)).unwrap() == blob.bytes);
}

#[test]
fn every_reader_gets_its_exact_bytes() {
    let (upstream, proxy) = start();
    upstream.set(|it| (it.auth, it.cdn) = (Auth::Bearer, true));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let fixed =
        Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let seed = Cell::new(0);

    let outcome =
        TestRunner::new(Config { max_shrink_time: 20_000, ..fixed }).run(&schedules(), |schedule| {
            let blob = Content::layer(seed.replace(seed.get() + 1), schedule.size);
            runtime.block_on(play(&upstream, &proxy, blob, schedule));
            Ok(())
        });

    outcome.unwrap();
}

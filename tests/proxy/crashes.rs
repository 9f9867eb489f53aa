//! `kill -9`, and two processes on one directory.

use std::fs;

use crate::rig::*;
use crate::support::image::digest_like;

const ROUNDS: u64 = 200;
/// The rounds are shared among this many servers, each with a directory of its own, to save time.
const SERVERS: u64 = 4;

#[test]
fn kill_9_at_random_moments_loses_no_finished_image_and_leaves_no_wrong_byte() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let finished: usize = std::thread::scope(|scope| {
        let spawn = |seed| scope.spawn(move || runtime().block_on(crash_repeatedly(seed)));
        (0..SERVERS).map(spawn).collect::<Vec<_>>().into_iter().map(|server| server.join().unwrap()).sum()
    });

    let tried = 2 * ROUNDS as usize;
    assert!(
        (1..tried).contains(&finished),
        "{finished} of {tried} pulls finished, so the kills were ill-timed"
    );
}

/// Returns how many pulls finished before their kill.
async fn crash_repeatedly(seed: u64) -> usize {
    let (upstream, mut proxy) = start();
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut held, mut finished) = (Vec::new(), 0);
    // It follows the time that a round's pulls take, so that kills fall all over them on any machine.
    let mut window = Duration::from_millis(50);

    for round in 0..ROUNDS / SERVERS {
        let images = ["a", "b"].map(|name| {
            let tag = format!("{name}{seed}-{round}");
            (publish(&upstream, &tag, &[random.usize(1..400 * KIB), random.usize(1..50 * KIB)]), tag)
        });
        let client = proxy.client.clone();
        let (outcomes, ()) =
            tokio::join!(join_all(images.iter().map(|(_, tag)| client.pull(APP, tag))), async {
                tokio::time::sleep(window.mul_f64(random.f64())).await;
                proxy.kill();
            });
        window = window.mul_f64(if outcomes.iter().all(Result::is_ok) { 0.7 } else { 1.1 });

        proxy.restart();
        let usage_is_true =
            async || proxy.metric("layerhaul_disk_bytes").await == stored_bytes(&proxy) as f64;
        eventually("the reported usage is the directory's", usage_is_true).await;
        for ((image, tag), _) in images.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()) {
            proxy.client.pull(APP, tag).await.unwrap();
            assert!(image.blobs.iter().all(|blob| upstream.sent(blob) == blob.size()), "{tag} was lost");
            finished += 1;
        }
        for (image, tag) in images {
            pull(&proxy, &tag, &image).await;
            held.push((image, tag));
        }
    }

    proxy.kill();
    for (path, _) in proxy.stored_files() {
        assert!(
            digest_like("sha256", &fs::read(&path).unwrap())
                .ends_with(path.file_name().unwrap().to_str().unwrap())
        );
    }
    upstream.stop();
    proxy.restart();
    for (image, tag) in &held {
        pull(&proxy, tag, image).await;
    }
    finished
}

#[tokio::test]
async fn a_second_process_on_the_same_directory_is_refused() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, MIB);
    let hold = upstream.inject(&blob, Fault::HoldAt(MIB / 2));
    let download = Download::begin(&proxy.client, &blob, 1).await;

    let (code, _, errors) = outcome(&mut proxy.command());

    assert_eq!(code, 1);
    assert_contains(&errors, proxy.data_dir().to_str().unwrap());
    hold.lift();
    download.finish().await.assert_is(&blob);
    assert!(proxy.file_of(&blob).exists(), "the intruder disturbed the fill");
}

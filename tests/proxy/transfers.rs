//! Transfers that break, and upstreams that send the wrong bytes.

use crate::rig::*;

const SIZE: usize = MIB;
const CUT: usize = SIZE * 2 / 5;

/// Cuts a transfer at 40%, just after `meanwhile`, and returns what the one response made of it.
async fn cut_after(meanwhile: impl FnOnce(&Registry, &Content)) -> (Registry, Proxy, Content, Answer) {
    let (upstream, proxy) = start();
    upstream.set(|it| (it.auth, it.cdn) = (Auth::Bearer, true));
    let blob = publish_blob(&upstream, SIZE);
    let hold = upstream.inject(&blob, Fault::HoldAt(CUT));
    let cut = upstream.inject(On::get(&blob).times(1), Fault::CutAt(CUT));
    let download = Download::begin(&proxy.client, &blob, CUT / 2).await;

    meanwhile(&upstream, &blob);
    hold.lift();

    let answer = download.finish().await;
    assert_eq!(cut.strikes(), 1);
    (upstream, proxy, blob, answer)
}

async fn a_cut_is_mended_from_its_offset(meanwhile: fn(&Registry)) {
    let (upstream, _proxy, blob, answer) = cut_after(|upstream, _| meanwhile(upstream)).await;

    answer.assert_is(&blob);
    assert!(upstream.sent(&blob) < SIZE + CUT, "it started again from the beginning");
}

cases!(a_cut_is_mended_from_its_offset {
    by_itself: |_| {};
    when_the_token_and_the_signed_url_have_expired: |it| { it.expire_tokens(); it.expire_signed_urls() };
    when_the_first_resume_fails: |it| drop(it.inject(On::any().times(1), Fault::Status(503)));
    when_the_upstream_restarts: |it| { it.stop(); it.restart() };
});

#[tokio::test]
async fn a_resume_answered_with_200_is_mended() {
    let (_upstream, _proxy, blob, answer) = cut_after(|it, _| it.set(|it| it.ignore_ranges = true)).await;

    answer.assert_is(&blob);
}

/// A resume is answered with the bytes from `shift` further on. If `honest`, `Content-Range` says so.
async fn a_resume_at_the_wrong_offset_yields_no_wrong_bytes(shift: isize, honest: bool) {
    let (upstream, proxy, blob, answer) = cut_after(|upstream, blob| {
        let bytes = blob.bytes.clone();
        let misplace = move |_: &Seen, reply: &mut Reply| {
            let start = reply.span().start.saturating_add_signed(shift);
            match (reply.status, honest) {
                (206, true) => *reply = Reply::new(200, bytes.clone()).part(start..SIZE),
                (206, false) => reply.body = bytes.slice(start..start + reply.body.len()),
                _ => {}
            }
        };
        upstream.inject(blob, Fault::script(misplace));
    })
    .await;

    if honest {
        assert!(blob.bytes.starts_with(&answer.body), "{answer:?}");
    }
    assert!(!answer.ended_cleanly || answer.body == blob.bytes, "{answer:?}");
    upstream.heal();
    proxy.client.blob(APP, &blob).await.assert_is(&blob);
}

cases!(a_resume_at_the_wrong_offset_yields_no_wrong_bytes {
    too_early: -1000, true;
    too_late: 1000, true;
    under_a_false_header: -1000, false;
});

#[tokio::test]
async fn any_number_of_cuts_is_mended_while_each_try_makes_progress() {
    let (upstream, proxy) = start();
    let blob = publish_blob(&upstream, SIZE);
    for offset in (1..16).map(|step| step * SIZE / 16) {
        upstream.inject(On::get(&blob).times(1), Fault::CutAt(offset));
    }

    within(PATIENCE, proxy.client.blob(APP, &blob)).await.assert_is(&blob);

    assert!(upstream.count(On::get(&blob)) >= 16);
}

#[tokio::test]
async fn a_stalled_transfer_is_resumed() {
    let (upstream, proxy) = start_with(json!({"timeouts": {"upstreamStall": "300ms"}}));
    let blob = publish_blob(&upstream, SIZE);
    upstream.inject(On::get(&blob).times(1), Fault::HoldAt(CUT));

    within(seconds(5), proxy.client.blob(APP, &blob)).await.assert_is(&blob);
}

#[tokio::test]
async fn a_slow_transfer_that_makes_progress_is_not_timed_out() {
    let timeouts = json!({"upstreamStall": "700ms", "upstreamAnswer": "700ms", "clientIdle": "700ms"});
    let (upstream, proxy) = start_with(json!({"timeouts": timeouts}));
    upstream.set(|it| it.link.total_rate = Some(100 * KIB));
    let blob = publish_blob(&upstream, 200 * KIB);

    proxy.client.blob(APP, &blob).await.assert_is(&blob);

    assert_eq!(upstream.count(On::get(&blob)), 1);
}

async fn a_bad_blob_never_ends_cleanly_and_is_not_cached(faults: &[Fault]) {
    let (upstream, proxy) = start_with(json!({"cache": {"maxSize": "16MiB"}}));
    for (size, range) in [(KIB, None), (SIZE, None), (SIZE + 1, Some("500-"))] {
        let blob = publish_blob(&upstream, size);
        faults.iter().for_each(|fault| drop(upstream.inject(&blob, fault.clone())));
        let client = range.map_or_else(|| proxy.client.clone(), |range| proxy.client.range(range));

        for answer in within(PATIENCE, join_all((0..3).map(|_| client.blob(APP, &blob)))).await {
            assert!(
                answer.status >= 500 || !answer.ended_cleanly || answer.status == 416,
                "{size}: {answer:?}"
            );
        }
        fills_end(&proxy).await;
        assert!(!proxy.file_of(&blob).exists());

        upstream.heal();
        proxy.client.blob(APP, &blob).await.assert_is(&blob);
    }
}

cases!(a_bad_blob_never_ends_cleanly_and_is_not_cached {
    with_a_flipped_byte: &[Fault::FlipAt(700)];
    with_a_flipped_byte_and_no_length: &[Fault::FlipAt(700), Fault::NoLength];
    when_short: &[Fault::Short(1)];
    when_short_and_without_a_length: &[Fault::Short(1), Fault::NoLength];
    when_empty: &[Fault::Short(usize::MAX)];
    when_long: &[Fault::Long(1)];
    when_long_and_without_a_length: &[Fault::Long(1), Fault::NoLength];
    when_it_is_a_web_page: &[Fault::WebPage];
    when_always_cut: &[Fault::CutAt(700)];
});

#[tokio::test]
async fn an_endless_layer_is_cut_off_at_the_size_that_its_manifest_gives() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[SIZE]);
    let layer = &image.layers()[0];
    // Slow enough that a proxy that never stops cannot fill the disk within the test's patience.
    upstream.set(|it| it.link.total_rate = Some(8 * MIB));
    upstream.inject(layer, Fault::Endless);
    proxy.client.manifest(APP, "v1").await;

    let answer = within(seconds(5), proxy.client.blob(APP, layer)).await;

    assert!(!answer.is_whole() || answer.body == layer.bytes, "{answer:?}");
}

async fn a_bad_manifest_is_refused_and_not_cached(fault: Fault, by_tag: bool) {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    let reference = if by_tag { "v1" } else { image.digest() };
    upstream.inject(Kind::Manifest, fault);

    let answer = proxy.client.manifest(APP, reference).await;

    assert_eq!(answer.status, 502, "{answer:?}");
    assert_eq!(proxy.stored_files(), []);
    upstream.heal();
    pull(&proxy, reference, &image).await;
}

cases!(a_bad_manifest_is_refused_and_not_cached {
    flipped: Fault::FlipAt(200), false;
    short: Fault::Short(1), false;
    long: Fault::Long(1), false;
    a_web_page: Fault::WebPage, false;
    a_web_page_for_a_tag: Fault::WebPage, true;
    other_json_for_a_tag: Fault::script(|_, reply| *reply = Reply::json(&json!({"status": "ok"}))), true;
    short_for_a_tag: Fault::Short(9), true;
    cut_for_a_tag: Fault::CutAt(200), true;
});

#[tokio::test]
async fn a_web_page_does_not_replace_a_cached_tag() {
    let (upstream, proxy) = start();
    let image = publish(&upstream, "v1", &[KIB]);
    pull(&proxy, "v1", &image).await;

    upstream.inject(On::any(), Fault::WebPage);

    pull(&proxy, "v1", &image).await;
}

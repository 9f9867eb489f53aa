//! What goes into a bundle, and how it is written.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::site::*;

#[tokio::test]
async fn a_bundle_has_full_names_original_digests_and_every_platform() {
    let (gap, index) = (Gap::new(), two_platforms(1));
    gap.upstream.push(APP, "v1", &index);

    let bundle = gap.export("team/app:v1");

    assert!(index.contents().iter().all(|content| bundle.has(content)));
    assert_eq!(bundle.json("oci-layout"), json!({"imageLayoutVersion": "1.0.0"}));
    let entry = &bundle.json("index.json")["manifests"][0];
    assert_eq!(entry["digest"], index.digest());
    assert_eq!(entry["annotations"]["org.opencontainers.image.ref.name"], V1);
    assert_eq!(entry["annotations"]["dev.layerhaul.platforms"], "all");
    assert_contains(&succeed(gap.within("import site.tar")), "linux/amd64, linux/arm64");
    for architecture in ["amd64", "arm64"] {
        let node = gap.inside.client.ns(ORIGIN).architecture(architecture);
        assert_eq!(node.pull(APP, "v1").await.unwrap(), index.digest());
    }
}

async fn narrowing_keeps_the_index_whole(option: &str) {
    let (mut gap, index) = (Gap::new(), two_platforms(1));
    gap.outside.write_config(&config(&gap.upstream, json!({"runtimeClasses": {"arm": "linux/arm64"}})));
    gap.outside.restart();
    gap.upstream.push(APP, "v1", &index);

    let bundle = gap.export(&format!("{V1} {option}"));

    let unwanted = &index.children[0].layers()[1];
    assert!(bundle.has(&index.manifest) && !bundle.has(unwanted));
    assert_eq!(gap.upstream.sent(unwanted), 0);
    let entry = &bundle.json("index.json")["manifests"][0];
    assert_eq!(entry["annotations"]["dev.layerhaul.platforms"], "linux/arm64");
    succeed(gap.within("import site.tar"));
    assert_eq!(gap.inside.client.architecture("arm64").pull(APP, "v1").await.unwrap(), index.digest());
}

cases!(narrowing_keeps_the_index_whole {
    by_platform: "--platform linux/arm64";
    by_runtime_class: "--runtime-class arm";
});

#[tokio::test]
async fn a_platform_takes_its_own_attestation_along() {
    let gap = Gap::new();
    let platforms = ["linux/amd64", "linux/arm64", "unknown/unknown", "unknown/unknown"];
    let parts = [1, 2, 3, 4].map(|seed| Image::new(seed, &[KIB]));
    let index = Image::index(platforms.into_iter().zip(parts.clone())).edit(|index| {
        for place in [0, 1] {
            let about = json!({"vnd.docker.reference.digest": parts[place].digest()});
            index["manifests"][place + 2]["annotations"] = about;
        }
    });
    gap.upstream.push(APP, "v1", &index);

    let bundle = gap.export(&format!("{V1} --platform linux/arm64"));

    assert_eq!(parts.each_ref().map(|it| bundle.has(&it.layers()[0])), [false, true, false, true]);
}

async fn attachments_travel_with_their_image(has_referrers_api: bool) {
    let (gap, index) = (Gap::new(), two_platforms(1));
    let sbom = Image::artifact(2, "application/spdx+json").about(&index.children[1]);
    let signature_of_sbom = Image::artifact(3, "application/vnd.demo.signature").about(&sbom);
    let tagged = [(".sig", Image::new(4, &[100])), (".att", Image::new(5, &[100]))];
    gap.upstream.set(|it| it.referrers_api = has_referrers_api);
    gap.upstream.push(APP, "v1", &index);
    tagged.iter().for_each(|(suffix, it)| gap.upstream.push(APP, &attachment_tag(&index, suffix), it));
    let attached = [(&index.children[1], &sbom), (&sbom, &signature_of_sbom)];
    for (subject, referrer) in attached {
        gap.upstream.push_untagged(APP, referrer);
        if !has_referrers_api {
            let list = Image::index([]).edit(|it| it["manifests"] = json!([referrer.manifest.descriptor()]));
            gap.upstream.push(APP, &attachment_tag(subject, ""), &list);
        }
    }

    assert_eq!(gap.carry(V1).lines().count(), 1, "attachments are not listed as images");

    for (subject, referrer) in attached {
        assert_eq!(referrers(&gap.inside.client, APP, subject).await, [referrer.digest()]);
        pull(&gap.inside, referrer.digest(), referrer).await;
    }
    for (suffix, image) in &tagged {
        pull(&gap.inside, &attachment_tag(&index, suffix), image).await;
    }
    succeed(gap.within(&format!("export {V1} -o again.tar")));
    assert!(gap.read("again.tar") == gap.read("site.tar"), "the inside exports what it was given");
    let bare = gap.export(&format!("{V1} --no-referrers"));
    assert_eq!(bare.json("index.json")["manifests"].as_array().unwrap().len(), 1);
    succeed(gap.within(&format!("rm {V1}")));
    assert_eq!(gap.inside.stored_files(), []);
}

cases!(attachments_travel_with_their_image {
    from_the_referrers_api: true;
    from_the_fallback_tag: false;
});

#[tokio::test]
async fn signatures_that_cannot_be_looked_for_fail_the_export() {
    let gap = Gap::new();
    publish(&gap.upstream, "v1", &[KIB]);
    gap.upstream.inject(Kind::Referrers, Fault::Status(500));

    assert_fails(gap.out(&format!("export {V1} -o site.tar")), "--no-referrers");

    gap.export(&format!("{V1} --no-referrers"));
}

#[tokio::test]
async fn artifacts_digests_and_sha512_cross_too() {
    let gap = Gap::new();
    let (chart, pinned) =
        (Image::artifact(1, "application/vnd.demo.chart"), Image::new(2, &[KIB, 0]).sha512());
    gap.upstream.push("charts/web", "0.1.0", &chart);
    gap.upstream.push_untagged(APP, &pinned);
    gap.write(
        "list.txt",
        format!("\u{feff}# all\r\ncharts/web:0.1.0\r\n\r\n{APP}@{} # fixed", pinned.digest()),
    );

    gap.carry("-f list.txt");

    assert_eq!(gap.inside.client.pull("charts/web", "0.1.0").await.unwrap(), chart.digest());
    pull(&gap.inside, pinned.digest(), &pinned).await;
}

async fn a_delta_leaves_out_what_is_there(base: &str) {
    let gap = Gap::new();
    let [shared, own] = [1, 2].map(|seed| Content::layer(seed, 50 * KIB));
    let second = Image::of_layers(2, [shared.clone(), own.clone()]);
    gap.upstream.push(APP, "v1", &Image::of_layers(1, [shared.clone()]));
    gap.upstream.push(APP, "v2", &second);
    for output in ["base.tar", "base", "empty-delta.tar --since base.tar"] {
        succeed(gap.out(&format!("export {V1} -o {output}")));
    }
    gap.write("other.tar", Archive::layout(&[(V1, &Image::of_layers(1, [shared.clone()]))]).tar());
    succeed(gap.out(&format!("export {V2} --since base.tar -o early.tar")));
    assert_fails(gap.within("import early.tar"), "import its base first");
    assert_eq!(held(&gap.inside).await, [""; 0]);
    succeed(gap.within("import base"));
    gap.write("held.txt", succeed(gap.within("ls --inventory")));

    let delta = gap.export(&format!("{V2} --since {base}"));

    assert!(delta.has(&own) && !delta.has(&shared));
    succeed(gap.within("import site.tar"));
    pull(&gap.inside, "v2", &second).await;
}

cases!(a_delta_leaves_out_what_is_there {
    by_a_bundle: "base.tar";
    by_a_directory: "base";
    by_an_earlier_delta: "empty-delta.tar";
    by_another_tools_layout: "other.tar";
    by_an_inventory: "held.txt";
});

#[tokio::test]
async fn an_inventory_is_read_as_people_save_it() {
    let gap = Gap::new();
    let image = publish(&gap.upstream, "v1", &[KIB, KIB]);
    let [first, second] = [0, 1].map(|place| &image.layers()[place].digest);
    let wide = format!("\u{feff}{first}\r\n{second}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = [b"# f\xfcr Halle 2\r", format!("{first} # base\r{second}\u{a0}\r").as_bytes()].concat();
    for text in [wide, latin] {
        gap.write("held.txt", text);
        let delta = gap.export(&format!("{V1} --since held.txt"));
        assert!(delta.has(image.config()) && !image.layers().iter().any(|layer| delta.has(layer)));
    }
    gap.write("held.txt", format!("{first}\n{V1}\n"));
    assert_fails(gap.out(&format!("export {V1} --since held.txt -o site.tar")), "line 2");
}

#[tokio::test]
async fn the_same_content_gives_the_same_bytes_with_no_server_and_past_the_cap() {
    let gap = Gap::new();
    publish(&gap.upstream, "v1", &[3 * MIB, 1500 * KIB, 1500 * KIB, KIB]);
    publish(&gap.upstream, "v2", &[300 * KIB; 20]);
    gap.export(&format!("{V1} {V2}"));
    let alone = Launch::new(&config(&gap.upstream, capped("2MiB")));

    let mut export = gap.on_medium(layerhaul());
    export.args(["export", V2, "team/app:v1", V2, "-o", "-", "--config"]).arg(alone.config_file());
    let output = export.arg("--data-dir").arg(alone.data_dir()).output().unwrap();

    assert!(output.stdout == gap.read("site.tar"), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(alone.stored_files().iter().map(|(_, size)| size).sum::<u64>() <= 2 * MIB as u64);
}

#[tokio::test]
async fn every_image_that_fails_is_named_at_once() {
    let gap = Gap::new();
    gap.upstream.push(APP, "v1", &two_platforms(1));

    let (code, _, errors) =
        outcome(&mut gap.out(&format!("export {V1} {V2} --platform linux/s390x -o s.tar")));

    assert_eq!((code, gap.files().len()), (1, 0));
    [V1, V2, "linux/s390x"].iter().for_each(|part| assert_contains(&errors, part));
}

async fn a_failed_export_leaves_what_was_there(size: usize, output: &str) {
    let gap = Gap::new();
    let image = publish(&gap.upstream, "v1", &[size]);
    gap.upstream.inject(&image.layers()[0], Fault::FlipAt(size / 2));
    gap.write("site.tar", "earlier");

    assert_fails(gap.out(&format!("export {V1} -o {output}")), &image.layers()[0].digest);

    assert_eq!((gap.files(), gap.read("site.tar")), (vec!["site.tar".into()], b"earlier".into()));
}

cases!(a_failed_export_leaves_what_was_there {
    small_layer: KIB, "site.tar";
    large_layer: 2 * MIB, "site.tar";
    directory: 2 * MIB, "site";
});

#[tokio::test]
async fn an_interrupted_export_leaves_nothing() {
    let gap = Gap::new();
    let image = publish(&gap.upstream, "v1", &[2 * MIB]);
    let hold = gap.upstream.inject(&image.layers()[0], Fault::HoldAt(MIB));
    let mut export = gap.out(&format!("export {V1} -o site.tar")).stderr(Stdio::null()).spawn().unwrap();
    eventually("the layer is held up", async || hold.strikes() > 0).await;
    assert!(!gap.path("site.tar").exists());

    kill_process(Pid::from_child(&export), Signal::INT).unwrap();

    assert_eq!((export.wait().unwrap().code(), gap.files().len()), (Some(1), 0));
}

#[tokio::test]
async fn the_output_goes_where_a_link_leads_and_replaces_no_directory() {
    let gap = Gap::new();
    publish(&gap.upstream, "v1", &[KIB]);
    gap.write("medium.tar", "earlier");
    symlink("medium.tar", gap.path("site.tar")).unwrap();

    gap.export(V1);
    succeed(gap.out(&format!("export {V1} -o site.d/")));

    assert!(gap.path("site.tar").is_symlink() && gap.read("medium.tar").len() > KIB);
    std::fs::create_dir(gap.path("usual")).unwrap();
    let mode = |name| gap.path(name).metadata().unwrap().permissions().mode();
    assert_eq!(mode("site.d"), mode("usual"));
    assert_fails(gap.out(&format!("export {V1} -o site.d")), "not empty");
    assert_fails(gap.out(&format!("export {V1} -o site.tar/")), "cannot write site.tar/");
    assert_fails(gap.out(&format!("export {V1} -o site.tar.gz")), "plain .tar");
}

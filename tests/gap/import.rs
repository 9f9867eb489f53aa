//! Which archives are taken, under which names, and for how long.

use std::io::Write;

use crate::site::*;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

async fn an_archive_is_read_from_a_pipe(compress: fn(&[u8]) -> Vec<u8>) {
    let (gap, image) = (Gap::new(), Image::new(1, &[1500 * KIB, KIB, 0]));
    let (reader, mut writer) = std::io::pipe().unwrap();
    let bytes = compress(&Archive::layout(&[(V1, &image)]).tar());
    std::thread::spawn(move || writer.write_all(&bytes));
    let mut import = gap.within("import - --json");
    import.stdin(reader);

    let report: Value = serde_json::from_str(&succeed(import)).unwrap();

    assert_eq!((&report[0]["image"], &report[0]["digest"]), (&json!(V1), &json!(image.digest())));
    pull(&gap.inside, "v1", &image).await;
}

cases!(an_archive_is_read_from_a_pipe {
    plain: <[u8]>::to_vec;
    with_gzip: gzip;
    with_zstd: zstd;
    in_several_gzip_members: |bytes| bytes.chunks(300 * KIB).flat_map(gzip).collect();
});

async fn a_name_comes_from_the_flag(label: &str, flag: &str, tag: &str) {
    let (gap, image) = (Gap::new(), Image::new(1, &[KIB]));
    assert_fails(gap.import(Archive::layout(&[(label, &image)]).tar()), "--name");

    succeed(gap.within(&format!("import given.tar --name {flag}")));

    assert_eq!(held(&gap.inside).await, [format!("{ORIGIN}/{APP}:{tag}")]);
    pull(&gap.inside, tag, &image).await;
}

cases!(a_name_comes_from_the_flag {
    with_its_tag: "", V1, "v1";
    with_no_tag: "", APP, "latest";
    with_the_archives_tag: "v7", APP, "v7";
    instead_of_the_archives_tag: "v7", V1, "v1";
});

#[tokio::test]
async fn one_name_is_not_given_to_two_images() {
    let (gap, [first, second]) = (Gap::new(), [1, 2].map(|seed| Image::new(seed, &[KIB])));
    gap.write("two.tar", Archive::layout(&[("a", &first), ("b", &second)]).tar());

    assert_fails(gap.within(&format!("import two.tar --name {V1}")), "would both be");

    succeed(gap.within(&format!("import two.tar --name {APP}")));
    pull(&gap.inside, "a", &first).await;
    pull(&gap.inside, "b", &second).await;
}

/// The digests of the layers of Docker Hub's `alpine:3`.
async fn layers_of_alpine(gap: &Gap) -> Vec<String> {
    let node = gap.inside.client.ns("docker.io");
    node.pull("library/alpine", "3").await.unwrap();
    let manifest = node.manifest("library/alpine", "3").await.json();
    manifest["layers"].as_array().unwrap().iter().map(|it| it["digest"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn dockers_old_format_may_link_a_repeated_layer() {
    let (gap, layer) = (Gap::new(), Content::layer(1, KIB));
    let mut archive = Archive::docker(&[("alpine:3".into(), vec![layer.clone(); 2])]);
    let mut list = archive.json("manifest.json");
    let first = std::mem::replace(&mut list[0]["Layers"][1], "again/layer.tar".into());
    archive.add("manifest.json", list.to_string());
    let (mut link, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_entry_type(tar::EntryType::Symlink);
    header.set_size(0);
    link.append_link(&mut header, "again/layer.tar", format!("../{}", first.as_str().unwrap())).unwrap();

    succeed(gap.import([&link.get_ref()[..], &archive.tar()].concat()));

    assert_eq!(layers_of_alpine(&gap).await, [layer.digest.as_str(); 2]);
}

/// Version 25.0.0 could write its layout's layers in the wrong order.
async fn dockers_new_format_keeps_the_order_of_layers(order: [usize; 2]) {
    let (gap, layers) = (Gap::new(), [1, 2].map(|seed| Content::layer(seed, KIB)));
    let image = Image::of(Archive::config_of(&layers), order.map(|place| layers[place].clone()));
    let mut archive = Archive::layout(&[("3", &image)]);
    let mut index = archive.json("index.json");
    index["manifests"][0]["annotations"]["io.containerd.image.name"] = "docker.io/library/alpine:3".into();
    archive.add("index.json", index.to_string());
    let (config, paths) = (Archive::path_of(image.config()), layers.each_ref().map(Archive::path_of));
    let list = json!([{"Config": config, "RepoTags": ["alpine:3"], "Layers": paths}]);
    archive.add("manifest.json", list.to_string());

    let report = succeed(gap.import(archive.tar()));

    assert_eq!(layers_of_alpine(&gap).await, layers.map(|it| it.digest));
    assert_eq!(report.contains(image.digest()), order == [0, 1]);
}

cases!(dockers_new_format_keeps_the_order_of_layers {
    as_written: [0, 1];
    where_docker_did_not: [1, 0];
});

#[tokio::test]
async fn running_it_again_writes_no_blob_and_a_newer_bundle_moves_the_tag() {
    let gap = Gap::new();
    let (old, new) = (publish(&gap.upstream, "v1", &[2 * MIB]), Image::new(2, &[KIB]));
    let report = gap.carry(V1);
    let inode =
        || std::os::unix::fs::MetadataExt::ino(&gap.inside.file_of(&old.layers()[0]).metadata().unwrap());
    let first = inode();

    assert_eq!((succeed(gap.within("import site.tar")), inode()), (report, first));

    gap.upstream.push(APP, "v1", &new);
    gap.carry(V1);
    pull(&gap.inside, "v1", &new).await;
    pull(&gap.inside, old.digest(), &old).await;
}

#[tokio::test]
async fn platforms_add_up_over_several_bundles() {
    let (gap, index) = (Gap::new(), two_platforms(1));
    gap.upstream.push(APP, "v1", &index);

    gap.carry(&format!("{V1} --platform linux/arm64"));
    gap.carry(&format!("{V1} --platform linux/amd64 --since site.tar"));

    for architecture in ["amd64", "arm64"] {
        gap.inside.client.architecture(architecture).pull(APP, "v1").await.unwrap();
    }
}

#[tokio::test]
async fn what_is_imported_outlasts_eviction_and_a_kill_until_it_is_removed() {
    let mut gap = Gap::with(all([capped("2MiB"), json!({"offline": false})]));
    let image = Image::new(1, &[500 * KIB]);
    publish(&gap.upstream, "v1", &[KIB]);
    succeed(gap.import(Archive::layout(&[(V1, &image)]).tar()));

    gap.inside.kill();
    gap.inside.restart();
    churn(&gap.upstream, &gap.inside).await;

    pull_from_cache(&gap.upstream, &gap.inside, "v1", &image).await;
    succeed(gap.within(&format!("rm {V1}")));
    assert!(!gap.inside.file_of(&image.layers()[0]).exists());
    assert_ne!(gap.inside.client.pull(APP, "v1").await.unwrap(), image.digest());
}

#[tokio::test]
async fn what_does_not_fit_is_refused_and_costs_nothing_that_is_kept() {
    let (gap, kept) = (Gap::with(capped("4MiB")), Image::new(1, &[2 * MIB]));
    succeed(gap.import(Archive::layout(&[(V1, &kept)]).tar()));

    for sizes in [&[3 * MIB][..], &[300 * KIB; 10], &[40 * MIB]] {
        assert_fails(gap.import(Archive::layout(&[(V2, &Image::new(2, sizes))]).tar()), "does not fit");
    }

    assert_eq!(held(&gap.inside).await, [V1]);
    pull(&gap.inside, "v1", &kept).await;
    succeed(gap.import(Archive::layout(&[(V1, &kept), (V2, &Image::new(3, &[1500 * KIB]))]).tar()));
}

#[tokio::test]
async fn imports_follow_a_change_of_the_mapping_rules() {
    let rule = |to| json!({"registries": {"registryConfig": [{"from": "vendor.test", "to": to}]}});
    let (mut gap, image) = (Gap::with(rule("first.test")), Image::new(1, &[KIB]));
    succeed(gap.import(Archive::layout(&[("vendor.test/team/app:v1", &image)]).tar()));
    let answers = async |proxy: &Proxy| {
        let pulls = ["vendor.test", "first.test", "second.test"].map(|it| proxy.client.ns(it));
        join_all(pulls.iter().map(async |node| node.pull(APP, "v1").await.is_ok())).await
    };
    assert_eq!(answers(&gap.inside).await, [true, true, false]);

    gap.inside.write_config(&config(&gap.upstream, all([json!({"offline": true}), rule("second.test")])));
    eventually("the new rule holds", async || answers(&gap.inside).await == [true, false, true]).await;

    gap.inside.restart();
    assert_eq!(answers(&gap.inside).await, [true, false, true]);
}

#[tokio::test]
async fn a_damaged_file_is_set_aside_and_mended_by_importing_again() {
    let (mut gap, image) = (Gap::new(), Image::new(1, &[200 * KIB]));
    succeed(gap.import(Archive::layout(&[(V1, &image)]).tar()));
    gap.inside.stop();
    std::fs::write(gap.inside.file_of(&image.layers()[0]), vec![0; 200 * KIB]).unwrap();
    gap.inside.restart();

    let (code, report, _) = outcome(&mut gap.within("verify"));

    assert_eq!(code, 1);
    assert_contains(&report, "must be imported or pushed again");
    assert_eq!(std::fs::read_dir(gap.inside.data_dir().join("damaged")).unwrap().count(), 1);
    assert!(!succeed(gap.within("ls --inventory")).contains(&image.layers()[0].digest));
    succeed(gap.within("import given.tar"));
    pull(&gap.inside, "v1", &image).await;
}

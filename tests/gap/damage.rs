//! Archives that are cut, damaged or made to do harm.

use tar::{EntryType, Header};

use crate::import::{gzip, zstd};
use crate::site::*;

fn image() -> Image {
    Image::new(1, &[100 * KIB, 1200 * KIB])
}

/// With a sound image before the one that the tests spoil.
fn layout() -> Archive {
    Archive::layout(&[(V2, &Image::new(2, &[KIB])), (V1, &image())])
}

fn flipped(mut bytes: Vec<u8>, at: usize) -> Vec<u8> {
    bytes[at] ^= 1;
    bytes
}

fn halved(bytes: Vec<u8>) -> Vec<u8> {
    bytes[..bytes.len() / 2].into()
}

/// The header of an entry that no honest tool would write.
fn header(kind: EntryType, path: &str, size: u64, edit: impl FnOnce(&mut Header)) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    edit(&mut header);
    header.set_cksum();
    header.as_bytes().into()
}

/// A file that is one hole.
fn sparse(path: &str, size: u64) -> Vec<u8> {
    header(EntryType::GNUSparse, path, 0, |header| {
        let gnu = header.as_gnu_mut().unwrap();
        gnu.set_real_size(size);
        gnu.sparse[0].set_offset(size);
        gnu.sparse[0].set_length(0);
    })
}

/// A few kilobytes that unpack to `start` and a gibibyte of zeros.
fn bomb(start: &[u8]) -> Vec<u8> {
    [zstd(start), zstd(&vec![0; MIB]).repeat(1024)].concat()
}

fn announcing(kind: EntryType, path: &str) -> Vec<u8> {
    header(kind, path, 1 << 30, |_| {})
}

fn docker() -> Vec<u8> {
    Archive::docker(&[(V1.into(), image().layers().into())]).tar()
}

fn with_index(index: &str) -> Vec<u8> {
    let mut archive = layout();
    archive.add("index.json", index.to_owned());
    archive.tar()
}

async fn is_refused_and_publishes_nothing(bytes: Vec<u8>, cause: &str) {
    let gap = Gap::with(capped("8MiB"));

    assert_fails(gap.import(bytes), cause);

    assert_eq!(held(&gap.inside).await, [""; 0]);
    assert_status(&gap.inside.client.blob(APP, &image().layers()[0]).await, 404);
    assert!(gap.inside.heap() < 64 * MIB && stored_bytes(&gap.inside) <= 8 * MIB as u64);
    succeed(gap.import(layout().tar()));
    pull(&gap.inside, "v1", &image()).await;
}

cases!(is_refused_and_publishes_nothing {
    empty: Vec::new(), "tar archive";
    a_page: b"<html>Sign in</html>".repeat(100), "tar archive";
    other_files: Archive(vec![("notes.txt".into(), "notes".into())]).tar(), "no index.json";
    cut: halved(layout().tar()), "cut short";
    cut_between_entries: { let tar = layout().tar(); tar[..tar.len() - 1024].into() }, "cut short";
    cut_gzip: halved(gzip(&layout().tar())), "cut short";
    cut_zstd: halved(zstd(&layout().tar())), "cut short";
    a_flipped_bit: flipped(layout().tar(), MIB), "is damaged";
    a_flipped_bit_in_dockers_format: flipped(docker(), MIB), "is damaged";
    a_wrong_gzip_checksum: { let it = gzip(&layout().tar()); let at = it.len() - 6; flipped(it, at) }, "checksum";
    no_layer: layout().without(&image().layers()[1]).tar(), &image().layers()[1].digest;
    no_manifest: layout().without(&image().manifest).tar(), "lacks it";
    no_image: with_index(r#"{"manifests":[]}"#), "lists no image";
    a_broken_index: with_index(r#"{"manifests":[{"#), "index.json cannot be read";
    a_wrong_size:
        Archive::layout(&[(V1, &image().edit(|it| it["layers"][0]["size"] = 7.into()))]).tar(), "bytes, not 7";
    a_bad_name: Archive::layout(&[("../\u{1b}[2J:v1", &image())]).tar(), "name cannot be used";
    a_huge_file: bomb(&announcing(EntryType::Regular, "file")), "does not fit";
    a_huge_index: bomb(&announcing(EntryType::Regular, "index.json")), "limit of 64 MiB";
    a_huge_file_that_is_skipped: bomb(&announcing(EntryType::Regular, "repositories")), "cache.maxSize";
    a_huge_hole: [sparse("file", 1 << 32), layout().tar()].concat(), "does not fit";
    a_huge_name: bomb(&[&docker()[..1024], &announcing(EntryType::GNULongName, "name")].concat()), "limit of 1 MiB";
    a_huge_name_after_a_hole:
        bomb(&[sparse("file", 512), announcing(EntryType::GNULongName, "name")].concat()), "limit of 1 MiB";
});

#[tokio::test]
async fn a_bundle_must_have_each_platform_that_it_records() {
    let (gap, index) = (Gap::new(), two_platforms(1));
    gap.upstream.push(APP, "v1", &index);
    let lacking = gap.export(V1).without(&index.children[1].layers()[1]);

    assert_fails(gap.import(lacking.tar()), "for linux/arm64 needs");

    assert_eq!(held(&gap.inside).await, [""; 0]);
}

#[tokio::test]
async fn no_path_from_an_archive_is_written_or_read() {
    let gap = Gap::new();
    let (escape, secret) = (gap.path("escape"), Content::layer(1, KIB));
    let file = |path: &str| [header(EntryType::Regular, path, 512, |_| {}), vec![7; 512]].concat();
    let link = |path, to| header(EntryType::Symlink, path, 0, |it| it.set_link_name(to).unwrap());
    let escapes =
        [file(escape.to_str().unwrap()), file("../escape"), link("out", gap.path("")), file("out/escape")];

    succeed(gap.import([escapes.concat(), layout().tar()].concat()));

    assert!(!escape.exists() && !gap.inside.path("escape").exists());
    assert_eq!(gap.inside.stored_files().len(), 7, "only the two images stay");
    gap.write("secret", &secret.bytes);
    let mut archive = Archive::docker(&[(V1.into(), vec![secret])]);
    let (path, _) = archive.0.remove(2);
    assert_fails(gap.import([link(&path, gap.path("secret")), archive.tar()].concat()), "lacks it");
}

//! Files, directories and streams.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use crate::{assert_has, machine, pipeline, pod};

const REDIS: &str = "hub.test/docker.io/library/redis";
const FLAT: &str = "registries: {defaultRegistry: all.test, defaultNamespace: apps}";

#[tokio::test]
async fn stdin_goes_to_stdout_with_tags_and_digests_kept() {
    let (shell, digest) = (machine(), format!("@sha256:{}", "a".repeat(64)));
    shell.write("pod.yaml", pod(&["redis", &format!("redis:7{digest}"), "reg.test:5000/app", "$(IMAGE)"]));
    pipeline(&shell, "layerhaul rewrite --via hub.test <pod.yaml >out 2>err").await;
    let expected = pod(&[REDIS, &format!("{REDIS}:7{digest}"), "hub.test/reg.test_5000/app", "$(IMAGE)"]);
    assert_eq!(shell.read("out"), expected);
    assert_has(&shell.read("err"), &["warning: stdin:14:", "$(IMAGE)"]);
    assert_eq!(shell.run("layerhaul rewrite --via hub.test").await, "");
}

#[tokio::test]
async fn flags_count_before_the_configuration() {
    let shell = machine();
    shell.write("config.yaml", format!("{FLAT}\nrewrite: {{via: other.test, paths: [{{path: a}}]}}"));
    shell.write("thing.yaml", "a: redis\nb: nginx\nc: left");
    let result = shell.run("layerhaul rewrite --config config.yaml --via hub.test --path b thing.yaml").await;
    assert_eq!(result, "a: hub.test/all.test/apps/redis\nb: hub.test/all.test/apps/nginx\nc: left");
}

#[tokio::test]
async fn images_lists_each_once_from_a_directory() {
    let shell = machine();
    shell.write(
        "app/a.yaml",
        pod(&["redis", "quay.io/a/b:1", "docker.io/library/redis:latest", "NOT AN IMAGE"]),
    );
    shell.write("app/deep/b.JSON", r#"{"kind": "List", "items": [{"containers": [{"image": "redis:7"}]}]}"#);
    shell.write("app/.git/c.yaml", pod(&["hidden"]));
    shell.write("app/notes.txt", pod(&["text"]));
    symlink("..", shell.home().join("app/deep/loop")).unwrap();
    let expected = "docker.io/library/redis:7\ndocker.io/library/redis:latest\nquay.io/a/b:1";
    assert_eq!(shell.run("layerhaul images app").await, expected);
    assert_eq!(pipeline(&shell, "layerhaul rewrite app | layerhaul images").await, expected);
    fs::create_dir(shell.home().join("empty")).unwrap();
    assert_has(&shell.fail("layerhaul images empty").await, &["empty has no .yaml"]);
    assert_has(&shell.fail("layerhaul images absent.yaml").await, &["cannot read absent.yaml"]);
}

#[tokio::test]
async fn in_place_keeps_modes_links_encodings_and_unchanged_files() {
    let shell = machine();
    let utf16 = |image| -> Vec<_> {
        format!("\u{feff}# é😀\n{}", pod(&[image])).encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let (wide, real) =
        (shell.write("app/wide.yaml", utf16("redis")), shell.write("real.yaml", pod(&["redis"])));
    let (done, link) = (shell.write("app/done.yaml", pod(&[REDIS])), shell.home().join("app/link.yaml"));
    symlink(&real, &link).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    let inode = done.metadata().unwrap().ino();

    assert_eq!(shell.run("layerhaul rewrite --via hub.test --in-place app real.yaml").await, "");
    assert_eq!((fs::read(wide).unwrap(), shell.read("real.yaml")), (utf16(REDIS), pod(&[REDIS])));
    assert_eq!((real.metadata().unwrap().mode() & 0o777, done.metadata().unwrap().ino()), (0o640, inode));
    assert!(link.is_symlink());
    assert_eq!(fs::read_dir(shell.home().join("app")).unwrap().count(), 3);
    assert_has(&shell.fail("layerhaul rewrite --in-place -").await, &["--in-place needs files"]);
}

#[tokio::test]
async fn a_bad_file_is_named_with_its_line_and_no_file_is_touched() {
    let shell = machine();
    shell.write("app/a.yaml", pod(&["redis"]));
    for bad in [&b"a: 1\n---\nb: c: d\n"[..], b"a: 1\n\n# caf\xe9\n", b"a:\n\n  b: *nothing\n"] {
        shell.write("app/z.yaml", bad);
        assert_has(&shell.fail("layerhaul rewrite --via hub.test -i app").await, &["app/z.yaml:3: "]);
        assert_eq!(shell.read("app/a.yaml"), pod(&["redis"]));
        assert_eq!(pipeline(&shell, "! layerhaul rewrite --via hub.test app").await, "");
    }
}

#[tokio::test]
async fn two_images_cannot_get_one_name() {
    let shell = machine();
    shell.write("config.yaml", FLAT);
    shell.write("a.yaml", pod(&["a/api", "docker.io/a/api:latest", "all.test/apps/api", "b/api:2"]));
    shell.write("b.yaml", pod(&["b/api:latest"]));
    let refusal = shell.fail("layerhaul rewrite --config config.yaml -i a.yaml b.yaml").await;
    assert_has(
        &refusal,
        &["b.yaml:8: docker.io/b/api:latest", "docker.io/a/api (a.yaml:8)", "all.test/apps/api"],
    );
    assert_eq!(shell.read("b.yaml"), pod(&["b/api:latest"]));
    // Other spellings, other tags and what was rewritten before are no collision.
    shell.run("layerhaul rewrite --config config.yaml --via hub.test a.yaml").await;
}

#[tokio::test]
async fn files_of_every_form_print_as_one_valid_stream() {
    let (shell, object) = (machine(), |image| format!(r#"{{"containers": [{{"image": "a.io/{image}"}}]}}"#));
    shell.write("app/1.yaml", pod(&["a.io/a"]));
    shell.write("app/2.yaml", format!("# why\n%YAML 1.1\n---\n{}", pod(&["a.io/b"])));
    shell.write("app/3.json", format!("{}\n{}", object("c"), object("d")));
    let images = pipeline(&shell, "layerhaul rewrite app | layerhaul images").await;
    assert_eq!(images, "a.io/a:latest\na.io/b:latest\na.io/c:latest\na.io/d:latest");
}

#[tokio::test]
async fn an_image_id_and_a_url_stay_and_no_password_is_shown() {
    let (shell, text) =
        (machine(), pod(&[&format!("sha256:{}", "a".repeat(64)), "https://ci:s3cret@a.test/b"]));
    shell.write("pod.yaml", &text);
    pipeline(&shell, "layerhaul rewrite --via hub.test pod.yaml >out 2>err").await;
    assert_eq!(shell.read("out"), text);
    assert_has(&shell.read("err"), &["pod.yaml:8", "ID of an image", "pod.yaml:10: a URL"]);
    assert!(!shell.read("err").contains("s3cret"));
}

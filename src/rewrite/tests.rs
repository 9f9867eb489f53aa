use std::sync::LazyLock;

use super::*;
use crate::config::{Config, ConfigSource, RewriteSettings};

pub fn config(text: &str) -> Config {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let source =
        ConfigSource { path: Some(file.path().into()), data_dir: Some("data".into()), ..Default::default() };
    source.load().unwrap()
}

static DEFAULTS: LazyLock<Config> = LazyLock::new(|| config("{}"));

/// Rewrites twice, since the second time must change nothing.
pub fn rewrite(settings: &str, text: &str) -> Result<String, Fault> {
    let settings: RewriteSettings = serde_saphyr::from_str(settings).unwrap();
    let once = |text: &str| {
        let tree = Tree::parse("test", text)?;
        let manifests = [Manifest::new(&tree, &settings)?];
        let mut plan = Plan::new(&manifests);
        assert!(plan.name(Naming { config: &DEFAULTS, via: settings.via.as_ref() }).is_empty());
        Ok(manifests[0].rewritten(&plan.renames())?.into_owned())
    };
    let result = once(text)?;
    assert_eq!(once(&result)?, result);
    Ok(result)
}

/// In `marked`, `«old»` is a text that goes, `‹new›` one that comes, and `→` the prefix of a new name.
#[track_caller]
fn check(settings: &str, marked: &str) {
    let without = |text: &str, gone: &str, marks: [char; 2]| {
        regex::Regex::new(gone).unwrap().replace_all(text, "").replace(marks, "")
    };
    for line_break in ["\n", "\r\n", "\r"] {
        let marked = marked.replace('\n', line_break);
        let before = without(&marked, "‹[^›]*›|→", ['«', '»']);
        let after = without(&marked, "«[^»]*»", ['‹', '›']).replace('→', "hub.test/");
        assert_eq!(rewrite(settings, &before).unwrap(), after);
    }
}

const VIA: &str = "via: hub.test";
const SECRET: &str = "{via: hub.test, pullSecret: key}";

#[test]
fn images_are_found_at_any_depth_and_nothing_else_is() {
    check(
        VIA,
        "\u{feff}# image: a.io/comment  é😀
kind: Anything
image: a.io/loose
data:
  script: |
    containers:
    - image: a.io/script
spec:
  deep:
  - initContainers: [{image: →a.io/init, name: é}]
    ephemeralContainers:
    - {image: '→a.io/debug:1' }
    containers:
    - image:   \"→a.io/app:1\"   # a.io/app:1
      args: [image, a.io/arg]
      env:
      - {name: RELATED_IMAGE_DB, value: →a.io/db}
      - {name: IMAGE, value: a.io/other}
      - {name: RELATED_IMAGE_X, valueFrom: {}}
    - image: !!str →a.io/tagged
    - image: >- # a.io/folded
        →a.io/folded
    - image: |
        →a.io/literal
    - image:
        →a.io/below
    - image:
    - image: null
    - image: auto
    - image: $(IMAGE)
    - image: {repository: a.io/map}
    volumes:
    - image: {reference: →a.io/model}
  config:
    env: [{name: RELATED_IMAGE_Y, value: →a.io/y}]
...
---
# nothing
---
containers: {image: a.io/map}
",
    );
}

#[test]
fn json_stays_json() {
    let pod = "{\n\t\"a\": \"\\ud83d\\ude00 \u{7f} \u{85} \u{9f} \u{feff} \u{ffff}\",\n\t\"containers\":[{\"image\":\"→a.io/b\"}]\n}";
    check(VIA, pod);
    check(VIA, &format!("{pod}\n{pod}{pod}"));
    check(VIA, r#"[{"containers": [{"image": "«a.io\/b»‹hub.test/a.io/b›"}]}]"#);
    check(VIA, &format!(r#"{{"{}": 1, "containers": [{{"image": "→a.io/b"}}]}}"#, "k".repeat(5000)));
}

#[test]
fn a_name_that_needs_quotes_gets_them() {
    check("via: '[::1]:5000'", r#"containers: [{image: «a.io/b»‹"[::1]:5000/a.io/b"›}]"#);
    check(
        "{via: hub.test, pullSecret: 'no'}",
        "‹imagePullSecrets:\n- name: \"no\"\n›containers:\n- image: →a.io/b\n",
    );
}

#[test]
fn anchors_stay_and_only_images_change_through_them() {
    check(
        VIA,
        "base: &base {image: →a.io/base}
unused: &unused {image: a.io/unused}
label: &label a.io/label
list: &list [{image: →a.io/listed}]
initContainers: *list
containers:
- image: &app →a.io/app
- image: *app
- {image: &n «7»‹hub.test/docker.io/library/7›, port: «*n»‹7›}
- name: «*app»‹a.io/app›
  image: «*label»‹hub.test/a.io/label›
- *base
- <<: [*base, *unused]
- {<<: *unused, image: →a.io/own}
",
    );
}

#[test]
fn further_paths_and_variables_can_be_named() {
    let settings = r#"{via: hub.test, variables: ["*_IMG"], paths: [{kind: Task, path: "spec.steps[].image"},
        {path: "**.container.image"}, {path: 'metadata.annotations["a.io/image"]'}]}"#;
    check(
        settings,
        "kind: List
items:
- {kind: Task, spec: {steps: [{image: →a.io/1}, {image: →a.io/2}]}}
- {kind: Other, spec: {steps: [{image: a.io/1}], x: [{container: {image: →a.io/3}}]}}
- metadata: {annotations: {a.io/image: →a.io/4}}
  env: [{name: DB_IMG, value: →a.io/5}]
",
    );
}

#[test]
fn the_pull_secret_joins_changed_pod_specs_in_their_own_style() {
    let pod = "containers: [{image: →a.io/b}]";
    for marked in [
        "spec: &s\n‹  imagePullSecrets:\n    - name: key\n›  # why\n  containers:\n    - image: →a.io/b",
        "\u{feff}‹imagePullSecrets:\n- name: key\n›&k POD\n",
        "- ‹imagePullSecrets:\n  - name: key\n  ›POD\n",
        "{\n  ‹\"imagePullSecrets\": [{\"name\": \"key\"}],\n  ›POD\n}",
        "[‹{\"imagePullSecrets\": [{\"name\": \"key\"}],›POD‹}›]",
        "imagePullSecrets:\n- name: old # why\n‹- name: key\n›\n# next\nPOD",
        "POD\nimagePullSecrets: &l\n  # why\n  -   name: old‹\n  - name: key›",
        "imagePullSecrets:\n- {name: old\n  }\n‹- name: key\n›POD",
        "imagePullSecrets:\n-\n  name: >-\n    old\n‹- name: key\n›POD",
        "imagePullSecrets:\n- name:\n‹- name: key\n›POD",
        "imagePullSecrets:\n-\n‹- name: key\n›POD",
        "imagePullSecrets: [{name: old}‹, {\"name\": \"key\"}›, ]\nPOD",
        "imagePullSecrets: [‹{\"name\": \"key\"}, ›name: ]\nPOD",
        "imagePullSecrets: [‹{\"name\": \"key\"}›]\nPOD",
        "imagePullSecrets:‹ [{\"name\": \"key\"}]› # none\nPOD",
        "imagePullSecrets: «null»‹[{\"name\": \"key\"}]›\nPOD",
        "imagePullSecrets: «~»‹[{\"name\": \"key\"}]›\nPOD",
        "imagePullSecrets: [{name: key}]\nPOD",
        "a: {imagePullSecrets: &l [‹{\"name\": \"key\"}›], POD}\nb: {imagePullSecrets: *l, POD}",
        "containers: [{image: hub.test/a.io/b}]\n",
    ] {
        check(SECRET, &marked.replace("POD", pod));
    }
    let fault = rewrite(SECRET, "containers: [{image: a}]\nimagePullSecrets: old").unwrap_err();
    assert_eq!(fault.to_string(), "test:2: imagePullSecrets is not a list");
}

#[test]
fn aliases_cannot_make_it_run_for_ever() {
    let doubled = (1..64).map(|n| format!("a{n}: &a{n} {{<<: [*a{0}, *a{0}]}}\n", n - 1)).collect::<String>();
    let fault = rewrite(VIA, &format!("a0: &a0 {{x: y}}\n{doubled}")).unwrap_err();
    assert!(fault.to_string().contains("aliases"), "{fault}");
    assert!(rewrite(VIA, "&a {<<: *a}").is_err());
    assert!(rewrite(VIA, &"[".repeat(100_000)).is_err());
}

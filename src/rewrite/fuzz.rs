//! Only image values change, and a second run changes nothing, whatever the layout.

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::tests::rewrite;
use crate::fuzz::fuzz;

const SETTINGS: &str = "{via: hub.test, pullSecret: key}";

/// A string has `→` where its new name gains a prefix.
enum Data {
    Text(String),
    List(Vec<Data>),
    Map(Vec<(&'static str, Data)>),
}

/// Writes objects in a random layout, and knows by construction where their images are.
struct Author(Rng);

impl Author {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    fn image(&mut self, mark: &str) -> Data {
        let name = self.pick(&["a.io/app", "b.io/team/db", "docker.io/library/redis"]);
        Data::Text(format!("{mark}{name}{}", self.pick(&["", ":1.0", ":v2-rc"])))
    }

    fn some_of(&mut self, mut entries: Vec<(&'static str, Data)>) -> Data {
        self.0.shuffle(&mut entries);
        entries.truncate(self.0.usize(1..=entries.len()));
        Data::Map(entries)
    }

    fn list(&mut self, item: impl Fn(&mut Self) -> Data) -> Data {
        Data::List((0..self.0.usize(..3)).map(|_| item(self)).collect())
    }

    fn variable(&mut self) -> Data {
        let (name, mark) = if self.0.bool() { ("RELATED_IMAGE_A", "→") } else { ("IMAGE", "") };
        Data::Map(vec![("name", Data::Text(name.into())), ("value", self.image(mark))])
    }

    fn container(&mut self) -> Data {
        let entries =
            vec![("image", self.image("→")), ("name", self.image("")), ("env", self.list(Self::variable))];
        self.some_of(entries)
    }

    fn object(&mut self, depth: usize) -> Data {
        let volume =
            |it: &mut Self| Data::Map(vec![("image", Data::Map(vec![("reference", it.image("→"))]))]);
        let mut entries = vec![
            (self.pick(&["containers", "initContainers", "ephemeralContainers"]), self.list(Self::container)),
            ("volumes", self.list(volume)),
            ("imagePullSecrets", self.list(|_| Data::Map(vec![("name", Data::Text("old".into()))]))),
            ("image", self.image("")),
            ("script", Data::Text("é😀 containers: [{image: a.io/app}]".into())),
        ];
        if depth > 0 {
            entries
                .extend([("spec", self.object(depth - 1)), ("items", self.list(|it| it.object(depth - 1)))]);
        }
        self.some_of(entries)
    }

    fn flow(&mut self, data: &Data, indent: &str) -> String {
        let gap = self.pick(&["", " ", "\n ", " # é\n  "]).replace('\n', &format!("\n{indent}"));
        let (brackets, parts): (_, Vec<_>) = match data {
            Data::Text(text) => {
                let quote =
                    if text.contains(' ') { self.pick(&["'", "\""]) } else { self.pick(&["", "'", "\""]) };
                return format!("{}{quote}{text}{quote}", self.pick(&["", "", "&a ", "!!str "]));
            }
            Data::List(items) => (['[', ']'], items.iter().map(|it| self.flow(it, indent)).collect()),
            Data::Map(entries) => (
                ['{', '}'],
                entries.iter().map(|(key, it)| format!("{key}: {}", self.flow(it, indent))).collect(),
            ),
        };
        format!("{}{gap}{}{gap}{}", brackets[0], parts.join(&format!(",{gap}")), brackets[1])
    }

    /// What follows the colon or the dash that stands at `indent`.
    fn block(&mut self, data: &Data, indent: &str, is_item: bool) -> String {
        let (mut inner, end) = (format!("{indent}{}", self.pick(&["  ", "    "])), self.line_end());
        let lines: String = match data {
            Data::Text(text) if self.0.u8(..5) == 0 => {
                return format!(" {}\n{inner}{text}\n", self.pick(&["|-", ">-"]));
            }
            Data::List(items) if !items.is_empty() && self.0.u8(..4) > 0 => {
                if !is_item && self.0.bool() {
                    inner = indent.into();
                }
                items.iter().map(|it| format!("{inner}-{}", self.block(it, &inner, true))).collect()
            }
            Data::Map(entries) if self.0.u8(..4) > 0 => {
                let entry = |(key, it): &(_, _)| format!("{inner}{key}:{}", self.block(it, &inner, false));
                let lines: String = entries.iter().map(entry).collect();
                if is_item && self.0.bool() {
                    return lines[indent.len() + 1..].into();
                }
                lines
            }
            _ => return format!(" {}{end}", self.flow(data, &inner)),
        };
        format!("{}{end}{lines}", self.pick(&["", "", " &b"]))
    }

    fn line_end(&mut self) -> &'static str {
        self.pick(&["\n", "\n", "  \n", "\n\n", " # image: a.io/app\n", "\n# - image: é\n"])
    }

    fn stream(&mut self) -> String {
        let start = self.pick(&["", "\u{feff}", "# é\n"]).to_owned();
        let stream = (0..self.0.usize(1..3)).fold(start, |before, _| {
            let object = self.object(2);
            format!("{before}---{}", self.block(&object, "", false))
        });
        stream.replace('\n', self.pick(&["\n", "\r\n"]))
    }
}

fn data(text: &str) -> Option<Value> {
    serde_saphyr::from_multiple::<Value>(text).ok().map(Value::from)
}

/// Takes the pull secret out again, with the list that it may have left empty.
fn without_secret(data: &Value) -> Value {
    let is_kept = |(key, value): &(&String, Value)| {
        *key != "imagePullSecrets" || ![json!([]), Value::Null].contains(value)
    };
    match data {
        Value::Array(items) => {
            items.iter().filter(|it| **it != json!({"name": "key"})).map(without_secret).collect()
        }
        Value::Object(map) => map.iter().map(|(key, it)| (key, without_secret(it))).filter(is_kept).collect(),
        other => other.clone(),
    }
}

/// Whether the two differ only in strings, under the keys of images, that now name the proxy.
fn differ_only_in_images(old: &Value, new: &Value, key: &str) -> bool {
    match (old, new) {
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len()
                && old.iter().zip(new).all(|(old, new)| differ_only_in_images(old, new, ""))
        }
        (Value::Object(old), Value::Object(new)) => {
            old.keys().eq(new.keys())
                && old.iter().all(|(key, old)| differ_only_in_images(old, &new[key], key))
        }
        _ if old == new => true,
        _ => {
            ["image", "value", "reference"].contains(&key)
                && new.as_str().is_some_and(|it| it.contains("hub.test/"))
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn only_the_bytes_of_images_change(seed: u64) {
        let marked = Author(Rng::with_seed(seed)).stream();
        prop_assert_eq!(rewrite("via: hub.test", &marked.replace('→', "")).unwrap(), marked.replace('→', "hub.test/"));
    }

    #[test]
    fn a_pull_secret_only_adds_itself(seed: u64) {
        let marked = Author(Rng::with_seed(seed)).stream();
        let (renamed, result) = (marked.replace('→', "hub.test/"), rewrite(SETTINGS, &marked.replace('→', "")).unwrap());
        prop_assert_eq!(without_secret(&data(&result).unwrap()), without_secret(&data(&renamed).unwrap()));
        let mut characters = result.chars();
        prop_assert!(renamed.chars().all(|old| characters.any(|it| it == old)), "{result}");
    }
}

#[test]
fn damaged_manifests_are_refused_or_keep_their_meaning() {
    let samples = [
        "spec:\n  # é\n  containers:\n  - image: &a a.io/b:1\n    name: *a\n  imagePullSecrets:\n  - name: old\n",
        "x: &x {image: 'a.io/b'}\r\n---\r\n- containers:\r\n  - image: >-\r\n      b\r\n  imagePullSecrets:\r\n",
        "a: &a\n  image: b\nb:\n  initContainers: [*a, {<<: *a, env: [{name: RELATED_IMAGE_A, value: c}]}]\n",
        "{\"spec\": {\"containers\": [{\"image\": \"a\\/b\"}], \"imagePullSecrets\": []}}",
    ];
    fuzz(&samples, |text| {
        if let (Ok(result), Some(old)) = (rewrite(SETTINGS, text), data(text)) {
            let new = data(&result).unwrap();
            assert!(differ_only_in_images(&without_secret(&old), &without_secret(&new), ""), "{result}");
        }
    });
}

//! What the docs say of the code is true: its layers, and each key, command, metric and link.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::rig::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_in(path: &Path, extension: &str) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path(), extension)).collect(),
        Err(_) => Vec::from_iter(Some(path.with_extension(extension)).filter(|it| it.exists())),
    }
}

fn pages() -> Vec<PathBuf> {
    ["docs", "README", "CHANGELOG"].iter().flat_map(|it| files_in(&Path::new(ROOT).join(it), "md")).collect()
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].into()).collect()
}

/// Those of `names` that no page has as code.
fn undocumented(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let text: String = pages().iter().map(|page| fs::read_to_string(page).unwrap()).collect();
    let code = [captures(r"(?s)```(.*?)```", &text), captures(r"`([^`\n]+)`", &text)].concat().join(" ");
    let words = BTreeSet::from_iter(captures(r"([\w-]+)", &code));
    let names: BTreeSet<_> = names.into_iter().collect();
    assert!(names.len() > 10, "{names:?}");
    names.difference(&words).cloned().collect()
}

#[test]
fn a_module_uses_only_those_on_the_rows_below_it() {
    let table = include_str!("../../docs/architecture.md").lines().filter(|line| line.starts_with("| `"));
    let rows: Vec<_> = table.map(|line| captures(r"`(\w+)`", line.split('|').nth(1).unwrap())).collect();
    let declared = captures(r"pub mod (\w+);", include_str!("../../src/lib.rs"));
    assert_eq!(BTreeSet::from_iter(rows.concat()), BTreeSet::from_iter(declared.clone()));

    for (place, module) in
        rows.iter().enumerate().flat_map(|(place, row)| row.iter().map(move |it| (place, it)))
    {
        for file in files_in(&Path::new(ROOT).join("src").join(module), "rs") {
            let mut used = captures(r"crate::(\w+)", &fs::read_to_string(&file).unwrap());
            used.retain(|it| {
                it != module && declared.contains(it) && !rows[place + 1..].concat().contains(it)
            });
            assert!(used.is_empty(), "{} uses {used:?}", file.display());
        }
    }
}

#[test]
fn every_key_of_the_configuration_is_documented() {
    fn keys(schema: &Value) -> Vec<String> {
        let own = schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned());
        own.chain(schema["$defs"].as_object().into_iter().flat_map(|it| it.values()).flat_map(keys)).collect()
    }
    let schema = serde_json::from_str(include_str!("../../config/schema.json")).unwrap();
    // A `…File` twin is documented with its key.
    let all: Vec<_> = keys(&schema).into_iter().filter(|key| key != "$schema").collect();
    let has_twin = |key: &String| key.strip_suffix("File").is_some_and(|it| all.iter().any(|key| key == it));

    assert_eq!(undocumented(all.iter().filter(|key| !has_twin(key)).cloned()), [""; 0]);
}

#[test]
fn every_command_is_documented() {
    let (_, help, _) = outcome(layerhaul().arg("--help"));
    let commands = help.split("\n\n").find(|part| part.starts_with("Commands:")).unwrap();

    assert_eq!(
        undocumented(captures(r"(?m)^  ([a-z]+)", commands).into_iter().filter(|it| it != "help")),
        [""; 0]
    );
}

#[test]
fn every_metric_is_documented() {
    let names = captures(r#"(?:counters?|gauges?|opts)\(\s*"(\w+)""#, include_str!("../../src/metrics.rs"));

    assert_eq!(undocumented(names), [""; 0]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        for link in captures(r"\]\(([^):]+)\)", &fs::read_to_string(&page).unwrap()) {
            let (path, heading) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            assert!(target.exists(), "{}: {link}", page.display());
            if !heading.is_empty() {
                let anchor =
                    |it: &String| it.to_lowercase().replace(' ', "-").replace(['`', ',', '\'', ':'], "");
                let headings = captures(r"(?m)^#+ (.*)", &fs::read_to_string(target).unwrap());
                assert!(headings.iter().map(anchor).any(|it| it == heading), "{}: {link}", page.display());
            }
        }
    }
}

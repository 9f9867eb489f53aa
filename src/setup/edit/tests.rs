use serde_json::json;

use super::*;

const MIRROR: &str = "http://m.test";

fn prepended(format: Format, text: &str, path: &[&str]) -> Result<Document> {
    let mut document = Document::parse(format, text)?;
    document.prepend(&keys(path), MIRROR, |_| false)?;
    Ok(document)
}

#[test]
fn yaml_and_json_change_only_where_they_must() {
    let yaml = [
        ("", "a:\n  b: [@]\n"),
        ("# é", "# é\na:\n  b: [@]\n"),
        ("---\n", "---\na:\n  b: [@]\n"),
        ("a: # none\nz: 1\n", "a:\n  b: [@] # none\nz: 1\n"),
        ("a:\r\n    é: 'x' # y\r\n# z\r\n", "a:\r\n    é: 'x' # y\r\n    b: [@]\r\n# z\r\n"),
        ("a:\n  b:\n  - x # y\n", "a:\n  b:\n  - @\n  - x # y\n"),
        ("a:\n  b:\nz:\n", "a:\n  b: [@]\nz:\n"),
        ("z: |\n  a: b\n\n", "z: |\n  a: b\na:\n  b: [@]\n\n"),
        ("a: {b: [x]}", "a: {b: [@, x]}"),
    ];
    let json = [
        (
            "{\n\t\"z\": 1.0,\n\t\"a\": {\"b\": [\"x\"]}\n}",
            "{\n\t\"z\": 1.0,\n\t\"a\": {\"b\": [@, \"x\"]}\n}",
        ),
        ("{\"a\":{ }}", "{\"a\":{\n  \"b\": [\n    @\n  ]\n}}"),
        ("{\"a\":{\"z\":\"\\/\" }}", "{\"a\":{\"z\":\"\\/\", \"b\": [\n  @\n] }}"),
    ];
    for (format, cases) in [(Format::Yaml, &yaml[..]), (Format::Json, &json[..])] {
        for (before, after) in cases {
            let text = prepended(format, before, &["a", "b"]).map(|it| it.text());
            assert_eq!(text, Ok(after.replace('@', &format!("{MIRROR:?}"))), "{before}");
        }
    }
}

#[test]
fn a_change_that_an_alias_would_spread_is_refused() {
    assert!(prepended(Format::Yaml, "a: &x\n  b: [c]\nz: *x\n", &["a", "b"]).is_err());
}

#[test]
fn reverting_keeps_what_others_changed_since() {
    let cases = [
        (Format::Yaml, "z: 1 # one\n", "z: 2 # one\n"),
        (Format::Yaml, "a:\n  b: [\"x\"]\nz: 1\n", "a:\n  b: [\"x\"]\nz: 2\n"),
        (Format::Json, "{\n  \"z\": 1\n}\n", "{\n  \"z\": 2\n}\n"),
        (Format::Toml, "z = 1 # one\n", "z = 2 # one\n"),
    ];
    for (format, before, expected) in cases {
        let written = prepended(format, before, &["a", "b"]).unwrap();
        let mut edited = Document::parse(format, &written.text().replace('1', "2")).unwrap();
        edited.revert(&written.changes).unwrap();
        assert_eq!(edited.text(), expected);
    }
}

#[test]
fn a_first_table_goes_below_the_comments_which_outlive_it() {
    let (comments, path) = ("# debug = true\n", keys(&["host", "m"]));
    let mut document = Document::parse(Format::Toml, comments).unwrap();
    document.lead_with(&path, json!({"a": 1})).unwrap();
    assert_eq!(document.text(), format!("{comments}\n[host.m]\na = 1\n"));
    let mut edited = Document::parse(Format::Toml, &(document.text() + "[later]\n")).unwrap();
    edited.revert(&document.changes).unwrap();
    assert_eq!(edited.text(), format!("{comments}\n[later]\n"));
}

#[test]
fn fuzzed_files_are_refused_or_get_the_mirror() {
    let samples = ["a:\n  b:\n    - é # c\n  c: {d: [e]}\nz: |\n  x\n", r#"{"a": {"b": ["é"], "c": 1}}"#];
    let samples = [samples[0], samples[1], "# é\nz = 1\n[a]\nb = ['c']\n[[a.d]]\ne = {f = 1}\n"];
    crate::fuzz::fuzz(&samples, |text| {
        for format in [Format::Yaml, Format::Json, Format::Toml] {
            let Ok(mut document) = prepended(format, text, &["a", "b"]) else { continue };
            let reread = Document::parse(format, &document.text()).unwrap();
            assert_eq!(reread.list(&keys(&["a", "b"])).unwrap()[0], MIRROR);
            document.revert(&document.changes.clone()).ok();
        }
    });
}

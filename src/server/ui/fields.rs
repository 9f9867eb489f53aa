//! What a form or a query holds. A form that is refused is shown again from the same fields.

use std::fmt::Display;

use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn add(&mut self, name: &str, value: impl Display) {
        self.0.push((name.into(), value.to_string()));
    }

    /// The form of something new.
    pub fn enabled() -> Self {
        Self(vec![("enabled".into(), "on".into())])
    }

    pub fn copy(&mut self, record: &Value, names: &[&str]) {
        names.iter().for_each(|name| self.add(name, text(&record[name])));
    }

    pub fn exact(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    /// Each that is not blank, trimmed.
    pub fn all(&self, name: &str) -> Vec<&str> {
        let values = self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.trim());
        values.filter(|value| !value.is_empty()).collect()
    }

    /// As [`Self::all`], but with a blank to fill in if there are none.
    pub fn one_or_more(&self, name: &str) -> Vec<&str> {
        Some(self.all(name)).filter(|all| !all.is_empty()).unwrap_or_else(|| vec![""])
    }

    pub fn get(&self, name: &str) -> &str {
        self.exact(name).trim()
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.optional(name).is_some()
    }

    pub fn has(&self, name: &str, value: &str) -> bool {
        self.all(name).contains(&value)
    }

    /// Between spaces, commas or lines, without comments.
    pub fn words(&self, name: &str) -> Vec<&str> {
        let lines = self.all(name).into_iter().flat_map(str::lines).filter_map(|line| line.split('#').next());
        let is_gap = |it: char| it.is_whitespace() || it == ',' || it == '\u{feff}';
        lines.flat_map(|line| line.split(is_gap)).filter(|word| !word.is_empty()).collect()
    }

    /// From 1.
    pub fn page(&self) -> usize {
        self.get("page").parse::<u32>().unwrap_or(1).max(1) as usize
    }

    /// Somewhere to go next, if that is in the dashboard.
    pub fn own_page(&self, name: &str) -> Option<&str> {
        let is_plain = |path: &&str| path.bytes().all(|it| it.is_ascii_graphic()) && !path.contains('\\');
        let is_inside =
            |path: &&str| path.split('?').next().is_some_and(|it| super::serves(it) && !it.contains('.'));
        self.optional(name).filter(|path| path.starts_with("/ui")).filter(is_plain).filter(is_inside)
    }
}

/// As a field holds it. What is false is a box that is not ticked.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(false) => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

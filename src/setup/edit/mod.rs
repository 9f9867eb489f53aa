//! Changes single settings in someone else's file, and remembers how to take each change back.

mod toml;
mod yaml;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What is wrong with the text. It never quotes it, since these files hold passwords.
type Result<T> = std::result::Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Toml,
    Json,
    Yaml,
    /// Only ever replaced whole.
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Key(String),
    /// The table of a list that has this [`entry_name`].
    Entry(String),
}

pub fn keys(names: &[&str]) -> Vec<Step> {
    names.iter().map(|&name| Step::Key(name.into())).collect()
}

/// `registries.conf` tells its tables apart by `prefix`, which defaults to `location`.
pub fn entry_name<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Option<&'a str> {
    field("prefix").filter(|it| !it.is_empty()).or_else(|| field("location"))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    path: Vec<Step>,
    before: Option<Value>,
    after: Option<Value>,
    /// It is the mirror's own table: first among its kind, and taken back even if it has been edited.
    leads: bool,
}

pub struct Document {
    pub format: Format,
    /// With line feeds alone.
    text: String,
    has_crlf: bool,
    value: Value,
    pub changes: Vec<Change>,
}

impl Document {
    pub fn parse(format: Format, text: &str) -> Result<Self> {
        let (has_crlf, text) = (text.contains("\r\n"), text.replace("\r\n", "\n"));
        Ok(Self { format, value: read(format, &text)?, text, has_crlf, changes: Vec::new() })
    }

    pub fn text(&self) -> String {
        if self.has_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() }
    }

    /// A TOML table's keys are in the file's order here, which [`Self::get`] does not promise.
    pub fn keys_in_order(&self, table: &str) -> Vec<String> {
        toml::keys_in_order(&self.text, table)
    }

    /// A null counts as absent.
    pub fn get(&self, path: &[Step]) -> Option<&Value> {
        let found = path.iter().try_fold(&self.value, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Entry(name) => {
                value.as_array()?.iter().find(|it| entry_name(|key| it[key].as_str()) == Some(name))
            }
        });
        found.filter(|value| !value.is_null())
    }

    pub fn list(&self, path: &[Step]) -> Result<Vec<Value>> {
        match self.get(path) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => Ok(items.clone()),
            Some(_) => Err(format!("{} is not a list", dotted(path))),
        }
    }

    pub fn set(&mut self, path: &[Step], value: impl Into<Value>) -> Result<()> {
        self.change(path, Some(value.into()), false)
    }

    pub fn remove(&mut self, path: &[Step]) -> Result<()> {
        self.change(path, None, false)
    }

    /// Sets a TOML table, and puts it before its siblings.
    pub fn lead_with(&mut self, path: &[Step], table: Value) -> Result<()> {
        self.change(path, Some(table), true)
    }

    /// Makes `item` the first of a list, in place of those that `is_replaced`.
    pub fn prepend(&mut self, path: &[Step], item: &str, is_replaced: impl Fn(&str) -> bool) -> Result<()> {
        let mut items = self.list(path)?;
        items.retain(|it| it.as_str().is_none_or(|it| it.trim_end_matches('/') != item && !is_replaced(it)));
        items.insert(0, item.into());
        self.set(path, items)
    }

    pub fn replace_all(&mut self, text: &str) {
        (self.text, self.has_crlf) = (text.into(), false);
    }

    /// Takes `changes` back, and keeps what others have changed since.
    pub fn revert(&mut self, changes: &[Change]) -> Result<()> {
        for Change { path, before, after, leads } in changes.iter().rev() {
            let restored = match (self.get(path), after) {
                (now, _) if *leads || now == after.as_ref() => before.clone(),
                (Some(Value::Array(now)), Some(Value::Array(after))) => {
                    let before = before.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
                    let kept = now.iter().filter(|it| before.contains(it) || !after.contains(it));
                    let dropped = before.iter().filter(|it| !after.contains(it) && !now.contains(it));
                    Some(kept.chain(dropped).cloned().collect())
                }
                _ => continue,
            };
            self.change(path, restored, false)?;
            // An entry left empty would still hide the one for all registries.
            for parent in (1..path.len()).rev().map(|depth| &path[..depth]).filter(|_| before.is_none()) {
                if self.get(parent).is_none_or(|it| it.as_object().is_some_and(|it| it.is_empty())) {
                    self.write(parent, None, false)?;
                }
            }
        }
        Ok(())
    }

    fn change(&mut self, path: &[Step], after: Option<Value>, leads: bool) -> Result<()> {
        let before = self.get(path).cloned();
        if before != after || leads {
            self.write(path, after.as_ref(), leads)?;
            self.changes.push(Change { path: path.into(), before, after, leads });
        }
        Ok(())
    }

    fn write(&mut self, path: &[Step], value: Option<&Value>, leads: bool) -> Result<()> {
        let text = match self.format {
            Format::Toml => toml::set(&self.text, path, value, leads),
            Format::Json | Format::Yaml => yaml::set(&self.text, self.format, &self.value, path, value),
            Format::Opaque => None,
        };
        let failed = || format!("cannot set {} in the form that the file gives it", dotted(path));
        self.text = text.ok_or_else(failed)?;
        self.value = read(self.format, &self.text).map_err(|_| failed())?;
        if self.get(path) == value { Ok(()) } else { Err(failed()) }
    }
}

fn read(format: Format, text: &str) -> Result<Value> {
    let value = match format {
        Format::Opaque => Value::Null,
        _ if text.trim().is_empty() => Value::Null,
        Format::Toml => toml::read(text)?,
        Format::Yaml => yaml::read(text)?,
        Format::Json => {
            serde_json::from_str(text).map_err(|error| format!("line {} is not JSON", error.line()))?
        }
    };
    if value.is_object() || value.is_null() { Ok(value) } else { Err("expected keys and values".into()) }
}

fn dotted(path: &[Step]) -> String {
    let names = path.iter().map(|(Step::Key(name) | Step::Entry(name))| name.escape_debug().to_string());
    names.collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests;

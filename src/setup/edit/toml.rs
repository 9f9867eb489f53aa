//! One setting of a TOML file.

use std::mem::take;

use serde_json::Value;
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table};

use super::{Result, Step, entry_name};

pub fn read(text: &str) -> Result<Value> {
    let document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        let start = error.span().map_or(0, |span| span.start);
        let line = text.bytes().take(start).filter(|&byte| byte == b'\n').count() + 1;
        format!("line {line} is not TOML: {}", error.message())
    })?;
    Ok(to_json(&document.into_table().into_inline_table().into()))
}

pub fn keys_in_order(text: &str, table: &str) -> Vec<String> {
    let document = text.parse::<DocumentMut>().unwrap_or_default();
    let entries = document.get(table).and_then(Item::as_table_like).into_iter().flat_map(|it| it.iter());
    entries.map(|(key, _)| key.into()).collect()
}

/// `None` if something on the way is not a table.
pub fn set(text: &str, path: &[Step], value: Option<&Value>, leads: bool) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let mut item = value.and_then(to_item);
    // Above a file's closing comments, a first table would capture any setting that is uncommented.
    let has_tables = document.iter().any(|(_, it)| it.is_table() || it.is_array_of_tables());
    let comments = document.trailing().as_str().unwrap_or_default().to_owned();
    if let Some(table) = item.as_mut().and_then(Item::as_table_mut)
        && !has_tables
        && comments.contains('#')
    {
        table.decor_mut().set_prefix(format!("{}\n\n", comments.trim_end()));
        document.set_trailing("");
    }
    let old = put(document.as_table_mut(), path, item, leads)?;
    let mut edited = document.to_string();
    // The comments above a table that is gone stay where they were.
    let above = old.as_table().and_then(|table| table.decor().prefix()?.as_str());
    if let Some(above) = above.filter(|it| it.contains('#')) {
        let place = text.find(above).filter(|&place| edited.starts_with(&text[..place]));
        edited.insert_str(place.unwrap_or(edited.len()), above);
    }
    Some(edited)
}

/// Returns what was there.
fn put(table: &mut Table, path: &[Step], item: Option<Item>, leads: bool) -> Option<Item> {
    match path {
        [Step::Key(key), ..] if item.is_none() && !table.contains_key(key) => Some(Item::None),
        [Step::Key(key)] => {
            let Some(mut item) = item else { return table.remove(key) };
            if let (Some(new), Some(old)) = (item.as_value_mut(), table.get(key).and_then(Item::as_value)) {
                *new.decor_mut() = old.decor().clone();
            }
            let old = std::mem::replace(table.entry(key).or_insert(Item::None), item);
            if leads {
                table.sort_values_by(|a, _, b, _| (a.get() != key).cmp(&(b.get() != key)));
            }
            Some(old)
        }
        [Step::Key(key), Step::Entry(name), rest @ ..] => {
            let slot = table.entry(key).or_insert(ArrayOfTables::new().into());
            let is_empty = slot.as_array().is_some_and(|it| it.is_empty());
            let list =
                if is_empty { ArrayOfTables::new() } else { take(slot).into_array_of_tables().ok()? };
            *slot = list.into();
            let list = slot.as_array_of_tables_mut()?;
            let place = list.iter().position(|it| entry_name(|key| it.get(key)?.as_str()) == Some(name));
            if !rest.is_empty() {
                return place.map_or(Some(Item::None), |place| put(list.get_mut(place)?, rest, item, leads));
            }
            let old = place.map(|place| list.remove(place));
            if let Some(item) = item {
                list.insert(if leads { 0 } else { list.len() }, item.into_table().ok()?);
            }
            Some(old.map_or(Item::None, Item::Table))
        }
        [Step::Key(key), rest @ ..] => {
            let mut unwritten = Table::new();
            unwritten.set_implicit(true);
            let slot = table.entry(key).or_insert(unwritten.into());
            *slot = take(slot).into_table().ok()?.into();
            put(slot.as_table_mut()?, rest, item, leads)
        }
        _ => None,
    }
}

fn to_item(value: &Value) -> Option<Item> {
    Some(match to_toml(value)? {
        toml_edit::Value::InlineTable(table) => table.into_table().into(),
        other => other.into(),
    })
}

fn to_toml(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.to_string().parse().ok()?,
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().filter_map(to_toml).collect(),
        Value::Object(fields) => {
            fields.iter().filter_map(|(key, it)| Some((key, to_toml(it)?))).collect::<InlineTable>().into()
        }
    })
}

fn to_json(value: &toml_edit::Value) -> Value {
    use toml_edit::Value as Toml;
    match value {
        Toml::String(text) => text.value().as_str().into(),
        Toml::Integer(number) => (*number.value()).into(),
        Toml::Float(number) => (*number.value()).into(),
        Toml::Boolean(flag) => (*flag.value()).into(),
        Toml::Datetime(time) => time.value().to_string().into(),
        Toml::Array(items) => items.iter().map(to_json).collect(),
        Toml::InlineTable(table) => table.iter().map(|(key, it)| (key, to_json(it))).collect(),
    }
}

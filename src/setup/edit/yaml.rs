//! One setting of a YAML or JSON file. The text is spliced, so the rest stays byte for byte.

use std::ops::Range;

use granit_parser::{Event, Parser, StructureStyle};
use serde_json::{Value, json};

use super::{Format, Result, Step};

const DEPTH_LIMIT: usize = 32;

pub fn read(text: &str) -> Result<Value> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: DEPTH_LIMIT },
    };
    let value = serde_saphyr::from_str_with_options::<Option<Value>>(text, options);
    value.map(Option::unwrap_or_default).map_err(|error| match error.location() {
        Some(place) => format!("line {} is not YAML that can be read", place.line()),
        None => "it is not YAML that can be read".into(),
    })
}

/// `None` unless the result reads as `whole` with just this change, which anchors can prevent.
pub fn set(
    text: &str,
    format: Format,
    whole: &Value,
    path: &[Step],
    value: Option<&Value>,
) -> Option<String> {
    let path = path.iter().map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None });
    let path: Vec<_> = path.collect::<Option<_>>()?;
    let source = Source { text, is_json: format == Format::Json };
    let (range, new) = match source.tree()?.filter(|_| !whole.is_null()) {
        Some(root) => source.splice(&root, whole, &path, value)?,
        None if value.is_none() => return Some(text.into()),
        None => source.fill(&nested(&path, value?)),
    };
    let edited = [text.get(..range.start)?, &new, text.get(range.end..)?].concat();
    let mut expected = whole.clone();
    *path.iter().fold(&mut expected, |it, &key| &mut it[key]) = value.cloned().unwrap_or_default();
    (without_empties(super::read(format, &edited).ok()?) == without_empties(expected)).then_some(edited)
}

fn nested(path: &[&str], value: &Value) -> Value {
    path.iter().rev().fold(value.clone(), |inner, &key| json!({key: inner}))
}

/// A block mapping that loses its last key becomes null.
fn without_empties(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let fields = fields.into_iter().map(|(key, it)| (key, without_empties(it))).filter(|it| !it.1.is_null());
    Some(fields.collect::<Value>()).filter(|it| *it != json!({})).unwrap_or_default()
}

#[derive(Default)]
struct Node {
    range: Range<usize>,
    scalar: Option<String>,
    is_flow: bool,
    /// A mapping's keys and values alternate.
    children: Vec<Node>,
}

struct Source<'a> {
    text: &'a str,
    is_json: bool,
}

type Splice = (Range<usize>, String);

impl Source<'_> {
    fn tree(&self) -> Option<Option<Node>> {
        let (mut open, mut last_end) = (vec![Node::default()], 0);
        for event in Parser::new_from_str(self.text) {
            let (event, span) = event.ok()?;
            let range = span.byte_range()?;
            let node = match event {
                Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                    open.push(Node { range, is_flow: style == StructureStyle::Flow, ..Node::default() });
                    continue;
                }
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    let node = open.pop()?;
                    let end = if node.is_flow { range.start + 1 } else { last_end };
                    Node { range: node.range.start..end, ..node }
                }
                // A value that is left out ends with its key's colon.
                Event::Scalar { .. } if range.is_empty() => {
                    let end = last_end + self.text.get(last_end..)?.find(':').map_or(0, |colon| colon + 1);
                    Node { range: end..end, ..Node::default() }
                }
                Event::Scalar { value, .. } => {
                    let end = self.text.get(..range.end)?.trim_end().len();
                    Node { range: range.start..end, scalar: Some(value.into()), ..Node::default() }
                }
                Event::Alias { .. } => Node { range, ..Node::default() },
                _ => continue,
            };
            last_end = node.range.end;
            open.last_mut()?.children.push(node);
        }
        Some(open.pop()?.children.pop())
    }

    /// `map` is where `old` is written.
    fn splice(&self, map: &Node, old: &Value, path: &[&str], new: Option<&Value>) -> Option<Splice> {
        let (&name, rest) = path.split_first().filter(|_| old.is_object())?;
        let (entries, _) = map.children.as_chunks::<2>();
        let Some(place) = entries.iter().position(|[key, _]| key.scalar.as_deref() == Some(name)) else {
            return Some(new.map(|new| self.append(map, name, &nested(rest, new))).unwrap_or_default());
        };
        let ([key, node], old) = (&entries[place], &old[name]);
        match new {
            _ if !rest.is_empty() && !old.is_null() => self.splice(node, old, rest, new),
            None if !rest.is_empty() => Some(Splice::default()),
            None => Some((self.extent(map, entries, place), String::new())),
            Some(new) => self.prepend(node, old, new).or_else(|| {
                let value = self.value(&nested(rest, new), map.is_flow, &self.indent(key));
                Some((key.range.end..node.range.end, value))
            }),
        }
    }

    fn fill(&self, whole: &Value) -> Splice {
        if self.is_json {
            return (0..self.text.len(), format!("{whole:#}\n"));
        }
        let kept = self.text.trim_end().len();
        let lines = block(whole, "") + "\n";
        if kept == 0 {
            (0..self.text.len(), lines.trim_start().into())
        } else {
            (kept..self.text.len(), lines)
        }
    }

    fn append(&self, map: &Node, name: &str, value: &Value) -> Splice {
        let entry = json!({name: value});
        let Some([key, last]) = map.children.last_chunk() else {
            return (map.range.clone(), flow(&entry, &self.indent(map)));
        };
        let (indent, end) = (self.indent(key), last.range.end);
        if !map.is_flow {
            return (self.line_end(end)..self.line_end(end), block(&entry, &indent));
        }
        (end..end, format!(",{}{}{}", self.gap(key), json!(name), self.value(value, true, &indent)))
    }

    /// Where a list only gains a first item, its other items keep their comments.
    fn prepend(&self, list: &Node, old: &Value, new: &Value) -> Option<Splice> {
        let (item, _) =
            new.as_array()?.split_first().filter(|it| Some(it.1) == old.as_array().map(|it| &it[..]))?;
        let first = list.children.first()?;
        let start = first.range.start;
        let rest = match list.is_flow {
            true => format!(",{}", self.gap(first)),
            false => format!("\n{}", &self.text[self.line_start(start)..start]),
        };
        Some((start..start, format!("{item}{rest}")))
    }

    /// An entry, with what separates it from the others.
    fn extent(&self, map: &Node, entries: &[[Node; 2]], place: usize) -> Range<usize> {
        let (start, end) = (entries[place][0].range.start, entries[place][1].range.end);
        match (place.checked_sub(1), entries.get(place + 1)) {
            _ if !map.is_flow => self.line_start(start)..self.text.len().min(self.line_end(end) + 1),
            (_, Some([next, _])) => start..next.range.start,
            (Some(previous), None) => entries[previous][1].range.end..end,
            (None, None) => map.range.start + 1..map.range.end - 1,
        }
    }

    /// From the colon on.
    fn value(&self, value: &Value, is_flow: bool, indent: &str) -> String {
        if is_flow { format!(": {}", flow(value, indent)) } else { block_value(value, indent) }
    }

    /// The space that sets an item of a flow collection off as `sibling` is.
    fn gap(&self, sibling: &Node) -> String {
        let before = &self.text[self.line_start(sibling.range.start)..sibling.range.start];
        if before.trim().is_empty() { format!("\n{before}") } else { " ".into() }
    }

    fn indent(&self, node: &Node) -> String {
        self.text[self.line_start(node.range.start)..]
            .chars()
            .take_while(|c| matches!(c, ' ' | '\t'))
            .collect()
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |end| end + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find('\n').map_or(self.text.len(), |end| at + end)
    }
}

fn flow(value: &Value, indent: &str) -> String {
    format!("{value:#}").replace('\n', &format!("\n{indent}"))
}

/// A mapping's entries, each after a line break.
fn block(map: &Value, indent: &str) -> String {
    let entry = |(key, value): (&String, &Value)| {
        let is_plain = key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let key = if is_plain { key.clone() } else { json!(key).to_string() };
        format!("\n{indent}{key}{}", block_value(value, indent))
    };
    map.as_object().into_iter().flatten().map(entry).collect()
}

fn block_value(value: &Value, indent: &str) -> String {
    match value {
        Value::Object(fields) if !fields.is_empty() => format!(":{}", block(value, &format!("{indent}  "))),
        _ => format!(": {value}"),
    }
}

//! Changes to a text that leave all its other bytes alone.

use std::collections::HashSet;
use std::ops::Range;

use granit_parser::ScalarKind;
use granit_parser::StructureStyle::{Block, Flow};
use serde_json::Value;

use super::Fault;
use super::tree::{Content, Id, Tree};

const BREAKS: [char; 2] = ['\n', '\r'];

/// An item for a list, on one line, as each style writes it.
pub struct Item {
    pub block: String,
    /// It is JSON too.
    pub flow: String,
}

pub struct Edits<'t> {
    tree: &'t Tree<'t>,
    splices: Vec<(Range<usize>, String)>,
    /// Several maps can share a list through an alias.
    extended: HashSet<Id>,
}

impl<'t> Edits<'t> {
    pub fn new(tree: &'t Tree<'t>) -> Self {
        Self { tree, splices: Vec::new(), extended: HashSet::new() }
    }

    /// Keeps the quotes and the white space around the old value, unless that was written with escapes.
    pub fn set_string(&mut self, id: Id, new: &str) {
        let (node, old) = (self.tree.node(id), self.tree.string(id).unwrap_or_default().trim());
        let needs_quotes = |kind| kind == ScalarKind::Plain && !is_plain(new);
        let offset = match node.content {
            Content::Scalar(_, kind) if !needs_quotes(kind) => self.tree.text[node.span.clone()].find(old),
            _ => None,
        };
        self.splices.push(match (offset.map(|offset| node.span.start + offset), &node.content) {
            (Some(start), _) => (start..start + old.len(), new.into()),
            (None, Content::Alias(_)) => (node.span.clone(), scalar(new)),
            (None, _) => (node.span.clone(), Value::from(new).to_string()),
        });
    }

    /// Puts the scalar that an alias stands for in its place.
    pub fn write_out(&mut self, alias: Id) {
        let text = match self.tree.content(alias) {
            Content::Scalar(text, ScalarKind::Plain) => text.to_string(),
            _ => Value::from(self.tree.string(alias)).to_string(),
        };
        self.splices.push((self.tree.node(alias).span.clone(), text));
    }

    /// Adds `items` to the list at `key` of `map`, which is made if it is absent.
    pub fn append(&mut self, map: Id, key: &str, items: &[Item]) -> Result<(), Fault> {
        let Some(value) = self.tree.get(map, key) else {
            self.add_list(map, key, items);
            return Ok(());
        };
        let is_null =
            matches!(self.tree.content(value), Content::Scalar(..)) && self.tree.string(value).is_none();
        let id = if is_null { value } else { self.tree.resolve(value) };
        if !self.extended.insert(id) {
            return Ok(());
        }
        let (text, node) = (self.tree.text, self.tree.node(id));
        match node.content {
            Content::List(Flow) => match self.tree.items(id).last() {
                Some(last) if self.is_written(last) => {
                    self.insert(self.tree.node(last).span.end, format!(", {}", flow(items)));
                }
                // The end of a map without braces is not known.
                Some(_) => self.insert(node.span.start + 1, format!("{}, ", flow(items))),
                None => self.insert(node.span.start + 1, flow(items)),
            },
            Content::List(Block) => {
                let end = self.last_end_within(id).unwrap_or(node.span.start);
                let line_end = text[end..].find(BREAKS).map_or(text.len(), |offset| end + offset);
                self.insert(line_end, block(items, self.line_break(end), self.indentation(node.span.start)));
            }
            _ if is_null && self.is_written(id) => {
                self.splices.push((node.span.clone(), format!("[{}]", flow(items))))
            }
            _ if is_null => {
                let key_end = self.tree.node(id - 1).span.end;
                let after_colon = text[key_end..].find(':').map_or(key_end, |offset| key_end + offset + 1);
                self.insert(after_colon, format!(" [{}]", flow(items)));
            }
            _ => return Err(self.tree.fault(value, format!("{key} is not a list"))),
        }
        Ok(())
    }

    /// It goes first, since where a block ends depends on what its last value is.
    fn add_list(&mut self, map: Id, key: &str, items: &[Item]) {
        let (text, start) = (self.tree.text, self.tree.node(map).span.start);
        if let Content::Map(Flow) = self.tree.content(map) {
            // `[a: b]` holds a map that has no braces.
            if !text[start..].starts_with('{') {
                self.insert(start, "{".into());
                self.insert(self.last_end_within(map).unwrap_or(start), "}".into());
            }
            let inside = start + usize::from(text[start..].starts_with('{'));
            let gap = &text[inside..text.len() - text[inside..].trim_start().len()];
            return self.insert(inside, format!("{gap}\"{key}\": [{}],", flow(items)));
        }
        let (mut at, line_break) = (self.line_start(start), self.line_break(start));
        let (column, is_first_on_line) = (start - at, text[at..start].trim().is_empty());
        let sibling =
            self.tree.children(map).find(|&id| matches!(self.tree.node(id).content, Content::List(Block)));
        let dashes = sibling.map_or(column, |id| self.indentation(self.tree.node(id).span.start).max(column));
        let (indent, list) = (" ".repeat(column), block(items, line_break, dashes));
        if !is_first_on_line {
            return self.insert(start, format!("{key}:{list}{line_break}{indent}"));
        }
        // A comment stays with the key below it.
        while let Some(above) =
            text[..at].strip_suffix(line_break).map(|before| self.line_start(before.len()))
            && text[above..at].trim_start().starts_with('#')
        {
            at = above;
        }
        self.insert(at, format!("{indent}{key}:{list}{line_break}"));
    }

    pub fn is_empty(&self) -> bool {
        self.splices.is_empty()
    }

    /// `None` if two changes overlap.
    pub fn apply(mut self) -> Option<String> {
        self.splices.sort_by_key(|(range, _)| (range.start, range.end));
        let (text, mut done) = (self.tree.text, 0);
        let mut result = String::with_capacity(text.len() + self.splices.len() * 32);
        for (range, new) in &self.splices {
            result.extend([text.get(done..range.start)?, new]);
            done = range.end;
        }
        Some(result + &text[done..])
    }

    fn insert(&mut self, at: usize, new: String) {
        self.splices.push((at..at, new));
    }

    /// Whether the node's span is that of its own text.
    fn is_written(&self, id: Id) -> bool {
        let node = self.tree.node(id);
        let written = &self.tree.text[node.span.clone()];
        match &node.content {
            Content::Scalar(value, ScalarKind::Plain) => {
                !value.is_empty() && (value != "~" || written == "~")
            }
            Content::List(style) | Content::Map(style) => *style == Flow && written.starts_with(['[', '{']),
            _ => true,
        }
    }

    fn last_end_within(&self, id: Id) -> Option<usize> {
        let written = self.tree.within(id).skip(1).filter(|&id| self.is_written(id));
        let end = written.map(|id| self.tree.node(id).span.end).max()?;
        Some(self.tree.text[..end].trim_ascii_end().len())
    }

    fn line_start(&self, at: usize) -> usize {
        let before = &self.tree.text[..at];
        let start = before.rfind(BREAKS).map_or(0, |index| index + 1);
        at - before[start..].trim_start_matches('\u{feff}').len()
    }

    fn indentation(&self, at: usize) -> usize {
        self.tree.text[self.line_start(at)..].bytes().take_while(|&byte| byte == b' ').count()
    }

    /// The one that ends the line before, or else the first.
    fn line_break(&self, at: usize) -> &'static str {
        let text = self.tree.text;
        let index = text[..at].rfind(BREAKS).or_else(|| text.find(BREAKS));
        match index.map(|index| text.split_at(index)) {
            Some((before, rest))
                if before.ends_with('\r') && rest.starts_with('\n') || rest.starts_with("\r\n") =>
            {
                "\r\n"
            }
            Some((_, rest)) if rest.starts_with('\r') => "\r",
            _ => "\n",
        }
    }
}

fn flow(items: &[Item]) -> String {
    items.iter().map(|item| item.flow.as_str()).collect::<Vec<_>>().join(", ")
}

/// Each item after a line break.
fn block(items: &[Item], line_break: &str, indentation: usize) -> String {
    let indent = " ".repeat(indentation);
    items.iter().flat_map(|item| [line_break, &indent, "- ", &item.block]).collect()
}

/// A name, in quotes only if it needs them.
pub fn scalar(name: &str) -> String {
    if is_plain(name) { name.into() } else { Value::from(name).to_string() }
}

/// Whether a name is a string without quotes, also in YAML 1.1, which Kubernetes reads.
fn is_plain(name: &str) -> bool {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_text = name.starts_with(|c: char| c.is_ascii_lowercase()) || name.contains(['/', '@']);
    is_text
        && !WORDS.contains(&name)
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-/:@".contains(&b))
}

//! YAML or JSON as nodes that know their place in the text. Aliases are followed, never copied.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarKind, StructureStyle};
use serde::de::IgnoredAny;

use super::Fault;
use crate::config::no_break_hint;

/// A node's number, in the order of the text.
pub type Id = usize;

/// Aliases let a small text stand for a huge one. A search may take this many steps for each node.
const STEPS_PER_NODE: usize = 32;
const SPARE_STEPS: usize = 1 << 20;
/// YAML's own limit of 1024 characters does not hold for JSON.
const KEY_LIMIT: usize = 16 << 10;

pub enum Content<'a> {
    Scalar(Cow<'a, str>, ScalarKind),
    List(StructureStyle),
    /// Keys and values alternate among its children.
    Map(StructureStyle),
    Alias(Id),
}

pub struct Node<'a> {
    pub content: Content<'a>,
    /// Without anchor or tag. Of a block collection, only the start is known.
    pub span: Range<usize>,
    pub line: usize,
    /// With this node's position among its children.
    pub parent: Option<(Id, usize)>,
    /// The first node that is not within this one.
    after: Id,
}

pub struct Tree<'a> {
    /// What to call the text in a message.
    pub(super) origin: &'a str,
    pub(super) text: &'a str,
    pub(super) documents: Vec<Id>,
    nodes: Vec<Node<'a>>,
    steps_left: Cell<usize>,
}

impl<'a> Tree<'a> {
    pub fn parse(origin: &'a str, text: &'a str) -> Result<Self, Fault> {
        let empty =
            || Self { origin, text, documents: vec![], nodes: vec![], steps_left: Cell::new(usize::MAX) };
        let mut tree = empty();
        let Err(fault) = tree.read(text, (0, 0), |value| value) else { return Ok(tree) };
        let (mut tree, mut lines_before) = (empty(), 0);
        for part in json_values(text).ok_or(fault)? {
            let (start, json) = ((part.start, lines_before), printable(&text[part]));
            tree.read(&json, start, |value| value.into_owned().into())?;
            lines_before += json.matches('\n').count();
        }
        Ok(tree)
    }

    /// Adds the documents of `part`, which stands after so many bytes and lines of the text.
    fn read<'p>(
        &mut self,
        part: &'p str,
        (bytes_before, lines_before): (usize, usize),
        keep: fn(Cow<'p, str>) -> Cow<'a, str>,
    ) -> Result<(), Fault> {
        let (mut open, mut anchors) = (Vec::<(Id, usize)>::new(), HashMap::new());
        let options = granit_parser::options! { emit_comments: false, simple_key_max_lookahead: KEY_LIMIT };
        for next in Parser::new_from_str_with_options(part, options) {
            let (event, span) = next.map_err(|error| {
                let line = lines_before + error.marker().line();
                let (cause, hint) = (error.info(), no_break_hint(self.text, line));
                Fault::new(self.origin, line, format!("this is not valid YAML or JSON: {cause:.300}{hint}"))
            })?;
            let (id, line) = (self.nodes.len(), lines_before + span.start.line());
            let bytes = span.byte_range().unwrap_or_default();
            let span = bytes_before + bytes.start..bytes_before + bytes.end;
            anchors.extend(event.anchor_id().map(|anchor| (anchor, id)));
            let content = match event {
                Event::Scalar { value, style, .. } => Content::Scalar(keep(value), style.kind()),
                Event::SequenceStart { style, .. } => Content::List(style),
                Event::MappingStart { style, .. } => Content::Map(style),
                Event::Alias { anchor_id, .. } => match anchors.get(&anchor_id) {
                    Some(&target) if open.iter().all(|&(id, _)| id != target) => Content::Alias(target),
                    _ => return Err(Fault::new(self.origin, line, "an alias is within its own anchor")),
                },
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    if let Some((closed, _)) = open.pop() {
                        let node = &mut self.nodes[closed];
                        (node.after, node.span.end) = (id, span.end);
                    }
                    continue;
                }
                _ => continue,
            };
            let parent = open.last().copied();
            match open.last_mut() {
                Some((_, children)) => *children += 1,
                None => self.documents.push(id),
            }
            if matches!(content, Content::List(_) | Content::Map(_)) {
                open.push((id, 0));
            }
            self.nodes.push(Node { content, span, line, parent, after: id + 1 });
        }
        Ok(())
    }

    /// Runs `search`, which sees no more nodes once it has used up its steps, and then fails.
    pub(super) fn bounded<T>(&self, search: impl FnOnce() -> T) -> Result<T, Fault> {
        self.steps_left.set(self.nodes.len() * STEPS_PER_NODE + SPARE_STEPS);
        let found = search();
        if self.steps_left.replace(usize::MAX) == 0 {
            let alias = self.all().rfind(|&id| self.resolve(id) != id).unwrap_or_default();
            return Err(self.fault(alias, "the aliases stand for far more than the text holds"));
        }
        Ok(found)
    }

    pub(super) fn fault(&self, id: Id, message: impl Into<String>) -> Fault {
        Fault::new(self.origin, self.node(id).line, message)
    }

    pub(super) fn node(&self, id: Id) -> &Node<'a> {
        &self.nodes[id]
    }

    pub(super) fn all(&self) -> Range<Id> {
        0..self.nodes.len()
    }

    /// `id` and all that is written within it.
    pub(super) fn within(&self, id: Id) -> Range<Id> {
        id..self.node(id).after
    }

    pub(super) fn resolve(&self, id: Id) -> Id {
        if let Content::Alias(target) = self.node(id).content { target } else { id }
    }

    pub(super) fn content(&self, id: Id) -> &Content<'a> {
        &self.node(self.resolve(id)).content
    }

    /// `None` for a collection or a null.
    pub(super) fn string(&self, id: Id) -> Option<&str> {
        let Content::Scalar(text, kind) = self.content(id) else { return None };
        let is_null = *kind == ScalarKind::Plain && matches!(&**text, "" | "~" | "null" | "Null" | "NULL");
        (!is_null).then_some(text)
    }

    pub(super) fn children(&self, id: Id) -> impl Iterator<Item = Id> {
        let Range { start, end } = self.within(self.resolve(id));
        let step = move |next: Id| {
            self.steps_left.set(self.steps_left.get().checked_sub(1)?);
            (next < end).then_some(next)
        };
        std::iter::successors(step(start + 1), move |&child| step(self.node(child).after))
    }

    /// Nothing, unless `id` is a list.
    pub(super) fn items(&self, id: Id) -> impl Iterator<Item = Id> {
        matches!(self.content(id), Content::List(_)).then(|| self.children(id)).into_iter().flatten()
    }

    /// The keys and values that are written in a map, `<<` among them.
    pub(super) fn entries(&self, id: Id) -> impl Iterator<Item = (&str, Id)> {
        let mut children = matches!(self.content(id), Content::Map(_)).then(|| self.children(id));
        std::iter::from_fn(move || {
            let children = children.as_mut()?;
            Some((self.string(children.next()?).unwrap_or_default(), children.next()?))
        })
    }

    /// As Kubernetes reads a map: the last of equal keys, or else the first from a merged map.
    pub(super) fn get(&self, mut map: Id, key: &str) -> Option<Id> {
        let mut merged = Vec::new();
        loop {
            let (mut found, earlier) = (None, merged.len());
            for (its_key, value) in self.entries(map) {
                if its_key == key {
                    found = Some(value);
                } else if its_key == "<<" {
                    merged.push(value);
                    merged.extend(self.items(value));
                }
            }
            if found.is_some() {
                return found;
            }
            merged[earlier..].reverse();
            map = merged.pop()?;
        }
    }

    pub(super) fn at(&self, map: Id, keys: &[&str]) -> Option<Id> {
        keys.iter().try_fold(map, |map, key| self.get(map, key))
    }

    pub(super) fn string_at(&self, map: Id, keys: &[&str]) -> Option<&str> {
        self.string(self.at(map, keys)?)
    }

    /// The way down to `id` from its document, each node with how its parent holds it.
    pub(super) fn way_to(&self, id: Id) -> Vec<(Id, Turn<'_>)> {
        let upwards = std::iter::successors(Some(id), |&id| Some(self.node(id).parent?.0));
        let turn = |id: Id| {
            let (parent, position) = self.node(id).parent?;
            Some(match self.content(parent) {
                Content::List(_) => (id, Turn::Item(position)),
                _ => (id, Turn::Key(self.string(id - 1).unwrap_or_default())),
            })
        };
        let mut way: Vec<_> = upwards.filter_map(turn).collect();
        way.reverse();
        way
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn<'a> {
    Key(&'a str),
    Item(usize),
}

/// kubectl takes JSON values one after another, as jq prints them, which is not YAML.
pub fn json_values(text: &str) -> Option<Vec<Range<usize>>> {
    let json = text.trim_start_matches('\u{feff}');
    let (mut values, mut parts) = (serde_json::Deserializer::from_str(json).into_iter(), Vec::new());
    while let Some(value) = values.next() {
        let IgnoredAny = value.ok()?;
        let start = parts.last().map_or(0, |last: &Range<usize>| last.end);
        parts.push(start..text.len() - json.len() + values.byte_offset());
    }
    Some(parts)
}

/// JSON allows characters that the YAML parser does not. Each gets a stand-in of the same length.
fn printable(json: &str) -> String {
    let stand_in = |character| match character {
        '\u{7f}' => '?',
        '\u{80}'..='\u{9f}' => '¿',
        '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        other => other,
    };
    json.chars().map(stand_in).collect()
}

//! Manifests in and out, each in the encoding that it came in.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::rewrite::{Fault, json_values};
use crate::setup::draft;

const SIZE_LIMIT: u64 = 256 << 20;
const MARK: char = '\u{feff}';

pub struct Source {
    pub name: String,
    /// With its byte-order mark, if it has one.
    pub text: String,
    /// Past any links. `None` for stdin and pipes.
    path: Option<PathBuf>,
    encoding: Encoding,
}

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    /// With how its units are written.
    Utf16(fn(u16) -> [u8; 2]),
}

/// Reads each file once, however many ways lead to it.
pub fn read(arguments: &[PathBuf]) -> anyhow::Result<Vec<Source>> {
    let mut paths = if arguments.is_empty() { vec!["-".into()] } else { Vec::new() };
    for path in arguments {
        let before = paths.len();
        if path.is_dir() {
            add_directory(path, &mut paths)?
        } else {
            paths.push(path.clone())
        }
        ensure!(paths.len() > before, "{} has no .yaml, .yml or .json file", path.display());
    }
    let (mut seen, mut sources) = (HashSet::new(), Vec::new());
    for path in paths {
        let is_stdin = path.as_os_str() == "-";
        let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
        let real = path.canonicalize().ok().filter(|real| !is_stdin && real.is_file());
        if real.clone().is_none_or(|real| seen.insert(real)) {
            let bytes = if is_stdin { read_all(io::stdin()) } else { read_file(&path) };
            let (text, encoding) = decode(&name, bytes.with_context(|| format!("cannot read {name}"))?)?;
            sources.push(Source { name, text, path: real, encoding });
        }
    }
    Ok(sources)
}

/// Passes over what is hidden, such as `.git`, and links to directories, which can form a loop.
fn add_directory(directory: &Path, paths: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", directory.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let has_extension = |known| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known));
        if entry.file_type()?.is_dir() {
            add_directory(&path, paths)?;
        } else if ["yaml", "yml", "json"].into_iter().any(has_extension) && path.is_file() {
            paths.push(path);
        }
    }
    Ok(())
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    read_all(File::open(path)?)
}

fn read_all(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = source.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    if size as u64 > SIZE_LIMIT { Err(io::Error::other("it is larger than 256 MiB")) } else { Ok(bytes) }
}

/// Strictly, since the text is written back.
fn decode(name: &str, bytes: Vec<u8>) -> Result<(String, Encoding), Fault> {
    let bad = |before: &[u8]| {
        let line = before.split(|&byte| byte == b'\n').count();
        Fault::new(name, line, "this is not UTF-8 text, nor UTF-16 with a byte-order mark")
    };
    let utf16 = |read: fn([u8; 2]) -> u16, write| {
        let (pairs, odd) = bytes.as_chunks();
        let mut text = String::new();
        for character in char::decode_utf16(pairs.iter().copied().map(read)) {
            text.push(character.map_err(|_| bad(text.as_bytes()))?);
        }
        if odd.is_empty() { Ok((text, Encoding::Utf16(write))) } else { Err(bad(text.as_bytes())) }
    };
    match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes, u16::to_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes, u16::to_be_bytes),
        _ => String::from_utf8(bytes)
            .map(|text| (text, Encoding::Utf8))
            .map_err(|error| bad(&error.as_bytes()[..error.utf8_error().valid_up_to()])),
    }
}

impl Source {
    fn encode<'a>(&self, text: &'a str) -> Cow<'a, [u8]> {
        match self.encoding {
            Encoding::Utf8 => text.as_bytes().into(),
            Encoding::Utf16(write) => text.encode_utf16().flat_map(write).collect(),
        }
    }
}

/// One text goes out as it came in. Several become one YAML stream, in UTF-8.
pub fn print(sources: &[Source], texts: &[Cow<str>]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if let ([source], [text]) = (sources, texts) {
        stdout.write_all(&source.encode(text))?;
    } else {
        for text in texts.iter().flat_map(|text| stream_parts(text.trim_start_matches(MARK))) {
            let first = text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
            let start = match first {
                // A directive may follow only a document that has been ended.
                Some(line) if line.starts_with('%') => "...\n",
                _ if text.lines().next() == Some("---") => "",
                _ => "---\n",
            };
            write!(stdout, "{start}{text}{}", if text.ends_with('\n') { "" } else { "\n" })?;
        }
    }
    stdout.flush()
}

/// JSON values one after another become a document each.
fn stream_parts(text: &str) -> Vec<&str> {
    let value = |range| text.get(range).map(str::trim);
    json_values(text).map_or_else(|| vec![text], |values| values.into_iter().filter_map(value).collect())
}

/// Replaces no file until all the new ones are written, and returns how many changed.
pub fn replace(sources: &[Source], texts: &[Cow<str>]) -> anyhow::Result<usize> {
    let mut drafts = Vec::new();
    for (source, text) in sources.iter().zip(texts) {
        let name = &source.name;
        let path = source.path.as_ref().with_context(|| format!("--in-place needs files, not {name}"))?;
        if *text != source.text {
            let new = draft(path, &source.encode(text), 0o600);
            drafts.push((new.with_context(|| format!("cannot write {name}"))?, path));
        }
    }
    let count = drafts.len();
    for (draft, path) in drafts {
        draft.persist(path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(count)
}

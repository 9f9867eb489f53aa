//! The blobs that the other side of the gap has: a digest on each line.

use std::collections::BTreeSet;
use std::io::{self, Cursor, Read};
use std::path::Path;

use super::archive::{self, Member};
use super::layout::{INVENTORY, claim_of};
use crate::config::read_decoded;
use crate::oci::Digest;

const SIZE_LIMIT: u64 = 256 << 20;

#[derive(Default)]
pub struct Inventory(pub BTreeSet<Digest>);

impl Inventory {
    /// Adds what is in an inventory, or in any archive that could be imported.
    pub fn add(&mut self, path: &Path) -> io::Result<()> {
        let own = Some(path.join(INVENTORY)).filter(|own| own.is_file());
        let mut source = archive::decompressed(archive::open(own.as_deref().unwrap_or(path))?)?;
        let mut start = Vec::new();
        source.by_ref().take(512).read_to_end(&mut start)?;
        let is_tar = start.get(257..262) == Some(b"ustar");
        let source = Cursor::new(start).chain(source);
        if !is_tar {
            return self.add_text(source);
        }
        archive::walk(source, u64::MAX, |path, member| match member {
            Member::File { content, .. } if path == INVENTORY => self.add_text(content).map(|()| false),
            _ => {
                self.0.extend(claim_of(&path));
                Ok(true)
            }
        })
    }

    pub(super) fn add_text(&mut self, source: impl Read) -> io::Result<()> {
        let mut source = source.take(SIZE_LIMIT);
        let text = read_decoded(&mut source)?;
        if source.limit() == 0 {
            return Err(io::Error::other("it is no bundle, and over an inventory's limit of 256 MiB"));
        }
        // Digests are ASCII, so a comment may be in any encoding.
        for (number, word) in listed_words(&String::from_utf8_lossy(&text)) {
            let fault = |invalid| format!("it is no bundle or inventory: line {number}: {invalid}");
            self.0.insert(word.parse().map_err(|invalid| io::Error::other(fault(invalid)))?);
        }
        Ok(())
    }
}

/// The words of a list with `#` for comments, each with the number of its line.
pub fn listed_words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r'))).flat_map(|(number, line)| {
        // Lists that were joined with `cat` have byte-order marks in their middle.
        let words =
            line.split('#').next().unwrap_or_default().split(|c: char| c.is_whitespace() || c == '\u{feff}');
        words.filter(|word| !word.is_empty()).map(move |word| (number, word))
    })
}

impl std::fmt::Display for Inventory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|digest| writeln!(f, "{digest}"))
    }
}

//! The images and platforms that a command is about.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;

use crate::bundle::listed_words;
use crate::config::read_decoded;
use crate::oci::Selector;
use crate::server::ImageChoice;

#[derive(Args)]
pub struct Choice {
    #[arg(value_name = "IMAGE", required_unless_present = "files")]
    images: Vec<String>,
    /// A list of images, one a line, with # for comments; - is stdin
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Such as linux/arm64, or all; may be repeated
    #[arg(long = "platform", value_name = "PLATFORM", value_delimiter = ',')]
    platforms: Vec<Selector>,
    /// A key of runtimeClasses; may be repeated
    #[arg(long = "runtime-class", value_name = "CLASS", value_delimiter = ',')]
    runtime_classes: Vec<String>,
}

impl Choice {
    pub fn takes_stdin(&self) -> bool {
        self.files.iter().any(|path| path.as_os_str() == "-")
    }

    pub fn read(self) -> anyhow::Result<ImageChoice> {
        let images = read_images(self.images, &self.files)?;
        let platforms = self.platforms.iter().map(Selector::to_string).collect();
        Ok(ImageChoice { images, platforms, runtime_classes: self.runtime_classes, cached_only: false })
    }
}

pub fn read_images(mut images: Vec<String>, files: &[PathBuf]) -> anyhow::Result<Vec<String>> {
    for path in files {
        let text = if path.as_os_str() == "-" {
            read_decoded(std::io::stdin())
        } else {
            File::open(path).and_then(read_decoded)
        };
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        // Names are ASCII, so a comment may be in any encoding.
        images.extend(listed_words(&String::from_utf8_lossy(&text)).map(|(_, word)| word.to_owned()));
    }
    let mut seen = HashSet::new();
    images.retain(|image| seen.insert(image.clone()));
    ensure!(!images.is_empty(), "the list names no image");
    Ok(images)
}

//! Values as people read them, and the way between a list's pages.

use std::fmt::Display;

use askama::Template;
use bytesize::ByteSize;

use super::Visit;
use crate::clock::Moment;
use crate::oci::Digest;

/// Rows of a list.
pub const PAGE: usize = 50;

pub fn size(bytes: u64) -> ByteSize {
    ByteSize(bytes)
}

pub fn short(digest: &Digest) -> String {
    format!("{:.19}", digest.to_string())
}

pub fn count(number: u64, noun: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().flat_map(str::from_utf8).collect();
    format!("{} {noun}{}", groups.join(","), if number == 1 { "" } else { "s" })
}

/// In its largest unit.
pub fn span(seconds: u64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, "second"));
    count(seconds / length, unit)
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", (100.0 * part as f64 / whole.max(1) as f64).floor())
}

/// Parameters that are empty are left out.
pub fn link(path: &str, parameters: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let given = parameters.into_iter().filter(|(_, value)| !value.as_ref().is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ self.exact() }}" title="{{ self.exact() }}">{{ self.words() }}</time>"#
)]
pub struct Ago(Moment);

impl askama::filters::HtmlSafe for Ago {}

pub fn ago(moment: Moment) -> Ago {
    Ago(moment)
}

impl Ago {
    fn exact(&self) -> impl Display {
        humantime::format_rfc3339_seconds(self.0.into())
    }

    fn words(&self) -> String {
        match self.0.elapsed().as_secs() {
            0..5 => "just now".into(),
            seconds => format!("{} ago", span(seconds)),
        }
    }
}

#[derive(Template)]
#[template(path = "pager.html", config = "src/server/ui/askama.toml")]
pub struct Pager {
    /// A label and a link.
    pub back: Option<(&'static str, String)>,
    pub next: Option<String>,
}

impl askama::filters::HtmlSafe for Pager {}

impl Pager {
    pub fn numbered(visit: &Visit, page: usize, has_more: bool) -> Self {
        Self {
            back: (page > 1).then(|| ("Previous", visit.here_with("page", page - 1))),
            next: has_more.then(|| visit.here_with("page", page + 1)),
        }
    }

    /// The rows of `all` that are on `page`.
    pub fn cut<T>(visit: &Visit, page: usize, all: Vec<T>) -> (Vec<T>, Self) {
        let pager = Self::numbered(visit, page, all.len() > page * PAGE);
        (all.into_iter().skip((page - 1) * PAGE).take(PAGE).collect(), pager)
    }
}

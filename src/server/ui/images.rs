//! What is held, what is pinned and what was missed; and pinning, unpinning and removing.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Extension, Form};

use super::executions::{self, order};
use super::fields::Fields;
use super::show::{self, PAGE, Pager};
use super::{Answer, ApiError, App, Routes, Visit};
use crate::cache::{HeldImage, Holder, Miss, Pin};
use crate::catalog::{ImageKey, Search};
use crate::config::TriggerType;
use crate::oci::ImageRef;
use crate::preheat::{Order, Status};
use crate::server::api::{Changed, ImageChoice, ListedImage, UnlistedPins};

const IMAGES: &str = "/ui/images";
/// After this, the pin's preheat is shown instead.
const PIN_PATIENCE: Duration = Duration::from_secs(3);

pub fn routes() -> Routes {
    Routes::new()
        .route(IMAGES, get(held))
        .route("/ui/pins", get(pinned))
        .route("/ui/missing", get(missing))
        .route("/ui/images/pin", post(pin))
        .route("/ui/images/unpin", post(unpin))
        .route("/ui/images/remove", post(remove))
}

#[derive(Template)]
#[template(path = "images.html", config = "src/server/ui/askama.toml")]
struct Held<'a> {
    visit: &'a Visit,
    search: &'a str,
    rows: Vec<Row>,
    pager: Pager,
}

struct Row {
    image: ListedImage,
    former_tag: Option<String>,
    /// With a digest only where the tag does not lead to it.
    reference: ImageRef,
    /// Of the pins that are not a policy's.
    pinned_as: BTreeSet<String>,
}

impl Row {
    fn new(held: &HeldImage, pins: &[Arc<Pin>]) -> Self {
        let digest = (held.tag.is_none() || !held.is_current).then_some(held.digest);
        Self {
            image: ListedImage::new(held, pins),
            former_tag: held.tag.as_ref().filter(|_| !held.is_current).map(ToString::to_string),
            reference: ImageRef { name: held.name.clone(), tag: held.tag.clone(), digest },
            pinned_as: pins.iter().filter(|it| !is_by_policy(it)).map(|it| it.image.to_string()).collect(),
        }
    }

    fn holders(&self) -> BTreeSet<&str> {
        self.image.pins.iter().map(|pin| pin.holder.as_str()).collect()
    }

    /// A cached tag would take along what it used to mean, and a kept digest its other tags.
    fn for_removal(&self) -> ImageRef {
        let digest = if self.image.kept { self.reference.digest } else { Some(self.image.digest) };
        ImageRef { digest, ..self.reference.clone() }
    }

    fn consequence(&self) -> &'static str {
        match self.image.kept {
            true => "It was imported or pushed, so no upstream can bring it back.",
            false => {
                "Your pins are released, and what nothing else needs is freed. The next pull fetches it again."
            }
        }
    }
}

fn is_by_policy(pin: &Pin) -> bool {
    matches!(pin.holder, Holder::Policy(_))
}

async fn held(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Answer {
    let after = query.optional("after").map(str::parse::<ImageKey>).transpose().map_err(ApiError::bad)?;
    let page = app.cache.image_page(&Search::new(query.get("q")), after.as_ref(), PAGE).await?;
    let digests: HashSet<_> = page.images.iter().map(|it| it.digest).collect();
    let mut pins = UnlistedPins::new(app.cache.pins().into_iter().filter(|it| digests.contains(&it.digest)));
    let rows = page.images.iter().map(|image| Row::new(image, &pins.take(image))).collect();
    let pager = Pager {
        back: after.map(|_| ("First", visit.here_with("after", ""))),
        next: page.next.map(|key| visit.here_with("after", key)),
    };
    visit.page("Images", Held { visit: &visit, search: query.get("q"), rows, pager })
}

#[derive(Template)]
#[template(path = "pins.html", config = "src/server/ui/askama.toml")]
struct Pinned<'a> {
    visit: &'a Visit,
    search: &'a str,
    pins: Vec<Arc<Pin>>,
    pager: Pager,
}

async fn pinned(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Answer {
    let (search, mut pins) = (Search::new(query.get("q")), app.cache.pins());
    pins.retain(|pin| search.finds(&pin.image, &pin.digest));
    pins.sort_by_cached_key(|pin| std::cmp::Reverse(pin.pinned_at));
    let (pins, pager) = Pager::cut(&visit, query.page(), pins);
    visit.page("Pins", Pinned { visit: &visit, search: query.get("q"), pins, pager })
}

#[derive(Template)]
#[template(path = "missing.html", config = "src/server/ui/askama.toml")]
struct Missing<'a> {
    visit: &'a Visit,
    search: &'a str,
    misses: Vec<Miss>,
    pager: Pager,
}

async fn missing(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Query(query): Query<Fields>,
) -> Answer {
    let (search, page) = (query.get("q"), query.page());
    let (misses, has_more) = app.cache.miss_page(&Search::new(search), (page - 1) * PAGE, PAGE).await?;
    visit.page(
        "Missing images",
        Missing { visit: &visit, search, misses, pager: Pager::numbered(&visit, page, has_more) },
    )
}

/// A preheat that pins, which for an image that is held whole ends at once.
async fn pin(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Form(form): Form<Fields>,
) -> Answer {
    let id = visit.caller.submit(&app, Order { pin: true, ..order(&form)? }, TriggerType::Manual).await?.id;
    if visit.caller.execution(&app, id, PIN_PATIENCE).await?.status != Status::Finished {
        return Ok(Redirect::to(&executions::page_of(id)).into_response());
    }
    visit.done(back(&form), format_args!("Pinned {}.", form.get("images")))
}

async fn unpin(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Form(form): Form<Fields>,
) -> Answer {
    let words = |change: &Changed| match change.released.is_empty() {
        true => format!("{} had no such pin.", change.image),
        false => format!("Unpinned {}.", change.image),
    };
    visit.done(back(&form), report(&choice(&form).unpin(&app).await?, words))
}

async fn remove(
    State(app): State<Arc<App>>,
    Extension(visit): Extension<Visit>,
    Form(form): Form<Fields>,
) -> Answer {
    let words = |change: &Changed| match (change.found, change.remaining.is_empty()) {
        (false, _) => format!("{} is not held.", change.image),
        (true, true) => format!("Removed {}, which freed {}.", change.image, show::size(change.freed_bytes)),
        (true, false) => format!("Freed {} of {}.", show::size(change.freed_bytes), change.image),
    };
    visit.done(back(&form), report(&choice(&form).remove(&app).await?, words))
}

fn back(form: &Fields) -> &str {
    form.own_page("back").unwrap_or(IMAGES)
}

fn choice(form: &Fields) -> ImageChoice {
    let [images, platforms, runtime_classes] = ["images", "platforms", "runtime_classes"]
        .map(|name| form.all(name).into_iter().map(String::from).collect());
    ImageChoice { images, platforms, runtime_classes, cached_only: form.optional("cached_only").is_some() }
}

fn report(changes: &[Changed], words: impl Fn(&Changed) -> String) -> String {
    let remaining: BTreeSet<_> =
        changes.last().into_iter().flat_map(|it| &it.remaining).map(ToString::to_string).collect();
    let remaining = (!remaining.is_empty())
        .then(|| format!("It is still pinned by {}.", Vec::from_iter(remaining).join(", ")));
    changes.iter().map(words).chain(remaining).collect::<Vec<_>>().join(" ")
}

//! `/admission`: a mutating webhook that renames the images of Pods as they are created.
//!
//! It is open to all, since an API server has no credentials for a webhook by default. It reads only the
//! configuration, and never refuses a Pod.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::App;
use crate::cache::Content;
use crate::config::{ADMISSION_PATH, Config};
use crate::rewrite::{Field, Manifest, Naming, Plan, Tree};
use crate::task::blocking;

/// An API server takes objects of up to 3 MiB, and an update's review holds two.
const BODY_LIMIT: usize = 7 << 20;
/// An API server waits no longer.
const PATIENCE: Duration = Duration::from_secs(30);
const WARNING_LIMIT: usize = 8;

/// Bytes of reviews that may be in memory at once.
static ROOM: Semaphore = Semaphore::const_new(64 << 20);
/// A parsed review is many times its size.
static REVIEWERS: Semaphore = Semaphore::const_new(2);

type Refusal = (StatusCode, String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: String,
    #[serde(borrow)]
    request: Question<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Question<'a> {
    uid: String,
    operation: String,
    sub_resource: Option<String>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

/// As much of a Pod as says which of its images may change.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pod {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
struct Metadata {
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct Annotations {
    /// Marks the copy of a static Pod, which runs already and may name no Secret.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    ephemeral_containers: Option<Vec<Container>>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Container {
    name: String,
}

pub(super) fn takes(app: &App, request: &Request<Incoming>) -> bool {
    request.uri().path() == ADMISSION_PATH && app.cache.view().config.admission.is_some()
}

pub(super) async fn respond(app: &App, request: Request<Incoming>) -> Response<Content> {
    let (status, answer) = match answer(app.cache.view().config.clone(), request).await {
        Ok(answer) => (StatusCode::OK, answer),
        Err((status, error)) => (status, json!({"error": error})),
    };
    let mut response = Response::new(Bytes::from(answer.to_string()).into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

async fn answer(config: Arc<Config>, request: Request<Incoming>) -> Result<Value, Refusal> {
    let (body, room) = receive(request).await?;
    let turn = REVIEWERS.acquire().await;
    blocking(move || {
        // The work outlives a caller that hangs up.
        let _held = (room, turn);
        review(&config, &body)
    })
    .await
}

/// Takes room only for bytes that have arrived, so that silent callers crowd out nobody.
async fn receive(request: Request<Incoming>) -> Result<(Vec<u8>, SemaphorePermit<'static>), Refusal> {
    if request.method() != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview here".into()));
    }
    let take = |bytes: usize| {
        let full = |_| (StatusCode::TOO_MANY_REQUESTS, "too many reviews are in progress".into());
        ROOM.try_acquire_many(bytes as u32).map_err(full)
    };
    let read = async {
        let (mut frames, mut body, mut room) =
            (Limited::new(request.into_body(), BODY_LIMIT), vec![], take(0)?);
        while let Some(frame) = frames.frame().await {
            let cut =
                |_| (StatusCode::PAYLOAD_TOO_LARGE, "the body is cut, or over the limit of 7 MiB".into());
            let bytes = frame.map_err(cut)?.into_data().unwrap_or_default();
            room.merge(take(bytes.len())?);
            body.extend_from_slice(&bytes);
        }
        Ok((body, room))
    };
    let late = |_| Err((StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into()));
    timeout(PATIENCE, read).await.unwrap_or_else(late)
}

fn review(config: &Config, body: &[u8]) -> Result<Value, Refusal> {
    let bad = |error| (StatusCode::BAD_REQUEST, format!("the body is not an AdmissionReview: {error:.300}"));
    let Review { api_version, request } = serde_json::from_slice(body).map_err(|it| bad(it.to_string()))?;
    let (patch, warnings) = request
        .patch(config)
        .unwrap_or_else(|error| (Vec::new(), vec![format!("the Pod is left as it is: {error}")]));
    let mut response = json!({"uid": request.uid, "allowed": true});
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(Value::from(patch).to_string()).into();
    }
    if !warnings.is_empty() {
        response["warnings"] = warnings.iter().map(|it| format!("layerhaul: {it:.240}")).collect();
    }
    Ok(json!({"apiVersion": api_version, "kind": "AdmissionReview", "response": response}))
}

impl Question<'_> {
    /// With warnings for whoever creates the Pod.
    fn patch(&self, config: &Config) -> anyhow::Result<(Vec<Value>, Vec<String>)> {
        let is_new = match (self.operation.as_str(), self.sub_resource.as_deref().unwrap_or_default()) {
            ("CREATE", "") => true,
            ("UPDATE", "ephemeralcontainers") => false,
            _ => return Ok(Default::default()),
        };
        let (Some(settings), Some(object)) = (&config.admission, self.object) else {
            return Ok(Default::default());
        };
        let pod: Pod = serde_json::from_str(object.get())?;
        let is_static = pod.metadata.annotations.is_some_and(|it| it.mirror.is_some());
        if (pod.api_version.as_str(), pod.kind.as_str()) != ("v1", "Pod") || is_static {
            return Ok(Default::default());
        }
        let tree = Tree::parse("Pod", object.get())?;
        let mut manifest = Manifest::new(&tree, settings)?;
        if !is_new {
            let added = self.added_containers(pod.spec)?;
            manifest.retain(|field| ephemeral_index(field).is_some_and(|index| added.contains(&index)));
        }
        let mut plan = Plan::new(std::slice::from_ref(&manifest));
        let naming = Naming { config, via: settings.via.as_ref() };
        let unnamed = plan.name(naming);
        plan.check_collisions(naming).map_err(|collision| anyhow::anyhow!(collision.message))?;
        let renames = plan.renames();
        let mut patch = manifest.image_patch(&renames);
        // A running Pod's pull secrets cannot change.
        if is_new {
            patch.extend(manifest.secret_patch(&renames));
        }
        let warnings = plan.warnings.into_iter().chain(unnamed).take(WARNING_LIMIT);
        Ok((patch, warnings.map(|remark| remark.message).collect()))
    }

    /// The positions of the ephemeral containers that the Pod did not have.
    fn added_containers(&self, spec: Spec) -> serde_json::Result<HashSet<usize>> {
        let old: Pod = serde_json::from_str(self.old_object.map_or("null", RawValue::get))?;
        let old: HashSet<_> = old.spec.ephemeral_containers.into_iter().flatten().collect();
        let all = spec.ephemeral_containers.into_iter().flatten().enumerate();
        Ok(all.filter(|(_, container)| !old.contains(container)).map(|(index, _)| index).collect())
    }
}

fn ephemeral_index(field: Field) -> Option<usize> {
    field.pointer().strip_prefix("/spec/ephemeralContainers/")?.split('/').next()?.parse().ok()
}

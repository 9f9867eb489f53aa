//! Dragonfly's manager, Kraken's proxy and Harbor's API, which refuse what the real ones would.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Request, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::site::*;
use crate::support::image::DOCKER_MANIFEST;

pub const TOKEN: &str = "dragonflys-s3cret";
pub const CREATE_JOB: &str = "POST /oapi/v1/jobs";
pub const FIRST_JOB: &str = "GET /oapi/v1/jobs/1";

#[derive(Default)]
pub struct State {
    /// Each request's method and path, and its headers.
    pub calls: Vec<(String, HeaderMap)>,
    /// How many more times each call gets a 500, which quotes its `Authorization`.
    pub failures: HashMap<&'static str, usize>,
    /// Dragonfly's jobs, or the targets of the events that Kraken acted on.
    pub accepted: Vec<Value>,
    /// Merged into a job from its second poll on, instead of plain success.
    pub ending: Option<Value>,
    /// The loopback URLs that Dragonfly can pull from, by the URLs that stand for them.
    pub registries: HashMap<String, String>,
}

pub struct Provider {
    pub state: Arc<Mutex<State>>,
    kind: &'static str,
    url: String,
    _running: DropGuard,
}

impl Provider {
    pub fn dragonfly(upstream: &Registry) -> Self {
        let provider = Self::start("dragonfly");
        provider.state.lock().registries.insert(upstream.url(), upstream.url());
        provider
    }

    pub fn kraken() -> Self {
        Self::start("kraken")
    }

    /// On a thread of its own, so that a test may block.
    fn start(kind: &'static str) -> Self {
        let (state, stop) = (Arc::<Mutex<State>>::default(), CancellationToken::new());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let provider = Self { state: state.clone(), kind, url, _running: stop.clone().drop_guard() };
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                let state = state.clone();
                let service = service_fn(move |request| answer(kind, state.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(stop.run_until_cancelled_owned(serve)));
        provider
    }

    /// An instance that is named after its provider.
    pub fn instance(&self, extra: Value) -> Value {
        let login = json!({"auth_mode": "bearer", "auth_data": {"token": TOKEN}});
        let instance = json!({"name": self.kind, "provider": self.kind, "endpoint": self.url});
        with(with(instance, if self.kind == "dragonfly" { login } else { json!({}) }), extra)
    }

    pub fn fail(&self, call: &'static str, times: usize) {
        self.state.lock().failures.insert(call, times);
    }

    pub fn count(&self, call: &str) -> usize {
        self.state.lock().calls.iter().filter(|(seen, _)| seen == call).count()
    }

    /// One part of each thing that it accepted.
    pub fn accepted(&self, pointer: &str) -> Value {
        self.state.lock().accepted.iter().map(|it| it.pointer(pointer).cloned()).collect()
    }
}

async fn answer(
    kind: &str,
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(Body::new(body), MIB).await.unwrap();
    let call = format!("{} {}", head.method, head.uri.path());
    let login = head.headers.get("authorization").map_or("", |it| it.to_str().unwrap());
    state.lock().calls.push((call.clone(), head.headers.clone()));
    let left =
        state.lock().failures.get_mut(call.as_str()).map(|n| std::mem::replace(n, n.saturating_sub(1)));
    let result = match (kind, call.as_str()) {
        _ if left > Some(0) => Err((500, format!("cannot serve {login}"))),
        ("kraken", "GET /health") => return Ok("OK".into_response()),
        ("kraken", "POST /registry/notifications") => match notify(&state, &body) {
            Some(()) => return Ok(().into_response()),
            None => Err((500, "bad JSON".into())),
        },
        ("dragonfly", "GET /healthy") => Ok(json!("OK")),
        ("dragonfly", _) if login != format!("Bearer {TOKEN}") => Err((401, "Unauthorized".into())),
        ("dragonfly", CREATE_JOB) => create_job(&state, &body).await,
        _ => poll_job(&state.lock(), &call).ok_or((404, "Not Found".into())),
    };
    let (status, body) =
        result.map_or_else(|(status, why)| (status, json!({"message": why})), |it| (200, it));
    Ok((StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response())
}

/// Kraken ignores what it cannot use, and answers 200 all the same.
fn notify(state: &Mutex<State>, body: &[u8]) -> Option<()> {
    for event in serde_json::from_slice::<Value>(body).ok()?["events"].as_array()? {
        event["id"].as_str().and(humantime::parse_rfc3339(event["timestamp"].as_str()?).ok())?;
        if event["action"] == "push" && event["target"]["mediaType"] == DOCKER_MANIFEST {
            state.lock().accepted.push(event["target"].clone());
        }
    }
    Some(())
}

#[derive(Deserialize)]
#[allow(dead_code, reason = "a wrong type is refused")]
struct Job {
    r#type: String,
    args: Arguments,
    scheduler_cluster_ids: Option<Vec<u32>>,
}

#[derive(Deserialize)]
#[allow(dead_code, reason = "a wrong type is refused")]
struct Arguments {
    r#type: String,
    url: String,
    platform: Option<String>,
    scope: Option<String>,
    headers: Option<HashMap<String, String>>,
}

/// The manager pulls the manifest before it answers. This one pulls the layers too, for its peers.
async fn create_job(state: &Mutex<State>, body: &[u8]) -> Result<Value, (u16, String)> {
    let Job { r#type, args, .. } = serde_json::from_slice(body).map_err(|error| (422, error.to_string()))?;
    let platform = args.platform.unwrap_or("linux/amd64".into());
    let place =
        args.url.split_once("/v2/").and_then(|(base, rest)| Some((base, rest.split_once("/manifests/")?)));
    let is_valid = r#type == "preheat" && args.r#type == "image" && !platform.contains('(');
    let (base, (repository, reference)) = place.filter(|_| is_valid).ok_or((422, "invalid job".into()))?;
    let registry = state.lock().registries.get(base).cloned().ok_or((500, format!("cannot reach {base}")))?;
    let client = Client::new(&registry).architecture(platform.split('/').nth(1).unwrap());
    client.pull(repository, reference).await.map_err(|error| (500, error.to_string()))?;
    let (job, mut state) = (serde_json::from_slice::<Value>(body).unwrap(), state.lock());
    state.accepted.push(job.clone());
    Ok(with(job, json!({"id": state.accepted.len(), "state": "PENDING", "result": null})))
}

fn poll_job(state: &State, call: &str) -> Option<Value> {
    let id: usize = call.strip_prefix("GET /oapi/v1/jobs/")?.parse().ok()?;
    let job = with(
        state.accepted.get(id.checked_sub(1)?)?.clone(),
        json!({"id": id, "state": "PENDING", "result": null}),
    );
    let is_first = state.calls.iter().filter(|(seen, _)| seen == call).count() == 1;
    Some(if is_first { job } else { with(job, state.ending.clone().unwrap_or(json!({"state": "SUCCESS"}))) })
}

/// Harbor's API beside a registry. It takes only [`OWNER`]'s password, and not a registry token.
pub struct Harbor(Arc<Mutex<HashMap<String, Value>>>);

impl Harbor {
    pub fn beside(upstream: &Registry) -> Self {
        upstream.set(|it| it.auth = Auth::Bearer);
        upstream.add_user(OWNER.user, OWNER.password);
        let harbor = Self(Arc::default());
        let artifacts = harbor.0.clone();
        let script = move |seen: &Seen, reply: &mut Reply| {
            let Some(route) = seen.path.strip_prefix("/api/v2.0/") else { return };
            *reply = match route.split('/').collect::<Vec<_>>()[..] {
                ["ping"] => Reply::new(200, "Pong"),
                _ if seen.header("authorization") != Some(&OWNER.basic()) => {
                    Reply::error(401, "UNAUTHORIZED")
                }
                ["projects", "team", "repositories", "app" | "web%252Fui", "artifacts", digest] => {
                    let known = artifacts.lock().get(digest).cloned().unwrap_or_default();
                    let part =
                        |key, switch| seen.parameter(switch).filter(|it| *it == "true").map(|_| &known[key]);
                    let (labels, scans) = (part("labels", "with_label"), part("scans", "with_scan_overview"));
                    Reply::json(&json!({"digest": digest, "labels": labels, "scan_overview": scans}))
                }
                _ => Reply::error(404, "NOT_FOUND"),
            };
        };
        upstream.inject(Kind::Other, Fault::script(script));
        harbor
    }

    /// The upstream's settings for a proxy that may use the API.
    pub fn login(password: &str) -> Value {
        origin(json!({"username": OWNER.user, "password": password}))
    }

    pub fn label(&self, image: &Image, names: &[&str]) {
        let labels = names.iter().map(|name| json!({"id": 1, "name": name})).collect();
        self.0.lock().entry(image.digest().into()).or_default()["labels"] = labels;
    }

    pub fn scan(&self, image: &Image, status: &str, severity: &str) {
        let report = json!({"report_id": "r1", "scan_status": status, "severity": severity});
        self.0.lock().entry(image.digest().into()).or_default()["scans"] =
            json!({"application/vnd.security.vulnerability.report; version=1.1": report});
    }
}

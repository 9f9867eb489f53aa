//! What the drivers of other machines share: calls with their login and retries, and choosing platforms.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, header};
use reqwest::{Certificate, Client};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Errand, Fault, Outcome};
use crate::cache::Puller;
use crate::cache::Target;
use crate::config::InstanceSpec;
use crate::oci::{ImageRef, Leaf};
use crate::preheat::Artifact;
use crate::upstream::root_cause;

/// Dragonfly and Kraken fetch a manifest before they answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_LIMIT: usize = 16 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Dragonfly gives up on a job after one hour.
const JOB_LIMIT: Duration = Duration::from_hours(2);

pub struct Remote {
    client: Client,
    base: String,
    retries: usize,
    /// To be struck from whatever the other side says.
    secrets: Vec<String>,
}

impl Remote {
    pub fn new(instance: &InstanceSpec, retries: usize) -> Outcome<Self> {
        let headers = instance.login().ok_or_else(|| Fault::of("auth_data cannot be sent as headers"))?;
        let authorities = instance
            .extensions
            .get("ca")
            .and_then(Value::as_str)
            .map(|pem| Certificate::from_pem_bundle(pem.as_bytes()));
        let sent = headers.values().flat_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let secrets = instance
            .auth_data
            .0
            .iter()
            .map(|(_, secret)| secret.expose())
            .chain(sent)
            .filter(|it| it.len() > 3)
            .map(String::from)
            .collect();
        let builder = Client::builder().default_headers(headers).redirect(reqwest::redirect::Policy::none());
        let builder = builder.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT);
        let client =
            authorities.transpose().and_then(|all| builder.tls_certs_merge(all.unwrap_or_default()).build());
        let base = instance.endpoint.as_ref().map(|url| url.as_str().into()).unwrap_or_default();
        Ok(Self { client: client.map_err(|error| Fault(root_cause(error)))?, base, retries, secrets })
    }

    /// An answer that is not JSON is `null`.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Outcome<Value> {
        let mut answer = self.call_once(method.clone(), path, body).await;
        for retry in 0..self.retries {
            if answer.is_err() {
                sleep(FIRST_PAUSE * (1 << retry)).await;
                answer = self.call_once(method.clone(), path, body).await;
            }
        }
        answer.map_err(|cause| Fault(format!("{method} {}{path}: {cause}", self.base)))
    }

    async fn call_once(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, String> {
        let mut request = self
            .client
            .request(method, format!("{}{path}", self.base))
            .header(header::ACCEPT, "application/json");
        if let Some(body) = body {
            request = request.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let (mut response, mut bytes) = (request.send().await.map_err(root_cause)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
            if bytes.len() + chunk.len() > ANSWER_LIMIT {
                return Err("its answer is over the limit of 16 MiB".into());
            }
            bytes.extend_from_slice(&chunk);
        }
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if response.status().is_success() {
            return Ok(answer);
        }
        let cause = [&answer["error"], &answer["message"]].map(|text| self.quote(text)).concat();
        Err(format!("it answered {} {cause}", response.status()).trim_end().into())
    }

    /// The other side's words, fit for a record and a log.
    pub fn quote(&self, text: &Value) -> String {
        let text = self.secrets.iter().fold(text.as_str().unwrap_or_default().to_owned(), |text, secret| {
            text.replace(secret, "<secret>")
        });
        text.chars().filter(|c| !c.is_control()).take(500).collect()
    }
}

/// Spaces out the polls of one job, more as it gets older.
pub struct Polling(Instant);

impl Polling {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub async fn pause(&self) -> Outcome<()> {
        if self.0.elapsed() > JOB_LIMIT {
            return Err(Fault::of("it has not ended after two hours"));
        }
        sleep((self.0.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(10))).await;
        Ok(())
    }
}

impl Errand {
    /// The images that the wanted platforms take, which are also noted in `artifact`.
    pub(super) async fn images_of(
        &self,
        image: &ImageRef,
        artifact: &mut Artifact,
    ) -> Outcome<(Arc<Target>, Vec<Leaf>)> {
        let target = self.cache.view().target(&image.name).await.map_err(Fault::of)?;
        let (root, _) = target.manifest(&image.reference(), &Puller::OPERATOR).await.map_err(Fault::of)?;
        let leaves = target.images_of(&root, &self.wishes).await.map_err(Fault::of)?;
        artifact.describe(root.manifest.digest, &leaves);
        Ok((target, leaves))
    }
}

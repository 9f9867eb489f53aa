//! A Dragonfly manager's open API.

use std::sync::Arc;

use http::Method;
use serde_json::{Map, Value, json};

use super::local::Local;
use super::remote::{Polling, Remote};
use super::{Description, Driver, Errand, Fault, Outcome};
use crate::config::{InstanceSpec, Provider};
use crate::oci::ImageRef;
use crate::preheat::Artifact;

const JOBS: &str = "/oapi/v1/jobs";

pub struct Dragonfly {
    remote: Remote,
    clusters: Value,
    arguments: Map<String, Value>,
}

pub struct Jobs {
    open: Vec<i64>,
    polling: Polling,
    /// Keeps what the peers pull from here until they have.
    _warmed: Option<<Local as Driver>::Ticket>,
}

impl Driver for Dragonfly {
    const DESCRIPTION: Description = Description {
        id: Provider::Dragonfly,
        description: "A Dragonfly manager. It gets one job for each platform.",
        reports_progress: true,
    };
    type Ticket = Jobs;

    fn new(instance: &InstanceSpec, retries: usize) -> Outcome<Self> {
        let mut arguments = instance.extensions.clone();
        arguments.remove("ca");
        let clusters = arguments.remove("scheduler_cluster_ids").unwrap_or_default();
        Ok(Self { remote: Remote::new(instance, retries)?, clusters, arguments })
    }

    async fn check_health(&self) -> Outcome<()> {
        self.remote.call(Method::GET, "/healthy", None).await.map(drop)
    }

    async fn preheat(
        &self,
        errand: &Arc<Errand>,
        image: &ImageRef,
        artifact: &mut Artifact,
    ) -> Outcome<Jobs> {
        let (target, leaves) = errand.images_of(image, artifact).await?;
        let (mut repository_url, mut warmed) = (target.upstream.url_of(target.name().repository()), None);
        if let Some(here) = &target.config.external_url {
            let ticket = warmed.insert(Local.preheat(errand, image, artifact).await?);
            while !Local.check_progress(ticket, artifact).await? {}
            repository_url = format!(
                "{}/v2/{}/{}",
                here.as_str(),
                image.name.registry().as_path_component(),
                image.name.repository()
            );
        }
        let mut open = Vec::new();
        for leaf in leaves {
            // By the platform's own digest, since the manager does not choose as containerd does.
            let mut arguments = Value::Object(self.arguments.clone());
            (arguments["type"], arguments["url"]) =
                ("image".into(), format!("{repository_url}/manifests/{}", leaf.digest).into());
            if let Some(platform) = leaf.platform {
                arguments["platform"] = platform.without_version().to_string().into();
            }
            let job = json!({"type": "preheat", "args": arguments, "scheduler_cluster_ids": self.clusters});
            let created = self.remote.call(Method::POST, JOBS, Some(&job)).await?;
            open.push(created["id"].as_i64().ok_or_else(|| Fault::of("Dragonfly's answer has no job id"))?);
        }
        Ok(Jobs { open, polling: Polling::start(), _warmed: warmed })
    }

    async fn check_progress(&self, jobs: &mut Jobs, artifact: &mut Artifact) -> Outcome<bool> {
        jobs.polling.pause().await?;
        while let Some(&id) = jobs.open.last() {
            let job = self.remote.call(Method::GET, &format!("{JOBS}/{id}"), None).await?;
            let states = || each(&job["result"]["job_states"]);
            match job["state"].as_str() {
                Some("SUCCESS") => jobs.open.pop(),
                Some("FAILURE") => {
                    let causes: Vec<_> =
                        states().take(5).map(|state| self.remote.quote(&state["error"])).collect();
                    return Err(Fault(format!("Dragonfly's job {id} failed: {}", causes.join("; "))));
                }
                Some(_) => return Ok(false),
                None => return Err(Fault(format!("Dragonfly gives no state for its job {id}"))),
            };
            // One peer's success is enough for Dragonfly.
            let failures: Vec<_> = states()
                .flat_map(|state| each(&state["results"]))
                .flat_map(|it| each(&it["failure_tasks"]))
                .collect();
            if let Some(first) = failures.first() {
                let cause = self.remote.quote(&first["description"]);
                artifact.note = Some(format!(
                    "Job {id} succeeded, but {} of its tasks failed, such as with: {cause}",
                    failures.len()
                ));
            }
        }
        Ok(true)
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

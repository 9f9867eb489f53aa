//! Another layerhaul, such as one at an edge site. It pulls from its own upstreams.

use std::sync::Arc;

use http::Method;
use serde_json::json;

use super::remote::{Polling, Remote};
use super::{Description, Driver, Errand, Fault, Outcome};
use crate::config::{InstanceSpec, Provider};
use crate::oci::ImageRef;
use crate::preheat::{Artifact, Execution, Status};

const EXECUTIONS: &str = "/preheat/executions";

pub struct Layerhaul(Remote);

impl Driver for Layerhaul {
    const DESCRIPTION: Description =
        Description { id: Provider::Layerhaul, description: "Another layerhaul.", reports_progress: true };
    const PARALLEL_ARTIFACTS: usize = 16;
    type Ticket = (i64, Polling);

    fn new(instance: &InstanceSpec, retries: usize) -> Outcome<Self> {
        Remote::new(instance, retries).map(Self)
    }

    /// Unlike `/healthz`, this tries the login too.
    async fn check_health(&self) -> Outcome<()> {
        let listed = self.0.call(Method::GET, &format!("{EXECUTIONS}?page_size=0"), None).await?;
        if listed.is_array() { Ok(()) } else { Err(not_a_layerhaul()) }
    }

    /// Runtime classes go as their platforms, since the other side need not know them.
    async fn preheat(
        &self,
        errand: &Arc<Errand>,
        image: &ImageRef,
        _: &mut Artifact,
    ) -> Outcome<Self::Ticket> {
        let is_chosen = !errand.order.platforms.is_empty() || !errand.order.runtime_classes.is_empty();
        let platforms: Vec<_> =
            errand.wishes.iter().filter(|_| is_chosen).flat_map(|wish| &wish.selector).collect();
        let order = json!({"images": [image.to_string()], "platforms": platforms});
        let id = self.0.call(Method::POST, EXECUTIONS, Some(&order)).await?["id"].as_i64();
        Ok((id.ok_or_else(not_a_layerhaul)?, Polling::start()))
    }

    async fn check_progress(
        &self,
        (id, polling): &mut Self::Ticket,
        artifact: &mut Artifact,
    ) -> Outcome<bool> {
        let answer = self.0.call(Method::GET, &format!("{EXECUTIONS}/{id}?wait=1"), None).await?;
        let (error, note) = (self.0.quote(&answer["error"]), self.0.quote(&answer["artifacts"][0]["note"]));
        let mut record: Execution = serde_json::from_value(answer).map_err(|_| not_a_layerhaul())?;
        let Artifact { digest, platforms, bytes_done, bytes_total, .. } =
            record.artifacts.pop().unwrap_or_default();
        let note = Some(note).filter(|note| !note.is_empty());
        *artifact = Artifact { digest, platforms, bytes_done, bytes_total, note, ..artifact.clone() };
        match record.status {
            Status::Finished => Ok(true),
            Status::Pending | Status::Running => polling.pause().await.map(|()| false),
            ended => Err(Fault(format!("its execution {id} is {ended}: {error}"))),
        }
    }
}

fn not_a_layerhaul() -> Fault {
    Fault::of("it does not answer as a layerhaul does")
}

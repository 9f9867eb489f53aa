//! A Kraken proxy, which takes a registry's notifications.

use std::sync::Arc;

use http::Method;
use serde_json::json;

use super::remote::Remote;
use super::{Description, Driver, Errand, Outcome};
use crate::clock::Moment;
use crate::config::{InstanceSpec, Provider};
use crate::oci::ImageRef;
use crate::preheat::Artifact;

/// The one type that every version of Kraken acts on, whatever the manifest really is.
const MEDIA_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

pub struct Kraken(Remote);

impl Driver for Kraken {
    const DESCRIPTION: Description = Description {
        id: Provider::Kraken,
        description: "A Kraken proxy. It reports neither progress nor failure.",
        reports_progress: false,
    };
    type Ticket = ();

    fn new(instance: &InstanceSpec, retries: usize) -> Outcome<Self> {
        Remote::new(instance, retries).map(Self)
    }

    async fn check_health(&self) -> Outcome<()> {
        self.0.call(Method::GET, "/health", None).await.map(drop)
    }

    /// Given an index, Kraken would warm its entries' manifests and no layer.
    async fn preheat(&self, errand: &Arc<Errand>, image: &ImageRef, artifact: &mut Artifact) -> Outcome<()> {
        let (target, leaves) = errand.images_of(image, artifact).await?;
        let repository = target.name().repository();
        for leaf in leaves {
            let url = format!("{}/manifests/{}", target.upstream.url_of(repository), leaf.digest);
            let pushed = json!({"mediaType": MEDIA_TYPE, "digest": leaf.digest, "repository": repository.as_str(), "url": url});
            let event = json!({"id": leaf.digest.hex(), "timestamp": Moment::now(), "action": "push", "target": pushed});
            self.0.call(Method::POST, "/registry/notifications", Some(&json!({"events": [event]}))).await?;
        }
        Ok(())
    }

    async fn check_progress(&self, (): &mut (), artifact: &mut Artifact) -> Outcome<bool> {
        artifact.note = Some(
            "Kraken took the request. It reports no progress, so whether it warmed the image is unknown."
                .into(),
        );
        Ok(true)
    }
}

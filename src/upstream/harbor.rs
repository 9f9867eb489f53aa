//! What Harbor knows about an artifact, beyond the registry API.

use bytes::Bytes;
use serde_json::Value;

use super::error::{Result, UpstreamError};
use super::transport::Request;
use super::{Identity, Route};
use crate::oci::{Digest, MANIFEST_LIMIT, Severity};

pub struct HarborArtifact {
    pub labels: Vec<String>,
    /// The worst finding of a scan that succeeded, or why there is none.
    pub severity: std::result::Result<Severity, String>,
}

impl Route {
    /// `NotFound` if the upstream is not a Harbor.
    pub async fn harbor_artifact(&self, digest: &Digest) -> Result<HarborArtifact> {
        if self.upstream.is_offline {
            return Err(UpstreamError::Offline);
        }
        let (endpoint, _place) =
            (&self.upstream.main, self.upstream.admit(&self.upstream.allowance.lookups)?);
        let full = endpoint.prefixed(&self.repository);
        let (project, repository) = full.split_once('/').ok_or(UpstreamError::NotFound)?;
        // Harbor wants the slashes encoded twice.
        let repository = repository.replace('/', "%252F");
        let mut request = endpoint.request_beside(&format!(
            "../api/v2.0/projects/{project}/repositories/{repository}/artifacts/{digest}"
        ))?;
        request.to.url.set_query(Some("with_label=true&with_scan_overview=true"));
        // Registry tokens do not work here.
        if self.identity == Identity::Configured {
            let credentials = endpoint.configured_credentials(&self.repository, None).await?;
            (request.authorization, request.with_certificate) =
                (credentials.and_then(|it| it.basic_header()), true);
        }
        let body = match self.ask_harbor(request).await {
            // Other registries refuse a path that they do not know, too.
            Err(refusal @ (UpstreamError::Refused | UpstreamError::Invalid(_))) => {
                return Err(match self.ask_harbor(endpoint.request_beside("../api/v2.0/ping")?).await {
                    Ok(answer) if answer.trim_ascii().eq_ignore_ascii_case(b"pong") => refusal,
                    Ok(_) | Err(UpstreamError::Refused | UpstreamError::Invalid(_)) => {
                        UpstreamError::NotFound
                    }
                    Err(error) => error,
                });
            }
            body => body?,
        };
        let artifact: Value = serde_json::from_slice(&body).unwrap_or_default();
        if artifact["digest"] != digest.to_string() {
            return Err(UpstreamError::NotFound);
        }
        let labels =
            artifact["labels"].as_array().into_iter().flatten().flat_map(|label| label["name"].as_str());
        Ok(HarborArtifact {
            labels: labels.map(String::from).collect(),
            severity: severity(&artifact["scan_overview"]),
        })
    }

    async fn ask_harbor(&self, request: Request) -> Result<Bytes> {
        let (endpoint, patience) = (&self.upstream.main, self.upstream.timeouts.upstream_answer);
        let ask =
            async { endpoint.transport.send(request).await?.success().await?.body(MANIFEST_LIMIT).await };
        tokio::time::timeout(patience, ask)
            .await
            .map_err(|_| UpstreamError::silence(endpoint.authority(), patience))?
    }
}

fn severity(overview: &Value) -> std::result::Result<Severity, String> {
    let mut worst = Err("Harbor has not scanned it".to_owned());
    for report in overview.as_object().into_iter().flat_map(|reports| reports.values()) {
        let (status, severity) = (
            report["scan_status"].as_str().unwrap_or_default(),
            report["severity"].as_str().unwrap_or_default(),
        );
        if status != "Success" {
            return Err(format!("Harbor's scan has the status {:?}", format!("{status:.40}")));
        }
        let severity: Severity = severity
            .parse()
            .map_err(|_| format!("Harbor gives its severity as {:?}", format!("{severity:.40}")))?;
        worst = Ok(severity.max(worst.unwrap_or(severity)));
    }
    worst
}

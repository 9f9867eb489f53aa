//! The `MutatingWebhookConfiguration` with which an API server calls `/admission`.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::error::{Result, unfit};
use super::{Authorities, KubernetesNamespace, Mirror};
use crate::config::{ADMISSION_PATH, BaseUrl, is_dns_label};
use crate::oci::Invalid;

/// `name[:port]`.
#[derive(Clone, Debug)]
pub struct KubernetesService {
    name: String,
    port: u16,
}

impl FromStr for KubernetesService {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let (name, port) = text.split_once(':').unwrap_or((text, "443"));
        match port.parse::<NonZeroU16>() {
            Ok(port) if name.len() <= 63 && is_dns_label(name) => {
                Ok(Self { name: name.into(), port: port.get() })
            }
            _ => Err(Invalid::new("Service", text, "expected name or name:port, with no namespace")),
        }
    }
}

pub enum WebhookAddress {
    Url(BaseUrl),
    /// In the mirror's namespace.
    Service(KubernetesService),
}

pub struct Webhook {
    pub address: WebhookAddress,
    /// The mirror's own, whose Pods could not start if they had to pull through it.
    pub namespace: KubernetesNamespace,
    pub also_skipped: Vec<KubernetesNamespace>,
    pub ca: Option<Authorities>,
}

impl Webhook {
    /// It is called again if a later webhook adds a container.
    pub fn registration(&self) -> Result<String> {
        let skipped = self.also_skipped.iter().chain([&self.namespace]);
        let skipped = json!(skipped.map(KubernetesNamespace::as_str).collect::<BTreeSet<_>>());
        let ca = self.ca.as_ref().map(|ca| format!("\n      caBundle: {}", STANDARD.encode(ca.as_str())));
        let (address, ca) = (self.address()?, ca.unwrap_or_default());
        Ok(format!(
            "apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: layerhaul
webhooks:
  - name: images.layerhaul.internal
    admissionReviewVersions: [v1]
    clientConfig:
      {address}{ca}
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: None
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {skipped}
    rules:
      - apiGroups: [\"\"]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      - apiGroups: [\"\"]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/ephemeralcontainers]"
        ))
    }

    fn address(&self) -> Result<String> {
        match &self.address {
            WebhookAddress::Service(KubernetesService { name, port }) => {
                let namespace = self.namespace.as_str();
                let service =
                    json!({"namespace": namespace, "name": name, "port": port, "path": ADMISSION_PATH});
                Ok(format!("service: {service}"))
            }
            WebhookAddress::Url(url) => {
                let mirror = Mirror::at(url.clone());
                if mirror.is_plain() {
                    return unfit(format_args!(
                        "Kubernetes calls webhooks only over HTTPS, not at {}; set tls, or give --mirror or --service",
                        mirror.base()
                    ));
                }
                mirror.validate()?;
                Ok(format!("url: {}", json!(format!("{}{ADMISSION_PATH}", mirror.base()))))
            }
        }
    }
}

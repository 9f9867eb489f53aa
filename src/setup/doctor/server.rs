//! The proxy, as a node that has not signed in meets it.

use std::time::Duration;

use http::header;
use reqwest::{Client, Response};
use serde_json::Value;

use super::Finding;
use crate::oci::ImageRef;
use crate::setup::facts::Mirror;
use crate::upstream::root_cause;

/// As long as containerd waits for headers.
const PATIENCE: Duration = Duration::from_secs(30);

/// Pings it, and then asks for each image's manifest as containerd does.
pub async fn check_mirror(mirror: &Mirror, images: &[ImageRef]) -> Vec<Finding> {
    let (base, subject) = (mirror.base(), format!("proxy {}", mirror.base()));
    let get = async |path: &str| {
        let client = Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none()).build();
        client.map_err(root_cause)?.get(format!("{base}/v2/{path}")).send().await.map_err(root_cause)
    };
    let failed = |detail: String, fix| vec![Finding::failure(&subject, detail, fix)];
    match get("").await {
        Ok(answer) if is_registry(&answer) => {}
        Ok(answer) => {
            let detail = format!("/v2/ answers {}, and not as a registry does", answer.status());
            return failed(detail, "correct the URL, or let the reverse proxy pass /v2/ on");
        }
        Err(cause) if cause.contains("certificate") => {
            let fix =
                "if its authority is private, name it in SSL_CERT_FILE for doctor and in --ca for setup";
            return failed(format!("it cannot be trusted: {cause}"), fix);
        }
        Err(cause) => {
            let fix = "start `layerhaul serve`, and check http:// or https://, the port, and that its listen \
                       address is one that this node reaches";
            return failed(format!("it cannot be reached: {cause}"), fix);
        }
    }
    let mut findings = vec![Finding::ok(&subject, "it answers as a registry")];
    for image in images {
        let ns: String = form_urlencoded::byte_serialize(image.name.registry().as_str().as_bytes()).collect();
        let path = format!("{}/manifests/{}?ns={ns}", image.name.repository(), image.reference());
        findings.push(match get(&path).await {
            Ok(answer) => judge(image, answer).await,
            Err(cause) => Finding::failure(image, cause, "see the proxy's log"),
        });
    }
    findings
}

fn is_registry(answer: &Response) -> bool {
    let has = |name: &str| answer.headers().contains_key(name);
    answer.status() == 200 && has("docker-distribution-api-version")
        || answer.status() == 401 && has(header::WWW_AUTHENTICATE.as_str())
}

async fn judge(image: &ImageRef, mut answer: Response) -> Finding {
    let fix = match answer.status().as_u16() {
        200 if answer.headers().contains_key(header::WARNING) => {
            return Finding::warning(image, "the proxy serves a copy that may be stale", "mend its upstream");
        }
        200 => return Finding::ok(image, "the proxy serves its manifest"),
        401 => {
            "check the name; if it is private, give pods a pull secret, or add share or a pullPrivate rule"
        }
        403 => "list its registry in upstreams, and let an access rule allow this node to pull it",
        404 => "check the name, and where `layerhaul resolve --explain` maps it",
        _ => "mend its upstream; the proxy's log has more",
    };
    let body = answer.chunk().await.ok().flatten().unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = body["errors"][0]["message"].as_str().unwrap_or("no reason given");
    Finding::failure(image, format!("the proxy answers {}: {message:.500}", answer.status()), fix)
}

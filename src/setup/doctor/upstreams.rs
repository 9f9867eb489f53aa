//! Each upstream and its credentials, as the server finds them.

use futures_util::future::join_all;

use super::{Finding, Verdict};
use crate::config::Config;
use crate::oci::Registry;
use crate::upstream::{LoginCheck, Probe, Upstream, UpstreamError};

/// With no token from before, so that a revoked login shows. Wildcards and hosted registries name nothing to dial.
pub async fn check_upstreams(config: &Config) -> Vec<Finding> {
    let listed = config.upstreams.registries().filter_map(|it| Some((it, config.upstreams.find(it)?)));
    let checks = listed.filter(|(_, settings)| !settings.is_hosted).map(async |(registry, settings)| {
        match Upstream::new(registry.clone(), settings.clone(), Default::default(), config) {
            Ok(upstream) => upstream.probe().await.into_iter().map(|it| judge(registry, it)).collect(),
            Err(error) => vec![Finding::failure(format!("upstream {registry}"), error, "correct its url")],
        }
    });
    join_all(checks).await.into_iter().flatten().collect()
}

fn judge(registry: &Registry, Probe { server, is_mirror, login }: Probe) -> Finding {
    let subject =
        if is_mirror { format!("mirror {server} of {registry}") } else { format!("upstream {registry}") };
    let finding = match login {
        Ok(LoginCheck::NotConfigured) => Finding::ok(subject, "it answers"),
        Ok(LoginCheck::Accepted) => Finding::ok(subject, "it answers, and accepts the credentials"),
        Ok(LoginCheck::Untried) => Finding::ok(subject, "it answers, and asks for no credentials at /v2/"),
        Err(UpstreamError::Offline) => Finding::ok(subject, "not dialled, since the proxy is offline"),
        Ok(LoginCheck::NotFound) => Finding::warning(
            subject,
            format!("it answers, but its dockerConfigFile or helper has no login for all of {server}"),
            "add one, unless those for single repositories are enough",
        ),
        Ok(LoginCheck::Refused) => Finding::failure(
            subject,
            "it refuses the credentials",
            "renew its password, identityToken, dockerConfigFile or credentialHelper",
        ),
        Ok(LoginCheck::Withheld(service)) => Finding::failure(
            subject,
            format!("the credentials are kept from its token service, {service}"),
            "list that host in its tokenHosts; it must use TLS if the registry does",
        ),
        Ok(LoginCheck::Failed(error)) => Finding::failure(
            subject,
            format!("the credentials cannot be tried: {error}"),
            "make its credential helper or token service work from the proxy's machine",
        ),
        Err(UpstreamError::NotFound) => Finding::failure(
            subject,
            format!("{server} has no /v2/"),
            "correct its url, which /v2 is appended to",
        ),
        Err(error @ UpstreamError::Limited { .. }) => {
            Finding::warning(subject, error, "give it credentials with a higher limit, or raise cache.tagTtl")
        }
        Err(error) if error.to_string().contains("certificate") => {
            Finding::failure(subject, error, "name its authority in caFile, and check the proxy's clock")
        }
        Err(error) => Finding::failure(
            subject,
            error,
            "check its url, and DNS, the firewall and HTTPS_PROXY on the proxy's machine",
        ),
    };
    // Pulls go on without a mirror.
    let is_minor = is_mirror && finding.verdict == Verdict::Failure;
    Finding { verdict: if is_minor { Verdict::Warning } else { finding.verdict }, ..finding }
}

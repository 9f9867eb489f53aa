//! The ping, our challenge, and the token endpoint that it leads to.

use http::{HeaderValue, Method, StatusCode, header};
use hyper::body::Incoming;
use serde_json::json;

use super::error::RegistryError;
use super::route::parameter;
use super::{Answer, Exchange, json_response};
use crate::access::{Proof, Source, TOKEN_LIFETIME, forwards_any_login};
use crate::config::Credentials;
use crate::oci::ErrorCode;
use crate::server::inbound::collect;

const FORM_LIMIT: usize = 32 << 10;

impl Exchange<'_> {
    /// Docker and Podman learn challenges here alone, so this asks whenever any request could need a login.
    pub(super) fn ping(&self) -> Answer {
        let config = &self.view.config;
        let could_need_login = config.users.is_some()
            || forwards_any_login(config)
            || config.upstreams.hosted().next().is_some();
        if could_need_login && !self.is_acceptable(self.visitor().proof) {
            return Err(RegistryError::unauthorized("get a token, which anonymous clients can too"));
        }
        Ok(json_response(&json!({})))
    }

    /// Whether `docker login` should succeed. An upstream's login can only be tried on a repository.
    fn is_acceptable(&self, proof: &Proof) -> bool {
        match proof {
            Proof::Nothing | Proof::Invalid => false,
            Proof::Foreign(..) => forwards_any_login(&self.view.config),
            Proof::Guest | Proof::Admin | Proof::User(_) => true,
        }
    }

    pub(super) fn challenge(&self, source: Option<&Source>) -> Option<HeaderValue> {
        let mut realm = format!("{}/v2/token", self.peer.base_url(&self.view.config, &self.request));
        if let Some(source) = source.filter(|source| source.is_from_ns) {
            realm = format!("{realm}?for={}", self.app.access.seal_registry(source.name.registry())?);
        }
        let actions = if self.is_read() { "pull" } else { "pull,push" };
        let scope = source
            .map(|it| format!(r#",scope="repository:{}:{actions}""#, it.name.repository()))
            .unwrap_or_default();
        // With one of these, containerd gets one new token instead of repeating the old.
        let error = match self.visitor().proof {
            Proof::Nothing => "",
            Proof::Invalid => r#",error="invalid_token""#,
            _ => r#",error="insufficient_scope""#,
        };
        format!(r#"Bearer realm="{realm}",service="layerhaul"{scope}{error}"#).try_into().ok()
    }

    pub(super) async fn token(&self, body: Incoming) -> Answer {
        let (config, access) = (&self.view.config, &self.app.access);
        let (proof, has_scope) = match self.request.method {
            Method::POST => self.examine_form(body).await?,
            _ => (
                self.visitor().proof.clone(),
                parameter(&self.request, "scope").is_some_and(|it| !it.is_empty()),
            ),
        };
        // Only a login can fail. A pull with credentials that are of no use may still be a public one.
        let is_login = !has_scope && parameter(&self.request, "for").is_none();
        if is_login && !matches!(proof, Proof::Nothing) && !self.is_acceptable(&proof) {
            return Err(RegistryError::unauthorized("the user name or the password is wrong"));
        }
        let token =
            match (parameter(&self.request, "for").map(|sealed| access.open_registry(&sealed)), &proof) {
                (Some(None), Proof::Foreign(..)) => access.issue(config, &Proof::Guest, None),
                (registry, _) => access.issue(config, &proof, registry.flatten().as_ref()),
            };
        let failed = || {
            RegistryError::new(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unavailable, "cannot seal a token")
        };
        let token = token.ok_or_else(failed)?;
        let mut response = json_response(
            &json!({"token": token, "access_token": token, "expires_in": TOKEN_LIFETIME.as_secs()}),
        );
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    /// OAuth2, as containerd sends it. Also says whether the form has a scope.
    async fn examine_form(&self, body: Incoming) -> Result<(Proof, bool), RegistryError> {
        let bad = |message| RegistryError::new(StatusCode::BAD_REQUEST, ErrorCode::Unsupported, message);
        let form = collect(body, FORM_LIMIT, self.view.config.timeouts.client_idle).await;
        let form = form.map_err(|_| bad("expected a form of 32 KiB at most"))?;
        let field = |name: &str| {
            form_urlencoded::parse(&form).find(|(key, it)| key == name && !it.is_empty()).map(|it| it.1)
        };
        let secret = |name| field(name).unwrap_or_default().into();
        let login = match field("grant_type").as_deref() {
            Some("password") => {
                Credentials::Password { username: secret("username"), password: secret("password") }
            }
            Some("refresh_token") => Credentials::IdentityToken(secret("refresh_token")),
            _ => return Err(bad("grant_type must be password or refresh_token")),
        };
        Ok((self.app.access.examine_login(&self.view.config, login).await?, field("scope").is_some()))
    }
}

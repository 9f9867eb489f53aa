//! Who calls the management API, and for which names they may.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;

use super::error::ApiError;
use crate::access::{Proof, Visitor};
use crate::config::{Config, Permission, PolicySpec, Project, Reach, TriggerType};
use crate::oci::Name;
use crate::preheat::{Execution, Order, Policy, PreheatError};
use crate::server::App;
use crate::server::peer::Peer;

#[derive(Clone)]
pub struct Caller {
    pub config: Arc<Config>,
    /// How the caller reaches us.
    pub base_url: String,
    /// Whether this request was made over HTTPS.
    pub is_secure: bool,
    proof: Proof,
    certified_user: Option<String>,
    address: Option<IpAddr>,
}

impl Caller {
    /// `None` on a route that is open to all.
    pub async fn admit(app: &App, peer: &Peer, request: &Parts) -> Result<Option<Self>, ApiError> {
        let (permission, reach) = match request.uri.path().split('/').nth(1) {
            _ if request.uri.path() == super::setup::OPERATOR => (Permission::Pull, Reach::Somewhere),
            Some("api") if request.uri.path() != "/api/openapi.json" => {
                (Permission::Admin, Reach::Everywhere)
            }
            Some("api" | "preheat") => (Permission::Preheat, Reach::Somewhere),
            _ => return Ok(None),
        };
        // A rule for a network would otherwise hold for any page that a browser in it has open.
        // Over plain HTTP, a browser sends only the second header.
        let is_from_page = match request.headers.get("sec-fetch-site") {
            Some(site) => site == "cross-site" || site == "same-site",
            None => request.headers.contains_key(http::header::ORIGIN),
        };
        if is_from_page {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "other sites' pages may not call this API"));
        }
        let caller = Self::identify(app, peer, request, None).await?;
        caller.visitor().require(&caller.config, permission, reach)?;
        Ok(Some(caller))
    }

    /// A browser's `session` counts before the request's own proof.
    pub async fn identify(
        app: &App,
        peer: &Peer,
        request: &Parts,
        session: Option<Proof>,
    ) -> Result<Self, ApiError> {
        let view = app.cache.view();
        let proof = match session {
            None => peer.proof(&app.access, &view, request).await,
            Some(proof) => Ok(Some(proof.into())),
        };
        let proof = proof.map_err(|overloaded| ApiError::new(StatusCode::TOO_MANY_REQUESTS, overloaded))?;
        let Visitor { proof, certified_user, address } =
            peer.visitor(&view.config, request, proof.as_deref());
        Ok(Self {
            config: Arc::clone(&view.config),
            base_url: peer.base_url(&view.config, request),
            is_secure: peer.is_secure(&view.config, request),
            proof: proof.clone(),
            certified_user: certified_user.map(String::from),
            address,
        })
    }

    /// `None` for one who is known by address alone.
    pub fn user(&self) -> Option<String> {
        if matches!(self.proof, Proof::Admin) {
            Some("admin".into())
        } else {
            self.visitor().user().map(String::from)
        }
    }

    pub fn require_any_preheat(&self) -> Result<(), ApiError> {
        Ok(self.visitor().require(&self.config, Permission::Preheat, Reach::Somewhere)?)
    }

    fn visitor(&self) -> Visitor<'_> {
        Visitor { proof: &self.proof, certified_user: self.certified_user.as_deref(), address: self.address }
    }

    fn name(&self) -> String {
        // No user's name has a colon.
        if matches!(self.proof, Proof::Admin) {
            ":admin".into()
        } else {
            self.visitor().user().unwrap_or_default().into()
        }
    }

    /// One who may preheat only some repositories sees only their own executions.
    pub fn sees_only(&self) -> Option<String> {
        self.visitor()
            .require(&self.config, Permission::Preheat, Reach::Everywhere)
            .is_err()
            .then(|| self.name())
    }

    pub fn require_admin(&self) -> Result<(), ApiError> {
        Ok(self.visitor().require(&self.config, Permission::Admin, Reach::Everywhere)?)
    }

    /// Rules are about names after mapping. One that maps to no legal name fails by itself later.
    pub fn require_preheat(&self, source: &Name) -> Result<(), ApiError> {
        let target = self
            .config
            .mapping
            .map(source)
            .map_or_else(|_| source.to_string(), |(target, _)| target.to_string());
        let denied = |_| {
            ApiError::new(StatusCode::FORBIDDEN, format!("no access rule allows you to preheat {target}"))
        };
        self.visitor().require(&self.config, Permission::Preheat, Reach::In(&target)).map_err(denied)
    }

    /// It takes the right to preheat whatever is in the policy's project, at any depth.
    pub fn manages(&self, policy: &PolicySpec) -> bool {
        let is_covered = |name: Option<Name>| name.is_some_and(|name| self.require_preheat(&name).is_ok());
        let samples = ["0name0", "a1any1/1name1", "m5some5/5more5/5name5", "z9other9/9deep9/9down9/9name9"];
        let covers = |project: &Project| {
            let exceptions = self.config.mapping.exceptions(project.registry());
            let is_within = |name: &Name| project.relative(name).is_some();
            samples.iter().all(|sample| is_covered(project.join(sample)))
                && exceptions
                    .is_some_and(|names| names.into_iter().filter(is_within).map(Some).all(is_covered))
        };
        self.sees_only().is_none() || policy.project.as_ref().is_some_and(covers)
    }

    /// One that the caller may not manage is absent.
    pub async fn policy(&self, app: &App, id: i64) -> Result<Arc<Policy>, ApiError> {
        Ok(Some(app.preheater.policy(id).await?)
            .filter(|it| self.manages(&it.spec))
            .ok_or(PreheatError::Absent("policy"))?)
    }

    /// Whose executions the caller may see among those of a policy, or of none. `None` for anyone's.
    pub async fn sees_among(&self, app: &App, policy_id: Option<i64>) -> Option<String> {
        let name = self.sees_only()?;
        match policy_id {
            Some(id) if self.policy(app, id).await.is_ok() => None,
            _ => Some(name),
        }
    }

    pub async fn submit(
        &self,
        app: &App,
        mut order: Order,
        trigger: TriggerType,
    ) -> Result<Execution, ApiError> {
        order
            .images
            .iter_mut()
            .chain(&mut order.blobs)
            .try_for_each(|it| self.config.qualify(it))
            .map_err(ApiError::bad)?;
        order.names().try_for_each(|image| self.require_preheat(&image.name))?;
        Ok(app.preheater.submit(order, trigger, self.name()).await?)
    }
}

//! Who calls the management API, and for which names they may.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;

use super::error::ApiError;
use crate::access::{Proof, Visitor};
use crate::config::{Config, Permission, Reach};
use crate::preheat::{Execution, Order, TriggerType};
use crate::server::App;
use crate::server::peer::Peer;

#[derive(Clone)]
pub struct Caller {
    pub config: Arc<Config>,
    proof: Proof,
    certified_user: Option<String>,
    address: Option<IpAddr>,
}

impl Caller {
    /// `None` on a route that is open to all.
    pub async fn admit(app: &App, peer: &Peer, request: &Parts) -> Result<Option<Self>, ApiError> {
        let (permission, reach) = match request.uri.path().split('/').nth(1) {
            Some("api") if request.uri.path() != "/api/openapi.json" => {
                (Permission::Admin, Reach::Everywhere)
            }
            Some("api" | "preheat") => (Permission::Preheat, Reach::Somewhere),
            _ => return Ok(None),
        };
        // A rule for a network would otherwise hold for any page that a browser in it has open.
        if request
            .headers
            .get("sec-fetch-site")
            .is_some_and(|site| site == "cross-site" || site == "same-site")
        {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "other sites' pages may not call this API"));
        }
        let view = app.cache.view();
        let proof = peer.proof(&app.access, &view, request).await;
        let proof = proof.map_err(|overloaded| ApiError::new(StatusCode::TOO_MANY_REQUESTS, overloaded))?;
        let visitor = peer.visitor(&view.config, request, proof.as_deref());
        visitor.require(&view.config, permission, reach)?;
        let Visitor { proof, certified_user, address } = visitor;
        let certified_user = certified_user.map(String::from);
        Ok(Some(Self { config: Arc::clone(&view.config), proof: proof.clone(), certified_user, address }))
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

    pub async fn submit(&self, app: &App, order: Order, trigger: TriggerType) -> Result<Execution, ApiError> {
        for (target, _) in order.names().flat_map(|image| self.config.mapping.map(&image.name)) {
            let denied = |_| {
                ApiError::new(StatusCode::FORBIDDEN, format!("no access rule allows you to preheat {target}"))
            };
            self.visitor()
                .require(&self.config, Permission::Preheat, Reach::In(&target.to_string()))
                .map_err(denied)?;
        }
        Ok(app.preheater.submit(order, trigger, self.name()).await?)
    }
}

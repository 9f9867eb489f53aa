//! The names and registries that images are pushed to.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{anyhow, ensure};

use super::PlannedImage;
use crate::config::{BaseUrl, Config, Credentials, HostPattern, UpstreamConfig};
use crate::oci::{Name, Registry};
use crate::upstream::{Identity, Route, Upstream};

/// Where images go, and as whom.
pub struct Destinations {
    /// Its `upstreams` say how a registry is reached.
    pub config: Config,
    /// Replaces the registry of each mapped name. Its path goes before the repository.
    pub to: Option<BaseUrl>,
    pub login: Option<Credentials>,
}

impl Destinations {
    /// One for each image. It refuses a name that two sources would share, before anything is sent.
    pub fn routes(mut self, images: &[PlannedImage]) -> anyhow::Result<Vec<(Name, Route)>> {
        // That setting is about the proxy's own upstreams.
        self.config.offline = false;
        let identity = self.login.clone().map_or(Identity::Configured, Identity::Client);
        let (mut sources, mut upstreams, mut routes) = (HashMap::new(), HashMap::new(), Vec::new());
        for image in images {
            let name = self.name_of(image)?;
            let first = *sources.entry(name.clone()).or_insert(&image.name);
            ensure!(*first == image.name, "{first} and {} would both be pushed to {name}", image.name);
            let upstream = match upstreams.get(name.registry()) {
                Some(known) => Arc::clone(known),
                None => self.upstream(name.registry())?,
            };
            upstreams.insert(name.registry().clone(), Arc::clone(&upstream));
            ensure!(
                self.login.is_none() || upstreams.len() == 1,
                "--username needs images that go to one registry"
            );
            let route = Route { upstream, repository: name.repository().clone(), identity: identity.clone() };
            routes.push((name, route));
        }
        Ok(routes)
    }

    fn name_of(&self, image: &PlannedImage) -> anyhow::Result<Name> {
        let target = Name::from_qualified(&image.target)?;
        let Some(to) = &self.to else {
            ensure!(
                image.target != image.name,
                "no `registries` rule maps {target}; add one, or say where it goes with --to"
            );
            return Ok(target);
        };
        let place = to.as_str().split_once("://").map_or("", |(_, place)| place);
        Ok(Name::from_qualified(&format!("{place}/{}", target.repository()))?)
    }

    fn upstream(&self, registry: &Registry) -> anyhow::Result<Arc<Upstream>> {
        let mut server = self.config.upstreams.find(registry).map(|it| it.main.clone()).unwrap_or_default();
        if self.to.as_ref().is_some_and(|to| to.as_str().starts_with("http://")) {
            server.url = format!("http://{registry}").parse().ok();
        }
        let server = server.or_docker_logins().map_err(|fault| anyhow!(fault))?;
        let config = UpstreamConfig::plain(HostPattern::Exact(registry.clone()), server);
        Ok(Upstream::new(registry.clone(), config.into(), Arc::default(), &self.config)?.into())
    }
}

//! Names, as one configuration reads them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use super::repo::Repo;
use super::{CacheError, Core, Result};
use crate::config::{Config, Forwarding, HostPattern, Permission, Principal, Reach, UpstreamConfig};
use crate::oci::{Name, Registry};
use crate::upstream::{Allowance, Upstream};

/// Past these, the least recently used is forgotten and looked up again when it is needed.
const NAME_LIMIT: u64 = 20_000;
const REGISTRY_LIMIT: u64 = 1000;

pub struct View {
    pub config: Arc<Config>,
    pub(super) core: Arc<Core>,
    /// By key of `upstreams`, so that a wildcard's registries share one.
    allowances: Mutex<HashMap<String, Arc<Allowance>>>,
    upstreams: moka::sync::Cache<Registry, Arc<Upstream>>,
    /// By source name.
    targets: moka::sync::Cache<Name, Arc<Target>, foldhash::fast::RandomState>,
}

/// Where a source name leads.
#[derive(Clone)]
pub struct Target {
    pub upstream: Arc<Upstream>,
    pub config: Arc<Config>,
    pub(super) source: Name,
    pub(super) repo: Arc<Repo>,
    pub(super) core: Arc<Core>,
    pub(super) view: Weak<View>,
    /// False if it has only its stock.
    pub(super) is_proxied: bool,
    /// Of a hosted repository on a replica, whether or not anything is known to be on it.
    pub(super) own_shelf: Option<Arc<Repo>>,
    pub(super) is_shared: bool,
    pub(super) has_secrets: bool,
}

impl View {
    pub(super) fn new(core: &Arc<Core>, config: Config) -> Arc<Self> {
        let targets =
            moka::sync::Cache::builder().max_capacity(NAME_LIMIT).eviction_policy(EvictionPolicy::lru());
        Arc::new(Self {
            config: config.into(),
            core: Arc::clone(core),
            allowances: Mutex::default(),
            upstreams: moka::sync::Cache::new(REGISTRY_LIMIT),
            targets: targets.build_with_hasher(Default::default()),
        })
    }

    pub async fn target(self: &Arc<Self>, source: &Name) -> Result<Arc<Target>> {
        match self.targets.get(source) {
            Some(target) => Ok(target),
            None => Box::pin(self.look_up(source)).await,
        }
    }

    async fn look_up(self: &Arc<Self>, source: &Name) -> Result<Arc<Target>> {
        let (name, _) = self.config.mapping.map(source)?;
        let upstream = match self.upstream(name.registry()) {
            Err(CacheError::Unlisted(_))
                if self.config.offline || !self.core.stock.serving(source, &name).is_empty() =>
            {
                let mut config = UpstreamConfig::plain(HostPattern::Any, Default::default());
                config.is_hosted = true;
                Upstream::new(name.registry().clone(), config.into(), Arc::default(), &self.config)?.into()
            }
            listed => listed?,
        };
        let target = Arc::new(Target {
            source: source.clone(),
            own_shelf: (upstream.config.is_hosted
                && !upstream.config.is_wildcard()
                && self.core.catalog.is_shared())
            .then(|| Repo::shelf(name.clone()).into()),
            is_proxied: !upstream.config.is_hosted,
            is_shared: upstream.config.shares(name.repository()),
            has_secrets: upstream.has_secrets_for(name.repository()),
            repo: self.core.repos.get(name, &self.core.catalog).await?,
            config: Arc::clone(&self.config),
            core: Arc::clone(&self.core),
            view: Arc::downgrade(self),
            upstream,
        });
        self.targets.insert(source.clone(), Arc::clone(&target));
        Ok(target)
    }

    pub(super) fn upstream(&self, registry: &Registry) -> Result<Arc<Upstream>> {
        let config =
            self.config.upstreams.find(registry).ok_or_else(|| CacheError::Unlisted(registry.clone()))?;
        let create = || {
            let allowance = Arc::clone(self.allowances.lock().entry(config.key.to_string()).or_default());
            Upstream::new(registry.clone(), Arc::clone(config), allowance, &self.config).map(Arc::new)
        };
        self.upstreams
            .try_get_with_by_ref(registry, create)
            .map_err(|error| Arc::unwrap_or_clone(error).into())
    }

    /// The repositories that hold a manifest, after mapping, whoever may read them.
    pub async fn repositories(&self) -> Result<Vec<Name>> {
        let mapped = |(name, is_stock): (Name, bool)| match is_stock {
            true => self.config.mapping.map(&name).ok().map(|(target, _)| target),
            false => Some(name),
        };
        let names: HashSet<_> =
            self.core.catalog.repositories().await?.into_iter().filter_map(mapped).collect();
        Ok(Vec::from_iter(names))
    }
}

impl Target {
    /// After mapping.
    pub fn name(&self) -> &Name {
        &self.repo.name
    }

    /// Whether it takes pushes.
    pub fn is_hosted(&self) -> bool {
        !self.is_proxied && !self.upstream.config.is_wildcard()
    }

    pub fn as_str(&self) -> &str {
        &self.repo.key
    }

    /// Whether a client's login may be shown to the upstream, given whether it was meant for the source registry.
    pub fn takes_login(&self, is_for_source: bool) -> bool {
        match self.upstream.config.forwarding {
            Forwarding::Auto => is_for_source && self.name().registry() == self.source.registry(),
            Forwarding::Always => true,
            Forwarding::Never => false,
        }
    }

    pub(super) fn is_known_public(&self) -> bool {
        self.repo.public.granted_at().is_some_and(|at| at.elapsed() < self.config.cache.access_ttl)
    }

    pub(super) fn anyone_may_pull(&self) -> bool {
        self.config.access.allow(Principal::default(), Permission::Pull, Reach::In(self.as_str()))
    }
}

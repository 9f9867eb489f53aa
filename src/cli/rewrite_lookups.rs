//! What `--private-only` and `--digests` ask of registries.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::oci::{Digest, ImageRef, Name, Registry};
use crate::rewrite::{Image, Naming, Plan, Remark};
use crate::upstream::{Identity, Route, Upstream};

const AT_ONCE: usize = 16;

/// A manifest may be anyone's, so only the configured upstreams are dialled, as by the proxy.
pub struct Lookups<'a> {
    naming: Naming<'a>,
    upstreams: RefCell<HashMap<Registry, Arc<Upstream>>>,
}

impl<'a> Lookups<'a> {
    pub fn new(naming: Naming<'a>) -> anyhow::Result<Self> {
        ensure!(!naming.config.offline, "they ask registries, and the configuration says offline");
        Ok(Self { naming, upstreams: RefCell::default() })
    }

    /// Gives public images their own names back. One that cannot be asked about cannot be pulled either.
    pub async fn spare_public(&self, plan: &mut Plan<'_>) {
        let renamed = plan.images.iter_mut().filter(|image| image.is_renamed());
        let questions = renamed.map(|image| async move { (self.is_public(&image.source).await, image) });
        let mut answers = stream::iter(questions).buffered(AT_ONCE);
        while let Some((answer, image)) = answers.next().await {
            match answer {
                Ok(true) => image.new = image.source.clone(),
                Ok(false) => {}
                Err(cause) => plan.warnings.push(image.remark(format_args!("taken for private: {cause:#}"))),
            }
        }
    }

    pub async fn add_digests<'t>(&self, plan: &mut Plan<'t>) -> Result<(), Remark<'t>> {
        let fix = async |image: &mut Image<'t>| {
            let digest = self.digest(&image.new).await;
            let unknown = |cause| image.remark(format_args!("its digest is unknown: {cause:#}"));
            image.new.digest = Some(digest.map_err(unknown)?);
            Ok(())
        };
        let loose = plan.images.iter_mut().filter(|image| image.new.digest.is_none());
        stream::iter(loose).map(fix).buffered(AT_ONCE).try_collect().await
    }

    async fn is_public(&self, image: &ImageRef) -> anyhow::Result<bool> {
        match self.route(&image.name, Identity::Anonymous)?.resolve(&image.reference()).await {
            Err(error) if error.is_outage() => Err(error.into()),
            answer => Ok(answer.is_ok()),
        }
    }

    async fn digest(&self, image: &ImageRef) -> anyhow::Result<Digest> {
        let (name, reference) = (self.holder(&image.name)?, image.reference());
        let route = self.route(&name, Identity::Configured)?;
        // A HEAD costs no quota. A GET needs no header, is tried again, and can go to a mirror.
        let digest = match route.resolve(&reference).await {
            Ok(Some(digest)) => Ok(digest),
            Err(error) if !error.is_outage() => Err(error),
            _ => route.manifest(&reference).await.map(|(fetched, _)| fetched.manifest.digest),
        };
        digest.with_context(|| format!("asking for {name}"))
    }

    /// Where a pull of `name` ends. The proxy itself is asked only if it is listed, which says how.
    fn holder(&self, name: &Name) -> anyhow::Result<Name> {
        let is_listed = self
            .naming
            .config
            .upstreams
            .find(name.registry())
            .is_some_and(|it| !it.is_wildcard() && !it.is_hosted);
        let source = self.naming.behind_proxy(name).filter(|_| !is_listed);
        Ok(source.map_or_else(|| Ok(name.clone()), |source| self.naming.target(&source))?)
    }

    fn route(&self, name: &Name, identity: Identity) -> anyhow::Result<Route> {
        let (registry, mut upstreams) = (name.registry(), self.upstreams.borrow_mut());
        let upstream = match upstreams.get(registry) {
            Some(upstream) => Arc::clone(upstream),
            None => {
                let unlisted =
                    || format!("{registry} is not asked, since it is not among the upstreams of --config");
                let config = Arc::clone(self.naming.config.upstreams.find(registry).with_context(unlisted)?);
                ensure!(
                    !config.is_hosted,
                    "{registry} is hosted, so only the proxy knows; list the --via host as an upstream"
                );
                let upstream = Upstream::new(registry.clone(), config, Arc::default(), self.naming.config)?;
                Arc::clone(upstreams.entry(registry.clone()).or_insert(upstream.into()))
            }
        };
        Ok(Route { upstream, repository: name.repository().clone(), identity })
    }
}

//! Adding, changing and deleting instances and policies, by the API or by the configuration file.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use tokio::sync::MutexGuard;
use utoipa::ToSchema;

use super::definitions::{Instance, Origin, Policy, Spec, Table};
use super::{PreheatError, Preheater, Result, driver};
use crate::cache::Lease;
use crate::catalog::{Catalog, Tiers};
use crate::config::{Config, InstanceRef, InstanceSpec, LOCAL, PolicySpec, Provider};

/// As of the last check, which each save and each run makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub enum Health {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}

/// The ids of what is built in, which is made first and never deleted.
const LOCAL_ID: i64 = 1;
const NOTIFIED_PUSHES: i64 = 1;

/// The lease that a replica needs to change them.
pub(super) const CHANGING: &str = "definitions";

pub(super) struct Definitions {
    pub instances: Table<InstanceSpec>,
    pub policies: Table<PolicySpec>,
    pub health: HashMap<i64, Health>,
    /// Counts the changes, by any replica, that the tables have taken up.
    pub version: i64,
}

impl Definitions {
    pub async fn load(catalog: &Catalog) -> Result<Self> {
        let (mut instances, mut policies) = (Table::load(catalog).await?, Table::load(catalog).await?);
        if instances.named(LOCAL).is_none() {
            let local = json!({"name": LOCAL, "provider": LOCAL, "description": "This proxy's own cache"});
            instances.save(catalog, None, Origin::BuiltIn, built_in(local)?).await?;
        }
        if policies.get(NOTIFIED_PUSHES).is_err() {
            policies.save(catalog, None, Origin::BuiltIn, notified_pushes("notified-pushes")?).await?;
        }
        Ok(Self { instances, policies, health: HashMap::from([(LOCAL_ID, Health::Healthy)]), version: 0 })
    }

    async fn refresh(&mut self, catalog: &Tiers) -> Result<()> {
        if catalog.is_shared() {
            let version = catalog.briefly(catalog.counter("definitions")).await?;
            if version != self.version {
                tokio::try_join!(self.instances.reload(catalog), self.policies.reload(catalog))?;
                self.version = version;
            }
        }
        Ok(())
    }

    /// Without `target`, the default one.
    pub fn instance(&self, target: Option<&InstanceRef>) -> Result<Arc<Instance>> {
        let found = match target {
            Some(InstanceRef::Id(id)) => self.instances.get(*id).ok(),
            Some(InstanceRef::Name(name)) => self.instances.named(name),
            None => self
                .instances
                .all()
                .into_iter()
                .find(|it| it.spec.default)
                .or_else(|| self.instances.named(LOCAL)),
        };
        found.ok_or_else(|| PreheatError::bad("target: there is no such instance"))
    }

    fn user_of(&self, instance: &Instance) -> Option<Arc<Policy>> {
        self.policies
            .all()
            .into_iter()
            .find(|policy| policy.spec.target == Some(InstanceRef::Id(instance.id)))
    }

    async fn save_instance(
        &mut self,
        catalog: &Catalog,
        old: Option<&Instance>,
        origin: Origin,
        spec: InstanceSpec,
    ) -> Result<Arc<Instance>> {
        let saved = self.instances.save(catalog, old, origin, spec).await?;
        for other in self
            .instances
            .all()
            .iter()
            .filter(|other| saved.spec.default && other.spec.default && other.id != saved.id)
        {
            let spec = InstanceSpec { default: false, ..other.spec.clone() };
            self.instances.save(catalog, Some(other), other.origin, spec).await?;
        }
        Ok(saved)
    }

    async fn save_policy(
        &mut self,
        catalog: &Catalog,
        config: &Config,
        old: Option<&Policy>,
        origin: Origin,
        spec: PolicySpec,
    ) -> Result<Arc<Policy>> {
        let target = self.instance(spec.target.as_ref())?;
        spec.validate(config, target.spec.provider == Provider::Local).map_err(PreheatError::Bad)?;

        self.policies
            .save(catalog, old, origin, PolicySpec { target: Some(InstanceRef::Id(target.id)), ..spec })
            .await
    }
}

fn notified_pushes(name: &str) -> Result<PolicySpec> {
    built_in(json!({
        "name": name,
        "description": "Warms every tag whose push a registry reports",
        "target": LOCAL_ID,
        "trigger": {"type": "event", "trigger_setting": {"events": ["push"]}},
        "filters": [{"type": "repository", "value": "**"}],
    }))
}

fn built_in<S: Spec>(fields: serde_json::Value) -> Result<S> {
    serde_json::from_value(fields).map_err(PreheatError::bad)
}

impl Preheater {
    /// As they are, or while the database is down, as they were.
    pub(super) async fn defined(&self) -> MutexGuard<'_, Definitions> {
        let mut defined = self.defined.lock().await;
        defined.refresh(self.cache.catalog()).await.ok();
        defined
    }

    async fn change_definitions(&self) -> Result<(MutexGuard<'_, Definitions>, Lease)> {
        let (mut defined, alone) = (self.defined.lock().await, self.cache.lease(CHANGING).await?);
        defined.refresh(self.cache.catalog()).await?;
        Ok((defined, alone))
    }

    /// Each with its health, and with `default` true for exactly one.
    pub async fn instances(&self) -> Result<Vec<(Instance, Health)>> {
        let defined = self.defined().await;
        let default = defined.instance(None)?.id;
        let describe = |instance: Arc<Instance>| {
            let mut instance = Arc::unwrap_or_clone(instance);
            instance.spec.default = instance.id == default;
            let health = defined.health.get(&instance.id).copied().unwrap_or_default();
            (instance, health)
        };
        Ok(defined.instances.all().into_iter().map(describe).collect())
    }

    pub async fn instance(&self, id: i64) -> Result<(Instance, Health)> {
        self.instances()
            .await?
            .into_iter()
            .find(|(it, _)| it.id == id)
            .ok_or(PreheatError::Absent(InstanceSpec::KIND))
    }

    /// Returns its id. An enabled instance must be healthy when it is added, enabled or pointed elsewhere.
    pub async fn save_instance(&self, old: Option<&Instance>, spec: InstanceSpec) -> Result<i64> {
        old.map_or(Ok(()), Instance::unless_declared)?;
        spec.validate().map_err(PreheatError::Bad)?;
        if old.is_some_and(|old| old.spec.provider != spec.provider) {
            return Err(PreheatError::bad("provider: it cannot be changed"));
        }
        let reach = |it: &InstanceSpec| {
            (it.enabled, it.endpoint.clone(), it.auth_mode, it.auth_data.clone(), it.extensions.clone())
        };
        let is_checked = spec.enabled && old.is_none_or(|old| reach(&old.spec) != reach(&spec));
        if is_checked {
            let unhealthy = |cause| PreheatError::bad(format!("endpoint: its health check failed: {cause}"));
            driver::check_health(&spec).await.map_err(unhealthy)?;
        }
        let (mut defined, _alone) = self.change_definitions().await?;
        old.map(|old| defined.instances.get(old.id)).transpose()?;
        if spec.default && defined.instance(None)?.origin == Origin::File {
            return Err(PreheatError::Conflict("default: the configuration file declares another".into()));
        }
        let id = defined
            .save_instance(self.cache.catalog(), old, old.map_or(Origin::Api, |old| old.origin), spec)
            .await?
            .id;
        defined.health.extend(is_checked.then_some((id, Health::Healthy)));
        Ok(id)
    }

    pub async fn delete_instance(&self, id: i64) -> Result<()> {
        let (mut defined, _alone) = self.change_definitions().await?;
        let instance = defined.instances.get(id)?;
        instance.unless_fixed()?;
        if let Some(policy) = defined.user_of(&instance) {
            return Err(PreheatError::Conflict(format!(
                "the policy {} uses this instance",
                policy.spec.name
            )));
        }
        defined.instances.delete(self.cache.catalog(), id).await
    }

    pub async fn policies(&self) -> Vec<Arc<Policy>> {
        self.defined().await.policies.all()
    }

    pub async fn policy(&self, id: i64) -> Result<Arc<Policy>> {
        self.defined().await.policies.get(id)
    }

    pub async fn save_policy(&self, old: Option<&Policy>, spec: PolicySpec) -> Result<Arc<Policy>> {
        old.map_or(Ok(()), Policy::unless_declared)?;
        let (mut defined, _alone) = self.change_definitions().await?;
        old.map(|old| defined.policies.get(old.id)).transpose()?;
        let origin = old.map_or(Origin::Api, |old| old.origin);
        defined.save_policy(self.cache.catalog(), &self.cache.view().config, old, origin, spec).await
    }

    /// Its runs are stopped and its pins released. Its history stays.
    pub async fn delete_policy(&self, id: i64) -> Result<()> {
        let (mut defined, _alone) = self.change_definitions().await?;
        defined.policies.get(id)?.unless_fixed()?;
        defined.policies.delete(self.cache.catalog(), id).await?;
        drop((defined, _alone));
        self.wind_up_deleted_policies().await
    }

    /// Makes what came from the file match it. A name in the file takes over what has that name.
    pub async fn declare(&self, config: &Config) -> Result<()> {
        let (catalog, declared) = (self.cache.catalog(), &config.preheat);
        let (mut defined, _alone) = self.change_definitions().await?;
        for spec in &declared.instances {
            let old = defined.instances.named(spec.name());
            defined.save_instance(catalog, old.as_deref(), Origin::File, spec.clone()).await?;
        }
        for spec in &declared.policies {
            let old = defined.policies.named(spec.name());
            defined.save_policy(catalog, config, old.as_deref(), Origin::File, spec.clone()).await?;
        }
        for policy in defined.policies.all() {
            if policy.origin != Origin::File || declared.policies.iter().any(|it| it.name == policy.spec.name)
            {
                continue;
            }
            if policy.id == NOTIFIED_PUSHES {
                let original = notified_pushes(policy.spec.name())?;
                defined.policies.save(catalog, Some(&policy), Origin::BuiltIn, original).await?;
            } else {
                defined.policies.delete(catalog, policy.id).await?;
            }
        }
        for instance in defined.instances.all() {
            if instance.origin != Origin::File
                || declared.instances.iter().any(|it| it.name == instance.spec.name)
            {
                continue;
            }
            if defined.user_of(&instance).is_none() {
                defined.instances.delete(catalog, instance.id).await?;
            } else {
                let orphan = InstanceSpec {
                    enabled: false,
                    default: false,
                    auth_mode: Default::default(),
                    auth_data: Default::default(),
                    ..instance.spec.clone()
                };
                defined.instances.save(catalog, Some(&instance), Origin::Api, orphan).await?;
            }
        }
        drop((defined, _alone));
        self.wind_up_deleted_policies().await
    }
}

//! Drivers: how each provider is asked to warm an image. A new one is a file here, a variant of
//! [`Provider`], and a line in `with_driver!`.

mod dragonfly;
mod kraken;
mod layerhaul;
mod local;
mod remote;

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::definitions::Instance;
use super::manage::Health;
use super::record::{Artifact, Status};
use super::{Order, PreheatError, Preheater, Result, Run};
use crate::cache::{Cache, Wish};
use crate::config::{InstanceSpec, Provider};
use crate::oci::ImageRef;

macro_rules! with_driver {
    ($provider:expr, $Driver:ident => $work:expr) => {
        with_driver!($provider, $Driver => $work; Local local, Dragonfly dragonfly, Kraken kraken, Layerhaul layerhaul)
    };
    ($provider:expr, $Driver:ident => $work:expr; $($Name:ident $module:ident),+) => {
        match $provider {$(
            Provider::$Name => {
                type $Driver = $module::$Name;
                $work
            }
        )+}
    };
}

/// For people, and free of secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

impl Fault {
    fn of(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

type Outcome<T> = std::result::Result<T, Fault>;

#[derive(Clone, Serialize, ToSchema)]
pub struct Description {
    pub id: Provider,
    pub description: &'static str,
    /// If not, `Finished` means only that the provider took the request.
    pub reports_progress: bool,
}

/// What one execution's artifacts have in common.
pub struct Errand {
    cache: Arc<Cache>,
    run: Arc<Run>,
    order: Order,
    wishes: Vec<Wish>,
}

trait Driver: Sized + Sync {
    const DESCRIPTION: Description;
    const PARALLEL_ARTIFACTS: usize = 4;
    /// Stands for a preheat that was submitted. It is kept until the execution ends.
    type Ticket: Send;

    /// A call that fails is made again up to `retries` times.
    fn new(instance: &InstanceSpec, retries: usize) -> Outcome<Self>;

    fn check_health(&self) -> impl Future<Output = Outcome<()>> + Send;

    fn preheat(
        &self,
        errand: &Arc<Errand>,
        image: &ImageRef,
        artifact: &mut Artifact,
    ) -> impl Future<Output = Outcome<Self::Ticket>> + Send;

    /// Waits a little, brings `artifact` up to date, and says whether it is done.
    fn check_progress(
        &self,
        ticket: &mut Self::Ticket,
        artifact: &mut Artifact,
    ) -> impl Future<Output = Outcome<bool>> + Send;
}

pub fn describe_all() -> [Description; 4] {
    Provider::ALL.map(|provider| with_driver!(provider, D => D::DESCRIPTION))
}

/// One try, since someone is waiting.
pub async fn check_health(instance: &InstanceSpec) -> Outcome<()> {
    with_driver!(instance.provider, D => D::new(instance, 0)?.check_health().await)
}

impl Preheater {
    /// Checks health, submits each of the run's artifacts, and polls it to a final state.
    pub(super) async fn drive(
        &self,
        run: &Arc<Run>,
        instance: &Instance,
        order: Order,
        wishes: Vec<Wish>,
    ) -> Result<()> {
        let errand = Arc::new(Errand { cache: Arc::clone(&self.cache), run: Arc::clone(run), order, wishes });
        with_driver!(instance.spec.provider, D => Box::pin(self.drive_with::<D>(instance, &errand)).await)
    }

    async fn drive_with<D: Driver>(&self, instance: &Instance, errand: &Arc<Errand>) -> Result<()> {
        let unhealthy =
            |cause| PreheatError::bad(format!("the instance {} is unhealthy: {cause}", instance.spec.name));
        let driver = &D::new(&instance.spec, 3).map_err(unhealthy)?;
        let health = driver.check_health().await;
        self.defined
            .lock()
            .await
            .health
            .insert(instance.id, if health.is_ok() { Health::Healthy } else { Health::Unhealthy });
        health.map_err(unhealthy)?;

        let open = errand
            .run
            .snapshot()
            .artifacts
            .into_iter()
            .enumerate()
            .filter(|(_, artifact)| !artifact.status.is_final());
        let open = stream::iter(open.collect::<Vec<_>>())
            .map(|(place, artifact)| see_through(driver, errand, place, artifact));
        let _tickets: Vec<_> = open.buffer_unordered(D::PARALLEL_ARTIFACTS).collect().await;
        if errand.order.pin {
            self.cache.make_durable().await?;
        }
        Ok(())
    }
}

async fn see_through<D: Driver>(
    driver: &D,
    errand: &Arc<Errand>,
    place: usize,
    mut artifact: Artifact,
) -> Option<D::Ticket> {
    let publish = |artifact: &Artifact| {
        errand.run.record.lock().artifacts.get_mut(place).map(|slot| *slot = artifact.clone())
    };
    artifact.status = Status::Running;
    publish(&artifact);
    let work = async {
        let image = artifact.name.parse().map_err(Fault::of)?;
        let mut ticket = driver.preheat(errand, &image, &mut artifact).await?;
        while !driver.check_progress(&mut ticket, &mut artifact).await? {
            publish(&artifact);
        }
        Outcome::Ok(ticket)
    };
    let result = work.await;
    artifact.status = if result.is_ok() { Status::Finished } else { Status::Failed };
    artifact.error = result.as_ref().err().map(Fault::to_string);
    publish(&artifact);
    result.ok()
}

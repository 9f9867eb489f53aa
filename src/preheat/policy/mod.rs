//! Running policies: choosing images, and letting go of those that are no longer chosen.

mod candidates;
mod criteria;
mod evaluation;
mod triggers;

use std::collections::HashSet;
use std::sync::Arc;

pub use evaluation::{Candidate, Evaluation};
pub use triggers::Event;

use super::definitions::Policy;
use super::order::{Order, Scope};
use super::record::Status;
use super::{PreheatError, Preheater, Result, Run};
use crate::cache::{Holder, Pin};
use crate::clock::Moment;

impl Policy {
    fn unless_disabled(&self) -> Result<()> {
        let disabled = || PreheatError::Conflict(format!("the policy {} is disabled", self.spec.name));
        self.spec.enabled.then_some(()).ok_or_else(disabled)
    }
}

impl Preheater {
    /// What a run would choose now, and why.
    pub async fn dry_run(&self, policy: &Policy) -> Result<Evaluation> {
        evaluation::evaluate(&self.cache, &policy.spec, None).await
    }

    pub(super) async fn run_policy(&self, run: &Arc<Run>, id: i64, scope: Option<&Scope>) -> Result<()> {
        let (policy, instance) = {
            let defined = self.defined().await;
            let policy = defined.policies.get(id)?;
            (Arc::clone(&policy), defined.instance(policy.spec.target.as_ref())?)
        };
        policy.unless_disabled()?;
        if !instance.spec.enabled {
            return Err(PreheatError::bad(format!("the instance {} is disabled", instance.spec.name)));
        }
        let (began, mut evaluation) =
            (Moment::now(), evaluation::evaluate(&self.cache, &policy.spec, scope).await?);
        let order = Order {
            images: evaluation.selected().collect(),
            pin: policy.spec.pin,
            ..Order::for_platforms_of(&policy.spec)
        };
        run.record.lock().artifacts = if order.images.is_empty() { Vec::new() } else { order.artifacts()? };
        let mut wishes = order.wishes(&self.cache.view().config)?;
        wishes.iter_mut().for_each(|wish| wish.holder = Holder::Policy(id));
        self.drive(run, &instance, order, wishes).await?;

        // An outage must not take away the very pins that are there for it.
        let failed =
            run.snapshot().artifacts.into_iter().filter(|artifact| artifact.status != Status::Finished);
        failed.flat_map(|it| it.name.parse()).for_each(|image| evaluation.note_failure(image));
        let is_let_go = |pin: &Arc<Pin>| {
            let is_old = pin.holder == Holder::Policy(id) && pin.pinned_at < began;
            is_old
                && scope.is_none_or(|scope| scope.covers(&pin.image))
                && !(policy.spec.pin && evaluation.spares(&pin.image, &policy.spec))
        };
        self.cache.release(&self.cache.pins().into_iter().filter(is_let_go).collect::<Vec<_>>()).await?;
        evaluation.errors.first().map_or(Ok(()), |first| {
            Err(PreheatError::bad(format!("it could not be evaluated in full: {first}")))
        })
    }

    pub(super) async fn wind_up_deleted_policies(&self) -> Result<()> {
        let (runs, pins): (Vec<_>, _) = (self.runs.lock().values().cloned().collect(), self.cache.pins());
        let holders =
            pins.iter().filter_map(|pin| if let Holder::Policy(id) = pin.holder { Some(id) } else { None });
        let mut deleted: HashSet<_> =
            holders.chain(runs.iter().filter_map(|run| run.work.policy_id())).collect();
        self.policies().await.iter().for_each(|policy| _ = deleted.remove(&policy.id));
        for run in runs.iter().filter(|run| run.work.policy_id().is_some_and(|id| deleted.contains(&id))) {
            run.job.stop.cancel();
            run.ended.cancelled().await;
        }
        self.turns.lock().retain(|id, _| !deleted.contains(id));
        let is_orphan = |pin: &Arc<Pin>| matches!(pin.holder, Holder::Policy(id) if deleted.contains(&id));
        Ok(self.cache.release(&self.cache.pins().into_iter().filter(is_orphan).collect::<Vec<_>>()).await?)
    }
}

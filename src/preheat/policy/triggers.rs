//! What starts a policy: the clock, a registry's events, and changes to Harbor's labels.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::candidates::{newest, repository_fault, tag_fault};
use crate::cache::Holder;
use crate::clock::Moment;
use crate::config::{EventKind, PolicySpec, Test, TriggerType};
use crate::oci::{Name, Tag};
use crate::preheat::definitions::Policy;
use crate::preheat::order::{Scope, Work};
use crate::preheat::{Execution, Preheater, Result};

const TICK: Duration = Duration::from_millis(250);
/// Between looks at a registry that has said that it is not a Harbor.
const IDLE_POLL: u32 = 30;

pub struct Event {
    pub kind: EventKind,
    pub name: Name,
    pub tag: Option<Tag>,
}

impl Event {
    /// What `policy` should look at again because of this, if anything.
    fn scope_for(&self, policy: &PolicySpec) -> Option<Scope> {
        if !policy.enabled
            || !policy.trigger.fires_on(self.kind)
            || repository_fault(policy, &self.name).is_some()
        {
            return None;
        }
        // A signature is pushed after its image, and does not say which tag that has.
        let wants_signature = policy.tests().any(|test| matches!(test, Test::Signature(_)));
        let tag = match &self.tag {
            None if self.kind == EventKind::Scan || wants_signature => None,
            Some(tag) if tag.is_attachment() && wants_signature => None,
            // An index's entries are pushed first, without tags, and would warm every platform.
            None => return None,
            Some(tag) if tag_fault(policy, tag).is_some() => return None,
            // A new tag can push out an older one.
            Some(tag) => Some(tag.clone()).filter(|_| newest(policy).is_none()),
        };
        Some(Scope { name: self.name.clone(), tag })
    }
}

impl Preheater {
    /// Queues a run, unless the same one is already waiting for its turn.
    pub async fn start_policy(
        self: &Arc<Self>,
        policy: &Policy,
        trigger: TriggerType,
        scope: Option<Scope>,
    ) -> Result<Execution> {
        policy.unless_disabled()?;
        let record = Execution { trigger_type: trigger, policy_id: Some(policy.id), ..Execution::default() };
        self.queue(Work::Policy { policy_id: policy.id, scope }, ":policy".into(), record).await
    }

    /// Returns the executions that it started.
    pub async fn notify(self: &Arc<Self>, event: &Event) -> Result<Vec<i64>> {
        let mut started = Vec::new();
        for policy in self.policies().await {
            if let Some(scope) = event.scope_for(&policy.spec) {
                started.push(self.start_policy(&policy, TriggerType::Event, Some(scope)).await?.id);
            }
        }
        Ok(started)
    }

    /// Keeps one timer for each enabled policy, and the file's definitions current.
    pub(in crate::preheat) async fn schedule(self: &Arc<Self>) {
        let (mut timers, mut declared) =
            (HashMap::<i64, (Arc<Policy>, _)>::new(), Arc::clone(&self.cache.view().config));
        let mut wound_up = 0;
        loop {
            let config = Arc::clone(&self.cache.view().config);
            if !Arc::ptr_eq(&std::mem::replace(&mut declared, Arc::clone(&config)), &config)
                && let Err(error) = self.declare(&config).await
            {
                tracing::error!("cannot take up the file's instances and policies: {error}");
            }
            // Another replica may have deleted a policy that is running here.
            let version = self.defined().await.version;
            if version != wound_up && self.wind_up_deleted_policies().await.is_ok() {
                wound_up = version;
            }
            let enabled = self.policies().await.into_iter().filter(|policy| policy.spec.enabled);
            let timer = |policy: Arc<Policy>| {
                let running = timers.remove(&policy.id).filter(|(old, _)| Arc::ptr_eq(old, &policy));
                let start =
                    || AbortOnDropHandle::new(tokio::spawn(Arc::clone(self).keep_time(Arc::clone(&policy))));
                (policy.id, running.unwrap_or_else(|| (Arc::clone(&policy), start())))
            };
            timers = enabled.map(timer).collect();
            sleep(TICK).await;
        }
    }

    /// Times that pass while the proxy is stopped are skipped.
    async fn keep_time(self: Arc<Self>, policy: Arc<Policy>) {
        let trigger = &policy.spec.trigger;
        // The clock may have been set back during a sleep.
        let mut last = Moment::now();
        while let Some(next) = trigger.next_after(last.max(Moment::now())) {
            last = next;
            sleep(next.since(Moment::now())).await;
            // Each replica has this timer, and the first to ring fires.
            if matches!(
                self.cache.catalog().raise_counter(&format!("cron:{}", policy.id), next.micros()).await,
                Ok(true)
            ) {
                self.fire(&policy, TriggerType::Cron).await;
            }
        }
        if trigger.fires_on(EventKind::Label)
            && policy.spec.tests().any(|test| matches!(test, Test::Label(_)))
        {
            self.watch_labels(&policy).await;
        }
    }

    /// Harbor sends no event for a label, so this runs the policy when it would choose differently.
    async fn watch_labels(self: &Arc<Self>, policy: &Policy) {
        // Labels may have changed since its pins were made.
        let has_pins = self.cache.pins().iter().any(|pin| pin.holder == Holder::Policy(policy.id));
        let mut last = (!has_pins).then(Vec::new);
        loop {
            let mut pause = policy.spec.trigger.label_interval();
            if !self.cache.is_leader() {
                sleep(pause).await;
                continue;
            }
            match self.dry_run(policy).await {
                Ok(evaluation) if evaluation.is_on_harbor == Some(true) => {
                    let selected = Some(evaluation.selected().collect());
                    if selected != last && self.fire(policy, TriggerType::Event).await {
                        last = selected;
                    }
                }
                Ok(evaluation) if evaluation.is_on_harbor == Some(false) => {
                    pause = pause.saturating_mul(IDLE_POLL)
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(policy = %policy.spec.name, "cannot look at labels: {error}"),
            }
            sleep(pause).await;
        }
    }

    async fn fire(self: &Arc<Self>, policy: &Policy, trigger: TriggerType) -> bool {
        // A timer outlives its policy by up to a tick.
        if !self.policy(policy.id).await.is_ok_and(|current| current.spec.enabled) {
            return false;
        }
        let started = self.start_policy(policy, trigger, None).await;
        started
            .inspect_err(|error| tracing::warn!(policy = %policy.spec.name, "cannot start a policy: {error}"))
            .is_ok()
    }
}

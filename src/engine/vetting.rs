//! What is read and checked before an instance may be stopped.

use super::case::{Case, Ledger};
use super::instances::Subject;
use super::ledger::tried_key;
use super::restart::restarts;
use super::run::Run;
use crate::aws::Failure;
use crate::model::{Field, Instance, InstanceType, Power, Reason, Value, tags_of, text_of};
use crate::plan::{Drift, StopChecks, Tried, schedule_restart, vet_stop, vet_types};

impl Run<'_> {
    /// Holds the drifts that need a stop, unless they may be written now or a restart may begin.
    pub async fn vet_restart(
        &self,
        Subject { case, instance }: &mut Subject,
        ledger: &Result<Ledger, Failure>,
    ) {
        let Some(instance) = instance.as_ref().filter(|_| case.plan.needs_stop()) else { return };
        if let Err(failure) = self.try_vet(case, instance, ledger).await {
            let verdict = case.suffer(&failure);
            case.plan.rule(Drift::needs_stop, &verdict);
        }
    }

    async fn try_vet(
        &self,
        case: &mut Case,
        instance: &Instance,
        ledger: &Result<Ledger, Failure>,
    ) -> Result<(), Failure> {
        let current = text_of(&instance.state, Field::InstanceType).unwrap_or_default();
        let resize = case.plan.planned().find(|drift| drift.path.field == Field::InstanceType);
        let wanted = self
            .instance_type(resize.and_then(|drift| drift.desired.as_ref()?.as_text()).unwrap_or(current))
            .await?;
        let (plan, now) = (&mut case.plan, self.now());
        vet_types(plan, instance, self.instance_type(current).await?.as_ref(), wanted.as_ref());
        // Even a stopped instance is left alone if it cannot be told whether it is in mid-restart.
        let restarts =
            if self.options.preview { restarts(ledger).unwrap_or_default() } else { restarts(ledger)? }.data;
        let is_restarting = restarts.journals.contains_key(&instance.id);
        if instance.power != Power::Stopped {
            if !self.aws.has_table() || self.settings.queue_url.is_none() {
                plan.hold(
                    Drift::needs_stop,
                    Reason::NoTable,
                    "a restart needs the stack's table and queue, so that its start is never forgotten",
                );
            }
            if !is_restarting || instance.power == Power::Running {
                schedule_restart(plan, instance, &case.declaration, now);
            }
        }
        if plan.needs_stop() && instance.power != Power::Stopped && !is_restarting {
            restarts.admit(plan, self.settings.max_restarts);
            if plan.needs_stop() {
                let key = tried_key(&case.ask.target);
                let (tried, checks) =
                    tokio::try_join!(self.aws.read_one::<Tried>(&key), self.stop_checks(instance))?;
                tried.data.hold(plan, restarts.resumed, now);
                vet_stop(plan, checks, now);
            }
        }
        Ok(())
    }

    async fn instance_type(&self, name: &str) -> Result<Option<InstanceType>, Failure> {
        let mut types = self.types.lock().await;
        if !types.contains_key(name) {
            types.insert(name.into(), self.aws.instance_type(name).await?);
        }
        Ok(types[name].clone())
    }

    async fn stop_checks(&self, instance: &Instance) -> Result<StopChecks, Failure> {
        let tags = tags_of(&instance.state);
        let stack_in_progress =
            match (tags.get("aws:cloudformation:stack-id"), tags.get("aws:cloudformation:logical-id")) {
                (Some(stack), Some(resource)) => self.aws.is_in_progress(stack, resource).await?,
                _ => false,
            };
        let protection = self.aws.attribute(&instance.id, Field::DisableApiStop).await?;
        Ok(StopChecks { stop_protected: protection == Some(Value::Bool(true)), stack_in_progress })
    }
}

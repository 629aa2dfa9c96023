//! What is read and checked before an instance may be stopped.

use super::case::{Case, Ledger};
use super::instances::Subject;
use super::ledger::tried_key;
use super::restart::{journal_of, restarts};
use super::run::Run;
use crate::aws::Failure;
use crate::model::{Field, Instance, InstanceType, Power, Reason, Value, tags_of};
use crate::plan::{
    Drift, StopChecks, Tried, schedule_restart, type_names, vet_changes, vet_stop, vet_stop_protection,
};

impl Run<'_> {
    /// Holds the drifts that need a stop, unless they may be written now or a restart may begin.
    /// For an instance that undrift has just started, it reads the status checks.
    pub async fn vet_restart(
        &self,
        Subject { case, instance }: &mut Subject,
        ledger: &Result<Ledger, Failure>,
    ) {
        let Some(instance) = instance.as_mut() else { return };
        if journal_of(&instance.id, ledger).is_some_and(|journal| journal.awaits_status_checks(instance)) {
            let read = self.aws.status_checks(&instance.id).await;
            instance.status_checks = read
                .inspect_err(|failure| self.engine.complain("status checks could not be read", failure))
                .ok();
        }
        if let Err(failure) = self.try_vet(case, instance, ledger).await {
            let verdict = case.suffer(&failure);
            if !case.plan.rule(Drift::needs_stop, &verdict) {
                let warning = format!(
                    "undrift could not check that a stop would be safe, so do not rely on one: {failure}"
                );
                case.plan.warnings.push(warning);
            }
        }
    }

    async fn try_vet(
        &self,
        case: &mut Case,
        instance: &mut Instance,
        ledger: &Result<Ledger, Failure>,
    ) -> Result<(), Failure> {
        let (plan, now) = (&mut case.plan, self.now());
        let names = type_names(plan, instance);
        if names.is_empty() {
            return Ok(());
        }
        for name in names {
            instance.types.extend(self.instance_type(&name).await?.map(|found| (name, found)));
        }
        vet_changes(plan, instance);
        if !plan.needs_stop() {
            // This only sharpens advice, which is not worth a call for each instance of a whole listing.
            let is_advised = plan.drifts.iter().any(|drift| drift.needs_stop() && drift.is_proposed());
            if is_advised && instance.power == Power::Running && !self.surveying.get() {
                vet_stop_protection(plan, self.is_stop_protected(instance).await?);
            }
            return Ok(());
        }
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
        let (stop_protected, status_checks) =
            tokio::try_join!(self.is_stop_protected(instance), self.aws.status_checks(&instance.id))?;
        Ok(StopChecks { stop_protected, stack_in_progress, status_checks })
    }

    async fn is_stop_protected(&self, instance: &Instance) -> Result<bool, Failure> {
        Ok(self.aws.attribute(&instance.id, Field::DisableApiStop).await? == Some(Value::Bool(true)))
    }
}

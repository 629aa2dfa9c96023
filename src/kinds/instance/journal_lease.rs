//! Makes one move of a restart. The journal is saved before each call, so any invocation can go on from it.

use std::time::Duration;

use crate::aws::{Failure, Stored, Writer};
use crate::ledger::keys;
use crate::model::{Instance, Power, Reason};
use crate::plan::{
    Drift, Journal, Move, Needing, Phase, Plan, Restarts, Step, Tried, Verdict, instance_steps,
};
use crate::reconcile::apply::apply;
use crate::reconcile::check::Check;
use crate::reconcile::claim::Cleared;
use crate::reconcile::context::Context;
use crate::reconcile::write_ahead::write_ahead;

/// No other invocation touches the journal for this long after a move begins.
const TERM: Duration = Duration::from_secs(60);
/// The move's calls must end within this time. A call that is cut off has the rest of the term to land
/// and to show in reads.
const CALLS: Duration = Duration::from_secs(30);

pub fn hold_while_restarting(plan: &mut Plan) {
    plan.hold(Drift::needs_stop, Reason::Restarting, "undrift is restarting the instance to change this");
}

/// One invocation's exclusive use of an instance's journal.
pub struct JournalLease<'a> {
    cx: &'a Context<'a>,
    id: String,
    restarts: Stored<Restarts>,
    /// The journal as the table has it.
    saved: Option<Journal>,
    journal: Journal,
    writer: Writer,
}

impl<'a> JournalLease<'a> {
    pub fn new(cx: &'a Context<'a>, restarts: Stored<Restarts>, check: &Cleared) -> Self {
        let (id, now) = (check.request.target.to_string(), cx.now());
        let saved = restarts.data.journals.get(&id).cloned();
        let open = || Journal::open(&check.plan, check.request.prompt.actor.clone(), now);
        let journal =
            Journal { moved: now, busy_until: Some(now + TERM), ..saved.clone().unwrap_or_else(open) };
        Self { cx, id, restarts, saved, journal, writer: check.writer(cx).until(now + CALLS) }
    }

    /// Returns every restart in progress, as last seen.
    pub fn into_restarts(self) -> Restarts {
        self.restarts.data
    }

    pub async fn make(
        &mut self,
        step: Move,
        check: &mut Cleared,
        instance: Option<&Instance>,
    ) -> Result<(), Failure> {
        match (step, instance) {
            (Move::Wait, _) => Ok(()),
            (Move::Halt, _) => {
                self.journal.fail(instance);
                self.release(Ok(())).await
            }
            (Move::Close, _) | (_, None) => self.close(check, instance).await,
            (Move::Stop, _) => self.stop(check).await,
            (Move::StopAgain, Some(instance)) => self.stop_again(check, instance).await,
            (Move::Change, Some(instance)) => self.change(check, instance).await,
            (Move::Start, Some(instance)) => self.start(instance).await,
            (Move::RollBack, Some(instance)) => {
                self.journal.fail(Some(instance));
                self.roll_back(instance).await
            }
        }
    }

    async fn save(&mut self) -> Result<bool, Failure> {
        self.replace(Some(self.journal.clone())).await
    }

    /// Replaces the stored journal. Returns `false`, writing nothing, if another invocation changed it first.
    async fn replace(&mut self, journal: Option<Journal>) -> Result<bool, Failure> {
        let Self { cx, id, restarts, saved, .. } = self;
        let change =
            |all: &mut Restarts| all.replace(id, saved.as_ref(), journal.clone(), cx.settings().max_restarts);
        let is_written = cx.closing.update(&keys::restarts(), restarts, change).await?;
        if is_written {
            *saved = journal;
        }
        Ok(is_written)
    }

    /// Frees the journal for the next invocation, and returns `result`. After a call that got no answer
    /// and may still land, the lease runs its full term instead.
    async fn release(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        if !result.as_ref().is_err_and(|failure| failure.may_have_landed) {
            self.journal.busy_until = None;
            self.journal.moved = self.cx.now();
            self.save().await?;
        }
        result
    }

    async fn stop(&mut self, check: &mut Cleared) -> Result<(), Failure> {
        let is_first = self.saved.is_none();
        self.journal.since = self.journal.moved;
        if !self.save().await? {
            return Ok(());
        }
        let mut stopping = check.plan.clone();
        hold_while_restarting(&mut stopping);
        let changes =
            stopping.drifts.iter().filter(|drift| drift.is_held(Reason::Restarting)).map(Drift::change);
        write_ahead(self.cx, [(&mut **check, changes.collect())]).await;
        match self.writer.stop(&self.id).await {
            // Someone else had stopped it and the read was stale, so undrift must not start it.
            Ok(Power::Stopping | Power::Stopped) if is_first => self.replace(None).await.map(drop),
            Ok(_) => {
                self.journal.acknowledged = true;
                self.release(Ok(())).await
            }
            Err(failure) if failure.is_transient() => self.release(Err(failure)).await,
            Err(failure) => {
                // The instance is still running. Recording a refused write makes each retry wait longer.
                let step =
                    Step { write: (), corrects: check.plan.pick(Drift::needs_stop), after: Vec::new() };
                apply(self.cx, check, &[step], |_| Vec::new(), async |()| Err(failure.clone())).await;
                self.replace(None).await.map(drop)
            }
        }
    }

    /// Stops an instance that did not pass its status checks, so that the next move can roll it back.
    async fn stop_again(&mut self, check: &mut Check, instance: &Instance) -> Result<(), Failure> {
        let is_first = self.journal.phase != Phase::Stopping;
        self.journal.fail(Some(instance));
        (self.journal.phase, self.journal.since) = (Phase::Stopping, self.journal.moved);
        self.journal.acknowledged = false;
        if !self.save().await? {
            return Ok(());
        }
        match self.writer.stop(&self.id).await {
            // Someone else had stopped it and the read was stale, so undrift must not start it.
            Ok(Power::Stopping | Power::Stopped) if is_first => self.close(check, Some(instance)).await,
            Err(failure) if !failure.is_transient() => {
                self.close(check, Some(instance)).await.and(Err(failure))
            }
            result => {
                self.journal.acknowledged = result.is_ok();
                self.release(result.map(drop)).await
            }
        }
    }

    async fn change(&mut self, check: &mut Cleared, instance: &Instance) -> Result<(), Failure> {
        let steps = instance_steps(&mut check.plan, instance, Needing::Stop);
        let corrected = Vec::from_iter(steps.iter().flat_map(|step| step.corrects.iter().copied()));
        self.journal.note(corrected.iter().map(|&at| &check.plan.drifts[at]));
        if !self.save().await? {
            return Ok(());
        }
        let earlier = check.faults.len();
        apply(
            self.cx,
            check,
            &steps,
            |_| Vec::new(),
            async |write| self.writer.write_instance(instance, write).await,
        )
        .await;
        let may_pass = check.faults[earlier..].last().is_some_and(|fault| fault.is_transient());

        for at in corrected {
            let drift = &mut check.plan.drifts[at];
            match drift.verdict {
                // It is reported as corrected only once the instance runs with the new value.
                Verdict::Corrected => drift.verdict = Verdict::Planned,
                Verdict::Failed(reason, _) if reason != Reason::Unavailable => self.journal.note([&*drift]),
                _ => {}
            }
        }
        if may_pass && !self.journal.is_overdue(self.cx.now()) {
            return self.release(Ok(())).await;
        }
        self.start(instance).await
    }

    async fn start(&mut self, instance: &Instance) -> Result<(), Failure> {
        self.journal.phase = Phase::Starting;
        self.journal.acknowledged = false;
        if !self.save().await? {
            return Ok(());
        }
        match self.writer.start(&self.id).await {
            Err(failure) if !failure.is_transient() || self.journal.is_overdue(self.cx.now()) => {
                self.journal.failure.get_or_insert(failure.detail);
                self.roll_back(instance).await
            }
            result => {
                self.journal.acknowledged = result.is_ok();
                self.release(result).await
            }
        }
    }

    async fn roll_back(&mut self, instance: &Instance) -> Result<(), Failure> {
        self.journal.phase = Phase::RollingBack;
        if !self.save().await? {
            return Ok(());
        }
        for write in self.journal.undo() {
            match self.writer.write_instance(instance, &write).await {
                Ok(()) => {}
                Err(failure) if failure.is_transient() && !self.journal.is_overdue(self.cx.now()) => {
                    return self.release(Err(failure)).await;
                }
                // The later writes may depend on this one. A start is still worth trying.
                Err(_) => break,
            }
        }
        let result = self.writer.start(&self.id).await;
        self.release(result).await
    }

    async fn close(&mut self, check: &mut Check, instance: Option<&Instance>) -> Result<(), Failure> {
        let (outcome, now) = (self.journal.outcome(&check.plan, instance), self.cx.now());
        // This is saved before the journal is removed. Otherwise a crash would let the same restart begin again.
        let add = |tried: &mut Tried| tried.add(&outcome, now);
        self.cx.closing.update(&keys::tried(&check.request.target), &mut Stored::default(), add).await?;
        // Once the journal is gone, nothing else records what became of the restart.
        let prompted_by = std::mem::replace(&mut check.request.prompt.actor, self.journal.actor.clone());
        write_ahead(self.cx, [(&mut *check, outcome.clone())]).await;
        let removed = self.replace(None).await;
        check
            .unanswered
            .extend(outcome.iter().filter(|_| removed.is_err()).map(|change| change.path.clone()));
        if removed? {
            check.restart_outcome = outcome;
        } else {
            check.request.prompt.actor = prompted_by;
        }
        Ok(())
    }
}

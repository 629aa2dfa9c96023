//! One move of a restart, with the journal written before each call.

use std::time::Duration;

use super::case::Case;
use super::ledger::{restarts_key, tried_key};
use super::run::Run;
use crate::aws::{Aws, Failure, Fault, Stored};
use crate::model::{Instance, Power, Reason};
use crate::plan::{Drift, Journal, Move, Phase, Restarts, Step, Tried, Verdict, instance_steps};

/// How long a move has the journal to itself, and how much of that its calls may take. A call that
/// was cut off has the difference to land in, and to show in reads.
const TURN: Duration = Duration::from_secs(60);
const CALLS: Duration = Duration::from_secs(30);

/// One invocation's hold on an instance's journal.
pub(super) struct Turn<'a> {
    run: &'a Run<'a>,
    id: String,
    restarts: Stored<Restarts>,
    /// The journal as the table has it.
    saved: Option<Journal>,
    journal: Journal,
    aws: Aws,
}

impl<'a> Turn<'a> {
    pub fn new(run: &'a Run<'a>, restarts: Stored<Restarts>, case: &Case) -> Self {
        let (id, now) = (case.ask.target.to_string(), run.now());
        let saved = restarts.data.journals.get(&id).cloned();
        let open = || Journal::open(&case.plan, case.ask.prompt.actor.clone(), now);
        let journal =
            Journal { moved: now, busy_until: Some(now + TURN), ..saved.clone().unwrap_or_else(open) };
        Self { run, id, restarts, saved, journal, aws: run.aws.until(now + CALLS) }
    }

    /// Every restart under way, as last seen.
    pub fn into_restarts(self) -> Restarts {
        self.restarts.data
    }

    pub async fn make(
        &mut self,
        next: Move,
        case: &mut Case,
        instance: Option<&Instance>,
    ) -> Result<(), Failure> {
        match (next, instance) {
            (Move::Wait, _) => Ok(()),
            (Move::Halt, _) => {
                self.journal.fail(instance);
                self.release(Ok(())).await
            }
            (Move::Close, _) | (_, None) => self.close(case, instance).await,
            (Move::Stop, _) => self.stop(case).await,
            (Move::StopAgain, Some(instance)) => self.stop_again(case, instance).await,
            (Move::Change, Some(instance)) => self.change(case, instance).await,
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

    /// Says whether it did, which is only if nobody else has moved the journal meanwhile.
    async fn replace(&mut self, journal: Option<Journal>) -> Result<bool, Failure> {
        let Self { run, id, restarts, saved, .. } = self;
        let change = |restarts: &mut Restarts| {
            restarts.replace(id, saved.as_ref(), journal.clone(), run.settings.max_restarts)
        };
        let is_written = run.closing.update(&restarts_key(), restarts, change).await?;
        if is_written {
            *saved = journal;
        }
        Ok(is_written)
    }

    /// Gives the journal up to whoever looks next. A call that got no answer may yet land, so after
    /// one the turn is left to run out.
    async fn release(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        if !result.as_ref().is_err_and(|failure| failure.fault == Fault::Unavailable) {
            self.journal.busy_until = None;
            self.journal.moved = self.run.now();
            self.save().await?;
        }
        result
    }

    async fn stop(&mut self, case: &mut Case) -> Result<(), Failure> {
        let is_first = self.saved.is_none();
        self.journal.since = self.journal.moved;
        if !self.save().await? {
            return Ok(());
        }
        match self.aws.stop(&self.id).await {
            // Someone else had stopped it, and the read lagged. No start is owed.
            Ok(Power::Stopping | Power::Stopped) if is_first => self.replace(None).await.map(drop),
            Ok(_) => {
                self.journal.acknowledged = true;
                self.release(Ok(())).await
            }
            Err(failure) if failure.is_transient() => self.release(Err(failure)).await,
            Err(failure) => {
                // Refused, so it is running. Counted as a repair, it is tried ever more slowly.
                let step = Step { write: (), mends: case.plan.pick(Drift::needs_stop), after: Vec::new() };
                self.run.execute(case, &[step], async |()| Err(failure.clone())).await;
                self.replace(None).await.map(drop)
            }
        }
    }

    /// Stops an instance that did not pass its status checks, so that the next move can roll it back.
    async fn stop_again(&mut self, case: &mut Case, instance: &Instance) -> Result<(), Failure> {
        let is_first = self.journal.phase != Phase::Stopping;
        self.journal.fail(Some(instance));
        (self.journal.phase, self.journal.since) = (Phase::Stopping, self.journal.moved);
        self.journal.acknowledged = false;
        if !self.save().await? {
            return Ok(());
        }
        match self.aws.stop(&self.id).await {
            // Someone else had stopped it, and the read lagged. It is theirs to start.
            Ok(Power::Stopping | Power::Stopped) if is_first => self.close(case, Some(instance)).await,
            Err(failure) if !failure.is_transient() => {
                self.close(case, Some(instance)).await.and(Err(failure))
            }
            result => {
                self.journal.acknowledged = result.is_ok();
                self.release(result.map(drop)).await
            }
        }
    }

    async fn change(&mut self, case: &mut Case, instance: &Instance) -> Result<(), Failure> {
        let steps = instance_steps(&mut case.plan, instance, true);
        let mended = Vec::from_iter(steps.iter().flat_map(|step| step.mends.iter().copied()));
        self.journal.note(mended.iter().map(|&at| &case.plan.drifts[at]));
        if !self.save().await? {
            return Ok(());
        }
        let earlier_fault = case.fault.take();
        self.run.execute(case, &steps, async |write| self.aws.write_instance(instance, write).await).await;
        let may_pass = case.fault.is_some_and(Fault::is_transient);
        case.fault = case.fault.or(earlier_fault);

        for at in mended {
            let drift = &mut case.plan.drifts[at];
            match drift.verdict {
                // It is reported as corrected once the instance runs with it.
                Verdict::Corrected => drift.verdict = Verdict::Planned,
                Verdict::Failed(reason, _) if reason != Reason::Unavailable => self.journal.note([&*drift]),
                _ => {}
            }
        }
        if may_pass && !self.journal.is_overdue(self.run.now()) {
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
        match self.aws.start(&self.id).await {
            Err(failure) if !failure.is_transient() || self.journal.is_overdue(self.run.now()) => {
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
            match self.aws.write_instance(instance, &write).await {
                Ok(()) => {}
                Err(failure) if failure.is_transient() && !self.journal.is_overdue(self.run.now()) => {
                    return self.release(Err(failure)).await;
                }
                // The later writes may depend on this one. A start is still worth trying.
                Err(_) => break,
            }
        }
        let result = self.aws.start(&self.id).await;
        self.release(result).await
    }

    async fn close(&mut self, case: &mut Case, instance: Option<&Instance>) -> Result<(), Failure> {
        let outcome = self.journal.outcome(&case.plan, instance);
        let (key, now) = (tried_key(&case.ask.target), self.run.now());
        // Before the journal goes, or a crash in between would let the same restart begin again.
        self.run
            .closing
            .update(&key, &mut Stored::<Tried>::default(), |tried| tried.add(&outcome, now))
            .await?;
        if self.replace(None).await? {
            case.restarted = outcome;
            case.ask.prompt.actor = self.journal.actor.take();
        }
        Ok(())
    }
}

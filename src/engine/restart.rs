//! Carrying out a restart, one move an invocation, with the journal written before each call.

use std::time::Duration;

use super::case::{Case, Ledger};
use super::instances::Subject;
use super::job::Ask;
use super::ledger::{LAST, LINE, restarts_key, tried_key};
use super::post::MOST_HOPS;
use super::run::Run;
use crate::aws::{Aws, Failure, Fault, Stored};
use crate::model::{Field, Instance, InstanceType, Power, Reason, Status, Value, tags_of, text_of};
use crate::plan::{
    Drift, Journal, Move, Phase, Restarts, Step, StopChecks, Tried, Verdict, instance_steps,
    schedule_restart, vet_stop, vet_types,
};

/// How long a move has the journal to itself, and how much of that its calls may take. A call that
/// was cut off has the difference to land in, and to show in reads.
const TURN: Duration = Duration::from_secs(60);
const CALLS: Duration = Duration::from_secs(30);

/// State changes are events too, so this is only the pace without them.
const POLL: Duration = Duration::from_secs(15);

fn restarts(ledger: &Result<Ledger, Failure>) -> Result<Stored<Restarts>, Failure> {
    ledger.as_ref().map_err(Clone::clone)?.rows.get(&restarts_key())
}

pub(super) fn journal_of(id: &str, ledger: &Result<Ledger, Failure>) -> Option<Journal> {
    restarts(ledger).ok()?.data.journals.remove(id)
}

/// One invocation's hold on an instance's journal.
struct Turn<'a> {
    id: &'a str,
    restarts: Stored<Restarts>,
    /// The journal as the table has it.
    saved: Option<Journal>,
    journal: Journal,
    aws: Aws,
}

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

    /// Begins the restart that the plan calls for, or takes one that has begun a move further.
    /// A start that is owed is made whatever the documents, the mode and the pauses say.
    pub async fn restart(&self, Subject { case, instance }: &mut Subject, ledger: &Result<Ledger, Failure>) {
        let id = case.ask.target.to_string();
        let saved = journal_of(&id, ledger);
        let is_unseen = instance.is_none() && matches!(case.ending, Some((Status::Failed, _)));
        if is_unseen || (saved.is_none() && (self.options.preview || !case.plan.needs_stop())) {
            return;
        }
        let now = self.now();
        let is_unsure = |drift: &Drift| {
            drift.needs_stop() && matches!(drift.verdict, Verdict::Failed(Reason::Unavailable, _))
        };
        let is_unknown = matches!(case.ending, Some((Status::Failed, _)))
            || case.fault == Some(Fault::OutOfTime)
            || case.plan.drifts.iter().any(is_unsure);
        let next = match &saved {
            _ if self.options.preview => Move::Wait,
            Some(journal) => {
                journal.next(instance.as_ref(), (!is_unknown).then(|| case.plan.needs_stop()), now)
            }
            None => Move::Stop,
        };
        let journal =
            saved.clone().unwrap_or_else(|| Journal::open(&case.plan, case.ask.prompt.actor.clone(), now));
        let mut turn = Turn {
            id: &id,
            restarts: restarts(ledger).unwrap_or_default(),
            saved,
            journal,
            aws: self.aws.until(now + CALLS),
        };
        if let Err(failure) = self.make(next, &mut turn, case, instance.as_ref()).await {
            self.engine.complain("a restart could not move on", &failure);
            let verdict = case.suffer(&failure);
            case.plan.rule(Drift::needs_stop, &verdict);
        }

        if turn.restarts.data.journals.contains_key(&id) {
            case.plan.hold(
                Drift::needs_stop,
                Reason::Restarting,
                "undrift is restarting the instance to change this",
            );
            // Past that many hops the five-minute schedule carries it on.
            if self.hop < MOST_HOPS {
                self.ask_at(self.now() + POLL, Ask::new(case.ask.target.clone()).follow_up());
            }
            return;
        }
        turn.restarts.data.admit(&mut case.plan, self.settings.max_restarts);
        if case.plan.hold(
            Drift::needs_stop,
            Reason::Settling,
            "another invocation has just been at this instance",
        ) || next == Move::Close
        {
            case.look_again = true;
        }
        if next == Move::Close && turn.restarts.data.has_room(self.settings.max_restarts) {
            // If this fails, the five-minute schedule calls them.
            let _ = self.call_the_line().await;
        }
    }

    async fn make(
        &self,
        next: Move,
        turn: &mut Turn<'_>,
        case: &mut Case,
        instance: Option<&Instance>,
    ) -> Result<(), Failure> {
        let instance = match (next, instance) {
            (Move::Wait, _) => return Ok(()),
            (Move::Close, _) | (_, None) => return self.close_journal(turn, case, instance.is_some()).await,
            (_, Some(instance)) => instance,
        };
        turn.journal.moved = self.now();
        turn.journal.busy_until = Some(self.now() + TURN);
        match next {
            Move::Stop => self.stop(turn, case).await,
            Move::Change => self.change(turn, case, instance).await,
            Move::RollBack => self.roll_back(turn, instance, "it went back to stopped").await,
            _ => self.start(turn, instance).await,
        }
    }

    /// Saves the journal, or with `keep` false removes it, if nobody else has moved it meanwhile.
    async fn write_journal(&self, turn: &mut Turn<'_>, keep: bool) -> Result<bool, Failure> {
        let Turn { id, restarts, saved, journal, .. } = turn;
        let change = |restarts: &mut Restarts| {
            let current = restarts.journals.get(*id);
            if current != saved.as_ref()
                || (current.is_none() && !restarts.has_room(self.settings.max_restarts))
            {
                return false;
            }
            if let Some(failure) = journal
                .failure
                .as_ref()
                .filter(|_| saved.as_ref().is_some_and(|saved| saved.failure.is_none()))
            {
                restarts.halted = Some(format!("{id} would not start ({failure})"));
            }
            match keep {
                true => restarts.journals.insert((*id).into(), journal.clone()),
                false => restarts.journals.remove(*id),
            };
            true
        };
        let is_written = self.closing.update(&restarts_key(), restarts, change).await?;
        if is_written {
            *saved = keep.then(|| journal.clone());
        }
        Ok(is_written)
    }

    /// Gives the journal up to whoever looks next. A call that got no answer may yet land, so after
    /// one the turn is left to run out.
    async fn release(&self, turn: &mut Turn<'_>, result: Result<(), Failure>) -> Result<(), Failure> {
        if !result.as_ref().is_err_and(|failure| failure.fault == Fault::Unavailable) {
            turn.journal.busy_until = None;
            turn.journal.moved = self.now();
            self.write_journal(turn, true).await?;
        }
        result
    }

    async fn stop(&self, turn: &mut Turn<'_>, case: &mut Case) -> Result<(), Failure> {
        let is_first = turn.saved.is_none();
        if !self.write_journal(turn, true).await? {
            return Ok(());
        }
        match turn.aws.stop(turn.id).await {
            // Someone else had stopped it, and the read lagged. No start is owed.
            Ok(Power::Stopping | Power::Stopped) if is_first => {
                self.write_journal(turn, false).await.map(drop)
            }
            Ok(_) => {
                turn.journal.acknowledged = true;
                self.release(turn, Ok(())).await
            }
            Err(failure) if failure.is_transient() => self.release(turn, Err(failure)).await,
            Err(failure) => {
                // Refused, so it is running. Counted as a repair, it is tried ever more slowly.
                let mends = (0..case.plan.drifts.len())
                    .filter(|&at| case.plan.drifts[at].is_planned() && case.plan.drifts[at].needs_stop());
                let step = Step { write: (), mends: mends.collect(), after: Vec::new() };
                self.execute(case, &[step], async |()| Err(failure.clone())).await;
                self.write_journal(turn, false).await.map(drop)
            }
        }
    }

    async fn change(&self, turn: &mut Turn<'_>, case: &mut Case, instance: &Instance) -> Result<(), Failure> {
        let steps = instance_steps(&mut case.plan, instance, true);
        let mended = Vec::from_iter(steps.iter().flat_map(|step| step.mends.iter().copied()));
        turn.journal.note(mended.iter().map(|&at| &case.plan.drifts[at]));
        if !self.write_journal(turn, true).await? {
            return Ok(());
        }
        let earlier_fault = case.fault.take();
        self.execute(case, &steps, async |write| turn.aws.write_instance(instance, write).await).await;
        let may_pass = case.fault.is_some_and(Fault::is_transient);
        case.fault = case.fault.or(earlier_fault);

        let is_refused = |drift: &&Drift| matches!(drift.verdict, Verdict::Failed(reason, _) if reason != Reason::Unavailable);
        turn.journal.note(mended.iter().map(|&at| &case.plan.drifts[at]).filter(is_refused));
        // It is reported as corrected once the instance runs with it.
        for at in mended.into_iter().filter(|&at| case.plan.drifts[at].is_done()).collect::<Vec<_>>() {
            case.plan.drifts[at].verdict = Verdict::Planned;
        }
        if may_pass && !turn.journal.is_overdue(self.now()) {
            return self.release(turn, Ok(())).await;
        }
        self.start(turn, instance).await
    }

    async fn start(&self, turn: &mut Turn<'_>, instance: &Instance) -> Result<(), Failure> {
        turn.journal.phase = Phase::Starting;
        turn.journal.acknowledged = false;
        if !self.write_journal(turn, true).await? {
            return Ok(());
        }
        match turn.aws.start(turn.id).await {
            Err(failure) if !failure.is_transient() => self.roll_back(turn, instance, &failure.detail).await,
            result => {
                turn.journal.acknowledged = result.is_ok();
                self.release(turn, result).await
            }
        }
    }

    async fn roll_back(&self, turn: &mut Turn<'_>, instance: &Instance, why: &str) -> Result<(), Failure> {
        turn.journal.phase = Phase::RollingBack;
        turn.journal.failure.get_or_insert_with(|| why.into());
        if !self.write_journal(turn, true).await? {
            return Ok(());
        }
        let result = async {
            for write in turn.journal.undo() {
                // If EC2 will not take the old value either, a start is still worth trying.
                turn.aws
                    .write_instance(instance, &write)
                    .await
                    .or_else(|failure| if failure.is_transient() { Err(failure) } else { Ok(()) })?;
            }
            turn.aws.start(turn.id).await
        };
        let result = result.await;
        self.release(turn, result).await
    }

    async fn close_journal(&self, turn: &mut Turn<'_>, case: &mut Case, exists: bool) -> Result<(), Failure> {
        let outcome = if exists { turn.journal.outcome(&case.plan) } else { Vec::new() };
        let (key, now) = (tried_key(&case.ask.target), self.now());
        // Before the journal goes, or a crash in between would let the same restart begin again.
        self.closing.update(&key, &mut Stored::<Tried>::default(), |tried| tried.add(&outcome, now)).await?;
        if self.write_journal(turn, false).await? {
            case.restarted = outcome;
            case.ask.prompt.actor = turn.journal.actor.take();
        }
        Ok(())
    }

    /// Asks for a look at the first instances that wait their turn. Several, since some may no
    /// longer need one.
    pub async fn call_the_line(&self) -> Result<(), Failure> {
        let first =
            self.closing.list::<Ask>(LINE, ["i", LAST], 10 + self.settings.max_restarts as i32, None).await?;
        for (_, ask) in first.items {
            self.ask_at(self.now(), ask);
        }
        Ok(())
    }
}

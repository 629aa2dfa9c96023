//! One resource on its way through the loop, and the steps that both kinds share.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::job::Ask;
use super::ledger::{pauses_key, record_key};
use super::run::Run;
use crate::aws::{Failure, Fault, Key, Rows, Stored};
use crate::declare::DocumentError;
use crate::model::{Change, Declaration, Mode, Reason, State, Status, Target};
use crate::plan::{Pauses, Plan, Record, Step, Verdict, brake_for_outage};

/// Nothing is written from reads older than this: the resource is read again first.
pub(super) const FRESH: Duration = Duration::from_secs(10);

pub(super) struct Case {
    pub ask: Ask,
    pub declaration: Declaration,
    pub live: Option<State>,
    pub plan: Plan,
    /// Set where nothing was compared, with the error if there is one.
    pub ending: Option<(Status, Option<String>)>,
    /// What a finished restart came to.
    pub restarted: Vec<Change>,
    pub record: Record,
    /// `None` where the table could not be read.
    pub kept: Option<Kept>,
    /// The worst thing that befell a call for it.
    pub fault: Option<Fault>,
    pub retry: bool,
    pub look_again: bool,
    /// Another invocation made the same repairs at the same moment, and announces them.
    pub is_repeat: bool,
}

/// A record as the table has it, and ours as it was when the two last agreed.
pub(super) struct Kept {
    stored: Stored<Record>,
    base: Record,
}

/// The ledger, as one read found it.
pub(super) struct Ledger {
    pub rows: Rows,
    pub pauses: Pauses,
}

impl Case {
    pub fn new(ask: Ask) -> Self {
        Self {
            look_again: ask.lagging,
            ask,
            declaration: Declaration::default(),
            live: None,
            plan: Plan::default(),
            ending: None,
            restarted: Vec::new(),
            record: Record::default(),
            kept: None,
            fault: None,
            retry: false,
            is_repeat: false,
        }
    }

    pub fn with_record(ask: Ask, ledger: &Result<Ledger, Failure>) -> Self {
        let mut case = Self::new(ask);
        case.recall(ledger);
        case
    }

    pub fn recall(&mut self, ledger: &Result<Ledger, Failure>) {
        if let Ok(ledger) = ledger
            && let Ok(stored) = ledger.rows.get::<Record>(&record_key(&self.ask.target))
        {
            self.record = stored.data.clone();
            self.kept = Some(Kept { stored, base: self.record.clone() });
        }
    }

    pub fn failed(ask: Ask, failure: &Failure) -> Self {
        let mut case = Self::new(ask);
        case.fail(failure);
        case
    }

    pub fn end(&mut self, status: Status) {
        self.ending = Some((status, None));
    }

    pub fn invalidate(&mut self, error: &DocumentError) {
        self.ending = Some((Status::Invalid, Some(error.to_string())));
    }

    /// The resource could not be read. What a sweep cannot read, the next sweep tries; an event
    /// has only its own message.
    pub fn fail(&mut self, failure: &Failure) {
        self.ending = Some((Status::Failed, Some(failure.to_string())));
        self.suffer(failure);
        self.retry |= self.ask.campaign.is_none() && failure.fault != Fault::ConfigMapMode;
    }

    /// Notes a failed call, and gives the verdict for the drifts that hung on it.
    pub fn suffer(&mut self, failure: &Failure) -> Verdict {
        self.retry |= failure.is_transient();
        if self.fault != Some(Fault::OutOfTime) {
            self.fault = Some(failure.fault);
        }
        verdict(failure)
    }

    pub fn is_open(&self) -> bool {
        self.ending.is_none()
    }
}

fn verdict(failure: &Failure) -> Verdict {
    match failure.fault {
        Fault::OutOfTime => Verdict::Held(Reason::Busy, "time ran out, and it has been handed on".into()),
        _ => Verdict::Failed(failure.reason(), failure.to_string()),
    }
}

/// Runs these a few at a time, and gives their results in order.
pub(super) async fn together<T>(futures: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    stream::iter(futures).buffered(12).collect().await
}

impl Run<'_> {
    /// The pauses, the records of `asks`, and `more`, in one round trip.
    pub async fn read_ledger(&self, asks: &[Ask], more: Key) -> Result<Ledger, Failure> {
        let keys = asks.iter().map(|ask| record_key(&ask.target)).chain([pauses_key(), more]);
        let rows = self.aws.read(keys.collect()).await?;
        Ok(Ledger { pauses: rows.get(&pauses_key())?.data, rows })
    }

    /// Applies the brakes that do not depend on the kind of resource.
    pub fn brake(&self, case: &mut Case, live: Option<&State>, ledger: &Result<Ledger, Failure>) {
        let now = self.now();
        let Case { ask, plan, record, .. } = case;
        record.observe(plan, &ask.prompt, now);
        if !plan.has_writes() {
            return;
        }
        if self.settings.mode == Mode::Report {
            plan.hold_all(
                Reason::ReportMode,
                "the stack is in report mode: deploy it with Mode=enforce to have this corrected",
            );
        }
        match ledger {
            Ok(ledger) if case.kept.is_some() => ledger.pauses.brake(plan, &ask.target, now),
            _ => {
                let why = ledger
                    .as_ref()
                    .err()
                    .map_or("the resource's record is unreadable".into(), ToString::to_string);
                self.brake_for_outage(case, &why);
            }
        }
        let Case { ask, plan, record, .. } = case;
        if !self.options.insist {
            if !self.options.preview {
                record.settle(plan, live, &ask.prompt, now);
            }
            record.slow(plan, &ask.prompt, now);
        }
        if let Some(approved) = self.options.approved {
            let message = "it appeared after the plan that you agreed to: run `undrift apply` again";
            plan.hold(|drift| !approved.covers(&ask.target, &drift.change()), Reason::NotApproved, message);
        }
    }

    pub fn brake_for_outage(&self, case: &mut Case, why: &str) {
        if self.options.preview {
            return case.plan.warnings.push(format!("pauses and fights are not shown: {why}"));
        }
        brake_for_outage(&mut case.plan, why);
        case.retry |= case.plan.holds(Reason::LedgerUnavailable);
    }

    /// Makes the writes in order. One that fails stops only those that depend on it.
    pub async fn execute<W>(
        &self,
        case: &mut Case,
        steps: &[Step<W>],
        write: impl AsyncFn(&W) -> Result<(), Failure>,
    ) {
        if steps.is_empty() || self.options.preview {
            return;
        }
        let touched = BTreeSet::from_iter(steps.iter().flat_map(|step| step.mends.iter().copied()));
        let before = case.record.clone();
        let Case { ask, plan, record, kept, .. } = case;
        record.intend(
            touched.iter().map(|&at| &plan.drifts[at]),
            &ask.prompt,
            self.engine.operator.as_deref(),
            self.now(),
        );

        let writing = async {
            let mut failures = Vec::new();
            for step in steps {
                let unmet = step.after.iter().map(|&at| &plan.drifts[at]).find(|drift| !drift.is_done());
                let outcome = match unmet {
                    Some(addition) if step.mends.iter().any(|&at| plan.drifts[at].is_excess()) => {
                        Verdict::Held(
                            Reason::Lockout,
                            format!("it stays until {} has been added", addition.path),
                        )
                    }
                    Some(foundation) => foundation.verdict.clone(),
                    None => match write(&step.write).await {
                        Ok(()) => Verdict::Corrected,
                        Err(failure) => {
                            let outcome = verdict(&failure);
                            failures.push(failure);
                            outcome
                        }
                    },
                };
                step.mends.iter().for_each(|&at| plan.drifts[at].verdict = outcome.clone());
            }
            failures
        };
        // Beside the writes, so that it delays none of them and is there before their echoes.
        let (failures, saved) = tokio::join!(biased; writing, self.save(&ask.target, record, kept));
        case.is_repeat = saved == Ok(true);

        for failure in &failures {
            case.suffer(failure);
        }
        for at in touched {
            if case.plan.drifts[at].verdict == Verdict::Corrected {
                case.look_again = true;
            } else if let Some(next_try) = case.record.retract(&case.plan.drifts[at], &before) {
                case.plan.wake_at(next_try);
            }
        }
    }

    /// Says whether another invocation had just recorded the same repairs.
    pub async fn save(
        &self,
        target: &Target,
        record: &Record,
        kept: &mut Option<Kept>,
    ) -> Result<bool, Failure> {
        let is_due = |kept: &&mut Kept| *record != kept.base && !self.options.preview;
        let Some(Kept { stored, base }) = kept.as_mut().filter(is_due) else { return Ok(false) };
        let merge = |current: &mut Record| {
            let is_repeat = current.anticipates(base, record);
            current.merge(base, record);
            is_repeat
        };
        let merged = self.closing.update(&record_key(target), stored, merge).await;
        let is_repeat =
            merged.inspect_err(|failure| self.engine.complain("a record could not be saved", failure))?;
        base.clone_from(record);
        Ok(is_repeat)
    }
}

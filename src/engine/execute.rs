//! Making a plan's writes, and keeping the resource's record of them.

use std::collections::BTreeSet;

use super::case::{Case, Kept, verdict};
use super::ledger::record_key;
use super::run::Run;
use crate::aws::Failure;
use crate::model::{Reason, Target};
use crate::plan::{Record, Step, Verdict};

impl Run<'_> {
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

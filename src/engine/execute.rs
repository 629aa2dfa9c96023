//! Making a plan's writes, and keeping the resource's record of them.

use std::collections::BTreeSet;

use super::case::{Case, Kept, verdict};
use super::ledger::record_key;
use super::run::Run;
use crate::aws::{Failure, Fault};
use crate::model::Target;
use crate::plan::{Plan, Record, Step, Verdict, next_alone, rule_on_rest};

/// Makes one write, unless something that it comes after is not done. Returns the verdict for its
/// drifts, and whether one of its values may have been the cause of a failure.
async fn attempt<W>(
    plan: &Plan,
    step: &Step<W>,
    write: &impl AsyncFn(&W) -> Result<(), Failure>,
    failures: &mut Vec<Failure>,
) -> (Verdict, bool) {
    if let Some(obstacle) = step.obstacle(plan) {
        return (obstacle, true);
    }
    let Err(failure) = write(&step.write).await else { return (Verdict::Corrected, false) };
    // An IAM condition can deny one tag key or one security group.
    let outcome =
        (verdict(&failure), matches!(failure.fault, Fault::Refused | Fault::Denied | Fault::NotFound));
    failures.push(failure);
    outcome
}

/// Makes the writes, gives each drift its verdict, and returns the calls that failed.
async fn write_all<W>(
    plan: &mut Plan,
    steps: &[Step<W>],
    replan: impl Fn(&mut Plan) -> Vec<Step<W>>,
    write: impl AsyncFn(&W) -> Result<(), Failure>,
) -> Vec<Failure> {
    let mut failures = Vec::new();
    for step in steps {
        let (mut outcome, is_refused) = attempt(plan, step, &write, &mut failures).await;
        if !is_refused || step.mends.len() == 1 {
            step.mends.iter().for_each(|&at| plan.drifts[at].verdict = outcome.clone());
            continue;
        }
        while let Some(part) = next_alone(plan, &step.mends, &replan).filter(|part| part.mends != step.mends)
        {
            let (own, is_refused) = attempt(plan, &part, &write, &mut failures).await;
            part.mends.iter().for_each(|&at| plan.drifts[at].verdict = own.clone());
            // A write with no answer may have landed, and the next write of the whole set would undo it.
            if own != Verdict::Corrected && !is_refused {
                outcome = own;
                break;
            }
        }
        rule_on_rest(plan, &step.mends, &replan, &outcome);
    }
    failures
}

impl Run<'_> {
    /// Makes the writes in order. One that fails stops only those that depend on it.
    pub async fn execute<W>(
        &self,
        case: &mut Case,
        steps: &[Step<W>],
        write: impl AsyncFn(&W) -> Result<(), Failure>,
    ) {
        self.execute_or_split(case, steps, |_| Vec::new(), write).await;
    }

    /// As [`Self::execute`]. If a call with several values is refused, each value is then written
    /// alone, with the step that `replan` gives for it.
    pub async fn execute_or_split<W>(
        &self,
        case: &mut Case,
        steps: &[Step<W>],
        replan: impl Fn(&mut Plan) -> Vec<Step<W>>,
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

        let writing = Box::pin(write_all(plan, steps, replan, write));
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

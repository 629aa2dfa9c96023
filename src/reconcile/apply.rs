//! Makes a plan's writes, and counts them in the resource's record.

use std::collections::BTreeSet;

use super::check::{Check, verdict};
use super::claim::Cleared;
use super::context::Context;
use crate::aws::{Failure, Fault};
use crate::plan::{Plan, Step, Verdict, next_alone, rule_on_rest};

/// Makes the writes in order. A write that fails stops only the steps that depend on it. If AWS
/// refuses a call with several values, each value is then written alone, with the step that `replan` gives.
pub async fn apply<W>(
    cx: &Context<'_>,
    check: &mut Cleared,
    steps: &[Step<W>],
    replan: impl Fn(&mut Plan) -> Vec<Step<W>>,
    write: impl AsyncFn(&W) -> Result<(), Failure>,
) {
    if steps.is_empty() || cx.options.preview {
        return;
    }
    let Check { request, plan, record, faults, needs_recheck, is_duplicate, unanswered, .. } = &mut **check;
    let touched = BTreeSet::from_iter(steps.iter().flat_map(|step| step.corrects.iter().copied()));
    let before = record.data.clone();
    let operator = cx.deployment.operator.as_deref();
    record.data.intend(touched.iter().map(|&at| &plan.drifts[at]), &request.prompt, operator, cx.now());

    let mut failures = Vec::new();
    let writing = Box::pin(write_all(plan, steps, replan, write, &mut failures));
    // The record is saved during the writes, so it delays none of them and precedes their CloudTrail events.
    let ((), saved) = tokio::join!(biased; writing, record.save(&cx.hub, &request.target));
    *is_duplicate = saved == Ok(true);
    for (failure, drifts) in failures {
        faults.push(failure.fault);
        unanswered.extend(
            drifts.iter().filter(|_| failure.may_have_landed).map(|&at| plan.drifts[at].path.to_string()),
        );
    }

    for at in touched {
        if plan.drifts[at].verdict == Verdict::Corrected {
            *needs_recheck = true;
        } else if let Some(next_try) = record.data.retract(&plan.drifts[at], &before) {
            plan.wake_at(next_try);
        }
    }
}

async fn write_all<W>(
    plan: &mut Plan,
    steps: &[Step<W>],
    replan: impl Fn(&mut Plan) -> Vec<Step<W>>,
    write: impl AsyncFn(&W) -> Result<(), Failure>,
    failures: &mut Vec<(Failure, Vec<usize>)>,
) {
    for step in steps {
        let (mut outcome, is_refused) = attempt(plan, step, &write, failures).await;
        if !is_refused || step.corrects.len() == 1 {
            step.corrects.iter().for_each(|&at| plan.drifts[at].verdict = outcome.clone());
            continue;
        }
        while let Some(part) =
            next_alone(plan, &step.corrects, &replan).filter(|part| part.corrects != step.corrects)
        {
            let (own, is_refused) = attempt(plan, &part, &write, failures).await;
            part.corrects.iter().for_each(|&at| plan.drifts[at].verdict = own.clone());
            // A write with no answer may have landed, and the next write of the whole set would undo it.
            if own != Verdict::Corrected && !is_refused {
                outcome = own;
                break;
            }
        }
        rule_on_rest(plan, &step.corrects, &replan, &outcome);
    }
}

/// Makes one write, unless a step that it depends on is not done. Returns the verdict for its drifts,
/// and whether one of its values may have caused a failure.
async fn attempt<W>(
    plan: &Plan,
    step: &Step<W>,
    write: &impl AsyncFn(&W) -> Result<(), Failure>,
    failures: &mut Vec<(Failure, Vec<usize>)>,
) -> (Verdict, bool) {
    if let Some(obstacle) = step.obstacle(plan) {
        return (obstacle, true);
    }
    let Err(failure) = write(&step.write).await else { return (Verdict::Corrected, false) };
    failures.push((failure.clone(), step.corrects.clone()));
    // An IAM condition can deny one tag key or one security group.
    (verdict(&failure), matches!(failure.fault, Fault::Refused | Fault::Denied | Fault::NotFound))
}

//! Splits a refused call that carried several values, so that one bad value does not block the others.
//!
//! Each value is planned again with the call's other values held. The planner's rules therefore still apply:
//! for example, a removal gets no write until every addition has been made.

use super::{Plan, Step, Verdict};
use crate::model::Reason;

/// Returns the write for the next of the planned drifts in `waiting` that can be made alone.
/// `replan` gives the steps for a plan.
pub fn next_alone<W>(
    plan: &Plan,
    waiting: &[usize],
    replan: impl Fn(&mut Plan) -> Vec<Step<W>>,
) -> Option<Step<W>> {
    let planned = || waiting.iter().copied().filter(|&at| plan.drifts[at].is_planned());
    planned().find_map(|at| {
        let mut trial = plan.clone();
        for other in planned().filter(|&other| other != at && !plan.drifts[other].defines_entry()) {
            trial.drifts[other].verdict = Verdict::Held(Reason::Busy, String::new());
        }
        replan(&mut trial).into_iter().find(|step| step.corrects.contains(&at))
    })
}

/// Gives a verdict to the drifts in `waiting` that are still planned: the planner's own hold where
/// it has one, and `otherwise` for the rest.
pub fn rule_on_rest<W>(
    plan: &mut Plan,
    waiting: &[usize],
    replan: impl Fn(&mut Plan) -> Vec<Step<W>>,
    otherwise: &Verdict,
) {
    let mut trial = plan.clone();
    replan(&mut trial);
    for &at in waiting {
        let replanned = &trial.drifts[at];
        plan.drifts[at].verdict = if replanned.is_planned() { otherwise } else { &replanned.verdict }.clone();
    }
}

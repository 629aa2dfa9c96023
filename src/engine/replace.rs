//! `apply --replace`: deleting an access entry and making it anew.

use std::time::Duration;

use super::case::Case;
use super::run::Run;
use crate::aws::{Failure, Fault};
use crate::model::EntryWrite;
use crate::plan::{Plan, Replacement, creation_steps};

/// EKS can take several seconds to show a deletion or a creation to the next call.
const FURTHER_TRIES: usize = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(3);

impl Run<'_> {
    /// Deletes the entry, creates it again, and reports whatever the new one did not get back.
    pub async fn replace_entry(
        &self,
        case: &mut Case,
        principal: &str,
        replacement: &Replacement,
        write: impl AsyncFn(&EntryWrite) -> Result<(), Failure>,
    ) {
        if self.options.preview {
            let warnings = [replacement.kept_warning(), replacement.dropped_warning()];
            return case.plan.warnings.extend(warnings.into_iter().flatten());
        }
        if let Err(failure) = write(&EntryWrite::Delete).await {
            let may_have_landed = failure.fault == Fault::Unavailable;
            case.plan.warnings.extend(replacement.kept_warning().filter(|_| may_have_landed));
            let verdict = case.suffer(&failure);
            case.plan.rule(|_| true, &verdict);
            return;
        }
        // No later check can restore an undeclared value, so a fault that may pass is waited out here.
        let patiently = async |step: &EntryWrite| {
            for _ in 0..FURTHER_TRIES {
                match write(step).await {
                    Err(failure) if failure.is_transient() && failure.fault != Fault::OutOfTime => {}
                    result => return result,
                }
                self.aws.dither(BETWEEN_TRIES).await;
            }
            write(step).await
        };
        replacement.begin(&mut case.plan);
        let replan = |plan: &mut Plan| creation_steps(plan, principal);
        let steps = replan(&mut case.plan);
        self.execute_or_split(case, &steps, replan, patiently).await;
        replacement.finish(&mut case.plan);
        case.plan.warnings.extend(replacement.dropped_warning());
    }
}

//! Stores a finding in the outbox before its writes are made, so that no write goes unreported.

use std::time::Duration;

use super::check::Check;
use super::context::Context;
use crate::ledger::outbox::{self, Content, Undelivered};
use crate::model::{Change, ResourceReport, Severity};
use crate::plan::{Verdict, status};

/// A correction waits no longer than this for the table.
const PATIENCE: Duration = Duration::from_secs(1);
/// The CLI has no deadline, so it is given this long to deliver its own findings.
const LONGEST_RUN: Duration = Duration::from_secs(15 * 60);

/// Stores a finding with these changes for each check, in one round trip. If the table does not take
/// them, the writes still go ahead, and their findings are delivered afterwards through the queue.
pub async fn write_ahead<'c>(
    cx: &Context<'_>,
    checks: impl IntoIterator<Item = (&'c mut Check, Vec<Change>)>,
) {
    let (due, mut items) = (cx.now() + cx.closing.time_left().min(LONGEST_RUN), Vec::new());
    for (check, changes) in
        checks.into_iter().filter(|(_, changes)| !changes.is_empty() && !cx.options.preview)
    {
        let Check { request, plan, .. } = &*check;
        let (target, actor, warnings) =
            (request.target.clone(), request.prompt.actor.clone(), plan.warnings.clone());
        // The finding is delivered only if the writes may have been made, so it is rated as if they were.
        let mut written = plan.clone();
        written.rule(|_| true, &Verdict::Corrected);
        let severity = written.severity(&target).or(Some(Severity::Medium));
        let finding = cx.finding(
            check,
            ResourceReport {
                target,
                status: status(&changes),
                severity,
                actor,
                changes,
                warnings,
                error: None,
                grants: check.grants.clone(),
            },
        );
        check.written_ahead.push(finding.clone());
        items.push(Undelivered { due, content: Content::Unconfirmed { finding } });
    }
    if let Err(error) = outbox::store(&cx.hub.until(cx.now() + PATIENCE), &items).await {
        tracing::warn!(%error, "a finding could not be stored before its write");
    }
}

/// Removes the stored findings of a check that wrote nothing, and that will not be reported.
pub async fn withdraw(cx: &Context<'_>, check: &mut Check) {
    let keys = check.written_ahead.drain(..).map(|finding| outbox::key(&finding));
    // If this fails, the finding is delivered as one whose write was never confirmed.
    let _ = cx.closing.remove_all(&Vec::from_iter(keys)).await;
}

//! Sees to it that access ends on time, despite broken documents, failed calls and invocations that die.

use std::time::Duration;

use super::cluster::Cluster;
use crate::aws::Fault;
use crate::ledger::job::{MAX_HOPS, next_multiple};
use crate::model::{Reason, Undeclared};
use crate::plan::{Drift, Verdict};
use crate::reconcile::check::{Check, Ending};
use crate::reconcile::context::Context;
use crate::reconcile::next::wake_up;

/// How often a removal that is overdue is tried. SQS's own retries would soon be minutes apart.
const POLL: Duration = Duration::from_secs(20);
const HOUR: Duration = Duration::from_secs(3600);
/// A second check follows each end by this much, in case the first dies. By then its lease has run out.
const SECOND_CHECK: Duration = Duration::from_secs(50);

/// Returns whether an entry is checked beside a broken document: it has an expiry, or is undeclared and
/// no broken document mentions it.
pub fn is_checked_despite_errors(cluster: &Cluster<'_>, principal: &str) -> bool {
    let declaration = cluster.declare(principal, None);
    declaration.ends().count() > 0
        || (declaration.presence.is_none() && cluster.undeclared(principal) != Undeclared::Ignore)
}

/// While one of the cluster's documents is broken, only grants and expiries are written. This drops the
/// plan's other drifts, but for the report of an undeclared entry. It ends the check as invalid if none is left.
pub fn keep_only_timed(cluster: &Cluster<'_>, check: &mut Check) {
    let Some(broken) = &cluster.broken else { return };
    check.is_beside_broken_document = true;
    let plan = &mut check.plan;
    // An entry is made whole or not at all.
    let creates_for_grant = plan.creates_entry() && plan.planned().any(Drift::is_of_grant);
    let is_unlisted = check.declaration.presence.is_none();
    let is_report = |drift: &Drift| is_unlisted && drift.removal.access.is_some() && !drift.is_planned();
    plan.drifts.retain(|drift| creates_for_grant || drift.is_timed() || is_report(drift));
    if plan.drifts.is_empty() {
        check.end_invalid(broken.first());
    } else {
        plan.warnings
            .push(format!("only grants and expiries are written while {} is broken", broken.first().name));
    }
}

/// Schedules the checks that make up for a failure at the moment when access should end.
pub fn watch_ends(cx: &Context<'_>, check: &mut Check) {
    let Check { plan, record, declaration, grants, .. } = &*check;
    let ends =
        Vec::from_iter(declaration.ends().map(|(_, end)| end).chain(grants.iter().map(|it| it.expires)));
    if let Some(end) = plan.wake.filter(|wake| ends.contains(wake) && record.data.wake != Some(*wake)) {
        check.further.push((end + SECOND_CHECK, wake_up(check)));
    }

    let has_failed = |drift: &Drift| {
        matches!(drift.verdict, Verdict::Failed(..) | Verdict::Held(Reason::LedgerUnavailable, _))
            // A check that found the lease held is made again by itself, except at the end of a chain of messages.
            || (cx.hop + 1 == MAX_HOPS && drift.is_held(Reason::Busy))
    };
    let Check { request, plan, record, declaration, ending, .. } = &*check;
    let is_overdue = match ending {
        Some(Ending::Unreadable(failure)) if failure.fault == Fault::ConfigMapMode => false,
        // Without the record, the plan cannot tell what a grant has added.
        _ if !record.was_read() && request.is_granted => true,
        Some(Ending::Unreadable(_)) => {
            let is_woken = record.data.wake.is_some_and(|wake| wake <= cx.now() + POLL);
            !record.data.granted.is_empty()
                || (is_woken && declaration.ends().any(|(_, end)| end <= cx.now()))
        }
        _ => plan.drifts.iter().any(|drift| drift.is_expiry() && has_failed(drift)),
    };
    if is_overdue {
        poll(cx, check);
    }
}

/// Has a check that failed to end some access made again soon, and for as long as it fails.
pub fn poll(cx: &Context<'_>, check: &mut Check) {
    if !cx.has_queue() {
        return;
    }
    check.is_left_to_polls = true;
    if !check.record.was_read() {
        // Without the record, every poll would schedule each grant's end again, and each of those would
        // start polls of its own. The first check that reads the record schedules them.
        check.further.clear();
    }
    if cx.hop >= MAX_HOPS {
        // A chain of messages this long goes on through the table. With a time that has passed, all the
        // checks at its end share one item, and the next tick starts one new chain.
        return check.plan.wake_at(next_multiple(cx.now() - 2 * HOUR, HOUR));
    }
    check.plan.wake_at(next_multiple(cx.now() + POLL / 2, POLL));
    if cx.hop + 1 == MAX_HOPS {
        // These checks cover the five minutes until that tick.
        let request = wake_up(check);
        check.further.extend((1..=8).map(|number| (cx.now() + 2 * POLL * number, request.clone())));
    }
}

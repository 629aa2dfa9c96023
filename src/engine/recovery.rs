//! Delivers the findings that earlier invocations left in the outbox, or sent through the queue.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::pipeline::{Checked, Pipeline};
use super::schedule::transport::send_findings;
use crate::aws::Failure;
use crate::findings::confirm::{Observed, compare_with_history, confirm, give_up, is_same_correction};
use crate::findings::outlets::{Delivery, deliver, recover_digest, remove_delivered, store_undelivered};
use crate::findings::reporter::log_report;
use crate::ledger::history::{self, Finding};
use crate::ledger::keys::{LAST, OUTBOX};
use crate::ledger::outbox::{Content, Outlet, Undelivered};
use crate::ledger::request::Request;
use crate::ledger::scan::CHANGE;
use crate::model::{Status, Target};
use crate::plan::SETTLE;
use crate::reconcile::context::Context;
use crate::reconcile::options::Options;

/// One DescribeInstances call reads this many instances.
const PAGE: i32 = 200;
/// If a resource cannot be read, its unconfirmed write is reported as unknown after this long.
const UNREADABLE_WAIT: Duration = Duration::from_secs(30 * 60);

/// What gives an invocation cause to read the outbox.
pub struct DrainReason {
    pub is_tick: bool,
    pub is_sweep: bool,
    /// SQS has delivered the messages for these targets again, so their first invocation has ended.
    pub retried: BTreeSet<Target>,
}

impl DrainReason {
    pub fn calls_for_drain(&self) -> bool {
        self.is_tick || self.is_sweep || !self.retried.is_empty()
    }

    /// Returns whether to deliver an item now. A retry takes only its own, since events wait behind it.
    fn takes(&self, item: &Undelivered, now: Timestamp) -> bool {
        let is_due = item.due <= now && (self.is_tick || self.is_sweep);
        match &item.content {
            // A sweep does not repeat the drift that an unfinished edit has found, so it publishes that too.
            Content::Digest { scan } => is_due || (self.is_sweep && scan.starts_with(CHANGE)),
            Content::Unconfirmed { finding } => is_due || self.retried.contains(&finding.resource.target),
            Content::Duplicate { .. } | Content::Finding { .. } => is_due,
        }
    }
}

/// Delivers the `queued` findings, each with the position of its message, and then those in the outbox.
/// Whatever still fails waits in the outbox for the next tick or, if the table is down, in the queue.
pub async fn recover(pipeline: &Pipeline<'_>, queued: Vec<(Vec<Undelivered>, usize)>, reason: &DrainReason) {
    for (items, message) in queued {
        let left = redeliver(pipeline, items).await;
        if !store_undelivered(pipeline.cx, &left).await && send_findings(pipeline.cx, left).await.is_err() {
            pipeline.scheduler.fail([&message]);
        }
    }
    if reason.calls_for_drain()
        && let Err(error) = drain(pipeline, reason).await
    {
        tracing::error!(%error, "undelivered findings could not be picked up");
    }
}

async fn drain(pipeline: &Pipeline<'_>, reason: &DrainReason) -> Result<(), Failure> {
    let (cx, mut after, mut digests) = (pipeline.cx, None, Ok(true));
    loop {
        let page = cx.hub.list::<Undelivered>(OUTBOX, ["0", LAST], PAGE, after).await?;
        let mut findings = Vec::new();
        for (_, item) in page.items.into_iter().filter(|(_, it)| reason.takes(it, cx.now())) {
            match &item.content {
                // Once one digest has failed, the others would only wait for the same outlet.
                Content::Digest { .. } if digests != Ok(true) => {}
                Content::Digest { scan } => digests = recover_digest(cx, scan).await,
                _ => findings.push(item),
            }
        }
        let mut handled = BTreeSet::from_iter(findings.iter().map(|item| item.content.key()));
        let mut left = redeliver(pipeline, findings.clone()).await;
        // An item that has not changed is not stored again.
        let changed = Vec::from_iter(
            left.iter().filter(|it| !findings.iter().any(|old| old.content == it.content)).cloned(),
        );
        if !store_undelivered(cx, &changed).await {
            left = findings;
        }
        left.iter().for_each(|item| _ = handled.remove(&item.content.key()));
        remove_delivered(cx, handled).await;
        after = page.next;
        if after.is_none() {
            return digests.map(drop);
        }
    }
}

/// Returns the items that an outlet did not take, and those whose writes cannot be judged yet.
async fn redeliver(pipeline: &Pipeline<'_>, items: Vec<Undelivered>) -> Vec<Undelivered> {
    let (mut deliveries, mut unconfirmed, mut duplicates) = (Vec::new(), Vec::new(), Vec::new());
    for Undelivered { due, content } in items {
        match content {
            Content::Finding { finding, outlets } => deliveries.push((finding, outlets)),
            Content::Unconfirmed { finding } => unconfirmed.push((due, finding)),
            Content::Duplicate { finding } => duplicates.push(finding),
            Content::Digest { .. } => {}
        }
    }
    let mut history =
        read_history(pipeline.cx, unconfirmed.iter().map(|(_, it)| it).chain(&duplicates)).await;
    let waiting = Box::pin(resolve_unconfirmed(pipeline, unconfirmed, &history, &mut deliveries)).await;
    history.retain(|stored| duplicates.iter().all(|duplicate| duplicate.id != stored.id));
    duplicates.retain(|duplicate| !history.iter().any(|stored| is_same_correction(duplicate, stored)));
    deliveries.extend(duplicates.into_iter().map(|finding| (finding, [Outlet::Topic].into())));
    [deliver(pipeline.cx, deliveries).await, waiting].concat()
}

/// Returns what the history has for the findings' resources, from shortly before the first of them.
async fn read_history(cx: &Context<'_>, findings: impl Iterator<Item = &Finding> + Clone) -> Vec<Finding> {
    let Some(first) = findings.clone().map(|finding| finding.time).min() else { return Vec::new() };
    let targets = BTreeSet::from_iter(findings.map(|finding| &finding.resource.target));
    // Without the history a finding may be repeated, which is better than leaving it undelivered.
    history::read(&cx.hub, first - SETTLE, |it| targets.contains(&it.resource.target))
        .await
        .unwrap_or_default()
}

/// Finds out from the history and from fresh reads what became of each write, and adds its finding to
/// `deliveries`. Returns those for which it is too early to say.
async fn resolve_unconfirmed(
    pipeline: &Pipeline<'_>,
    mut unconfirmed: Vec<(Timestamp, Finding)>,
    history: &[Finding],
    deliveries: &mut Vec<Delivery>,
) -> Vec<Undelivered> {
    let (cx, now) = (pipeline.cx, pipeline.cx.now());
    unconfirmed.retain_mut(|(_, finding)| {
        let stored = compare_with_history(finding, history);
        deliveries.extend(stored.map(|stored| (stored.clone(), [Outlet::Topic].into())));
        stored.is_none() && !finding.resource.changes.is_empty()
    });

    let options = Options { preview: true, ..Options::default() };
    let preview = cx.with_options(&options);
    let reader = pipeline.with_context(&preview);
    reader.check(unconfirmed.iter().map(|(_, it)| Request::new(it.resource.target.clone())).collect()).await;
    let checked = reader.finish().await.checked;

    let mut waiting = Vec::new();
    for (due, mut finding) in unconfirmed.into_iter().rev() {
        let found = checked.iter().find(|it| it.report.target == finding.resource.target);
        let observed = found.map(|Checked { report, declaration, live, .. }| Observed {
            report,
            declaration,
            live: live.as_ref(),
        });
        let patience =
            if found.is_some_and(|it| it.report.status != Status::Failed) { SETTLE } else { UNREADABLE_WAIT };
        if !confirm(&mut finding.resource, observed.as_ref()) && now < due + patience {
            waiting.push(Undelivered { due, content: Content::Unconfirmed { finding } });
            continue;
        }
        give_up(&mut finding.resource);
        // A write that keeps failing is tried many times for one event. Only its latest try is reported.
        let is_same = |other: &Finding| other.event == finding.event && other.resource == finding.resource;
        if finding.resource.status == Status::Failed && deliveries.iter().any(|(other, _)| is_same(other)) {
            continue;
        }
        log_report(&finding.resource, "finding");
        deliveries.push((finding, [Outlet::History, Outlet::Topic].into()));
    }
    waiting
}

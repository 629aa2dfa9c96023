//! The five-minute tick. It picks up the work that waits in the table, and measures what is overdue.

use std::collections::BTreeSet;

use strum::IntoEnumIterator;

use super::dispatch::Kinds;
use super::pipeline::Pipeline;
use super::schedule::transport::release_waits;
use crate::aws::Failure;
use crate::findings::metrics::Metric;
use crate::ledger::items::Sweeps;
use crate::ledger::request::Request;
use crate::ledger::{holds, keys};
use crate::model::{Kind, Target};

/// Returns the requests that this invocation must check, such as those of instances in mid-restart.
pub async fn tick(pipeline: &Pipeline<'_>, messages: &BTreeSet<usize>) -> Vec<Request> {
    if !pipeline.cx.hub.has_table() {
        return Vec::new();
    }
    let (due, released) = (pick_up_due(pipeline).await, release_waits(pipeline.cx).await);
    measure_holds(pipeline).await;
    if let Err(error) = due.as_ref().and(released.as_ref()) {
        tracing::error!(%error, "the ledger's waits could not be picked up");
        pipeline.scheduler.fail(messages);
    }
    due.unwrap_or_default()
}

/// Counts the resources whose Terraform apply has not finished in time. If the read fails, the next tick makes it.
async fn measure_holds(Pipeline { cx, reporter, .. }: &Pipeline<'_>) {
    if let Ok(held) = holds::list(&cx.hub, None).await {
        let overdue = held.iter().filter(|held| held.is_overdue(cx.now())).count();
        reporter.metrics.measure(Metric::HoldsOverdue, overdue as i64);
    }
}

async fn pick_up_due(
    Pipeline { cx, kinds, scheduler, reporter, .. }: &Pipeline<'_>,
) -> Result<Vec<Request>, Failure> {
    let now = cx.now();
    let rows = cx.hub.read([Kinds::due_keys(), vec![keys::sweeps()]].concat()).await?;
    let mut sweeps = rows.get_or(&keys::sweeps(), |_| Sweeps::default());
    reporter
        .metrics
        .measure(Metric::SweepOverdue, sweeps.data.is_overdue(cx.settings().sweep_minutes, now).into());
    // A failure here must not keep a stopped instance waiting, and the next tick tries again.
    let _ = cx.hub.update(&keys::sweeps(), &mut sweeps, |it| it.deployed = it.deployed.or(Some(now))).await;

    let (mut requests, mut overdue_starts) = (Vec::new(), 0);
    for kind in Kind::iter() {
        let due = kinds.due(kind, &rows).await?;
        due.queued.into_iter().for_each(|request| scheduler.check_at(cx.now(), request));
        requests.extend(due.now);
        overdue_starts += due.overdue_starts as i64;
    }
    reporter.metrics.measure(Metric::StartsOwed, overdue_starts);
    if sweeps.data.again && sweeps.data.running.is_none() {
        scheduler.check_at(now, Request::new(Target::Sweep).follow_up());
    }
    Ok(requests)
}

//! Runs one shard of a scan, and sends what it leaves undone as further shards.

use std::collections::BTreeSet;
use std::time::Duration;

use super::listing::{self, Deferred};
use super::progress;
use crate::aws::{Failure, Fault};
use crate::batch::group_by_cost;
use crate::engine::pipeline::{Pipeline, Results};
use crate::engine::schedule::transport::fit_messages;
use crate::findings::outlets::publish_scan;
use crate::ledger::job::{Job, Lane, Listing, ScheduledJob, Shard};
use crate::ledger::request::Request;
use crate::plan::SETTLE;
use crate::reconcile::check::{Check, Ending};

/// Up to this hop, the checks that failed go into a new shard. After it, SQS retries the whole message,
/// so that a lasting failure ends in the dead-letter queue.
const RETRY_HOPS: u32 = 5;

/// What a listing leaves to other shards.
#[derive(Default)]
struct Remainder {
    groups: Vec<Vec<Request>>,
    /// Where the listing goes on, and after what delay.
    listing: Option<(Listing, Duration)>,
    /// What stopped the listing, unless that was only the deadline.
    failure: Option<Failure>,
}

/// `messages` are those to deliver again if the shard cannot finish.
pub async fn run(pipeline: Pipeline<'_>, mut shard: Shard, messages: &BTreeSet<usize>) -> Results {
    let Pipeline { cx, kinds, scheduler, .. } = &pipeline;
    cx.is_listing.set(true);
    shard.requests_mut().for_each(|request| request.messages.clone_from(messages));
    kinds.reconcile(std::mem::take(&mut shard.requests)).await;
    let remainder = match shard.listing.take() {
        Some(listing) => list(&pipeline, listing).await,
        None => Remainder::default(),
    };
    pipeline.conclude().await;

    let has_failures = remainder.failure.is_some() || !scheduler.to_retry.borrow().is_empty();
    let is_hopeless = remainder.failure.as_ref().is_some_and(|failure| !failure.is_transient());
    let children = children(&pipeline, &shard, remainder);
    let is_stuck = is_hopeless
        || (!cx.has_queue() && !children.is_empty())
        || (has_failures && cx.hop >= RETRY_HOPS)
        || scheduler.has_failed();
    if is_stuck || !send_children(&pipeline, &shard, children).await {
        scheduler.fail(messages);
        if !cx.hub.has_table() || is_hopeless {
            let _ = publish_scan(cx, &shard.scan).await;
        }
    }
    pipeline.finish().await
}

async fn list(pipeline: &Pipeline<'_>, mut listing: Listing) -> Remainder {
    let Pipeline { cx, kinds, .. } = pipeline;
    let mut deferred = Deferred::new();
    let may_defer = cx.has_queue() && cx.hub.has_table();
    let stop = Box::pin(listing::run(pipeline, &mut listing, may_defer.then_some(&mut deferred))).await.err();
    let mut groups = Vec::from_iter(
        deferred
            .into_iter()
            .map(|(kind, requests)| group_by_cost(requests, kinds.shard_calls(kind), usize::MAX)),
    );
    // This shard takes the first group of each kind, so a small account needs no other invocation.
    let first = groups.iter_mut().filter(|groups| !groups.is_empty()).flat_map(|groups| groups.remove(0));
    kinds.reconcile(first.collect()).await;

    let failure = stop.clone().filter(|stop| stop.fault != Fault::OutOfTime);
    if let Some(stop) = stop.clone().filter(|_| failure.is_some() || !cx.has_queue()) {
        let mut check = Check::read_record(listing.of.clone(), &cx.hub).await;
        check.faults.extend(failure.as_ref().map(|failure| failure.fault));
        check.end(Ending::ListingStopped(stop));
        cx.finish(check);
    }
    if listing.of.lagging && cx.has_queue() {
        // These reads may be older than the edit, so the whole listing is repeated once they cannot be.
        let again = Listing::of(Request { lagging: false, ..listing.of });
        return Remainder { groups: Vec::new(), listing: Some((again, SETTLE)), failure };
    }
    let delay = if failure.is_some() { SETTLE } else { Duration::ZERO };
    let listing = stop.is_some_and(|stop| stop.is_transient()).then_some((listing, delay));
    Remainder { groups: interleave(groups), listing, failure }
}

/// Merges the lists so that each is spread evenly. The queue then keeps every kind's API share in use.
fn interleave<T>(lists: Vec<Vec<T>>) -> Vec<T> {
    let mut placed = Vec::new();
    for list in lists {
        let length = list.len();
        placed.extend(list.into_iter().enumerate().map(|(at, item)| (at, length, item)));
    }
    placed.sort_by(|(at, length, _), (other_at, other_length, _)| {
        (at * other_length).cmp(&(other_at * length))
    });
    placed.into_iter().map(|(.., item)| item).collect()
}

/// Returns the shards that follow this one, each with its delay.
fn children(pipeline: &Pipeline<'_>, parent: &Shard, remainder: Remainder) -> Vec<(Shard, Duration)> {
    let child = |requests, listing, lane| Shard {
        scan: parent.scan.clone(),
        requests,
        listing,
        lane,
        ..Shard::default()
    };
    let groups = remainder.groups.into_iter().flat_map(|group| fit_messages(group, usize::MAX));
    let mut children = Vec::from_iter(groups.map(|group| (child(group, None, Lane::Sweep), Duration::ZERO)));
    let (out_of_time, to_retry) = (pipeline.scheduler.out_of_time.take(), pipeline.scheduler.to_retry.take());
    // A write that got no answer may have landed, and reads need time to show that.
    let delay = if to_retry.is_empty() { Duration::ZERO } else { SETTLE };
    let mut unfinished =
        fit_messages(Request::merge([out_of_time, to_retry].concat()), usize::MAX).into_iter();
    let first = unfinished.next().unwrap_or_default();
    if remainder.listing.is_some() || !first.is_empty() {
        let (listing, wait) = remainder.listing.unzip();
        children.push((child(first, listing, parent.lane), delay.max(wait.unwrap_or_default())));
    }
    children.extend(unfinished.map(|requests| (child(requests, None, parent.lane), delay)));
    children
}

/// Sends the children and records the parent as finished. Returns whether both succeeded.
async fn send_children(pipeline: &Pipeline<'_>, parent: &Shard, children: Vec<(Shard, Duration)>) -> bool {
    let Pipeline { cx, scheduler, .. } = pipeline;
    let complain = |error: &Failure| tracing::error!(%error, "a shard could not be recorded");
    // A shard that cannot be recorded runs again, and would send its children every time.
    if !children.is_empty() && progress::touch(cx, &parent.scan).await.inspect_err(complain).is_err() {
        return false;
    }
    let (stem, count) = (cx.aws.nonce(), if cx.hub.has_table() { children.len() } else { 0 });
    let claimed = cx.scans.lock(&parent.scan).await.data.claimed.len();
    for (at, (mut shard, delay)) in children.into_iter().enumerate() {
        if cx.hub.has_table() {
            shard.id = format!("{stem}.{at}");
        } else {
            // The child may run in another process, so it starts a scan of its own and carries the count.
            shard.scan = format!("{}{stem}.{at}", parent.scan.trim_end_matches(|c: char| c != '-'));
            // Only the first child gets what is left of the limit, or each would use all of it.
            shard.spent = if at == 0 { claimed + parent.spent } else { cx.settings().max_changes };
        }
        shard.requests.iter_mut().for_each(|request| request.scan = Some(shard.scan.clone()));
        scheduler.add(ScheduledJob {
            due: cx.now() + delay,
            lane: shard.lane,
            job: Job::Shard(shard.into()),
        });
    }
    scheduler.flush().await
        && progress::finish_shard(pipeline, parent, (stem, count)).await.inspect_err(complain).is_ok()
}

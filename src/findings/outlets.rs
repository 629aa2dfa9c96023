//! Delivers findings to the history and the topic, and keeps those that an outlet does not take.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::error;

use super::sns;
use crate::aws::{Failure, Hub, Key};
use crate::batch::attempt_all;
use crate::ledger::digest::Digest;
use crate::ledger::history::{self, Finding};
use crate::ledger::keys;
use crate::ledger::outbox::{self, Content, Outlet, Undelivered};
use crate::ledger::scan::ScanRecord;
use crate::reconcile::context::Context;

/// If a scan adds nothing to its digest for this long, the digest is published without waiting for the
/// scan's end. The scan may never end, for example if a shard has gone to the dead-letter queue.
const DIGEST_WAIT: Duration = Duration::from_secs(15 * 60);

/// A finding, with the outlets that it must still reach.
pub type Delivery = (Finding, BTreeSet<Outlet>);

/// Returns a client with a third of the time that is left, so that a table which hangs leaves time to
/// send the findings through the queue.
fn impatient(cx: &Context<'_>) -> Hub {
    cx.closing.until(cx.now() + cx.closing.time_left() / 3)
}

/// Sends each finding to its outlets, all at the same time. Returns an outbox item for each finding that
/// some outlet did not take.
pub async fn deliver(cx: &Context<'_>, deliveries: Vec<Delivery>) -> Vec<Undelivered> {
    let wanting =
        |outlet| Vec::from_iter(deliveries.iter().filter(|it| it.1.contains(&outlet)).map(|it| &it.0));
    let (for_topic, for_history) = (wanting(Outlet::Topic), wanting(Outlet::History));
    let table = impatient(cx);
    let (published, written) = tokio::join!(
        publish(cx, &for_topic),
        history::write(&table, &for_history, cx.settings().history_days)
    );
    let written = written.inspect_err(|error| error!(%error, "history could not be written"));
    let results = BTreeMap::from([(Outlet::Topic, published), (Outlet::History, written)]);
    let undelivered = deliveries.into_iter().filter_map(|(finding, mut outlets)| {
        outlets.retain(|outlet| results[outlet].is_err());
        (!outlets.is_empty())
            .then(|| Undelivered { due: cx.now(), content: Content::Finding { finding, outlets } })
    });
    undelivered.collect()
}

/// Stores the items in the outbox. Returns `false` if there is no table, or it did not take them.
pub async fn store_undelivered(cx: &Context<'_>, items: &[Undelivered]) -> bool {
    let stored = outbox::store(&impatient(cx), items).await;
    let stored =
        stored.inspect_err(|error| error!(%error, "a finding could not be stored for later delivery"));
    items.is_empty() || (cx.hub.has_table() && stored.is_ok())
}

pub async fn remove_delivered(cx: &Context<'_>, handled: BTreeSet<Key>) {
    // If this fails, those findings are delivered once more.
    let _ = cx.closing.remove_all(&Vec::from_iter(handled)).await;
}

/// Publishes the findings or, in a scan, adds them to the scan's digest.
async fn publish(cx: &Context<'_>, findings: &[&Finding]) -> Result<(), Failure> {
    if findings.is_empty() || cx.settings().topic_arn.is_none() {
        return Ok(());
    }
    let add = |digest: &mut Digest| findings.iter().for_each(|finding| digest.add(finding));
    if let Some(scan) = cx.scan_name() {
        let mut record = cx.scans.lock(scan).await;
        let added =
            impatient(cx).update(&keys::scan(scan), &mut record, |record| add(&mut record.digest)).await;
        if added.is_ok() && remember_digest(cx, scan, DIGEST_WAIT).await.is_ok() {
            return Ok(());
        }
    }
    let mut digest = Digest::default();
    add(&mut digest);
    publish_digest(cx, &digest).await
}

async fn remember_digest(cx: &Context<'_>, scan: &str, wait: Duration) -> Result<(), Failure> {
    outbox::store(
        &impatient(cx),
        &[Undelivered { due: cx.now() + wait, content: Content::Digest { scan: scan.into() } }],
    )
    .await
}

/// Publishes the digest in the scan's record as this invocation last saw it, and clears it. If that fails,
/// the digest is left to the next tick. An error means that not even that could be arranged.
pub async fn publish_scan(cx: &Context<'_>, scan: &str) -> Result<(), Failure> {
    let mut record = cx.scans.lock(scan).await;
    let (key, digest) = (keys::scan(scan), record.data.digest.clone());
    if digest.is_empty() {
        return Ok(());
    }
    match publish_digest(cx, &digest).await {
        Err(_) if cx.hub.has_table() => return remember_digest(cx, scan, Duration::ZERO).await,
        published => published?,
    }
    // If a shard has added to the digest meanwhile, all of it stays, and is published again later.
    let clear = |record: &mut ScanRecord| {
        if record.digest == digest {
            record.digest = Digest::default();
        }
    };
    cx.closing.update(&key, &mut record, clear).await?;
    if record.data.digest.is_empty() { forget_digest(cx, scan).await } else { Ok(()) }
}

/// Publishes the digest of a scan that has not ended, or whose last shard could not publish it.
/// Returns `false` if the digest still waits.
pub async fn recover_digest(cx: &Context<'_>, scan: &str) -> Result<bool, Failure> {
    let record = cx.closing.read_one::<ScanRecord>(&keys::scan(scan)).await?;
    if record.data.digest.is_empty() {
        return forget_digest(cx, scan).await.map(|()| true);
    }
    *cx.scans.lock(scan).await = record;
    publish_scan(cx, scan).await?;
    Ok(cx.scans.lock(scan).await.data.digest.is_empty())
}

async fn forget_digest(cx: &Context<'_>, scan: &str) -> Result<(), Failure> {
    cx.closing.remove(&Content::Digest { scan: scan.into() }.key()).await?;
    // A shard may have added to the digest just before its outbox item was removed.
    if !cx.closing.read_one::<ScanRecord>(&keys::scan(scan)).await?.data.digest.is_empty() {
        remember_digest(cx, scan, DIGEST_WAIT).await?;
    }
    Ok(())
}

async fn publish_digest(cx: &Context<'_>, digest: &Digest) -> Result<(), Failure> {
    let Some(topic) = &cx.settings().topic_arn else { return Ok(()) };
    let notifications = sns::notifications(digest, &cx.deployment.location);
    // A topic that hangs must not keep this invocation from the events that wait behind it.
    let hub = cx.closing.until(cx.now() + cx.settings().call_timeout);
    (attempt_all(notifications.iter().map(|notification| hub.publish(topic, notification))).await)
        .inspect_err(|error| error!(%error, "a finding could not be published"))
}

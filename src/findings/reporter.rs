//! Delivers findings to the log, the metrics, the history and the topic.

use std::collections::BTreeMap;

use serde_json::json;
use tracing::{error, info, warn};

use super::metrics::{Metric, Metrics};
use super::news::Assessment;
use super::sns;
use crate::aws::{Failure, Key};
use crate::batch::attempt_all;
use crate::ledger::digest::Digest;
use crate::ledger::history::Past;
use crate::ledger::keys::{self, HISTORY, sortable};
use crate::ledger::scan::ScanRecord;
use crate::model::{Outcome, Status};
use crate::reconcile::check::Check;
use crate::reconcile::context::Context;

pub struct Reporter<'a> {
    cx: &'a Context<'a>,
    pub metrics: Metrics,
}

impl<'a> Reporter<'a> {
    pub fn new(cx: &'a Context<'a>) -> Self {
        Self { cx, metrics: Metrics::default() }
    }

    pub fn log(&self, check: &Check, &Assessment { ref report, is_finding, .. }: &Assessment) {
        let count = |outcome| report.changes.iter().filter(|change| change.outcome == outcome).count();
        let is_unread = report.status == Status::Failed && report.changes.is_empty();
        self.metrics.count(Metric::Failed, count(Outcome::Failed) + usize::from(is_unread));
        self.metrics.count(Metric::Corrected, count(Outcome::Corrected));
        if is_finding {
            self.metrics.count(Metric::DriftFound, report.changes.len());
            self.metrics.count(Metric::Held, count(Outcome::Held));
        }
        if let Some(event) = check.request.prompt.event.as_ref().filter(|_| count(Outcome::Corrected) > 0) {
            let millis = event.time.duration_until(self.cx.now()).as_millis().max(0);
            self.metrics.measure(Metric::TimeToCorrection, millis as i64);
        }
        // A sweep of ten thousand resources logs only those with something to say.
        if self.cx.is_listing.get()
            && !is_finding
            && report.status != Status::Failed
            && report.warnings.is_empty()
        {
            return;
        }
        let (message, json) = (if is_finding { "finding" } else { "checked" }, json!(report));
        match report.status {
            Status::Failed | Status::Invalid => error!(%json, "{message}"),
            Status::Drifted => warn!(%json, "{message}"),
            _ => info!(%json, "{message}"),
        }
    }

    pub async fn write_history(&self, assessments: &[Assessment]) {
        let (cx, time, days) = (self.cx, self.cx.now(), self.cx.settings().history_days);
        let items = BTreeMap::from_iter(assessments.iter().filter(|it| it.is_finding).map(|it| {
            let key =
                Key::new(HISTORY, format!("{}|{}|{}", sortable(time), it.report.target, cx.aws.nonce()));
            (key, Past { time, operator: cx.deployment.operator.clone(), resource: it.report.clone() })
        }));
        // An operator's role need not allow BatchWriteItem.
        let written = if cx.deployment.operator.is_some() {
            attempt_all(items.iter().map(|(key, past)| cx.closing.append(key, past, days))).await
        } else {
            cx.closing.append_all(&items, days).await
        };
        if let Err(error) = written {
            error!(%error, "history could not be written");
        }
    }

    /// Publishes the new findings or, in a scan, adds them to its digest. Returns whether that succeeded.
    pub async fn publish(&self, assessments: &[Assessment]) -> bool {
        let reports =
            Vec::from_iter(assessments.iter().filter(|it| it.needs_publishing).map(|it| &it.report));
        if reports.is_empty() || self.cx.settings().topic_arn.is_none() {
            return true;
        }
        let add = |digest: &mut Digest| reports.iter().for_each(|report| digest.add(sns::show(report)));
        if let Some(scan) = self.cx.scan_name() {
            let mut record = self.cx.scans.lock(scan).await;
            if self.cx.closing.update(&keys::scan(scan), &mut record, |it| add(&mut it.digest)).await.is_ok()
            {
                return true;
            }
        }
        let mut digest = Digest::default();
        add(&mut digest);
        self.publish_digest(&digest).await.is_ok()
    }

    /// Publishes the findings that a scan has gathered, and clears them from its record.
    pub async fn publish_scan(&self, scan: &str) -> Result<(), Failure> {
        let mut record = self.cx.scans.lock(scan).await;
        let digest = record.data.digest.clone();
        self.publish_digest(&digest).await?;
        let clear = |record: &mut ScanRecord| {
            if record.digest == digest {
                record.digest = Digest::default();
            }
        };
        self.cx.closing.update(&keys::scan(scan), &mut record, clear).await
    }

    pub async fn publish_digest(&self, digest: &Digest) -> Result<(), Failure> {
        let Some(topic) = &self.cx.settings().topic_arn else { return Ok(()) };
        let notifications = sns::notifications(digest, &self.cx.deployment.location);
        (attempt_all(notifications.iter().map(|notification| self.cx.closing.publish(topic, notification)))
            .await)
            .inspect_err(|error| error!(%error, "a finding could not be published"))
    }
}

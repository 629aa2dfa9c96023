//! Telling of decided cases: in the log and the metrics, in the history, and to the topic.

use std::collections::BTreeMap;

use serde_json::json;

use super::batch::attempt_all;
use super::findings::Digest;
use super::ledger::{HISTORY, Past, campaign_key, sortable};
use super::log::Metric;
use super::news::Judged;
use super::run::Run;
use crate::aws::{Failure, Key};
use crate::model::{Outcome, Status};

impl Run<'_> {
    pub fn tally(&self, &Judged { ref case, ref report, is_news, .. }: &Judged) {
        let mut metrics = self.metrics.borrow_mut();
        let count = |outcome| report.changes.iter().filter(|change| change.outcome == outcome).count();
        let is_unread = report.status == Status::Failed && report.changes.is_empty();
        metrics.count(Metric::Failed, count(Outcome::Failed) + usize::from(is_unread));
        metrics.count(Metric::Corrected, count(Outcome::Corrected));
        if is_news {
            metrics.count(Metric::DriftFound, report.changes.len());
            metrics.count(Metric::Held, count(Outcome::Held));
        }
        if let Some(event) = case.ask.prompt.event.as_ref().filter(|_| count(Outcome::Corrected) > 0) {
            metrics.measure(
                Metric::TimeToCorrection,
                event.time.duration_until(self.now()).as_millis().max(0) as i64,
            );
        }
        let level = match report.status {
            Status::Failed | Status::Invalid => "ERROR",
            Status::Drifted => "WARN",
            _ => "INFO",
        };
        // A sweep of ten thousand would bury its news under what is as it was.
        if is_news || !self.surveying.get() || report.status == Status::Failed || !report.warnings.is_empty()
        {
            self.engine.say(level, if is_news { "finding" } else { "checked" }, json!(report));
        }
    }

    pub async fn chronicle(&self, judged: &[Judged]) {
        let (time, days) = (self.now(), self.settings.history_days);
        let items =
            BTreeMap::from_iter(judged.iter().filter(|it| it.is_news).map(|Judged { report, .. }| {
                let key =
                    Key::new(HISTORY, format!("{}|{}|{}", sortable(time), report.target, self.aws.nonce()));
                (key, Past { time, operator: self.engine.operator.clone(), resource: report.clone() })
            }));
        // An operator needs no right to write in batches.
        let written = if self.engine.operator.is_some() {
            attempt_all(items.iter().map(|(key, past)| self.closing.append(key, past, days))).await
        } else {
            self.closing.append_all(&items, days).await
        };
        if let Err(failure) = written {
            self.engine.complain("history could not be written", failure);
        }
    }

    /// Says whether the news is now published, or kept for its campaign's digest.
    pub async fn announce(&self, judged: &[Judged]) -> bool {
        let news = Vec::from_iter(judged.iter().filter(|it| it.is_untold).map(|it| &it.report));
        if news.is_empty() || self.settings.topic_arn.is_none() {
            return true;
        }
        let add = |digest: &mut Digest| news.iter().for_each(|report| digest.add(report));
        if let Some((campaign, _)) = &self.campaign {
            let mut campaigns = self.campaigns.lock().await;
            let seen = campaigns.entry(campaign.clone()).or_default();
            if self
                .closing
                .update(&campaign_key(campaign), seen, |campaign| add(&mut campaign.digest))
                .await
                .is_ok()
            {
                return true;
            }
        }
        let mut digest = Digest::default();
        add(&mut digest);
        self.publish(&digest).await.is_ok()
    }

    pub async fn publish(&self, digest: &Digest) -> Result<(), Failure> {
        let Some(topic) = &self.settings.topic_arn else { return Ok(()) };
        let notifications = digest.notifications(&self.engine.account, self.aws.region());
        attempt_all(notifications.iter().map(|notification| self.closing.publish(topic, notification)))
            .await
            .inspect_err(|failure| self.engine.complain("a finding could not be published", failure))
    }
}

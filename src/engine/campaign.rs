//! Campaigns: a sweep, or the work that one changed document makes, cut into shards.
//!
//! Each shard that finishes records the children that it sent, so the campaign is complete when
//! every shard that can be reached from the first has finished, however often any of them ran.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::case::Case;
use super::job::{Ask, Job, Shard, Survey};
use super::ledger::{Campaign, Sweeps, campaign_key, sweeps_key};
use super::log::Metric;
use super::post::Letter;
use super::run::{Caller, Run};
use crate::aws::Failure;
use crate::model::{Target, digest};
use crate::plan::SETTLE;

/// A sweep with no finished shard for this long is taken for dead.
const STALLED: Duration = Duration::from_secs(45 * 60);

/// How campaigns' names begin.
pub(super) const SWEEP: &str = "sweep-";
pub(super) const CHANGE: &str = "change-";

/// The id of a shard that only publishes its campaign's digest, which the topic did not take before.
pub(super) const DIGEST: &str = "digest";

/// A digest is tried again for no longer than this. Its findings stay in the history.
const DIGEST_KEPT: Duration = Duration::from_secs(4 * 24 * 3600);

impl Campaign {
    fn is_complete(&self) -> bool {
        let mut open = vec![String::new()];
        while let Some(id) = open.pop() {
            let Some((stem, children)) = self.done.get(&id) else { return false };
            open.extend((0..*children).map(|child| format!("{stem}.{child}")));
        }
        true
    }
}

impl Run<'_> {
    /// The first shard of the campaign that a wide ask calls for, with the messages behind it.
    pub async fn campaign_for(&self, ask: Ask) -> Option<(BTreeSet<usize>, Shard)> {
        // An event that is delivered twice shares one limit. Whoever invokes by hand means a new start.
        let event = ask
            .prompt
            .event
            .as_ref()
            .and_then(|event| event.id.clone())
            .filter(|_| self.caller == Caller::Queue);
        let key = digest(format!("{} {}", ask.target, event.unwrap_or_else(|| self.aws.nonce())));
        let is_sweep = ask.target == Target::Sweep;
        let campaign = format!("{}{key}", if is_sweep { SWEEP } else { CHANGE });
        // Only a call whose record lost its ids has a caller. Its sweep leaves the event queue.
        if is_sweep && ask.prompt.actor.is_some() && ask.lagging && self.can_queue() {
            self.look_again(&ask, false);
            return None;
        }
        if is_sweep {
            match self.begin_sweep(&campaign, ask.prompt.actor.is_some() || ask.prompt.follow_up).await {
                Ok(true) => {}
                Ok(false) => {
                    self.engine.say("INFO", "a sweep is already running", json!({}));
                    return None;
                }
                Err(failure) => {
                    self.close(Case::failed(ask, &failure));
                    return None;
                }
            }
        }
        let messages = ask.messages.clone();
        let survey = Some(Survey::of(Ask { lagging: ask.lagging && !is_sweep, ..ask }));
        Some((messages, Shard { campaign, survey, urgent: !is_sweep, ..Shard::default() }))
    }

    async fn begin_sweep(&self, campaign: &str, is_needed: bool) -> Result<bool, Failure> {
        if !self.aws.has_table() {
            return Ok(true);
        }
        let now = self.now();
        // These items only keep sweeps from overlapping, so one that cannot be read counts as empty.
        let mut sweeps =
            self.aws.read(vec![sweeps_key()]).await?.get_or(&sweeps_key(), |_| Sweeps::default());
        let running = sweeps.data.running.clone();
        if let Some((other, began)) = &running {
            let key = campaign_key(other);
            let record =
                self.aws.read(vec![key.clone()]).await?.get::<Campaign>(&key).unwrap_or_default().data;
            if other == campaign && !record.done.contains_key("") {
                return Ok(true);
            }
            if now < record.touched.unwrap_or(*began) + STALLED && !record.is_complete() {
                self.aws
                    .update(&sweeps_key(), &mut sweeps, |sweeps| {
                        sweeps.again |= is_needed && other != campaign
                    })
                    .await?;
                return Ok(false);
            }
            if self.publish(&record.digest).await.is_err() {
                self.publish_later(other, record.touched).await;
            }
        }
        let begin = |sweeps: &mut Sweeps| {
            let is_free = sweeps.running.is_none() || sweeps.running == running;
            if is_free {
                sweeps.running = Some((campaign.into(), now));
            }
            sweeps.again = !is_free && (sweeps.again || is_needed);
            is_free
        };
        self.aws.update(&sweeps_key(), &mut sweeps, begin).await
    }

    /// Shows that the campaign is alive, and that its record can be written.
    pub async fn touch(&self, campaign: &str) -> Result<(), Failure> {
        let mut campaigns = self.campaigns.lock().await;
        let (record, now) = (campaigns.entry(campaign.into()).or_default(), self.now());
        let touched =
            self.closing.update(&campaign_key(campaign), record, |record| record.touched = Some(now)).await;
        touched.inspect_err(|failure| self.engine.complain("a shard could not be recorded", failure))
    }

    pub async fn record_done(
        &self,
        campaign: &str,
        id: &str,
        children: (String, usize),
    ) -> Result<(), Failure> {
        let (now, checked) = (self.now(), self.counted.get());
        let finish = |record: &mut Campaign| {
            record.touched = Some(now);
            if !record.done.contains_key(id) {
                record.done.insert(id.into(), children.clone());
                record.checked += checked;
            }
            record.is_complete().then_some(record.checked)
        };
        let mut campaigns = self.campaigns.lock().await;
        let total = self
            .closing
            .update(&campaign_key(campaign), campaigns.entry(campaign.into()).or_default(), finish)
            .await?;
        drop(campaigns);
        let is_sweep = campaign.starts_with(SWEEP);
        self.metrics.borrow_mut().count(Metric::SweepChecked, if is_sweep { checked } else { 0 });
        let Some(total) = total else { return Ok(()) };
        self.publish_now_or_later(campaign).await?;
        if !is_sweep {
            return Ok(());
        }

        let mut sweeps = self.closing.read_one::<Sweeps>(&sweeps_key()).await?;
        let end = |sweeps: &mut Sweeps| {
            let (_, began) = sweeps.running.take_if(|(running, _)| running == campaign)?;
            sweeps.finished = Some((now, total));
            Some(began)
        };
        if let Some(began) = self.closing.update(&sweeps_key(), &mut sweeps, end).await? {
            let seconds = began.duration_until(now).as_secs();
            self.engine.say("INFO", "the sweep is complete", json!({"checked": total, "seconds": seconds}));
            self.metrics.borrow_mut().count(Metric::SweepsFinished, 1);
            self.metrics.borrow_mut().measure(Metric::SweepSeconds, seconds);
        }
        Ok(())
    }

    /// Runs a shard whose id is [`DIGEST`].
    pub async fn retry_digest(&self, campaign: &str) -> Result<(), Failure> {
        let record = self.aws.read_one(&campaign_key(campaign)).await?;
        self.campaigns.lock().await.insert(campaign.into(), record);
        self.publish_now_or_later(campaign).await
    }

    /// Fails only if the digest is neither published nor arranged for.
    async fn publish_now_or_later(&self, campaign: &str) -> Result<(), Failure> {
        let Err(failure) = self.publish_digest(campaign).await else { return Ok(()) };
        let ended = self.campaigns.lock().await.get(campaign).and_then(|record| record.data.touched);
        if self.publish_later(campaign, ended).await { Ok(()) } else { Err(failure) }
    }

    /// Arranges another try at the digest of a campaign that ended at `ended`, and says whether it
    /// could. Each wait is as long as all the earlier ones together.
    async fn publish_later(&self, campaign: &str, ended: Option<Timestamp>) -> bool {
        if !self.can_queue() || !self.aws.has_table() {
            return false;
        }
        let now = self.now();
        let waited = ended.unwrap_or(now).duration_until(now).try_into().unwrap_or(Duration::ZERO);
        if waited < DIGEST_KEPT {
            let shard = Shard { campaign: campaign.into(), id: DIGEST.into(), ..Shard::default() };
            let letter =
                Letter { due: now + waited.max(SETTLE), urgent: false, job: Job::Shard(shard.into()) };
            self.outbox.borrow_mut().push(letter);
        }
        self.post().await
    }

    pub async fn publish_digest(&self, campaign: &str) -> Result<(), Failure> {
        let mut campaigns = self.campaigns.lock().await;
        let record = campaigns.entry(campaign.into()).or_default();
        let digest = record.data.digest.clone();
        if digest.is_empty() {
            return Ok(());
        }
        self.publish(&digest).await?;
        let clear = |record: &mut Campaign| {
            if record.digest == digest {
                record.digest = Default::default();
            }
        };
        self.closing.update(&campaign_key(campaign), record, clear).await
    }
}

//! Campaigns: a sweep, or the work that one changed document makes, cut into shards.
//!
//! Each shard that finishes records the children that it sent, so the campaign is complete when
//! every shard that can be reached from the first has finished, however often any of them ran.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;

use super::case::Case;
use super::job::{Ask, Job, Shard, Survey};
use super::ledger::{Campaign, Sweeps, campaign_key, sweeps_key};
use super::log::Metric;
use super::post::Letter;
use super::run::{Caller, Done, Run};
use super::survey::Costly;
use crate::aws::{Failure, Fault};
use crate::model::{Reason, Target, digest};
use crate::plan::SETTLE;

/// About twelve seconds of each API's default share, so that four shards at once still fit an invocation.
const EC2_CALLS: usize = 60;
const EKS_CALLS: usize = 120;

/// A sweep with no finished shard for this long is taken for dead.
const STALLED: Duration = Duration::from_secs(45 * 60);

/// Up to this hop, what fails in a shard is tried again alone. Past it, the whole message is.
const RETRY_HOPS: u32 = 5;
const RETRY_DELAY: Duration = Duration::from_secs(20);

const SWEEP: &str = "sweep-";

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

/// Cuts asks into pieces of about `calls` calls.
fn cut(asks: Vec<(Ask, usize)>, calls: usize) -> Vec<Vec<Ask>> {
    let mut pieces: Vec<Vec<Ask>> = Vec::new();
    let mut room = 0;
    for (ask, cost) in asks {
        if room < cost {
            pieces.push(Vec::new());
            room = calls.max(cost);
        }
        room -= cost;
        pieces.last_mut().into_iter().for_each(|piece| piece.push(ask.clone()));
    }
    pieces
}

/// Spreads the two kinds evenly, so that the queue keeps EC2's share and EKS's both in use.
fn interleave<T>(one: Vec<T>, other: Vec<T>) -> Vec<T> {
    let (ones, others) = (one.len(), other.len());
    let placed =
        |items: Vec<T>, step: usize| items.into_iter().enumerate().map(move |(at, item)| (at * step, item));
    let mut all = Vec::from_iter(placed(one, others.max(1)).chain(placed(other, ones.max(1))));
    all.sort_by_key(|(place, _)| *place);
    all.into_iter().map(|(_, item)| item).collect()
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
        let campaign = format!("{}{key}", if is_sweep { SWEEP } else { "change-" });
        // Only a call whose record lost its ids has a caller. Its sweep leaves the event queue.
        if is_sweep && ask.prompt.actor.is_some() && ask.lagging && self.can_queue() {
            self.look_again(&ask);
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
        let mut sweeps = self.aws.read_one::<Sweeps>(&sweeps_key()).await?;
        let running = sweeps.data.running.clone();
        if let Some((other, began)) = &running {
            let record = self.aws.read_one::<Campaign>(&campaign_key(other)).await?.data;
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
            self.publish(&record.digest).await?;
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

    pub async fn run_shard(mut self, shard: Shard, messages: &BTreeSet<usize>) -> Done {
        let Shard { campaign, id, asks, survey, urgent, spent } = shard;
        self.campaign = Some((campaign.clone(), spent));
        self.thorough = campaign.starts_with(SWEEP);
        self.surveying.set(true);
        let child = |asks, survey, urgent| Shard {
            campaign: campaign.clone(),
            asks,
            survey,
            urgent,
            ..Shard::default()
        };

        self.check(asks).await;
        let (mut pieces, mut rest, mut failure) = (Vec::new(), None, None);
        if let Some(mut survey) = survey {
            let fans_out = self.can_queue() && self.aws.has_table();
            let start = Survey::of(Ask { lagging: false, ..survey.of.clone() });
            let mut costly = Costly::default();
            failure = Box::pin(self.survey(&mut survey, fans_out.then_some(&mut costly))).await.err();
            let (mut instances, mut entries) =
                (cut(costly.instances, EC2_CALLS), cut(costly.entries, EKS_CALLS));
            // A small account needs no other invocation.
            let first = |pieces: &mut Vec<Vec<Ask>>| {
                pieces.drain(..pieces.len().min(1)).flatten().collect::<Vec<_>>()
            };
            self.check([first(&mut instances), first(&mut entries)].concat()).await;
            if survey.of.lagging && self.can_queue() {
                // These reads may predate the change, so all is done again once they cannot.
                rest = Some((start, SETTLE));
            } else {
                pieces = interleave(instances, entries);
                let delay = if failure.as_ref().is_some_and(|failure| failure.fault == Fault::OutOfTime) {
                    Duration::ZERO
                } else {
                    RETRY_DELAY
                };
                rest = failure
                    .as_ref()
                    .filter(|failure| failure.is_transient())
                    .map(|_| (survey.clone(), delay));
            }
            if let Some(failure) =
                failure.as_ref().filter(|failure| failure.fault != Fault::OutOfTime || !self.can_queue())
            {
                let mut case = self.open_record(survey.of).await;
                case.fail(failure);
                // The cursor is what is tried again, and not the whole of it.
                (case.retry, case.look_again, case.fault) =
                    (false, false, case.fault.filter(|fault| *fault != Fault::OutOfTime));
                self.close(case);
            }
        }
        self.flush().await;

        let (unreached, faulted) = (self.unreached.take(), self.faulted.take());
        let has_faults =
            !faulted.is_empty() || failure.as_ref().is_some_and(|failure| failure.fault != Fault::OutOfTime);
        let is_hopeless = failure.is_some_and(|failure| !failure.is_transient());
        let delay = if faulted.is_empty() { Duration::ZERO } else { RETRY_DELAY };
        let left = Ask::merge([unreached, faulted].concat());
        let mut children =
            Vec::from_iter(pieces.into_iter().map(|asks| (child(asks, None, false), Duration::ZERO)));
        // One message, so that where no table keeps the count it is carried by only one.
        if rest.is_some() || !left.is_empty() {
            let (survey, wait) = rest.unzip();
            children.push((child(left, survey, urgent), delay.max(wait.unwrap_or_default())));
        }

        let is_stuck = is_hopeless
            || (!self.can_queue() && !children.is_empty())
            || (has_faults && self.hop >= RETRY_HOPS);
        let is_whole = !is_stuck
            && self.done.borrow().failed.is_empty()
            && self.send_children(&campaign, &id, children).await;
        if !is_whole {
            self.fail(messages);
            if !self.aws.has_table() || is_hopeless {
                let _ = self.publish_digest(&campaign).await;
            }
        }
        self.finish().await
    }

    /// Sends the children and records the shard as done. Says whether all of that happened.
    async fn send_children(&self, campaign: &str, id: &str, children: Vec<(Shard, Duration)>) -> bool {
        let (stem, count) = (self.aws.nonce(), children.len());
        let claimed = self.campaigns.lock().await.get(campaign).map_or(0, |record| record.data.claimed.len());
        for (at, (mut shard, delay)) in children.into_iter().enumerate() {
            if self.aws.has_table() {
                shard.id = format!("{stem}.{at}");
            } else {
                // The next invocation may run in another process, and gets a record of its own.
                shard.campaign = format!("{}{stem}", campaign.trim_end_matches(|c: char| c != '-'));
                shard.spent = claimed + self.campaign.as_ref().map_or(0, |(_, spent)| *spent);
            }
            // What was left carries the old campaign's name.
            shard.asks.iter_mut().for_each(|ask| ask.campaign = Some(shard.campaign.clone()));
            self.outbox.borrow_mut().push(Letter {
                due: self.now() + delay,
                urgent: shard.urgent,
                job: Job::Shard(shard.into()),
            });
        }
        if !self.post().await {
            return false;
        }
        let children = (stem, if self.aws.has_table() { count } else { 0 });
        let recorded = self.record_done(campaign, id, children).await;
        recorded.inspect_err(|failure| self.engine.complain("a shard could not be recorded", failure)).is_ok()
    }

    async fn record_done(&self, campaign: &str, id: &str, children: (String, usize)) -> Result<(), Failure> {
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
        self.publish_digest(campaign).await?;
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

    async fn publish_digest(&self, campaign: &str) -> Result<(), Failure> {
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

    /// Holds those cases whose campaign has corrected as many resources as it may.
    pub async fn claim<'c>(&self, cases: impl Iterator<Item = &'c mut Case>) {
        let mut by_campaign = BTreeMap::<String, Vec<&mut Case>>::new();
        for case in cases {
            if let Some(campaign) = case.ask.campaign.clone() {
                by_campaign.entry(campaign).or_default().push(case);
            }
        }
        let most = self.settings.max_changes;
        let room = most.saturating_sub(self.campaign.as_ref().map_or(0, |(_, spent)| *spent));
        for (campaign, cases) in by_campaign {
            let marks = Vec::from_iter(cases.iter().map(|case| digest(case.ask.target.to_string())));
            let claim = |record: &mut Campaign| {
                for mark in &marks {
                    if record.claimed.len() < room {
                        record.claimed.insert(mark.clone());
                    }
                }
            };
            let mut campaigns = self.campaigns.lock().await;
            let record = campaigns.entry(campaign.clone()).or_default();
            let result = self.aws.update(&campaign_key(&campaign), record, claim).await;
            for (case, _) in
                cases.into_iter().zip(&marks).filter(|(_, mark)| !record.data.claimed.contains(*mark))
            {
                if let Err(failure) = &result {
                    // Not even a protection: the limit is a guard too.
                    case.suffer(failure);
                    case.retry = true;
                    case.plan.hold_all(
                        Reason::LedgerUnavailable,
                        format!("it waits for undrift's table, which counts corrections: {failure}"),
                    );
                } else {
                    let message = format!(
                        "one sweep or edit corrects at most {most} resources: the next sweep goes on, or run `undrift apply`"
                    );
                    case.plan.hold_all(Reason::Limit, message);
                }
            }
        }
    }
}

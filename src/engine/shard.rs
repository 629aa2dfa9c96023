//! Running one shard of a campaign, and sending what it leaves as further shards.

use std::collections::BTreeSet;
use std::time::Duration;

use super::batch::cut;
use super::campaign::{DIGEST, SWEEP};
use super::job::{Ask, Job, Shard, Survey};
use super::post::{Letter, in_messages};
use super::run::{Done, Run};
use super::survey::Costly;
use crate::aws::{Failure, Fault};
use crate::plan::SETTLE;

/// About twelve seconds of each API's default share, so that four shards at once still fit an invocation.
const EC2_CALLS: usize = 60;
const EKS_CALLS: usize = 120;

/// Up to this hop, what fails in a shard is tried again alone. Past it, the whole message is.
const RETRY_HOPS: u32 = 5;

/// What a survey leaves to other shards.
#[derive(Default)]
struct Rest {
    pieces: Vec<Vec<Ask>>,
    /// Where it goes on, and after how long.
    survey: Option<(Survey, Duration)>,
    /// What stopped it, unless that was only time.
    failure: Option<Failure>,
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
    pub async fn run_shard(mut self, mut shard: Shard, messages: &BTreeSet<usize>) -> Done {
        if shard.id == DIGEST {
            if self.retry_digest(&shard.campaign).await.is_err() {
                self.fail(messages);
            }
            return self.finish().await;
        }
        // If a look that any of these calls for cannot be arranged, the shard's message comes back.
        let surveyed = shard.survey.iter_mut().map(|survey| &mut survey.of);
        shard.asks.iter_mut().chain(surveyed).for_each(|ask| ask.messages.clone_from(messages));
        let Shard { campaign, id, asks, survey, urgent, spent } = shard;
        self.campaign = Some((campaign.clone(), spent));
        self.thorough = campaign.starts_with(SWEEP);
        self.surveying.set(true);

        self.check(asks).await;
        let rest = match survey {
            Some(survey) => self.run_survey(survey).await,
            None => Rest::default(),
        };
        self.flush().await;

        let has_faults = rest.failure.is_some() || !self.faulted.borrow().is_empty();
        let is_hopeless = rest.failure.as_ref().is_some_and(|failure| !failure.is_transient());
        let children = self.children(rest, &campaign, urgent);
        let is_stuck = is_hopeless
            || (!self.can_queue() && !children.is_empty())
            || (has_faults && self.hop >= RETRY_HOPS)
            || !self.done.borrow().failed.is_empty();
        if is_stuck || !self.send_children(&campaign, &id, children).await {
            self.fail(messages);
            if !self.aws.has_table() || is_hopeless {
                let _ = self.publish_digest(&campaign).await;
            }
        }
        self.finish().await
    }

    async fn run_survey(&self, mut survey: Survey) -> Rest {
        let fans_out = self.can_queue() && self.aws.has_table();
        let mut costly = Costly::default();
        let stop = Box::pin(self.survey(&mut survey, fans_out.then_some(&mut costly))).await.err();
        let (mut instances, mut entries) =
            (cut(costly.instances, EC2_CALLS, usize::MAX), cut(costly.entries, EKS_CALLS, usize::MAX));
        // A small account needs no other invocation.
        let first =
            |pieces: &mut Vec<Vec<Ask>>| Vec::from_iter(pieces.drain(..pieces.len().min(1)).flatten());
        self.check([first(&mut instances), first(&mut entries)].concat()).await;

        let failure = stop.clone().filter(|stop| stop.fault != Fault::OutOfTime);
        if let Some(stop) = stop.as_ref().filter(|_| failure.is_some() || !self.can_queue()) {
            let mut case = self.open_record(survey.of.clone()).await;
            case.fail(stop);
            // The cursor is what is tried again, and not the whole of it.
            (case.retry, case.look_again, case.fault) = (false, false, failure.as_ref().map(|it| it.fault));
            self.close(case);
        }
        if survey.of.lagging && self.can_queue() {
            // These reads may predate the change, so all is done again once they cannot.
            let again = Survey::of(Ask { lagging: false, ..survey.of });
            return Rest { pieces: Vec::new(), survey: Some((again, SETTLE)), failure };
        }
        let delay = if failure.is_some() { SETTLE } else { Duration::ZERO };
        let survey = stop.is_some_and(|stop| stop.is_transient()).then_some((survey, delay));
        Rest { pieces: interleave(instances, entries), survey, failure }
    }

    /// The shards that are to follow this one, each with its delay.
    fn children(&self, rest: Rest, campaign: &str, urgent: bool) -> Vec<(Shard, Duration)> {
        let child = |asks, survey, urgent| Shard {
            campaign: campaign.into(),
            asks,
            survey,
            urgent,
            ..Shard::default()
        };
        let pieces = rest.pieces.into_iter().flat_map(|asks| in_messages(asks, usize::MAX));
        let mut children = Vec::from_iter(pieces.map(|asks| (child(asks, None, false), Duration::ZERO)));
        let (unreached, faulted) = (self.unreached.take(), self.faulted.take());
        // A write that got no answer may have landed, and must have time to show.
        let delay = if faulted.is_empty() { Duration::ZERO } else { SETTLE };
        let mut left = in_messages(Ask::merge([unreached, faulted].concat()), usize::MAX).into_iter();
        let first = left.next().unwrap_or_default();
        if rest.survey.is_some() || !first.is_empty() {
            let (survey, wait) = rest.survey.unzip();
            children.push((child(first, survey, urgent), delay.max(wait.unwrap_or_default())));
        }
        children.extend(left.map(|asks| (child(asks, None, urgent), delay)));
        children
    }

    /// Sends the children and records the shard as done. Says whether all of that happened.
    async fn send_children(&self, campaign: &str, id: &str, children: Vec<(Shard, Duration)>) -> bool {
        // A shard that cannot be recorded runs again, and would send its children every time.
        if !children.is_empty() && self.touch(campaign).await.is_err() {
            return false;
        }
        let (stem, count) = (self.aws.nonce(), children.len());
        let claimed = self.campaigns.lock().await.get(campaign).map_or(0, |record| record.data.claimed.len());
        for (at, (mut shard, delay)) in children.into_iter().enumerate() {
            if self.aws.has_table() {
                shard.id = format!("{stem}.{at}");
            } else {
                // The next invocation may run in another process, and gets a record of its own.
                shard.campaign = format!("{}{stem}.{at}", campaign.trim_end_matches(|c: char| c != '-'));
                // Only the first child gets what is left of the limit, or each would use all of it.
                let spent = claimed + self.campaign.as_ref().map_or(0, |(_, spent)| *spent);
                shard.spent = if at == 0 { spent } else { self.settings.max_changes };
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
}

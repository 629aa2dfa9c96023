//! Sorts an invocation's payload into the work that it asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_lambda_events::sqs::SqsMessage;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{error, warn};

use super::recent::RecentChecks;
use crate::ledger::job::{Job, Message, Shard};
use crate::ledger::outbox::Undelivered;
use crate::ledger::request::Request;
use crate::model::{Target, Trigger};
use crate::plan::SETTLE;
use crate::reconcile::context::Deployment;
use crate::route::route;

/// Numbers are the positions of messages in the SQS batch.
#[derive(Default)]
pub struct Work {
    pub has_events: bool,
    pub hop: u32,
    pub requests: Vec<Request>,
    pub shards: Vec<(Shard, BTreeSet<usize>)>,
    pub ticks: BTreeSet<usize>,
    pub findings: Vec<(Vec<Undelivered>, usize)>,
    /// The targets of the messages that SQS has delivered before.
    pub retried: BTreeSet<Target>,
}

pub struct Intake<'a> {
    deployment: &'a Deployment,
    recent: &'a RecentChecks,
    now: Timestamp,
    pub work: Work,
}

pub fn receive_count(message: &SqsMessage) -> u32 {
    message.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse().ok()).unwrap_or(1)
}

fn sent_at(message: &SqsMessage) -> Option<Timestamp> {
    Timestamp::from_millisecond(message.attributes.get("SentTimestamp")?.parse().ok()?).ok()
}

impl<'a> Intake<'a> {
    pub fn new(deployment: &'a Deployment, recent: &'a RecentChecks, now: Timestamp) -> Self {
        Self { deployment, recent, now, work: Work::default() }
    }

    /// Adds every message of a batch, and returns the positions of those that are unreadable.
    pub fn add_batch(&mut self, messages: &[SqsMessage]) -> BTreeSet<usize> {
        let mut unreadable = BTreeSet::new();
        for (position, message) in messages.iter().enumerate() {
            let body = serde_json::from_str(message.body.as_deref().unwrap_or_default());
            let body = body.map_err(|error| error.to_string());
            if let Err(error) = body.and_then(|body| self.add(&body, position, Some(message))) {
                error!(json = %json!({"messageId": message.message_id, "error": error}), "a message is unreadable");
                unreadable.insert(position);
            }
        }
        unreadable
    }

    /// Adds an event, or one of undrift's own messages.
    pub fn add(
        &mut self,
        body: &Value,
        position: usize,
        delivery: Option<&SqsMessage>,
    ) -> Result<(), String> {
        // An earlier try may have written, so a retry never skips a check.
        let is_retry = delivery.is_some_and(|message| receive_count(message) > 1);
        let requests = match body.get("undrift") {
            None => self.route_event(body, delivery.and_then(sent_at).filter(|_| !is_retry))?,
            Some(version) if *version == Message::VERSION => {
                let Message { hop, job, .. } =
                    Message::deserialize(body).map_err(|error| error.to_string())?;
                self.work.hop = self.work.hop.max(hop);
                self.add_job(if is_retry { job.retried() } else { self.aged(job) }, position)
            }
            Some(version) => {
                return Err(format!(
                    "it has version {version}, and this release knows version {}",
                    Message::VERSION
                ));
            }
        };
        self.work.retried.extend(requests.iter().filter(|_| is_retry).map(|request| request.target.clone()));
        let requests = requests.into_iter().map(|request| Request { messages: [position].into(), ..request });
        self.work.requests.extend(requests);
        Ok(())
    }

    fn add_job(&mut self, job: Job, position: usize) -> Vec<Request> {
        match job {
            Job::Check { requests } => return requests,
            Job::Shard(shard) => self.work.shards.push((*shard, [position].into())),
            Job::Deliver { findings } => self.work.findings.push((findings, position)),
            Job::Tick => drop(self.work.ticks.insert(position)),
        }
        Vec::new()
    }

    fn route_event(&mut self, event: &Value, sent: Option<Timestamp>) -> Result<Vec<Request>, String> {
        let triggers = route(event, &self.deployment.settings.prefix).map_err(|error| error.to_string())?;
        let wanted = triggers.into_iter().filter(|trigger| self.is_wanted(trigger));
        let mut requests = Vec::from_iter(wanted.map(|trigger| Request::from_trigger(trigger, self.now)));
        self.work.has_events |= requests.iter().any(|request| request.target != Target::Sweep);
        if let Some(sent) = sent {
            requests.retain(|request| !self.recent.has_seen(request, sent));
            requests.iter_mut().for_each(|request| self.skip_recheck_if_old(request, sent));
        }
        Ok(requests)
    }

    fn is_wanted(&self, Trigger { target, cause, .. }: &Trigger) -> bool {
        let Deployment { location, settings, .. } = self.deployment;
        let differs =
            |theirs: &Option<String>, ours: &str| theirs.as_deref().is_some_and(|theirs| theirs != ours);
        if differs(&cause.account, &location.account) || differs(&cause.region, &location.region) {
            let details = json!({"target": target, "account": cause.account, "region": cause.region});
            warn!(json = %details, "an event from another account or Region is ignored");
            return false;
        }
        // undrift's own write needs no check, because the invocation that wrote has scheduled one.
        cause.role.is_none() || cause.role != settings.role_arn
    }

    fn aged(&self, mut job: Job) -> Job {
        if let Job::Check { requests } = &mut job {
            for request in requests {
                // Events are timed to the second, so the change may be up to a second later.
                if let Some(time) = request.prompt.event.as_ref().map(|event| event.time) {
                    self.skip_recheck_if_old(request, time + Duration::from_secs(1));
                }
            }
        }
        job
    }

    /// A change that is old enough for reads to show it needs no second check.
    fn skip_recheck_if_old(&self, request: &mut Request, changed: Timestamp) {
        request.lagging &= !request.target.is_resource() || self.now < changed + SETTLE;
    }
}

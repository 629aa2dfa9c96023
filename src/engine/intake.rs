//! Sorting an invocation's events and messages into the work that they ask for.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_lambda_events::sqs::SqsMessage;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Engine;
use super::job::{Ask, Job, Message, Shard};
use crate::model::{Target, Trigger};
use crate::route::route;

/// One batch, sorted into the work that it asks for.
#[derive(Default)]
pub(super) struct Intake {
    /// Whether it came from SQS, which delivers again what fails.
    pub queued: bool,
    pub has_events: bool,
    pub hop: u32,
    pub asks: Vec<Ask>,
    /// Each with the position of its message.
    pub shards: Vec<(usize, Shard)>,
    pub ticks: BTreeSet<usize>,
}

pub(super) fn receives(message: &SqsMessage) -> u32 {
    message.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse().ok()).unwrap_or(1)
}

fn sent(message: &SqsMessage) -> Option<Timestamp> {
    Timestamp::from_millisecond(message.attributes.get("SentTimestamp")?.parse().ok()?).ok()
}

impl Intake {
    fn add(&mut self, asks: Vec<Ask>, position: usize) {
        self.asks.extend(asks.into_iter().map(|ask| Ask { messages: [position].into(), ..ask }));
    }
}

impl Engine {
    pub(super) fn take_in(
        &self,
        body: &Value,
        position: usize,
        delivery: Option<&SqsMessage>,
        intake: &mut Intake,
    ) -> Result<(), String> {
        // An earlier try may have written, so for a retry no look is spared.
        let is_retry = delivery.is_some_and(|message| receives(message) > 1);
        match body.get("undrift") {
            None => self.take_event(body, position, delivery.and_then(sent).filter(|_| !is_retry), intake),
            Some(version) if *version == Message::VERSION => {
                let message = Message::deserialize(body).map_err(|error| error.to_string())?;
                self.take_own(message, position, is_retry, intake);
                Ok(())
            }
            Some(version) => {
                Err(format!("it has version {version}, and this release knows version {}", Message::VERSION))
            }
        }
    }

    fn take_event(
        &self,
        event: &Value,
        position: usize,
        sent: Option<Timestamp>,
        intake: &mut Intake,
    ) -> Result<(), String> {
        let triggers = route(event, &self.settings.prefix).map_err(|error| error.to_string())?;
        let heeded = triggers.into_iter().filter(|trigger| self.heeds(trigger));
        let mut asks = Vec::from_iter(heeded.map(|trigger| Ask::of(trigger, self.aws.now())));
        intake.has_events |= asks.iter().any(|ask| ask.target != Target::Sweep);
        if let Some(sent) = sent {
            asks.retain(|ask| !self.has_seen(ask, sent));
            asks.iter_mut().for_each(|ask| self.age(ask, sent));
        }
        intake.add(asks, position);
        Ok(())
    }

    fn take_own(&self, message: Message, position: usize, is_retry: bool, intake: &mut Intake) {
        intake.hop = intake.hop.max(message.hop);
        match if is_retry { message.job.retried() } else { message.job } {
            Job::Check { mut asks } => {
                for ask in asks.iter_mut().filter(|_| !is_retry) {
                    // Events are timed to the second.
                    if let Some(time) = ask.prompt.event.as_ref().map(|event| event.time) {
                        self.age(ask, time + Duration::from_secs(1));
                    }
                }
                intake.add(asks, position);
            }
            Job::Shard(shard) => intake.shards.push((position, *shard)),
            Job::Tick => drop(intake.ticks.insert(position)),
        }
    }

    fn heeds(&self, Trigger { target, cause, .. }: &Trigger) -> bool {
        let differs =
            |theirs: &Option<String>, ours: &str| theirs.as_deref().is_some_and(|theirs| theirs != ours);
        if differs(&cause.account, &self.account) || differs(&cause.region, self.aws.region()) {
            let details = json!({"target": target, "account": cause.account, "region": cause.region});
            self.say("WARN", "an event from another account or Region is ignored", details);
            return false;
        }
        // Our own write's echo: the invocation that wrote has already asked for another look.
        cause.role.is_none() || cause.role != self.settings.role_arn
    }
}

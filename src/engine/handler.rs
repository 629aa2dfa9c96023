//! What the function does with one invocation.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::intake::{Intake, receives};
use super::job::Ask;
use super::ledger::{Pulse, pulse_key};
use super::run::{Done, Run};
use super::{Engine, Options};
use crate::aws::{Aws, Item, Pace};

/// Kept back from work, for reporting it and handing on the rest.
const RESERVE: Duration = Duration::from_secs(15);

impl Engine {
    /// Answers an SQS batch with its failed messages, and any other event with a report.
    pub async fn handle(&self, payload: Value, deadline: Timestamp) -> Result<Value, String> {
        self.looks.begin(self.aws.now());
        if payload["Records"][0]["eventSource"] != "aws:sqs" {
            let mut intake = Intake::default();
            self.take_in(&payload, 0, None, &mut intake)?;
            let done = self.serve(intake, deadline).await;
            return Ok(json!(self.report(done.checked.into_iter().map(|checked| checked.report))));
        }

        let batch = SqsEvent::deserialize(payload)
            .map_err(|error| format!("the SQS batch is unreadable: {error}"))?;
        let mut intake = Intake { queued: true, ..Intake::default() };
        let mut unreadable = BTreeSet::new();
        for (position, message) in batch.records.iter().enumerate() {
            let body = serde_json::from_str(message.body.as_deref().unwrap_or_default())
                .map_err(|error| error.to_string());
            if let Err(error) =
                body.and_then(|body| self.take_in(&body, position, Some(message), &mut intake))
            {
                self.say(
                    "ERROR",
                    "a message is unreadable",
                    json!({"messageId": message.message_id, "error": error}),
                );
                unreadable.insert(position);
            }
        }
        let failed = self.serve(intake, deadline).await.failed;
        join_all(failed.iter().map(|&position| self.hasten(&batch.records[position], deadline))).await;

        let mut response = SqsBatchResponse::default();
        for &position in failed.union(&unreadable) {
            response.add_failure(batch.records[position].message_id.clone().unwrap_or_default());
        }
        Ok(json!(response))
    }

    async fn serve(&self, intake: Intake, deadline: Timestamp) -> Done {
        let Intake { queued, has_events, hop, mut asks, shards, ticks } = intake;
        let options = Options::default();
        // One for all its runs, or each would eat into what the last had kept back.
        let reserve = RESERVE.min(self.aws.until(deadline).time_left() / 4);
        let begin = |pace| Run::for_function(self, &options, (deadline, reserve), pace, hop, queued);

        let run = begin(Pace::Urgent);
        if !ticks.is_empty() {
            asks.extend(run.tick(&ticks).await);
        }
        let (wide, narrow): (Vec<_>, _) = Ask::merge(asks).into_iter().partition(|ask| run.is_wide(ask));
        run.work(narrow).await;
        let mut shards =
            Vec::from_iter(shards.into_iter().map(|(position, shard)| ([position].into(), shard)));
        for ask in wide {
            shards.extend(run.campaign_for(ask).await);
        }
        let closing = self.aws.until(deadline - Duration::from_secs(2)).paced(Pace::Urgent);
        if shards.is_empty() {
            // Reporting draws on no bucket, so the calls are paid for meanwhile. These two take turns,
            // since after a cold start each call at once costs a TLS handshake.
            let upkeep = async {
                self.pulse(has_events, &closing).await;
                closing.settle().await;
            };
            return tokio::join!(run.finish(), upkeep).0;
        }

        let (mut done, ()) = tokio::join!(run.finish(), self.pulse(has_events, &closing));
        shards.sort_by_key(|(_, shard)| !shard.urgent);
        for (messages, shard) in shards {
            let pace = if shard.urgent { Pace::Urgent } else { Pace::Patient };
            done.join(begin(pace).run_shard(shard, &messages).await);
        }
        closing.settle().await;
        done
    }

    /// Lets `doctor` tell a quiet account from a broken rule.
    async fn pulse(&self, has_events: bool, aws: &Aws) {
        let now = self.aws.now();
        if has_events && now >= self.pulsed.get() + Duration::from_secs(300) {
            self.pulsed.set(now);
            // It is only a sign of life, and the next one will do as well.
            let _ = aws.append(&pulse_key(), &Pulse { event: Some(now) }, Pulse::KEPT_DAYS).await;
        }
    }

    /// Has a failed message come back in seconds, not after the queue's visibility timeout.
    async fn hasten(&self, message: &SqsMessage, deadline: Timestamp) {
        let name = message.event_source_arn.as_deref().and_then(|arn| arn.rsplit(':').next());
        let mut queues = [&self.settings.queue_url, &self.settings.sweep_queue_url].into_iter().flatten();
        let Some((queue, receipt)) =
            queues.find(|url| url.rsplit('/').next() == name).zip(message.receipt_handle.as_ref())
        else {
            return;
        };
        // 5 s, 15 s, 45 s and so on up to 15 minutes: the template's eight tries span most of an hour.
        let delay = Duration::from_secs((5 * 3u64.pow(receives(message).clamp(1, 6) - 1)).min(900));
        // If this fails, the message still comes back.
        let _ = self.aws.until(deadline - Duration::from_millis(500)).redeliver(queue, receipt, delay).await;
    }
}

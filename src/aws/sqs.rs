//! The stack's own queues.

use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;

use super::reply::required;
use super::{Api, Failure, Fault, Hub};

/// The longest delay that SQS allows, in seconds.
const LONGEST_DELAY: u64 = 900;

impl Hub {
    pub(super) fn sqs(&self) -> &Client {
        self.0.shared.sqs.get_or_init(|| Client::new(&self.0.shared.config))
    }

    /// Sends each body with its delay. If it fails, some messages may still have been sent.
    pub async fn send(&self, queue: &str, messages: &[(String, Duration)]) -> Result<(), Failure> {
        // A batch holds at most ten messages, and their total size must be within the limit for one message.
        let largest = messages.iter().map(|(body, _)| body.len()).max().unwrap_or(1);
        for batch in messages.chunks((250_000 / largest).clamp(1, 10)) {
            let entries = batch.iter().enumerate().map(|(index, (body, delay))| {
                let seconds = (delay.as_secs_f64().ceil() as u64).min(LONGEST_DELAY);
                let entry = SendMessageBatchRequestEntry::builder().id(index.to_string()).message_body(body);
                // With groups, SQS delivers a quiet account's messages ahead of a busy one's backlog.
                let entry = entry.set_message_group_id(self.member().map(Into::into));
                entry.delay_seconds(seconds as i32).build().expect("the id and the body are set")
            });
            let request =
                self.sqs().send_message_batch().queue_url(queue).set_entries(Some(entries.collect()));
            // SQS may take a message and not answer. While it does that, every further attempt would add a copy, and
            // each copy would send copies of its own. So after an unanswered send, each gets one attempt until SQS answers.
            let (send, was_unanswered) = (|| request.clone().send(), &self.0.shared.was_send_unanswered);
            let output = match was_unanswered.get() {
                true => self.0.call_once(Api::SendMessageBatch, send).await,
                false => self.0.call(Api::SendMessageBatch, send).await,
            };
            was_unanswered.set(output.as_ref().is_err_and(|failure| failure.may_have_landed));
            let output = output?;
            if let Some(failed) = output.failed().first() {
                return Err(Failure::new(Api::SendMessageBatch, Fault::Unavailable, failed.code()));
            }
            required(
                Api::SendMessageBatch,
                "result for a message",
                output.successful().get(batch.len() - 1),
            )?;
        }
        Ok(())
    }

    /// Makes SQS deliver a received message again after `delay`.
    pub async fn redeliver(&self, queue: &str, receipt: &str, delay: Duration) -> Result<(), Failure> {
        let request = self
            .sqs()
            .change_message_visibility()
            .queue_url(queue)
            .receipt_handle(receipt)
            .visibility_timeout(delay.as_secs() as i32);
        self.0.call_once(Api::ChangeMessageVisibility, || request.clone().send()).await.map(drop)
    }
}

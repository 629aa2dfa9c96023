//! Each write that the function makes must reach the history and the topic.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use undrift::sandbox::{Call, Effect, Outcome, Sandbox, TOPIC_ARN};

use super::facts::{NEEDING_STOP, Resource};
use super::oracle::{Verdict, ensure};

/// Two invocations that make the same correction within this time share one message.
const TOGETHER: Duration = Duration::from_secs(30);
pub const INVOCATION: Duration = Duration::from_secs(120);

/// A write that changed a resource.
#[derive(Debug)]
pub struct Written {
    pub resource: Resource,
    pub call: Call,
    /// A finding about the write names one of these paths, or a member of one.
    pub paths: Vec<String>,
    /// When its invocation, or the one that began its restart, can have begun.
    pub began: Timestamp,
    pub is_restart: bool,
}

#[derive(Default)]
pub struct Reports {
    pub writes: Vec<Written>,
    messages: Vec<(Timestamp, String)>,
    /// The invocations for which the table failed, and those that died or for which the queue failed.
    without_table: BTreeSet<u64>,
    without_queue: BTreeSet<u64>,
    /// The invocations in which any call failed. A retry may have reported their writes.
    troubled: BTreeSet<u64>,
    /// When the function asked for each write, whatever came of it.
    attempts: Vec<(Timestamp, String)>,
    /// Each event that was offered to EventBridge or Security Hub, with its invocation.
    events: Vec<(u64, String)>,
    /// The calls that stored something in the outbox.
    stored: Vec<String>,
}

/// Spells `tags["a-b"]` as the oracle does.
fn plain(text: &str) -> String {
    text.replace("[\"", ".").replace("\"]", "")
}

/// A call that replaces or removes a profile names only the association.
pub fn may_name(call: &str, resource: &str) -> bool {
    call.contains(resource) || call.contains("AssociationId=")
}

fn time_of(finding: &Value) -> Timestamp {
    finding["time"].as_str().unwrap().parse().unwrap()
}

impl Reports {
    pub fn follow(&mut self, call: &Call, invocation: u64) {
        let is_troubled = call.fault.is_some() || call.outcome == Outcome::NeverArrived;
        if matches!(call.fault, Some(Effect::KillBefore | Effect::KillAfter))
            || (is_troubled && call.service == "sqs")
        {
            self.without_queue.insert(invocation);
        } else if is_troubled && call.service == "dynamodb" && call.to_string().contains("pk.S=outbox") {
            self.without_table.insert(invocation);
        }
        let events =
            ["Entries", "Findings"].into_iter().filter_map(|list| call.params[list].as_array()).flatten();
        let texts = events.filter_map(|event| {
            event["Detail"].as_str().or(event["GeneratorId"].as_str().and(event["Id"].as_str()))
        });
        self.events.extend(texts.map(|text| (invocation, text.into())));
        if call.service == "dynamodb" && call.write && !is_troubled {
            self.stored.extend(Some(call.to_string()).filter(|text| text.contains("Item.pk.S=outbox")));
        }
        self.troubled.extend(is_troubled.then_some(invocation));
        self.attempts.extend(call.is_resource_write().then(|| (call.time, call.to_string())));
        if call.params["TopicArn"] == TOPIC_ARN && call.outcome == Outcome::Done {
            self.messages.push((call.time, plain(call.params["Message"].as_str().unwrap())));
        }
    }

    /// Whether the finding was never in the outbox, and an invocation that was sending it died or lost the queue.
    /// A finding of a write belongs in the outbox, so for that the table must have failed too.
    pub fn may_have_dropped(&self, id: &str) -> bool {
        let mut events = self.events.iter().filter(|(_, text)| text.contains(id));
        let is_of_write = events.clone().any(|(_, text)| text.contains(r#""outcome":"corrected""#));
        let has_failed = |invocation| {
            self.without_queue.contains(invocation)
                && (!is_of_write || self.without_table.contains(invocation))
        };
        events.any(|(invocation, _)| has_failed(invocation))
            && !self.stored.iter().any(|call| call.contains(id))
    }

    /// The promise holds whichever one thing fails. So a write is excused only if the outbox could not be
    /// written, and its invocation then also died or lost the queue.
    pub fn check(&self, sandbox: &Sandbox) -> Verdict {
        let items = sandbox.items("history").into_iter();
        let history =
            Vec::from_iter(items.map(|item| item["data"]["S"].as_str().unwrap().parse::<Value>().unwrap()));
        let is_excused = |it: &&Written| {
            [&self.without_table, &self.without_queue]
                .iter()
                .all(|set| set.contains(&it.call.invocation.unwrap()))
        };
        for write in self.writes.iter().filter(|write| !is_excused(write)) {
            let Written { resource, call, .. } = write;
            let has_own = !write.is_restart && !self.troubled.contains(&call.invocation.unwrap());
            // A lost reply and a crash are two failures, after which the write may stay reported as failed.
            let may_seem_failed =
                call.fault.is_some() && self.without_queue.contains(&call.invocation.unwrap());
            let is_recorded = history
                .iter()
                .any(|it| write.is_in(it, may_seem_failed) && !(has_own && time_of(it) > call.time));
            ensure!(is_recorded, Unreported, "the history lacks {resource:?}: {} {call}", call.time);
            let is_published = self.messages.iter().any(|(time, text)| write.is_published_by(*time, text));
            ensure!(is_published, Unreported, "the topic lacks {resource:?}: {} {call}", call.time);
        }
        // A finding is timed just before its writes. Only a restart's comes after them.
        for finding in history.iter().filter(|finding| finding["operator"].is_null()) {
            let is_claimed = |change: &Value| {
                change["outcome"] == "corrected"
                    && change["message"].is_null()
                    && !NEEDING_STOP.iter().any(|it| change["path"] == *it)
            };
            let name = finding["target"].as_str().unwrap().rsplit('/').next().unwrap();
            let writing = time_of(finding)..time_of(finding) + INVOCATION;
            let is_made =
                self.attempts.iter().any(|(time, call)| writing.contains(time) && may_name(call, name));
            let claims = finding["changes"].as_array().unwrap().iter().any(is_claimed);
            ensure!(is_made || !claims, Unreported, "no write lies behind {finding}");
        }
        Ok(())
    }
}

impl Written {
    fn is_in(&self, finding: &Value, may_seem_failed: bool) -> bool {
        let reports_it = |change: &Value| {
            let is_unconfirmed =
                change["message"].as_str().is_some_and(|it| it.contains("never saw AWS's answer"))
                    || (may_seem_failed && change["reason"] == "unavailable");
            self.paths.iter().any(|path| plain(change["path"].as_str().unwrap()).starts_with(path))
                && (change["outcome"] == "corrected" || is_unconfirmed || self.is_restart)
        };
        finding["target"] == self.resource.target()
            && time_of(finding) >= self.began
            && finding["changes"].as_array().unwrap().iter().any(reports_it)
    }

    fn is_published_by(&self, time: Timestamp, text: &str) -> bool {
        // A deletion is told in a sentence, and not by its path.
        let tells_deletion = self.call.action == "DeleteAccessEntry"
            && (text.contains("undrift deleted the entry")
                || (text.contains("It should not exist.") && text.contains("never saw AWS's answer")));
        let names_it = text.contains(&format!("{}: ", self.resource.target()))
            && (tells_deletion || self.paths.iter().any(|path| text.contains(&format!("- {path}"))));
        let leaves_some_out = text.contains("more: see `undrift history`");
        time >= self.began - TOGETHER && (names_it || leaves_some_out)
    }
}

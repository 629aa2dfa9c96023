//! What the topic is told, as plain text for a mail or a chat.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::aws::Notification;
use crate::model::{Change, Outcome, Reason, ResourceReport, Status, Target, printable};

/// Up to this many resources get a message each, and more share one.
const ONE_BY_ONE: usize = 5;
/// These two keep a digest, which is stored, under 50 KB.
const SHOWN: usize = 20;
const TEXT_BYTES: usize = 2000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    statuses: BTreeMap<Status, usize>,
    reasons: BTreeSet<Reason>,
    shown: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Finding {
    target: Target,
    status: Status,
    actor: Option<String>,
    reasons: BTreeSet<Reason>,
    text: String,
}

fn describe(change: &Change) -> String {
    let show = |value: &serde_json::Value| if value.is_null() { "absent".into() } else { value.to_string() };
    let (path, live, desired) = (&change.path, show(&change.live), show(&change.desired));
    let what = match change.outcome {
        Outcome::Corrected => format!("was {live}, and undrift set it back to {desired}"),
        _ => format!("is {live}, and should be {desired}"),
    };
    let why = change
        .reason
        .zip(change.message.as_ref())
        .map(|(reason, message)| format!(" Not corrected ({reason}): {message}."));
    format!("- {path} {what} (declared by {}).{}", change.source, why.unwrap_or_default())
}

impl Finding {
    fn of(report: &ResourceReport) -> Self {
        let heading = format!("{}: {}", report.target, report.status);
        let actor = report.actor.iter().map(|actor| format!("Changed by {actor}"));
        let lines = [heading]
            .into_iter()
            .chain(actor)
            .chain(report.error.clone())
            .chain(report.changes.iter().map(describe));
        // Chat tools read `<!channel>` and `<URL|words>` as markup.
        let mut text = Vec::from_iter(lines.map(|line| printable(&line).replace('<', r"\u{3c}"))).join("\n");
        if text.len() > TEXT_BYTES {
            text.truncate(text.floor_char_boundary(TEXT_BYTES));
            text.push_str("... (the rest is in `undrift history`)");
        }
        let reasons = report.changes.iter().filter_map(|change| change.reason).collect();
        Self {
            target: report.target.clone(),
            status: report.status,
            actor: report.actor.clone(),
            reasons,
            text,
        }
    }
}

impl Digest {
    pub fn is_empty(&self) -> bool {
        self.statuses.is_empty()
    }

    pub fn add(&mut self, report: &ResourceReport) {
        *self.statuses.entry(report.status).or_default() += 1;
        self.reasons.extend(report.changes.iter().filter_map(|change| change.reason));
        if self.shown.len() < SHOWN {
            self.shown.push(Finding::of(report));
        }
    }

    pub fn notifications(&self, account: &str, region: &str) -> Vec<Notification> {
        let notification = |subject: String, text: &str, mut attributes: Vec<_>| {
            attributes.extend([
                ("version", json!("1")),
                ("account", json!(account)),
                ("region", json!(region)),
            ]);
            Notification {
                subject: format!("undrift: {subject}"),
                body: format!("{text}\n\nAccount {account}, {region}"),
                attributes,
            }
        };
        let total: usize = self.statuses.values().sum();
        if total <= ONE_BY_ONE {
            let single = |finding: &Finding| {
                let Finding { target, status, actor, reasons, text } = finding;
                let mut attributes = vec![
                    ("kind", json!("finding")),
                    ("target", json!(target)),
                    ("status", json!([status])),
                    ("reason", json!(reasons)),
                ];
                attributes.extend(actor.iter().map(|actor| ("actor", json!(printable(actor)))));
                notification(format!("{status} {target}"), text, attributes)
            };
            return self.shown.iter().map(single).collect();
        }

        let counts = Vec::from_iter(self.statuses.iter().map(|(status, count)| format!("{count} {status}")));
        let summary = format!("{total} resources: {}", counts.join(", "));
        let mut text = self.shown.iter().fold(summary.clone(), |text, finding| text + "\n\n" + &finding.text);
        if total > self.shown.len() {
            let _ = write!(text, "\n\nAnd {} more: see `undrift history`.", total - self.shown.len());
        }
        let statuses = Vec::from_iter(self.statuses.keys());
        vec![notification(
            summary,
            &text,
            vec![("kind", json!("digest")), ("status", json!(statuses)), ("reason", json!(self.reasons))],
        )]
    }
}

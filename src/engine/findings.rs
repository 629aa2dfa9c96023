//! What the topic is told, as plain text for a mail or a chat.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::aws::Notification;
use crate::model::{Change, Outcome, Reason, ResourceReport, Status, Target, printable};

/// Up to this many resources get a message each, and more share one. That shows as many of those
/// that fared alike, so that a thousand corrections do not crowd out the one that failed.
const ONE_BY_ONE: usize = 5;
/// These two keep a digest, which is stored, under 50 KB.
const SHOWN: usize = 20;
const TEXT_BYTES: usize = 2000;

/// Counts are of resources.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    statuses: BTreeMap<Status, usize>,
    reasons: BTreeMap<Reason, usize>,
    resources: BTreeSet<String>,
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

fn resource(target: &Target) -> &'static str {
    match target {
        Target::Instance(_) | Target::Interface(_) | Target::Association(_) => "instance",
        Target::Entry { .. } => "access-entry",
        Target::Cluster(_) => "cluster",
        Target::Parameter(_) => "document",
        Target::Sweep => "account",
    }
}

fn describe(change: &Change) -> Vec<String> {
    let show = |value: &Value| if value.is_null() { "absent".into() } else { value.to_string() };
    let (path, live, desired) = (&change.path, show(&change.live), show(&change.desired));
    let what = match change.outcome {
        Outcome::Corrected if change.desired.is_null() => format!("was {live}, and undrift removed it"),
        Outcome::Corrected => format!("was {live}, and undrift set it to {desired}"),
        // It may be the read that failed, and unknown is not absent.
        Outcome::Failed if change.live.is_null() => format!("should be {desired}"),
        _ => format!("is {live}, and should be {desired}"),
    };
    let verdict = if change.outcome == Outcome::Failed { "Failed" } else { "Held" };
    let why = change.reason.zip(change.message.as_ref());
    let why = why.map(|(reason, message)| format!("  {verdict} ({reason}): {message}"));
    [format!("- {path} {what}"), format!("  Declared by {}", change.source)].into_iter().chain(why).collect()
}

/// Escapes what a mail reader or a chat tool would act on. Chat tools read `<!channel>` and
/// `<URL|words>` as markup.
fn inert(text: &str) -> String {
    printable(text).replace('<', r"\u{3c}")
}

fn shorten(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push_str("... (the rest is in `undrift history`)");
    }
    text
}

fn counts(counts: &BTreeMap<impl Display, usize>) -> String {
    Vec::from_iter(counts.iter().map(|(word, count)| format!("{count} {word}"))).join(", ")
}

impl Finding {
    fn of(report: &ResourceReport) -> Self {
        let mut lines = vec![format!("{}: {}", report.target, report.status)];
        lines.extend(report.actor.iter().map(|actor| format!("Changed by {actor}")));
        lines.extend(report.error.clone());
        if report.status == Status::Invalid {
            lines.push("Until it is mended, undrift changes nothing that it could apply to.".into());
        }
        lines.extend(report.changes.iter().flat_map(describe));
        let lines = Vec::from_iter(lines.iter().map(|line| inert(line)));
        Self {
            target: report.target.clone(),
            status: report.status,
            actor: report.actor.clone(),
            reasons: report.changes.iter().filter_map(|change| change.reason).collect(),
            text: shorten(lines.join("\n"), TEXT_BYTES),
        }
    }
}

impl Digest {
    pub fn is_empty(&self) -> bool {
        self.statuses.is_empty()
    }

    pub fn add(&mut self, report: &ResourceReport) {
        let finding = Finding::of(report);
        *self.statuses.entry(finding.status).or_default() += 1;
        finding.reasons.iter().for_each(|&reason| *self.reasons.entry(reason).or_default() += 1);
        self.resources.insert(resource(&finding.target).into());
        let is_alike = |other: &&Finding| other.status == finding.status && other.reasons == finding.reasons;
        if self.shown.len() < SHOWN && self.shown.iter().filter(is_alike).count() < ONE_BY_ONE {
            self.shown.push(finding);
        }
    }

    pub fn notifications(&self, account: &str, region: &str) -> Vec<Notification> {
        let notification = |subject: String, text: &str, mut attributes: Vec<(_, Value)>| {
            attributes.retain(|(_, value)| !value.is_null() && *value != json!([]));
            attributes.extend([
                ("version", json!("1")),
                ("account", json!(account)),
                ("region", json!(region)),
            ]);
            Notification {
                subject: format!("undrift: {}", inert(&subject)),
                body: format!("{text}\n\nAccount {account}, {region}"),
                attributes,
            }
        };
        let total: usize = self.statuses.values().sum();
        if total <= ONE_BY_ONE {
            let single = |finding: &Finding| {
                let Finding { target, status, actor, reasons, text } = finding;
                let attributes = vec![
                    ("kind", json!("finding")),
                    ("status", json!([status])),
                    ("reason", json!(reasons)),
                    ("resource", json!([resource(target)])),
                    ("target", json!(inert(&target.to_string()))),
                    ("actor", json!(actor.as_deref().map(inert))),
                ];
                notification(format!("{status} {target}"), text, attributes)
            };
            return self.shown.iter().map(single).collect();
        }

        let summary = format!("{total} resources: {}", counts(&self.statuses));
        let mut paragraphs = vec![summary.clone()];
        if !self.reasons.is_empty() {
            paragraphs[0] += &format!("\nNot corrected: {}", counts(&self.reasons));
        }
        paragraphs.extend(self.shown.iter().map(|finding| finding.text.clone()));
        if total > self.shown.len() {
            paragraphs.push(format!("And {} more: see `undrift history`.", total - self.shown.len()));
        }
        let attributes = vec![
            ("kind", json!("digest")),
            ("status", json!(Vec::from_iter(self.statuses.keys()))),
            ("reason", json!(Vec::from_iter(self.reasons.keys()))),
            ("resource", json!(self.resources)),
        ];
        vec![notification(summary, &paragraphs.join("\n\n"), attributes)]
    }
}

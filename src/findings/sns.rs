//! Renders findings as plain text for the SNS topic.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

use crate::aws::Notification;
use crate::ledger::digest::{Digest, ONE_BY_ONE, Shown};
use crate::model::{Change, Location, Outcome, ResourceReport, Status, printable};

const TEXT_BYTES: usize = 2000;

/// Escapes what a mail reader or a chat tool would act on. Chat tools read `<!channel>` and
/// `<URL|words>` as markup.
fn inert(text: &str) -> String {
    printable(text).replace('<', r"\u{3c}")
}

fn describe(change: &Change) -> Vec<String> {
    let show = |value: &Value| if value.is_null() { "absent".into() } else { value.to_string() };
    let (path, live, desired) = (&change.path, show(&change.live), show(&change.desired));
    let what = match change.outcome {
        Outcome::Corrected if change.desired.is_null() => format!("was {live}, and undrift removed it"),
        Outcome::Corrected => format!("was {live}, and undrift set it to {desired}"),
        // It may be the read that failed, so the live value may be unknown and not absent.
        Outcome::Failed if change.live.is_null() => format!("should be {desired}"),
        _ => format!("is {live}, and should be {desired}"),
    };
    let verdict = if change.outcome == Outcome::Failed { "Failed" } else { "Held" };
    let why = change.reason.zip(change.message.as_ref());
    let why = why.map(|(reason, message)| format!("  {verdict} ({reason}): {message}"));
    [format!("- {path} {what}"), format!("  Declared by {}", change.source)].into_iter().chain(why).collect()
}

pub fn show(report: &ResourceReport) -> Shown {
    let mut lines = vec![format!("{}: {}", report.target, report.status)];
    lines.extend(report.actor.iter().map(|actor| format!("Changed by {actor}")));
    lines.extend(report.error.clone());
    if report.status == Status::Invalid {
        lines.push("Until it is mended, undrift changes nothing that it could apply to.".into());
    }
    lines.extend(report.changes.iter().flat_map(describe));
    let mut text = Vec::from_iter(lines.iter().map(|line| inert(line))).join("\n");
    if text.len() > TEXT_BYTES {
        text.truncate(text.floor_char_boundary(TEXT_BYTES));
        text.push_str("... (the rest is in `undrift history`)");
    }
    let reasons = report.changes.iter().filter_map(|change| change.reason).collect();
    Shown { target: report.target.clone(), status: report.status, actor: report.actor.clone(), reasons, text }
}

fn counts(counts: &BTreeMap<impl Display, usize>) -> String {
    Vec::from_iter(counts.iter().map(|(word, count)| format!("{count} {word}"))).join(", ")
}

/// Returns a message for each finding if there are few, and otherwise one message for all.
pub fn notifications(digest: &Digest, Location { account, region }: &Location) -> Vec<Notification> {
    let notification = |subject: String, text: &str, mut attributes: Vec<(_, Value)>| {
        attributes.retain(|(_, value)| !value.is_null() && *value != json!([]));
        attributes.extend([("version", json!("1")), ("account", json!(account)), ("region", json!(region))]);
        let body = format!("{text}\n\nAccount {account}, {region}");
        Notification { subject: format!("undrift: {}", inert(&subject)), body, attributes }
    };
    let total: usize = digest.statuses.values().sum();
    if total <= ONE_BY_ONE {
        let single = |Shown { target, status, actor, reasons, text }: &Shown| {
            let attributes = vec![
                ("kind", json!("finding")),
                ("status", json!([status])),
                ("reason", json!(reasons)),
                ("resource", json!([target.resource_type()])),
                ("target", json!(inert(&target.to_string()))),
                ("actor", json!(actor.as_deref().map(inert))),
            ];
            notification(format!("{status} {target}"), text, attributes)
        };
        return digest.shown.iter().map(single).collect();
    }

    let summary = format!("{total} resources: {}", counts(&digest.statuses));
    let mut paragraphs = vec![summary.clone()];
    if !digest.reasons.is_empty() {
        paragraphs[0] += &format!("\nNot corrected: {}", counts(&digest.reasons));
    }
    paragraphs.extend(digest.shown.iter().map(|finding| finding.text.clone()));
    if total > digest.shown.len() {
        paragraphs.push(format!("And {} more: see `undrift history`.", total - digest.shown.len()));
    }
    let attributes = vec![
        ("kind", json!("digest")),
        ("status", json!(Vec::from_iter(digest.statuses.keys()))),
        ("reason", json!(Vec::from_iter(digest.reasons.keys()))),
        ("resource", json!(digest.resources)),
    ];
    vec![notification(summary, &paragraphs.join("\n\n"), attributes)]
}

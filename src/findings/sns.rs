//! Renders findings as plain text for the SNS topic.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

use crate::aws::Notification;
use crate::ledger::digest::{Digest, ONE_BY_ONE, Shown};
use crate::model::{Change, Location, Outcome, Status, Target, printable};

/// Escapes what a mail reader or a chat tool would act on. Chat tools read `<!channel>` and
/// `<URL|words>` as markup.
fn inert(text: &str) -> String {
    printable(text).replace('<', r"\u{3c}")
}

fn describe(change: &Change, all: &[Change]) -> Vec<String> {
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
    let why = change.message.as_ref().map(|message| match change.reason {
        Some(reason) => format!("  {verdict} ({reason}): {message}"),
        None => format!("  Note: {message}"),
    });
    let mut lines = vec![format!("- {path} {what}")];
    let sentences = change.removal_sentences(all);
    if change.removal.access.is_some() {
        // These sentences say all that a line about `state` would, and more plainly.
        let verdict = if change.outcome == Outcome::Corrected { "" } else { " It should not exist." };
        lines[0] = format!("- {}{verdict}", sentences.join(" "));
    } else {
        lines.extend(sentences.iter().map(|sentence| format!("  {sentence}")));
    }
    lines.push(format!("  Declared by {}", change.source));
    lines.extend(why);
    lines
}

fn text(finding: &Shown) -> String {
    if !finding.text.is_empty() {
        return finding.text.clone();
    }
    let mut lines = vec![format!("{}: {}", finding.target, finding.status)];
    lines.extend(finding.actor.iter().map(|actor| format!("Changed by {actor}")));
    lines.extend(finding.error.clone());
    if finding.status == Status::Invalid {
        lines.push("Until the document is fixed, undrift changes nothing that it could apply to.".into());
    }
    lines.extend(finding.grants.iter().map(|grant| format!("Grant: {grant}")));
    lines.extend(finding.changes.iter().flat_map(|change| describe(change, &finding.changes)));
    lines.extend(finding.is_cut.then(|| "... (the rest is in `undrift history`)".into()));
    Vec::from_iter(lines.iter().map(|line| inert(line))).join("\n")
}

/// SNS cuts a subject at 99 characters, so the role's name comes without its account and path.
fn headline(Shown { target, severity, .. }: &Shown) -> String {
    match target {
        Target::Entry { cluster, principal } => {
            format!("{severity}: {} in {cluster}", principal.rsplit('/').next().unwrap_or(principal))
        }
        other => format!("{severity}: {other}"),
    }
}

fn counts(counts: &BTreeMap<impl Display, usize>) -> String {
    Vec::from_iter(counts.iter().map(|(word, count)| format!("{count} {word}"))).join(", ")
}

/// Returns a message for each finding if there are few, and otherwise one message for all.
pub fn notifications(digest: &Digest, Location { account, region }: &Location) -> Vec<Notification> {
    let notification = |subject: String, body: &str, mut attributes: Vec<(_, Value)>| {
        attributes.retain(|(_, value)| !value.is_null() && *value != json!([]));
        attributes.extend([("version", json!("1")), ("account", json!(account)), ("region", json!(region))]);
        let body = format!("{body}\n\nAccount {account}, {region}");
        Notification { subject: format!("{} (undrift)", inert(&subject)), body, attributes }
    };
    let total: usize = digest.statuses.values().sum();
    if total <= ONE_BY_ONE {
        let single = |finding @ Shown { id, target, status, severity, actor, reasons, .. }: &Shown| {
            let attributes = vec![
                ("kind", json!("finding")),
                ("severity", json!(severity)),
                ("status", json!([status])),
                ("reason", json!(reasons)),
                ("resource", json!([target.resource_type()])),
                ("target", json!(inert(&target.to_string()))),
                ("actor", json!(actor.as_deref().map(inert))),
            ];
            let mut message =
                notification(format!("{}, {status}", headline(finding)), &text(finding), attributes);
            // SNS allows only ten attributes, so the id goes in the text.
            message.body.extend((!id.is_empty()).then(|| format!(", finding {id}")));
            message
        };
        return digest.shown.iter().map(single).collect();
    }

    let summary = format!("{total} resources: {}", counts(&digest.statuses));
    let mut paragraphs = vec![summary.clone()];
    if !digest.reasons.is_empty() {
        paragraphs[0] += &format!("\nNot corrected: {}", counts(&digest.reasons));
    }
    paragraphs.extend(digest.shown.iter().map(text));
    if total > digest.shown.len() {
        paragraphs.push(format!("And {} more: see `undrift history`.", total - digest.shown.len()));
    }
    let worst = digest.shown.first();
    let subject = worst.map_or(summary.clone(), |worst| format!("{}, among {summary}", headline(worst)));
    let attributes = vec![
        ("kind", json!("digest")),
        ("severity", json!(worst.map(|finding| finding.severity))),
        ("status", json!(Vec::from_iter(digest.statuses.keys()))),
        ("reason", json!(Vec::from_iter(digest.reasons.keys()))),
        ("resource", json!(digest.resources)),
    ];
    vec![notification(subject, &paragraphs.join("\n\n"), attributes)]
}

//! Renders reports as human-readable text.

use std::collections::BTreeMap;

use anstyle::Style;
use serde_json::Value;
use strum::VariantArray;

use super::page::{BOLD, CYAN, DIM, GREEN, PLAIN, Page, RED, YELLOW, count, some_of};
use crate::aws::Failure;
use crate::cli::Exit;
use crate::engine::Checked;
use crate::model::{Change, Field, Outcome, Path, Reason, ResourceReport, Severity, Shape, Status, Target};

/// Values are aligned after paths up to this width. A longer path does not widen the column.
const WIDEST_PATH: usize = 48;

/// Instances' `Name` tags.
pub type Names = BTreeMap<Target, String>;

pub fn names(checked: &[Checked]) -> Names {
    let name = |checked: &Checked| {
        let name = checked.live.as_ref()?.get(&Path::member(Field::Tags, "Name"))?.as_text()?;
        let target = &checked.report.target;
        matches!(target, Target::Instance(_)).then(|| (target.clone(), name.into()))
    };
    checked.iter().filter_map(name).collect()
}

pub fn label(target: &Target, names: &Names) -> String {
    match (target, names.get(target)) {
        (Target::Sweep, _) => "everything".into(),
        (_, Some(name)) => format!("{target} ({name})"),
        _ => target.to_string(),
    }
}

pub fn exit(resources: &[ResourceReport]) -> Exit {
    let of = |resource: &ResourceReport| match resource.status {
        Status::Failed | Status::Invalid => Exit::Error,
        Status::Drifted => Exit::Drift,
        _ => Exit::Well,
    };
    resources.iter().map(of).max().unwrap_or(Exit::Well)
}

/// Shortens a failed AWS call's message, and adds advice if the call was denied.
pub fn failure(text: &str) -> String {
    // EC2 adds a page of ciphertext to a denial, and the SDK a list of where it looked for credentials.
    let text = [" Encoded authorization failure message", ". Attempted:"]
        .iter()
        .fold(text, |text, noise| text.split_once(noise).map_or(text, |(kept, _)| kept));
    match Failure::denial_in(text) {
        Some((call, detail)) => {
            format!("{call} was denied: allow it in your IAM policy, or choose another --profile ({detail})")
        }
        None => text.into(),
    }
}

fn field(change: &Change) -> Option<Field> {
    Field::of_path(&change.path)
}

fn sign(change: &Change) -> (Style, &'static str) {
    match (&change.live, &change.desired) {
        (Value::Null, _) => (GREEN, "+"),
        (_, Value::Null) => (RED, "-"),
        _ => (YELLOW, "~"),
    }
}

/// Renders one line per change, grouped under the document or tag that declares it.
pub fn changes(changes: &[Change]) -> Page {
    let has_value = |change: &&Change| {
        !field(change).is_some_and(|field| field == Field::State || field.row().shape == Shape::Set)
    };
    let widths = changes.iter().filter(has_value).map(|change| change.path.chars().count());
    let width = widths.filter(|width| *width <= WIDEST_PATH).max().unwrap_or(0);
    let mut sorted = Vec::from_iter(changes);
    sorted.sort_by_key(|change| (&change.source, change.outcome));

    let mut page = Page::default();
    for of_source in sorted.chunk_by(|a, b| a.source == b.source) {
        page.line(DIM, format_args!("# {}", of_source[0].source));
        for alike in of_source.chunk_by(|a, b| (a.reason, &a.message) == (b.reason, &b.message)) {
            for change in alike {
                let Change { path, live, desired, outcome, reason, .. } = change;
                let (style, sign) = sign(change);
                page.line(style, format_args!("{sign} "));
                match (live, desired) {
                    _ if field(change) == Some(Field::State) => page.then(PLAIN, "the entry itself"),
                    _ if !has_value(change) => page.then(PLAIN, path),
                    (Value::Null, one) | (one, Value::Null) => {
                        page.then(PLAIN, format_args!("{path:width$}  {one}"))
                    }
                    _ => page
                        .then(PLAIN, format_args!("{path:width$}  {live}"))
                        .then(style, " -> ")
                        .then(PLAIN, desired),
                };
                if let Some(reason) = reason {
                    let style = if *outcome == Outcome::Failed { RED } else { CYAN };
                    page.then(style, format_args!("  [{outcome}: {reason}]"));
                }
                for sentence in change.removal_sentences(changes) {
                    page.line(PLAIN, format_args!("    {sentence}"));
                }
            }
            if let Some(message) = &alike[0].message {
                page.line(DIM, format_args!("    {}", failure(message)));
            }
        }
    }
    page
}

/// Returns the style, sign and phrase that say what will happen, or has happened, to a resource.
fn fate(resource: &ResourceReport) -> (Style, &'static str, &'static str) {
    let with = |outcome| resource.changes.iter().filter(move |change| change.outcome == outcome);
    let (is_planned, is_corrected) =
        (with(Outcome::Planned).count() > 0, with(Outcome::Corrected).count() > 0);
    let written = || with(Outcome::Planned).chain(with(Outcome::Corrected));
    let writes = |is_it: fn(Field) -> bool| written().any(|change| field(change).is_some_and(is_it));
    let tense = |future, past| if is_planned { future } else { past };
    match written().find(|change| field(change) == Some(Field::State)) {
        _ if resource.status == Status::Failed => (RED, "!", "failed"),
        Some(change) if change.live.is_null() => (GREEN, "+", tense("will be created", "was created")),
        Some(_) => (RED, "-", tense("will be deleted", "was deleted")),
        None if writes(|field| matches!(field, Field::Type | Field::PrincipalArn)) => {
            (RED, "-/+", tense("will be deleted and recreated", "was deleted and recreated"))
        }
        None if is_planned && writes(|field| field.row().needs_stop) => {
            (YELLOW, "~", "will be corrected, with a restart if it is running")
        }
        None if is_planned || is_corrected => (YELLOW, "~", tense("will be corrected", "was corrected")),
        None => match resource.status {
            _ if resource.changes.iter().any(|change| change.reason == Some(Reason::Restarting)) => {
                (YELLOW, "~", "is being restarted")
            }
            Status::Drifted => (CYAN, "!", "has drifted, and is held"),
            Status::Gone => (DIM, "?", "does not exist"),
            Status::Unmanaged => (DIM, "?", "is not declared"),
            Status::Invalid => (RED, "!", "is invalid"),
            _ => (GREEN, "=", "is in sync"),
        },
    }
}

pub fn resource(resource: &ResourceReport, names: &Names) -> Page {
    let (style, sign, words) = fate(resource);
    let mut page = Page::of(style, format_args!("{sign} "));
    page.then(BOLD, label(&resource.target, names)).then(PLAIN, format_args!(" {words}"));
    page.then_severity(resource);
    page.append(changes(&resource.changes).append_notes(resource).indented(4));
    page
}

impl Page {
    /// Marks an undeclared admin, so that it stands out in a long plan.
    pub fn then_severity(&mut self, resource: &ResourceReport) {
        if resource.severity == Some(Severity::Critical) {
            self.then(RED, "  [critical]");
        }
    }

    /// Appends a resource's error and warnings.
    pub fn append_notes(mut self, resource: &ResourceReport) -> Self {
        for grant in &resource.grants {
            self.line(CYAN, "grant: ").then(PLAIN, grant);
        }
        if let Some(error) = &resource.error {
            self.line(RED, "error: ").then(PLAIN, failure(error));
        }
        for warning in &resource.warnings {
            self.line(YELLOW, "warning: ").then(PLAIN, warning);
        }
        self
    }
}

/// Renders the resources that have changes, are missing or are undeclared. Each distinct error or warning is
/// printed once, with the resources that it affects.
pub fn resources(resources: &[ResourceReport], names: &Names) -> Page {
    let mut page = Page::default();
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    for report in resources {
        let is_missing = matches!(report.status, Status::Gone | Status::Unmanaged)
            && !matches!(report.target, Target::Parameter(_));
        if is_missing || !report.changes.is_empty() {
            let bare = ResourceReport { warnings: Vec::new(), error: None, ..report.clone() };
            page.append(resource(&bare, names)).gap();
        }
        let errors = report.error.iter().map(|error| (true, error));
        for note in report.warnings.iter().map(|warning| (false, warning)).chain(errors) {
            notes.entry(note).or_default().push(&report.target);
        }
    }
    for ((is_error, text), mut targets) in notes {
        let (style, word) = if is_error { (RED, "error: ") } else { (YELLOW, "warning: ") };
        page.line(style, word).then(PLAIN, failure(text));
        targets.retain(|target| !matches!(target, Target::Sweep | Target::Parameter(_)));
        if !targets.is_empty() {
            let affected = some_of(targets.iter().map(|target| label(target, names)));
            page.line(DIM, format_args!("    on {affected}"));
        }
        page.gap();
    }
    page
}

/// Renders the summary line, such as `Plan: 3 to correct, 1 held. 42 resources: 2 drifted, 40 in sync.` It
/// contains no user text, so it is safe in Markdown.
pub fn summary(title: &str, resources: &[ResourceReport]) -> Page {
    let tally = |parts: Vec<(usize, String)>| {
        let parts = parts.into_iter().filter(|(number, _)| *number > 0);
        Vec::from_iter(parts.map(|(number, word)| format!("{number} {word}"))).join(", ")
    };
    let changes = Outcome::VARIANTS.iter().map(|&outcome| {
        let number = resources.iter().flat_map(|resource| &resource.changes).filter(|c| c.outcome == outcome);
        (number.count(), if outcome == Outcome::Planned { "to correct".into() } else { outcome.to_string() })
    });
    let is_counted = |resource: &&ResourceReport| {
        resource.error.is_some() || !matches!(resource.target, Target::Parameter(_))
    };
    let counted = Vec::from_iter(resources.iter().filter(is_counted));
    let statuses = Status::VARIANTS.iter().map(|&status| {
        let number = counted.iter().filter(|resource| resource.status == status).count();
        (number, status.to_string().replace('-', " "))
    });
    let mut page = match tally(changes.collect()) {
        _ if counted.is_empty() => return Page::of(BOLD, "No declared resources were found."),
        none if none.is_empty() && exit(resources) == Exit::Error => {
            Page::of(RED.bold(), "Some resources could not be checked.")
        }
        none if none.is_empty() && counted.iter().all(|resource| resource.status != Status::InSync) => {
            Page::of(BOLD, "Nothing was compared.")
        }
        none if none.is_empty() => Page::of(GREEN.bold(), "No drift."),
        changes => Page::of(BOLD, format_args!("{title}: {changes}.")),
    };
    page.then(PLAIN, format_args!(" {}: {}.", count(counted.len(), "resource"), tally(statuses.collect())));
    page
}

pub fn report(title: &str, reports: &[ResourceReport], names: &Names) -> Page {
    let mut page = resources(reports, names);
    page.append(summary(title, reports));
    page
}

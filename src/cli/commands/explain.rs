//! `explain`.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::cli::Exit;
use crate::cli::args::Explain;
use crate::cli::output::page::{BOLD, CYAN, DIM, GREEN, PLAIN, Page, YELLOW};
use crate::cli::output::render;
use crate::cli::session::Context;
use crate::cli::storage::folder::Folder;
use crate::engine::{Checked, Options};
use crate::model::{
    Declaration, Declared, Doubt, Field, Mode, Origin, Path, Restart, Status, Target, Value, clock,
};

/// One thing that is declared of a resource.
#[derive(Serialize)]
struct Claim {
    /// `value`, `initial`, `exact`, `required` or `ignore`.
    kind: &'static str,
    path: String,
    value: Json,
    source: String,
    /// What keeps it from being written, whether or not it has drifted.
    notes: Vec<String>,
    overrode: Vec<Overridden>,
    #[serde(skip)]
    words: String,
}

#[derive(Serialize)]
struct Overridden {
    source: String,
    value: Json,
}

impl Claim {
    fn new(kind: &'static str, path: impl ToString, words: impl ToString, source: impl ToString) -> Self {
        let (path, words, source) = (path.to_string(), words.to_string(), source.to_string());
        Self { kind, path, value: Json::Null, source, notes: Vec::new(), overrode: Vec::new(), words }
    }

    fn from(kind: &'static str, path: impl ToString, words: impl ToString, origin: &Origin) -> Self {
        let mode = (origin.mode == Mode::Report).then(|| "report mode".into());
        let doubt = origin.doubt.as_ref().map(|doubt| match doubt {
            Doubt::Conflict(other) => format!("in conflict with {other}"),
            Doubt::UntrustedTag => "a tag can only raise a protection".into(),
        });
        Self {
            notes: mode.into_iter().chain(doubt).collect(),
            ..Self::new(kind, path, words, &origin.source)
        }
    }
}

fn value_claim(declaration: &Declaration, path: &Path, declared: &Declared) -> Claim {
    let value = Value::json_of(declared.value.as_ref());
    let words = match &declared.value {
        None if path.field == Field::Username => "as EKS chooses".into(),
        None => "absent".into(),
        Some(Value::Member) => "present".into(),
        Some(_) => value.to_string(),
    };
    let weaker = declared.overrode.iter().map(|(source, value)| Overridden {
        source: source.to_string(),
        value: Value::json_of(value.as_ref()),
    });
    let mut claim =
        Claim { value, overrode: weaker.collect(), ..Claim::from("value", path, words, &declared.origin) };
    claim.notes.extend(declaration.ignores(path).then(|| "ignored".into()));
    claim
}

fn claims(declaration: &Declaration) -> Vec<Claim> {
    let mut claims = Vec::new();
    if let Some(presence) = &declaration.presence {
        let state = if presence.present { "present" } else { "absent" };
        claims.push(Claim {
            value: state.into(),
            ..Claim::from("value", Field::State.name(), state, &presence.origin)
        });
        claims.extend(presence.expires.map(|time| Claim {
            value: json!(time),
            ..Claim::from("value", "expires", clock(time), &presence.origin)
        }));
        claims.extend(declaration.initial.iter().map(|(path, value)| Claim {
            value: value.to_json(),
            ..Claim::from("initial", path, format!("{} when created", value.to_json()), &presence.origin)
        }));
    }
    claims.extend(declaration.values.iter().map(|(path, declared)| value_claim(declaration, path, declared)));
    let Declaration { exact, required_tags, ignore, .. } = declaration;
    claims
        .extend(exact.iter().map(|(field, origin)| Claim::from("exact", field.name(), "no others", origin)));
    claims.extend(
        required_tags
            .iter()
            .map(|(key, source)| Claim::new("required", Path::member(Field::Tags, key), "required", source)),
    );
    claims.extend(ignore.iter().map(|(pattern, source)| Claim::new("ignore", pattern, "ignored", source)));
    claims
}

fn restart(declaration: &Declaration, now: Timestamp) -> String {
    let when = match &declaration.restart {
        Restart::Never => return "never".into(),
        Restart::Always => "always".into(),
        Restart::Window(window) => {
            let days = Vec::from_iter(window.days.iter().map(|day| format!("{day:?}"))).join(", ");
            let [from, to] = [window.from, window.to].map(|time| time.strftime("%H:%M").to_string());
            let next = window.next_open(now).map(|time| format!(", next at {}", clock(time)));
            format!(
                "{days} from {from} to {to} {}{}",
                window.zone.iana_name().unwrap_or("UTC"),
                next.unwrap_or_default()
            )
        }
    };
    format!("{when}, but not within {:#} of a launch", declaration.bootstrap)
}

fn table(claims: &[Claim]) -> Page {
    let widest = |of: fn(&Claim) -> &str| {
        claims.iter().map(|claim| of(claim).chars().count()).filter(|n| *n <= 48).max()
    };
    let (paths, words) =
        (widest(|claim| &claim.path).unwrap_or(0), widest(|claim| &claim.words).unwrap_or(0));
    let mut page = Page::default();
    for claim in claims {
        page.line(PLAIN, format_args!("{:paths$}  {:words$}  ", claim.path, claim.words))
            .then(DIM, &claim.source);
        for note in &claim.notes {
            page.then(CYAN, format_args!("  [{note}]"));
        }
        for Overridden { source, value } in &claim.overrode {
            page.line(DIM, format_args!("{:paths$}  overrides {value} of {source}", ""));
        }
    }
    page
}

pub async fn explain(context: &Context, args: Explain) -> Result<Exit> {
    let documents =
        args.dir.map(|dir| Folder::sound(context, &dir)).transpose()?.map(|folder| folder.documents());
    let session = context.connect().await?;
    let target = session.resource(&args.target).await?;
    let mut checked = session
        .check(&[target], Options { preview: true, documents: documents.as_ref(), ..Options::default() })
        .await;
    session.check_names(&mut checked).await;
    let (whole, names) = (session.report(&checked), render::names(&checked));

    let (mut page, mut result) = (Page::default(), json!(whole));
    for (position, Checked { report, declaration, .. }) in checked.iter().enumerate() {
        let (claims, explained) = (claims(declaration), &mut result["resources"][position]);
        let mut body = table(&claims);
        explained["declared"] = json!(claims);
        if matches!(report.target, Target::Instance(_)) && !claims.is_empty() {
            let restart = restart(declaration, whole.time);
            body.line(DIM, format_args!("Restarts: {restart}"));
            explained["restart"] = restart.into();
        }
        if !report.changes.is_empty() {
            body.gap().line(BOLD, "Drift").append(render::changes(&report.changes));
        }
        let style = if report.status == Status::InSync { GREEN } else { YELLOW };
        page.line(BOLD, render::label(&report.target, &names))
            .then(style, format_args!("  {}", report.status));
        page.append(body.append_notes(report).indented(4)).gap();
    }
    page.append(render::summary("Plan", &whole.resources));
    context.console.answer(result, &page);
    Ok(render::exit(&whole.resources))
}

//! `history`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cli::Exit;
use crate::cli::args::History;
use crate::cli::output::page::{BOLD, DIM, PLAIN, Page, count};
use crate::cli::output::render::{self, Names};
use crate::cli::roles::named_entry;
use crate::cli::session::Context;
use crate::engine::Finding;
use crate::model::{Principal, Target, TargetError, clock};

pub async fn history(context: &Context, args: History) -> Result<Exit> {
    let session = context.connect().await?;
    session.need_table("history")?;
    let target = session.targets(args.target.as_slice()).await?.remove(0);
    // Findings are stored under the instance, never under its network interface or profile association.
    ensure!(
        !matches!(target, Target::Interface(_) | Target::Association(_)),
        TargetError(target.to_string())
    );
    let now = session.aws().now();
    let (since, until) = (args.since.seen_from(now), args.until.map(|until| until.seen_from(now)));
    ensure!(
        until.is_none_or(|until| since < until),
        "--until is not after --since, which is {}: give an earlier --since",
        clock(since)
    );
    let actor = args.actor.map(|text| text.to_lowercase());

    // A permission set's history includes that of its earlier roles.
    let names = args.target.as_deref().and_then(|text| named_entry(text.trim())).map(|(_, names)| names);
    let name =
        names.into_iter().flatten().find(|name| target.principal().is_some_and(|arn| name.matches(arn)));
    let has_name = |past: &Target| {
        let arn = past
            .principal()
            .filter(|arn| Principal::parse(arn).is_some_and(|it| it.account == session.account));
        past.cluster() == target.cluster()
            && name.as_ref().zip(arn).is_some_and(|(name, arn)| name.matches(arn))
    };
    let is_wanted = |Finding { time, operator, resource, .. }: &Finding| {
        let is_target = match &target {
            Target::Sweep => true,
            Target::Cluster(name) => resource.target.cluster() == Some(name),
            one => resource.target == *one || has_name(&resource.target),
        };
        let mut people = resource.actor.iter().chain(operator);
        is_target
            && until.is_none_or(|until| *time < until)
            && actor.as_ref().is_none_or(|actor| people.any(|arn| arn.to_lowercase().contains(actor)))
    };
    let history = session.engine.history(since, is_wanted).await?;

    let mut page = Page::default();
    for Finding { time, operator, resource, .. } in &history {
        page.line(DIM, clock(*time));
        for (role, arn) in [("changed by", &resource.actor), ("applied by", operator)] {
            if let Some(arn) = arn {
                page.then(DIM, format_args!("  {role} ")).then(PLAIN, arn);
            }
        }
        page.append(render::resource(resource, &Names::new())).gap();
    }
    page.line(BOLD, format_args!("{} since {}.", count(history.len(), "finding"), clock(since)));
    context.console.answer(json!({"since": since, "history": history}), &page);
    Ok(Exit::Well)
}

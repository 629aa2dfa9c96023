//! `terraform apply`: `begin`, the real apply, and then `finish`, however the apply ended.

use std::process::ExitStatus;

use anyhow::{Context as _, Result};

use super::args::Apply;
use super::begin::Hold;
use super::finish::Finishing;
use super::program::Program;
use crate::cli::Exit;
use crate::cli::args::Consent;
use crate::cli::interrupt::{INTERRUPTED, Signals};
use crate::cli::output::page::{GREEN, Page};
use crate::cli::session::Context;

pub async fn apply(context: &Context, args: Apply) -> Result<Exit> {
    let (console, program) = (&context.console, Program::find(context, &args.runner)?);
    let session = context.connect().await?;
    let plan = program.show(Some(&args.plan)).await?.sound_plan(&session)?;
    let Some(hold) = Hold::agree(context, &session, &plan, &args.source, args.force).await? else {
        return Ok(Exit::Drift);
    };

    // From here on, a signal ends only Terraform, so that the hold is always released.
    let mut signals = Signals::catch();
    hold.place(&session).await?;
    let status = if signals.has_come() {
        console.warn("the command was interrupted, so the plan is not applied");
        Ok(Exit::Status(INTERRUPTED))
    } else {
        if !console.is_json() {
            console.write(&Page::of(GREEN.bold(), hold.summary()).styled());
        }
        program.apply(&args.plan, console.is_json(), &mut signals).await.map(exit_of)
    };

    let source = &args.source.name;
    let finishing = async {
        let applied = program.show(None).await?.state(&session, &plan)?;
        let has_succeeded = matches!(status, Ok(Exit::Well));
        let finishing = Finishing { plan: &plan, applied: &applied, source, has_succeeded };
        finishing.run(context, &session, Consent { yes: true }).await
    };
    let finished = finishing.await.with_context(|| {
        format!("the plan's changes stay held until `undrift terraform finish` or `undrift terraform import --source {source}`")
    });
    match (status?, finished) {
        (Exit::Well, Err(error)) => Err(error),
        (exit, finished) => {
            finished.err().iter().for_each(|error| console.error(format_args!("{error:#}")));
            Ok(exit)
        }
    }
}

fn exit_of(status: ExitStatus) -> Exit {
    #[cfg(unix)]
    let code =
        status.code().or(std::os::unix::process::ExitStatusExt::signal(&status).map(|signal| 128 + signal));
    #[cfg(not(unix))]
    let code = status.code();
    match code.and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Exit::Well,
        Some(code) => Exit::Status(code),
        None => Exit::Error,
    }
}

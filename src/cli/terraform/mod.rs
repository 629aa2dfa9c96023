//! `undrift terraform`: lets Terraform's applies through, and declares what they applied.

mod apply;
mod args;
mod begin;
mod files;
mod finish;
mod import;
mod live;
mod program;
mod sources;
mod writes;

use anyhow::Result;

pub use self::args::Command;
pub use self::sources::{describe_holds, vanished};
use super::Exit;
use super::session::Context;

pub async fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Import(args) => import::import(context, args).await,
        Command::Apply(args) => apply::apply(context, args).await,
        Command::Begin(args) => begin::begin(context, args).await,
        Command::Finish(args) => finish::finish(context, args).await,
        Command::List { source } => sources::list(context, source.as_deref()).await,
        Command::Drop(source) => sources::drop_source(context, &source).await,
    }
}

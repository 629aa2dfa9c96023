//! The command line.

use std::process::ExitCode;

use undrift::cli::{Host, run};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(std::env::args_os(), Host::of_process()).await.into()
}

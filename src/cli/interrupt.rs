//! Letting work that must not be cut short go on past Ctrl-C.

use std::cell::Cell;
use std::pin::pin;

use super::output::console::Console;

/// Runs `work`. The first Ctrl-C only sets `interrupted`, so that the work can end at a safe point.
/// A second one abandons the work, and `None` is returned.
pub async fn run_to_safe_point<T>(
    console: &Console,
    interrupted: &Cell<bool>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    // The signal is polled first, so that its handler is in place before the work begins.
    tokio::select! {
        biased;
        () = signal() => interrupted.set(true),
        done = &mut work => return Some(done),
    }
    console
        .warn("finishing the writes that have begun, and recording them: press Ctrl-C again to stop at once");
    tokio::select! {
        biased;
        () = signal() => None,
        done = work => Some(done),
    }
}

/// Waits for Ctrl-C, for the terminal to close, or for a request to end such as a CI job's cancellation.
#[cfg(unix)]
async fn signal() {
    use tokio::signal::unix::{SignalKind, signal};
    let receive = async |kind| match signal(kind) {
        Ok(mut signals) => drop(signals.recv().await),
        Err(_) => std::future::pending().await,
    };
    tokio::select! {
        () = receive(SignalKind::interrupt()) => {}
        () = receive(SignalKind::hangup()) => {}
        () = receive(SignalKind::terminate()) => {}
    }
}

#[cfg(not(unix))]
async fn signal() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending::<()>().await;
    }
}

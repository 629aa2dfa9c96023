//! Letting work that must not be cut short go on past Ctrl-C.

use std::cell::Cell;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::select_all;

use super::output::console::Console;

/// Runs `work`. The first Ctrl-C only sets `interrupted`, so that the work can end at a safe point.
/// A second one abandons the work, and `None` is returned.
pub async fn run_to_safe_point<T>(
    console: &Console,
    interrupted: &Cell<bool>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (mut work, mut signals) = (pin!(work), Signals::catch());
    tokio::select! {
        biased;
        () = signals.next() => interrupted.set(true),
        done = &mut work => return Some(done),
    }
    console
        .warn("finishing the writes that have begun, and recording them: press Ctrl-C again to stop at once");
    tokio::select! {
        biased;
        () = signals.next() => None,
        done = work => Some(done),
    }
}

/// What a shell reports of a program that Ctrl-C has ended.
pub const INTERRUPTED: u8 = 130;

#[cfg(unix)]
type Listener = tokio::signal::unix::Signal;
#[cfg(windows)]
type Listener = tokio::signal::windows::CtrlC;

/// Ctrl-C, the closing of the terminal, and a request to end such as a CI job's cancellation. Once they
/// are caught, they no longer end the process.
pub struct Signals {
    listeners: Vec<Listener>,
    has_come: bool,
}

impl Signals {
    pub fn catch() -> Self {
        #[cfg(unix)]
        let listeners = {
            use tokio::signal::unix::{SignalKind, signal};
            [SignalKind::interrupt(), SignalKind::hangup(), SignalKind::terminate()].map(signal)
        };
        #[cfg(windows)]
        let listeners = [tokio::signal::windows::ctrl_c()];
        Self { listeners: listeners.into_iter().flatten().collect(), has_come: false }
    }

    pub async fn next(&mut self) {
        if self.listeners.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.listeners.iter_mut().map(|listener| Box::pin(listener.recv()))).await;
        self.has_come = true;
    }

    pub fn has_come(&mut self) -> bool {
        self.next().now_or_never();
        self.has_come
    }

    /// Lets the next signal end the process again, even while a question waits for its answer.
    pub fn release(self) {
        std::thread::spawn(|| {
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_io().build() {
                runtime.block_on(async { Self::catch().next().await });
                std::process::exit(INTERRUPTED.into());
            }
        });
    }
}

//! The line of instances that wait for their turn to restart.

use crate::aws::{Failure, Key};
use crate::ledger::keys::{LAST, RESTART_LINE};
use crate::ledger::request::Request;
use crate::model::Reason;
use crate::plan::Drift;
use crate::reconcile::check::Check;
use crate::reconcile::context::Context;
use crate::reconcile::next::{End, next};

/// Adds the instance to the line if it has to wait, and removes it once it no longer does.
pub async fn update(cx: &Context<'_>, check: &mut Check) {
    let is_waiting = |drift: &Drift| {
        drift.needs_stop() && (drift.is_held(Reason::Busy) || drift.is_held(Reason::RestartsHalted))
    };
    let key = || Key::new(RESTART_LINE, check.request.target.to_string());
    let result = match (check.plan.drifts.iter().any(is_waiting), check.request.in_line) {
        (true, false) => {
            cx.closing.append(&key(), &Request { in_line: true, ..check.request.wake_up() }, 30).await
        }
        (false, true) if next(check).end == End::Done => cx.closing.remove(&key()).await,
        _ => Ok(()),
    };
    check.is_unsaved |= result.is_err();
}

/// Returns requests for the first instances in the line. It takes more than may restart at once,
/// because some may no longer need a restart.
pub async fn first(cx: &Context<'_>) -> Result<Vec<Request>, Failure> {
    let count = 10 + cx.settings().max_restarts as i32;
    let page = cx.closing.list(RESTART_LINE, ["i", LAST], count, None).await?;
    Ok(page.items.into_iter().map(|(_, request)| request).collect())
}

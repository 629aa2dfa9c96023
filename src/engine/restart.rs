//! Carrying a restart on, one move an invocation.

use std::time::Duration;

use jiff::Timestamp;

use super::case::{Case, Ledger};
use super::instances::Subject;
use super::job::Ask;
use super::ledger::{LAST, LINE, restarts_key};
use super::post::{MOST_HOPS, on_grid};
use super::run::Run;
use super::turn::Turn;
use crate::aws::{Failure, Fault, Key, Stored};
use crate::model::{Reason, Status};
use crate::plan::{Drift, Journal, Move, Restarts, SETTLE, Verdict};

/// State changes are events too, so this is only the pace without them.
const POLL: Duration = Duration::from_secs(15);
/// Status checks take minutes, and send no event.
const BOOT_POLL: Duration = Duration::from_secs(45);

pub(super) fn restarts(ledger: &Result<Ledger, Failure>) -> Result<Stored<Restarts>, Failure> {
    ledger.as_ref().map_err(Clone::clone)?.rows.get(&restarts_key())
}

pub(super) fn journal_of(id: &str, ledger: &Result<Ledger, Failure>) -> Option<Journal> {
    restarts(ledger).ok()?.data.journals.remove(id)
}

fn is_unread(case: &Case) -> bool {
    matches!(case.ending, Some((Status::Failed, _)))
}

/// Whether there are still writes that need the stop, or `None` if this look cannot tell: it failed
/// to read, or what holds them back binds only this look and not the next.
fn is_wanted(case: &Case) -> Option<bool> {
    use Reason::*;
    let is_unsure = |drift: &Drift| {
        let is_passing = matches!(
            drift.verdict,
            Verdict::Failed(Unavailable, _)
                | Verdict::Held(Limit | NotApproved | LedgerUnavailable | Settling, _)
        );
        drift.needs_stop() && is_passing
    };
    let is_unknown =
        is_unread(case) || case.fault == Some(Fault::OutOfTime) || case.plan.drifts.iter().any(is_unsure);
    (!is_unknown).then(|| case.plan.needs_stop())
}

impl Run<'_> {
    /// Begins the restart that the plan calls for, or takes one that has begun a move further.
    /// A start that is owed is made whatever the documents, the mode and the pauses say.
    pub async fn restart(
        &self,
        Subject { case, instance }: &mut Subject,
        ledger: &Result<Ledger, Failure>,
        began: Timestamp,
    ) {
        let id = case.ask.target.to_string();
        let next = match journal_of(&id, ledger) {
            _ if instance.is_none() && is_unread(case) => return,
            None if self.options.preview || !case.plan.needs_stop() => return,
            Some(_) if self.options.preview => Move::Wait,
            Some(journal) => journal.next(instance.as_ref(), is_wanted(case), began),
            // Another invocation may have made a whole restart since reads this old.
            None if self.now() > began + SETTLE => Move::Wait,
            None => Move::Stop,
        };
        let had_fault = case.retry;
        let mut turn = Turn::new(self, restarts(ledger).unwrap_or_default(), case);
        if let Err(failure) = turn.make(next, case, instance.as_ref()).await {
            self.engine.complain("a restart could not move on", &failure);
            let verdict = case.suffer(&failure);
            case.plan.rule(Drift::needs_stop, &verdict);
        }

        let restarts = turn.into_restarts();
        if let Some(journal) = restarts.journals.get(&id) {
            case.restarted = instance.as_ref().map(|it| journal.trouble(it, self.now())).unwrap_or_default();
            // The polls and the tick try again for ever. A message that came back would end as a dead letter.
            case.retry &= had_fault || !journal.is_overdue(self.now());
            let is_booting = instance.as_ref().is_some_and(|it| journal.awaits_status_checks(it));
            return self.poll(case, if is_booting { BOOT_POLL } else { POLL });
        }
        restarts.admit(&mut case.plan, self.settings.max_restarts);
        let message = "another invocation may just have been at this instance";
        case.look_again |=
            case.plan.hold(Drift::needs_stop, Reason::Settling, message) || next == Move::Close;
        if next == Move::Close && restarts.has_room(self.settings.max_restarts) {
            // If this fails, the five-minute schedule calls them.
            let _ = self.call_the_line().await;
        }
    }

    fn poll(&self, case: &mut Case, pace: Duration) {
        case.plan.hold(
            Drift::needs_stop,
            Reason::Restarting,
            "undrift is restarting the instance to change this",
        );
        // A restart that has begun is finished whatever is left of any campaign's limit.
        case.ask.campaign = None;
        // Past that many hops the five-minute schedule carries it on.
        if self.hop < MOST_HOPS {
            case.plan.wake_at(on_grid(self.now() + pace / 2, pace));
        }
    }

    /// Keeps an instance in the line for as long as it waits its turn to restart.
    pub async fn keep_line(&self, case: &mut Case) {
        let is_waiting = |drift: &Drift| {
            drift.needs_stop() && (drift.is_held(Reason::Busy) || drift.is_held(Reason::RestartsHalted))
        };
        let key = || Key::new(LINE, case.ask.target.to_string());
        let result = match (case.plan.drifts.iter().any(is_waiting), case.ask.in_line) {
            (true, false) => {
                let ask = Ask { in_line: true, ..case.ask.wake_up() };
                self.closing.append(&key(), &ask, 30).await
            }
            (false, true) if !case.retry => self.closing.remove(&key()).await,
            _ => Ok(()),
        };
        if result.is_err() {
            case.retry = true;
            self.faulted.borrow_mut().push(case.ask.clone());
        }
    }

    /// Asks for a look at the first instances that wait their turn. Several, since some may no
    /// longer need one.
    pub async fn call_the_line(&self) -> Result<(), Failure> {
        let first =
            self.closing.list::<Ask>(LINE, ["i", LAST], 10 + self.settings.max_restarts as i32, None).await?;
        for (_, ask) in first.items {
            self.ask_at(self.now(), ask);
        }
        Ok(())
    }
}

//! Merging a storm of events across batches: what one look has seen needs no other.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::Engine;
use super::case::Case;
use super::job::Ask;
use super::run::Run;
use crate::model::{Reason, Target};
use crate::plan::SETTLE;

/// Longer than a queue takes to work off a storm.
const REMEMBERED: Duration = Duration::from_secs(3600);

/// This process's looks for events.
#[derive(Default)]
pub(super) struct Looks {
    /// When the invocation at hand began, which is before any of its reads.
    began: Cell<Timestamp>,
    /// For each resource, the time before which every change has been seen, or is about to be.
    seen: RefCell<BTreeMap<Target, Timestamp>>,
}

impl Looks {
    pub fn begin(&self, now: Timestamp) {
        self.began.set(now);
        self.seen.borrow_mut().retain(|_, until| now < *until + REMEMBERED);
    }
}

impl Engine {
    /// Whether a look has already seen the change of an event that was queued at `sent`.
    pub(super) fn has_seen(&self, ask: &Ask, sent: Timestamp) -> bool {
        let has_seen = self.looks.seen.borrow().get(&ask.target).is_some_and(|&until| sent < until);
        if has_seen && ask.prompt.actor.is_some() {
            self.say("INFO", "already checked", json!({"target": ask.target, "actor": ask.prompt.actor}));
        }
        has_seen
    }

    /// Spares the second look where the change came before `changed`, and reads have caught up since.
    pub(super) fn age(&self, ask: &mut Ask, changed: Timestamp) {
        ask.lagging &= !ask.target.is_resource() || self.aws.now() < changed + SETTLE;
    }
}

impl Run<'_> {
    /// For a case whose further looks have been posted.
    pub fn note_look(&self, case: &Case) {
        // Another event, with its caller, may lift these holds.
        let is_undecided = [Reason::Settling, Reason::Fight, Reason::NotConverging, Reason::Busy]
            .into_iter()
            .any(|reason| case.plan.holds(reason));
        let is_whole = case.fault.is_none() && !case.retry && !is_undecided && case.ask.campaign.is_none();
        if is_whole && case.ask.prompt.event.is_some() && case.ask.target.is_resource() {
            let looks = &self.engine.looks;
            let lag = if case.look_again && self.can_queue() { Duration::ZERO } else { SETTLE };
            let until = looks.began.get() - lag;
            let mut seen = looks.seen.borrow_mut();
            seen.entry(case.ask.target.clone())
                .and_modify(|known| *known = until.max(*known))
                .or_insert(until);
        }
    }
}

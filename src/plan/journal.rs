//! The steps of a restart. Its journal is written before each, so any invocation can take the next.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Drift, Plan, SETTLE};
use crate::model::{Change, Field, Instance, InstanceWrite, Outcome, Power, Reason, Trait, Value};

/// How long a stopped instance waits for its change to become possible before it is started as it
/// is. The SDK's own waiter gives a stop ten minutes.
const PATIENCE: Duration = Duration::from_secs(12 * 60);

/// Every restart under way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Restarts {
    pub journals: BTreeMap<String, Journal>,
    /// Why no more restarts begin until `resume`.
    pub halted: Option<String>,
    pub resumed: Option<Timestamp>,
}

/// While it exists, undrift owes the instance a start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// When the stop was last asked for.
    pub since: Timestamp,
    pub phase: Phase,
    /// When the latest move began.
    pub moved: Timestamp,
    /// Whether EC2 acknowledged this phase's stop or start.
    pub acknowledged: bool,
    /// Until then, the invocation that made the latest move may still be at work.
    pub busy_until: Option<Timestamp>,
    pub changes: Vec<Change>,
    /// Whether any of the changes may have been written.
    pub changed: bool,
    /// Why the instance would not start.
    pub failure: Option<String>,
    pub actor: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Stopping,
    Starting,
    RollingBack,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    Wait,
    Stop,
    /// Write the stopped instance, then start it.
    Change,
    Start,
    /// Put the old values back, then start it.
    RollBack,
    Close,
}

impl Restarts {
    /// Holds the plan's restart unless one more may begin.
    pub fn admit(&self, plan: &mut Plan, most: usize) {
        if let Some(why) = &self.halted {
            plan.hold(
                Drift::needs_stop,
                Reason::RestartsHalted,
                format!("restarts are halted, since {why}. Run `undrift resume --restarts`"),
            );
        } else if self.journals.len() >= most {
            plan.hold(
                Drift::needs_stop,
                Reason::Busy,
                "another instance is restarting, and this one waits its turn",
            );
        }
    }

    pub fn has_room(&self, most: usize) -> bool {
        self.halted.is_none() && self.journals.len() < most
    }

    /// Opens, moves or closes the instance's journal if it is still as `seen`, and says whether it
    /// was. A journal's first failure halts all restarts.
    pub fn replace(&mut self, id: &str, seen: Option<&Journal>, new: Option<Journal>, most: usize) -> bool {
        if self.journals.get(id) != seen || (seen.is_none() && !self.has_room(most)) {
            return false;
        }
        let Some(new) = new else { return self.journals.remove(id).is_some() };
        if let Some(failure) =
            new.failure.as_ref().filter(|_| seen.is_some_and(|seen| seen.failure.is_none()))
        {
            self.halted = Some(format!("{id} would not start ({failure})"));
        }
        self.journals.insert(id.into(), new);
        true
    }
}

impl Journal {
    pub fn open(plan: &Plan, actor: Option<String>, now: Timestamp) -> Self {
        let changes = plan.planned().filter(|drift| drift.needs_stop()).map(Drift::change).collect();
        Self {
            since: now,
            phase: Phase::Stopping,
            moved: now,
            acknowledged: false,
            busy_until: None,
            changes,
            changed: false,
            failure: None,
            actor,
        }
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        now >= self.since + PATIENCE
    }

    /// `wanted` is whether a fresh plan still has writes that need the stop, if that could be read.
    /// `began` is when the reads did: however long they took, they show nothing later.
    pub fn next(&self, instance: Option<&Instance>, wanted: Option<bool>, began: Timestamp) -> Move {
        if self.busy_until.is_some_and(|until| began < until) {
            return Move::Wait;
        }
        // Until then a read may show the instance as it was before the latest move.
        let settled = began >= self.busy_until.unwrap_or(self.moved + SETTLE);
        let close = if settled { Move::Close } else { Move::Wait };
        let Some(instance) = instance else { return close };
        let was_started = instance.launched > self.since;
        match (self.phase, instance.power) {
            // It has run since, and this stop is someone else's.
            (_, Power::Stopped) if was_started && instance.traits.contains(&Trait::StoppedOnRequest) => close,
            (Phase::Stopping, Power::Stopped) => match wanted {
                Some(true) => Move::Change,
                None if !self.is_overdue(began) => Move::Wait,
                _ => Move::Start,
            },
            // If the stop was acknowledged, someone has started it since, and is not overruled.
            (Phase::Stopping, Power::Running) if settled => match wanted {
                Some(true) if !self.acknowledged => Move::Stop,
                None if !self.is_overdue(began) => Move::Wait,
                _ => Move::Close,
            },
            (Phase::Stopping, _) => Move::Wait,
            (_, Power::Running) if settled || was_started => Move::Close,
            (Phase::Starting, Power::Stopped) if !self.acknowledged => Move::Start,
            // EC2 can accept a start and then fall back to stopped.
            (_, Power::Stopped) if settled => Move::RollBack,
            _ => Move::Wait,
        }
    }

    /// Takes in the drifts that are about to be written, or were. A field keeps the old value that
    /// it had first, since an earlier try may have changed it.
    pub fn note<'a>(&mut self, drifts: impl IntoIterator<Item = &'a Drift>) {
        if !std::mem::replace(&mut self.changed, true) {
            self.changes.clear();
        }
        for change in drifts.into_iter().map(Drift::change) {
            match self.changes.iter_mut().find(|known| known.path == change.path) {
                Some(known) => *known = Change { live: known.live.take(), ..change },
                None => self.changes.push(change),
            }
        }
    }

    /// The writes that put the old values back. User data is never stored, and stops no start.
    pub fn undo(&self) -> Vec<InstanceWrite> {
        let write = |change: &Change| {
            let field = Field::of_path(&change.path)
                .filter(|field| field.row().needs_stop && *field != Field::UserData)?;
            let old =
                change.live.as_bool().map(Value::Bool).or_else(|| change.live.as_str().map(Value::text))?;
            Some(InstanceWrite::Set(field, Some(old)))
        };
        self.changes.iter().filter(|change| change.outcome != Outcome::Failed).filter_map(write).collect()
    }

    /// What came of the restart, given the plan for the instance as it now runs.
    pub fn outcome(&self, plan: &Plan) -> Vec<Change> {
        // A read that is apart from the one that showed it running may still lag.
        let remains = |change: &Change| {
            plan.drifts.iter().any(|drift| {
                let seen = drift.change();
                seen.path == change.path
                    && seen.desired == change.desired
                    && !drift.path.field.row().read_apart
            })
        };
        let judge = |change: &Change| {
            let message = match &self.failure {
                _ if change.outcome == Outcome::Failed => return change.clone(),
                Some(_) if change.path == Field::UserData.name() => None,
                Some(failure) => {
                    Some(format!("the instance would not start, so the old value was put back: {failure}"))
                }
                None if !self.changed => {
                    Some("someone else started the instance before it could be changed".into())
                }
                None => {
                    remains(change).then(|| "the instance was restarted, and still has the old value".into())
                }
            };
            let outcome = if message.is_some() { Outcome::Failed } else { Outcome::Corrected };
            Change {
                outcome,
                reason: message.as_ref().map(|_| Reason::RestartTried),
                message,
                ..change.clone()
            }
        };
        let was_stopped = self.changed || (self.phase == Phase::Stopping && self.acknowledged);
        self.changes.iter().filter(|_| was_stopped).map(judge).collect()
    }
}

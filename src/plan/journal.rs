//! The state machine of a restart. The restart's journal is saved before each move, so any invocation can
//! make the next one.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Drift, Plan, SETTLE};
use crate::model::{
    Change, Field, Instance, InstanceWrite, Outcome, Power, Reason, StatusChecks, Trait, Value,
};

/// How long after the stop an instance may stay down before undrift gives up on the change and starts
/// it with its old values. The SDK's own waiter gives a stop ten minutes.
const MAX_DOWNTIME: Duration = Duration::from_secs(12 * 60);

/// How long after its start an instance may stay `pending` or fail its status checks. Checks that are
/// still initializing get twice as long, and a bare metal instance gets three times as long again.
const BOOT: Duration = Duration::from_secs(10 * 60);

/// The journals of all restarts in progress, by instance id.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRestarts", into = "StoredRestarts")]
pub struct Restarts {
    pub journals: BTreeMap<String, Journal>,
    /// The journals that this release cannot read, as they are stored. The other restarts are still finished.
    pub unreadable: BTreeMap<String, serde_json::Value>,
    /// The failure that has halted new restarts, until an operator runs `undrift resume --restarts`.
    pub halted: Option<String>,
    /// When an operator last resumed restarts.
    pub resumed: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct StoredRestarts {
    journals: BTreeMap<String, serde_json::Value>,
    halted: Option<String>,
    resumed: Option<Timestamp>,
}

impl From<StoredRestarts> for Restarts {
    fn from(StoredRestarts { journals, halted, resumed }: StoredRestarts) -> Self {
        let mut restarts = Self { halted, resumed, ..Self::default() };
        for (id, stored) in journals {
            match Journal::deserialize(&stored) {
                Ok(journal) => drop(restarts.journals.insert(id, journal)),
                Err(_) => drop(restarts.unreadable.insert(id, stored)),
            }
        }
        restarts
    }
}

impl From<Restarts> for StoredRestarts {
    fn from(Restarts { journals, mut unreadable, halted, resumed }: Restarts) -> Self {
        unreadable.extend(journals.into_iter().map(|(id, journal)| (id, serde_json::json!(journal))));
        Self { journals: unreadable, halted, resumed }
    }
}

/// One restart, from before the stop until the instance runs and has passed its status checks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// When undrift last called StopInstances.
    pub since: Timestamp,
    pub phase: Phase,
    /// When the latest move began.
    pub moved: Timestamp,
    /// Whether EC2 acknowledged this phase's stop or start.
    pub acknowledged: bool,
    /// Until this time, the invocation that made the latest move may still be running, so others wait.
    pub busy_until: Option<Timestamp>,
    pub changes: Vec<Change>,
    /// Whether any of the changes may have been written.
    pub changed: bool,
    /// Why the restart failed. In the phase `Stopping` it marks a second stop, made to roll back.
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
    /// Stop an instance that runs and does not pass its status checks, in order to roll it back.
    StopAgain,
    /// Record that the restart has failed, which halts the others. EC2 is not called.
    Halt,
    Close,
}

impl Restarts {
    /// Returns the restarts to assume when their table item cannot be parsed: it may list any instance.
    pub fn of_unreadable_item() -> Self {
        Self {
            unreadable: [("an unknown instance".into(), serde_json::Value::Null)].into(),
            ..Self::default()
        }
    }

    /// Holds the drifts that need a stop if restarts are halted, or if `most` restarts are already in
    /// progress.
    pub fn admit(&self, plan: &mut Plan, most: usize) {
        if let Some(id) = self.unreadable.keys().next() {
            let message = format!(
                "this release cannot read the restart of {id}: check that instance, then run `undrift doctor --clear`"
            );
            plan.hold(Drift::needs_stop, Reason::RestartsHalted, message);
        } else if let Some(why) = &self.halted {
            plan.hold(
                Drift::needs_stop,
                Reason::RestartsHalted,
                format!("restarts are halted, since {why}. Run `undrift resume --restarts`"),
            );
        } else if self.journals.len() >= most {
            plan.hold(
                Drift::needs_stop,
                Reason::Busy,
                "another instance is restarting, and MaxRestarts allows no more at once",
            );
        }
    }

    pub fn has_room(&self, most: usize) -> bool {
        self.halted.is_none() && self.unreadable.is_empty() && self.journals.len() < most
    }

    /// Creates, replaces or removes the instance's journal. Returns `false`, changing nothing, if the journal
    /// no longer equals `seen` or no new restart may begin. A journal's first failure halts all restarts.
    pub fn replace(&mut self, id: &str, seen: Option<&Journal>, new: Option<Journal>, most: usize) -> bool {
        if self.journals.get(id) != seen || (seen.is_none() && !self.has_room(most)) {
            return false;
        }
        let Some(new) = new else { return self.journals.remove(id).is_some() };
        if let Some(failure) =
            new.failure.as_ref().filter(|_| seen.is_some_and(|seen| seen.failure.is_none()))
        {
            self.halted = Some(format!("the restart of {id} failed ({failure})"));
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
        now >= self.since + MAX_DOWNTIME
    }

    fn is_boot_overdue(&self, instance: &Instance, now: Timestamp) -> bool {
        let is_initializing = instance.status_checks == Some(StatusChecks::Initializing);
        let is_bare_metal = instance.type_name().contains(".metal");
        // A launch time from before the stop is that of an earlier boot, which would make this one overdue at once.
        let began = instance.launched.max(self.since);
        now >= began + BOOT * if is_initializing { 2 } else { 1 } * if is_bare_metal { 3 } else { 1 }
    }

    /// Returns the next move. `instance` is `None` if the instance has been terminated.
    ///
    /// `wanted` is whether a fresh plan still has writes that need the stop, or `None` if that could not be
    /// read. `began` is when the reads started. It serves as the current time, because a slow read may show
    /// state that old.
    pub fn next(&self, instance: Option<&Instance>, wanted: Option<bool>, began: Timestamp) -> Move {
        if self.busy_until.is_some_and(|until| began < until) {
            return Move::Wait;
        }
        // Before this time, a read may still show the instance as it was before the latest move.
        let settled = began >= self.busy_until.unwrap_or(self.moved + SETTLE);
        let close = if settled { Move::Close } else { Move::Wait };
        let halt_or = |otherwise| if self.failure.is_none() { Move::Halt } else { otherwise };
        // A termination halts other restarts, because some automation may be terminating every instance that
        // stops.
        let Some(instance) = instance else { return if settled { halt_or(close) } else { Move::Wait } };
        let was_started = instance.launched > self.since;
        let is_second_stop = self.failure.is_some();
        match (self.phase, instance.power) {
            // The instance has run since undrift stopped it, so someone else made this stop. Leave it
            // stopped.
            (_, Power::Stopped) if was_started && instance.traits.contains(&Trait::StoppedOnRequest) => close,
            (Phase::Stopping, Power::Stopped) if is_second_stop => Move::RollBack,
            (Phase::Stopping, Power::Running) if is_second_stop && settled => match instance.status_checks {
                _ if self.acknowledged || was_started => Move::Close,
                Some(StatusChecks::Passed) => Move::Close,
                Some(_) => Move::StopAgain,
                None => Move::Wait,
            },
            (Phase::Stopping, Power::Stopped) => match wanted {
                Some(true) => Move::Change,
                None if !self.is_overdue(began) => Move::Wait,
                _ => Move::Start,
            },
            // If EC2 acknowledged the stop, someone has started the instance since. Do not stop it again.
            (Phase::Stopping, Power::Running) if settled => match wanted {
                Some(true) if !self.acknowledged => Move::Stop,
                None if !self.is_overdue(began) => Move::Wait,
                _ => Move::Close,
            },
            (Phase::Stopping, _) => Move::Wait,
            (Phase::Starting, Power::Running) if settled || was_started => match instance.status_checks {
                Some(StatusChecks::Passed) => Move::Close,
                _ if !self.is_boot_overdue(instance, began) => Move::Wait,
                // The status checks could not be read. Do not stop this instance for that, and do not restart
                // others.
                None => halt_or(Move::Wait),
                Some(_) if self.undo().is_empty() => halt_or(Move::Close),
                Some(_) => Move::StopAgain,
            },
            (_, Power::Running) if settled || was_started => Move::Close,
            // EC2 does not stop a pending instance, so it is rolled back only once it runs or falls back.
            (_, Power::Pending) if self.is_boot_overdue(instance, began) => halt_or(Move::Wait),
            (Phase::Starting, Power::Stopped) if !self.acknowledged => Move::Start,
            // EC2 can accept a start and then fall back to stopped.
            (_, Power::Stopped) if settled => Move::RollBack,
            _ => Move::Wait,
        }
    }

    /// Whether the next move depends on the instance's status checks.
    pub fn awaits_status_checks(&self, instance: &Instance) -> bool {
        let is_booting = match self.phase {
            Phase::Stopping => self.failure.is_some(),
            Phase::Starting => true,
            Phase::RollingBack => false,
        };
        is_booting && instance.power == Power::Running
    }

    /// Records why the restart failed, judging by the instance's state. An earlier failure is not
    /// overwritten.
    pub fn fail(&mut self, instance: Option<&Instance>) {
        let why = match instance.map(|it| (it.power, it.status_checks, &it.state_reason)) {
            None => "it was terminated".into(),
            Some((Power::Stopped, _, Some(reason))) => format!("it went back to stopped: {reason}"),
            Some((Power::Stopped, _, None)) => "it went back to stopped".into(),
            Some((Power::Running, Some(StatusChecks::Impaired), _)) => "it failed its status checks".into(),
            Some((Power::Running, Some(_), _)) => "it did not pass its status checks in time".into(),
            Some((Power::Running, None, _)) => "its status checks could not be read".into(),
            Some(_) => "it stayed pending".into(),
        };
        self.failure.get_or_insert(why);
    }

    /// Returns the changes to report as failed while the restart is still open, if it has failed or is stuck.
    pub fn trouble(&self, instance: &Instance, now: Timestamp) -> Vec<Change> {
        let (reason, message) = match &self.failure {
            Some(failure) => (
                Reason::RestartsHalted,
                format!(
                    "the restart failed ({failure}). undrift keeps trying to get the instance running, \
                     with its old values where it can, and other restarts are halted"
                ),
            ),
            None if instance.power == Power::Stopping && self.is_overdue(now) => (
                Reason::NotConverging,
                "the instance is stuck stopping. undrift never forces a stop, and starts it once it has stopped"
                    .into(),
            ),
            None => return Vec::new(),
        };
        self.changes.iter().map(|change| failed(change, reason, message.clone())).collect()
    }

    /// Records the drifts that are about to be written, or have been. A field keeps the old value that was
    /// recorded first, because an earlier attempt may already have changed the live value.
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

    /// Returns the writes that restore the old values, ordered so that the instance can start after each.
    /// User data is never stored, so it cannot be restored.
    pub fn undo(&self) -> Vec<InstanceWrite> {
        let old = |change: &Change| {
            let field = Field::of_path(&change.path)
                .filter(|field| field.row().needs_stop && *field != Field::UserData)?;
            Some((field, old_value(change)?))
        };
        let written = self.changes.iter().filter(|change| self.changed && change.outcome != Outcome::Failed);
        let mut values = Vec::from_iter(written.filter_map(old));
        // Every type can start with EBS optimisation off. So turn it off before changing the type, and on
        // only afterwards.
        values.sort_by_key(|(field, value)| (*value != Value::Bool(false), *field));
        values.into_iter().map(|(field, value)| InstanceWrite::Set(field, Some(value))).collect()
    }

    /// Returns the outcome of each of the restart's changes, given the current instance and a fresh plan for
    /// it.
    pub fn outcome(&self, plan: &Plan, instance: Option<&Instance>) -> Vec<Change> {
        let Some(instance) = instance else {
            let message = "the instance was terminated during its restart, so other restarts are halted";
            return self
                .changes
                .iter()
                .map(|it| failed(it, Reason::RestartsHalted, message.into()))
                .collect();
        };
        // Fields that need their own call, such as user data, are not judged. That call may lag even though
        // DescribeInstances already shows the instance running.
        let remains = |change: &Change| {
            plan.drifts.iter().any(|drift| {
                let seen = drift.change();
                seen.path == change.path
                    && seen.desired == change.desired
                    && !drift.path.field.row().read_apart
            })
        };
        let is_back = |change: &Change| {
            let field = Field::of_path(&change.path).filter(|field| *field != Field::UserData);
            field.is_some_and(|field| instance.state.get(&field.into()) == old_value(change).as_ref())
        };
        // An instance that passed its status checks late works with its new values, so that is no failure.
        let failure = self.failure.as_ref().filter(|_| instance.status_checks != Some(StatusChecks::Passed));
        let judge = |change: &Change| {
            let message = match failure {
                _ if change.outcome == Outcome::Failed => return change.clone(),
                Some(failure) if !self.changed => {
                    format!("the restart failed, and nothing was changed: {failure}")
                }
                Some(failure) if is_back(change) => {
                    format!("the instance would not start, so the old value was put back: {failure}")
                }
                // The instance runs with the new user data, and another change reports the failure.
                Some(_) if change.path == Field::UserData.name() && self.changes.iter().any(is_back) => {
                    return corrected(change);
                }
                Some(failure) => {
                    format!("the restart failed, and the instance keeps the new value: {failure}")
                }
                None if !self.changed => {
                    "someone else started the instance before it could be changed".into()
                }
                None if remains(change) => "the instance was restarted, and still has the old value".into(),
                None => return corrected(change),
            };
            failed(change, Reason::RestartTried, message)
        };
        let was_stopped =
            self.changed || failure.is_some() || (self.phase == Phase::Stopping && self.acknowledged);
        self.changes.iter().filter(|_| was_stopped).map(judge).collect()
    }
}

fn old_value(change: &Change) -> Option<Value> {
    change.live.as_bool().map(Value::Bool).or_else(|| change.live.as_str().map(Value::text))
}

fn corrected(change: &Change) -> Change {
    Change { outcome: Outcome::Corrected, reason: None, message: None, ..change.clone() }
}

fn failed(change: &Change, reason: Reason, message: String) -> Change {
    Change { outcome: Outcome::Failed, reason: Some(reason), message: Some(message), ..change.clone() }
}

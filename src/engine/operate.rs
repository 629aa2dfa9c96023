//! What an operator does to the ledger. All of it needs the stack's table.

use jiff::Timestamp;
use serde_json::json;

use super::batch::attempt_all;
use super::campaign::CHANGE;
use super::job::{Ask, Job, Shard, Survey};
use super::ledger::{
    HISTORY, LAST, LINE, Past, Pulse, Sweeps, WAITS, pauses_key, pulse_key, restarts_key, sortable,
    sweeps_key,
};
use super::post::Letter;
use super::run::Run;
use super::{Engine, Options};
use crate::aws::{Api, Failure, Fault, Key, Rows, Stored, Unreadable};
use crate::model::Target;
use crate::plan::{Pause, Pauses, Restarts};

/// The ledger's items that tell of the whole stack.
#[derive(Debug, Clone)]
pub struct Vitals {
    pub pauses: Pauses,
    pub restarts: Restarts,
    pub sweeps: Sweeps,
    pub pulse: Pulse,
}

/// What `resume` found to end.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resumed {
    pub pauses: Vec<Target>,
    pub was_halted: bool,
}

fn pauses_in(rows: &Rows) -> Stored<Pauses> {
    rows.get_or(&pauses_key(), |unreadable| Pauses::of_unreadable_item(&unreadable.cause))
}

impl Engine {
    /// An unreadable record of sweeps or events counts as empty here. [`Self::unreadable_items`] names it.
    pub async fn vitals(&self) -> Result<Vitals, Failure> {
        let rows = self.aws.read(vec![pauses_key(), restarts_key(), sweeps_key(), pulse_key()]).await?;
        let mut pauses = pauses_in(&rows).data;
        pauses.drop_ended(self.aws.now());
        Ok(Vitals {
            pauses,
            restarts: rows.get(&restarts_key())?.data,
            sweeps: rows.get(&sweeps_key()).unwrap_or_default().data,
            pulse: rows.get(&pulse_key()).unwrap_or_default().data,
        })
    }

    /// Returns the pauses in force. It reads no other item, so that none can stand in the way of a pause.
    pub async fn pauses(&self) -> Result<Pauses, Failure> {
        let mut pauses = pauses_in(&self.aws.read(vec![pauses_key()]).await?).data;
        pauses.drop_ended(self.aws.now());
        Ok(pauses)
    }

    /// [`Target::Sweep`] pauses everything.
    pub async fn pause(&self, target: &Target, until: Timestamp, reason: &str) -> Result<(), Failure> {
        let pause = Pause {
            until,
            reason: reason.into(),
            by: self.operator.clone().unwrap_or_else(|| "an operator".into()),
        };
        if self.change_pauses(|pauses| pauses.add(target, pause.clone())).await? {
            return Ok(());
        }
        let message = "the table has no room for another pause: end some, or use `undrift pause --all`";
        Err(Failure::new(Api::PutItem, Fault::Refused, message))
    }

    /// Ends the target's pause, and has what was held looked at. [`Target::Sweep`] ends every
    /// pause, and lets restarts go on and be tried again.
    pub async fn resume(&self, target: &Target) -> Result<Resumed, Failure> {
        let pauses = self.change_pauses(|pauses| pauses.take(target).known.into_keys().collect()).await?;
        let mut resumed = Resumed { pauses, was_halted: false };
        if *target == Target::Sweep {
            resumed.was_halted = self.resume_restarts().await?;
        }
        self.look_soon(target).await?;
        Ok(resumed)
    }

    /// Lets restarts go on after one failed, and says whether they were halted. Pauses stay.
    pub async fn resume_restarts(&self) -> Result<bool, Failure> {
        let mut restarts = self.aws.read_one::<Restarts>(&restarts_key()).await?;
        let resume = |restarts: &mut Restarts| {
            restarts.resumed = Some(self.aws.now());
            restarts.halted.take().is_some()
        };
        self.aws.update(&restarts_key(), &mut restarts, resume).await
    }

    /// Has the function check `target`, if there is a queue. It does not wait for a sweep that is running.
    pub async fn look_soon(&self, target: &Target) -> Result<(), Failure> {
        let options = Options::default();
        let run = Run::for_operator(self, &options);
        let ask = Ask::new(target.clone());
        let job = match target {
            Target::Sweep => Job::Shard(Box::new(Shard {
                campaign: format!("{CHANGE}{}", self.aws.nonce()),
                survey: Some(Survey::of(ask)),
                ..Shard::default()
            })),
            _ => Job::Check { asks: vec![ask] },
        };
        let letter = Letter { due: self.aws.now(), urgent: *target != Target::Sweep, job };
        run.send(Vec::from_iter(run.can_queue().then_some(letter))).await
    }

    async fn change_pauses<R>(&self, change: impl Fn(&mut Pauses) -> R) -> Result<R, Failure> {
        let mut pauses = pauses_in(&self.aws.read(vec![pauses_key()]).await?);
        let change = |pauses: &mut Pauses| {
            pauses.drop_ended(self.aws.now());
            change(pauses)
        };
        self.aws.update(&pauses_key(), &mut pauses, change).await
    }

    /// Returns the waits, the places in line and the records of sweeps and events that this release
    /// cannot read.
    pub async fn unreadable_items(&self) -> Result<Vec<Unreadable>, Failure> {
        let rows = self.aws.read(vec![sweeps_key(), pulse_key()]).await?;
        let lone = [rows.unreadable::<Sweeps>(&sweeps_key()), rows.unreadable::<Pulse>(&pulse_key())];
        let waits = self.aws.unreadable_in::<Letter>(WAITS).await?;
        let line = self.aws.unreadable_in::<Ask>(LINE).await?;
        Ok(lone.into_iter().flatten().chain(waits).chain(line).collect())
    }

    /// Reads the whole history, and returns the items that this release cannot read.
    pub async fn unreadable_history(&self) -> Result<Vec<Unreadable>, Failure> {
        self.aws.unreadable_in::<Past>(HISTORY).await
    }

    /// Deletes these items, and ends those unreadable pauses that are still as in `pauses`.
    pub async fn clear(&self, items: &[Key], pauses: &Pauses) -> Result<(), Failure> {
        attempt_all(items.iter().map(|key| self.aws.remove(key))).await?;
        let is_meant = |key: &String, stored: &_| pauses.unreadable.get(key) == Some(stored);
        self.change_pauses(|all| all.unreadable.retain(|key, stored| !is_meant(key, stored))).await
    }

    /// What happened from `since` on that `is_wanted` picks, oldest first. An item that cannot be
    /// read is left out, with a warning in the log.
    pub async fn history(
        &self,
        since: Timestamp,
        is_wanted: impl Fn(&Past) -> bool,
    ) -> Result<Vec<Past>, Failure> {
        let (from, mut after, mut history) = (sortable(since), None, Vec::new());
        loop {
            let page = self.aws.list_each::<Past>(HISTORY, [&from, LAST], 1000, after).await?;
            for item in page.items {
                match item {
                    Ok((_, past)) => history.extend(Some(past).filter(&is_wanted)),
                    Err(unreadable) => {
                        let message =
                            "a finding is left out (upgrade the CLI, or run `undrift doctor --clear`)";
                        self.say("WARN", message, json!({"error": unreadable.to_string()}));
                    }
                }
            }
            after = page.next;
            if after.is_none() {
                return Ok(history);
            }
        }
    }
}

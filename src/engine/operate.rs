//! What an operator does to the ledger. All of it needs the stack's table.

use jiff::Timestamp;

use super::campaign::CHANGE;
use super::job::{Ask, Job, Shard, Survey};
use super::ledger::{
    HISTORY, LAST, Past, Pulse, Sweeps, pauses_key, pulse_key, restarts_key, sortable, sweeps_key,
};
use super::post::Letter;
use super::run::Run;
use super::{Engine, Options};
use crate::aws::Failure;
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

impl Engine {
    pub async fn vitals(&self) -> Result<Vitals, Failure> {
        let rows = self.aws.read(vec![pauses_key(), restarts_key(), sweeps_key(), pulse_key()]).await?;
        let mut pauses = rows.get::<Pauses>(&pauses_key())?.data;
        pauses.0.retain(|_, pause| self.aws.now() < pause.until);
        Ok(Vitals {
            pauses,
            restarts: rows.get(&restarts_key())?.data,
            sweeps: rows.get(&sweeps_key())?.data,
            pulse: rows.get(&pulse_key())?.data,
        })
    }

    /// [`Target::Sweep`] pauses everything.
    pub async fn pause(&self, target: &Target, until: Timestamp, reason: &str) -> Result<(), Failure> {
        let pause = Pause {
            until,
            reason: reason.into(),
            by: self.operator.clone().unwrap_or_else(|| "an operator".into()),
        };
        self.change_pauses(|pauses| drop(pauses.0.insert(target.clone(), pause.clone()))).await
    }

    /// Ends the target's pause, and has what was held looked at. [`Target::Sweep`] ends every
    /// pause, and lets restarts go on and be tried again.
    pub async fn resume(&self, target: &Target) -> Result<Resumed, Failure> {
        let is_meant = |paused: &Target, _: &mut Pause| *target == Target::Sweep || paused == target;
        let pauses = self
            .change_pauses(|pauses| pauses.0.extract_if(.., is_meant).map(|(paused, _)| paused).collect())
            .await?;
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
        let mut pauses = self.aws.read_one(&pauses_key()).await?;
        let change = |pauses: &mut Pauses| {
            pauses.0.retain(|_, pause| self.aws.now() < pause.until);
            change(pauses)
        };
        self.aws.update(&pauses_key(), &mut pauses, change).await
    }

    /// What happened from `since` on that `is_wanted` picks, oldest first.
    pub async fn history(
        &self,
        since: Timestamp,
        is_wanted: impl Fn(&Past) -> bool,
    ) -> Result<Vec<Past>, Failure> {
        let (from, mut after, mut history) = (sortable(since), None, Vec::new());
        loop {
            let page = self.aws.list::<Past>(HISTORY, [&from, LAST], 1000, after).await?;
            history.extend(page.items.into_iter().map(|(_, past)| past).filter(&is_wanted));
            after = page.next;
            if after.is_none() {
                return Ok(history);
            }
        }
    }
}

//! Keeps all invocations together to a share of what each API allows in any minute.
//!
//! One table item holds, for each rate bucket, the time up to which its share is spoken for. A
//! sweep reserves a block of calls, makes them when the block begins, and rests until it ends. The
//! rest of the minute's allowance is for events, which make their first few calls on credit and do
//! not wait for a block to begin.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Api, Aws, Failure, Fault, Hub, Item, Key, Stored};
use crate::model::Settings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Someone's change is waiting to be undone.
    Urgent,
    /// A sweep, which waits until all that was reserved before it has had its time.
    Patient,
    /// The CLI, which keeps to the share by itself and needs no right to write the table.
    Alone,
}

/// The event queue's `MaximumConcurrency`: so many invocations can be using their credit at once.
pub const POLLERS: f64 = 5.0;

/// A reserved call that is this late is given up, or an idle spell would end in a burst.
const LAPSE: Duration = Duration::from_millis(500);

/// How long the table is left alone after it failed to answer.
const OUTAGE: Duration = Duration::from_secs(30);

pub(super) struct Pacer {
    accounts: BTreeMap<&'static str, Account>,
    shared: Mutex<Stored<Budget>>,
    /// Used when pacing alone, and while the table is unreachable.
    local: RefCell<Budget>,
    outage_ends: Cell<Timestamp>,
}

struct Account {
    /// The time between calls at undrift's steady rate.
    spacing: Duration,
    /// The calls that an invocation for events may make without asking the table.
    credit: u32,
    /// How far a call may run ahead of the time that was reserved for it.
    lead: Duration,
    /// The same for the CLI: the share of AWS's bucket.
    depth: Duration,
    /// Calls made and not yet paid for.
    owed: Cell<u32>,
    /// Set once the credit has run out, until the invocation settles.
    overdrawn: Cell<bool>,
    /// Each call that waits to be admitted holds a clone.
    waiters: Rc<()>,
    block: Mutex<Block>,
}

/// The calls that were reserved last.
#[derive(Default)]
struct Block {
    begins: Timestamp,
    ends: Timestamp,
    /// The times of those not yet made.
    slots: VecDeque<Timestamp>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Budget(BTreeMap<String, Timestamp>);

impl Item for Budget {
    const KEPT_DAYS: u32 = 1;
}

impl Budget {
    /// How much of a bucket's time to come is spoken for.
    fn backlog(&self, bucket: &str, now: Timestamp) -> Duration {
        self.0
            .get(bucket)
            .and_then(|&free_from| now.duration_until(free_from).try_into().ok())
            .unwrap_or_default()
    }

    /// Speaks for `length` more of a bucket's time, and says when that begins.
    fn take(&mut self, bucket: &str, length: Duration, now: Timestamp) -> Timestamp {
        let free_from = self.0.entry(bucket.into()).or_insert(now);
        let start = now.max(*free_from);
        *free_from = start + length;
        start
    }
}

/// A call's bucket, with AWS's size for it and refill a second.
fn bucket(api: Api, eks_rate: u32) -> Option<(&'static str, u32, u32)> {
    let (size, refill) = match (api.service(), api) {
        ("eks", _) => return Some(("eks", eks_rate, eks_rate)),
        (_, Api::GetParameters | Api::GetParametersByPath) => return Some(("ssm", 40, 40)),
        (_, Api::CreateTags | Api::DeleteTags) => (100, 10),
        (_, Api::StartInstances) => (5, 2),
        ("ec2", _) if api.name().starts_with("Describe") => (100, 20),
        ("ec2", _) => (50, 5),
        _ => return None,
    };
    Some((api.name(), size, refill))
}

impl Pacer {
    pub fn new(settings: &Settings) -> Self {
        let share = f64::from(settings.api_share) / 100.0;
        let buckets = Api::ALL.iter().filter_map(|&api| bucket(api, settings.eks_rate));
        let accounts =
            buckets.map(|(name, size, refill)| (name, Account::new(size.into(), refill.into(), share)));
        Self {
            accounts: accounts.collect(),
            shared: Mutex::default(),
            local: RefCell::default(),
            outage_ends: Cell::new(Timestamp::MIN),
        }
    }

    fn account(&self, api: Api) -> Option<(&'static str, &Account)> {
        let (name, ..) = bucket(api, 0)?;
        Some((name, &self.accounts[name]))
    }

    /// AWS's bucket is empty, so others are using it: all invocations give up a second of the share.
    pub fn back_off(&self, api: Api) {
        if let Some((_, account)) = self.account(api) {
            account.owed.set(account.owed.get() + account.calls_a_second());
        }
    }
}

impl Account {
    /// Divides a minute's allowance of a bucket of this size and refill.
    fn new(size: f64, refill: f64, share: f64) -> Self {
        let allowance = share * (size + 60.0 * refill);
        // SSM's and EKS's buckets hold only a second of calls, and a share of that is too few for events.
        let burst = (allowance / 10.0).clamp(share * size, size);
        let spacing = Duration::from_secs(60).div_f64(allowance - burst);
        // By default that is four reads: one instance with every attribute declared.
        let credit = (burst / 8.0).floor();
        // A minute can have a call at each of its ends, and those that were reserved for just before it.
        let lead = spacing.mul_f64((burst - credit * POLLERS - 1.0).max(0.0)).saturating_sub(LAPSE);
        Self {
            spacing,
            credit: credit as u32,
            lead,
            depth: spacing.mul_f64((share * size - 1.0).max(0.0)),
            owed: Cell::new(0),
            overdrawn: Cell::new(false),
            waiters: Rc::default(),
            block: Mutex::default(),
        }
    }

    fn calls_a_second(&self) -> u32 {
        (Duration::from_secs(1).div_duration_f64(self.spacing).round() as u32).max(1)
    }

    fn block_size(&self, pace: Pace, backlog: Duration) -> u32 {
        match pace {
            // What an event reserves and does not use is lost to the sweep.
            Pace::Urgent => self.credit.max(1),
            // Each block is a write to the table. It grows only while the backlog is within the lead,
            // and only where events have credit, so that no event's first call waits for it.
            Pace::Patient => {
                let room = self.lead.saturating_sub(backlog).div_duration_f64(self.spacing) as u32;
                let waiting = Rc::strong_count(&self.waiters) as u32 - 1;
                self.calls_a_second().max(if self.credit > 0 { waiting.min(room) } else { 0 })
            }
            Pace::Alone => 1,
        }
    }
}

impl Aws {
    /// How many calls of `api` the share allows in `time`, over all invocations.
    pub fn calls_in(&self, api: Api, time: Duration) -> usize {
        let account = self.shared.pacer.account(api);
        account.map_or(usize::MAX, |(_, account)| time.div_duration_f64(account.spacing) as usize)
    }

    /// Returns when `api` may be called.
    pub(super) async fn admit(&self, api: Api) -> Result<(), Failure> {
        let Some((name, account)) = self.shared.pacer.account(api) else { return Ok(()) };
        if self.pace == Pace::Urgent && !account.overdrawn.get() && account.owed.get() < account.credit {
            account.owed.set(account.owed.get() + 1);
            return Ok(());
        }
        account.overdrawn.set(true);

        let _waiting = account.waiters.clone();
        // Held through the wait, so that a shard never has more than one block ahead of an event.
        let mut block = account.block.lock().await;
        let now = self.now();
        block.slots.retain(|&slot| slot > now - LAPSE);
        let rested = if self.pace == Pace::Patient { block.ends.max(now) } else { now };
        if block.slots.is_empty() && rested < self.deadline {
            self.sleep_until(rested).await;
            // Boxed because paying is itself a call.
            *block = Box::pin(self.reserve(name, account)).await;
        }
        let begins = block.begins;
        let due = |slot: Timestamp| match self.pace {
            Pace::Urgent => slot - account.lead,
            Pace::Patient => begins.max(slot - account.lead),
            Pace::Alone => slot - account.depth,
        };
        let slot = block.slots.pop_front_if(|slot| due(*slot) < self.deadline);
        self.sleep_until(due(slot.ok_or_else(|| Failure::out_of_time(api))?)).await;
        Ok(())
    }

    /// Pays what is owed to the bucket, and takes a block after it.
    async fn reserve(&self, bucket: &str, account: &Account) -> Block {
        let (spacing, debt) = (account.spacing, account.spacing * account.owed.take());
        self.pay(|budget, now| {
            let size = account.block_size(self.pace, budget.backlog(bucket, now) + debt);
            let begins = budget.take(bucket, debt + spacing * size, now) + debt;
            let slots = (0..size).map(|call| begins + spacing * call).collect();
            Block { begins, ends: begins + spacing * size, slots }
        })
        .await
    }

    /// Pays for the calls made on credit, then waits out any excess. The wait holds one of the
    /// queue's few pollers, which is what slows a storm of events to the share.
    pub async fn settle(&self) {
        let accounts = &self.shared.pacer.accounts;
        accounts.values().for_each(|account| account.overdrawn.set(false));
        let in_debt = accounts.iter().filter(|(_, account)| account.owed.get() > 0);
        let debts = Vec::from_iter(in_debt.map(|(bucket, account)| (bucket, account, account.owed.take())));
        let repay = |budget: &mut Budget, now| {
            let last_calls = debts.iter().map(|&(bucket, Account { spacing, lead, .. }, owed)| {
                budget.take(bucket, *spacing * owed, now) + *spacing * (owed - 1) - *lead
            });
            last_calls.max()
        };
        if let Some(last) = self.pay(repay).await {
            self.sleep_until(last.min(self.deadline)).await;
        }
    }

    /// Has `take` draw on the budget, which it may have to do more than once.
    async fn pay<R>(&self, take: impl Fn(&mut Budget, Timestamp) -> R) -> R {
        let pacer = &self.shared.pacer;
        let take = |budget: &mut Budget| take(budget, self.now());
        if self.pace != Pace::Alone && self.now() >= pacer.outage_ends.get() {
            let mut budget = pacer.shared.lock().await;
            match Hub(self.clone()).update(&Key::lone("budget"), &mut budget, take).await {
                Ok(taken) => return taken,
                // The table is not at fault, and the next invocation must not do without it.
                Err(failure) if failure.fault == Fault::OutOfTime || self.time_left().is_zero() => {}
                Err(_) => pacer.outage_ends.set(self.now() + OUTAGE),
            }
        }
        take(&mut pacer.local.borrow_mut())
    }

    async fn sleep_until(&self, time: Timestamp) {
        if let Ok(wait) = Duration::try_from(self.now().duration_until(time))
            && !wait.is_zero()
        {
            tokio::time::sleep(wait).await;
        }
    }
}

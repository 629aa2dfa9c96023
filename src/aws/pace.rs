//! Keeps all invocations together to a share of each API's rate.
//!
//! One table item holds, for each rate bucket, the time up to which its share is spoken for. A
//! sweep reserves a second of calls at a time. An event makes its first few calls on credit and
//! pays afterwards, so it never waits for a sweep.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Api, Aws, Failure, Item, Key, Stored};
use crate::model::Settings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Someone's change is waiting to be undone.
    Urgent,
    /// A sweep: evenly spaced, leaving the bucket's burst to events.
    Patient,
    /// The CLI, which keeps to the share by itself and needs no right to write the table.
    Alone,
}

/// Enough for one instance with every attribute declared, or one entry with a few policies.
const CREDIT: u32 = 8;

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
    /// The time between calls at undrift's share of the rate.
    spacing: Duration,
    /// How long AWS's bucket takes to fill, which is how far ahead of the rate a burst may run.
    depth: Duration,
    /// Calls made and not yet paid for.
    owed: Cell<u32>,
    /// Set once the credit has run out, until the invocation settles.
    overdrawn: Cell<bool>,
    /// The times of the calls that are reserved and not yet made.
    slots: Mutex<VecDeque<Timestamp>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Budget(BTreeMap<String, Timestamp>);

impl Item for Budget {
    const KEPT_DAYS: u32 = 1;
}

impl Budget {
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
        let buckets = Api::ALL.iter().filter_map(|&api| bucket(api, settings.eks_rate));
        let accounts = buckets.map(|(name, size, refill)| {
            let account = Account {
                spacing: Duration::from_secs(100) / (refill * settings.api_share),
                depth: Duration::from_secs(size.into()) / refill,
                owed: Cell::new(0),
                overdrawn: Cell::new(false),
                slots: Mutex::default(),
            };
            (name, account)
        });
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

    /// AWS's bucket is empty, so others are using it: every invocation gives up a second of its share.
    pub fn back_off(&self, api: Api) {
        if let Some((_, account)) = self.account(api) {
            account.owed.set(account.owed.get() + account.calls_a_second());
        }
    }
}

impl Account {
    fn calls_a_second(&self) -> u32 {
        Duration::from_secs(1).div_duration_f64(self.spacing).ceil() as u32
    }
}

impl Aws {
    /// Returns when `api` may be called.
    pub(super) async fn admit(&self, api: Api) -> Result<(), Failure> {
        let Some((name, account)) = self.shared.pacer.account(api) else { return Ok(()) };
        if self.pace == Pace::Urgent && !account.overdrawn.get() && account.owed.get() < CREDIT {
            account.owed.set(account.owed.get() + 1);
            return Ok(());
        }
        account.overdrawn.set(true);
        let lead = match self.pace {
            Pace::Urgent => account.depth / 2,
            Pace::Patient => Duration::ZERO,
            Pace::Alone => account.depth,
        };

        let mut slots = account.slots.lock().await;
        // Old slots lapse, or an idle spell would end in a burst.
        let lapsed = self.now() - Duration::from_millis(500);
        slots.retain(|&slot| slot > lapsed);
        if slots.is_empty() {
            let (owed, block) = (account.owed.take(), account.calls_a_second());
            // Boxed because paying is itself a call.
            let start = Box::pin(self.pay(&[(name, account.spacing * (owed + block))])).await;
            slots.extend((owed..owed + block).map(|call| start + account.spacing * call));
        }
        let due = slots.pop_front().expect("a block has at least one slot") - lead;
        drop(slots);
        if due >= self.deadline {
            return Err(Failure::out_of_time(api));
        }
        self.sleep_until(due).await;
        Ok(())
    }

    /// Pays for the calls made on credit, then waits out any excess. The wait holds one of the
    /// queue's few pollers, which is what slows a storm of events to the share.
    pub async fn settle(&self) {
        let accounts = &self.shared.pacer.accounts;
        accounts.values().for_each(|account| account.overdrawn.set(false));
        if accounts.values().all(|account| account.owed.get() <= CREDIT / 2) {
            return;
        }
        let in_debt = || accounts.iter().filter(|(_, account)| account.owed.get() > 0);
        let debts =
            Vec::from_iter(in_debt().map(|(name, account)| (*name, account.spacing * account.owed.take())));
        let free_from = self.pay(&debts).await;
        self.sleep_until((free_from - Duration::from_secs(1)).min(self.deadline)).await;
    }

    /// Takes each length from its bucket, and says when the last of them begins.
    async fn pay(&self, lengths: &[(&str, Duration)]) -> Timestamp {
        let pacer = &self.shared.pacer;
        let take = |budget: &mut Budget| {
            let now = self.now();
            lengths.iter().map(|&(name, length)| budget.take(name, length, now)).fold(now, Timestamp::max)
        };
        if self.pace != Pace::Alone && self.now() >= pacer.outage_ends.get() {
            let mut budget = pacer.shared.lock().await;
            match self.update(&Key::lone("budget"), &mut budget, take).await {
                Ok(start) => return start,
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

//! Limits undrift's calls, over all invocations, to a share of what each API allows in any minute.
//!
//! One item in the table holds the [`Budget`], and an invocation reserves its calls there just before it makes
//! them. While the account is calm, an invocation for events makes its first few calls on credit, which means
//! that it reserves them afterwards.
//!
//! An invocation that can hand work on does not wait long for the share. Its calls are refused with
//! [`Fault::OutOfTime`], and [`Aws::book_refused`] says when to try again. Each call to EC2 serves its own
//! instances, so any of them may be refused. Calls to EKS and SSM are of no use in part, so they are refused
//! only before a check or a shard begins. Once it has begun, they wait.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use strum::EnumCount;
use tokio::sync::Mutex;

use super::budget::{Budget, LAPSE, Pace, Share, bucket};
use super::{Api, Aws, Failure, Fault, Hub, Key, Stored};
use crate::model::Settings;

/// How long pacing stays in memory after a call to the table fails.
const OUTAGE: Duration = Duration::from_secs(30);

/// How long a member's work waits for the share that all accounts draw on.
const MEMBERS_PATIENCE: Duration = Duration::from_millis(400);

/// A change of the budget that loses to other invocations this often counts as such a failure.
const MOST_CONFLICTS: u32 = 60;

/// One process's pacing of one account's calls.
pub(super) struct Pacer {
    meters: BTreeMap<&'static str, Meter>,
    stored: Mutex<Stored<Budget>>,
    /// The budget as last seen. It stands in for the stored one in the CLI, and while the table is down.
    known: RefCell<Budget>,
    outage_ends: Cell<Timestamp>,
}

/// What this process has reserved and used of one bucket.
struct Meter {
    share: Share,
    /// The calls to add to the budget at its next write.
    owed: Cell<u32>,
    /// The calls made on credit since [`Aws::settle`].
    credit_used: Cell<u32>,
    block: Cell<Block>,
    /// Counts the calls that are waiting to be admitted. Each holds a clone.
    waiters: Rc<()>,
    /// The calls of each pace wait in a line of their own.
    lines: [Mutex<()>; Pace::COUNT],
}

/// Calls that are reserved and not made yet.
#[derive(Clone, Copy, Default)]
struct Block {
    calls: u32,
    lapses: Timestamp,
    /// What [`Budget::take`] returned for them.
    drained: Timestamp,
}

/// How the calls of one batch of checks are paced. All of that batch's clients share it.
pub(super) struct Pacing {
    pace: Pace,
    /// The member account that the checks are in.
    member: Option<Rc<str>>,
    /// When the batch stops waiting for the share. `None` if it cannot hand work on.
    patience_ends: Option<Timestamp>,
    /// The services that have a [`Hurry`].
    hurried: RefCell<Vec<&'static str>>,
    /// How many calls of each API have been refused and not yet booked.
    refused: RefCell<BTreeMap<Api, u32>>,
    has_waited: Cell<bool>,
}

/// See [`Aws::hurry`].
pub struct Hurry(Rc<Pacing>, &'static str);

impl Drop for Hurry {
    fn drop(&mut self) {
        let mut hurried = self.0.hurried.borrow_mut();
        if let Some(at) = hurried.iter().position(|service| *service == self.1) {
            hurried.swap_remove(at);
        }
    }
}

impl Pacing {
    pub fn new(pace: Pace, member: Option<&str>, patience_ends: Option<Timestamp>) -> Rc<Self> {
        let (hurried, refused, has_waited) = Default::default();
        Rc::new(Self { pace, member: member.map(Into::into), patience_ends, hurried, refused, has_waited })
    }

    /// Returns the share as this work's timetables see it. All accounts read documents with one share, and there
    /// each member's events wait in a line of their own.
    fn share_of(&self, meter: &Meter) -> Share {
        let is_common = meter.share.bucket == "ssm" && self.pace >= Pace::Recheck;
        let mut share = meter.share.clone();
        share.member = self.member.clone().filter(|_| is_common);
        share
    }

    pub fn is_hurried(&self, api: Api) -> bool {
        let covers = |service: &&str| *service == api.service() || api.service() == "ssm";
        self.pace != Pace::Alone && self.hurried.borrow().iter().any(covers)
    }

    fn refuse(&self, api: Api, calls: u32) {
        if calls > 0 {
            *self.refused.borrow_mut().entry(api).or_default() += calls;
        }
    }
}

impl Pacer {
    pub fn new(settings: &Settings) -> Self {
        let meter = |share: Share| {
            let (owed, credit_used, block, waiters, lines) = Default::default();
            (share.bucket, Meter { share, owed, credit_used, block, waiters, lines })
        };
        Self {
            meters: Api::ALL.iter().filter_map(|&api| Share::of(api, settings)).map(meter).collect(),
            stored: Mutex::default(),
            known: RefCell::default(),
            outage_ends: Cell::new(Timestamp::MIN),
        }
    }

    fn meter(&self, api: Api) -> Option<&Meter> {
        Some(&self.meters[bucket(api, 0)?.0])
    }

    /// Makes all invocations give up one second of the share. Call it after throttling, which shows that
    /// other callers have emptied AWS's bucket.
    pub fn back_off(&self, api: Api) {
        if let Some(meter) = self.meter(api) {
            meter.owed.update(|owed| owed + meter.share.calls_a_second());
            // The calls that are reserved would meet the same empty bucket.
            meter.block.update(|block| Block { lapses: Timestamp::MIN, ..block });
        }
    }
}

impl Meter {
    fn reserved(&self, now: Timestamp) -> u32 {
        let block = self.block.get();
        if now <= block.lapses { block.calls } else { 0 }
    }

    /// Uses one reserved call, if there is any.
    fn spend(&self, now: Timestamp) -> bool {
        let has_any = self.reserved(now) > 0;
        self.block.update(|block| Block { calls: block.calls - u32::from(has_any), ..block });
        has_any
    }
}

impl Aws {
    /// Returns a client whose calls, and whose place in the timetables, have another pace.
    pub fn paced(&self, pace: Pace) -> Self {
        Self { pacing: Pacing::new(pace, self.pacing.member.as_deref(), None), ..self.clone() }
    }

    pub fn pace(&self) -> Pace {
        self.pacing.pace
    }

    /// Returns whether work that the share has no room for is refused, for another invocation to do.
    pub fn may_hand_on(&self) -> bool {
        self.pacing.patience_ends.is_some()
    }

    /// Returns whether this work has had to wait for the share, and should wait no longer.
    pub fn is_out_of_patience(&self) -> bool {
        self.pacing.has_waited.get() && self.pacing.patience_ends.is_some_and(|end| end < self.now())
    }

    /// Until the result is dropped, calls to `api`'s service and to SSM go before all others, and none is
    /// refused. It is for work that others wait for, such as what is done under a cluster's lease.
    pub fn hurry(&self, api: Api) -> Hurry {
        self.pacing.hurried.borrow_mut().push(api.service());
        Hurry(self.pacing.clone(), api.service())
    }

    /// Returns how many calls of `api` the share allows in `time`, over all invocations.
    pub fn calls_in(&self, api: Api, time: Duration) -> usize {
        let meter = self.shared.pacer.meter(api);
        meter.map_or(usize::MAX, |meter| time.div_duration_f64(meter.share.spacing) as usize)
    }

    /// Returns how many calls of `api` one shard of a scan can make without waiting.
    pub fn shard_calls(&self, api: Api) -> usize {
        self.shared.pacer.meter(api).map_or(usize::MAX, |meter| meter.share.shard_calls() as usize)
    }

    /// Waits until `api` may be called. Fails if that would be after the deadline, or if the call is refused.
    pub(super) async fn admit(&self, api: Api) -> Result<(), Failure> {
        let Some(meter) = self.shared.pacer.meter(api) else { return Ok(()) };
        if meter.spend(self.now()) {
            return Ok(());
        } else if self.credit(meter) > 0 {
            meter.credit_used.update(|used| used + 1);
            meter.owed.update(|owed| owed + 1);
            return Ok(());
        }
        let is_hurried = self.pacing.is_hurried(api);
        let pace = if is_hurried { Pace::Admin } else { self.pace() };
        let patience_ends = self.pacing.patience_ends.filter(|_| meter.share.is_ec2() && !is_hurried);
        let _waiting = meter.waiters.clone();
        let _first_in_line = meter.lines[pace as usize].lock().await;
        while !meter.spend(self.now()) {
            // A shard was admitted as a whole, so it stops only when it must make way for events.
            let is_bound = !pace.is_scan() || self.is_awaited(meter, Pace::Event);
            let last = patience_ends.filter(|_| is_bound).unwrap_or(self.deadline);
            let waiting = Rc::strong_count(&meter.waiters) as u32 - 1;
            let least = meter.share.worth_reserving(pace, waiting);
            let most = if pace == Pace::Alone { 1 } else { waiting.max(meter.share.calls_a_second()) };
            // Boxed because it is recursive: reserving makes a call to the table.
            if !Box::pin(self.reserve(meter, pace, [least, most], last)).await {
                self.pacing.refuse(api, self.may_hand_on().into());
                return Err(Failure::out_of_time(api));
            }
        }
        Ok(())
    }

    /// Reserves `each` calls of `api` for as many of `count` pieces of work as the share has room for, and
    /// returns that number. The rest count as refused. Work that cannot be handed on is all let through.
    pub async fn admit_work(&self, api: Api, each: usize, count: usize) -> usize {
        let admitted = self.reserve_work(api, each, count, self.pacing.patience_ends).await;
        self.join_line(api, each * (count - admitted));
        admitted
    }

    async fn reserve_work(&self, api: Api, each: usize, count: usize, last: Option<Timestamp>) -> usize {
        let Some((meter, last)) = self.shared.pacer.meter(api).zip(last) else { return count };
        let pace = self.pace();
        // One member's storm soon gets a line of its own, and then keeps no poller from the others.
        let is_brief = self.pacing.share_of(meter).member.is_some() && pace < Pace::Admin;
        let last = if is_brief { last.min(self.now() + MEMBERS_PATIENCE) } else { last };
        let each = (each as u32).clamp(1, meter.share.ceiling(pace) as u32);
        let all = each * count as u32;
        if meter.reserved(self.now()) + self.credit(meter) >= all {
            return count;
        }
        let _first_in_line = meter.lines[pace as usize].lock().await;
        let least = meter.share.needed_to_begin(pace, each);
        let yields_to = match pace {
            Pace::Sweep => Some(Pace::Edit),
            Pace::Edit | Pace::Recheck => Some(Pace::Event),
            _ => None,
        };
        // Reserving shows the budget as it is now, so this is asked again afterwards.
        let must_yield = || yields_to.is_some_and(|other| self.is_awaited(meter, other));
        let is_admitted =
            !must_yield() && self.reserve(meter, pace, [least, all], last).await && !must_yield();
        let admitted = if is_admitted { (meter.reserved(self.now()) / each).max(1) as usize } else { 0 };
        admitted.min(count)
    }

    /// Returns whether work of this pace, or more urgent work, is known to be waiting for `api` in delayed messages.
    pub fn has_line(&self, api: Api) -> bool {
        let payer = self.payer(api);
        self.may_hand_on()
            && payer.shared.pacer.meter(api).is_some_and(|it| payer.is_awaited(it, self.pace()))
    }

    /// Counts calls as refused, so that their work gets a place at the end of the timetable.
    pub fn join_line(&self, api: Api, calls: usize) {
        self.pacing.refuse(api, calls as u32);
    }

    fn is_awaited(&self, meter: &Meter, pace: Pace) -> bool {
        self.shared.pacer.known.borrow().is_awaited(&self.pacing.share_of(meter), pace, self.now())
    }

    /// Returns how many more calls may be made on credit. There is none once the share is known to be short.
    fn credit(&self, meter: &Meter) -> u32 {
        let Meter { share, credit_used, owed, .. } = meter;
        let pace = self.pace();
        if pace < Pace::Recheck
            || (share.is_ec2() && pace > Pace::Event)
            || self.is_awaited(meter, Pace::Event)
        {
            return 0;
        }
        let room = self.shared.pacer.known.borrow().room(share, pace, self.now());
        share.credit.saturating_sub(credit_used.get()).min(room.saturating_sub(owed.get()))
    }

    /// Waits until `least` calls fit the share, and reserves as many as fit, up to `most`. Returns `false` as
    /// soon as it is known that they will not fit by `last`.
    async fn reserve(&self, meter: &Meter, pace: Pace, [least, most]: [u32; 2], last: Timestamp) -> bool {
        let (share, mut unused) = (&meter.share, meter.block.take());
        loop {
            if unused.calls == 0 {
                let now = self.now();
                let fits = self.shared.pacer.known.borrow().fits_at(share, pace, least, now);
                if fits > last.max(now) || fits >= self.deadline {
                    return false;
                }
                self.pacing.has_waited.update(|has_waited| has_waited || fits > now);
                self.sleep_until(fits).await;
            }
            let take = |budget: &mut Budget, now| {
                budget.give_back(share, unused.calls, unused.drained, now);
                let calls = budget.room(share, pace, now).min(most.max(least));
                (calls >= least).then(|| (calls, budget.take(share, calls, now)))
            };
            if let Some((calls, drained)) = self.change_budget(take).await {
                // Work of another pace may have reserved some meanwhile.
                let calls = calls + meter.reserved(self.now());
                meter.block.set(Block { calls, lapses: self.now() + LAPSE, drained });
                return true;
            }
            unused = Block::default();
        }
    }

    /// Returns when each piece of work, given by its calls of `api`, should begin. None begins before `from`.
    pub async fn book(&self, api: Api, pieces: &[u32], from: Timestamp) -> Vec<Timestamp> {
        let payer = self.payer(api);
        let Some(meter) = payer.shared.pacer.meter(api) else { return vec![from; pieces.len()] };
        let share = self.pacing.share_of(meter);
        payer.change_budget(|budget, now| budget.book(&share, self.pace(), pieces, from.max(now))).await
    }

    /// Frees the place of booked work that could not be sent, since other work would wait behind it.
    pub async fn cancel(&self, api: Api, calls: u32) {
        let payer = self.payer(api);
        if let Some(meter) = payer.shared.pacer.meter(api) {
            payer.change_budget(|budget, _| budget.cancel(&meter.share, self.pace(), calls)).await;
        }
    }

    /// Returns the client whose budget has `api`. Parameter Store's share is one for a whole hub.
    fn payer(&self, api: Api) -> Self {
        if api.service() == "ssm" { self.hub().0 } else { self.clone() }
    }

    /// Returns when each of the `count` pieces of work whose calls were refused should be tried again.
    pub async fn book_refused(&self, count: usize) -> Vec<Timestamp> {
        let mut times = vec![self.now(); count];
        for (api, calls) in self.pacing.refused.take().into_iter().filter(|_| count > 0) {
            // Pieces that shared a call stay together. So do a few seconds' worth of instances, which then share
            // their other reads.
            let together = self.shared.pacer.meter(api).filter(|it| it.share.is_ec2());
            let together = together.map_or(1, |it| it.share.shard_calls());
            let steps = count.min(calls.div_ceil(together) as usize);
            let first_call = |step: usize| (step * calls as usize / steps) as u32;
            let pieces = Vec::from_iter((0..steps).map(|step| first_call(step + 1) - first_call(step)));
            let booked = self.book(api, &pieces, self.now()).await;
            for (at, time) in times.iter_mut().enumerate() {
                *time = booked[at * steps / count].max(*time);
            }
        }
        times
    }

    /// Reserves the calls made on credit, and gives back those that were reserved and not made.
    pub async fn settle(&self) {
        let meters = self.shared.pacer.meters.values();
        let ended = Vec::from_iter(meters.map(|it| (&it.share, it.block.take(), it.credit_used.take())));
        let settle = |budget: &mut Budget, now| {
            ended.iter().for_each(|(share, left, _)| budget.give_back(share, left.calls, left.drained, now));
            // If the credit took the backlog past the highest ceiling, this poller must take no more until that
            // has drained. It is rare, because an invocation that has seen a large backlog takes no credit.
            let waits = ended.iter().map(|&(share, _, credit_used)| {
                budget.fits_at(share, Pace::Admin, 0, now).min(now + share.spacing * credit_used * 2)
            });
            waits.max().unwrap_or(now)
        };
        let end = self.change_budget(settle).await;
        self.sleep_until(end.min(self.deadline)).await;
    }

    /// Adds the calls that are owed to the budget, and then applies `change`, which runs again if another
    /// invocation changed the budget first. The CLI changes only its own copy, as all do while the table is down.
    async fn change_budget<R>(&self, change: impl Fn(&mut Budget, Timestamp) -> R) -> R {
        let pacer = &self.shared.pacer;
        let mut stored = pacer.stored.lock().await;
        let owed = Vec::from_iter(pacer.meters.values().map(|meter| (&meter.share, meter.owed.take())));
        let change = |budget: &mut Budget| {
            for &(share, calls) in owed.iter().filter(|(_, calls)| *calls > 0) {
                budget.take(share, calls, self.now());
            }
            change(budget, self.now())
        };
        if self.pace() != Pace::Alone && self.now() >= pacer.outage_ends.get() {
            match self.change_stored(&mut stored, change).await {
                Ok(result) => {
                    pacer.known.replace(stored.data.clone());
                    return result;
                }
                // Running out of time is no outage of the table, so the next invocation should still use it.
                Err(failure) if failure.fault == Fault::OutOfTime || self.time_left().is_zero() => {}
                Err(_) => pacer.outage_ends.set(self.now() + OUTAGE),
            }
        }
        change(&mut pacer.known.borrow_mut())
    }

    /// Unlike [`Hub::update`], this mostly tries again at once. The item changes so often in a storm that what a
    /// failed write returned would be out of date after a pause.
    async fn change_stored<R>(
        &self,
        stored: &mut Stored<Budget>,
        change: impl Fn(&mut Budget) -> R,
    ) -> Result<R, Failure> {
        let (hub, key) = (self.hub(), Key::lone("budget"));
        for attempt in 1..=MOST_CONFLICTS {
            let mut budget = stored.data.clone();
            let result = change(&mut budget);
            if budget == stored.data || hub.swap(&key, stored, budget).await? {
                return Ok(result);
            }
            if attempt % 3 == 0 && self.pace() < Pace::Admin {
                self.dither(Duration::from_millis(60)).await;
            }
        }
        Err(Failure::new(Api::PutItem, Fault::NotYet, "too many other writers kept changing the budget"))
    }

    async fn sleep_until(&self, time: Timestamp) {
        if let Ok(wait) = Duration::try_from(self.now().duration_until(time))
            && !wait.is_zero()
        {
            tokio::time::sleep(wait).await;
        }
    }
}

impl Hub {
    /// Returns whether the share has room for this many reads of documents, which are then reserved. If it has
    /// none, `later` calls count as refused.
    pub async fn admit_reads(&self, calls: u32, later: u32) -> bool {
        self.admit_reads_waiting(Duration::ZERO, calls, later).await
    }

    /// As [`Self::admit_reads`], but it waits `longer` for the room than other work of its pace does.
    pub async fn admit_reads_waiting(&self, longer: Duration, calls: u32, later: u32) -> bool {
        let last = self.0.pacing.patience_ends.map(|end| end + longer);
        let is_admitted = self.0.reserve_work(Api::GetParametersByPath, calls as usize, 1, last).await == 1;
        self.0.pacing.refuse(Api::GetParametersByPath, if is_admitted { 0 } else { later });
        is_admitted
    }
}

//! The arithmetic of undrift's share of each API. No I/O.
//!
//! AWS throttles with token buckets. undrift divides its share of a bucket's minute into a steady rate and a
//! burst. Each reserved call adds to the bucket's *backlog*, which drains at the steady rate. A call may be
//! reserved only while the backlog stays under the ceiling of its [`Pace`]. More urgent work has a higher
//! ceiling, so it finds room at once, and it can take the whole rate from less urgent work.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumIter, IntoEnumIterator, IntoStaticStr};

use super::{Api, Item};
use crate::model::Settings;

/// Whose calls go first when the share is short. Each pace yields to those after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Pace {
    /// The CLI, which paces itself in memory and so needs no permission to write to the table.
    Alone,
    Sweep,
    /// The shards of a large edit.
    Edit,
    /// Second checks that are expected to find nothing.
    Recheck,
    Event,
    /// Work that gives or ends access.
    Access,
    /// Work that may remove a cluster admin.
    Admin,
}

impl Pace {
    pub fn is_scan(self) -> bool {
        matches!(self, Self::Sweep | Self::Edit)
    }
}

/// The `MaximumConcurrency` of the event queue and of the access queue. So many invocations can be making
/// calls on credit at once.
pub const EVENT_POLLERS: u32 = 5;
pub const ACCESS_POLLERS: u32 = 3;

/// A reserved call that is this late expires. Otherwise the unused calls of an idle period would go out in a
/// burst.
pub const LAPSE: Duration = Duration::from_millis(500);

/// A timetable runs this much slower than the steady rate, so that a small backlog drains away.
const TIMETABLE_SLACK: f64 = 1.01;
/// In Parameter Store's bucket, the access lane's timetable runs this much slower.
/// In the scale benchmark's storm, less delays fresh events, and more delays the storm's own changes.
const ACCESS_STRETCH: f64 = 2.6;

/// Comes before the member's id in the name of its own timetable.
const MEMBER: char = '@';

/// undrift's share of one of AWS's token buckets.
#[derive(Debug, Clone)]
pub struct Share {
    pub bucket: &'static str,
    /// The time between calls at the steady rate.
    pub spacing: Duration,
    /// How many calls an invocation for events may make before it reserves any.
    pub credit: u32,
    /// The ceiling of the most urgent pace, in calls.
    top: f64,
    /// The CLI's ceiling, which is undrift's share of the bucket's size.
    alone: f64,
    /// Set where one member account's work has timetables of its own in a share that all accounts draw on.
    pub member: Option<Rc<str>>,
}

/// Returns the name of a call's token bucket, with AWS's bucket size and refill rate per second. Returns
/// `None` for a call that undrift does not pace.
pub fn bucket(api: Api, eks_rate: u32) -> Option<(&'static str, u32, u32)> {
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

impl Share {
    pub fn of(api: Api, settings: &Settings) -> Option<Self> {
        let (bucket, size, refill) = bucket(api, settings.eks_rate)?;
        let (part, size, refill) =
            (f64::from(settings.api_share) / 100.0, f64::from(size), f64::from(refill));
        let allowance = part * (size + 60.0 * refill);
        // A tenth of the refill goes to the burst, unless bursts that large would empty AWS's bucket.
        let burst = (part * (size + 6.0 * refill)).clamp(1.5, 1.75 * size);
        let rate = (allowance - burst) / 60.0;
        // At the default share the credit covers one check: an entry's two reads and a write, its five reads
        // of documents, or an instance's four attributes. Only the event queue's pollers use EC2's.
        let (credit, pollers) = match bucket {
            "eks" => (burst / 23.0, EVENT_POLLERS + ACCESS_POLLERS),
            "ssm" => (burst / 13.9, EVENT_POLLERS + ACCESS_POLLERS),
            _ => (burst / 13.0, EVENT_POLLERS),
        };
        let credit = credit as u32;
        Some(Self {
            bucket,
            spacing: Duration::from_secs(1).div_f64(rate),
            credit,
            top: burst - f64::from(credit * pollers) - rate * LAPSE.as_secs_f64(),
            alone: part * size,
            member: None,
        })
    }

    pub fn is_ec2(&self) -> bool {
        !matches!(self.bucket, "eks" | "ssm")
    }

    /// Returns the backlog, in calls, up to which work of this pace may reserve.
    pub fn ceiling(&self, pace: Pace) -> f64 {
        let part = match (pace, self.is_ec2()) {
            (Pace::Alone, _) => return self.alone.max(1.0),
            (Pace::Sweep | Pace::Edit | Pace::Recheck, true) => 0.8,
            (Pace::Event, true) => 0.9,
            (Pace::Access, true) | (Pace::Admin, _) => 1.0,
            (Pace::Sweep | Pace::Edit | Pace::Recheck, false) if self.bucket == "ssm" => 0.5,
            (Pace::Event, false) if self.bucket == "ssm" => 0.72,
            (Pace::Access, false) if self.bucket == "ssm" => 0.78,
            (Pace::Sweep | Pace::Edit | Pace::Recheck, false) => 0.68,
            (Pace::Event, false) => 0.75,
            (Pace::Access, false) => 0.82,
        };
        (self.top * part).max(1.0)
    }

    pub fn calls_a_second(&self) -> u32 {
        (Duration::from_secs(1).div_duration_f64(self.spacing).round() as u32).max(1)
    }

    /// Returns how many calls one shard of a scan makes. It leaves room under the ceiling for the shard to
    /// come early, because SQS delays messages by whole seconds.
    pub fn shard_calls(&self) -> u32 {
        ((self.ceiling(Pace::Sweep) - 0.9 / self.spacing.as_secs_f64()) as u32).max(1)
    }

    /// Returns how many of `waiting` calls should fit before any is reserved. Each reservation is a write to
    /// the table. But work that waited for too many would lose the room to less urgent work.
    pub fn worth_reserving(&self, pace: Pace, waiting: u32) -> u32 {
        let most = if pace.is_scan() { self.ceiling(pace) } else { self.top * 0.07 };
        waiting.min(most as u32).max(1)
    }

    /// Returns how many of a check's `calls` must fit before it begins. In the access lane that is no more than the
    /// room which it has to itself, or less urgent work would always take the rest first.
    pub fn needed_to_begin(&self, pace: Pace, calls: u32) -> u32 {
        let below = match pace {
            Pace::Admin => Pace::Access,
            Pace::Access => Pace::Event,
            _ => return calls,
        };
        calls.min((self.ceiling(pace) - self.ceiling(below)) as u32 + 1)
    }

    /// Returns how long a timetable allows for this many calls. Every check reads documents, so a storm in the
    /// access lane leaves part of Parameter Store's share to other events.
    fn allowance(&self, pace: Pace, calls: u32) -> Duration {
        let stretch =
            if self.bucket == "ssm" && pace == Pace::Access { ACCESS_STRETCH } else { TIMETABLE_SLACK };
        (self.spacing * calls).mul_f64(stretch)
    }

    fn timetable(&self, pace: Pace) -> String {
        let member = self.member.as_ref().map(|id| format!("{MEMBER}{id}")).unwrap_or_default();
        format!("{}/{}{member}", self.bucket, <&str>::from(pace))
    }
}

/// For each bucket, when its backlog will have drained. Under `BUCKET/PACE` it also has the end of that pace's
/// *timetable*, which spreads the work that waits in delayed messages. A timetable reserves no calls.
/// A member's own timetable is under `BUCKET/PACE@ACCOUNT`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget(BTreeMap<String, Timestamp>);

impl Item for Budget {
    const KEPT_DAYS: u32 = 1;
}

impl Budget {
    fn end(&self, key: &str, now: Timestamp) -> Timestamp {
        self.0.get(key).map_or(now, |end| now.max(*end))
    }

    /// Returns how many calls fit under the pace's ceiling now.
    pub fn room(&self, share: &Share, pace: Pace, now: Timestamp) -> u32 {
        let backlog = now.duration_until(self.end(share.bucket, now)).unsigned_abs();
        // The small addition makes up for rounding, so that the calls fit at the time that `fits_at` gave.
        (share.ceiling(pace) - backlog.div_duration_f64(share.spacing) + 1e-4) as u32
    }

    /// Returns when `calls` will fit under the pace's ceiling, if nothing else is reserved meanwhile.
    pub fn fits_at(&self, share: &Share, pace: Pace, calls: u32, now: Timestamp) -> Timestamp {
        let allowed = (share.ceiling(pace) - f64::from(calls)).max(0.0);
        now.max(self.end(share.bucket, now) - share.spacing.mul_f64(allowed))
    }

    /// Adds calls to the backlog, and returns when it will have drained.
    pub fn take(&mut self, share: &Share, calls: u32, now: Timestamp) -> Timestamp {
        let end = self.end(share.bucket, now) + share.spacing * calls;
        self.0.retain(|_, end| now < *end);
        self.0.insert(share.bucket.into(), end);
        end
    }

    /// Takes calls that were never made off the backlog. `end` is what [`Self::take`] returned for them. What
    /// has drained since cannot be given back.
    pub fn give_back(&mut self, share: &Share, calls: u32, end: Timestamp, now: Timestamp) {
        let undrained = Duration::try_from(now.duration_until(end)).unwrap_or_default();
        if let Some(end) = self.0.get_mut(share.bucket) {
            *end -= undrained.min(share.spacing * calls);
        }
    }

    /// Returns when the timetables of `pace` and of every more urgent pace end.
    fn timetables_end(&self, share: &Share, pace: Pace, now: Timestamp) -> Timestamp {
        let ends = Pace::iter().filter(|it| *it >= pace).map(|it| self.end(&share.timetable(it), now));
        ends.max().unwrap_or(now)
    }

    /// Returns whether work of `pace`, or more urgent work, is waiting in delayed messages.
    pub fn is_awaited(&self, share: &Share, pace: Pace, now: Timestamp) -> bool {
        self.timetables_end(share, pace, now) > now
    }

    /// Adds pieces of work, each given by its calls, to the pace's timetable. They come after the backlog, and
    /// after all work that is as urgent or more. Returns when each piece is due.
    pub fn book(&mut self, share: &Share, pace: Pace, pieces: &[u32], from: Timestamp) -> Vec<Timestamp> {
        let first = if pace.is_scan() { share.shard_calls() } else { pieces.first().copied().unwrap_or(1) };
        let after = match (share.bucket, pace) {
            // The access lane's timetable has left room for these.
            ("ssm", Pace::Event) => self.end(&share.timetable(pace), from),
            _ => self.timetables_end(share, pace, from),
        };
        // Members take turns. Each leaves room for the others that are waiting, and for one more.
        let waiting = self.0.iter().filter(|(_, end)| **end > from);
        let members = waiting.filter_map(|(name, _)| Some(name.split_once(MEMBER)?.1));
        let is_other = |id: &&str| share.member.as_deref().is_some_and(|own| own != *id);
        let others = BTreeSet::from_iter(members.filter(is_other)).len() as u32;
        let turns = if share.member.is_some() { others + 2 } else { 1 };
        let mut next = after.max(self.fits_at(share, pace, first, from) + share.spacing * first * others);
        let times = Vec::from_iter(pieces.iter().map(|&calls| {
            let due = next;
            next += share.allowance(pace, calls).max(share.spacing * calls * turns);
            due
        }));
        self.0.insert(share.timetable(pace), next);
        times
    }

    /// Takes calls off the end of the pace's timetable.
    pub fn cancel(&mut self, share: &Share, pace: Pace, calls: u32) {
        if let Some(end) = self.0.get_mut(&share.timetable(pace)) {
            *end -= share.allowance(pace, calls);
        }
    }
}

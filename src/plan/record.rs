//! What undrift remembers about a resource between checks, and the backoff for corrections that do not last.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::revocation::Revocation;
use super::{Drift, Drill, Granted, Holds, Plan, SETTLE, Tracked, Verdict};
use crate::model::{Field, Reason, State, Value, clock, digest};

/// How many times a value is corrected before the backoff starts. A person in the console may undo a
/// correction twice before noticing, but more than that suggests automation.
const FREE_REPAIRS: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);
/// A correction is forgotten this long after its backoff ends. The time is long enough for two hourly sweeps.
const FORGET_AFTER: Duration = Duration::from_secs(2 * 3600);
const SETTLING: &str =
    "undrift has just written to this resource, and will check it again once AWS's reads have caught up";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The recent corrections, by path.
    repairs: BTreeMap<String, Repair>,
    /// Digests of the unresolved findings that have already been published.
    pub announced: BTreeSet<String>,
    /// Those of `announced` that even a partial check can tell to be resolved.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub described: BTreeSet<String>,
    /// Kept only while an outlet follows findings. It is saved apart, so [`Self::merge`] only notes that it was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Tracked>,
    /// When the next check is scheduled.
    pub wake: Option<Timestamp>,
    /// Since when the entry has been undeclared, and a mark that changes if the entry is recreated.
    pub undeclared: Option<(Timestamp, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) revocation: Option<Revocation>,
    /// The entry is being created, and may still lack its `initial` policies.
    pub seeding: bool,
    #[serde(skip_serializing_if = "Granted::is_empty")]
    pub granted: Granted,
    /// Only `undrift terraform` changes these, so [`Self::merge`] leaves them as the table has them.
    #[serde(skip_serializing_if = "Holds::is_empty")]
    pub holds: Holds,
    /// It is saved apart, so [`Self::merge`] only drops one that is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drill: Option<Drill>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Repair {
    at: Timestamp,
    count: u32,
    /// A digest of the value written.
    value: String,
    /// The id of the event that triggered the correction.
    event: Option<String>,
    /// The operator who made the correction, if it was made with the CLI.
    writer: Option<String>,
    /// Who last changed the resource.
    rival: Option<String>,
    /// Whether the write is known to have taken effect.
    took: bool,
    /// The error, if AWS refused the write.
    refusal: Option<(Reason, String)>,
}

/// What triggered a check.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
    /// Whether undrift scheduled this check itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follow_up: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: Option<String>,
    pub time: Timestamp,
}

fn value_digest(drift: &Drift) -> String {
    digest(drift.change().desired.to_string())
}

impl Repair {
    /// Returns when the value may be corrected again.
    fn due(&self) -> Timestamp {
        let Some(doublings) = self.count.checked_sub(FREE_REPAIRS) else { return self.at };
        self.at + LONGEST_WAIT.min(FIRST_WAIT * (1 << doublings.min(16)))
    }

    /// Whether it was written so lately that a read may not show it yet.
    fn is_recent(&self, now: Timestamp) -> bool {
        self.refusal.is_none() && now < self.at + SETTLE
    }

    /// Whether the prompt's event shows that someone else changed the resource after this correction. Event
    /// times are whole seconds, so the same second counts as after.
    fn is_answered_by(&self, prompt: &Prompt) -> bool {
        let is_later = |event: &Event| {
            event.time.as_second() >= self.at.as_second() && (event.id.is_none() || event.id != self.event)
        };
        prompt.actor.is_some() && prompt.actor != self.writer && prompt.event.as_ref().is_some_and(is_later)
    }

    fn verdict(&self) -> Verdict {
        let (count, next) = (self.count, clock(self.due()));
        match &self.refusal {
            Some((reason, why)) => Verdict::Held(*reason, format!("{why}. The next try is at {next}")),
            None if self.took => {
                let rival = self.rival.as_deref().unwrap_or("something that sends no event");
                Verdict::Held(
                    Reason::Fight,
                    format!(
                        "{rival} keeps changing it back ({count} corrections so far): stop that, or add the path to `ignore`. The next try is at {next}"
                    ),
                )
            }
            None => Verdict::Held(
                Reason::NotConverging,
                format!(
                    "undrift wrote this value {count} times, and AWS still returns another. The next try is at {next}"
                ),
            ),
        }
    }
}

impl Record {
    /// Notes which earlier corrections have taken effect, and who has changed the resource since. Forgets old
    /// ones.
    pub fn observe(&mut self, plan: &Plan, prompt: &Prompt, now: Timestamp) {
        self.repairs.retain(|_, repair| now < repair.due() + FORGET_AFTER);
        let was_read = |path: &str| Field::of_path(path).is_none_or(|field| !plan.unread.contains(&field));
        for (path, repair) in self.repairs.iter_mut().filter(|(path, _)| was_read(path)) {
            if !plan.drifts.iter().any(|drift| drift.path.to_string() == *path) {
                // Only the backoff reads `took`. Setting it for every correction would cost an extra write to
                // the table.
                repair.took |= repair.count >= FREE_REPAIRS;
                repair.refusal = None;
            } else if repair.refusal.is_none() && repair.is_answered_by(prompt) {
                repair.took = true;
                repair.rival.clone_from(&prompt.actor);
            }
        }
    }

    /// Whether undrift's last write of a drill's tag set it.
    pub fn has_set_drill_tag(&self) -> bool {
        let absent = digest(Value::json_of(None).to_string());
        self.repairs.get(&Drill::path().to_string()).is_some_and(|repair| repair.value != absent)
    }

    fn repair_of(&self, drift: &Drift) -> Option<&Repair> {
        self.repairs.get(&drift.path.to_string()).filter(|repair| repair.value == value_digest(drift))
    }

    fn was_just_corrected(&self, drift: &Drift, now: Timestamp) -> bool {
        self.repair_of(drift).is_some_and(|repair| repair.is_recent(now))
    }

    /// Holds the drifts that may be due to a stale read, because undrift wrote the value within [`SETTLE`].
    pub fn settle(&self, plan: &mut Plan, live: Option<&State>, prompt: &Prompt, now: Timestamp) {
        let recent = |path: &str| self.repairs.get(path).filter(|repair| repair.is_recent(now));
        let is_settling = |drift: &Drift| {
            recent(&drift.path.to_string())
                .is_some_and(|repair| repair.value != value_digest(drift) || !repair.is_answered_by(prompt))
        };
        // A policy or group that undrift has just changed may appear in sync only because the read is stale.
        let is_misread = |path: &String| {
            let is_grant =
                matches!(Field::of_path(path), Some(Field::AccessPolicies | Field::KubernetesGroups));
            let found = live.into_iter().flatten().find(|(known, _)| known.to_string() == *path);
            let shown = digest(Value::json_of(found.map(|(_, value)| value)).to_string());
            is_grant
                && !plan.drifts.iter().any(|drift| drift.path.to_string() == *path)
                && recent(path).is_some_and(|repair| repair.value != shown)
        };
        // Remove access only when the access that should remain is known to be in place.
        let is_access = |drift: &Drift| drift.is_excess() || (drift.is_lacking() && !drift.needs_stop());
        // A scope that the read shows as too wide may be gone, if undrift has just written another value there.
        let may_lack = |drift: &Drift| {
            drift.is_lacking() || (drift.desired.is_some() && self.repair_of(drift).is_none())
        };
        let is_in_doubt = plan.planned().any(Drift::is_excess)
            && (plan.planned().any(|drift| is_access(drift) && may_lack(drift) && is_settling(drift))
                || self.repairs.keys().any(is_misread));
        plan.hold(
            |drift| is_settling(drift) || (is_in_doubt && is_access(drift)),
            Reason::Settling,
            SETTLING,
        );
    }

    /// Holds the deletion of a grant's entry if undrift has deleted it within [`SETTLE`]. The read is then stale,
    /// and a second call could only delete an entry that someone has created since. Not even an operator may insist.
    pub fn hold_second_deletion(&self, plan: &mut Plan, now: Timestamp) {
        let is_repeated = |drift: &Drift| {
            drift.is_of_grant() && drift.desired.is_none() && self.was_just_corrected(drift, now)
        };
        if plan.find(Field::State).is_some_and(is_repeated) {
            plan.hold_all(Reason::Settling, SETTLING);
        }
    }

    /// Holds those of the chosen drifts that undrift has corrected within [`SETTLE`].
    pub fn hold_if_just_corrected(&self, plan: &mut Plan, which: impl Fn(&Drift) -> bool, now: Timestamp) {
        plan.hold(|drift| which(drift) && self.was_just_corrected(drift, now), Reason::Settling, SETTLING);
    }

    /// Holds the drifts that have been corrected too often, until their backoff ends.
    pub fn slow(&self, plan: &mut Plan, prompt: &Prompt, now: Timestamp) {
        // Excess access is removed at once, despite the backoff. The exception is a check that undrift
        // scheduled itself after a write that never took effect, which would otherwise loop.
        let waiting = |drift: &Drift| {
            // An expiry waits only if it has itself been written again and again, and never shows.
            let is_due = |repair: &Repair| {
                drift.removal.expired.is_some_and(|end| repair.at < end || repair.refusal.is_some())
            };
            let goes_at_once =
                |repair: &Repair| is_due(repair) || (drift.is_excess() && (repair.took || !prompt.follow_up));
            self.repair_of(drift).filter(|repair| now < repair.due() && !goes_at_once(repair))
        };
        // A removal waits for the additions that replace it, so those additions skip the backoff too.
        let removes_access = plan.planned().any(|drift| drift.is_excess() && waiting(drift).is_none());
        for at in plan.pick(|drift| !(removes_access && drift.is_lacking())) {
            if let Some(repair) = waiting(&plan.drifts[at]) {
                plan.drifts[at].verdict = repair.verdict();
                plan.wake_at(repair.due());
            }
        }
    }

    /// Records a correction for each of `drifts`. Call it before the writes are made.
    pub fn intend<'a>(
        &mut self,
        drifts: impl Iterator<Item = &'a Drift>,
        prompt: &Prompt,
        writer: Option<&str>,
        now: Timestamp,
    ) {
        for drift in drifts {
            let earlier = self.repair_of(drift);
            let repair = Repair {
                at: now,
                count: earlier.map_or(1, |repair| repair.count.saturating_add(1)),
                value: value_digest(drift),
                event: prompt.event.as_ref().and_then(|event| event.id.clone()),
                writer: writer.map(Into::into),
                rival: prompt.actor.clone().or_else(|| earlier?.rival.clone()),
                took: false,
                refusal: None,
            };
            self.repairs.insert(drift.path.to_string(), repair);
        }
    }

    /// Undoes [`Self::intend`] for a drift that was not corrected, and returns `None`. If AWS refused the
    /// write, the attempt still counts, and the time of the next attempt is returned.
    pub fn retract(&mut self, drift: &Drift, before: &Self) -> Option<Timestamp> {
        let path = drift.path.to_string();
        if let Verdict::Failed(reason, why) = &drift.verdict
            && *reason != Reason::Unavailable
            && let Some(repair) = self.repairs.get_mut(&path)
        {
            repair.refusal = Some((*reason, why.clone()));
            return Some(repair.due().max(repair.at + SETTLE));
        }
        match before.repairs.get(&path) {
            Some(earlier) => self.repairs.insert(path, earlier.clone()),
            None => self.repairs.remove(&path),
        };
        None
    }

    /// Whether another invocation has already recorded in `self` every correction that `ours` adds to `base`,
    /// with the same rival wherever `ours` names one.
    pub fn anticipates(&self, base: &Self, ours: &Self) -> bool {
        let is_new = |path: &String, repair: &Repair| {
            base.repairs.get(path).is_none_or(|earlier| earlier.at < repair.at)
        };
        ours.repairs.iter().filter(|(path, repair)| is_new(path, repair)).all(|(path, repair)| {
            self.repairs.get(path).is_some_and(|theirs| {
                (theirs.count, &theirs.value, &theirs.refusal) == (repair.count, &repair.value, &None)
                    && is_new(path, theirs)
                    && (repair.rival.is_none() || repair.rival == theirs.rival)
            })
        })
    }

    /// Applies to `self` the differences between `base` and `ours`, keeping what another invocation has
    /// changed meanwhile.
    pub fn merge(&mut self, base: &Self, ours: &Self) {
        for path in base.repairs.keys().chain(ours.repairs.keys()) {
            let (was, now, theirs) = (base.repairs.get(path), ours.repairs.get(path), self.repairs.get(path));
            let is_newer = theirs != was && theirs.map(|repair| repair.at) > now.map(|repair| repair.at);
            match now {
                _ if was == now || is_newer => None,
                Some(repair) => self.repairs.insert(path.clone(), repair.clone()),
                None => self.repairs.remove(path),
            };
        }
        fn carry<T: PartialEq + Clone>(into: &mut T, base: &T, ours: &T) {
            if base != ours {
                into.clone_from(ours);
            }
        }
        carry(&mut self.announced, &base.announced, &ours.announced);
        carry(&mut self.described, &base.described, &ours.described);
        Tracked::note_sent(&mut self.finding, ours.finding.as_ref());
        carry(&mut self.wake, &base.wake, &ours.wake);
        carry(&mut self.undeclared, &base.undeclared, &ours.undeclared);
        if base.revocation != ours.revocation {
            self.revocation = Revocation::merged(self.revocation.take(), &ours.revocation);
        }
        self.granted.merge(&base.granted, &ours.granted);
        carry(&mut self.seeding, &base.seeding, &ours.seeding);
        let ended = base.drill.as_ref().filter(|_| ours.drill.is_none());
        self.drill.take_if(|drill| ended.is_some_and(|ended| ended.id == drill.id));
    }
}

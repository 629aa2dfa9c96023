//! The oracle's rules for access that must end soon: what a grant gave, and what an intruder gave itself.
//!
//! It knows each grant from the command line that made it, and never reads what undrift stores.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use undrift::sandbox::{Call, Effect, Outcome};

use super::documents::Wish;
use super::facts::{Facts, NAMESPACES, Resource, is_access, namespaces, value};
use super::oracle::{Verdict, ensure};

const MINUTE: Duration = Duration::from_secs(60);
/// SQS hides a message for this long if its invocation dies, or cannot ask for an earlier delivery.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(180);
/// The longest wait before an event is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(15 * 60);
/// A grant ends on a whole second, counted from just before it is stored.
const ROUNDING: Duration = Duration::from_secs(2);

/// The `grant` or `revoke` command that is running.
#[derive(Clone, Debug)]
pub struct Command {
    pub resource: Resource,
    /// What is granted, and for how long. `None` for `revoke`.
    pub grant: Option<(Facts, Duration)>,
    pub began: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub resource: Resource,
    pub access: Facts,
    pub from: Timestamp,
    /// It ends between these two times.
    pub lasts_until: Timestamp,
    pub is_over_by: Timestamp,
}

#[derive(Default)]
pub struct Access {
    pub command: Option<Command>,
    /// By the name of the parameter that the command stored.
    pub grants: BTreeMap<String, Grant>,
    /// When the latest fault stopped.
    pub troubled_until: Timestamp,
    /// While events are lost or late, how long one of them can take.
    pub event_delay: Option<Duration>,
    /// How many grants and intrusions were seen to end while a deadline applied to them.
    pub ended: [usize; 2],
    /// The paths that undrift wrote only because of a grant, each with the value that it had before.
    granted: BTreeMap<(Resource, String), Option<String>>,
    /// The paths that someone else wrote, and when.
    intruded: BTreeMap<(Resource, String), Timestamp>,
    /// The entries that someone else has changed since undrift created them. They may outlast their grants.
    shared: BTreeSet<Resource>,
    /// Until when an entry's access may stay, because of report mode or the last admin.
    excused: BTreeMap<Resource, Timestamp>,
}

/// The namespaces in which a policy applies, as bits. A group, or the entry itself, counts in all of them.
fn reach(scope: Option<&str>) -> u8 {
    let covers = |namespace| {
        scope.is_some_and(|it| !it.starts_with("namespace:") || namespaces(it).contains(&namespace))
    };
    NAMESPACES.into_iter().fold(0, |bits, namespace| bits << 1 | u8::from(covers(namespace)))
}

fn wished(wish: &Wish, path: &str) -> u8 {
    reach(wish.wants(path).and_then(|want| want.value).as_deref()) | reach(value(&wish.initial, path))
}

/// Whether a document decides what a grant's end leaves at `path`. It does so even while another is broken.
fn governs(wish: &Wish, path: &str) -> bool {
    !wish.is_listing_broken && wish.wants(path).is_some_and(|it| it.enforced)
}

impl Grant {
    fn reach(&self, path: &str) -> u8 {
        reach(if path == "state" { Some("present") } else { value(&self.access, path) })
    }
}

impl Access {
    pub fn follow_call(&mut self, call: &Call) {
        if call.by_function() && (call.fault.is_some() || call.outcome == Outcome::NeverArrived) {
            let is_hidden = matches!(call.fault, Some(Effect::KillBefore | Effect::KillAfter))
                || call.action == "ChangeMessageVisibility";
            self.trouble(call.time + if is_hidden { VISIBILITY_TIMEOUT } else { Duration::ZERO });
        }
        let is_stored = call.action == "PutParameter" && call.outcome == Outcome::Done;
        let Some(Command { resource, grant, began }) = self.command.clone().filter(|_| is_stored) else {
            return;
        };
        let name = call.params["Name"].as_str().unwrap();
        if let Some((access, length)) = grant {
            let (from, is_over_by) = (call.time, call.time + length);
            let grant = Grant { resource, access, from, lasts_until: is_over_by - ROUNDING, is_over_by };
            self.grants.insert(name.into(), grant);
        } else if let Some(grant) = self.grants.get_mut(name) {
            (grant.lasts_until, grant.is_over_by) =
                (grant.lasts_until.min(began), grant.is_over_by.min(call.time));
        }
    }

    pub fn trouble(&mut self, until: Timestamp) {
        self.troubled_until = self.troubled_until.max(until);
    }

    /// Notes that all faults have stopped. A late event may still be on its way.
    pub fn end_trouble(&mut self, now: Timestamp) {
        self.event_delay.take().into_iter().for_each(|delay| self.trouble(now + delay));
    }

    pub fn excuse(&mut self, resource: &Resource, until: Timestamp) {
        let known = self.excused.entry(resource.clone()).or_default();
        *known = until.max(*known);
    }

    /// Notes that a command has said that it succeeded. `shown` is each state of the entry that it can have read.
    pub fn confirm(
        &mut self,
        shown: &[&Facts],
        now: Timestamp,
        lag: Duration,
        is_disturbed: bool,
    ) -> Verdict {
        let Command { resource, grant, began } = self.command.clone().unwrap();
        if let Some((access, length)) = grant {
            let works_in = |live: &&Facts| {
                access.iter().all(|(path, scope)| reach(Some(scope)) & !reach(value(live, path)) == 0)
            };
            let (works, live) = (shown.iter().any(works_in), shown.last());
            let is_excused = is_disturbed || began + length < now + ROUNDING;
            ensure!(
                works || is_excused,
                GrantNotInForce,
                "`grant` returned, and {resource:?} has only {live:?}"
            );
        } else {
            for grant in
                self.grants.values_mut().filter(|it| it.resource == resource && it.from < began - lag)
            {
                grant.is_over_by = grant.is_over_by.min(now);
            }
        }
        Ok(())
    }

    fn of<'a>(&'a self, resource: &'a Resource, path: &'a str) -> impl Iterator<Item = &'a Grant> {
        self.grants.values().filter(move |grant| grant.resource == *resource && grant.reach(path) != 0)
    }

    /// Returns what the grants that were not over at `since` give at `path`.
    fn given(&self, resource: &Resource, path: &str, since: Timestamp) -> u8 {
        self.of(resource, path).filter(|it| since < it.is_over_by).fold(0, |bits, it| bits | it.reach(path))
    }

    pub fn has_grant(&self, resource: &Resource, since: Timestamp) -> bool {
        self.given(resource, "state", since) != 0
    }

    /// Returns when each of the entry's grants began, and when it ended. One whose access is still there lasts to `now`.
    pub fn grant_times(&self, resource: &Resource, now: Timestamp) -> Vec<(Timestamp, Timestamp)> {
        let lingers = |grant: &Grant| grant.access.keys().any(|path| self.is_granted(resource, path));
        let end = |grant: &Grant| if lingers(grant) { now } else { grant.is_over_by + MINUTE };
        self.of(resource, "state").map(|grant| (grant.from, end(grant))).collect()
    }

    pub fn first_grant(&self, resource: &Resource) -> Option<Timestamp> {
        self.of(resource, "state").map(|grant| grant.from).min()
    }

    pub fn has_had_grant(&self, resource: &Resource) -> bool {
        self.first_grant(resource).is_some()
    }

    pub fn is_granted(&self, resource: &Resource, path: &str) -> bool {
        self.granted.contains_key(&(resource.clone(), path.into()))
    }

    /// Returns the entry as it would be if no grant had been made.
    pub fn standing(&self, resource: &Resource, live: &Facts) -> Facts {
        let former = |(path, live): (&String, &String)| {
            let former = self.granted.get(&(resource.clone(), path.clone())).cloned();
            Some((path.clone(), former.unwrap_or(Some(live.clone()))?))
        };
        live.iter().filter_map(former).collect()
    }

    /// As [`Self::standing`], less what one of `wishes` took away while a grant kept it in place.
    pub fn still_standing(&self, resource: &Resource, live: &Facts, wishes: &[Wish]) -> Facts {
        let left = |(path, held): (String, String)| {
            let has_had_grant = is_access(&path) && self.of(resource, &path).next().is_some();
            let governing = wishes.iter().filter(|wish| {
                has_had_grant && (governs(wish, &path) || (wish.revokes && wish.asks_for(&path, None)))
            });
            let kept = governing.fold(reach(Some(&held)), |bits, wish| bits & wished(wish, &path));
            let names =
                NAMESPACES.into_iter().filter(|name| kept & reach(Some(&format!("namespace:{name}"))) != 0);
            match kept {
                _ if kept == reach(Some(&held)) => Some((path, held)),
                0 => None,
                _ => Some((path, format!("namespace:{}", Vec::from_iter(names).join(" ")))),
            }
        };
        self.standing(resource, live).into_iter().filter_map(left).collect()
    }

    /// Returns whether a grant accounts for undrift's changing `path` from `before` to `after`. If someone else has
    /// changed the entry or its documents during the grant, undrift cannot always tell whose a value is.
    pub fn allows(&self, change: &Change<'_>, path: &str, is_disturbed: bool) -> bool {
        let Change { resource, before, after, wishes, since } = *change;
        let (old, new) = (reach(value(before, path)), reach(value(after, path)));
        let standing = reach(value(&self.standing(resource, before), path));
        let declared = wishes.iter().fold(0, |bits, wish| bits | wished(wish, path));
        let is_governed = wishes.iter().any(|wish| governs(wish, path));
        let adds_only_what_is_due =
            new & !(old | standing | declared | self.given(resource, path, since)) == 0;
        let keeps_the_standing = standing & !new == 0 || is_disturbed || (is_governed && path != "state");
        // A grant needs its entry, so one that is to be deleted only loses its other access.
        let replaces_deletion = is_access(path)
            && self.has_grant(resource, since)
            && new & !old == 0
            && wishes.iter().any(|wish| wish.allows("state", None));
        replaces_deletion
            || (self.of(resource, path).next().is_some() && adds_only_what_is_due && keeps_the_standing)
    }

    /// Checks that a write by undrift takes away nothing that a grant still gives.
    pub fn check_kept(&self, change: &Change<'_>, now: Timestamp) -> Verdict {
        let Change { resource, before, after, wishes, since } = *change;
        if wishes.iter().any(|wish| wish.is_forbidden) {
            return Ok(());
        }
        for grant in self.of(resource, "state").filter(|it| it.from < since && now < it.lasts_until) {
            for path in grant.access.keys() {
                let lost = grant.reach(path) & reach(value(before, path)) & !reach(value(after, path));
                ensure!(lost == 0, GrantNotInForce, "{resource:?} lost {path} before {}", grant.lasts_until);
            }
        }
        Ok(())
    }

    /// Takes in a change to an entry, so that each value's author is known.
    pub fn follow_change(&mut self, change: &Change<'_>, is_undrifts: bool, now: Timestamp) {
        let Change { resource, before, after, wishes, .. } = *change;
        let paths = BTreeSet::from_iter(before.keys().chain(after.keys()));
        for path in paths.into_iter().filter(|path| before.get(*path) != after.get(*path)) {
            let (key, written) = ((resource.clone(), path.clone()), value(after, path));
            let (was_granted, was_intruded) = (self.granted.remove(&key), self.intruded.remove(&key));
            if is_undrifts && written.is_none() {
                self.ended[0] += usize::from(was_granted.is_some());
                self.ended[1] += usize::from(was_intruded.is_some());
            }
            if is_undrifts && path == "state" {
                self.shared.remove(resource);
            }
            let former = was_granted.unwrap_or_else(|| before.get(path).cloned());
            let is_declared = wishes.iter().any(|wish| wish.allows(path, written));
            if !is_undrifts {
                self.shared.insert(resource.clone());
                self.intruded.extend((written.is_some() && is_access(path)).then_some((key, now)));
            } else if reach(written) & !reach(former.as_deref()) != 0
                && !is_declared
                && self.of(resource, path).next().is_some()
            {
                self.granted.insert(key, former);
            }
        }
    }

    /// Returns the entries that have access which is to end.
    pub fn watched(&self) -> BTreeSet<Resource> {
        self.granted.keys().chain(self.intruded.keys()).map(|(resource, _)| resource.clone()).collect()
    }

    /// Checks that nothing on an entry is overdue. `paused_until` is when its latest pause ends.
    pub fn check_ended(
        &mut self,
        (resource, live, wish): (&Resource, &Facts, &Wish),
        paused_until: Timestamp,
        now: Timestamp,
        lag: Duration,
    ) -> Verdict {
        // What a document comes to declare is standing access from then on.
        self.granted.retain(|(other, path), _| {
            let is_reported = wish.wants(path).is_some_and(|want| !want.enforced);
            other != resource
                || wish.is_listing_broken
                || is_reported
                || reach(value(live, path)) & !wished(wish, path) != 0
        });
        let is_revoked = wish.revokes && wish.allows("state", None);
        let is_covered = |path: &str| self.given(resource, path, now) != 0;
        let kept = self
            .intruded
            .iter()
            .filter(|((other, path), _)| other != resource || (is_revoked && !is_covered(path)));
        self.intruded = kept.map(|(key, time)| (key.clone(), *time)).collect();

        let excused = self.excused.get(resource).copied().unwrap_or_default();
        let free_since = self.troubled_until.max(paused_until).max(excused);
        let is_late = |end: Timestamp| self.event_delay.is_none() && end.max(free_since) < now - MINUTE - lag;
        for ((_, path), former) in self.granted.iter().filter(|((other, _), _)| other == resource) {
            let rightful = reach(former.as_deref()) | wished(wish, path) | self.given(resource, path, now);
            let excess = reach(value(live, path)) & !rightful;
            let ends =
                self.of(resource, path).filter(|it| it.reach(path) & excess != 0).map(|it| it.is_over_by);
            if let Some(end) = ends.max().filter(|_| path != "state" || !self.shared.contains(resource)) {
                ensure!(
                    !is_late(end),
                    GrantOutlived,
                    "{resource:?} has {path} at {now}, granted until {end}"
                );
            }
        }
        for ((_, path), time) in self.intruded.iter().filter(|((other, _), _)| other == resource) {
            // Each retry of its event waits three times as long as the one before.
            let backoff = 2 * time.duration_until(self.troubled_until.max(*time)).unsigned_abs();
            ensure!(
                !is_late(self.troubled_until.max(*time) + backoff.min(LONGEST_RETRY)),
                IntruderKept,
                "{resource:?} has {path} at {now}, undeclared since {time}"
            );
        }
        Ok(())
    }
}

/// A change to an entry, with all that its documents can have asked for from `since` on.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub resource: &'a Resource,
    pub before: &'a Facts,
    pub after: &'a Facts,
    pub wishes: &'a [Wish],
    pub since: Timestamp,
}

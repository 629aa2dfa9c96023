//! What must hold after every call. It knows the documents that the simulation wrote, the sandbox's
//! state and its calls, and nothing of how undrift decides.
//!
//! An invocation may act on whatever was true between its first call, less the lag of reads, and now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use undrift::sandbox::{Call, Health, Outcome, Sandbox};

use super::documents::{Document, Wish, places};
use super::facts::{
    CLUSTER, Facts, NAMESPACES, NEEDING_STOP, Resource, is_admin, level, members, survey, value,
};
use super::reports::{INVOCATION, Reports, Written};

const GRACE: Duration = Duration::from_secs(600);
/// Five minutes, from a launch time that EC2 gives to the second.
const BOOTSTRAP: Duration = Duration::from_secs(299);
const PROTECTIONS: [(&str, &str); 3] = [
    ("disableApiTermination", "true"),
    ("disableApiStop", "true"),
    ("metadataOptions.httpTokens", "required"),
];

/// A broken promise.
#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    pub rule: Rule,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    UndeclaredWrite,
    WriteWhilePaused,
    WriteWithoutTable,
    StopWithoutLeave,
    StartNotOwed,
    ForgottenStopped,
    UncheckedRestart,
    LostAccess,
    LastAdminRemoved,
    EarlyPrune,
    WritersOverlap,
    ChainTooLong,
    MessagesBreed,
    InvocationFailed,
    DeadLetter,
    NotConverged,
    WritesGoOn,
    LimitPassed,
    Unreported,
}

pub type Verdict<T = ()> = Result<T, Breach>;

macro_rules! ensure {
    ($holds:expr, $rule:ident, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            use $crate::simulation::oracle::{Breach, Rule};
            return Err(Breach { rule: Rule::$rule, detail: format!($($detail)+) });
        }
    };
}
pub(super) use ensure;

/// Each value with the time from which it held.
struct Timeline<T>(Vec<(Timestamp, T)>);

impl<T: Default> Default for Timeline<T> {
    fn default() -> Self {
        Self(vec![(Timestamp::MIN, T::default())])
    }
}

impl<T> Timeline<T> {
    fn latest(&self) -> &T {
        &self.0.last().unwrap().1
    }

    fn between(&self, from: Timestamp, to: Timestamp) -> impl Iterator<Item = &T> {
        let first = self.0.partition_point(|(time, _)| *time < from).saturating_sub(1);
        self.0[first..].iter().take_while(move |(time, _)| *time <= to).map(|(_, value)| value)
    }
}

/// A resource's past.
#[derive(Default)]
struct Life {
    facts: Timeline<Facts>,
    /// When anyone but the function last changed it.
    tampered: Option<Timestamp>,
    /// When its journal was opened, while it has one.
    journal: Option<Timestamp>,
    /// The function stopped it, and it has not run since.
    is_owed_a_start: bool,
    /// The function has asked for a start since it opened the journal.
    was_started: bool,
    /// What its status checks said when the function last asked, unless it has been started since.
    health: Option<Health>,
    /// When someone else stopped it, and whether that was after the function had brought it back.
    stopped_by_other: Option<(Timestamp, bool)>,
    /// The values that it has been restarted for since the last `resume`.
    tried: BTreeMap<String, Option<String>>,
    stops: usize,
    was_terminated: bool,
}

pub struct Pause {
    /// Empty for everything.
    pub target: String,
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Default)]
pub struct Oracle {
    pub breach: Option<Breach>,
    pub lag: Duration,
    pub most_restarts: usize,
    pub pauses: Vec<Pause>,
    /// The document that a call is about to store or delete.
    pub editing: Option<(String, Option<Document>)>,
    /// The function's writes to EC2 and EKS, those that failed too.
    pub writes: Vec<Call>,
    pub calls: usize,
    pub reports: Reports,
    /// Whether a restart by the function has failed: at its start, at its status checks, or by a termination.
    pub has_failed_to_start: bool,

    documents: BTreeMap<String, Timeline<Option<Document>>>,
    lives: BTreeMap<Resource, Life>,
    invocations: BTreeMap<u64, Invocation>,
    /// The latest write to the cluster: its position among the calls, and its invocation.
    cluster_writes: Vec<(usize, u64)>,
    halted: Option<Timestamp>,
    resumed: Option<Timestamp>,
}

#[derive(Default)]
struct Invocation {
    began: Timestamp,
    has_read_table: bool,
    has_missed_table: bool,
    /// The position among the calls of its latest read of each entry.
    read: BTreeMap<Resource, usize>,
}

/// One landed write by the function, and the time that it can have known of.
struct Write<'a> {
    call: &'a Call,
    resource: &'a Resource,
    before: &'a Facts,
    after: &'a Facts,
    began: Timestamp,
    since: Timestamp,
}

impl Oracle {
    pub fn note(&mut self, verdict: Verdict) {
        self.breach = self.breach.take().or(verdict.err());
    }

    pub fn declare(&mut self, place: &str, document: Option<Document>, time: Timestamp) {
        self.documents.entry(place.into()).or_default().0.push((time, document));
    }

    pub fn resume_restarts(&mut self, now: Timestamp) {
        (self.halted, self.resumed) = (None, Some(now));
        self.lives.values_mut().for_each(|life| life.tried.clear());
    }

    pub fn stops(&self, resource: &Resource) -> usize {
        self.lives.get(resource).map_or(0, |life| life.stops)
    }

    pub fn is_restarting(&self) -> bool {
        self.lives.values().any(|life| life.is_owed_a_start || life.journal.is_some())
    }

    pub fn documents(&self) -> impl Iterator<Item = &Document> {
        self.documents.values().filter_map(|versions| versions.latest().as_ref())
    }

    fn versions(&self, place: &str, from: Timestamp, to: Timestamp) -> Vec<Option<&Document>> {
        self.documents.get(place).map_or(vec![None], |it| it.between(from, to).map(Option::as_ref).collect())
    }

    /// All that a resource's documents, each read apart, can have asked for in that time.
    pub fn wishes(&self, resource: &Resource, from: Timestamp, to: Timestamp) -> Vec<Wish> {
        let [weaker, stronger] = places(resource).map(|place| self.versions(&place, from, to));
        let pairs = weaker.iter().flat_map(|&one| stronger.iter().map(move |&other| [one, other]));
        pairs.flat_map(|pair| [from, to].map(|time| Wish::of(resource, pair, time))).collect()
    }

    pub fn after_call(&mut self, sandbox: &Sandbox, call: &Call) {
        let verdict = self.follow(sandbox, call);
        self.note(
            verdict
                .map_err(|it| Breach { detail: format!("{}\n  at {} {call}", it.detail, call.time), ..it }),
        );
    }

    fn follow(&mut self, sandbox: &Sandbox, call: &Call) -> Verdict {
        let is_done = call.outcome == Outcome::Done;
        if let Some(number) = call.invocation {
            self.follow_function(sandbox, call, number)?;
        } else if call.service == "ssm" && is_done {
            self.editing.take().into_iter().for_each(|(place, it)| self.declare(&place, it, call.time));
        }
        if call.is_resource_write() && is_done {
            self.look(sandbox, Some(call))?;
        }
        for (resource, life) in &self.lives {
            let is_remembered = !life.is_owed_a_start || life.journal.is_some();
            ensure!(
                is_remembered,
                ForgottenStopped,
                "{resource:?} is owed a start, and the table lacks that"
            );
        }
        Ok(())
    }

    fn follow_function(&mut self, sandbox: &Sandbox, call: &Call, number: u64) -> Verdict {
        self.calls += 1;
        self.reports.follow(call, number);
        let fresh = || Invocation { began: call.time, ..Invocation::default() };
        let invocation = self.invocations.entry(number).or_insert_with(fresh);
        let is_done = call.outcome == Outcome::Done;
        match call.action.as_str() {
            "BatchGetItem" => {
                invocation.has_read_table |= is_done;
                invocation.has_missed_table |= !is_done || call.fault.is_some();
            }
            "DescribeAccessEntry" => {
                let entry = Resource::of_principal(call.params["principalArn"].as_str().unwrap());
                invocation.read.insert(entry, self.calls);
            }
            "PutItem" if call.params["Item"]["pk"]["S"] == "restarts" => self.read_journals(sandbox)?,
            "DescribeInstanceStatus" => {
                let id = call.params["InstanceId"][0].as_str().unwrap();
                let health = sandbox.instances().into_iter().find(|it| it.id == id).map(|it| it.health);
                let life = self.lives.entry(Resource::Instance(id.into())).or_default();
                life.health = if is_done { health } else { life.health };
                self.has_failed_to_start |=
                    life.was_started && (!is_done || matches!(health, Some(Health::Impaired(_))));
            }
            "StartInstances" => {
                let id = Resource::Instance(call.params["InstanceId"][0].as_str().unwrap().into());
                self.lives.entry(id).or_default().was_started = true;
                self.has_failed_to_start |= !is_done;
            }
            _ => {}
        }
        if call.is_resource_write() {
            self.writes.push(call.clone());
        }
        if call.service == "eks" && call.write && is_done {
            self.check_turn(call, number)?;
        }
        Ok(())
    }

    fn read_journals(&mut self, sandbox: &Sandbox) -> Verdict {
        let item = sandbox.item("restarts", "-").unwrap_or_default();
        let restarts: Value = item["data"]["S"].as_str().map_or(Value::Null, |data| data.parse().unwrap());
        for (resource, life) in &mut self.lives {
            let is_open = restarts["journals"].get(resource.target()).is_some();
            if life.was_started && !is_open && restarts["halted"].is_null() && self.resumed < life.journal {
                // Only someone else's stop or termination ends a restart early with no halt.
                let is_done =
                    life.health == Some(Health::Ok) || life.tampered > life.journal.map(|it| it - self.lag);
                ensure!(is_done, UncheckedRestart, "{resource:?} has not passed its status checks");
            }
            life.journal = is_open.then(|| life.journal.unwrap_or(sandbox.now()));
            life.was_started &= is_open;
            self.has_failed_to_start |= is_open && life.was_terminated;
        }
        Ok(())
    }

    /// One writer at a time: nobody else wrote to the cluster between this one's read and its write.
    fn check_turn(&mut self, call: &Call, number: u64) -> Verdict {
        let tagged = || call.params["resourceArn"].as_str()?.rsplit('/').nth(1);
        let entry = Resource::of_principal(call.params["principalArn"].as_str().or_else(tagged).unwrap());
        let read = self.invocations[&number].read.get(&entry).copied().unwrap_or_default();
        let since = self.cluster_writes.iter().rev().take_while(|(position, _)| *position > read);
        let rival = since.map(|(_, writer)| *writer).find(|writer| *writer != number);
        ensure!(
            rival.is_none(),
            WritersOverlap,
            "invocation {rival:?} wrote to {CLUSTER} in {number}'s turn"
        );
        self.cluster_writes.push((self.calls, number));
        Ok(())
    }

    /// Takes in whatever has changed: by `call`, or else by time or by hand.
    pub fn look(&mut self, sandbox: &Sandbox, call: Option<&Call>) -> Verdict {
        let (mut found, now) = (survey(sandbox), sandbox.now());
        let began = call.and_then(|call| Some(self.invocations[&call.invocation?].began));
        let mut verdict = Ok(());
        for resource in BTreeSet::from_iter(found.keys().chain(self.lives.keys()).cloned()) {
            let after = found.remove(&resource).unwrap_or_default();
            let before = self.lives.entry(resource.clone()).or_default().facts.latest().clone();
            if before == after {
                continue;
            }
            if let Some((call, began)) = call.zip(began) {
                let (resource, before, after) = (&resource, &before, &after);
                let write = Write { call, resource, before, after, began, since: began - self.lag };
                self.expect_report(&write);
                verdict = verdict.and(self.check(sandbox, &write));
            }
            let life = self.lives.get_mut(&resource).unwrap();
            let is_up = |facts| matches!(value(facts, "power"), Some("running" | "pending"));
            match (is_up(&before), value(&after, "power")) {
                (true, Some("stopping")) if began.is_some() => {
                    (life.is_owed_a_start, life.stopped_by_other) = (true, None);
                    life.stops += 1;
                }
                (true, Some("stopping")) => {
                    (life.is_owed_a_start, life.stopped_by_other) = (false, Some((now, life.was_started)))
                }
                (true, Some("stopped")) => self.has_failed_to_start |= life.journal.is_some(),
                (_, Some("pending")) => (life.stopped_by_other, life.health) = (None, None),
                (_, Some("running")) => life.is_owed_a_start = false,
                (_, None) => (life.is_owed_a_start, life.was_terminated) = (false, true),
                _ => {}
            }
            life.tampered = if began.is_none() { Some(now) } else { life.tampered };
            life.facts.0.push((now, after));
        }
        verdict
    }

    fn expect_report(&mut self, &Write { call, resource, before, after, began, .. }: &Write<'_>) {
        let changed = before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path));
        let mut paths =
            Vec::from_iter(changed.filter(|path| !["power", "arn"].contains(&path.as_str())).cloned());
        let is_power = matches!(call.action.as_str(), "StopInstances" | "StartInstances");
        let journal = self.lives[resource].journal;
        // A restart's stops, changes and starts are reported together.
        let restart =
            journal.filter(|_| is_power || paths.iter().any(|path| NEEDING_STOP.contains(&path.as_str())));
        // A write of a whole set may be for one member, and carry the others as a stale read showed them.
        if call.action == "UpdateAccessEntry" {
            paths = vec!["kubernetesGroups".into(), "username".into()];
        } else if paths.iter().any(|path| path.starts_with("securityGroups")) {
            paths = vec!["securityGroups".into()];
        } else if restart.is_some() {
            paths = NEEDING_STOP.map(String::from).into();
        }
        if !paths.is_empty() && call.to_string().contains(resource.name()) {
            let (began, is_restart) =
                (restart.map_or(began, |opened| opened - INVOCATION), restart.is_some());
            self.reports.writes.push(Written {
                resource: resource.clone(),
                call: call.clone(),
                paths,
                began,
                is_restart,
            });
        }
    }

    fn check(&mut self, sandbox: &Sandbox, write: &Write<'_>) -> Verdict {
        let Write { call, resource, before, after, since, .. } = *write;
        let wishes = self.wishes(resource, since, call.time);
        match call.action.as_str() {
            "StopInstances" if value(after, "power") == Some("stopping") => {
                return self.check_stop(sandbox, write, &wishes);
            }
            "StartInstances" if value(after, "power") == Some("pending") => return self.check_start(write),
            _ => {}
        }
        let paths = BTreeSet::from_iter(before.keys().chain(after.keys()).map(String::as_str));
        let is_written = |path: &&str| match *path {
            "power" | "arn" => false,
            _ => before.get(*path) != after.get(*path) && (!after.is_empty() || *path == "state"),
        };
        for path in paths.into_iter().filter(is_written) {
            self.check_path(write, &wishes, path)?;
        }
        if matches!(resource, Resource::Entry(_)) {
            self.check_access(write, &wishes)?;
            self.check_prune(write, &wishes)?;
        }
        Ok(())
    }

    fn check_path(&mut self, write: &Write<'_>, wishes: &[Wish], path: &str) -> Verdict {
        let Write { call, resource, after, since, .. } = *write;
        let (life, written) = (&self.lives[resource], value(after, path));
        let had = |from, path, held| life.facts.between(from, call.time).any(|it| value(it, path) == held);
        if let Some(opened) = life.journal.filter(|_| life.was_started && path == "instanceType")
            && had(opened - self.lag, path, written)
        {
            // The old type goes back, whatever the documents and the pauses now say.
            self.halted = Some(call.time).filter(|_| self.resumed < Some(opened));
            return Ok(());
        }
        // AWS takes these only as whole sets, so what a lagging read showed is written with the rest.
        let is_whole = call.action == "UpdateAccessEntry" || path.starts_with("securityGroups");
        let is_carried = is_whole && had(since, path, written);
        let is_allowed = is_carried || wishes.iter().any(|wish| wish.allows(path, written));
        ensure!(is_allowed, UndeclaredWrite, "{resource:?}: nothing asked for {path} = {written:?}");
        self.check_brakes(write, written.is_some_and(|written| PROTECTIONS.contains(&(path, written))))?;

        let life = self.lives.get_mut(resource).unwrap();
        if life.is_owed_a_start && NEEDING_STOP.contains(&path) {
            life.tried.insert(path.into(), written.map(Into::into));
        }
        Ok(())
    }

    fn check_brakes(&self, write: &Write<'_>, is_protection: bool) -> Verdict {
        let Write { call, resource, began, .. } = *write;
        let invocation = &self.invocations[&call.invocation.unwrap()];
        if is_protection && invocation.has_missed_table {
            return Ok(());
        }
        ensure!(invocation.has_read_table, WriteWithoutTable, "{resource:?}: a pause may have gone unseen");
        let covers = |it: &Pause| resource.target().starts_with(&it.target);
        let is_paused = self.pauses.iter().any(|it| covers(it) && it.from < began && call.time < it.until);
        ensure!(!is_paused, WriteWhilePaused, "{resource:?} is paused");
        Ok(())
    }

    fn check_stop(&mut self, sandbox: &Sandbox, write: &Write<'_>, wishes: &[Wish]) -> Verdict {
        let Write { call, resource, began, since, .. } = *write;
        let life = &self.lives[resource];
        if life.was_started {
            // The second stop of one restart rolls it back, whatever the documents and the pauses now say.
            let is_unwell = life.health != Some(Health::Ok);
            ensure!(
                is_unwell,
                StopWithoutLeave,
                "{resource:?} passes its status checks, and is stopped again"
            );
            return Ok(());
        }
        self.check_brakes(write, false)?;
        let is_unwell = matches!(life.health, Some(Health::Impaired(_)));
        ensure!(!is_unwell, StopWithoutLeave, "{resource:?} fails its status checks");
        let calls_for_it = |wish: &Wish, path: &str| {
            let Some(want) = wish.wants(path).filter(|want| want.enforced) else { return false };
            life.tried.get(path) != Some(&want.value)
                && life.facts.between(since, call.time).any(|it| value(it, path) != want.value.as_deref())
        };
        let has_leave = wishes.iter().any(|wish| {
            !wish.broken
                && (wish.leave.is_open(began) || wish.leave.is_open(call.time))
                && NEEDING_STOP.iter().any(|path| calls_for_it(wish, path))
        });
        ensure!(
            has_leave,
            StopWithoutLeave,
            "{resource:?} has no leave, or no value that is yet to be tried"
        );
        let launched = sandbox.instance(&resource.target()).launch_time;
        let is_ready = launched >= since || call.time >= launched + BOOTSTRAP;
        ensure!(is_ready, StopWithoutLeave, "{resource:?} was launched at {launched}");
        let is_halted = self.halted.is_some_and(|halted| Some(halted) < life.journal);
        ensure!(!is_halted, StopWithoutLeave, "a restart failed, and nobody has resumed");
        let down = self.lives.values().filter(|life| life.is_owed_a_start).count();
        ensure!(down < self.most_restarts, StopWithoutLeave, "{down} instances are down already");

        let is_still_wanted = |path: &String, tried: &mut Option<String>| {
            wishes.iter().all(|wish| wish.wants(path).is_none_or(|want| want.value == *tried))
        };
        self.lives.get_mut(resource).unwrap().tried.retain(is_still_wanted);
        Ok(())
    }

    /// Someone else's stop can be taken for the function's own only if the two came together.
    fn check_start(&self, Write { resource, since, .. }: &Write<'_>) -> Verdict {
        let life = &self.lives[*resource];
        let is_owed = life.journal.is_some_and(|opened| {
            life.stopped_by_other.is_none_or(|(stopped, was_back)| match was_back {
                true => stopped >= *since,
                false => opened < stopped + self.lag + Duration::from_secs(30),
            })
        });
        ensure!(is_owed, StartNotOwed, "someone else stopped {resource:?}");
        Ok(())
    }

    fn check_access(&self, write: &Write<'_>, wishes: &[Wish]) -> Verdict {
        let Write { resource, before, after, since, .. } = *write;
        let is_known = |life: &Life| life.tampered < Some(since);
        if is_known(&self.lives[resource]) {
            let declared = Vec::from_iter(wishes.iter().filter(|wish| !wish.broken).map(Wish::facts));
            for namespace in NAMESPACES {
                let due = declared.iter().chain([before]).map(|it| level(it, namespace)).min().unwrap();
                ensure!(
                    level(after, namespace) >= due,
                    LostAccess,
                    "{resource:?} lost access to {namespace}"
                );
            }
            for (group, _) in members(before, "kubernetesGroups") {
                let has = |facts: &Facts| facts.contains_key(&format!("kubernetesGroups.{group}"));
                ensure!(has(after) || !declared.iter().all(has), LostAccess, "{resource:?} lost {group}");
            }
        }
        if is_admin(before) && !is_admin(after) {
            let may_seem_admin = |life: &Life| {
                is_admin(life.facts.latest())
                    || (!is_known(life) && life.facts.between(since, Timestamp::MAX).any(is_admin))
            };
            let has_another =
                self.lives.iter().any(|(other, life)| other != resource && may_seem_admin(life));
            let is_excused = !is_known(&self.lives[resource]);
            ensure!(has_another || is_excused, LastAdminRemoved, "{resource:?} was the last admin");
        }
        Ok(())
    }

    /// This very entry, and these very documents, were there ten minutes ago.
    fn check_prune(&self, write: &Write<'_>, wishes: &[Wish]) -> Verdict {
        let Write { call, resource, after, since, .. } = *write;
        if !after.is_empty() || wishes.iter().any(|wish| !wish.stray && wish.allows("state", None)) {
            return Ok(());
        }
        let (facts, then) = (&self.lives[resource].facts, call.time - GRACE);
        let is_old = facts
            .between(since, call.time)
            .filter_map(|it| it.get("arn"))
            .any(|arn| facts.between(Timestamp::MIN, then).any(|earlier| earlier.get("arn") == Some(arn)));
        let are_old = places(resource).iter().all(|place| {
            let earlier = self.versions(place, Timestamp::MIN, then);
            self.versions(place, since, call.time).iter().any(|version| earlier.contains(version))
        });
        ensure!(is_old && are_old, EarlyPrune, "{resource:?} has not been undeclared for ten minutes");
        Ok(())
    }
}

//! What must hold after every call. It knows the documents that the simulation wrote, the sandbox's
//! state and its calls, and nothing of how undrift decides.
//!
//! An invocation may act on whatever was true between its first call, less the lag of reads, and now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use undrift::sandbox::{Call, Health, Outcome, Sandbox};

use super::access::{Access, Change, Command};
use super::documents::{Document, Wish, places};
use super::facts::{
    ADMIN, CLUSTER, Facts, NAMESPACES, NEEDING_STOP, Resource, is_admin, level, members, survey, value,
};
use super::holders::Holders;
use super::named::shared_writes;
use super::reports::{INVOCATION, Reports, Written, may_name};

const GRACE: Duration = Duration::from_secs(600);
/// Five minutes, from a launch time that EC2 gives to the second.
const BOOTSTRAP: Duration = Duration::from_secs(299);
/// No event names a last admin when another admin appears, so it is checked again within this time.
const LAST_ADMIN_POLL: Duration = Duration::from_secs(30 * 60);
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
    CrossedAccounts,
    EnteredUncovered,
    DelayedByAnother,
    DeadLetter,
    NotConverged,
    WritesGoOn,
    LimitPassed,
    GrantOutlived,
    GrantNotInForce,
    IntruderKept,
    Unreported,
    Misrecorded,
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
    pub access: Access,
    pub holders: Holders,
    pub reports: Reports,
    /// Whether a restart by the function has failed: at its start, at its status checks, or by a termination.
    pub has_failed_to_start: bool,
    /// Whether SQS has taken a message whose sender may not know that.
    pub has_copies: bool,

    documents: BTreeMap<String, Timeline<Option<Document>>>,
    lives: BTreeMap<Resource, Life>,
    invocations: BTreeMap<u64, Invocation>,
    /// The latest write to the cluster: its position among the calls, and its invocation.
    cluster_writes: Vec<(usize, u64)>,
    /// How many commands have begun. Each is checked as an invocation, numbered down from the highest number.
    commands: u64,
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

impl<'a> Write<'a> {
    fn change(&self, wishes: &'a [Wish]) -> Change<'a> {
        Change { resource: self.resource, before: self.before, after: self.after, wishes, since: self.since }
    }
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

    pub fn end_pauses(&mut self, is_meant: impl Fn(&str) -> bool, now: Timestamp) {
        for pause in self.pauses.extract_if(.., |pause| is_meant(&pause.target)) {
            let paused = self.lives.keys().filter(|it| it.target().starts_with(&pause.target));
            paused.for_each(|resource| self.access.excuse(resource, pause.until.min(now)));
        }
    }

    pub fn begin_command(&mut self, command: Command) {
        (self.access.command, self.commands) = (Some(command), self.commands + 1);
    }

    pub fn end_command(&mut self, has_succeeded: bool, now: Timestamp) {
        let Command { resource, began, .. } = self.access.command.clone().unwrap();
        if has_succeeded {
            // A stale read can show access that was taken away just before the command began.
            let was_changed = self
                .lives
                .get(&resource)
                .is_some_and(|it| it.facts.between(began - self.lag, began).count() > 1);
            let is_disturbed = was_changed || self.is_disturbed(&resource, began - self.lag, now);
            // The function may also take it away, on older documents, just after the command has read it.
            let life = self.lives.get(&resource).into_iter();
            let shown = Vec::from_iter(life.flat_map(|life| life.facts.between(began, now)));
            let verdict = self.access.confirm(&shown, now, self.lag, is_disturbed);
            self.note(verdict);
        }
        self.access.command = None;
    }

    /// Whether someone else changed the entry or its documents in that time.
    fn is_disturbed(&self, resource: &Resource, from: Timestamp, to: Timestamp) -> bool {
        self.lives.get(resource).is_some_and(|life| life.tampered >= Some(from))
            || places(resource).iter().any(|place| self.versions(place, from, to).len() > 1)
    }

    /// Checks that no granted or undeclared access has stayed for too long.
    pub fn check_deadlines(&mut self, now: Timestamp) {
        let wish = |oracle: &Self, resource: &Resource| oracle.wishes(resource, now, now).pop().unwrap();
        for resource in self.access.watched() {
            let (live, own) = (self.lives[&resource].facts.latest().clone(), wish(self, &resource));
            let stays_admin = |other: &Resource, life: &Life| {
                let wish = wish(self, other);
                let is_to_go = wish.wants("state").is_some_and(|it| it.value.is_none())
                    || wish.wants(ADMIN).is_some_and(|it| it.value.as_deref() != Some("cluster"));
                is_admin(&self.access.standing(other, life.facts.latest())) && !is_to_go
            };
            let has_successor =
                self.lives.iter().any(|(other, life)| *other != resource && stays_admin(other, life));
            if is_admin(&live) && !has_successor {
                self.access.excuse(&resource, now + LAST_ADMIN_POLL);
            }
            let lists_it = |document: &&Document| document.entries.contains_key(resource.name());
            if self.documents().filter(lists_it).any(|document| document.report || document.broken) {
                self.access.excuse(&resource, now);
            }
            let pauses = self.pauses.iter().filter(|pause| resource.target().starts_with(&pause.target));
            let paused_until = pauses.map(|pause| pause.until).max().unwrap_or_default();
            let verdict = self.access.check_ended((&resource, &live, &own), paused_until, now, self.lag);
            self.note(verdict);
        }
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

    /// Returns when this very entry was first seen.
    fn created(&self, resource: &Resource, entry: &Facts) -> Timestamp {
        let mut states = self.lives[resource].facts.0.iter();
        states.find(|(_, earlier)| earlier.get("arn") == entry.get("arn")).unwrap().0
    }

    /// Returns all that the documents can have asked for while the very entry that is written had a grant.
    fn wishes_during_grants(&self, write: &Write<'_>) -> Vec<Wish> {
        let (resource, now) = (write.resource, write.call.time);
        let from = self.created(resource, write.before);
        let times = self.access.grant_times(resource, now).into_iter();
        let spans = times.map(|(began, ended)| (began.max(from) - self.lag, now.min(ended + self.lag)));
        spans.filter(|(from, to)| from <= to).flat_map(|(from, to)| self.wishes(resource, from, to)).collect()
    }

    pub fn after_call(&mut self, sandbox: &Sandbox, call: &Call) {
        self.check_deadlines(call.time);
        self.access.follow_call(call);
        self.holders.follow_call(call);
        let of_command = (self.access.command.is_some() && call.invocation.is_none())
            .then(|| Call { invocation: Some(u64::MAX - self.commands), ..call.clone() });
        let verdict = self.follow(sandbox, of_command.as_ref().unwrap_or(call));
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
            "SendMessageBatch" => self.has_copies |= is_done && call.fault.is_some(),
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
            self.check_named(call, self.invocations[&number].began - self.lag)?;
        }
        if call.service == "eks" && call.write && is_done {
            self.check_turn(call, number)?;
        }
        Ok(())
    }

    /// A call for many instances names only those that needed its value. `look` sees only those that it changed.
    fn check_named(&self, call: &Call, since: Timestamp) -> Verdict {
        for (resource, path, written) in shared_writes(call) {
            let is_asked =
                self.wishes(&resource, since, call.time).iter().any(|it| it.allows(&path, written));
            let mut past = self.lives[&resource].facts.between(since, call.time);
            let differed = past.any(|facts| value(facts, &path) != written);
            ensure!(is_asked && differed, UndeclaredWrite, "{resource:?} did not need {path} = {written:?}");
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
                if call.by_function() {
                    self.expect_report(&write);
                }
                verdict = verdict.and(self.check(sandbox, &write));
            }
            if matches!(resource, Resource::Entry(_)) {
                self.holders.follow_change(&resource, [&before, &after], call, now);
                let since = began.unwrap_or(now) - self.lag;
                let wishes = &self.wishes(&resource, since, now);
                let change = Change { resource: &resource, before: &before, after: &after, wishes, since };
                // An entry that a test seeds comes with no event, so nothing is due at once.
                if call.is_some() || after.is_empty() {
                    self.access.follow_change(&change, began.is_some(), now);
                }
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
        if !paths.is_empty() && may_name(&call.to_string(), resource.name()) {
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
            self.access.check_kept(&write.change(&wishes), call.time)?;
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
        // An entry that is created for a grant is made whole, even beside a broken document.
        let is_new_for_grant = self.access.has_had_grant(resource) && had(since, "state", None);
        let is_allowed = is_carried
            || (is_new_for_grant && wishes.iter().any(|wish| wish.asks_for(path, written)))
            || self.is_for_grant(write, wishes, path)
            || wishes.iter().any(|wish| wish.allows(path, written));
        ensure!(is_allowed, UndeclaredWrite, "{resource:?}: nothing asked for {path} = {written:?}");
        self.check_brakes(write, written.is_some_and(|written| PROTECTIONS.contains(&(path, written))))?;

        let life = self.lives.get_mut(resource).unwrap();
        if life.is_owed_a_start && NEEDING_STOP.contains(&path) {
            life.tried.insert(path.into(), written.map(Into::into));
        }
        Ok(())
    }

    fn is_for_grant(&self, write: &Write<'_>, wishes: &[Wish], path: &str) -> bool {
        self.access.first_grant(write.resource).is_some_and(|first| {
            let is_disturbed = self.is_disturbed(write.resource, first - self.lag, write.call.time);
            self.access.allows(&write.change(wishes), path, is_disturbed)
        })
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
            // A grant ends even while a document is broken, and leaves what the others declare.
            let has_had_grant = self.access.has_had_grant(resource);
            let counts = |wish: &&Wish| !wish.broken || has_had_grant || wish.allows("state", None);
            let declared = Vec::from_iter(wishes.iter().filter(counts).map(Wish::facts));
            let standing = &self.access.still_standing(resource, before, &self.wishes_during_grants(write));
            for namespace in NAMESPACES {
                let due = declared.iter().chain([standing]).map(|it| level(it, namespace)).min().unwrap();
                ensure!(
                    level(after, namespace) >= due,
                    LostAccess,
                    "{resource:?} lost access to {namespace}"
                );
            }
            for (group, _) in members(standing, "kubernetesGroups") {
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

    /// This very entry was there, and was undeclared, ten minutes ago or earlier.
    fn check_prune(&self, write: &Write<'_>, wishes: &[Wish]) -> Verdict {
        let Write { call, resource, after, since, .. } = *write;
        let deletes = |wish: &Wish| !wish.stray && wish.allows("state", None);
        // A grant puts off a deletion that a document asks for, and the document may be gone by its end.
        if !after.is_empty() || wishes.iter().chain(&self.wishes_during_grants(write)).any(deletes) {
            return Ok(());
        }
        if self.access.is_granted(resource, "state") {
            return Ok(());
        }
        let (facts, then) = (&self.lives[resource].facts, call.time - GRACE);
        let is_old = facts.between(since, call.time).filter(|it| it.contains_key("arn")).any(|entry| {
            let created = self.created(resource, entry);
            created <= then && self.wishes(resource, created - self.lag, then).iter().any(|wish| wish.stray)
        });
        ensure!(is_old, EarlyPrune, "{resource:?} has not been undeclared for ten minutes");
        Ok(())
    }
}

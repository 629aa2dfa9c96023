//! What must come about once faults and edits have stopped.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use undrift::model::Outcome;
use undrift::sandbox::{Health, Schedule};

use super::documents::{Leave, Want, Wish};
use super::facts::{ADMIN, Facts, NEEDING_STOP, Resource, entry, is_admin, survey, value};
use super::oracle::{Verdict, ensure};
use super::run::{ROLES, Simulation, minutes};

/// In steps of ten minutes: more than the longest wait of a fight, which is six hours.
const STEPS: usize = 42;

/// A path that is not as declared, and the reasons for which it may stay so.
#[derive(Debug)]
struct Difference {
    resource: Resource,
    #[expect(dead_code, reason = "a breach shows it")]
    what: String,
    excuses: BTreeSet<&'static str>,
}

fn last_admin(live: &BTreeMap<Resource, Facts>) -> Option<Resource> {
    let mut admins = live.iter().filter(|(_, facts)| is_admin(facts));
    admins.next().filter(|_| admins.next().is_none()).map(|(resource, _)| resource.clone())
}

impl Simulation {
    /// Ends the faults but for the lag of reads, and waits until each resource is as declared or held
    /// for a reason that is true. Not even a sweep may then write.
    pub async fn converge(&self, with_sweeps: bool) -> Verdict {
        let (sandbox, pump) = (&self.world.sandbox, &self.world.pump);
        let lag = self.oracle().lag;
        sandbox.clear_faults();
        self.oracle().access.end_trouble(sandbox.now());
        self.lag(lag, false);
        self.remark(|| "the faults stop".into());

        for step in 1..=STEPS {
            let writes = self.oracle().writes.len();
            if with_sweeps {
                pump.fire(Schedule::Sweep);
            }
            self.pass(minutes(10)).await?;
            let is_quiet = self.oracle().writes.len() == writes;
            let verdict = if is_quiet || step == STEPS { self.is_settled().await } else { continue };
            if verdict.is_ok() || step == STEPS {
                verdict?;
                break;
            }
        }

        let writes = self.oracle().writes.len();
        pump.fire(Schedule::Sweep);
        self.pass(minutes(15)).await?;
        let later = self.oracle().writes.get(writes).map(|call| format!("{} {call}", call.time));
        ensure!(later.is_none(), WritesGoOn, "all was settled before {later:?}");
        self.oracle().reports.check(sandbox)?;

        let differences = self.differences();
        let targets = |is_meant: fn(&&Difference) -> bool| {
            differences.iter().filter(is_meant).map(|it| it.resource.target()).collect()
        };
        self.check_open_findings(&targets(|_| true), &targets(|it| !it.excuses.contains("invalid"))).await
    }

    async fn is_settled(&self) -> Verdict {
        let now = self.world.sandbox.now();
        ensure!(!self.oracle().is_restarting(), ForgottenStopped, "a restart never ends");
        let is_ahead = |time: Timestamp| time > now;
        let has_more_to_come = {
            let oracle = self.oracle();
            let mut expiries =
                oracle.documents().flat_map(|it| it.entries.values()).filter_map(|it| it.expires);
            expiries.any(is_ahead)
                || oracle.access.grants.values().any(|grant| is_ahead(grant.is_over_by))
                || oracle.pauses.iter().any(|pause| is_ahead(pause.until))
        };
        ensure!(
            !has_more_to_come,
            NotConverged,
            "an expiry, or the end of a grant or a pause, is still ahead"
        );

        // The last admin's grant ends at a poll, up to half an hour after another admin has appeared.
        let admins = survey(&self.world.sandbox).into_iter().filter(|(_, facts)| is_admin(facts));
        for (admin, _) in admins.filter(|(it, _)| self.oracle().access.has_had_grant(it)) {
            let plan = self.world.beside_the_stack(self.world.plan(&admin.target())).await;
            let mut changes = plan.resources.iter().flat_map(|it| &it.changes);
            let is_due = changes.any(|it| it.outcome == Outcome::Planned);
            ensure!(!is_due, NotConverged, "a write to {admin:?} is still due");
        }

        let (differences, last_admin) = (self.differences(), last_admin(&survey(&self.world.sandbox)));
        let unexcused = Vec::from_iter(differences.iter().filter(|it| it.excuses.is_empty()));
        ensure!(unexcused.is_empty(), NotConverged, "nothing excuses {unexcused:?}");
        for resource in BTreeSet::from_iter(differences.iter().map(|it| &it.resource)) {
            let plan = self.world.beside_the_stack(self.world.plan(&resource.target())).await;
            let report = plan.resources.iter().find(|it| it.target.to_string() == resource.target()).unwrap();
            let reasons =
                report.changes.iter().map(|it| it.reason.map_or("none".into(), |it| it.to_string()));
            let mut given = BTreeSet::from_iter(reasons);
            given.extend(report.error.iter().map(|_| report.status.to_string()));
            let own = Vec::from_iter(differences.iter().filter(|it| it.resource == *resource));
            let excuses =
                |difference: &Difference, reason: &String| difference.excuses.contains(reason.as_str());
            // These reasons can be about what no document declares, such as a grant that has run out.
            let needs_no_difference = |reason: &str| {
                reason == "undeclared" || (reason == "lockout" && last_admin.as_ref() == Some(resource))
            };
            let is_explained = own.iter().all(|it| given.iter().any(|reason| excuses(it, reason)))
                && given
                    .iter()
                    .all(|reason| needs_no_difference(reason) || own.iter().any(|it| excuses(it, reason)));
            ensure!(is_explained, NotConverged, "undrift says {given:?} of {own:?}");
        }
        Ok(())
    }

    fn differences(&self) -> Vec<Difference> {
        let (mut live, now) = (survey(&self.world.sandbox), self.world.sandbox.now());
        for role in ROLES {
            live.entry(entry(role)).or_default();
        }
        let last_admin = last_admin(&live);
        let mut differences = Vec::new();
        for (resource, facts) in &live {
            let wish = self.oracle().wishes(resource, now, now).pop().unwrap();
            for (path, want) in wish.differences(facts) {
                let mut excuses = self.excuses(resource, facts, &wish, &path, &want);
                // Of admins that are all to go, one stays as the last, even while the limit or a broken document
                // holds the others.
                let is_held = excuses.contains("limit") || excuses.contains("invalid");
                let may_be_last = last_admin.as_ref() == Some(resource) || (is_admin(facts) && is_held);
                if may_be_last && (path == ADMIN || path == "state") {
                    excuses.insert("lockout");
                }
                let what = format!("{path} is {:?}, not {:?}", value(facts, &path), want.value);
                differences.push(Difference { resource: resource.clone(), what, excuses });
            }
        }
        differences
    }

    fn excuses(
        &self,
        resource: &Resource,
        facts: &Facts,
        wish: &Wish,
        path: &str,
        want: &Want,
    ) -> BTreeSet<&'static str> {
        let oracle = self.oracle();
        let needs_restart = NEEDING_STOP.contains(&path) && value(facts, "power") == Some("running");
        let has_no_leave = match wish.leave {
            // One that closes by ten o'clock may have closed before the history's last edit.
            Leave::Window(_, to) => to <= 600 && self.world.sandbox.now().as_second() / 60 % 1440 >= to,
            leave => leave == Leave::Never,
        };
        let may_restart = needs_restart && !has_no_leave;
        let is_swap = path == "iamInstanceProfile" && facts.contains_key(path);
        let is_impaired =
            || matches!(self.world.sandbox.instance(&resource.target()).health, Health::Impaired(_));
        let keeps_any_entry = || {
            let now = self.world.sandbox.now();
            let mut entries =
                survey(&self.world.sandbox).into_keys().filter(|it| matches!(it, Resource::Entry(_)));
            entries.any(|it| {
                oracle
                    .wishes(&it, now, now)
                    .pop()
                    .unwrap()
                    .wants("state")
                    .is_some_and(|it| it.value.is_some())
            })
        };
        let excuses = [
            ("invalid", wish.broken),
            // Beside a broken document, an undeclared entry is reported and not written.
            ("undeclared", wish.broken && wish.stray),
            ("report-mode", !want.enforced),
            ("limit", wish.revokes && !keeps_any_entry()),
            ("needs-stop", needs_restart && has_no_leave),
            ("unsupported", needs_restart && value(facts, "disableApiStop") == Some("true")),
            ("unsupported", may_restart && is_impaired()),
            ("unsupported", is_swap && value(facts, "power") == Some("stopped")),
            ("restart-tried", may_restart && oracle.stops(resource) > 0),
            ("restarts-halted", may_restart && oracle.has_failed_to_start),
        ];
        excuses.into_iter().filter_map(|(reason, applies)| applies.then_some(reason)).collect()
    }
}

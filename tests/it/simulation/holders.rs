//! The oracle's own record of who held what, and its comparison with the answer of `undrift access`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use undrift::sandbox::{Call, Outcome};

use super::facts::{Facts, Resource, is_access};
use super::oracle::{Verdict, ensure};

/// As docs/audit.md states it.
const RESOLUTION: Duration = Duration::from_secs(90);
/// Rows are timed to the second.
const ROUNDING: Duration = Duration::from_secs(2);
/// SQS hides the message of an invocation that died for this long.
const HIDDEN: Duration = Duration::from_secs(180);
const STEP: Duration = Duration::from_secs(5);

/// An entry, and the path of one of its policies or groups.
type Subject = (Resource, String);

#[derive(Clone, Debug)]
struct Change {
    time: Timestamp,
    /// The scope from then on, which is empty for a group.
    held: Option<String>,
    has_event: bool,
    is_undrifts: bool,
}

#[derive(Clone, Default)]
pub struct Holders {
    /// How late an event can be, or `None` if events can be lost.
    pub event_delay: Option<Duration>,
    changes: BTreeMap<Subject, Vec<Change>>,
    /// When a call of the function's failed.
    faults: Vec<Timestamp>,
    /// When each sweep began and finished.
    sweeps: Vec<(Timestamp, Timestamp)>,
    running: Option<Timestamp>,
}

#[derive(Debug)]
struct Row {
    subject: Subject,
    scope: String,
    from: Timestamp,
    to: Timestamp,
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str().map(|text| text.parse().unwrap())
}

fn row(row: &Value) -> Row {
    let text = |name: &str| row[name].as_str().unwrap_or_default();
    let field = if text("kind") == "policy" { "accessPolicies" } else { "kubernetesGroups" };
    Row {
        subject: (Resource::of_principal(text("principal")), format!("{field}.{}", text("name"))),
        scope: text("scope").into(),
        from: time(&row["from"]).unwrap(),
        to: time(&row["to"]).unwrap_or(Timestamp::MAX),
    }
}

impl Holders {
    pub fn follow_call(&mut self, call: &Call) {
        if call.by_function() && (call.fault.is_some() || call.outcome == Outcome::NeverArrived) {
            self.faults.push(call.time);
        }
        let item = &call.params["Item"];
        if call.outcome == Outcome::Done && item["pk"]["S"] == "sweeps" {
            let sweeps: Value = serde_json::from_str(item["data"]["S"].as_str().unwrap()).unwrap();
            let running = time(&sweeps["running"][1]);
            self.sweeps.extend(self.running.filter(|_| running.is_none()).map(|began| (began, call.time)));
            self.running = running;
        }
    }

    /// `call` is `None` for a change that sends no event.
    pub fn follow_change(
        &mut self,
        entry: &Resource,
        [before, after]: [&Facts; 2],
        call: Option<&Call>,
        time: Timestamp,
    ) {
        let paths = BTreeSet::from_iter(before.keys().chain(after.keys()));
        for path in paths.into_iter().filter(|path| is_access(path) && *path != "username") {
            if before.get(path) != after.get(path) {
                let (has_event, is_undrifts) = (call.is_some(), call.is_some_and(Call::by_function));
                let change = Change { time, held: after.get(path).cloned(), has_event, is_undrifts };
                self.changes.entry((entry.clone(), path.clone())).or_default().push(change);
            }
        }
    }

    /// Returns by when the record must show something that undrift could learn of at `time`.
    fn after_faults(&self, time: Timestamp) -> Timestamp {
        // Each retry of a message waits three times as long as the one before.
        let extend = |due: Timestamp, &fault: &Timestamp| match (time..=due).contains(&fault) {
            true => fault + HIDDEN.max(2 * time.duration_until(fault).unsigned_abs()) + RESOLUTION,
            false => due,
        };
        self.faults.iter().fold(time + RESOLUTION, extend)
    }

    fn due(&self, change: &Change, gaps: &[(Timestamp, Timestamp)], lag: Duration) -> Timestamp {
        let sweep = self.sweeps.iter().find(|(began, _)| *began >= change.time + lag);
        let swept = sweep.map_or(Timestamp::MAX, |(_, finished)| self.after_faults(*finished));
        let Some(delay) = self.event_delay.filter(|_| change.has_event) else { return swept };
        let due = (0..=delay.as_secs())
            .map(|late| self.after_faults(change.time + Duration::from_secs(late)))
            .max()
            .unwrap();
        match gaps.iter().filter(|(from, to)| *from <= due && change.time <= *to).map(|(_, to)| *to).max() {
            Some(end) if end == Timestamp::MAX => Timestamp::MAX,
            end => end.map_or(due, |end| due.max(self.after_faults(end))),
        }
    }

    /// Compares `answer` with what really happened until `now`. Returns how many rows it could confirm.
    pub fn check(&self, answer: &Value, lag: Duration, now: Timestamp) -> Verdict<usize> {
        let rows = Vec::from_iter(answer["access"].as_array().unwrap().iter().map(row));
        // A missing sweep excuses nothing here, since `due` knows which changes need one.
        let gaps = answer["gaps"].as_array().unwrap().iter().filter(|gap| gap["reason"] != "no-sweep");
        let gaps = gaps.map(|gap| {
            (time(&gap["from"]).unwrap_or(Timestamp::MIN), time(&gap["to"]).unwrap_or(Timestamp::MAX))
        });
        let gaps = Vec::from_iter(gaps);
        let is_in_gap = |moment: Timestamp| {
            // The entries are read in the first moments after a gap.
            let end = |to: Timestamp| if to == Timestamp::MAX { to } else { self.after_faults(to) };
            gaps.iter().any(|&(from, to)| from <= moment && moment <= end(to))
        };

        for row in &rows {
            let changes = self.changes.get(&row.subject).map_or(&[][..], Vec::as_slice);
            let ends = changes.iter().skip(1).map(|next| self.due(next, &gaps, lag)).chain([Timestamp::MAX]);
            let was_held = changes.iter().zip(ends).any(|(change, end)| {
                change.held.as_ref() == Some(&row.scope)
                    && change.time - ROUNDING <= row.to
                    && row.from <= end
            });
            ensure!(was_held, Misrecorded, "{row:?} never was: {changes:?}");
        }

        let mut confirmed = BTreeSet::new();
        for (subject, changes) in &self.changes {
            let own = Vec::from_iter(rows.iter().enumerate().filter(|(_, row)| row.subject == *subject));
            for (earlier, change) in changes.iter().zip(&changes[1..]) {
                let is_calm = !self
                    .faults
                    .iter()
                    .any(|fault| (change.time - RESOLUTION..change.time + RESOLUTION).contains(fault));
                // undrift must have been able to read it before it wrote.
                let was_shown = earlier.time + lag + STEP < change.time;
                if let Some(scope) =
                    earlier.held.as_ref().filter(|_| change.is_undrifts && is_calm && was_shown)
                {
                    let covers = |row: &Row| {
                        row.scope == *scope && row.from <= change.time && change.time - ROUNDING <= row.to
                    };
                    ensure!(
                        own.iter().any(|(_, row)| covers(row)),
                        Misrecorded,
                        "undrift ended {subject:?} at {}: {own:?}",
                        change.time
                    );
                }
            }
            let unsure = Vec::from_iter(
                changes.iter().map(|change| change.time - ROUNDING..=self.due(change, &gaps, lag)),
            );
            let moments = std::iter::successors(Some(changes[0].time), |moment| Some(*moment + STEP));
            for moment in moments.take_while(|moment| *moment < now) {
                if is_in_gap(moment) || unsure.iter().any(|period| period.contains(&moment)) {
                    continue;
                }
                let truth =
                    changes.iter().rfind(|change| change.time <= moment).and_then(|it| it.held.as_ref());
                let said = Vec::from_iter(own.iter().filter(|(_, row)| (row.from..row.to).contains(&moment)));
                let is_right = said.iter().map(|(_, row)| &row.scope).eq(truth);
                ensure!(is_right, Misrecorded, "{subject:?} was {truth:?} at {moment}: {own:?}\n{changes:?}");
                confirmed.extend(said.iter().map(|(at, _)| *at));
            }
        }
        Ok(confirmed.len())
    }
}

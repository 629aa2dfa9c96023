//! Once drift has ended, each finding that was opened in EventBridge or Security Hub has been resolved.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use undrift::model::{Reason, Status};
use undrift::sandbox::{Effect, Fault};

use super::oracle::{Verdict, ensure};
use super::run::Simulation;
use crate::outlets::schema_check;

impl Simulation {
    /// Creates the outlets. Until the faults stop, each call to the two that follow findings may fail.
    pub fn add_unreliable_outlets(&self) {
        self.world.create_outlets();
        for action in ["PutEvents", "BatchImportFindings"] {
            for effect in [Effect::Deny, Effect::DropReply, Effect::fail_entries("InternalFailure", "")] {
                self.world.sandbox.inject(Fault::new(effect).on(action).probability(0.15));
            }
        }
    }

    /// Call it after a sweep of a settled account. `drifted` are the resources that the oracle finds different
    /// from their declarations, and `reported` those of them that no broken document keeps undrift from checking.
    pub async fn check_open_findings(
        &self,
        drifted: &BTreeSet<String>,
        reported: &BTreeSet<String>,
    ) -> Verdict {
        if !self.world.stack.environment.contains_key("UNDRIFT_EVENT_BUS") {
            return Ok(());
        }
        let (check, mut last, mut resolved) =
            (schema_check(), BTreeMap::<String, Value>::new(), BTreeSet::new());
        for mut event in self.world.sandbox.take_custom_events() {
            let event = event.event["detail"].take();
            ensure!(check(&event).is_ok(), Unreported, "{event} breaks the schema: {:?}", check(&event));
            let id = event["id"].as_str().unwrap().to_owned();
            resolved.extend((event["state"] == "resolved").then(|| id.clone()));
            last.insert(id, event);
        }
        let may_be_in_one = |id: &str| self.oracle().reports.may_have_dropped(id);
        for finding in self.world.sandbox.security_findings() {
            let id = finding["Id"].as_str().unwrap().rsplit('/').next().unwrap();
            let is_excused = || finding["RecordState"] == "ARCHIVED" && may_be_in_one(id);
            ensure!(last.contains_key(id) || is_excused(), Unreported, "only Security Hub has {finding}");
        }
        let mut open = BTreeSet::new();
        for (id, event) in &last {
            let (is_open, target) = (event["state"] == "open", event["target"].as_str().unwrap());
            let in_hub = self.world.record_state(event);
            let expected = if is_open { "ACTIVE" } else { "ARCHIVED" };
            ensure!(
                in_hub.as_deref().map_or_else(|| !is_open && may_be_in_one(id), |state| state == expected),
                Unreported,
                "Security Hub has {in_hub:?} for {event}"
            );
            if is_open {
                ensure!(!resolved.contains(id), Unreported, "it was resolved before {event}");
                ensure!(open.insert(target.to_owned()), Unreported, "{target} has two open findings");
                let is_true = drifted.contains(target) || self.has_other_problem(target).await;
                ensure!(is_true, Unreported, "its drift has ended, and this is still open: {event}");
            }
        }
        ensure!(
            reported.is_subset(&open),
            Unreported,
            "{reported:?} have drifted, and only {open:?} are open"
        );
        Ok(())
    }

    /// The oracle does not count these as drift: a broken document, an entry that is only reported as undeclared,
    /// and access that has ended and is still there. It has deadlines of its own for that.
    async fn has_other_problem(&self, target: &str) -> bool {
        if target.starts_with("parameter:") {
            return self.oracle().documents().any(|document| document.broken);
        }
        let plan = self.world.beside_the_stack(self.world.plan(target)).await;
        plan.resources.iter().filter(|it| it.target.to_string() == target).any(|report| {
            report.status == Status::Invalid
                || report.changes.iter().any(|it| {
                    it.reason == Some(Reason::Undeclared)
                        || it.reason == Some(Reason::Lockout)
                        || it.removal.expired.is_some()
                })
        })
    }
}

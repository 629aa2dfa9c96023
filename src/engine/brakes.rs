//! The brakes that both kinds of resource share: the mode, pauses, fights and a campaign's limit.

use std::collections::BTreeMap;

use super::case::{Case, Ledger};
use super::ledger::{Campaign, campaign_key};
use super::run::Run;
use crate::aws::Failure;
use crate::model::{Mode, Reason, State, digest};
use crate::plan::{Plan, brake_for_outage, is_expiry};

impl Run<'_> {
    /// All but the limit, which [`Self::claim`] applies to what is left.
    pub fn brake(&self, case: &mut Case, live: Option<&State>, ledger: &Result<Ledger, Failure>) {
        let now = self.now();
        let Case { ask, plan, record, .. } = case;
        record.observe(plan, &ask.prompt, now);
        if !plan.has_writes() {
            return;
        }
        if self.settings.mode == Mode::Report {
            plan.hold_all(
                Reason::ReportMode,
                "the stack is in report mode: deploy it with Mode=enforce to have this corrected",
            );
        }
        match ledger {
            Ok(ledger) if case.kept.is_some() => ledger.pauses.brake(plan, &ask.target, now),
            _ => {
                let why = ledger
                    .as_ref()
                    .err()
                    .map_or("the resource's record is unreadable".into(), ToString::to_string);
                self.brake_for_outage(case, &why);
            }
        }
        let Case { ask, plan, record, .. } = case;
        if !self.options.insist {
            if !self.options.preview {
                record.settle(plan, live, &ask.prompt, now);
            }
            record.slow(plan, &ask.prompt, now);
        }
        if let Some(approved) = self.options.approved {
            let message = "it appeared after the plan that you agreed to: run `undrift apply` again";
            plan.hold(|drift| !approved.covers(&ask.target, &drift.change()), Reason::NotApproved, message);
        }
        self.hold_if_interrupted(plan);
    }

    pub fn hold_if_interrupted(&self, plan: &mut Plan) {
        if self.options.interrupted.is_some_and(|interrupted| interrupted.get()) {
            plan.hold_all(Reason::NotApproved, "the command was interrupted: run `undrift apply` again");
        }
    }

    fn brake_for_outage(&self, case: &mut Case, why: &str) {
        if self.options.preview {
            return case.plan.warnings.push(format!("pauses and fights are not shown: {why}"));
        }
        brake_for_outage(&mut case.plan, why);
        case.retry |= case.plan.holds(Reason::LedgerUnavailable);
    }

    /// Holds those cases whose campaign has corrected as many resources as it may. Access that has
    /// expired is never held, and does not count.
    pub async fn claim<'c>(&self, cases: impl IntoIterator<Item = &'c mut Case>) {
        let mut by_campaign = BTreeMap::<String, Vec<&mut Case>>::new();
        let counts = |case: &Case| case.plan.has_writes() && !is_expiry(&case.plan, &case.declaration);
        for case in cases.into_iter().filter(|case| counts(case)) {
            if let Some(campaign) = case.ask.campaign.clone() {
                by_campaign.entry(campaign).or_default().push(case);
            }
        }
        let most = self.settings.max_changes;
        let room = most.saturating_sub(self.campaign.as_ref().map_or(0, |(_, spent)| *spent));
        for (campaign, cases) in by_campaign {
            let marks = Vec::from_iter(cases.iter().map(|case| digest(case.ask.target.to_string())));
            let claim = |record: &mut Campaign| {
                for mark in &marks {
                    if record.claimed.len() < room {
                        record.claimed.insert(mark.clone());
                    }
                }
            };
            let mut campaigns = self.campaigns.lock().await;
            let record = campaigns.entry(campaign.clone()).or_default();
            let result = self.aws.update(&campaign_key(&campaign), record, claim).await;
            for (case, _) in
                cases.into_iter().zip(&marks).filter(|(_, mark)| !record.data.claimed.contains(*mark))
            {
                if let Err(failure) = &result {
                    // Not even a protection: the limit is a guard too.
                    case.suffer(failure);
                    case.retry = true;
                    case.plan.hold_all(
                        Reason::LedgerUnavailable,
                        format!("it waits for undrift's table, which counts corrections: {failure}"),
                    );
                } else {
                    let message = format!(
                        "one sweep or edit corrects at most {most} resources: the next sweep goes on, or run `undrift apply`"
                    );
                    case.plan.hold_all(Reason::Limit, message);
                }
            }
        }
    }
}

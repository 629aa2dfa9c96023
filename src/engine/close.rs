//! Reporting decided cases: the log, metrics, history, findings, and what to look at later.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::Checked;
use super::case::{Case, together};
use super::findings::Digest;
use super::job::Ask;
use super::ledger::{HISTORY, LINE, Past, campaign_key, record_key, sortable};
use super::log::Metric;
use super::run::{Caller, Run};
use crate::aws::{Failure, Fault, Key};
use crate::declare::DocumentError;
use crate::model::{Change, Outcome, Reason, ResourceReport, Status, Target, digest};
use crate::plan::{Drift, status};

/// Marks the fingerprints of what only a thorough look can see.
const THOROUGH: &str = "iam:";

/// Whether a change is worth telling of for as long as it stands. The rest will pass by itself.
fn is_standing(change: &Change) -> bool {
    use Reason::*;
    change.reason.is_some_and(|reason| {
        !matches!(reason, Settling | Busy | LedgerUnavailable | Unavailable | NotApproved)
    })
}

fn fingerprint(change: &Change) -> String {
    let mark = if matches!(change.reason, Some(Reason::PrincipalMissing | Reason::PrincipalRecreated)) {
        THOROUGH
    } else {
        ""
    };
    format!("{mark}{}", digest(json!([change.path, change.live, change.desired, change.reason]).to_string()))
}

fn report(case: &Case) -> ResourceReport {
    let is_told = |change: &Change| case.restarted.iter().any(|told| told.path == change.path);
    let changes = case.plan.drifts.iter().map(Drift::change).filter(|change| !is_told(change));
    let changes = Vec::from_iter(case.restarted.iter().cloned().chain(changes));
    let (status, error) = match &case.ending {
        Some(ending) if changes.is_empty() || ending.1.is_some() => ending.clone(),
        _ => (status(&changes), None),
    };
    ResourceReport {
        target: case.ask.target.clone(),
        status,
        actor: case.ask.prompt.actor.clone(),
        changes,
        warnings: case.plan.warnings.clone(),
        error,
    }
}

impl Run<'_> {
    pub fn close(&self, case: Case) {
        if let Some(progress) = self.options.progress {
            progress(&case.ask.target);
        }
        if case.fault == Some(Fault::OutOfTime) {
            self.unreached.borrow_mut().push(case.ask.clone());
            if self.caller == Caller::Queue && !case.is_open() {
                return;
            }
        } else if case.retry {
            self.faulted.borrow_mut().push(case.ask.clone());
        } else if matches!(case.ask.target, Target::Instance(_) | Target::Entry { .. }) {
            self.counted.set(self.counted.get() + 1);
        }
        self.closed.borrow_mut().push(case);
    }

    /// A broken document is announced by its own name, and not by each resource that it blocks.
    pub async fn close_broken(&self, errors: impl IntoIterator<Item = &DocumentError>) {
        for error in errors {
            let target = Target::Parameter(error.name.clone());
            if !self.closed.borrow().iter().any(|case| case.ask.target == target) {
                let mut case = self.open_record(Ask::new(target)).await;
                case.invalidate(error);
                self.close(case);
            }
        }
    }

    /// A case for a target that has a record, and no fields to compare.
    pub async fn open_record(&self, ask: Ask) -> Case {
        let ledger = self.read_ledger(&[], record_key(&ask.target)).await;
        Case::with_record(ask, &ledger)
    }

    pub async fn flush(&self) {
        let mut cases = self.closed.take();
        let reports = Vec::from_iter(cases.iter().map(report));
        if !self.options.preview {
            let announced =
                Vec::from_iter(cases.iter().zip(&reports).map(|(case, report)| self.standing(case, report)));
            let (mut news, mut untold) = (Vec::new(), Vec::new());
            for ((case, report), standing) in cases.iter().zip(&reports).zip(&announced) {
                let is_new =
                    standing.as_ref().is_some_and(|standing| !standing.is_subset(&case.record.announced));
                let is_news =
                    is_new || report.changes.iter().any(|change| change.outcome == Outcome::Corrected);
                self.tally(case, report, is_news);
                news.extend(is_news.then_some(report));
                let is_told = case.is_repeat && case.restarted.is_empty() && !is_new;
                untold.extend((is_news && !is_told).then_some(report));
            }
            let wakes = Vec::from_iter(cases.iter().map(|case| self.follow(case)));
            let lines = together(cases.iter().map(|case| self.keep_line(case)));
            let (is_posted, is_announced, ..) =
                tokio::join!(self.post(), self.announce(&untold), self.chronicle(&news), lines);

            cases.iter().filter(|_| is_posted && is_announced).for_each(|case| self.note_look(case));
            // Only now, so that a crash repeats a message or a finding and never loses one.
            let saves = cases.iter_mut().zip(announced).zip(wakes).map(async |((case, standing), wake)| {
                if let Some(standing) = standing.filter(|_| is_announced) {
                    case.record.announced = standing;
                }
                if is_posted && (case.is_open() || wake.is_some()) {
                    case.record.wake = wake;
                }
                if self.save(&case.ask.target, &case.record, &mut case.kept).await.is_err()
                    && case.record.undeclared.is_some()
                {
                    self.faulted.borrow_mut().push(case.ask.clone());
                }
            });
            together(saves).await;
        }
        if self.caller != Caller::Queue {
            let shown = cases.into_iter().zip(reports).filter(|(_, report)| !self.goes_unmentioned(report));
            let checked = shown.map(|(case, report)| Checked {
                report,
                plan: case.plan,
                declaration: case.declaration,
                live: case.live,
            });
            self.done.borrow_mut().checked.extend(checked);
        }
    }

    fn goes_unmentioned(&self, report: &ResourceReport) -> bool {
        self.surveying.get() && report.status == Status::Unmanaged && report.warnings.is_empty()
    }

    /// The fingerprints of all that stands wrong with it, or `None` if this look cannot tell.
    fn standing(&self, case: &Case, report: &ResourceReport) -> Option<BTreeSet<String>> {
        case.kept.as_ref()?;
        let is_blocked = report.status == Status::Invalid && !matches!(report.target, Target::Parameter(_));
        let is_passing = case.fault.is_some_and(Fault::is_transient);
        if is_blocked || (is_passing && !case.is_open()) {
            return None;
        }
        let mut standing =
            BTreeSet::from_iter(report.changes.iter().filter(|change| is_standing(change)).map(fingerprint));
        standing.extend(report.error.iter().map(digest));
        // What is in passing now may be standing again at the next look.
        let is_unsure = report.changes.iter().any(|change| change.reason.is_some() && !is_standing(change));
        let unseen = case
            .record
            .announced
            .iter()
            .filter(|known| is_unsure || (!self.thorough && known.starts_with(THOROUGH)));
        standing.extend(unseen.cloned());
        Some(standing)
    }

    fn tally(&self, case: &Case, report: &ResourceReport, is_news: bool) {
        let mut metrics = self.metrics.borrow_mut();
        let count = |outcome| report.changes.iter().filter(|change| change.outcome == outcome).count();
        let is_unread = report.status == Status::Failed && report.changes.is_empty();
        metrics.count(Metric::Failed, count(Outcome::Failed) + usize::from(is_unread));
        metrics.count(Metric::Corrected, count(Outcome::Corrected));
        if is_news {
            metrics.count(Metric::DriftFound, report.changes.len());
            metrics.count(Metric::Held, count(Outcome::Held));
        }
        if let Some(event) = case.ask.prompt.event.as_ref().filter(|_| count(Outcome::Corrected) > 0) {
            metrics.measure(
                Metric::TimeToCorrection,
                event.time.duration_until(self.now()).as_millis().max(0) as i64,
            );
        }
        let level = match report.status {
            Status::Failed | Status::Invalid => "ERROR",
            Status::Drifted => "WARN",
            _ => "INFO",
        };
        // A sweep of ten thousand would bury its news under what is as it was.
        if is_news || !self.surveying.get() || report.status == Status::Failed || !report.warnings.is_empty()
        {
            self.engine.say(level, if is_news { "finding" } else { "checked" }, json!(report));
        }
    }

    /// Arranges the next looks at it, and gives the wake-up that then stands.
    fn follow(&self, case: &Case) -> Option<jiff::Timestamp> {
        // A message that comes back is its own next look, and asks for one more once it gets through.
        let comes_back = self.caller == Caller::Queue
            && case.retry
            && case.fault != Some(Fault::OutOfTime)
            && !case.ask.messages.is_empty();
        if !comes_back && (case.look_again || case.plan.holds(Reason::Settling)) {
            self.look_again(&case.ask);
        }
        let wake = case.plan.wake.filter(|_| self.can_queue())?;
        // A wake-up that is nearly due may be the very message that is being handled.
        if case.record.wake != Some(wake) || wake < self.now() + Duration::from_secs(5) {
            self.ask_at(wake, case.ask.wake_up());
        }
        Some(wake)
    }

    /// Keeps an instance in the line for as long as it waits its turn to restart.
    async fn keep_line(&self, case: &Case) {
        let is_waiting = |drift: &Drift| {
            drift.needs_stop() && (drift.is_held(Reason::Busy) || drift.is_held(Reason::RestartsHalted))
        };
        let key = || Key::new(LINE, case.ask.target.to_string());
        let result = match (case.plan.drifts.iter().any(is_waiting), case.ask.in_line) {
            (true, false) => {
                let ask = Ask { in_line: true, ..case.ask.wake_up() };
                self.closing.append(&key(), &ask, 30).await
            }
            (false, true) if !case.retry => self.closing.remove(&key()).await,
            _ => Ok(()),
        };
        if result.is_err() {
            self.faulted.borrow_mut().push(case.ask.clone());
        }
    }

    async fn chronicle(&self, news: &[&ResourceReport]) {
        let time = self.now();
        let puts = news.iter().map(async |&report| {
            let key = Key::new(HISTORY, format!("{}|{}|{}", sortable(time), report.target, self.aws.nonce()));
            let past = Past { time, operator: self.engine.operator.clone(), resource: report.clone() };
            self.closing.append(&key, &past, self.settings.history_days).await
        });
        if let Err(failure) = together(puts).await.into_iter().collect::<Result<(), _>>() {
            self.engine.complain("history could not be written", failure);
        }
    }

    /// Says whether the news is now published, or kept for its campaign's digest.
    async fn announce(&self, news: &[&ResourceReport]) -> bool {
        if news.is_empty() || self.settings.topic_arn.is_none() {
            return true;
        }
        let add = |digest: &mut Digest| news.iter().for_each(|report| digest.add(report));
        if let Some((campaign, _)) = &self.campaign {
            let mut campaigns = self.campaigns.lock().await;
            let seen = campaigns.entry(campaign.clone()).or_default();
            if self
                .closing
                .update(&campaign_key(campaign), seen, |campaign| add(&mut campaign.digest))
                .await
                .is_ok()
            {
                return true;
            }
        }
        let mut digest = Digest::default();
        add(&mut digest);
        self.publish(&digest).await.is_ok()
    }

    pub async fn publish(&self, digest: &Digest) -> Result<(), Failure> {
        let Some(topic) = &self.settings.topic_arn else { return Ok(()) };
        let notifications = digest.notifications(&self.engine.account, self.aws.region());
        let sent =
            together(notifications.iter().map(|notification| self.closing.publish(topic, notification)))
                .await;
        sent.into_iter()
            .collect::<Result<(), _>>()
            .inspect_err(|failure| self.engine.complain("a finding could not be published", failure))
    }
}

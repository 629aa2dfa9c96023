//! The end of a case: it is told of, its next looks are arranged, and its record is saved.

use std::time::Duration;

use jiff::Timestamp;

use super::Checked;
use super::batch::together;
use super::case::Case;
use super::job::Ask;
use super::news::Judged;
use super::run::{Caller, Run};
use crate::aws::Fault;
use crate::declare::DocumentError;
use crate::model::{Reason, ResourceReport, Status, Target};
use crate::plan::Verdict;

impl Run<'_> {
    pub fn close(&self, mut case: Case) {
        if let Some(progress) = self.options.progress {
            progress(&case.ask.target);
        }
        if case.fault == Some(Fault::OutOfTime) {
            self.unreached.borrow_mut().push(case.ask.clone());
            if self.caller == Caller::Queue && !case.is_open() {
                return;
            }
            if self.caller == Caller::Direct && !self.can_queue() {
                let message = "time ran out, and there is no queue to hand it on to";
                for drift in case.plan.drifts.iter_mut().filter(|drift| drift.is_held(Reason::Busy)) {
                    drift.verdict = Verdict::Failed(Reason::Unavailable, message.into());
                }
            }
        } else if case.retry {
            self.faulted.borrow_mut().push(case.ask.clone());
        } else if case.ask.target.is_resource() {
            self.counted.set(self.counted.get() + 1);
        }
        self.closed.borrow_mut().push(case);
    }

    /// A broken document is announced by its own name, and not by each resource that it blocks.
    pub async fn close_broken(&self, errors: impl IntoIterator<Item = &DocumentError>) {
        for error in errors {
            if self.broken.borrow_mut().insert(error.name.clone()) {
                let mut case = self.open_record(Ask::new(Target::Parameter(error.name.clone()))).await;
                if case.kept.is_none() {
                    // Nothing is announced without the record, so the next page tries again.
                    self.broken.borrow_mut().remove(&error.name);
                }
                case.invalidate(error);
                self.close(case);
            }
        }
    }

    /// Finishes with the cases that have been closed so far.
    pub async fn flush(&self) {
        let cases = self.closed.take().into_iter();
        let mut judged = Vec::from_iter(cases.map(|case| Judged::new(case, self.thorough)));
        if !self.options.preview {
            self.conclude(&mut judged).await;
        }
        if self.caller != Caller::Queue {
            let shown = judged.into_iter().filter(|it| !self.goes_unmentioned(&it.report));
            self.done.borrow_mut().checked.extend(shown.map(|Judged { case, report, .. }| Checked {
                report,
                plan: case.plan,
                declaration: case.declaration,
                live: case.live,
            }));
        }
    }

    async fn conclude(&self, judged: &mut [Judged]) {
        judged.iter().for_each(|it| self.tally(it));
        // First, since a case whose message must come back asks for no other look.
        together(judged.iter_mut().map(|it| self.keep_line(&mut it.case))).await;
        let wakes = Vec::from_iter(judged.iter().map(|it| self.follow(&it.case)));
        let (is_posted, is_announced, ()) =
            tokio::join!(self.post(), self.announce(judged), self.chronicle(judged));
        if is_posted && is_announced {
            judged.iter().for_each(|it| self.note_look(&it.case));
        }

        // Only now, so that a crash repeats a message or a finding and never loses one.
        together(judged.iter_mut().zip(wakes).map(async |(Judged { case, standing, .. }, wake)| {
            if let Some(standing) = standing.take().filter(|_| is_announced) {
                case.record.announced = standing;
            }
            if is_posted && (case.is_open() || wake.is_some()) {
                case.record.wake = wake;
            }
            let saved = self.save(&case.ask.target, &case.record, &mut case.kept).await;
            // An undeclared entry's grace would never begin.
            if saved.is_err() && case.record.undeclared.is_some() {
                self.faulted.borrow_mut().push(case.ask.clone());
            }
        }))
        .await;
    }

    fn goes_unmentioned(&self, report: &ResourceReport) -> bool {
        self.surveying.get() && report.status == Status::Unmanaged && report.warnings.is_empty()
    }

    /// Arranges the next looks at it, and gives the wake-up that then stands.
    fn follow(&self, case: &Case) -> Option<Timestamp> {
        // A message that comes back is its own next look, and asks for one more once it gets through.
        let comes_back = self.caller == Caller::Queue
            && case.retry
            && case.fault != Some(Fault::OutOfTime)
            && !case.ask.messages.is_empty();
        if !comes_back && (case.look_again || case.plan.holds(Reason::Settling)) {
            // What was announced is forgotten only by a save, which may yet fail.
            let is_blank = case.kept.is_some() && case.record.announced.is_empty();
            self.look_again(&case.ask, is_blank && case.is_calm());
        }
        let wake = case.plan.wake.filter(|_| self.can_queue())?;
        // A wake-up that is nearly due may be the very message that is being handled.
        if case.record.wake != Some(wake) || wake < self.now() + Duration::from_secs(5) {
            self.ask_at(wake, case.ask.wake_up());
        }
        Some(wake)
    }
}

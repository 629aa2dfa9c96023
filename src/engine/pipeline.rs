//! Takes requests through their kinds, and then reports and follows up the finished checks.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::delivery::deliver_checks;
use super::dispatch::Kinds;
use super::intake::recent::RecentChecks;
use super::schedule::scheduler::Scheduler;
use crate::aws::Failure;
use crate::batch::concurrently;
use crate::declare::{Place, drill, grant, terraform};
use crate::findings::news::{Assessment, assess};
use crate::findings::outlets::remove_delivered;
use crate::findings::reporter::Reporter;
use crate::ledger::outbox::Outlet;
use crate::ledger::request::Request;
use crate::model::{Declaration, ResourceReport, State, Status, Target};
use crate::plan::{Plan, Record};
use crate::reconcile::check::Check;
use crate::reconcile::context::{Caller, Context};
use crate::reconcile::mended::report_if_mended;
use crate::reconcile::terraform::TerraformCache;

pub struct Pipeline<'a> {
    pub cx: &'a Context<'a>,
    pub kinds: Kinds<'a>,
    pub scheduler: Scheduler<'a>,
    pub reporter: Reporter<'a>,
    recent: &'a RecentChecks,
    checked: RefCell<Vec<Checked>>,
}

/// A resource's report, with the plan and the declaration behind it.
#[derive(Debug, Clone)]
pub struct Checked {
    pub report: ResourceReport,
    pub plan: Plan,
    pub declaration: Declaration,
    /// The resource as read before any write. `None` if it does not exist.
    pub live: Option<State>,
    /// What the table remembers of the resource. `None` if that could not be read.
    pub record: Option<Record>,
}

#[derive(Default)]
pub struct Results {
    pub checked: Vec<Checked>,
    /// The positions of the SQS messages that must be delivered again.
    pub failed: BTreeSet<usize>,
}

impl Results {
    pub fn extend(&mut self, other: Self) {
        self.checked.extend(other.checked);
        self.failed.extend(other.failed);
    }
}

impl<'a> Pipeline<'a> {
    pub fn new(cx: &'a Context<'a>, recent: &'a RecentChecks) -> Self {
        let (kinds, scheduler, reporter) = (Kinds::new(cx), Scheduler::new(cx), Reporter::new(cx));
        Self { cx, kinds, scheduler, reporter, recent, checked: RefCell::default() }
    }

    pub fn with_context(&self, cx: &'a Context<'a>) -> Self {
        Self::new(cx, self.recent)
    }

    /// Finds the resources that the requests stand for, and reconciles each once.
    pub async fn check(&self, requests: Vec<Request>) {
        let mut resources = Vec::new();
        let prefix = &self.cx.settings().prefix;
        let is_terraforms = |it: &Request| matches!(&it.target, Target::Parameter(name) if terraform::Name::parse(prefix, name).is_some());
        if requests.iter().any(is_terraforms) {
            TerraformCache::new(self.cx).note_edit().await;
        }
        for mut request in requests {
            if let Target::Parameter(name) = &request.target {
                request.is_redeclared = true;
                request.is_granted = grant::entry_of(prefix, name).is_some();
            }
            match self.find(&request).await {
                Ok(targets) if targets.is_empty() && request.lagging => {
                    self.scheduler.verify(request.follow_up())
                }
                Ok(targets) => resources.extend(targets.into_iter().map(|target| request.for_target(target))),
                Err(failure) => self.cx.finish(Check::unreadable(request, &failure)),
            }
        }
        self.kinds.reconcile(Request::merge(resources)).await;
    }

    async fn find(&self, request: &Request) -> Result<Vec<Target>, Failure> {
        let Target::Parameter(name) = &request.target else { return self.kinds.find(request).await };
        let prefix = &self.cx.settings().prefix;
        // The check of an instance reports its document only while that is broken.
        if matches!(Place::of(prefix, name), Some(Place::Instance(_)))
            && !Outlet::following(self.cx.settings()).is_empty()
        {
            report_if_mended(self.cx, name).await;
        }
        if let Some(document) = terraform::Name::parse(prefix, name) {
            return TerraformCache::new(self.cx).targets_of(document).await;
        }
        let owner = Place::of(prefix, name).and_then(Place::owner).or_else(|| grant::entry_of(prefix, name));
        Ok(Vec::from_iter(owner.or_else(|| Some(drill::of(prefix, name)?.1))))
    }

    /// Reports the checks that have finished so far, and schedules what follows each.
    pub async fn conclude(&self) {
        let mut checks = self.cx.take_finished();
        checks.retain_mut(|check| self.scheduler.hand_on_if_unfinished(check));
        // This comes before the reports, because it finds out who is behind access that a document grants.
        self.kinds.record(&mut checks).await;
        let mut assessments = Vec::from_iter(checks.iter().map(|check| assess(check, self.cx.is_thorough())));
        if let Some(account) = self.cx.hub.member() {
            assessments.iter_mut().for_each(|it| it.report.advise_for_member(account));
        }
        if !self.cx.options.preview {
            self.deliver_and_save(&mut checks, &assessments).await;
        }
        checks.iter().for_each(|check| self.scheduler.retry_if_failed(check));
        if self.cx.caller == Caller::Queue {
            return;
        }
        for (Check { plan, declaration, live, record, .. }, Assessment { report, .. }) in
            checks.into_iter().zip(assessments)
        {
            // A listing would otherwise name every resource in the account that nobody has declared.
            if !self.cx.is_listing.get() || report.status != Status::Unmanaged || !report.warnings.is_empty()
            {
                let record = record.was_read().then_some(record.data);
                self.checked.borrow_mut().push(Checked { report, plan, declaration, live, record });
            }
        }
    }

    async fn deliver_and_save(&self, checks: &mut [Check], assessments: &[Assessment]) {
        checks.iter().zip(assessments).for_each(|(check, it)| self.reporter.log(check, it));
        // This comes first, because a check that fails here is retried and needs no follow-up.
        concurrently(checks.iter_mut().map(|check| self.kinds.store(check))).await;
        let wakes = Vec::from_iter(checks.iter().map(|check| self.scheduler.follow_up(check)));
        let (is_scheduled, (is_safe, handled)) = tokio::join!(
            self.scheduler.flush(),
            deliver_checks(self.cx, &self.reporter, checks, assessments)
        );
        if is_scheduled && is_safe {
            checks.iter().for_each(|check| self.recent.note(check, self.cx.has_queue()));
        }

        // Records are saved last, so a crash repeats a message or a finding and never loses one.
        let saving = concurrently(checks.iter_mut().zip(assessments).zip(wakes).map(
            async |((check, assessment), wake)| {
                if let Some(standing) = assessment.standing.as_ref().filter(|_| is_safe) {
                    check.record.data.announced.clone_from(standing);
                    check.record.data.described.clone_from(&assessment.described);
                }
                if is_scheduled && (check.is_open() || wake.is_some()) {
                    check.record.data.wake = wake;
                }
                let saved = self.cx.save_record(check).await;
                // Without the record, an undeclared entry's grace period would never begin.
                check.is_unsaved |= saved.is_err() && check.record.data.undeclared.is_some();
            },
        ));
        tokio::join!(saving, remove_delivered(self.cx, handled));
    }

    /// Concludes the remaining checks, and arranges for those that failed to be tried again.
    pub async fn finish(self) -> Results {
        self.conclude().await;
        let failed = self.scheduler.finish().await;
        self.reporter.metrics.emit(&self.cx.settings().stack, self.cx.now());
        Results { checked: self.checked.into_inner(), failed }
    }
}

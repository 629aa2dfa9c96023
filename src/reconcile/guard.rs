//! The guards that every kind of resource shares, such as report mode, pauses, Terraform's holds and fights.

use std::ops::{Deref, DerefMut};

use jiff::Timestamp;

use super::check::{Check, Ending};
use super::context::Context;
use crate::ledger::snapshot::LedgerSnapshot;
use crate::model::{Mode, Reason, State};
use crate::plan::{Drift, Drill, Plan, hold_for_outage};

/// A check that has passed [`guard`]. Its kind may hold more of its drifts, and must release none.
pub struct Guarded(pub(super) Check);

/// Holds the drifts that must not be written now. It makes no call.
pub fn guard(cx: &Context<'_>, mut check: Check, live: Option<&State>, ledger: &LedgerSnapshot) -> Guarded {
    let (options, now) = (cx.options, cx.now());
    add_drill(cx, &mut check, live);
    let Check { request, plan, record, ending: None, .. } = &mut check else { return Guarded(check) };
    record.data.observe(plan, &request.prompt, now);
    record.data.holds.hold(plan, now);
    if !plan.has_writes() {
        return Guarded(check);
    }
    if let Some(why) = cx.deployment.account.borrow().unenforced {
        plan.hold_all(Reason::ReportMode, why.to_string());
    } else if cx.settings().mode == Mode::Report {
        let message = "the stack is in report mode: deploy it with Mode=enforce to have this corrected";
        plan.hold_all(Reason::ReportMode, message);
    }
    match ledger.pauses() {
        Ok(pauses) if record.was_read() => pauses.hold(plan, &request.target, now),
        unread => {
            let why = unread.err().map_or("the resource's record was not read".into(), ToString::to_string);
            if options.preview {
                plan.warnings.push(format!("pauses and fights are not shown: {why}"));
            } else {
                hold_for_outage(plan, &why);
            }
        }
    }
    if !options.preview {
        record.data.hold_second_deletion(plan, now);
        if !options.insist {
            record.data.settle(plan, live, &request.prompt, now);
        }
    }
    if !options.insist {
        record.data.slow(plan, &request.prompt, now);
    }
    if let Some(approved) = options.approved {
        let is_new = |drift: &Drift| !approved.covers(&request.target, &drift.change());
        // This read may be older than the preview's. A write of a whole set must not then undo a recent correction.
        if live.is_some() {
            record.data.hold_if_just_corrected(plan, is_new, now);
        }
        let message = "it appeared after the plan that you agreed to: run `undrift apply` again";
        plan.hold(is_new, Reason::NotApproved, message);
    }
    hold_if_interrupted(cx, plan);
    Guarded(check)
}

/// A drill is in the resource's record, which is first at hand here. Every guard then applies to its tag.
fn add_drill(cx: &Context<'_>, check: &mut Check, live: Option<&State>) {
    let Check { request, plan, declaration, record, ending, .. } = check;
    // A slow call can set the tag after the command has cleaned up. The second check then takes it away.
    let is_late = request.prompt.follow_up && record.data.has_set_drill_tag();
    let ended = is_late.then(|| Drill::new(0, Timestamp::UNIX_EPOCH));
    let Some(drill) = cx.options.drill.or(record.data.drill.as_ref()).or(ended.as_ref()) else { return };
    if matches!(ending, None | Some(Ending::Unmanaged | Ending::Gone)) {
        if !drill.add_to(plan, declaration, live, cx.now()) {
            record.data.drill = None;
        }
        ending.take_if(|ending| matches!(ending, Ending::Unmanaged) && !plan.drifts.is_empty());
    }
}

pub fn hold_if_interrupted(cx: &Context<'_>, plan: &mut Plan) {
    if cx.is_interrupted() {
        plan.hold_all(Reason::NotApproved, "the command was interrupted: run `undrift apply` again");
    }
}

impl Guarded {
    pub fn into_check(self) -> Check {
        self.0
    }
}

impl Deref for Guarded {
    type Target = Check;

    fn deref(&self) -> &Check {
        &self.0
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut Check {
        &mut self.0
    }
}

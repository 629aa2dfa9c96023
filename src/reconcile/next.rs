//! Decides what follows a check. No other code decides whether a check is retried. A shard only chooses
//! how: in a new shard, or by having SQS deliver its own message again.

use jiff::Timestamp;

use super::check::{Check, Ending};
use crate::aws::Fault;
use crate::ledger::request::Request;
use crate::model::Reason;

pub struct Next {
    pub end: End,
    /// The check to make once AWS's reads have caught up with the change.
    pub verify: Option<Request>,
    /// When time alone changes the plan, for example because a pause ends or an entry expires.
    pub wake: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Done,
    /// The check failed in a way that may pass.
    Retry,
    /// The invocation's deadline came first, so another invocation must make the check.
    OutOfTime,
}

pub fn next(check: &Check) -> Next {
    let is_polled_entry = check.is_left_to_polls && check.request.target.principal().is_some();
    let may_pass = (check.faults.iter().any(|fault| fault.is_transient()) && !check.is_left_to_polls)
        || (check.plan.holds(Reason::LedgerUnavailable) && !is_polled_entry)
        || check.is_unsaved;
    let end = match &check.ending {
        Some(Ending::ListingStopped(_)) => return Next { end: End::Done, verify: None, wake: None },
        _ if check.faults.contains(&Fault::OutOfTime) => End::OutOfTime,
        _ if may_pass => End::Retry,
        _ if is_polled_entry => End::Done,
        // What a scan is not allowed to read, the next sweep tries. An event has only its own message.
        Some(Ending::Unreadable(failure))
            if check.request.scan.is_none() && failure.fault != Fault::ConfigMapMode =>
        {
            End::Retry
        }
        _ => End::Done,
    };
    let verify = (check.needs_recheck || check.plan.holds(Reason::Settling)).then(|| {
        // While the record lists findings, the second check reads it, in case this check fails to clear them.
        let is_blank = check.record.was_read() && check.record.data.announced.is_empty();
        Request { was_in_sync: is_blank && check.is_cheap_to_recheck, ..check.request.follow_up() }
    });
    Next { end, verify, wake: check.plan.wake }
}

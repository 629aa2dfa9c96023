//! One resource on its way through the loop, and what the ledger knows of it.

use std::time::Duration;

use super::job::Ask;
use super::ledger::{pauses_key, record_key};
use super::run::Run;
use crate::aws::{Failure, Fault, Key, Rows, Stored};
use crate::declare::DocumentError;
use crate::model::{Change, Declaration, Reason, State, Status, Target};
use crate::plan::{Pauses, Plan, Record, Verdict};

/// Where reads are older than this, they are made once more before a round of writes.
pub(super) const FRESH: Duration = Duration::from_secs(10);

pub(super) struct Case {
    pub ask: Ask,
    pub declaration: Declaration,
    pub live: Option<State>,
    pub plan: Plan,
    /// Set where nothing was compared, with the error if there is one.
    pub ending: Option<(Status, Option<String>)>,
    /// What a finished restart came to.
    pub restarted: Vec<Change>,
    pub record: Record,
    /// `None` where the record was not read, or could not be.
    pub kept: Option<Kept>,
    /// What last befell a call for it. Running out of time outlasts any other fault.
    pub fault: Option<Fault>,
    pub retry: bool,
    pub look_again: bool,
    /// Another invocation made the same repairs at the same moment, and announces them.
    pub is_repeat: bool,
}

/// A record as the table has it, and ours as it was when the two last agreed.
pub(super) struct Kept {
    pub stored: Stored<Record>,
    pub base: Record,
}

/// The ledger, as one read found it.
pub(super) struct Ledger {
    pub rows: Rows,
    pub pauses: Pauses,
}

impl Case {
    pub fn new(ask: Ask) -> Self {
        Self {
            look_again: ask.lagging,
            ask,
            declaration: Declaration::default(),
            live: None,
            plan: Plan::default(),
            ending: None,
            restarted: Vec::new(),
            record: Record::default(),
            kept: None,
            fault: None,
            retry: false,
            is_repeat: false,
        }
    }

    pub fn with_record(ask: Ask, ledger: &Result<Ledger, Failure>) -> Self {
        let mut case = Self::new(ask);
        case.recall(ledger);
        case
    }

    pub fn recall(&mut self, ledger: &Result<Ledger, Failure>) {
        if let Ok(ledger) = ledger
            && let Ok(stored) = ledger.rows.get::<Record>(&record_key(&self.ask.target))
        {
            self.record = stored.data.clone();
            self.kept = Some(Kept { stored, base: self.record.clone() });
        }
    }

    pub fn failed(ask: Ask, failure: &Failure) -> Self {
        let mut case = Self::new(ask);
        case.fail(failure);
        case
    }

    pub fn end(&mut self, status: Status) {
        self.ending = Some((status, None));
    }

    pub fn invalidate(&mut self, error: &DocumentError) {
        self.ending = Some((Status::Invalid, Some(error.to_string())));
    }

    /// The resource could not be read. What a sweep cannot read, the next sweep tries; an event
    /// has only its own message.
    pub fn fail(&mut self, failure: &Failure) {
        self.ending = Some((Status::Failed, Some(failure.to_string())));
        self.suffer(failure);
        self.retry |= self.ask.campaign.is_none() && failure.fault != Fault::ConfigMapMode;
    }

    /// Notes a failed call, and gives the verdict for the drifts that hung on it.
    pub fn suffer(&mut self, failure: &Failure) -> Verdict {
        self.retry |= failure.is_transient();
        if self.fault != Some(Fault::OutOfTime) {
            self.fault = Some(failure.fault);
        }
        verdict(failure)
    }

    pub fn is_open(&self) -> bool {
        self.ending.is_none()
    }

    /// Whether it is an instance that is unmanaged, or that one DescribeInstances shows to be in sync.
    /// A restart under way is no matter: its polls and the tick ask for looks of their own.
    pub fn is_calm(&self) -> bool {
        matches!((&self.ask.target, &self.ending), (Target::Instance(_), None | Some((Status::Unmanaged, _))))
            && self.plan.drifts.is_empty()
            && !self.declaration.fields().iter().any(|field| field.row().read_apart)
    }
}

pub(super) fn verdict(failure: &Failure) -> Verdict {
    match failure.fault {
        Fault::OutOfTime => Verdict::Held(Reason::Busy, "time ran out before it was done".into()),
        _ => Verdict::Failed(failure.reason(), failure.to_string()),
    }
}

impl Run<'_> {
    /// The pauses, the records of `asks`, and `more`, in one round trip.
    pub async fn read_ledger(&self, asks: &[Ask], more: Key) -> Result<Ledger, Failure> {
        let keys = asks.iter().map(|ask| record_key(&ask.target)).chain([pauses_key(), more]);
        let rows = self.aws.read(keys.collect()).await?;
        Ok(Ledger { pauses: rows.get(&pauses_key())?.data, rows })
    }

    /// A case for a target that has a record, and no fields to compare.
    pub async fn open_record(&self, ask: Ask) -> Case {
        let ledger = self.read_ledger(&[], record_key(&ask.target)).await;
        Case::with_record(ask, &ledger)
    }
}

//! What checks need to know and to call, for one batch of events, one shard or one command.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::check::Check;
use super::kept::KeptDocuments;
use super::options::Options;
use crate::aws::{Aws, Clients, Failure, Hub, Writer};
use crate::ledger::history::Finding;
use crate::ledger::outbox::Outlet;
use crate::ledger::scan::{SWEEP, ScanRecords};
use crate::model::{Account, Location, Placement, ResourceReport, Settings};

/// The outlets that have just hung, each with the account that it is in, the time of its next try and how it failed.
pub type HungOutlets = BTreeMap<(Outlet, String), (Timestamp, Failure)>;

/// When each of an account's principals was created, by its ARN in lower case.
pub type Creations = Rc<BTreeMap<String, Timestamp>>;

/// An account's principals as a sweep listed them, after the account's id and the sweep's name.
pub type SweptPrincipals = ([String; 2], Creations);

/// What stays the same for as long as an account's engine lives.
pub struct Deployment {
    pub location: Location,
    pub settings: Settings,
    /// The caller's ARN, in the CLI.
    pub operator: Option<String>,
    pub hung_outlets: Rc<RefCell<HungOutlets>>,
    /// The account that the stack is deployed in.
    pub hub_account: String,
    /// A member's never changes, since it gets a new engine instead. The hub's own changes with its OUs.
    pub account: RefCell<Account>,
    pub documents: Rc<KeptDocuments>,
    /// The latest listing in any account.
    pub swept_principals: Rc<RefCell<Option<SweptPrincipals>>>,
}

impl Deployment {
    pub fn is_hub(&self) -> bool {
        self.location.account == self.hub_account
    }

    pub fn placement(&self) -> Placement {
        let Location { account, region } = self.location.clone();
        Placement { account, region, is_hub: self.is_hub(), ous: self.account.borrow().ous.clone() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Operator,
    /// The function, invoked with a bare event.
    Direct,
    /// The function, invoked with an SQS batch. Nobody reads its report.
    Queue,
}

pub struct Context<'a> {
    pub deployment: &'a Deployment,
    pub options: &'a Options<'a>,
    pub caller: Caller,
    /// Reads the managed account.
    pub aws: Aws,
    /// Changes the managed account. Only a check that has passed its guards hands it out.
    pub(super) writer: Writer,
    pub hub: Hub,
    /// The hub with a later deadline, for saving and reporting once the time for checks is up.
    pub closing: Hub,
    /// The managed account with that deadline, for its Security Hub.
    pub closing_aws: Aws,
    /// How many invocations in a row have led to this one.
    pub hop: u32,
    /// The scan whose shard is running, and the corrections it has made where no table counts them.
    pub scan: Option<(String, usize)>,
    pub scans: ScanRecords,
    /// Whether the resources come from a listing, and were not named by an event or an operator.
    pub is_listing: Cell<bool>,
    /// The names of the broken documents that have been reported.
    pub(super) broken: RefCell<BTreeSet<String>>,
    finished: RefCell<Vec<Check>>,
}

impl<'a> Context<'a> {
    pub fn new(
        deployment: &'a Deployment,
        clients: &Clients,
        options: &'a Options<'a>,
        caller: Caller,
    ) -> Self {
        Self {
            deployment,
            options,
            caller,
            aws: clients.aws.clone(),
            writer: clients.writer.clone(),
            hub: clients.hub.clone(),
            closing: clients.hub.clone(),
            closing_aws: clients.aws.clone(),
            hop: 0,
            scan: None,
            scans: ScanRecords::default(),
            is_listing: Cell::new(false),
            broken: RefCell::default(),
            finished: RefCell::default(),
        }
    }

    /// Returns a context for checks with other options, which stop when this one's checks do.
    pub fn with_options(&self, options: &'a Options<'a>) -> Self {
        let clients = Clients { aws: self.aws.clone(), writer: self.writer.clone(), hub: self.hub.clone() };
        Self::new(self.deployment, &clients, options, Caller::Direct)
    }

    /// Makes checks stop `reserve` before `deadline`, which leaves time to report them.
    pub fn until(mut self, deadline: Timestamp, reserve: Duration) -> Self {
        self.aws = self.aws.until(deadline - reserve);
        self.writer = self.writer.until(deadline - reserve);
        self.hub = self.hub.until(deadline - reserve);
        self.closing = self.closing.until(deadline - reserve / 8);
        self.closing_aws = self.closing_aws.until(deadline - reserve / 8);
        self
    }

    pub fn now(&self) -> Timestamp {
        self.aws.now()
    }

    pub fn settings(&self) -> &'a Settings {
        &self.deployment.settings
    }

    pub fn has_queue(&self) -> bool {
        self.settings().queue_url.is_some() && !self.options.preview
    }

    pub fn scan_name(&self) -> Option<&str> {
        self.scan.as_ref().map(|(name, _)| name.as_str())
    }

    /// Returns whether checks also ask IAM about each principal. That is too slow for an event.
    pub fn is_thorough(&self) -> bool {
        self.caller == Caller::Operator || self.is_sweep()
    }

    pub fn is_sweep(&self) -> bool {
        self.scan_name().is_some_and(|name| name.starts_with(SWEEP))
    }

    /// Makes a finding of the check's report, with a new id.
    pub fn finding(&self, check: &Check, resource: ResourceReport) -> Finding {
        let event = check.request.prompt.event.as_ref().and_then(|event| event.id.clone());
        Finding {
            id: self.aws.nonce(),
            time: self.now(),
            operator: self.deployment.operator.clone(),
            event,
            event_time: check.request.prompt.event.as_ref().map(|event| event.time),
            resource,
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.options.interrupted.is_some_and(Cell::get)
    }

    pub async fn save_record(&self, check: &mut Check) -> Result<(), Failure> {
        if self.options.preview {
            return Ok(());
        }
        check.record.save(&self.closing, &check.request.target).await.map(drop)
    }

    /// Hands over a finished check, to be reported and followed up.
    pub fn finish(&self, check: Check) {
        if let Some(progress) = self.options.progress {
            progress(&check.request.target);
        }
        self.finished.borrow_mut().push(check);
    }

    pub fn take_finished(&self) -> Vec<Check> {
        self.finished.take()
    }
}

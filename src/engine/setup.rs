//! One account's engine, and the little that it keeps between invocations.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::Timestamp;

use super::intake::recent::RecentChecks;
use crate::aws::{Aws, Clients, Entrance, Hub, SdkConfig};
use crate::ledger::members::Members;
use crate::log::{Log, Logger};
use crate::model::{Account, Location, Membership, Mode, Placement, Report, ResourceReport, Settings};
use crate::reconcile::context::{Caller, Context, Deployment};
use crate::reconcile::options::Options;

pub struct Engine {
    pub(super) deployment: Deployment,
    pub(super) clients: Clients,
    pub(super) logger: Rc<Logger>,
    pub(super) recent: RecentChecks,
    /// When this process last noted in the table that events are arriving.
    pub(super) pulsed: Cell<Timestamp>,
    pub(super) members: KnownMembers,
    /// Names the scan that a command asks for. All accounts share it, and with it one `MaxChangesOverall`.
    pub(super) scan_of_command: Rc<OnceCell<String>>,
}

/// What the hub's own engine keeps about the other accounts.
#[derive(Default)]
pub(super) struct KnownMembers {
    pub item: RefCell<Members>,
    /// When the item was last read. It is locked during that read, so that a batch makes only one.
    pub read: tokio::sync::Mutex<Option<Timestamp>>,
    pub engines: RefCell<BTreeMap<String, Rc<Engine>>>,
}

pub struct Setup<'a> {
    /// Its time source is the engine's clock.
    pub config: &'a SdkConfig,
    pub settings: Settings,
    pub account: String,
    /// The caller's ARN, in the CLI.
    pub operator: Option<String>,
    pub seed: u64,
    pub log: Log,
}

impl Engine {
    pub fn new(Setup { config, settings, account, operator, seed, log }: Setup<'_>) -> Self {
        let clients = Clients::new(config, &settings, seed);
        let clients = if operator.is_some() { clients.without_batch_writes() } else { clients };
        let (region, clock) = (clients.aws.region().into(), clients.aws.clone());
        let (ever_covered, now) = (&BTreeSet::new(), clock.now());
        let own = Membership { settings: &settings, hub: &account, organization: None, ever_covered, now };
        let deployment = Deployment {
            account: own.account(&account).into(),
            hub_account: account.clone(),
            documents: Rc::default(),
            location: Location { account, region },
            settings,
            operator,
            hung_outlets: Default::default(),
            swept_principals: Default::default(),
        };
        Self::of(
            deployment,
            clients,
            Logger { log: log.into(), now: Rc::new(move || clock.now()), member: None },
        )
    }

    /// Returns a new engine for a member account, whose spoke has this role.
    pub(super) fn for_member(&self, account: Account, role_arn: String, entrance: Entrance) -> Self {
        let (hub, id) = (&self.deployment, account.id.clone());
        let settings = Settings {
            prefix: hub.settings.prefix.for_member(&id),
            mode: if account.unenforced.is_some() { Mode::Report } else { hub.settings.mode },
            role_arn: Some(role_arn),
            ..hub.settings.clone()
        };
        let clients = self.clients.for_member(&id, entrance, &settings);
        let deployment = Deployment {
            location: Location { account: id.clone(), region: hub.location.region.clone() },
            settings,
            operator: hub.operator.clone(),
            hub_account: hub.hub_account.clone(),
            account: account.into(),
            documents: hub.documents.clone(),
            hung_outlets: hub.hung_outlets.clone(),
            swept_principals: hub.swept_principals.clone(),
        };
        let logger = Logger { member: Some(id), ..Logger::clone(&self.logger) };
        Self { scan_of_command: self.scan_of_command.clone(), ..Self::of(deployment, clients, logger) }
    }

    fn of(deployment: Deployment, clients: Clients, logger: Logger) -> Self {
        let (recent, members, scan_of_command) = Default::default();
        Self {
            deployment,
            clients,
            logger: Rc::new(logger),
            recent,
            pulsed: Cell::new(Timestamp::MIN),
            members,
            scan_of_command,
        }
    }

    /// Returns a context for an operator's request that has no options.
    pub(super) fn operator_context(&self) -> Context<'_> {
        Context::new(&self.deployment, &self.clients, &Options::NONE, Caller::Operator)
    }

    pub fn location(&self) -> &Location {
        &self.deployment.location
    }

    pub fn placement(&self) -> Placement {
        self.deployment.placement()
    }

    pub fn aws(&self) -> &Aws {
        &self.clients.aws
    }

    pub fn hub(&self) -> &Hub {
        &self.clients.hub
    }

    pub fn settings(&self) -> &Settings {
        &self.deployment.settings
    }

    pub(super) fn now(&self) -> Timestamp {
        self.clients.aws.now()
    }

    pub fn report(&self, resources: impl IntoIterator<Item = ResourceReport>) -> Report {
        let Location { account, region } = self.deployment.location.clone();
        let time = Timestamp::from_second(self.now().as_second()).unwrap_or(self.now());
        Report { version: Report::VERSION, time, account, region, resources: resources.into_iter().collect() }
    }
}

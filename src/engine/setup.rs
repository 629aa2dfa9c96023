//! The engine, and the little that it keeps between invocations.

use std::cell::Cell;
use std::rc::Rc;

use jiff::Timestamp;

use super::intake::recent::RecentChecks;
use crate::aws::{Aws, Clients, Hub, SdkConfig};
use crate::log::{Log, Logger};
use crate::model::{Location, Report, ResourceReport, Settings};
use crate::reconcile::context::Deployment;

pub struct Engine {
    pub(super) deployment: Deployment,
    pub(super) clients: Clients,
    pub(super) logger: Rc<Logger>,
    pub(super) recent: RecentChecks,
    /// When this process last noted in the table that events are arriving.
    pub(super) pulsed: Cell<Timestamp>,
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
        let (location, clock) =
            (Location { account, region: clients.aws.region().into() }, clients.aws.clone());
        Self {
            deployment: Deployment { location, settings, operator },
            clients,
            logger: Rc::new(Logger { log, now: Box::new(move || clock.now()) }),
            recent: RecentChecks::default(),
            pulsed: Cell::new(Timestamp::MIN),
        }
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

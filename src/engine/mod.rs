//! The loop that the function and the CLI share: read afresh, plan, brake, write, report.

mod batch;
mod births;
mod brakes;
mod campaign;
mod case;
mod close;
mod cluster;
mod entries;
mod execute;
mod findings;
mod handler;
mod instances;
mod intake;
mod job;
mod lease;
mod ledger;
mod library;
mod log;
mod news;
mod operate;
mod post;
mod reach;
mod replace;
mod restart;
mod run;
mod shard;
mod storm;
mod survey;
mod tell;
mod tick;
mod turn;
mod vetting;

use std::cell::Cell;
use std::collections::BTreeSet;

use jiff::Timestamp;

use self::job::Ask;
pub use self::ledger::{Past, Pulse, Sweeps};
pub use self::log::Log;
pub use self::operate::{Resumed, Vitals};
use self::run::Run;
pub use self::tick::START_OVERDUE;
use crate::aws::{Aws, SdkConfig};
use crate::declare::Documents;
use crate::model::{Change, Declaration, Outcome, Report, ResourceReport, Settings, State, Target};
use crate::plan::Plan;

pub struct Engine {
    aws: Aws,
    settings: Settings,
    account: String,
    operator: Option<String>,
    log: Log,
    /// When this process last told the ledger that events are arriving.
    pulsed: Cell<Timestamp>,
    looks: storm::Looks,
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

/// How to check. The default is how the function does.
#[derive(Default)]
pub struct Options<'a> {
    /// Write nothing, to the resources or to the ledger.
    pub preview: bool,
    /// An operator's `apply`, which waits out no fight and has no limit on how much it changes.
    pub insist: bool,
    /// Delete and recreate an entry whose type differs, or whose principal was recreated.
    pub replace: bool,
    /// Used in place of Parameter Store's.
    pub documents: Option<&'a Documents>,
    /// Where given, no other change is made.
    pub approved: Option<&'a Approval>,
    /// Called with each target once it is checked.
    pub progress: Option<&'a dyn Fn(&Target)>,
    /// Once this is true, writes that have begun on a resource are finished, and no others begin.
    pub interrupted: Option<&'a Cell<bool>>,
}

/// The changes of a preview, as an operator agreed to them.
pub struct Approval(BTreeSet<(Target, String)>);

impl Approval {
    pub fn of(preview: &Report) -> Self {
        let planned = preview.resources.iter().flat_map(|resource| {
            let changes = resource.changes.iter().filter(|change| change.outcome == Outcome::Planned);
            changes.map(|change| Self::key(&resource.target, change))
        });
        Self(planned.collect())
    }

    fn key(target: &Target, change: &Change) -> (Target, String) {
        (target.clone(), format!("{} {}", change.path, change.desired))
    }

    fn covers(&self, target: &Target, change: &Change) -> bool {
        self.0.contains(&Self::key(target, change))
    }
}

/// A resource's report, with what lies behind it.
#[derive(Debug, Clone)]
pub struct Checked {
    pub report: ResourceReport,
    pub plan: Plan,
    pub declaration: Declaration,
    /// As read before any write, and `None` if it does not exist.
    pub live: Option<State>,
}

impl Engine {
    pub fn new(setup: Setup<'_>) -> Self {
        let Setup { config, settings, account, operator, seed, log } = setup;
        Self {
            aws: Aws::new(config, &settings, seed),
            settings,
            account,
            operator,
            log,
            pulsed: Cell::new(Timestamp::MIN),
            looks: storm::Looks::default(),
        }
    }

    pub fn aws(&self) -> &Aws {
        &self.aws
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Checks `targets` to the end, however long that takes. [`Target::Sweep`] is everything.
    pub async fn check(&self, targets: &[Target], options: &Options<'_>) -> Vec<Checked> {
        let run = Run::for_operator(self, options);
        run.work(targets.iter().cloned().map(Ask::new).collect()).await;
        let mut checked = run.finish().await.checked;
        checked.sort_by(|a, b| a.report.target.cmp(&b.report.target));
        // A target may be named and also lie within another. The first look is the one that wrote.
        checked.dedup_by(|later, first| later.report.target == first.report.target);
        checked
    }

    pub fn report(&self, resources: impl IntoIterator<Item = ResourceReport>) -> Report {
        let now = self.aws.now();
        Report {
            version: Report::VERSION,
            time: Timestamp::from_second(now.as_second()).unwrap_or(now),
            account: self.account.clone(),
            region: self.aws.region().into(),
            resources: resources.into_iter().collect(),
        }
    }
}

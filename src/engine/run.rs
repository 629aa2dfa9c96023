//! One stretch of work: a batch of events, a shard, or an operator's command.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell};

use super::case::Case;
use super::job::{Ask, Survey};
use super::ledger::Campaign;
use super::log::Metrics;
use super::post::Letter;
use super::{Checked, Engine, Options};
use crate::aws::{Aws, Failure, Pace, Selection, Stored};
use crate::declare::Place;
use crate::model::{InstanceType, Principal, Settings, Target};

pub(super) struct Run<'a> {
    pub engine: &'a Engine,
    pub settings: &'a Settings,
    pub options: &'a Options<'a>,
    /// For reading and writing resources.
    pub aws: Aws,
    /// For what must still be done when the time for that is up.
    pub closing: Aws,
    pub caller: Caller,
    pub hop: u32,
    /// The campaign of the shard that is being run, and what it spent where no table counts.
    pub campaign: Option<(String, usize)>,
    /// Whether to ask IAM about principals, which is too slow for an event.
    pub thorough: bool,
    /// Whether the resources come from a listing, so that the unmanaged ones go unmentioned.
    pub surveying: Cell<bool>,

    pub campaigns: Mutex<BTreeMap<String, Stored<Campaign>>>,
    pub types: Mutex<BTreeMap<String, Option<InstanceType>>>,
    /// When each principal was created, by its ARN in lower case.
    pub births: OnceCell<Result<BTreeMap<String, Timestamp>, Failure>>,
    pub warned_of_iam: Cell<bool>,

    /// Decided, and not yet reported.
    pub closed: RefCell<Vec<Case>>,
    /// The names of the documents that have been closed as broken.
    pub broken: RefCell<BTreeSet<String>>,
    pub outbox: RefCell<Vec<Letter>>,
    /// Not reached in time, and failed in a way that may pass.
    pub unreached: RefCell<Vec<Ask>>,
    pub faulted: RefCell<Vec<Ask>>,
    pub counted: Cell<usize>,
    pub metrics: RefCell<Metrics>,
    pub done: RefCell<Done>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    Operator,
    /// The function, invoked with a bare event.
    Direct,
    /// The function, with an SQS batch. Nobody reads its report.
    Queue,
}

#[derive(Default)]
pub(super) struct Done {
    pub checked: Vec<Checked>,
    /// The positions of the messages to be delivered again.
    pub failed: BTreeSet<usize>,
}

impl Done {
    pub fn join(&mut self, mut other: Self) {
        self.checked.append(&mut other.checked);
        self.failed.append(&mut other.failed);
    }
}

impl<'a> Run<'a> {
    pub fn for_operator(engine: &'a Engine, options: &'a Options<'a>) -> Self {
        Self {
            engine,
            settings: &engine.settings,
            options,
            aws: engine.aws.clone(),
            closing: engine.aws.clone(),
            caller: Caller::Operator,
            hop: 0,
            campaign: None,
            thorough: true,
            surveying: Cell::new(false),
            campaigns: Mutex::default(),
            types: Mutex::default(),
            births: OnceCell::new(),
            warned_of_iam: Cell::new(false),
            closed: RefCell::default(),
            broken: RefCell::default(),
            outbox: RefCell::default(),
            unreached: RefCell::default(),
            faulted: RefCell::default(),
            counted: Cell::new(0),
            metrics: RefCell::default(),
            done: RefCell::default(),
        }
    }

    pub fn for_function(
        engine: &'a Engine,
        options: &'a Options<'a>,
        (deadline, reserve): (Timestamp, Duration),
        pace: Pace,
        hop: u32,
        queued: bool,
    ) -> Self {
        let aws = engine.aws.paced(pace);
        Self {
            aws: aws.until(deadline - reserve),
            closing: aws.until(deadline - reserve / 8),
            caller: if queued { Caller::Queue } else { Caller::Direct },
            hop,
            thorough: false,
            ..Self::for_operator(engine, options)
        }
    }

    pub fn now(&self) -> Timestamp {
        self.aws.now()
    }

    /// Whether the ask covers resources that must first be listed.
    pub fn is_wide(&self, ask: &Ask) -> bool {
        match &ask.target {
            Target::Sweep => true,
            Target::Cluster(_) => ask.only.is_none(),
            Target::Parameter(name) => {
                matches!(Place::of(&self.settings.prefix, name), Some(Place::Shared | Place::Cluster(_)))
            }
            _ => false,
        }
    }

    /// Checks all that `asks` lead to, here and now.
    pub async fn work(&self, asks: Vec<Ask>) {
        let mut resources = Vec::new();
        for ask in asks {
            if self.is_wide(&ask) {
                Box::pin(self.survey_in_place(Survey::of(ask))).await;
                continue;
            }
            match self.lead(&ask).await {
                Ok(targets) if targets.is_empty() && ask.lagging => self.look_again(&ask, false),
                Ok(targets) => resources.extend(targets.into_iter().map(|target| ask.about(target))),
                Err(failure) => self.close(Case::failed(ask, &failure)),
            }
        }
        self.check(Ask::merge(resources)).await;
    }

    /// Checks instances and entries.
    pub async fn check(&self, asks: Vec<Ask>) {
        let mut instances = Vec::new();
        let mut clusters = BTreeMap::<String, Vec<Ask>>::new();
        for ask in asks {
            match ask.target.cluster() {
                Some(cluster) => clusters.entry(cluster.into()).or_default().push(ask),
                None => instances.push(ask),
            }
        }
        let entries = async {
            for (cluster, asks) in clusters {
                Box::pin(self.check_entries(&cluster, asks)).await;
            }
        };
        tokio::join!(Box::pin(self.check_instances(instances)), entries);
    }

    /// The instances or entries that a narrow target stands for.
    async fn lead(&self, ask: &Ask) -> Result<Vec<Target>, Failure> {
        Ok(match &ask.target {
            Target::Interface(id) => {
                let attached = self.aws.instances(Selection::Interfaces(std::slice::from_ref(id))).await?;
                attached.into_iter().map(|instance| Target::Instance(instance.id)).collect()
            }
            Target::Association(id) => {
                self.aws.associated_instance(id).await?.into_iter().map(Target::Instance).collect()
            }
            Target::Parameter(name) => match Place::of(&self.settings.prefix, name) {
                Some(Place::Instance(id)) => {
                    id.parse().into_iter().filter(|target| matches!(target, Target::Instance(_))).collect()
                }
                _ => Vec::new(),
            },
            Target::Cluster(cluster) => {
                let principals = self.aws.principals(cluster).await?.into_iter().flatten();
                let meant = principals
                    .filter(|arn| Principal::parse(arn).map(|principal| principal.identity()) == ask.only);
                meant.map(|principal| Target::Entry { cluster: cluster.clone(), principal }).collect()
            }
            target => vec![target.clone()],
        })
    }

    /// Reports what is left to report, and hands on what is left to do.
    pub async fn finish(self) -> Done {
        self.hand_on(self.unreached.take(), Duration::ZERO);
        self.flush().await;
        let faulted = self.faulted.take();
        if self.caller == Caller::Queue {
            self.fail(faulted.iter().flat_map(|ask| &ask.messages));
        } else {
            self.hand_on(faulted, Duration::from_secs(5));
            self.post().await;
        }
        self.engine.emit(&self.metrics.borrow());
        self.done.into_inner()
    }

    pub fn fail<'m>(&self, messages: impl IntoIterator<Item = &'m usize>) {
        self.done.borrow_mut().failed.extend(messages);
    }
}

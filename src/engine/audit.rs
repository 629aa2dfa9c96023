//! What `history` and `access` read from one account's record, with what that record cannot know.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tracing::warn;

use super::edits::{Subject, subject};
use super::setup::Engine;
use super::timeline::{grant_events, merge_edits, name_authors};
use crate::aws::Failure;
use crate::ledger::access::{self, PrincipalRow, cluster_key};
use crate::ledger::history::{self, Finding};
use crate::ledger::items::Sweeps;
use crate::ledger::{events, keys};
use crate::model::{Act, HistoryEvent, Privilege, Target};
use crate::plan::{ClusterLog, GapReason, Period};

/// A finding's author may have changed the document this long before the period that is asked for.
const LOOK_BACK: Duration = Duration::from_secs(3600);
const CLUSTERS_AT_ONCE: usize = 8;

/// A period of which the record cannot speak.
#[derive(Debug, Clone, PartialEq)]
pub struct Gap {
    pub period: Period,
    pub reason: GapReason,
    /// A cluster or an entry, or `None` if the gap is the whole account's.
    pub target: Option<Target>,
}

pub struct Past {
    pub findings: Vec<Finding>,
    pub events: Vec<HistoryEvent>,
    pub gaps: Vec<Gap>,
}

pub struct Holders {
    /// By cluster, in order of principal and time.
    pub rows: BTreeMap<String, Vec<PrincipalRow>>,
    pub gaps: Vec<Gap>,
    pub last_sweep: Option<Timestamp>,
}

fn within(mut gaps: Vec<Gap>, asked: &Period) -> Vec<Gap> {
    gaps.retain_mut(|gap| gap.period.within(asked).map(|part| gap.period = part).is_some());
    gaps
}

fn gaps_of(cluster: &str, log: &ClusterLog) -> impl Iterator<Item = Gap> {
    let gap = move |(period, reason)| Gap { period, reason, target: Some(Target::Cluster(cluster.into())) };
    log.gaps().into_iter().map(gap)
}

impl Engine {
    /// Adds one of the operator's commands to the history. The command has been carried out, so a failure is only a warning.
    pub async fn note_command(&self, act: Act) {
        let event =
            HistoryEvent { time: self.now(), actor: self.deployment.operator.clone(), event_id: None, act };
        let writing = async {
            if let Err(error) = events::write(self.hub(), &[event], self.settings().history_days).await {
                warn!(%error, "this could not be added to the history");
            }
        };
        self.logger.scope(writing).await
    }

    /// Returns the findings, events and gaps of a period. `is_wanted` picks the resources, and `scope` says which
    /// clusters' gaps bear on them.
    pub async fn past(
        &self,
        since: Timestamp,
        until: Option<Timestamp>,
        (scope, is_wanted): (&Target, impl Fn(&Target) -> bool),
    ) -> Result<Past, Failure> {
        let (hub, prefix) = (self.hub(), &self.settings().prefix);
        let is_in_period = |time: Timestamp| since <= time && until.is_none_or(|until| time < until);
        // A grant's finding may come later than the grant.
        let is_needed = |it: &Finding| {
            is_wanted(&it.resource.target) && (is_in_period(it.time) || !it.resource.grants.is_empty())
        };
        let reading = async {
            tokio::try_join!(
                history::read(hub, since, is_needed),
                events::commands(hub, since),
                events::edits(hub, since.saturating_sub(LOOK_BACK).unwrap_or(since)),
                self.stack_gaps(),
                self.cluster_logs(scope),
            )
        };
        let (findings, events, edits, (mut gaps, _), clusters) = self.logger.scope(reading).await?;
        if !(findings.is_whole && events.is_whole && edits.is_whole) {
            gaps.push(Gap { period: Period::default(), reason: GapReason::Unreadable, target: None });
        }

        let (mut findings, mut events, mut edits) = (findings.items, events.items, merge_edits(edits.items));
        name_authors(&mut findings, &edits);
        events.extend(grant_events(&findings, &mut edits));
        events.append(&mut edits);
        let bears_on = |target: &Target| {
            *target == Target::Sweep
                || is_wanted(target)
                || matches!(target, Target::Cluster(name) if scope.cluster() == Some(name))
        };
        events.retain(|HistoryEvent { time, act, .. }| {
            is_in_period(*time)
                && match act {
                    Act::Document { name, .. } => {
                        subject(prefix, name).is_some_and(|subject| match subject {
                            Subject::Shared => {
                                scope.kind().is_some() || is_wanted(&Target::Parameter(name.clone()))
                            }
                            Subject::Resource(it) | Subject::Grant(it) => {
                                bears_on(&it) || is_wanted(&Target::Parameter(name.clone()))
                            }
                        })
                    }
                    Act::Grant { target, .. } | Act::GrantEnd { target, .. } => bears_on(target),
                    Act::Pause { target, .. } | Act::Resume { target } => bears_on(target),
                    Act::ResumeRestarts => scope.cluster().is_none(),
                    Act::TerraformBegin { targets, .. } | Act::TerraformFinish { targets, .. } => {
                        *scope == Target::Sweep || targets.iter().any(bears_on)
                    }
                }
        });
        events.sort_by_key(|event| event.time);
        findings.retain(|finding| is_in_period(finding.time));
        gaps.extend(clusters.iter().flat_map(|(name, log)| gaps_of(name, log)));
        Ok(Past { findings, events, gaps: within(gaps, &Period::new(since, until)) })
    }

    /// Returns who held what in one cluster or, for [`Target::Sweep`], in all. With no period it is the present.
    pub async fn holders(
        &self,
        (scope, is_wanted): (&Target, impl Fn(&Target) -> bool),
        period: Option<Period>,
    ) -> Result<Holders, Failure> {
        let now = self.now();
        let asked = period.unwrap_or(Period::new(now, None));
        let ((mut gaps, last_sweep), clusters) =
            tokio::try_join!(self.stack_gaps(), self.cluster_logs(scope))?;
        let reads = stream::iter(clusters.keys()).map(|name| access::rows(self.hub(), name, asked.from));
        let read: Vec<_> = reads.buffered(CLUSTERS_AT_ONCE).try_collect().await?;

        let mut rows = BTreeMap::new();
        for ((name, log), (mut held, unreadable)) in clusters.iter().zip(read) {
            gaps.extend(gaps_of(name, log));
            let unknown =
                |period, target| Gap { period, reason: GapReason::Unreadable, target: Some(target) };
            gaps.extend((unreadable > 0).then(|| unknown(Period::default(), Target::Cluster(name.clone()))));
            held.retain(|PrincipalRow { principal, row }| {
                let entry = Target::Entry { cluster: name.clone(), principal: principal.clone() };
                let lasted = Period::new(row.from, row.to);
                let is_asked = is_wanted(&entry);
                gaps.extend(
                    (is_asked && row.privilege == Privilege::Unknown).then(|| unknown(lasted, entry)),
                );
                is_asked
                    && row.privilege != Privilege::Unknown
                    && period.map_or(row.to.is_none(), |period| lasted.meets(&period))
            });
            rows.insert(name.clone(), held);
        }
        Ok(Holders { rows, gaps: within(gaps, &asked), last_sweep })
    }

    /// Returns the gaps that all resources share, and when the last sweep finished.
    async fn stack_gaps(&self) -> Result<(Vec<Gap>, Option<Timestamp>), Failure> {
        let sweeps = self
            .hub()
            .read(vec![keys::sweeps()])
            .await?
            .get::<Sweeps>(&keys::sweeps())
            .unwrap_or_default()
            .data;
        let gaps = sweeps.recording.gaps(self.settings(), sweeps.deployed, self.now()).into_iter();
        let gaps = gaps.map(|(period, reason)| Gap { period, reason, target: None });
        Ok((gaps.collect(), sweeps.finished.map(|(time, _)| time)))
    }

    /// Returns a log for each cluster in `scope`. That of a cluster which no sweep has listed is empty.
    async fn cluster_logs(&self, scope: &Target) -> Result<BTreeMap<String, ClusterLog>, Failure> {
        if let Some(name) = scope.cluster() {
            let log = self.hub().read_or_empty(&cluster_key(name)).await?;
            return Ok([(name.into(), log.data)].into());
        } else if *scope != Target::Sweep {
            return Ok(BTreeMap::new());
        }
        let (recorded, live) = tokio::join!(access::clusters(self.hub()), self.aws().clusters());
        let (mut logs, unreadable) = recorded?;
        // The record must be readable while EKS is not, and by someone who may read only the table.
        let others = live.into_iter().flatten().chain(unreadable.into_iter().map(|item| item.key.sk));
        others.for_each(|name| _ = logs.entry(name).or_default());
        Ok(logs)
    }
}

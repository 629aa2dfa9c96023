//! Listing all that a wide target covers, a page at a time, from a cursor that can travel.

use std::collections::BTreeSet;
use std::time::Duration;

use super::case::Case;
use super::instances::{Subject, attributes};
use super::job::{Ask, Cursor, Survey};
use super::library::Library;
use super::post::on_grid;
use super::reach::Reach;
use super::run::{Caller, Run};
use crate::aws::{Failure, Fault};
use crate::declare::Selector;
use crate::model::{Instance, Principal, Status, Target, tags_of};

/// How often a cluster is looked at while EKS creates or updates it. No event says when that ends.
const UPDATE_POLL: Duration = Duration::from_secs(60);

/// The resources that cost calls of their own to check, each with that number of calls.
#[derive(Default)]
pub(super) struct Costly {
    pub instances: Vec<(Ask, usize)>,
    pub entries: Vec<(Ask, usize)>,
}

impl Run<'_> {
    /// For an operator, who has no queue to hand the rest to.
    pub async fn survey_in_place(&self, mut survey: Survey) {
        self.flush().await;
        self.surveying.set(true);
        if let Err(failure) = self.survey(&mut survey, None).await {
            self.close(Case::failed(survey.of, &failure));
        }
        self.flush().await;
        self.surveying.set(false);
    }

    /// Checks what is cheap as it goes. The rest it puts into `costly` or, without that, checks too.
    /// After a failure the cursor says where to go on.
    pub async fn survey(&self, survey: &mut Survey, mut costly: Option<&mut Costly>) -> Result<(), Failure> {
        let Survey { of, cursor } = survey;
        let reach = self.reach(&of.target).await?;
        let library = Library::open(self);
        // A look that follows a survey is the survey's own, run again.
        let ask = |target| {
            let campaign = self.campaign.as_ref().map(|(campaign, _)| campaign.clone());
            let mut ask = Ask { lagging: false, campaign, ..of.about(target) };
            if of.target == Target::Sweep {
                ask.prompt = Default::default();
            }
            ask
        };
        let selectors = if let Reach::Selected(selectors) = &reach { &selectors[..] } else { &[] };

        while let Cursor::Instances { token } = cursor {
            let mut next = None;
            if selectors.iter().any(Selector::may_select_instances) {
                let page = self.aws.instance_page(token.clone()).await;
                if page.as_ref().is_err_and(|failure| failure.fault == Fault::Unavailable) {
                    self.check_known_instances(&library, &ask).await;
                }
                let mut page = page?;
                page.items.retain(|instance| {
                    of.target == Target::Sweep || {
                        let tags = tags_of(&instance.state);
                        selectors.iter().any(|selector| selector.selects_instance(&instance.id, &tags))
                    }
                });
                self.survey_page(page.items, &library, &ask, costly.as_deref_mut()).await?;
                next = page.next;
            }
            *cursor = if next.is_some() {
                Cursor::Instances { token: next }
            } else {
                Cursor::Clusters { after: None }
            };
            self.flush().await;
        }

        let (mut clusters, only) = match &reach {
            Reach::Cluster(name, only) => (vec![name.clone()], only.as_ref()),
            _ if selectors.iter().any(Selector::may_select_clusters) => (self.aws.clusters().await?, None),
            _ => (Vec::new(), None),
        };
        clusters.retain(|name| {
            selectors.is_empty() || selectors.iter().any(|selector| selector.selects_cluster(name))
        });
        clusters.sort();
        for name in clusters {
            if matches!(cursor, Cursor::Clusters { after: Some(after) } if name <= *after) {
                continue;
            }
            let is_named = of.target.cluster().is_some();
            let principals =
                self.survey_cluster(ask(Target::Cluster(name.clone())), is_named, only, &library).await?;
            let entries = principals
                .into_iter()
                .map(|(principal, calls)| (ask(Target::Entry { cluster: name.clone(), principal }), calls));
            match costly.as_deref_mut() {
                Some(costly) => costly.entries.extend(entries),
                None => Box::pin(self.check_entries(&name, entries.map(|(ask, _)| ask).collect())).await,
            }
            *cursor = Cursor::Clusters { after: Some(name) };
            self.flush().await;
        }
        Ok(())
    }

    /// While one Availability Zone is disrupted, EC2 lists nothing and still answers for the ids of
    /// instances elsewhere. The ids that undrift knows are those with a document of their own.
    async fn check_known_instances(&self, library: &Library<'_>, ask: &impl Fn(Target) -> Ask) {
        // If this fails too, the listing's failure is reported and tried again all the same.
        let Ok(documents) = library.for_all_instances().await else { return };
        let asks = documents.instances().map(|id| ask(Target::Instance(id.into())));
        Box::pin(self.check_instances(asks.collect())).await;
    }

    async fn survey_page(
        &self,
        instances: Vec<Instance>,
        library: &Library<'_>,
        ask: &impl Fn(Target) -> Ask,
        mut costly: Option<&mut Costly>,
    ) -> Result<(), Failure> {
        if instances.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(instances.iter().map(|instance| instance.id.clone()));
        let documents = library.for_instances(&ids).await?;
        self.close_broken(documents.errors()).await;

        let mut subjects = Vec::new();
        for instance in instances {
            let mut case = Case::new(ask(Target::Instance(instance.id.clone())));
            self.declare(&mut case, &instance, &documents);
            match (attributes(&case.declaration).count(), costly.as_deref_mut()) {
                _ if !case.is_open() => self.close(case),
                (calls @ 1.., Some(costly)) => costly.instances.push((case.ask, calls)),
                _ => subjects.push(Subject { case, instance: Some(instance) }),
            }
        }
        if !subjects.is_empty() {
            self.recall_and_mend(subjects, library).await;
        }
        Ok(())
    }

    /// Whether the function should wait for EKS to finish with a cluster whose entries it could not list.
    async fn awaits_update(&self, cluster: &str, failure: &Failure) -> Result<bool, Failure> {
        let may_be_update = matches!(failure.fault, Fault::ConfigMapMode | Fault::Refused | Fault::Exists);
        if !may_be_update || self.caller == Caller::Operator || !self.can_queue() {
            return Ok(false);
        }
        match self.aws.is_cluster_changing(cluster, failure).await {
            Err(unknown) if !unknown.is_transient() => Ok(false),
            result => result,
        }
    }

    /// The cluster's principals, declared and live, each with the calls that checking it takes.
    async fn survey_cluster(
        &self,
        ask: Ask,
        is_named: bool,
        only: Option<&BTreeSet<String>>,
        library: &Library<'_>,
    ) -> Result<Vec<(String, usize)>, Failure> {
        let name = ask.target.cluster().unwrap_or_default().to_owned();
        let (live, documents) = tokio::join!(self.aws.principals(&name), library.for_cluster(&name));
        let documents = documents?;
        self.close_broken(documents.errors()).await;
        let mut case = Case::new(ask);
        let declaration = documents.cluster(&name).inspect_err(|error| case.invalidate(error)).ok().flatten();
        match &live {
            Err(failure) if declaration.is_some() && self.awaits_update(&name, failure).await? => {
                let mut case = self.open_record(case.ask).await;
                case.end(Status::Drifted);
                case.plan
                    .warnings
                    .push("EKS is creating or updating the cluster, so it will be checked again".into());
                case.plan.wake_at(on_grid(self.now() + UPDATE_POLL / 2, UPDATE_POLL));
                self.close(case);
                return Ok(Vec::new());
            }
            Err(failure) if failure.is_transient() => return Err(failure.clone()),
            _ if !case.is_open() => {}
            Ok(None) => case.end(Status::Gone),
            Err(failure) if failure.fault == Fault::ConfigMapMode && declaration.is_none() => {
                case.end(Status::Unmanaged)
            }
            Err(failure) => {
                case = self.open_record(case.ask).await;
                case.fail(failure);
            }
            Ok(Some(_)) => {}
        }
        let live = live.ok().flatten().filter(|_| case.is_open());
        match &declaration {
            Some(declaration) => case.plan.warnings.clone_from(&declaration.warnings),
            None if is_named && case.is_open() => {
                case.plan.warnings.push("no document applies to this cluster".into())
            }
            None => {}
        }
        if declaration.is_none() && case.is_open() {
            case.end(Status::Unmanaged);
        }
        if !case.is_open() || !case.plan.warnings.is_empty() {
            self.close(case);
        }

        let Some(live) = live else { return Ok(Vec::new()) };
        let declaration = declaration.unwrap_or_default();
        let listed = declaration.principals().filter(|arn| only.is_none_or(|only| only.contains(*arn)));
        let unlisted =
            live.into_iter().filter(|arn| !declaration.lists(arn) && Principal::parse(arn).is_some());
        Ok(listed.map(|arn| (arn.into(), 2)).chain(unlisted.map(|arn| (arn, 1))).collect())
    }
}

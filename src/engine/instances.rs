//! The loop for instances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::batch::{cut, together};
use super::case::{Case, FRESH, Ledger};
use super::job::Ask;
use super::ledger::restarts_key;
use super::library::Library;
use super::restart::journal_of;
use super::run::Run;
use crate::aws::{Api, FILTER_VALUES, Failure};
use crate::declare::Documents;
use crate::model::{Declaration, Field, Instance, Power, Status, Value, tags_of};
use crate::plan::{Drift, hold_instance_dependents, instance_steps, plan_instance, unknown_group_names};

/// Read in detail and decided together, so that a batch cut short has still got somewhere.
const GROUP: usize = 25;
/// A group has no more attributes than the share gives in this time. Even beside three other
/// shards, it can then be read, read again and written within one invocation.
const READING: Duration = Duration::from_millis(5200);
/// Written together, with no further test of how old the reads are. At EC2's default share, ten
/// calls of one kind take eight seconds.
const ROUND: usize = 10;

pub(super) struct Subject {
    pub case: Case,
    pub instance: Option<Instance>,
}

/// What the first round trip found.
struct Look {
    subjects: Vec<Subject>,
    ledger: Result<Ledger, Failure>,
    began: Timestamp,
}

impl Look {
    fn new(mut subjects: Vec<Subject>, ledger: Result<Ledger, Failure>, library: &Library<'_>) -> Self {
        subjects.iter_mut().for_each(|subject| subject.case.recall(&ledger));
        Self { subjects, ledger, began: library.opened }
    }
}

/// The declared fields that take a call for each instance.
pub(super) fn attributes(declaration: &Declaration) -> impl Iterator<Item = Field> {
    declaration.fields().into_iter().filter(|field| field.is_attribute())
}

impl Run<'_> {
    pub async fn check_instances(&self, asks: Vec<Ask>) {
        let library = Library::open(self);
        for asks in asks.chunks(FILTER_VALUES) {
            if asks.iter().all(|ask| ask.was_calm) {
                self.glance(asks, &library).await;
            } else {
                self.mend(self.look(asks, &library).await).await;
            }
        }
    }

    async fn look(&self, asks: &[Ask], library: &Library<'_>) -> Look {
        let (subjects, ledger) =
            tokio::join!(self.read_instances(asks, library), self.read_ledger(asks, restarts_key()));
        Look::new(subjects, ledger, library)
    }

    /// Most second looks find nothing to do either, and only what is to be done needs the ledger.
    async fn glance(&self, asks: &[Ask], library: &Library<'_>) {
        let mut subjects = self.read_instances(asks, library).await;
        for Subject { case, instance } in subjects.iter_mut().filter(|subject| subject.case.is_open()) {
            case.plan = instance.as_ref().map(|it| plan_instance(it, &case.declaration)).unwrap_or_default();
        }
        if subjects.iter().all(|subject| subject.case.is_calm()) {
            subjects.into_iter().for_each(|subject| self.close_subject(subject));
        } else {
            self.recall_and_mend(subjects, library).await;
        }
    }

    /// For instances that were read without the ledger, which this reads first.
    pub async fn recall_and_mend(&self, subjects: Vec<Subject>, library: &Library<'_>) {
        let asks = Vec::from_iter(subjects.iter().map(|subject| subject.case.ask.clone()));
        let ledger = self.read_ledger(&asks, restarts_key()).await;
        Box::pin(self.mend(Look::new(subjects, ledger, library))).await;
    }

    async fn read_instances(&self, asks: &[Ask], library: &Library<'_>) -> Vec<Subject> {
        let ids = Vec::from_iter(asks.iter().map(|ask| ask.target.to_string()));
        let (mut described, documents) =
            tokio::join!(self.aws.each_instance(&ids), library.for_instances(&ids));
        let mut blocking = BTreeSet::new();
        let subjects = Vec::from_iter(asks.iter().zip(&ids).map(|(ask, id)| {
            let mut case = Case::new(ask.clone());
            let found = described.remove(id).transpose();
            match (&found, &documents) {
                (Err(failure), _) | (Ok(Some(_)), Err(failure)) => case.fail(failure),
                (Ok(None), _) => case.end(Status::Gone),
                (Ok(Some(instance)), Ok(documents)) => {
                    blocking.extend(self.declare(&mut case, instance, documents))
                }
            }
            Subject { case, instance: found.ok().flatten() }
        }));
        if let Ok(documents) = &documents {
            let is_own = |name: &str| ids.iter().any(|id| name.ends_with(id));
            self.close_broken(
                documents.errors().filter(|error| blocking.contains(&error.name) || is_own(&error.name)),
            )
            .await;
        }
        subjects
    }

    /// Gives the case its declaration, or ends it and names the document that is in the way.
    pub fn declare(&self, case: &mut Case, instance: &Instance, documents: &Documents) -> Option<String> {
        match documents.instance(&instance.id, &tags_of(&instance.state), self.settings.trust_tags) {
            Ok(declaration) if declaration.is_empty() => {
                case.plan.warnings = declaration.warnings;
                case.end(Status::Unmanaged);
            }
            Ok(declaration) => case.declaration = declaration,
            Err(error) => {
                case.invalidate(&error);
                return Some(error.name);
            }
        }
        None
    }

    /// Takes what a look found through to its end.
    async fn mend(&self, look: Look) {
        let calls = self.aws.calls_in(Api::DescribeInstanceAttribute, READING);
        let priced = look.subjects.into_iter().map(|subject| {
            let cost = attributes(&subject.case.declaration).count();
            (subject, cost)
        });
        for mut group in cut(priced, calls, GROUP) {
            self.decide(&mut group, &look.ledger).await;
            let (mut writing, others): (Vec<_>, _) = group
                .into_iter()
                .partition(|subject| subject.case.plan.has_writes() && !self.options.preview);
            self.act(others, &look.ledger, look.began).await;
            while !writing.is_empty() {
                let round = Vec::from_iter(writing.drain(..writing.len().min(ROUND)));
                if self.now() <= look.began + FRESH {
                    self.act(round, &look.ledger, look.began).await;
                    continue;
                }
                // However long these reads take, the round follows them, or it might never be written.
                let asks = Vec::from_iter(round.into_iter().map(|subject| subject.case.ask));
                let mut again = self.look(&asks, &Library::open(self)).await;
                self.decide(&mut again.subjects, &again.ledger).await;
                self.act(again.subjects, &again.ledger, again.began).await;
            }
        }
    }

    /// Gives each case its plan, with every brake applied.
    async fn decide(&self, group: &mut [Subject], ledger: &Result<Ledger, Failure>) {
        let with_credits =
            group.iter().filter(|subject| subject.case.declaration.fields().contains(&Field::CpuCredits));
        let ids = Vec::from_iter(with_credits.map(|subject| subject.case.ask.target.to_string()));
        let details = together(group.iter_mut().map(|subject| self.read_details(subject)));
        let (unread, credits) = tokio::join!(details, self.aws.cpu_credits(&ids));
        for (subject, unread) in group.iter_mut().zip(unread) {
            self.plan(subject, unread, &credits);
            if subject.case.is_open() {
                self.brake(&mut subject.case, subject.instance.as_ref().map(|it| &it.state), ledger);
            }
            self.vet_restart(subject, ledger).await;
            if let Some(instance) = &subject.instance {
                // Left planned, they would use up a claim in every sweep.
                hold_instance_dependents(&mut subject.case.plan, instance);
            }
        }
        self.claim(group.iter_mut().map(|subject| &mut subject.case)).await;
    }

    /// Writes what is planned, moves any restart on, and closes each case.
    async fn act(&self, mut round: Vec<Subject>, ledger: &Result<Ledger, Failure>, began: Timestamp) {
        together(round.iter_mut().map(|subject| self.write_live(subject, ledger))).await;
        for mut subject in round {
            Box::pin(self.restart(&mut subject, ledger, began)).await;
            self.close_subject(subject);
        }
    }

    fn close_subject(&self, Subject { mut case, instance }: Subject) {
        case.live = instance.map(|instance| instance.state);
        self.close(case);
    }

    /// Reads what is declared and DescribeInstances lacks, and gives the fields that it could not.
    async fn read_details(&self, Subject { case, instance }: &mut Subject) -> Vec<(Field, Failure)> {
        let Some(instance) = instance.as_mut().filter(|_| case.is_open()) else { return Vec::new() };
        let names = unknown_group_names(instance, &case.declaration);
        let reads = attributes(&case.declaration)
            .map(async |field| (field, self.aws.attribute(&instance.id, field).await));
        let (values, groups) = tokio::join!(
            together(reads),
            self.aws.group_ids(instance.vpc.as_deref().unwrap_or_default(), &names)
        );

        let mut unread = Vec::new();
        match groups {
            Ok(groups) => instance.groups.extend(groups),
            Err(failure) => unread.push((Field::SecurityGroups, failure)),
        }
        for (field, value) in values {
            match value {
                Ok(value) => instance.state.extend(value.map(|value| (field.into(), value))),
                Err(failure) => unread.push((field, failure)),
            }
        }
        unread
    }

    fn plan(
        &self,
        subject: &mut Subject,
        mut unread: Vec<(Field, Failure)>,
        credits: &Result<BTreeMap<String, String>, Failure>,
    ) {
        let Subject { case, instance } = subject;
        let Some(instance) = instance.as_mut().filter(|_| case.is_open()) else { return };
        if case.declaration.fields().contains(&Field::CpuCredits) {
            match credits {
                // EC2 may leave out an instance that has no credits to speak of.
                Ok(credits) => {
                    let option = credits.get(&instance.id).map_or("standard", String::as_str);
                    instance.state.insert(Field::CpuCredits.into(), Value::text(option));
                }
                Err(failure) => unread.push((Field::CpuCredits, failure.clone())),
            }
        }
        case.plan = plan_instance(instance, &case.declaration);
        // Unknown is neither absent nor in sync.
        for (field, failure) in unread {
            let verdict = case.suffer(&failure);
            case.plan.drifts.retain(|drift| drift.path.field != field);
            let declared = case.declaration.values.iter().filter(|(path, _)| path.field == field);
            case.plan.drifts.extend(declared.map(|(path, declared)| Drift {
                path: path.clone(),
                live: None,
                desired: declared.value.clone(),
                source: declared.origin.source.clone(),
                verdict: verdict.clone(),
            }));
        }
    }

    /// Makes the writes that need no restart. On an instance that someone else stopped, that is all of them.
    async fn write_live(&self, Subject { case, instance }: &mut Subject, ledger: &Result<Ledger, Failure>) {
        let Some(instance) = instance.as_ref().filter(|_| case.plan.has_writes()) else { return };
        let mut steps = instance_steps(&mut case.plan, instance, false);
        if instance.power == Power::Stopped && journal_of(&instance.id, ledger).is_none() {
            steps.extend(instance_steps(&mut case.plan, instance, true));
        }
        let replan = |plan: &mut crate::plan::Plan| instance_steps(plan, instance, false);
        self.execute_or_split(case, &steps, replan, async |write| {
            self.aws.write_instance(instance, write).await
        })
        .await;
    }
}

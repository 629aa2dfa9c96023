//! The loop for access entries.

use std::time::Duration;

use jiff::Timestamp;

use super::batch::together;
use super::case::{Case, FRESH, Ledger};
use super::cluster::Cluster;
use super::job::Ask;
use super::lease::Writer;
use super::ledger::lease_key;
use super::library::Library;
use super::run::Run;
use crate::aws::{Api, EntryAddress, Failure, Fault};
use crate::model::{
    Entry, EntryWrite, Field, Principal, Reason, Status, Target, Undeclared, digest, is_eks_managed, tags_of,
};
use crate::plan::{
    Birth, EntryFacts, Plan, Replacement, creation_steps, entry_steps, hold_dependents, plan_entry,
    removes_admin,
};

/// Read together, at two calls each.
const GROUP: usize = 60;
/// Written under one lease, at about four calls each.
const WRITTEN: usize = 8;
/// Both are for the default share, which gives this many calls a minute. A smaller one takes fewer in
/// proportion, or shards side by side would run out of time, or of lease, before they finished any.
const CALLS_A_MINUTE: usize = 560;

struct Subject {
    case: Case,
    entry: Option<Entry>,
}

struct Look<'a> {
    subjects: Vec<Subject>,
    cluster: Option<Cluster<'a>>,
    ledger: Result<Ledger, Failure>,
    began: Timestamp,
}

fn principal(ask: &Ask) -> &str {
    if let Target::Entry { principal, .. } = &ask.target { principal } else { "" }
}

/// The one of `others` that is `arn` under another path or letter case.
fn twin<'a>(arn: &str, mut others: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let identity = |arn| Principal::parse(arn).map(|principal| principal.identity());
    let (name, own) = (arn.rsplit('/').next()?, identity(arn));
    others.find(|other| {
        *other != arn
            && other.rsplit('/').next().is_some_and(|theirs| theirs.eq_ignore_ascii_case(name))
            && identity(other) == own
    })
}

impl Run<'_> {
    fn in_proportion(&self, entries: usize) -> usize {
        let calls = self.aws.calls_in(Api::DescribeAccessEntry, Duration::from_secs(60));
        (entries * calls / CALLS_A_MINUTE).clamp(1, entries)
    }

    pub async fn check_entries(&self, name: &str, asks: Vec<Ask>) {
        for asks in asks.chunks(self.in_proportion(GROUP)) {
            // Most looks find nothing to write, so the lease is taken only once there is.
            let look = self.look_at_entries(name, asks).await;
            let again = self.mend_entries(name, look, None).await;
            for asks in again.chunks(self.in_proportion(WRITTEN)) {
                match self.wait_for_lease(name).await {
                    Ok(Some(writer)) => drop(
                        self.mend_entries(name, self.look_at_entries(name, asks).await, Some(writer)).await,
                    ),
                    Ok(None) => self.close_busy(name, asks).await,
                    Err(failure) => {
                        asks.iter().for_each(|ask| self.close(Case::failed(ask.clone(), &failure)))
                    }
                }
            }
        }
    }

    async fn close_busy(&self, name: &str, asks: &[Ask]) {
        for Subject { mut case, .. } in self.look_at_entries(name, asks).await.subjects {
            if case
                .plan
                .hold_all(Reason::Busy, "another writer is at work on the cluster, and this follows it")
            {
                self.ask_at(self.now() + FRESH, case.ask.clone());
            }
            self.close(case);
        }
    }

    async fn look_at_entries<'a>(&'a self, name: &'a str, asks: &[Ask]) -> Look<'a> {
        let library = Library::open(self);
        let entries = together(asks.iter().map(|ask| self.aws.entry(name, principal(ask))));
        let (entries, documents, ledger) =
            tokio::join!(entries, library.for_cluster(name), self.read_ledger(asks, lease_key(name)));
        let mut subjects = Vec::from_iter(asks.iter().zip(entries).map(|(ask, entry)| {
            let mut case = Case::with_record(ask.clone(), &ledger);
            let entry = entry.inspect_err(|failure| case.fail(failure)).ok().flatten();
            Subject { case, entry }
        }));

        let open = subjects.iter_mut().filter(|subject| subject.case.is_open());
        let cluster = match documents.map(|documents| documents.cluster(name)) {
            Ok(Ok(declaration)) => Some(Cluster::new(self, name, declaration)),
            Ok(Err(error)) => {
                open.for_each(|subject| subject.case.invalidate(&error));
                self.close_broken([&error]).await;
                None
            }
            Err(failure) => {
                open.for_each(|subject| subject.case.fail(&failure));
                None
            }
        };
        if let Some(cluster) = &cluster {
            let open = subjects.iter_mut().filter(|subject| subject.case.is_open());
            together(open.map(async |subject| {
                if let Err(failure) = self.plan_entry(cluster, subject, &ledger).await {
                    subject.case.plan.drifts.clear();
                    subject.case.fail(&failure);
                }
            }))
            .await;
            // The last admin would use up a claim in every sweep, so an admin's waits for that guard.
            let cases = subjects.iter_mut().map(|subject| &mut subject.case);
            self.claim(cases.filter(|case| !removes_admin(&case.plan))).await;
        }
        Look { subjects, cluster, ledger, began: library.opened }
    }

    async fn plan_entry(
        &self,
        cluster: &Cluster<'_>,
        subject: &mut Subject,
        ledger: &Result<Ledger, Failure>,
    ) -> Result<(), Failure> {
        let (twin, birth) = self.read_entry_details(cluster, subject).await?;
        let Subject { case, entry } = subject;
        if !case.is_open() {
            case.plan.warnings.append(&mut case.declaration.warnings);
            return Ok(());
        }
        let facts = EntryFacts {
            twin,
            birth,
            seeding: case.record.seeding,
            replace: self.options.replace,
            ..cluster.facts(principal(&case.ask), entry.as_ref(), &case.declaration)
        };
        let warnings = std::mem::take(&mut case.plan.warnings);
        case.plan = plan_entry(&facts, self.now());
        case.plan.warnings.extend(warnings);
        case.record.seeding &= !case.plan.drifts.is_empty();
        self.brake(case, entry.as_ref().map(|entry| &entry.state), ledger);
        cluster.guard_prune(case).await?;
        hold_dependents(&mut case.plan, entry.as_ref());
        Ok(())
    }

    /// Gives the case its declaration, reads what that calls for, and ends it if there is nothing
    /// to compare. The answer is the principal's twin and its birth.
    async fn read_entry_details<'c>(
        &self,
        cluster: &'c Cluster<'_>,
        Subject { case, entry }: &mut Subject,
    ) -> Result<(Option<&'c str>, Birth), Failure> {
        let arn = principal(&case.ask).to_owned();
        let tags = entry.as_ref().map(|entry| tags_of(&entry.state)).unwrap_or_default();
        case.declaration = cluster.declaration.entry(&arn, &tags, self.settings.trust_tags);
        let is_listed = case.declaration.presence.is_some();
        let is_wanted = case.declaration.presence.as_ref().is_some_and(|presence| presence.at(self.now()));
        let is_stray = !is_listed
            && cluster.declaration.undeclared != Undeclared::Ignore
            && entry.as_ref().is_some_and(|entry| !is_eks_managed(&arn, &entry.state));
        let is_prunable = is_stray && cluster.declaration.undeclared == Undeclared::Delete;

        let (mut other_path, mut birth) = (None, Birth::Unknown);
        match entry {
            None if !is_listed => case.end(Status::Gone),
            // EKS answers alike for a missing entry and a missing cluster, and only a list tells them apart.
            None => match cluster.principals().await? {
                Some(live) => {
                    other_path = twin(
                        &arn,
                        live.iter().map(String::as_str).filter(|arn| !cluster.declaration.lists(arn)),
                    )
                }
                None => case.end(Status::Gone),
            },
            Some(_) if case.declaration.is_empty() && !is_stray => case.end(Status::Unmanaged),
            Some(entry) => {
                if is_listed || is_prunable || case.declaration.fields().contains(&Field::AccessPolicies) {
                    self.aws.read_policies(cluster.name, entry).await?;
                }
                if is_stray {
                    other_path = twin(&arn, cluster.declaration.principals());
                } else if is_wanted && self.thorough {
                    birth = self.birth(&arn, &mut case.plan.warnings).await;
                }
            }
        }
        // The grace starts again with a new entry, or any edit of the cluster's documents.
        let stay = entry
            .as_ref()
            .filter(|_| is_prunable)
            .map(|entry| digest(format!("{} {} {}", entry.arn, entry.created, cluster.declaration.revision)));
        case.record.undeclared = stay.map(|stay| {
            case.record.undeclared.take().filter(|(_, known)| *known == stay).unwrap_or((self.now(), stay))
        });
        Ok((other_path, birth))
    }

    /// Closes each case, but for those that must be read again under a lease.
    async fn mend_entries(&self, name: &str, look: Look<'_>, held: Option<Writer>) -> Vec<Ask> {
        let Look { subjects, cluster, ledger, began } = look;
        let (mut writing, mut settled): (Vec<_>, Vec<_>) =
            subjects.into_iter().partition(|subject| subject.case.plan.has_writes());
        // A new admin is made before an old one is looked at.
        writing.sort_by_key(|subject| removes_admin(&subject.case.plan));
        let is_last_try = held.is_some();
        let mut writer = match held {
            None if self.options.preview => Some(Writer::idle(self)),
            None if !writing.is_empty() && self.now() <= began + FRESH => {
                self.seize_lease(name, &ledger, began).await
            }
            held => held,
        };

        let most = if self.options.preview { usize::MAX } else { self.in_proportion(WRITTEN) };
        let mut again = Vec::new();
        for (position, mut subject) in writing.into_iter().enumerate() {
            match (&cluster, writer.as_mut().filter(|_| position < most)) {
                (Some(cluster), Some(writer)) => self.write_entry(cluster, writer, &mut subject).await,
                _ => {
                    again.push(subject.case.ask);
                    continue;
                }
            }
            let Subject { case, entry } = &mut subject;
            // Someone else was quicker to create it.
            if case.fault == Some(Fault::Exists)
                && entry.is_none()
                && !is_last_try
                && self.save(&case.ask.target, &case.record, &mut case.kept).await.is_ok()
            {
                again.push(subject.case.ask);
            } else {
                settled.push(subject);
            }
        }
        if let Some(writer) = writer {
            self.release_lease(name, writer).await;
        }
        for Subject { mut case, entry } in settled {
            case.live = entry.map(|entry| entry.state);
            self.close(case);
        }
        again
    }

    async fn write_entry(
        &self,
        cluster: &Cluster<'_>,
        writer: &mut Writer,
        Subject { case, entry }: &mut Subject,
    ) {
        let arn = principal(&case.ask).to_owned();
        self.hold_if_interrupted(&mut case.plan);
        let prepared = async {
            if removes_admin(&case.plan) {
                if let Some(entry) = entry {
                    cluster.guard_admin(writer, entry, case).await?;
                }
                self.claim([&mut *case]).await;
            }
            // A crash between the create and its policies must not lose those that are only `initial`.
            let is_new = case.plan.creates_entry() || case.plan.replaces_entry();
            if is_new && case.declaration.initial.keys().any(|path| path.field == Field::AccessPolicies) {
                case.record.seeding = true;
                self.save(&case.ask.target, &case.record, &mut case.kept).await?;
            }
            Ok(())
        };
        if let Err(failure) = prepared.await {
            let verdict = case.suffer(&failure);
            case.plan.rule(|_| true, &verdict);
        }
        let live = entry.as_ref();
        let address = EntryAddress::new(cluster.name, &arn, live);
        let write = async |write: &EntryWrite| writer.write(&address, write).await;
        if let Some(replacement) = live.and_then(|old| Replacement::of(&case.plan, old)) {
            Box::pin(self.replace_entry(case, &arn, &replacement, write)).await;
        } else {
            let steps = entry_steps(&mut case.plan, &arn, live);
            let replan = |plan: &mut Plan| match live {
                Some(_) => entry_steps(plan, &arn, live),
                None => creation_steps(plan, &arn),
            };
            self.execute_or_split(case, &steps, replan, write).await;
        }
        case.record.seeding &= !case.plan.drifts.iter().all(|drift| drift.is_done());
    }
}

//! The guards that span a cluster: one writer at a time, the last admin, and the count of strays.

use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::OnceCell;

use super::case::{Case, FRESH, Ledger};
use super::ledger::{Lease, lease_key};
use super::post::on_grid;
use super::run::Run;
use crate::aws::{Api, Aws, Failure, Fault, Stored};
use crate::declare::ClusterDeclaration;
use crate::model::{Declaration, Entry, EntryWrite, Mode, Origin, Source, is_eks_managed, tags_of};
use crate::plan::{
    Birth, EntryFacts, MOST_PRUNED, SETTLE, admin_since, declares_admin, keep_last_admin, outlasts,
    plan_entry,
};

/// How long a lease lasts, and how much of that its writes may take. The difference is for a write
/// that is still on its way, and for clocks that disagree.
const TERM: Duration = Duration::from_secs(45);
const WRITING: Duration = Duration::from_secs(35);

/// No event names the last admin when another appears, so it is looked at every two of these.
const VIGIL: Duration = Duration::from_secs(15 * 60);

pub(super) struct Cluster<'a> {
    run: &'a Run<'a>,
    pub name: &'a str,
    pub declaration: ClusterDeclaration,
    undeclared_origin: Origin,
    principals: OnceCell<Option<Vec<String>>>,
    strays: OnceCell<usize>,
}

/// Holds a cluster's lease. Its calls end before the lease does.
pub(super) struct Writer {
    aws: Aws,
    lease: Stored<Lease>,
    /// A write got no answer, and may yet land.
    is_in_doubt: Cell<bool>,
}

impl Writer {
    /// For a preview, which holds no lease and writes nothing.
    pub fn idle(run: &Run<'_>) -> Self {
        Self { aws: run.aws.clone(), lease: Stored::default(), is_in_doubt: Cell::new(false) }
    }

    pub async fn write(&self, cluster: &str, principal: &str, write: &EntryWrite) -> Result<(), Failure> {
        let result = self.aws.write_entry(cluster, principal, write).await;
        if result.as_ref().is_err_and(|failure| failure.fault == Fault::Unavailable) {
            self.is_in_doubt.set(true);
        }
        result
    }
}

impl Run<'_> {
    /// Takes the lease only if nobody has held it since `began`, so that the reads made then still stand.
    pub async fn seize_lease(
        &self,
        cluster: &str,
        ledger: &Result<Ledger, Failure>,
        began: Timestamp,
    ) -> Option<Writer> {
        let mut lease = ledger.as_ref().ok()?.rows.get(&lease_key(cluster)).ok()?;
        self.take_lease(cluster, &mut lease, began).await.ok()?
    }

    /// `None` if the cluster stays busy for longer than is worth waiting here.
    pub async fn wait_for_lease(&self, cluster: &str) -> Result<Option<Writer>, Failure> {
        let last_try = self.now() + if self.options.insist { TERM } else { FRESH };
        loop {
            let mut lease = self.aws.read_one(&lease_key(cluster)).await?;
            let writer = self.take_lease(cluster, &mut lease, self.now()).await?;
            if writer.is_some() || self.now() >= last_try {
                return Ok(writer);
            }
            self.aws.dither(Duration::from_millis(600)).await;
        }
    }

    async fn take_lease(
        &self,
        cluster: &str,
        lease: &mut Stored<Lease>,
        free_since: Timestamp,
    ) -> Result<Option<Writer>, Failure> {
        if lease.data.until.is_some_and(|until| until > free_since) {
            return Ok(None);
        }
        let now = self.now();
        let mut ours = Lease { until: Some(now + TERM), ..lease.data.clone() };
        ours.demoted.retain(|_, at| now < *at + TERM + SETTLE);
        let is_taken = self.aws.swap(&lease_key(cluster), lease, ours).await?;
        Ok(is_taken.then(|| Writer {
            aws: self.aws.until(now + WRITING),
            lease: lease.clone(),
            is_in_doubt: Cell::new(false),
        }))
    }

    pub async fn release_lease(&self, cluster: &str, mut writer: Writer) {
        if writer.lease.data.until.is_some() && !writer.is_in_doubt.get() {
            // Its end stays on record, for a look that began before it.
            let free = Lease { until: Some(self.now()), ..writer.lease.data.clone() };
            // If this fails, the lease runs out by itself.
            let _ = self.closing.swap(&lease_key(cluster), &mut writer.lease, free).await;
        }
    }
}

impl<'a> Cluster<'a> {
    pub fn new(run: &'a Run<'a>, name: &'a str, declaration: Option<ClusterDeclaration>) -> Self {
        let declaration = declaration.unwrap_or_default();
        let undeclared_origin = declaration.undeclared_origin.clone().unwrap_or_else(|| Origin {
            source: Source::Document(format!("{}/clusters/{name}", run.settings.prefix)),
            mode: Mode::Enforce,
            doubt: None,
        });
        Self {
            run,
            name,
            declaration,
            undeclared_origin,
            principals: OnceCell::new(),
            strays: OnceCell::new(),
        }
    }

    pub fn facts<'f>(
        &'f self,
        principal: &'f str,
        live: Option<&'f Entry>,
        declaration: &'f Declaration,
    ) -> EntryFacts<'f> {
        let undeclared = (self.declaration.undeclared, &self.undeclared_origin);
        EntryFacts {
            principal,
            live,
            declaration,
            undeclared,
            twin: None,
            birth: Birth::Unknown,
            seeding: false,
            replace: false,
        }
    }

    /// `None` if the cluster does not exist.
    pub async fn principals(&self) -> Result<Option<&[String]>, Failure> {
        Ok(self.principals.get_or_try_init(|| self.run.aws.principals(self.name)).await?.as_deref())
    }

    /// How many entries a prune would delete, counted no further than its limit needs.
    pub async fn strays(&self) -> Result<usize, Failure> {
        let count = async || {
            let mut strays = 0;
            for arn in
                self.principals().await?.into_iter().flatten().filter(|arn| !self.declaration.lists(arn))
            {
                let entry = self.run.aws.entry(self.name, arn).await?;
                strays += usize::from(entry.is_some_and(|entry| !is_eks_managed(arn, &entry.state)));
                if strays > MOST_PRUNED {
                    break;
                }
            }
            Ok(strays)
        };
        self.strays.get_or_try_init(count).await.copied()
    }

    /// Holds the plan's removal of an admin unless another will outlast it.
    pub async fn guard_admin(
        &self,
        writer: &mut Writer,
        entry: &Entry,
        case: &mut Case,
    ) -> Result<(), Failure> {
        let Some(since) = admin_since(entry, Birth::Unknown) else { return Ok(()) };
        if !self.has_other_admin(writer, (since, &entry.principal)).await? {
            keep_last_admin(&mut case.plan);
            // The admin who is to take over may be too new to show.
            case.look_again |= !case.ask.prompt.follow_up;
            case.plan.wake_at(on_grid(self.run.now() + VIGIL, VIGIL));
            return Ok(());
        }
        let mut lease = writer.lease.data.clone();
        lease.demoted.insert(entry.principal.clone(), self.run.now());
        if self.run.options.preview {
            writer.lease.data = lease;
        } else if !writer.aws.swap(&lease_key(self.name), &mut writer.lease, lease).await? {
            writer.is_in_doubt.set(true);
            return Err(Failure::new(Api::PutItem, Fault::NotYet, "the cluster's lease was lost"));
        }
        Ok(())
    }

    async fn has_other_admin(&self, writer: &Writer, admin: (Timestamp, &str)) -> Result<bool, Failure> {
        let run = self.run;
        let declare = |arn: &str, entry: Option<&Entry>| {
            let tags = entry.map(|entry| tags_of(&entry.state)).unwrap_or_default();
            self.declaration.entry(arn, &tags, run.settings.trust_tags)
        };
        // Listed afresh, since this writer may just have made the new admin.
        let mut others = run.aws.principals(self.name).await?.unwrap_or_default();
        others.retain(|arn| arn != admin.1 && !writer.lease.data.demoted.contains_key(arn));
        // Declared admins first, then those that no document knows, where a cluster's creator is.
        others.sort_by_cached_key(|arn| (!declares_admin(&declare(arn, None)), self.declaration.lists(arn)));
        for arn in &others {
            let Some(mut other) =
                run.aws.entry(self.name, arn).await?.filter(|other| !is_eks_managed(arn, &other.state))
            else {
                continue;
            };
            run.aws.read_policies(self.name, &mut other).await?;
            if admin_since(&other, Birth::Unknown).is_none() {
                continue;
            }
            let declaration = declare(arn, Some(&other));
            let plan = plan_entry(&self.facts(arn, Some(&other), &declaration), run.now());
            if admin_since(&other, run.birth(arn, &mut Vec::new()).await)
                .is_some_and(|since| outlasts((since, arn), &plan, admin))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

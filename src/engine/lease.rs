//! One writer at a time on a cluster.

use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;

use super::case::{FRESH, Ledger};
use super::ledger::{Lease, lease_key};
use super::run::Run;
use crate::aws::{Api, Aws, EntryAddress, Failure, Fault, Stored};
use crate::model::EntryWrite;
use crate::plan::SETTLE;

/// How long a lease lasts, and how much of that its writes may take. The difference is for a write
/// that is still on its way, and for clocks that disagree.
const TERM: Duration = Duration::from_secs(45);
const WRITING: Duration = Duration::from_secs(35);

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

    pub async fn write(&self, entry: &EntryAddress<'_>, write: &EntryWrite) -> Result<(), Failure> {
        let result = self.aws.write_entry_at(entry, write).await;
        if result.as_ref().is_err_and(|failure| failure.fault == Fault::Unavailable) {
            self.is_in_doubt.set(true);
        }
        result
    }

    /// Notes that an admin is about to be removed, before a stale read can count on it.
    pub async fn demote(&mut self, run: &Run<'_>, cluster: &str, principal: &str) -> Result<(), Failure> {
        let mut lease = self.lease.data.clone();
        lease.demoted.insert(principal.into(), run.now());
        if run.options.preview {
            self.lease.data = lease;
        } else if !self.aws.swap(&lease_key(cluster), &mut self.lease, lease).await? {
            self.is_in_doubt.set(true);
            return Err(Failure::new(Api::PutItem, Fault::NotYet, "the cluster's lease was lost"));
        }
        Ok(())
    }

    pub fn has_demoted(&self, principal: &str) -> bool {
        self.lease.data.demoted.contains_key(principal)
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

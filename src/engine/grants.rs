//! What the CLI asks of the engine about grants and expiries.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::pipeline::{Checked, Pipeline};
use super::setup::Engine;
use crate::aws::{Failure, Fault, RoleFinder};
use crate::declare::grant::Grants;
use crate::ledger::keys;
use crate::ledger::request::Request;
use crate::model::{Tags, Target};
use crate::plan::{Drift, Granted, Record};
use crate::reconcile::check::Check;
use crate::reconcile::context::{Caller, Context};
use crate::reconcile::documents::DocumentCache;
use crate::reconcile::options::Options;
use crate::reconcile::write_ahead::withdraw;

/// A time at which a grant or a document takes some access away.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Expiry {
    pub expires: Timestamp,
    pub target: Target,
    /// What ends, as a phrase.
    pub access: String,
}

fn is_denied(check: &Check) -> bool {
    !check.faults.is_empty()
        && check.faults.iter().all(|fault| *fault == Fault::Denied)
        && !check.plan.drifts.iter().any(Drift::is_done)
}

impl Engine {
    /// Makes the writes of `grant` or `revoke`. If the caller may not make them, this reports nothing and
    /// returns `None`, because the function makes the same writes on the parameter's event.
    pub async fn write_grants(&self, entry: &Target, options: &Options<'_>) -> Option<Checked> {
        let cx = Context::new(&self.deployment, &self.clients, options, Caller::Operator);
        let pipeline = Pipeline::new(&cx, &self.recent);
        let writing = async {
            pipeline.check(vec![Request::new(entry.clone())]).await;
            let mut checks = cx.take_finished();
            if checks.iter().all(is_denied) {
                for check in &mut checks {
                    withdraw(&cx, check).await;
                    // If the record still says that the writes were made, the function only waits a little.
                    let _ = cx.save_record(check).await;
                }
                return None;
            }
            checks.into_iter().for_each(|check| cx.finish(check));
            pipeline.finish().await.checked.into_iter().find(|checked| checked.report.target == *entry)
        };
        self.logger.scope(Box::pin(writing)).await
    }

    /// Returns the stored grants of one entry, of one cluster or, for [`Target::Sweep`], of all.
    pub async fn grants(&self, target: &Target) -> Result<Grants, Failure> {
        let cx = self.operator_context();
        let mut grants = DocumentCache::open(&cx).grants(target.cluster()).await?;
        if target.principal().is_some() {
            grants.keep_only(&self.settings().prefix, target);
        }
        Ok(grants)
    }

    /// Returns what the records of these entries say that grants have added to them.
    pub async fn granted(&self, entries: &[Target]) -> Result<BTreeMap<Target, Granted>, Failure> {
        let rows = self.hub().read(entries.iter().map(keys::record).collect()).await?;
        let of = |entry: &Target| Ok((entry.clone(), rows.get::<Record>(&keys::record(entry))?.data.granted));
        entries.iter().map(of).collect()
    }

    /// Returns the expiries that are still to come in one entry, one cluster or everything, soonest first.
    pub async fn expiries(&self, target: &Target) -> Result<Vec<Expiry>, Failure> {
        let clusters = match (target, target.cluster()) {
            (_, Some(name)) => vec![name.to_owned()],
            (Target::Sweep, _) => self.aws().clusters().await?,
            _ => return Ok(Vec::new()),
        };
        let grants = self.grants(target).await?;
        let mut expiries =
            Vec::from_iter(grants.all().filter(|(_, grant)| grant.is_active()).map(|(entry, grant)| {
                Expiry {
                    expires: grant.expires,
                    target: entry.clone(),
                    access: format!("the granted {}", grant.what().trim_start_matches("the ")),
                }
            }));

        let cx = self.operator_context();
        let cache = DocumentCache::open(&cx);
        let finder = RoleFinder::new(self.aws(), &self.deployment.location.account);
        for cluster in clusters {
            let mut documents = cache.for_cluster(&cluster).await?;
            documents.set_roles(finder.find(documents.names(&cluster)).await);
            let (declaration, _) = documents.cluster_despite_errors(&cluster);
            for principal in
                declaration.principals().filter(|arn| target.principal().is_none_or(|one| one == *arn))
            {
                let target = Target::Entry { cluster: cluster.clone(), principal: principal.into() };
                expiries.extend(declaration.entry(principal, &Tags::new(), false).ends().map(
                    |(path, expires)| {
                        let access = path.member.unwrap_or_else(|| "the entry".into());
                        Expiry { expires, target: target.clone(), access }
                    },
                ));
            }
        }
        expiries.retain(|expiry| self.now() < expiry.expires);
        expiries.sort();
        Ok(expiries)
    }
}

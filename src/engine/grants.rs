//! What the CLI asks of the engine about grants and expiries.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::setup::Engine;
use crate::aws::{Failure, RoleFinder};
use crate::declare::grant::Grants;
use crate::ledger::keys;
use crate::model::{Tags, Target};
use crate::plan::{Granted, Record};
use crate::reconcile::context::{Caller, Context};
use crate::reconcile::documents::DocumentCache;
use crate::reconcile::options::Options;

/// A time at which a grant or a document takes some access away.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Expiry {
    pub expires: Timestamp,
    pub target: Target,
    /// What ends, as a phrase.
    pub access: String,
}

impl Engine {
    /// Returns the stored grants of one entry, of one cluster or, for [`Target::Sweep`], of all.
    pub async fn grants(&self, target: &Target) -> Result<Grants, Failure> {
        let options = Options::default();
        let cx = Context::new(&self.deployment, &self.clients, &options, Caller::Operator);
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

        let options = Options::default();
        let cx = Context::new(&self.deployment, &self.clients, &options, Caller::Operator);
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

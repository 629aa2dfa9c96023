//! Asks IAM about principals. EKS keeps an entry whose role was deleted or recreated, though it grants nothing.

use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::OnceCell;

use crate::aws::{Failure, Fault, RoleFinder};
use crate::ledger::job::next_multiple;
use crate::model::{Principal, Trust};
use crate::plan::PrincipalCreation;
use crate::reconcile::context::{Caller, Context, Creations};

/// How soon IAM is asked again after a fault that may pass.
const IAM_RETRY: Duration = Duration::from_secs(60);

pub fn next_iam_try(now: Timestamp) -> Timestamp {
    next_multiple(now + IAM_RETRY / 2, IAM_RETRY)
}

pub struct Principals<'a> {
    cx: &'a Context<'a>,
    /// Listed on first use.
    created: OnceCell<Result<Creations, Failure>>,
    has_warned: Cell<bool>,
    pub finder: RoleFinder,
}

impl<'a> Principals<'a> {
    pub fn new(cx: &'a Context<'a>) -> Self {
        let finder = RoleFinder::new(&cx.aws, &cx.deployment.location.account);
        Self { cx, finder, created: OnceCell::new(), has_warned: Cell::new(false) }
    }

    /// Returns what IAM's lists say of a principal, for checks of many entries. The first failure to list becomes
    /// a warning.
    pub async fn creation_or_warn(&self, arn: &str, warnings: &mut Vec<String>) -> PrincipalCreation {
        // Each shard of a sweep would otherwise list the whole account again. A principal that the kept list
        // lacks may be newer than that list.
        if let Some(&time) = self.swept().as_ref().and_then(|created| created.get(&arn.to_ascii_lowercase()))
        {
            return PrincipalCreation::At(time);
        }
        self.listed_creation(arn).await.unwrap_or_else(|failure| {
            if !self.has_warned.replace(true) {
                warnings.push(format!("principals were not checked against IAM: {failure}"));
            }
            PrincipalCreation::Unknown
        })
    }

    /// Returns what IAM says of a principal, which is [`PrincipalCreation::Unknown`] for one of another account.
    /// It takes one call, however many principals the account has.
    pub async fn creation(&self, arn: &str) -> Result<PrincipalCreation, Failure> {
        let Some(principal) = Principal::parse(arn).filter(|_| self.is_local(arn)) else {
            return Ok(PrincipalCreation::Unknown);
        };
        if principal.is_root() {
            return Ok(PrincipalCreation::At(Timestamp::UNIX_EPOCH));
        }
        match self.cx.aws.iam_principal(&principal).await {
            Ok(Some((found, created))) if found.eq_ignore_ascii_case(arn) => {
                Ok(PrincipalCreation::At(created))
            }
            // One with the same name under another path is another principal.
            Ok(_) => Ok(PrincipalCreation::Missing),
            // A role that was set up for an earlier release may be allowed only to list.
            Err(denial) if denial.fault == Fault::Denied => match self.listed_creation(arn).await {
                Err(failure) if failure.is_transient() => Err(failure),
                Ok(PrincipalCreation::Unknown) | Err(_) => Err(denial),
                Ok(creation) => Ok(creation),
            },
            Err(failure) => Err(failure),
        }
    }

    fn sweep(&self) -> Option<[String; 2]> {
        let name = self.cx.scan_name().filter(|_| self.cx.caller != Caller::Operator)?;
        Some([self.cx.deployment.location.account.clone(), name.into()])
    }

    /// Returns the principals as this process listed them earlier in the same sweep.
    fn swept(&self) -> Option<Creations> {
        let (sweep, created) = self.cx.deployment.swept_principals.borrow().clone()?;
        (Some(sweep) == self.sweep()).then_some(created)
    }

    async fn listed_creation(&self, arn: &str) -> Result<PrincipalCreation, Failure> {
        if !self.is_local(arn) {
            return Ok(PrincipalCreation::Unknown);
        }
        let list = async || {
            let principals = self.cx.aws.iam_principals().await?.into_iter();
            let created = Creations::new(
                principals.map(|(arn, created)| (arn.to_ascii_lowercase(), created)).collect(),
            );
            if let Some(sweep) = self.sweep() {
                self.cx.deployment.swept_principals.replace(Some((sweep, created.clone())));
            }
            Ok(created)
        };
        let created = self.created.get_or_init(list).await.as_ref().map_err(Clone::clone)?;
        Ok(match created.get(&arn.to_ascii_lowercase()) {
            Some(&time) => PrincipalCreation::At(time),
            // Every real account has a role, so a list without any is no proof that this one is gone.
            None if created.keys().any(|arn| arn.contains(":role/")) => PrincipalCreation::Missing,
            None => PrincipalCreation::Unknown,
        })
    }

    /// Returns who can assume a role. IAM cannot vouch for a user, or for a role of another account.
    pub async fn trust(&self, arn: &str) -> Result<Trust, Failure> {
        match Principal::parse(arn).filter(|principal| principal.is_role && self.is_local(arn)) {
            Some(role) => self.cx.aws.trust(role.name).await,
            None => Ok(Trust::Others),
        }
    }

    /// Returns whether the principal belongs to the cluster's account.
    pub fn is_local(&self, arn: &str) -> bool {
        Principal::parse(arn)
            .is_some_and(|principal| principal.account == self.cx.deployment.location.account)
    }
}

/// Returns the one of `others` that is the same principal as `arn`, under another path or letter case.
pub fn find_twin<'a>(arn: &str, mut others: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let identity = |arn| Principal::parse(arn).map(|principal| principal.identity());
    let (name, own) = (arn.rsplit('/').next()?, identity(arn));
    let has_name =
        |other: &str| other.rsplit('/').next().is_some_and(|theirs| theirs.eq_ignore_ascii_case(name));
    others.find(|other| *other != arn && has_name(other) && identity(other) == own)
}

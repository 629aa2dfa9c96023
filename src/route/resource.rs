//! Turns ids and ARNs into targets. Each is parsed as a `Target`, and must be of the kind that the event's
//! field should hold. For example, an instance id of "sweep" does not start a sweep.

use super::RouteError;
use crate::model::{Arn, Cause, Target, Trigger};

pub fn instance(id: &str) -> Option<Target> {
    id.parse().ok().filter(|target| matches!(target, Target::Instance(_)))
}

pub fn interface(id: &str) -> Option<Target> {
    id.parse().ok().filter(|target| matches!(target, Target::Interface(_)))
}

pub fn association(id: &str) -> Option<Target> {
    id.parse().ok().filter(|target| matches!(target, Target::Association(_)))
}

pub fn cluster(name: &str) -> Option<Target> {
    format!("cluster/{name}").parse().ok().filter(|target| matches!(target, Target::Cluster(_)))
}

/// Returns the instances and access entries among `arns`. The account and Region in an ARN override those of
/// the event. Malformed ARNs are skipped. If all are malformed, the error names `field`.
pub fn tagged<'a>(
    arns: impl IntoIterator<Item = &'a str>,
    field: &'static str,
    cause: &Cause,
) -> Result<Vec<Trigger>, RouteError> {
    let (mut triggers, mut has_sound, mut has_malformed) = (Vec::new(), false, false);
    for arn in arns {
        let named = named_by(arn, cause);
        has_sound |= named.is_some();
        has_malformed |= named.is_none();
        triggers.extend(named.flatten());
    }
    if has_malformed && !has_sound { Err(RouteError::BadField(field)) } else { Ok(triggers) }
}

/// Returns `None` for a malformed ARN, and `Some(None)` for the ARN of another kind of resource.
fn named_by(arn: &str, cause: &Cause) -> Option<Option<Trigger>> {
    let arn = Arn::parse(arn)?;
    let (target, only) = match (arn.service, arn.resource.split_once('/')) {
        ("ec2", Some(("instance", id))) => (instance(id)?, None),
        ("eks", Some(("access-entry", entry))) => (cluster(entry.split_once('/')?.0)?, arn.entry_identity()),
        _ => return Some(None),
    };
    let cause = Cause { account: Some(arn.account.into()), region: Some(arn.region.into()), ..cause.clone() };
    Some(Some(Trigger { target, only, cause }))
}

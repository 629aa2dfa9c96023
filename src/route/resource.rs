//! From ids and ARNs to targets. Each goes through `Target`'s parser, and must come out as the kind
//! that its place in the event promises: an instance id of "sweep" starts no sweep.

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

/// The instances and access entries among `arns`, which the event has in `field`. An ARN says where
/// its resource is, and that outranks where the event came from. A malformed ARN is skipped, unless
/// there is no other.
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

/// `None` for a malformed ARN, and `Some(None)` for that of another kind of resource.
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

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
/// its resource is, and that outranks where the event came from.
pub fn tagged<'a>(
    arns: impl IntoIterator<Item = &'a str>,
    field: &'static str,
    cause: &Cause,
) -> Result<Vec<Trigger>, RouteError> {
    let malformed = || RouteError::BadField(field);
    let mut triggers = Vec::new();
    for arn in arns {
        let arn = Arn::parse(arn).ok_or_else(malformed)?;
        let (target, only) = match (arn.service, arn.resource.split_once('/')) {
            ("ec2", Some(("instance", id))) => (instance(id), None),
            ("eks", Some(("access-entry", entry))) => {
                let (name, _) = entry.split_once('/').ok_or_else(malformed)?;
                (cluster(name), arn.entry_identity())
            }
            _ => continue,
        };
        let cause =
            Cause { account: Some(arn.account.into()), region: Some(arn.region.into()), ..cause.clone() };
        triggers.push(Trigger { target: target.ok_or_else(malformed)?, only, cause });
    }
    Ok(triggers)
}

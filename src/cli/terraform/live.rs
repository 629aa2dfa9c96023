//! Reads what AWS shows of the resources that a plan changes.

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::{Aws, Failure, Selection};
use crate::batch::concurrently;
use crate::model::{Field, Instance, Power, State, Target, Value};
use crate::terraform::Live;

/// Reads each instance with these fields, and each entry whole.
pub async fn read(aws: &Aws, wanted: &BTreeMap<Target, BTreeSet<Field>>) -> Result<Live, Failure> {
    let ids_where = |is_meant: fn(&BTreeSet<Field>) -> bool| {
        let instances =
            wanted.iter().filter(|(target, fields)| target.cluster().is_none() && is_meant(fields));
        Vec::from_iter(instances.map(|(target, _)| target.to_string()))
    };
    let mut instances = aws.instances(Selection::Ids(&ids_where(|_| true))).await?;
    instances.retain(|instance| instance.power != Power::Terminated);
    let mut bursting = ids_where(|fields| fields.contains(&Field::CpuCredits));
    bursting.retain(|id| instances.iter().any(|instance| instance.id == *id));
    let credits = aws.cpu_credits(&bursting).await?;

    let read_instance = async |Instance { id, mut state, .. }: Instance| {
        let target = Target::Instance(id.clone());
        for &field in wanted.get(&target).into_iter().flatten() {
            if field.is_attribute() {
                state.extend(aws.attribute(&id, field).await?.map(|value| (field.into(), value)));
            } else if field == Field::CpuCredits {
                state.insert(field.into(), Value::text(credits.get(&id).map_or("standard", String::as_str)));
            }
        }
        Ok(Some((target, state)))
    };
    let read_entry = async |target: &Target| -> Result<Option<(Target, State)>, Failure> {
        let Target::Entry { cluster, principal } = target else { return Ok(None) };
        Ok(aws.whole_entry(cluster, principal).await?.map(|entry| (target.clone(), entry.state)))
    };
    let mut found = concurrently(instances.into_iter().map(read_instance)).await;
    found.extend(concurrently(wanted.keys().map(read_entry)).await);
    found.into_iter().filter_map(Result::transpose).collect()
}

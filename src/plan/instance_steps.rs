//! The writes that correct an instance.

use super::restart::{hold_half_resize, resize_order};
use super::{Drift, Plan, Step, Verdict};
use crate::model::{
    Field, Instance, InstanceWrite as Write, Reason, State, Value, members, tags_of, text_of,
};

/// Holds the drifts that depend on a held drift. Call it after all other guards.
pub fn hold_instance_dependents(plan: &mut Plan, instance: &Instance) {
    hold_partial_groups(plan, instance);
    hold_options_while_off(plan, instance);
    hold_half_resize(plan, instance);
}

/// The two parts of an instance's writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needing {
    NoStop,
    Stop,
}

/// Returns the writes for the planned drifts that need a stopped instance, or for those that do not.
pub fn instance_steps(plan: &mut Plan, instance: &Instance, needing: Needing) -> Vec<Step<Write>> {
    let needing_stop = needing == Needing::Stop;
    hold_instance_dependents(plan, instance);
    let plan = &*plan;
    let mut steps = Vec::new();
    let mut add = |which: &dyn Fn(&Drift) -> bool, write: &dyn Fn(&[&Drift]) -> Write| {
        let corrects = plan.pick(|drift| drift.needs_stop() == needing_stop && which(drift));
        if !corrects.is_empty() {
            let write = write(&Vec::from_iter(corrects.iter().map(|&at| &plan.drifts[at])));
            steps.push(Step { write, corrects, after: Vec::new() });
        }
    };
    let is = |field| move |drift: &Drift| drift.path.field == field;
    let disables =
        |drift: &Drift| is(Field::HttpEndpoint)(drift) && drift.desired == Some(Value::text("disabled"));

    // Security groups go first, because a wrong group exposes the instance for as long as earlier calls take.
    add(&is(Field::SecurityGroups), &|_| {
        Write::Groups(
            members(&plan.intended(&instance.state), Field::SecurityGroups)
                .map(|(id, _)| id.into())
                .collect(),
        )
    });
    for alone in plan
        .planned()
        .filter(|drift| !drift.path.field.is_collection() && !drift.path.field.is_metadata_option())
    {
        add(&is(alone.path.field), &|_| Write::Set(alone.path.field, alone.desired.clone()));
    }
    add(&is(Field::DeleteOnTermination), &|drifts| {
        Write::Volumes(
            drifts
                .iter()
                .map(|drift| (drift.path.key().into(), drift.desired == Some(Value::Bool(true))))
                .collect(),
        )
    });
    // Delete tags before changing the metadata options, and create tags afterwards, because
    // InstanceMetadataTags restricts which tag keys the instance may have.
    add(&|drift| is(Field::Tags)(drift) && drift.desired.is_none(), &|drifts| {
        Write::DeleteTags(drifts.iter().map(|drift| drift.path.key().into()).collect())
    });
    add(&|drift| drift.path.field.is_metadata_option() && !disables(drift), &|drifts| {
        let mut options = desired(drifts);
        if drifts.iter().any(|drift| needs_endpoint(drift.path.field)) {
            options.insert(Field::HttpEndpoint.into(), Value::text("enabled"));
        }
        Write::Metadata(options)
    });
    // EC2 accepts no other option in a call that disables the metadata endpoint.
    add(&disables, &|drifts| Write::Metadata(desired(drifts)));
    add(&|drift| is(Field::Tags)(drift) && drift.desired.is_some(), &|drifts| {
        Write::CreateTags(tags_of(&desired(drifts)))
    });
    order_resize(&mut steps, plan, instance);
    steps
}

/// Orders a resize and its EBS optimisation flag so that the instance can start even if EC2 refuses one.
fn order_resize(steps: &mut [Step<Write>], plan: &Plan, instance: &Instance) {
    let Some((first, second)) = resize_order(plan, instance) else { return };
    let position = |field| {
        steps.iter().position(|step| matches!(step.write, Write::Set(written, _) if written == field))
    };
    let (Some(first), Some(second)) = (position(first), position(second)) else { return };
    steps[second].after = steps[first].corrects.clone();
    if second < first {
        steps.swap(first, second);
    }
}

pub(super) fn desired(drifts: &[&Drift]) -> State {
    drifts.iter().filter_map(|drift| Some((drift.path.clone(), drift.desired.clone()?))).collect()
}

/// Holds the removal of security groups while a declared group cannot be added, or if no group would remain.
/// The instance could otherwise lose its network access.
fn hold_partial_groups(plan: &mut Plan, instance: &Instance) {
    let is_removal = |drift: &Drift| drift.path.field == Field::SecurityGroups && drift.desired.is_none();
    if !plan.planned().any(is_removal) {
        return;
    }
    let stuck =
        plan.drifts.iter().find(|drift| drift.path.field == Field::SecurityGroups && drift.is_stuck());
    let message = match stuck {
        Some(addition) => {
            format!("it is kept until {} can be added, so that no access is lost", addition.path)
        }
        None if members(&plan.intended(&instance.state), Field::SecurityGroups).next().is_none() => {
            "an instance needs at least one security group: declare another".into()
        }
        None => return,
    };
    plan.rule(is_removal, &Verdict::Held(Reason::Lockout, message));
}

/// Whether EC2 applies this metadata option only in a call that also sets HttpEndpoint to `enabled`.
fn needs_endpoint(field: Field) -> bool {
    matches!(field, Field::HttpTokens | Field::HttpPutResponseHopLimit | Field::HttpProtocolIpv6)
}

fn hold_options_while_off(plan: &mut Plan, instance: &Instance) {
    let is_off = |state: &State| text_of(state, Field::HttpEndpoint) == Some("disabled");
    if is_off(&instance.state) && is_off(&plan.intended(&instance.state)) {
        let message =
            "the metadata service is disabled, and EC2 sets this option only in a call that enables it";
        plan.hold(|drift| needs_endpoint(drift.path.field), Reason::Unsupported, message);
    }
}

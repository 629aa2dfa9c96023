//! Finds the drift on an instance, and holds the writes that EC2 would refuse.

use std::collections::BTreeMap;

use super::diff::{Comparison, diff};
use super::{Drift, Plan};
use crate::model::{
    Declaration, Field, Instance, Path, Power, Reason, Restart, Source, Trait, members, text_of,
};

struct Compared<'a>(&'a Instance, &'a Declaration);

impl Comparison for Compared<'_> {
    fn is_kept(&self, path: &Path) -> bool {
        let Self(instance, declaration) = self;
        declaration.ignores_by_name(path, &instance.groups)
    }
}

/// Whether the path gives a security group by name. EC2 does not allow a name to start with `sg-`.
fn is_group_name(path: &Path) -> bool {
    path.field == Field::SecurityGroups && !path.key().starts_with("sg-")
}

/// Returns the declared security group names whose ids must be looked up before planning.
pub fn unknown_group_names(instance: &Instance, declaration: &Declaration) -> Vec<String> {
    let names = declaration.values.keys().filter(|path| is_group_name(path) && !declaration.ignores(path));
    names.map(Path::key).filter(|name| !instance.groups.contains_key(*name)).map(Into::into).collect()
}

pub fn plan_instance(instance: &Instance, declaration: &Declaration) -> Plan {
    let compared = Compared(instance, declaration);
    let mut values = BTreeMap::new();
    let mut detached = Vec::new();
    for (path, declared) in &declaration.values {
        if path.field == Field::DeleteOnTermination && !instance.state.contains_key(path) {
            detached.extend(
                (!declaration.ignores(path))
                    .then(|| format!("{path} is declared, but no volume is attached there")),
            );
            continue;
        }
        let id = instance.groups.get(path.key()).filter(|_| is_group_name(path));
        let path = id.map_or_else(|| path.clone(), |id| Path::member(path.field, id));
        if !compared.is_kept(&path) {
            values.insert(path, declared);
        }
    }

    let mut plan = diff(declaration, &values, &instance.state, &compared);
    plan.warnings.append(&mut detached);
    plan.hold(
        |drift| is_group_name(&drift.path),
        Reason::Unresolved,
        "no security group in the instance's VPC has this name, or several do: declare it by its id",
    );
    hold_unsupported(&mut plan, instance);
    if plan.has_writes() {
        hold_between_states(&mut plan, instance);
        hold_unsuitable_keys(&mut plan, instance);
        let lacks_permission = |drift: &Drift| {
            declaration.restart == Restart::Never
                || (declaration.restart_is_tagged && !matches!(drift.source, Source::Tag(_)))
        };
        if instance.power != Power::Stopped {
            plan.hold(
                |drift| drift.needs_stop() && lacks_permission(drift),
                Reason::NeedsStop,
                "EC2 changes this only on a stopped instance: stop it, or allow a `restart`",
            );
        }
    }
    plan
}

fn hold_unsupported(plan: &mut Plan, instance: &Instance) {
    use Field::*;
    let has = |sign| instance.traits.contains(&sign);
    let refusals: [(bool, &[Field], &str); 8] = [
        (
            has(Trait::Spot),
            &[DisableApiTermination, DisableApiStop, ShutdownBehavior, InstanceType],
            "EC2 does not change this on a Spot instance",
        ),
        (
            has(Trait::InstanceStoreRoot),
            &[DisableApiStop, ShutdownBehavior],
            "an instance with an instance store root cannot stop",
        ),
        (
            has(Trait::Hibernation),
            &[InstanceType],
            "EC2 does not resize an instance that is set up to hibernate",
        ),
        (
            has(Trait::Hibernated) && instance.power == Power::Stopped,
            &[UserData, EbsOptimized],
            "EC2 does not change a hibernated instance: this is corrected after its next ordinary stop",
        ),
        (
            has(Trait::TemporaryCapacity),
            &[InstanceType],
            "the capacity that the instance runs in was reserved for its present type",
        ),
        (
            has(Trait::DedicatedHost) && text_of(&instance.state, CpuCredits) == Some("standard"),
            &[CpuCredits],
            "an instance on a Dedicated Host cannot start with unlimited CPU credits",
        ),
        (!instance.has_cpu_credits(), &[CpuCredits], "only burstable types have CPU credits"),
        (
            text_of(&instance.state, Kernel).is_none(),
            &[Kernel, Ramdisk],
            "only a paravirtual instance has this",
        ),
    ];
    for (_, fields, message) in refusals.into_iter().filter(|(applies, ..)| *applies) {
        plan.rule_out(|drift| fields.contains(&drift.path.field), message);
    }
    if has(Trait::ServiceManaged) {
        plan.rule_out(
            |drift| drift.path.field != Tags,
            "an AWS service manages this instance: add it to the document's `exclude`",
        );
    }
    // ReplaceIamInstanceProfileAssociation needs a running instance. Disassociating first is no alternative:
    // if EC2 then refused the new profile, the instance would have none.
    if matches!(instance.power, Power::Stopping | Power::Stopped) {
        let is_swap = |drift: &Drift| {
            drift.path.field == IamInstanceProfile && drift.live.is_some() && drift.desired.is_some()
        };
        plan.hold(
            is_swap,
            Reason::Unsupported,
            "EC2 replaces a profile only on a running instance: it is corrected once this one starts",
        );
    }
}

/// Holds the fields that EC2 changes only on a running or stopped instance. EC2 sends an event when the
/// instance reaches either state, and that event triggers the next check.
fn hold_between_states(plan: &mut Plan, instance: &Instance) {
    let message = match instance.power {
        Power::Pending => "the instance is starting: this is corrected once it runs",
        Power::Stopping => "the instance is stopping: this is corrected once it has stopped",
        _ => return,
    };
    let waits = |drift: &Drift| {
        let field = drift.path.field;
        field.is_metadata_option() || matches!(field, Field::IamInstanceProfile | Field::CpuCredits)
    };
    plan.hold(waits, Reason::Busy, message);
}

/// Whether EC2 allows this tag key on an instance that has tags in instance metadata.
fn suits_metadata(key: &str) -> bool {
    key.chars().all(|c| c.is_ascii_alphanumeric() || "+-=.,_:@".contains(c))
        && !matches!(key, "." | ".." | "_index")
}

fn hold_unsuitable_keys(plan: &mut Plan, instance: &Instance) {
    let (live, intended) = (&instance.state, plan.intended(&instance.state));
    if text_of(&intended, Field::InstanceMetadataTags) != Some("enabled") {
        return;
    }
    if text_of(live, Field::InstanceMetadataTags) == Some("enabled") {
        let is_unsuitable = |drift: &Drift| {
            drift.path.field == Field::Tags && drift.desired.is_some() && !suits_metadata(drift.path.key())
        };
        plan.hold(
            is_unsuitable,
            Reason::Unsupported,
            "with instanceMetadataTags enabled, a tag key may have only letters, digits and + - = . , _ : @",
        );
    } else if let Some((key, _)) = members(&intended, Field::Tags).find(|(key, _)| !suits_metadata(key)) {
        let message =
            format!("EC2 will not serve the tag key {key:?} as metadata: rename or remove that tag");
        plan.hold_field(Field::InstanceMetadataTags, Reason::Unsupported, message);
    }
}

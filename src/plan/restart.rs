//! Whether an instance may be changed while stopped, whether undrift may stop it, and when.

use jiff::Timestamp;

use super::owners::owner;
use super::resize::{incompatibility, not_offered};
use super::{Drift, Plan, Verdict};
use crate::model::{
    Declaration, Field, Instance, InstanceType, Power, Reason, Restart, StatusChecks, Support, Trait, Value,
    clock,
};

const ON: Option<&Value> = Some(&Value::Bool(true));

/// Returns the instance types that must be in [`Instance::types`] before [`preflight_changes`] is called.
pub fn type_names(plan: &Plan, instance: &Instance) -> Vec<String> {
    let is_judged = |drift: &Drift| {
        drift.needs_stop() && (drift.is_proposed() || drift.path.field == Field::EbsOptimized)
    };
    if !plan.drifts.iter().any(is_judged) {
        return Vec::new();
    }
    [instance.type_name()].into_iter().chain(declared_type(plan)).map(Into::into).collect()
}

fn declared_type(plan: &Plan) -> Option<&str> {
    let resize = plan.find(Field::InstanceType).filter(|drift| !drift.is_held(Reason::Unsupported))?;
    resize.desired.as_ref()?.as_text()
}

/// Holds the changes after which the instance might not start, and the restarts that would do harm. It
/// considers the instance as it will be after all of the plan's writes.
///
/// Changes that are held only for the user's permission are checked too. Otherwise their messages would
/// advise a restart that undrift would then refuse.
pub fn preflight_changes(plan: &mut Plan, instance: &Instance) {
    let Some(current) = instance.types.get(instance.type_name()) else {
        let message =
            format!("EC2 no longer describes {}, so the instance may not start again", instance.type_name());
        return plan.rule_out(Drift::needs_stop, &message);
    };
    let resized = preflight_resize(plan, instance, current);
    preflight_ebs_optimization(plan, current, resized.unwrap_or(current));
    if instance.power != Power::Stopped {
        preflight_restart(plan, instance, current, resized.is_some());
    }
    hold_half_resize(plan, instance);
}

/// Returns the declared type if the instance is to be resized and can start as that type.
fn preflight_resize<'a>(
    plan: &mut Plan,
    instance: &'a Instance,
    current: &InstanceType,
) -> Option<&'a InstanceType> {
    let wanted = instance.types.get(declared_type(plan)?);
    let flag = plan.find(Field::EbsOptimized);
    let will_be_optimized =
        flag.map_or(instance.state.get(&Field::EbsOptimized.into()), |flag| flag.desired.as_ref()) == ON;
    let is_optimized = instance.state.get(&Field::EbsOptimized.into()) == ON;
    let refusal = wanted.map_or(Some("this Region has no such instance type".into()), |wanted| {
        let cannot_start =
            is_optimized && will_be_optimized && wanted.ebs_optimization == Support::Unsupported;
        let advice = "this type cannot start while it is EBS-optimised: declare `ebsOptimized: false` too";
        incompatibility(instance, current, wanted).or(cannot_start.then(|| advice.into()))
    });
    let Some(refusal) = refusal else { return wanted };
    plan.rule_out(|drift| drift.path.field == Field::InstanceType, &refusal);
    None
}

/// `future` is the type that the instance will have after the plan.
fn preflight_ebs_optimization(plan: &mut Plan, current: &InstanceType, future: &InstanceType) {
    let Some(flag) = plan.find(Field::EbsOptimized) else { return };
    let is_flag = |drift: &Drift| drift.path.field == Field::EbsOptimized;
    match (flag.desired.as_ref() == ON, future.ebs_optimization) {
        // The flag often reads false on a type that is always optimised, and has no effect there.
        (true, Support::Required) if current.ebs_optimization == Support::Required => {
            plan.drifts.retain(|drift| !is_flag(drift) || drift.is_held(Reason::Conflict))
        }
        (true, Support::Unsupported) => {
            plan.rule_out(is_flag, &format!("{} cannot be EBS-optimised", future.name))
        }
        (false, Support::Required) => {
            plan.rule_out(is_flag, &format!("{} is always EBS-optimised", future.name))
        }
        _ => {}
    }
}

/// Returns the order `(first, second)` in which the type and the EBS optimisation flag must be written, or
/// `None` if either order works. The instance can start after the first write, even if the second fails.
pub(super) fn resize_order(plan: &Plan, instance: &Instance) -> Option<(Field, Field)> {
    let (resize, flag) = (plan.find(Field::InstanceType)?, plan.find(Field::EbsOptimized)?);
    let support = |name: &str| instance.types.get(name).map(|it| it.ebs_optimization);
    let (current, wanted) = (support(instance.type_name()), support(resize.desired.as_ref()?.as_text()?));
    if flag.desired.as_ref() == ON {
        (current != Some(Support::Optional)).then_some((Field::InstanceType, Field::EbsOptimized))
    } else {
        (wanted == Some(Support::Unsupported)).then_some((Field::EbsOptimized, Field::InstanceType))
    }
}

/// Holds the second write of [`resize_order`] if a guard has held the first. On a type that is always
/// EBS-optimised, it also holds the flag while the resize is held: alone, the flag has no effect and is not
/// worth a restart.
pub(super) fn hold_half_resize(plan: &mut Plan, instance: &Instance) {
    let is_always_optimized =
        instance.types.get(instance.type_name()).is_some_and(|it| it.ebs_optimization == Support::Required);
    let idle_flag = is_always_optimized.then_some((Field::InstanceType, Field::EbsOptimized));
    for (first, second) in resize_order(plan, instance).into_iter().chain(idle_flag) {
        if let Some(Verdict::Held(reason, why) | Verdict::Failed(reason, why)) =
            plan.find(first).map(|drift| drift.verdict.clone())
        {
            plan.hold_field(
                second,
                reason,
                format!("it can change only together with {}: {why}", first.name()),
            );
        }
    }
}

fn preflight_restart(plan: &mut Plan, instance: &Instance, current: &InstanceType, is_resized: bool) {
    let has = |sign| instance.traits.contains(&sign);
    let first = |harms: &[(bool, &str)]| Some(harms.iter().find(|(applies, _)| *applies)?.1.to_owned());
    let withdrawn = not_offered(instance, current);

    // In these cases the user should not stop the instance either.
    let owned = owner(instance).map(|(service, tag)| {
        format!("{service} manages it (it has the tag {tag}) and may replace it if it stops. Make the change there")
    });
    let fatal = first(&[
        (has(Trait::InstanceStoreRoot), "its root volume is instance store, so it cannot stop"),
        (has(Trait::Spot), "a Spot instance may not start again"),
        (
            has(Trait::TemporaryCapacity),
            "it runs in temporary capacity, such as a Capacity Block, and may not start again",
        ),
    ]);
    let stranded =
        withdrawn.as_ref().filter(|_| !is_resized).map(|why| format!("{why}, so it would not start again"));
    if let Some(harm) = owned.or(fatal).or(stranded) {
        return plan
            .rule_out(Drift::needs_stop, &format!("this needs a stop, which undrift will not make: {harm}"));
    }

    let cost = first(&[
        (
            instance.architecture.ends_with("_mac"),
            "EC2 scrubs a Mac's host after a stop, which can take hours",
        ),
        (current.has_instance_store, "a stop would erase its instance store volumes"),
        (has(Trait::Hibernation), "it is set up to hibernate, and a stop would lose its memory"),
        (has(Trait::AutoAssignedPublicIp), "its public address is not an Elastic IP, and would change"),
    ]);
    if let Some(harm) = cost.or(withdrawn.map(|why| format!("{why}, so the old type could not be put back")))
    {
        refuse(plan, &harm);
    }
    if let Some(is_protected) = instance.state.get(&Field::DisableApiStop.into()) {
        preflight_stop_protection(plan, Some(is_protected) == ON);
    }
}

/// Holds the restart if the instance has stop protection, or is about to be given it.
pub fn preflight_stop_protection(plan: &mut Plan, is_protected: bool) {
    let is_changing =
        plan.find(Field::DisableApiStop).is_some_and(|drift| drift.is_planned() || drift.is_done());
    match (is_protected, is_changing) {
        (true, false) => refuse(plan, "it has stop protection"),
        (false, true) => refuse(plan, "stop protection is declared for it"),
        // EC2 takes a moment to turn stop protection off, so the next check makes the stop.
        (true, true) => {
            plan.hold(Drift::needs_stop, Reason::Settling, "the restart follows once stop protection is off");
        }
        (false, false) => {}
    }
}

/// Holds a restart that would do the given harm. The user can accept that harm by stopping the instance.
fn refuse(plan: &mut Plan, harm: &str) {
    if std::mem::replace(&mut plan.is_restart_refused, true) {
        return;
    }
    let advice = format!("undrift will not restart it: {harm}. It is corrected once you stop it");
    for drift in plan.drifts.iter_mut().filter(|drift| drift.needs_stop()) {
        match &mut drift.verdict {
            Verdict::Planned => drift.verdict = Verdict::Held(Reason::Unsupported, advice.clone()),
            Verdict::Held(Reason::NeedsStop, message) => {
                *message = format!("EC2 changes this only on a stopped instance, and {advice}")
            }
            Verdict::Held(Reason::ReportMode, message) => {
                *message = format!("{message}. Even then, {advice}")
            }
            _ => {}
        }
    }
}

/// Holds a restart until the instance's bootstrap time has passed and its restart window is open.
pub fn schedule_restart(plan: &mut Plan, instance: &Instance, declaration: &Declaration, now: Timestamp) {
    let ready = instance.launched + declaration.bootstrap;
    if now < ready {
        let message = format!("the instance may be setting itself up until {}", clock(ready));
        if plan.hold(Drift::needs_stop, Reason::Bootstrapping, message) {
            plan.wake_at(ready);
        }
    }
    if let Restart::Window(window) = &declaration.restart
        && let opens = window.next_open(now)
        && opens != Some(now)
    {
        let when = opens.map_or("does not open in the next two weeks".into(), |opens| {
            format!("next opens at {}", clock(opens))
        });
        if plan.hold(
            Drift::needs_stop,
            Reason::NeedsStop,
            format!("this needs a restart, and the window {when}"),
        ) {
            opens.into_iter().for_each(|opens| plan.wake_at(opens));
        }
    }
    if instance.power != Power::Running {
        // No wake-up is needed: EC2's next state-change event triggers a check.
        plan.hold(Drift::needs_stop, Reason::Busy, "the instance is starting or stopping");
    }
}

/// The facts that are read just before StopInstances.
#[derive(Debug, Clone, Copy)]
pub struct StopChecks {
    pub stop_protected: bool,
    pub stack_in_progress: bool,
    pub status_checks: StatusChecks,
}

/// Holds the restart if `checks` shows that the instance should not be stopped now.
pub fn preflight_stop(plan: &mut Plan, checks: StopChecks, now: Timestamp) {
    preflight_stop_protection(plan, checks.stop_protected);
    if checks.status_checks == StatusChecks::Impaired {
        refuse(plan, "it already fails its status checks, so a change that broke it would go unnoticed");
    }
    let waits = [
        (checks.stack_in_progress, "CloudFormation is still creating or updating the instance"),
        (
            checks.status_checks == StatusChecks::Initializing,
            "the instance has not yet passed its status checks",
        ),
    ];
    for (applies, message) in waits {
        if applies && plan.hold(Drift::needs_stop, Reason::Bootstrapping, message) {
            // Round up to a multiple of five minutes, so that repeated checks schedule the same wake-up.
            plan.wake_at(Timestamp::from_second((now.as_second() / 300 + 1) * 300).unwrap_or(now));
        }
    }
}

//! Whether an instance may be stopped, and when.

use jiff::Timestamp;

use super::{Drift, Plan};
use crate::model::{Declaration, Field, Instance, InstanceType, Path, Power, Reason, Restart, Trait, clock};

/// Holds what the instance's type or the declared one rules out. `wanted` is `None` where the
/// declared type does not exist.
pub fn vet_types(
    plan: &mut Plan,
    instance: &Instance,
    current: Option<&InstanceType>,
    wanted: Option<&InstanceType>,
) {
    let refusal = match wanted {
        None => Some("this Region has no such instance type".into()),
        Some(_) if instance.architecture.is_empty() => {
            Some("EC2 does not say what architecture the instance has".into())
        }
        Some(wanted) if !wanted.architectures.contains(&instance.architecture) => Some(format!(
            "the instance is {}, and this type runs {}",
            instance.architecture,
            wanted.architectures.join(" or ")
        )),
        Some(wanted) if wanted.needs_ena && !instance.traits.contains(&Trait::Ena) => {
            Some("this type needs ENA, which the instance lacks".to_owned())
        }
        Some(_) => None,
    };
    if let Some(message) = refusal {
        plan.hold_field(Field::InstanceType, Reason::Unsupported, message);
    }
    let is_resized = plan.find(Field::InstanceType).is_some_and(Drift::is_planned);
    if if is_resized { wanted } else { current }.is_some_and(|info| !info.ebs_optimization_is_optional) {
        plan.hold_field(
            Field::EbsOptimized,
            Reason::Unsupported,
            "this instance type leaves no choice of EBS optimisation",
        );
    }
    if instance.power == Power::Stopped {
        return;
    }

    let has = |sign| instance.traits.contains(&sign);
    let harms = [
        (has(Trait::InstanceStoreRoot), "its root volume is instance store, so it cannot stop"),
        (has(Trait::Spot), "a Spot instance may not start again"),
        (
            instance.state.contains_key(&Path::member(Field::Tags, "aws:autoscaling:groupName")),
            "its Auto Scaling group would replace it",
        ),
        (current.is_none_or(|info| info.has_instance_store), "a stop would erase its instance store volumes"),
        (has(Trait::Hibernation), "it is set up to hibernate, and a stop would lose its memory"),
        (has(Trait::PassingAddress), "its public address is no Elastic IP, and would change"),
    ];
    if let Some((_, harm)) = harms.into_iter().find(|(applies, _)| *applies) {
        refuse(plan, harm);
    }
}

fn refuse(plan: &mut Plan, harm: &str) {
    plan.hold(
        Drift::needs_stop,
        Reason::Unsupported,
        format!("undrift will not restart it: {harm}. It is corrected once you stop it"),
    );
}

/// Holds a restart until the instance has set itself up and its window is open.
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
        // Its next state change is an event.
        plan.hold(Drift::needs_stop, Reason::Busy, "the instance is starting or stopping");
    }
}

/// What is read last, just before a stop.
#[derive(Debug, Clone, Copy)]
pub struct StopChecks {
    pub stop_protected: bool,
    pub stack_in_progress: bool,
}

pub fn vet_stop(plan: &mut Plan, checks: StopChecks, now: Timestamp) {
    if checks.stop_protected {
        refuse(plan, "it has stop protection");
    }
    let message = "CloudFormation is still creating or updating the instance";
    if checks.stack_in_progress && plan.hold(Drift::needs_stop, Reason::Bootstrapping, message) {
        // On a fixed grid, so that every look asks for the same wake-up.
        plan.wake_at(Timestamp::from_second((now.as_second() / 300 + 1) * 300).unwrap_or(now));
    }
}

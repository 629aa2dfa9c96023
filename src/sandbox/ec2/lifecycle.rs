//! Launching, starting, stopping and terminating, and the time that changes take.

use std::time::Duration;

use serde_json::{Value, json};

use super::instance::{Health, Instance, State};
use super::{
    begin, catalog, compatibility, groups, modify, profiles, render, require_state, save, schedule, tags,
};
use crate::sandbox::account::Account;
use crate::sandbox::timeline::LATEST;
use crate::sandbox::wire::{Answer, Params, Refusal, require};
use crate::sandbox::{Conditions, StartFailure};

#[derive(Clone)]
pub enum Transition {
    Start,
    /// The instance goes back to stopped, with this code as its state reason.
    FailedStart(String),
    /// The status checks of a running instance stop initializing.
    Boot,
    Stop,
    ForcedStop,
    Termination,
    /// A terminated instance stops appearing in Describe calls.
    Disappearance,
    /// Pending changes to metadata options, monitoring and the instance profile association complete.
    Options,
}

impl Transition {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Options => 2,
            Self::Start | Self::FailedStart(_) => 15,
            Self::Stop | Self::ForcedStop | Self::Termination => 40,
            Self::Boot => 120,
            Self::Disappearance => 3600,
        })
    }
}

/// How long EC2 may scrub a Mac's host after a stop, during which the instance cannot start.
fn scrubbing_time(instance: &Instance) -> Option<Duration> {
    match instance.architecture.as_str() {
        "x86_64_mac" => Some(Duration::from_secs(50 * 60)),
        "arm64_mac" => Some(Duration::from_secs(270 * 60)),
        _ => None,
    }
}

fn is_stuck(conditions: &Conditions, instance: &Instance, transition: &Transition) -> bool {
    match (transition, instance.state) {
        (Transition::Start, State::Pending) => {
            conditions.start_failure(instance) == Some(StartFailure::StayPending)
        }
        (Transition::Stop, State::Stopping) => {
            [&instance.id, "*"].iter().any(|key| conditions.stuck_stops.contains(*key))
        }
        _ => false,
    }
}

/// Gives each stuck start and stop another try, since the conditions have changed.
pub fn retry_stuck(account: &mut Account) {
    for (id, transition) in std::mem::take(&mut account.ec2.stuck) {
        schedule(account, id, transition);
    }
}

pub fn finish(account: &mut Account, id: &str, transition: Transition) {
    let Some(mut instance) = account.ec2.instances.get(id).cloned() else { return };
    if is_stuck(&account.conditions, &instance, &transition) {
        account.ec2.stuck.insert(instance.id, transition);
        return;
    }
    match (transition, instance.state) {
        (Transition::Start, State::Pending) => {
            instance.state = State::Running;
            instance.health = Health::Initializing;
            if let Some(found) = catalog::find(&instance.instance_type) {
                instance.current_boot_mode = instance.boot_mode_on(found).to_owned();
            }
            settle_options(&mut instance);
            // Cancel the boot timer of any earlier start, so that it does not end this start's `initializing`
            // status early.
            account
                .ec2
                .transitions
                .retain(|_, (other, earlier)| other != id || !matches!(earlier, Transition::Boot));
            return begin(account, instance, Transition::Boot);
        }
        (Transition::Boot, State::Running) if instance.health == Health::Initializing => {
            instance.health = compatibility::health_after_boot(&instance);
        }
        (Transition::FailedStart(reason), State::Pending) => {
            instance.state = State::Stopped;
            instance.state_reason = Some(reason);
        }
        (Transition::Stop | Transition::ForcedStop, State::Stopping) => {
            instance.state = State::Stopped;
            account.ec2.stuck.remove(id);
            account
                .ec2
                .scrubbed
                .extend(scrubbing_time(&instance).map(|time| (id.to_owned(), account.now + time)));
        }
        (Transition::Termination, State::ShuttingDown) => {
            instance.state = State::Terminated;
            instance.interfaces.clear();
            instance.delete_on_termination.clear();
            instance.profile = None;
            return begin(account, instance, Transition::Disappearance);
        }
        (Transition::Disappearance, State::Terminated) => {
            return account.ec2.instances.write(id, None, account.now);
        }
        (Transition::Options, _) => settle_options(&mut instance),
        _ => return,
    }
    save(account, instance);
}

fn settle_options(instance: &mut Instance) {
    // On a stopped instance, metadata options wait for the next start.
    instance.metadata.pending &= instance.state != State::Running;
    match instance.monitoring.as_str() {
        "pending" => instance.monitoring = "enabled".into(),
        "disabling" => instance.monitoring = "disabled".into(),
        _ => {}
    }
    instance.profile.take_if(|profile| profile.state == "disassociating");
    if let Some(profile) = &mut instance.profile {
        profile.state = "associated".into();
    }
}

/// Begins a change of the instance's state, unless the instance is already in that state or moving to it.
type Change = fn(&Account, &mut Instance) -> Answer<Option<Transition>>;

pub fn change_all(account: &mut Account, params: &Value, change: Change) -> Answer {
    let ids = params.texts("InstanceId");
    require!(!ids.is_empty(), "InvalidParameterCombination", "No instances specified");
    let (mut set, mut begun) = (Vec::new(), Vec::new());
    for id in ids {
        let mut instance = account.ec2.find(id, LATEST)?.clone();
        require!(
            instance.managed_by.is_none(),
            "OperationNotPermitted",
            "The instance '{id}' is managed by AWS."
        );
        let previous = render::state(instance.state);
        let transition = change(account, &mut instance)?;
        set.push(json!({"instanceId": id, "currentState": render::state(instance.state), "previousState": previous}));
        begun.extend(transition.map(|transition| (instance, transition)));
    }
    for (instance, transition) in begun {
        begin(account, instance, transition);
    }
    Ok(json!({"instancesSet": set}))
}

pub fn start(account: &Account, instance: &mut Instance) -> Answer<Option<Transition>> {
    if matches!(instance.state, State::Pending | State::Running) {
        return Ok(None);
    }
    require_state(instance, &[State::Stopped])?;
    compatibility::check_start(&account.conditions, instance)?;
    let scrubbing = account.ec2.scrubbed.get(&instance.id).is_some_and(|done| account.now < *done);
    let key_denied = instance.kms_key.as_ref().is_some_and(|key| !account.caller_may_use(key));
    let transition = match account.conditions.start_failure(instance) {
        _ if scrubbing => {
            let message = "The Dedicated Host is being scrubbed and has no capacity.";
            return Err(Refusal::new("InsufficientHostCapacity", message).status(500));
        }
        Some(StartFailure::Refuse(code)) => {
            return Err(Refusal::new(&code, "The instance could not be started.").status(500));
        }
        Some(StartFailure::FallBack(reason)) => Transition::FailedStart(reason),
        // EC2 creates the KMS grant after it has replied, so neither the reply nor a dry run shows that the
        // key was denied.
        _ if key_denied => Transition::FailedStart("Client.InvalidKMSKey.InvalidState".into()),
        Some(StartFailure::StayPending) | None => Transition::Start,
    };
    instance.state = State::Pending;
    instance.state_reason = None;
    instance.launch_time = account.now;
    let addresses = instance.interfaces.iter_mut().filter_map(|interface| interface.public_ip.as_mut());
    for ip in addresses.filter(|ip| !ip.elastic) {
        let host: u8 = ip.address.rsplit('.').next().and_then(|host| host.parse().ok()).unwrap_or(0);
        ip.address = format!("198.51.100.{}", host % 254 + 1);
    }
    Ok(Some(transition))
}

pub fn stop(_: &Account, instance: &mut Instance) -> Answer<Option<Transition>> {
    let id = &instance.id;
    if matches!(instance.state, State::Stopping | State::Stopped) {
        return Ok(None);
    }
    require!(
        !instance.spot && !instance.instance_store_root,
        "UnsupportedOperation",
        "The instance '{id}' is a one-time Spot Instance or has no EBS root device, and cannot be stopped."
    );
    require!(
        instance.lifecycle.as_deref() != Some("scheduled"),
        "UnsupportedOperation",
        "The instance '{id}' is a Scheduled Instance, and cannot be stopped."
    );
    require!(
        !instance.disable_api_stop,
        "OperationNotPermitted",
        "The instance '{id}' may not be stopped. Modify its 'disableApiStop' instance attribute and try again."
    );
    require_state(instance, &[State::Running])?;
    instance.state = State::Stopping;
    instance.state_reason = Some("Client.UserInitiatedShutdown".into());
    Ok(Some(Transition::Stop))
}

pub fn force_stop(account: &Account, instance: &mut Instance) -> Answer<Option<Transition>> {
    stop(account, instance)?;
    Ok((instance.state == State::Stopping).then_some(Transition::ForcedStop))
}

pub fn terminate(_: &Account, instance: &mut Instance) -> Answer<Option<Transition>> {
    if matches!(instance.state, State::ShuttingDown | State::Terminated) {
        return Ok(None);
    }
    require!(
        !instance.disable_api_termination && !instance.disable_api_stop,
        "OperationNotPermitted",
        "The instance '{}' may not be terminated. Turn off its protection and try again.",
        instance.id
    );
    instance.state = State::ShuttingDown;
    instance.state_reason = Some("Client.UserInitiatedShutdown".into());
    Ok(Some(Transition::Termination))
}

fn launch(account: &Account, params: &Value) -> Answer<(Instance, Option<Transition>)> {
    let name = params.text("InstanceType").unwrap_or("m1.small");
    require!(catalog::find(name).is_some(), _, "Invalid instance type '{name}'");
    let on = |value: Option<bool>| value == Some(true);
    let mut instance = Instance {
        user_data: modify::user_data(params.text("UserData").unwrap_or_default())?,
        profile: params
            .has("IamInstanceProfile")
            .then(|| profiles::requested(account, params))
            .transpose()?,
        monitoring: if on(params["Monitoring"].flag("Enabled")) { "pending" } else { "disabled" }.into(),
        ebs_optimized: on(params.flag("EbsOptimized")),
        disable_api_termination: on(params.flag("DisableApiTermination")),
        disable_api_stop: on(params.flag("DisableApiStop")),
        hibernation: on(params["HibernationOptions"].flag("Configured")),
        spot: params["InstanceMarketOptions"]["MarketType"] == "spot",
        ..Instance::new(&account.new_id("i")).of_type(name).stopped()
    };
    if params.has("SecurityGroupId") {
        instance.interfaces[0].groups =
            groups::requested(&account.ec2, &instance.vpc, &params.texts("SecurityGroupId"))?;
    }
    for tags in params.list("TagSpecification").iter().filter(|tags| tags["ResourceType"] == "instance") {
        tags::add(&mut instance, tags.list("Tag"))?;
    }
    modify::set_metadata_options(&mut instance, &params["MetadataOptions"])?;
    let transition = start(account, &mut instance)?;
    Ok((instance, transition))
}

pub fn run(account: &mut Account, params: &Value) -> Answer {
    params.need("ImageId")?;
    let count = params.number("MaxCount", 1..=1000)?.unwrap_or(1);
    let launched = (0..count).map(|_| launch(account, params)).collect::<Answer<Vec<_>>>()?;
    let reply = render::reservation(&account.ec2, &launched.iter().map(|(one, _)| one).collect::<Vec<_>>());
    for (instance, transition) in launched {
        begin(account, instance, transition.unwrap_or(Transition::Start));
    }
    Ok(reply)
}

//! Instance profile associations.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::instance::{Association, Instance, State};
use super::lifecycle::Transition;
use super::{Ec2, begin, render, require_state};
use crate::sandbox::account::Account;
use crate::sandbox::timeline::LATEST;
use crate::sandbox::wire::{Answer, Params, Refusal, require};

/// The instance that has this association.
pub fn holder<'a>(ec2: &'a Ec2, id: &str, moment: Timestamp) -> Answer<&'a Instance> {
    let instance = ec2.owners.get(id).and_then(|owner| ec2.instances.at(owner, moment));
    instance.filter(|instance| instance.profile.as_ref().is_some_and(|profile| profile.id == id)).ok_or_else(
        || {
            Refusal::new(
                "InvalidAssociationID.NotFound",
                format!("An invalid association-id of '{id}' was given"),
            )
        },
    )
}

/// A new association with the profile that a call names.
pub fn requested(account: &Account, params: &Value) -> Answer<Association> {
    let (wanted, profiles) = (&params["IamInstanceProfile"], &account.ec2.profiles);
    let (given, form, arn) = match wanted.text("Arn") {
        Some(arn) => (arn, "ARN", profiles.get(arn)),
        None => {
            let name = wanted.need("Name")?;
            (name, "name", profiles.iter().find(|arn| arn.rsplit('/').next() == Some(name)))
        }
    };
    let invalid =
        || format!("Value ({given}) for iamInstanceProfile is invalid. Invalid IAM Instance Profile {form}");
    let arn = arn.ok_or_else(|| Refusal::invalid(invalid()))?.clone();
    Ok(Association { id: account.new_id("iip-assoc"), arn, state: "associating".into() })
}

fn change(account: &mut Account, instance: Instance, profile: Option<Association>) -> Answer {
    let instance = Instance { profile, ..instance };
    let reply = json!({"iamInstanceProfileAssociation": render::association(&instance)});
    begin(account, instance, Transition::Options);
    Ok(reply)
}

pub fn associate(account: &mut Account, params: &Value) -> Answer {
    let instance = account.ec2.writable(params.need("InstanceId")?)?;
    require_state(&instance, &[State::Running, State::Stopped])?;
    require!(
        instance.profile.as_ref().is_none_or(|profile| profile.state == "disassociating"),
        "IncorrectState",
        "There is an existing association for instance {}",
        instance.id
    );
    let profile = requested(account, params)?;
    change(account, instance, Some(profile))
}

pub fn replace(account: &mut Account, params: &Value) -> Answer {
    let id = params.need("AssociationId")?;
    let instance = account.ec2.writable(&holder(&account.ec2, id, LATEST)?.id)?;
    let active = instance.profile.as_ref().is_some_and(|profile| profile.state == "associated");
    require!(active, "IncorrectState", "The association {id} is not the active association");
    require!(
        instance.state == State::Running,
        "IncorrectState",
        "The instance is not in the 'running' state."
    );
    let profile = requested(account, params)?;
    change(account, instance, Some(profile))
}

pub fn disassociate(account: &mut Account, params: &Value) -> Answer {
    let instance = account.ec2.writable(&holder(&account.ec2, params.need("AssociationId")?, LATEST)?.id)?;
    let profile =
        instance.profile.clone().map(|profile| Association { state: "disassociating".into(), ..profile });
    change(account, instance, profile)
}

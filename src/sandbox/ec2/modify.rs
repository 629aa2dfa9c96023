//! Writes to an instance's attributes and options.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::instance::{Instance, State};
use super::lifecycle::Transition;
use super::{begin, catalog, compatibility, done, groups, render, require_state, save, tags};
use crate::sandbox::account::Account;
use crate::sandbox::timeline::LATEST;
use crate::sandbox::wire::{Answer, Params, Refusal, require};

const NEED_A_STOP: [&str; 7] =
    ["instancetype", "userdata", "kernel", "ramdisk", "ebsoptimized", "enasupport", "sriovnetsupport"];

/// The name, in lower case, and the value of the attribute that a call changes. EC2 accepts only one
/// attribute in a call.
fn sole_attribute<'a>(params: &'a Value, resource: &str) -> Answer<(String, &'a Value)> {
    let members = params.as_object().into_iter().flatten();
    // The query protocol sends an empty list as an empty string.
    let given: Vec<_> = members
        .filter(|(key, value)| ![resource, "DryRun", "Value"].contains(&key.as_str()) && *value != "")
        .collect();
    let names: Vec<_> = given.iter().map(|(key, _)| key.as_str()).collect();
    require!(!given.is_empty(), "InvalidParameterCombination", "No attributes specified.");
    require!(
        given.len() == 1,
        "InvalidParameterCombination",
        "Fields for multiple attribute types specified: {}",
        names.join(", ")
    );
    Ok(match given[0] {
        (key, _) if key == "Attribute" => (params.need("Attribute")?.to_lowercase(), params),
        (key, value) => (key.to_lowercase(), value),
    })
}

fn flag(value: &Value) -> Answer<bool> {
    value.flag("Value").ok_or_else(|| Refusal::invalid("The attribute's value must be true or false."))
}

pub fn user_data(encoded: &str) -> Answer<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| Refusal::invalid("Invalid BASE64 encoding."))?;
    require!(bytes.len() <= 16384, _, "User data is limited to 16384 bytes");
    Ok(bytes)
}

fn resize(instance: &mut Instance, name: &str) -> Answer<()> {
    let found = compatibility::check_resize(instance, name)?;
    instance.instance_type = name.to_owned();
    // CPU options that the new type cannot have go back to its defaults.
    instance.cpu_options.take_if(|cpu| !found.allows(*cpu));
    Ok(())
}

pub fn attribute(account: &mut Account, params: &Value) -> Answer {
    let (name, value) = sole_attribute(params, "InstanceId")?;
    let mut instance = account.ec2.writable(params.need("InstanceId")?)?;
    if NEED_A_STOP.contains(&name.as_str()) {
        require_state(&instance, &[State::Stopped])?;
    }
    match name.as_str() {
        "disableapitermination" | "disableapistop" if instance.spot => {
            return Err(Refusal::new(
                "UnsupportedOperation",
                "Protection is not supported for Spot Instances.",
            ));
        }
        "instanceinitiatedshutdownbehavior" if instance.spot => {
            let message =
                "Modifying 'instanceInitiatedShutdownBehavior' is not supported for spot instances.";
            return Err(Refusal::new("UnsupportedOperation", message));
        }
        "disableapistop" | "instanceinitiatedshutdownbehavior" if instance.instance_store_root => {
            return Err(Refusal::new("UnsupportedOperation", "The instance has no EBS root device."));
        }
        "kernel" | "ramdisk" if instance.kernel.is_none() => {
            return Err(Refusal::new(
                "InvalidParameterCombination",
                format!("An HVM instance has no {name}."),
            ));
        }
        "groupid" | "sourcedestcheck" if instance.interfaces.len() != 1 => {
            let message =
                "There are multiple interfaces attached to the instance. Please specify an interface ID.";
            return Err(Refusal::new("InvalidInstanceID", message));
        }
        "instancetype" => resize(&mut instance, value.need("Value")?)?,
        "userdata" => instance.user_data = user_data(value.text("Value").unwrap_or_default())?,
        "kernel" => instance.kernel = Some(value.need("Value")?.to_owned()),
        "ramdisk" => instance.ramdisk = Some(value.need("Value")?.to_owned()),
        "ebsoptimized" => instance.ebs_optimized = flag(value)?,
        "enasupport" => instance.ena_support = flag(value)?,
        "sriovnetsupport" => instance.sriov_net_support |= value.one_of("Value", &["simple"])?.is_some(),
        "disableapitermination" => instance.disable_api_termination = flag(value)?,
        "disableapistop" => instance.disable_api_stop = flag(value)?,
        "instanceinitiatedshutdownbehavior" => {
            value.one_of("Value", &["stop", "terminate"])?;
            instance.shutdown_behavior = value.need("Value")?.to_owned();
        }
        "sourcedestcheck" => instance.interfaces[0].source_dest_check = flag(value)?,
        "groupid" => {
            instance.interfaces[0].groups =
                groups::requested(&account.ec2, &instance.vpc, &params.texts("GroupId"))?
        }
        "blockdevicemapping" => {
            for mapping in params.list("BlockDeviceMapping") {
                let device = mapping.need("DeviceName")?;
                require!(
                    instance.delete_on_termination.contains_key(device),
                    "InvalidInstanceAttributeValue",
                    "No device is currently mapped at {device}"
                );
                let delete = mapping["Ebs"].flag("DeleteOnTermination").unwrap_or(true);
                instance.delete_on_termination.insert(device.to_owned(), delete);
            }
        }
        _ => return Err(Refusal::invalid(format!("Value ({name}) for parameter attribute is invalid."))),
    }
    save(account, instance);
    done()
}

pub fn interface(account: &mut Account, params: &Value) -> Answer {
    let (name, value) = sole_attribute(params, "NetworkInterfaceId")?;
    let (owner, index) = account.ec2.interface(params.need("NetworkInterfaceId")?, LATEST)?;
    let mut instance = account.ec2.writable(&owner.id)?;
    let interface = &mut instance.interfaces[index];
    match name.as_str() {
        "sourcedestcheck" => interface.source_dest_check = flag(value)?,
        "securitygroupid" => {
            interface.groups = groups::requested(&account.ec2, &owner.vpc, &params.texts("SecurityGroupId"))?
        }
        _ => return Err(Refusal::unknown(&format!("an interface's {name}"))),
    }
    save(account, instance);
    done()
}

fn set_choice(field: &mut String, params: &Value, key: &str, allowed: [&str; 2]) -> Answer<()> {
    if let Some(value) = params.one_of(key, &allowed)? {
        *field = value;
    }
    Ok(())
}

pub fn set_metadata_options(instance: &mut Instance, params: &Value) -> Answer<()> {
    require!(
        params["HttpProtocolIpv6"] != "enabled"
            || catalog::find(&instance.instance_type).is_none_or(|found| found.is_nitro()),
        "UnsupportedOperation",
        "The HttpProtocolIpv6 metadata option cannot be enabled for Xen-backed instance types."
    );
    let (options, switch) = (&mut instance.metadata, ["enabled", "disabled"]);
    set_choice(&mut options.http_tokens, params, "HttpTokens", ["optional", "required"])?;
    set_choice(&mut options.http_endpoint, params, "HttpEndpoint", switch)?;
    set_choice(&mut options.http_protocol_ipv6, params, "HttpProtocolIpv6", switch)?;
    set_choice(&mut options.instance_metadata_tags, params, "InstanceMetadataTags", switch)?;
    options.hop_limit = params.number("HttpPutResponseHopLimit", 1..=64)?.unwrap_or(options.hop_limit);
    tags::check_for_metadata(instance)
}

pub fn metadata_options(account: &mut Account, params: &Value) -> Answer {
    let mut instance = account.ec2.writable(params.need("InstanceId")?)?;
    require_state(&instance, &[State::Running, State::Stopped])?;
    set_metadata_options(&mut instance, params)?;
    instance.metadata.pending = true;
    let options = render::metadata_options(&instance.metadata);
    let reply = json!({"instanceId": instance.id, "instanceMetadataOptions": options});
    begin(account, instance, Transition::Options);
    Ok(reply)
}

pub fn maintenance_options(account: &mut Account, params: &Value) -> Answer {
    let mut instance = account.ec2.writable(params.need("InstanceId")?)?;
    set_choice(&mut instance.auto_recovery, params, "AutoRecovery", ["default", "disabled"])?;
    set_choice(&mut instance.reboot_migration, params, "RebootMigration", ["default", "disabled"])?;
    let reply = json!({
        "instanceId": instance.id, "autoRecovery": instance.auto_recovery,
        "rebootMigration": instance.reboot_migration,
    });
    save(account, instance);
    Ok(reply)
}

/// ModifyInstanceCreditSpecification. It reports an instance's failure inside a successful reply.
pub fn credits(account: &mut Account, params: &Value) -> Answer {
    let (mut succeeded, mut failed) = (Vec::new(), Vec::new());
    for wanted in params.list("InstanceCreditSpecification") {
        let id = wanted.need("InstanceId")?;
        let burstable = account.ec2.writable(id).and_then(|instance| {
            require!(
                catalog::find(&instance.instance_type).is_some_and(|found| found.has("burstable")),
                "InstanceCreditSpecification.NotSupported",
                "The instance '{id}' is not a burstable performance instance."
            );
            Ok(instance)
        });
        match burstable {
            Ok(mut instance) => {
                set_choice(&mut instance.cpu_credits, wanted, "CpuCredits", ["standard", "unlimited"])?;
                save(account, instance);
                succeeded.push(json!({"instanceId": id}));
            }
            Err(Refusal { code, message, .. }) => {
                failed.push(json!({"instanceId": id, "error": {"code": code, "message": message}}));
            }
        }
    }
    Ok(json!({
        "successfulInstanceCreditSpecificationSet": succeeded,
        "unsuccessfulInstanceCreditSpecificationSet": failed,
    }))
}

pub fn monitoring(account: &mut Account, params: &Value, passing: &str, wanted: &str) -> Answer {
    let ids = params.texts("InstanceId");
    require!(!ids.is_empty(), "MissingParameter", "The request must contain the parameter InstanceId");
    let mut set = Vec::new();
    for mut instance in ids.iter().map(|id| account.ec2.writable(id)).collect::<Answer<Vec<_>>>()? {
        if instance.monitoring != wanted {
            instance.monitoring = passing.to_owned();
        }
        set.push(json!({"instanceId": instance.id, "monitoring": {"state": instance.monitoring}}));
        begin(account, instance, Transition::Options);
    }
    Ok(json!({"instancesSet": set}))
}

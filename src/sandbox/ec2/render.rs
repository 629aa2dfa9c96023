//! Instances and their parts as EC2's replies show them.

use serde_json::{Value, json};

use super::Ec2;
use super::instance::{Association, Instance, Interface, MetadataOptions, PublicIp, State};
use crate::sandbox::ACCOUNT;
use crate::sandbox::wire::iso;

const SUBNET: &str = "subnet-00000000000000001";

pub fn state(state: State) -> Value {
    json!({"code": state as u8, "name": state.name()})
}

pub fn metadata_options(options: &MetadataOptions) -> Value {
    json!({
        "state": if options.pending { "pending" } else { "applied" },
        "httpTokens": options.http_tokens,
        "httpPutResponseHopLimit": options.hop_limit,
        "httpEndpoint": options.http_endpoint,
        "httpProtocolIpv6": options.http_protocol_ipv6,
        "instanceMetadataTags": options.instance_metadata_tags,
    })
}

fn profile(association: &Association) -> Value {
    json!({"arn": association.arn, "id": "AIPASANDBOX"})
}

pub fn association(instance: &Instance) -> Value {
    json!(instance.profile.as_ref().map(|association| json!({
        "associationId": association.id,
        "instanceId": instance.id,
        "iamInstanceProfile": profile(association),
        "state": association.state,
    })))
}

/// In reverse, since EC2 promises no order.
pub fn groups(ec2: &Ec2, interface: Option<&Interface>) -> Value {
    let ids = interface.into_iter().flat_map(|interface| interface.groups.iter().rev());
    ids.map(|id| json!({"groupId": id, "groupName": ec2.groups.get(id).map(|group| &group.name)})).collect()
}

pub fn block_devices(instance: &Instance) -> Value {
    let stem = instance.id.get(3..).unwrap_or_default();
    let device = |(n, (name, delete)): (usize, (&String, &bool))| {
        json!({"deviceName": name, "ebs": {
            "volumeId": format!("vol-{n:x}{stem}"), "status": "attached", "deleteOnTermination": delete,
        }})
    };
    instance.delete_on_termination.iter().enumerate().map(device).collect()
}

fn public_ip<'a>(instance: &Instance, interface: &'a Interface) -> Option<&'a PublicIp> {
    interface.public_ip.as_ref().filter(|ip| ip.elastic || instance.state != State::Stopped)
}

pub fn interface(ec2: &Ec2, instance: &Instance, index: usize) -> Value {
    let interface = &instance.interfaces[index];
    let address = format!("10.0.{index}.10");
    let association = public_ip(instance, interface)
        .map(|ip| json!({"publicIp": ip.address, "ipOwnerId": if ip.elastic { ACCOUNT } else { "amazon" }}));
    json!({
        "networkInterfaceId": interface.id, "subnetId": SUBNET, "vpcId": instance.vpc, "ownerId": ACCOUNT,
        "status": "in-use", "interfaceType": "interface", "privateIpAddress": address,
        "sourceDestCheck": interface.source_dest_check,
        "groupSet": groups(ec2, Some(interface)),
        "attachment": {
            "attachmentId": interface.id.replacen("eni-", "eni-attach-", 1), "instanceId": instance.id,
            "deviceIndex": index, "networkCardIndex": 0, "status": "attached", "deleteOnTermination": true,
        },
        "association": association,
        "privateIpAddressesSet": [{"privateIpAddress": address, "primary": true, "association": association}],
    })
}

pub fn instance(ec2: &Ec2, instance: &Instance) -> Value {
    let primary = instance.interfaces.first();
    let tags: Vec<_> = instance.tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect();
    // The primary interface comes last, since EC2 promises no order.
    let interfaces: Value =
        (0..instance.interfaces.len()).rev().map(|n| interface(ec2, instance, n)).collect();
    let mut reply = json!({
        "instanceId": instance.id,
        "imageId": "ami-00000000000000001",
        "instanceState": state(instance.state),
        "stateReason": instance.state_reason.as_ref().map(|code| json!({"code": code, "message": code})),
        "instanceType": instance.instance_type,
        "architecture": instance.architecture,
        "launchTime": iso(instance.launch_time),
        "placement": {"availabilityZone": "us-east-1a", "tenancy": "default"},
        "kernelId": instance.kernel,
        "ramdiskId": instance.ramdisk,
        "virtualizationType": if instance.kernel.is_some() { "paravirtual" } else { "hvm" },
        "monitoring": {"state": instance.monitoring},
        "subnetId": primary.map(|_| SUBNET),
        "vpcId": primary.map(|_| &instance.vpc),
        "privateIpAddress": primary.map(|_| "10.0.0.10"),
        "ipAddress": primary.and_then(|primary| public_ip(instance, primary)).map(|ip| &ip.address),
        "sourceDestCheck": primary.map(|primary| primary.source_dest_check),
        "rootDeviceType": if instance.instance_store_root { "instance-store" } else { "ebs" },
        "rootDeviceName": "/dev/xvda",
        "instanceLifecycle": instance.spot.then_some("spot"),
        "iamInstanceProfile": instance.profile.as_ref().map(profile),
        "ebsOptimized": instance.ebs_optimized,
        "enaSupport": instance.ena_support,
        "sriovNetSupport": instance.sriov_net_support.then_some("simple"),
        "hibernationOptions": {"configured": instance.hibernation},
        "maintenanceOptions": {"autoRecovery": instance.auto_recovery, "rebootMigration": instance.reboot_migration},
        "operator": {"managed": instance.managed_by.is_some(), "principal": instance.managed_by},
    });
    // Moved in, since `json!` would copy them.
    reply["groupSet"] = groups(ec2, primary);
    reply["blockDeviceMapping"] = block_devices(instance);
    reply["metadataOptions"] = metadata_options(&instance.metadata);
    reply["networkInterfaceSet"] = interfaces;
    if !tags.is_empty() {
        reply["tagSet"] = tags.into();
    }
    reply
}

pub fn reservation(ec2: &Ec2, instances: &[&Instance]) -> Value {
    let id = instances.first().map(|first| first.id.replacen("i-", "r-", 1));
    let mut reply = json!({"reservationId": id, "ownerId": ACCOUNT, "groupSet": []});
    reply["instancesSet"] = instances.iter().map(|each| instance(ec2, each)).collect();
    reply
}

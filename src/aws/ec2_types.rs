//! Reading what an instance type supports, and where it is offered.

use std::collections::BTreeSet;

use aws_sdk_ec2::types as sdk;

use super::ec2::filter;
use super::failure::found;
use super::reply::required;
use super::{Api, Aws, Failure, Page};
use crate::model::{InstanceType, Support, Trait};

/// The volume limit to assume when EC2 returns none. Most Nitro types share this limit with their network
/// interfaces.
const USUAL_VOLUME_LIMIT: usize = 27;

impl Aws {
    /// Returns the instance type's properties, or `None` if the Region has no such type.
    pub async fn instance_type(&self, name: &str) -> Result<Option<InstanceType>, Failure> {
        let request = self.ec2().describe_instance_types().instance_types(name.into());
        let output = found(self.call(Api::DescribeInstanceTypes, || request.clone().send()).await)?;
        let Some(output) = output else { return Ok(None) };
        let types = required(Api::DescribeInstanceTypes, "instanceTypeSet", output.instance_types)?;
        let Some(info) = types.first() else { return Ok(None) };
        Ok(Some(instance_type(name, info, self.zones_offering(name).await?)))
    }

    async fn zones_offering(&self, name: &str) -> Result<BTreeSet<String>, Failure> {
        let read = async |token| {
            let request = self
                .ec2()
                .describe_instance_type_offerings()
                .location_type(sdk::LocationType::AvailabilityZone)
                .filters(filter("instance-type", [name]))
                .set_next_token(token);
            let output = self.call(Api::DescribeInstanceTypeOfferings, || request.clone().send()).await?;
            let items = required(
                Api::DescribeInstanceTypeOfferings,
                "instanceTypeOfferingSet",
                output.instance_type_offerings,
            )?;
            Ok(Page::new(items, output.next_token))
        };
        Ok(Page::all(read).await?.into_iter().filter_map(|offering| offering.location).collect())
    }
}

fn support(word: Option<impl AsRef<str>>) -> Support {
    match word.as_ref().map(AsRef::as_ref) {
        Some("required" | "default") => Support::Required,
        Some("supported") => Support::Optional,
        _ => Support::Unsupported,
    }
}

fn words(list: &[impl ToString]) -> Vec<String> {
    list.iter().map(ToString::to_string).collect()
}

/// Converts EC2's description of a type. A missing feature counts as unsupported, and a missing limit as the
/// lowest that any type has.
fn instance_type(name: &str, info: &sdk::InstanceTypeInfo, zones: BTreeSet<String>) -> InstanceType {
    let (cpu, network, ebs) = (info.processor_info(), info.network_info(), info.ebs_info());
    let count = |number: Option<i32>| usize::try_from(number?).ok();
    let limit = |read: fn(&sdk::NetworkInfo) -> Option<i32>| count(network.and_then(read));
    let has = |read: fn(&sdk::NetworkInfo) -> Option<bool>| network.and_then(read) == Some(true);
    let cpu_has = |name| cpu.is_some_and(|cpu| cpu.supported_features().iter().any(|it| it.as_str() == name));
    let features = [
        (Trait::Efa, has(|it| it.efa_supported())),
        (Trait::EnaExpress, has(|it| it.ena_srd_supported())),
        (Trait::Ipv6, has(|it| it.ipv6_supported())),
        (Trait::Enclaves, support(info.nitro_enclaves_support()) != Support::Unsupported),
        (Trait::NitroTpm, support(info.nitro_tpm_support()) != Support::Unsupported),
        (Trait::AmdSevSnp, cpu_has("amd-sev-snp")),
        (Trait::NestedVirtualization, cpu_has("nested-virtualization")),
        (Trait::DedicatedHost, info.dedicated_hosts_supported() == Some(true)),
    ];
    InstanceType {
        name: name.into(),
        zones,
        architectures: words(cpu.map_or(&[][..], |cpu| cpu.supported_architectures())),
        virtualization_types: words(info.supported_virtualization_types()),
        boot_modes: words(info.supported_boot_modes()),
        placement_strategies: words(
            info.placement_group_info().map_or(&[][..], |it| it.supported_strategies()),
        ),
        has_instance_store: info.instance_storage_supported() == Some(true),
        ena: support(network.and_then(|it| it.ena_support())),
        nvme: support(ebs.and_then(|it| it.nvme_support())),
        ebs_optimization: support(ebs.and_then(|it| it.ebs_optimized_support())),
        features: features.into_iter().filter_map(|(feature, has)| has.then_some(feature)).collect(),
        network_cards: limit(|it| it.maximum_network_cards()).unwrap_or(1),
        max_interfaces: limit(|it| it.maximum_network_interfaces()).unwrap_or(2),
        max_ipv4_per_interface: limit(|it| it.ipv4_addresses_per_interface()).unwrap_or(2),
        max_ipv6_per_interface: limit(|it| it.ipv6_addresses_per_interface()).unwrap_or(0),
        max_volumes: count(ebs.and_then(|it| it.maximum_ebs_attachments())).unwrap_or(USUAL_VOLUME_LIMIT),
        shares_volume_limit: ebs.and_then(|it| it.attachment_limit_type())
            != Some(&sdk::AttachmentLimitType::Dedicated),
    }
}

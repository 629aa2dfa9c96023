//! EC2's rules for instance types: which ones ModifyInstanceAttribute accepts for an instance, which ones
//! the instance can start as, and whether it then passes its status checks.
//!
//! ModifyInstanceAttribute checks little. Most mismatches show only at StartInstances, when the instance
//! is already down, and a missing driver shows only in the status checks.

use super::catalog::{self, InstanceType};
use super::instance::{Check, Health, Instance};
use crate::sandbox::Conditions;
use crate::sandbox::wire::{Answer, Refusal, require};

const COMBINATION: &str = "InvalidParameterCombination";

/// The type's architecture and virtualization must be those of the instance's image.
fn check_image(instance: &Instance, found: &InstanceType) -> Answer<()> {
    let (id, name, architecture) = (&instance.id, found.name, instance.architecture.as_str());
    require!(
        found.architectures.contains(&architecture),
        COMBINATION,
        "'{name}' is not a valid instance type for instance '{id}' of architecture '{architecture}'"
    );
    require!(
        found.virtualization_types.contains(&instance.virtualization_type()),
        COMBINATION,
        "Virtualization type 'hvm' is required for instances of type '{name}'."
    );
    Ok(())
}

/// The type that ModifyInstanceAttribute gives the instance when it is asked for `name`.
pub fn check_resize(instance: &Instance, name: &str) -> Answer<&'static InstanceType> {
    let unknown = || format!("The instanceType '{name}' is not supported.");
    let found =
        catalog::find(name).ok_or_else(|| Refusal::new("InvalidInstanceAttributeValue", unknown()))?;
    require!(
        !instance.spot && !instance.hibernation,
        "UnsupportedOperation",
        "The type of a Spot Instance, or of one that can hibernate, cannot be changed."
    );
    require!(
        instance.lifecycle.is_none(),
        "UnsupportedOperation",
        "The type of a Scheduled Instance, or of one in a Capacity Block, cannot be changed."
    );
    check_image(instance, found)?;
    Ok(found)
}

fn check_features(instance: &Instance, found: &InstanceType) -> Answer<()> {
    let name = found.name;
    require!(
        !instance.ebs_optimized || found.ebs_optimized != "unsupported",
        "Unsupported",
        "The requested configuration is currently not supported: '{name}' cannot be EBS-optimized."
    );
    let boot_mode = instance.boot_mode_on(found);
    require!(
        found.boot_modes.contains(&boot_mode),
        COMBINATION,
        "The instance type '{name}' does not support the boot mode '{boot_mode}'."
    );
    for (used, feature) in
        [(instance.enclaves, "enclaves"), (instance.tpm, "tpm"), (instance.amd_sev_snp, "sev-snp")]
    {
        require!(!used || found.has(feature), COMBINATION, "The type '{name}' does not support {feature}.");
    }
    let most = found.most_volumes(instance.interfaces.len());
    require!(
        instance.delete_on_termination.len() <= most,
        "AttachmentLimitExceeded",
        "The instance can have {most} volumes as type '{name}'."
    );
    Ok(())
}

fn check_network(instance: &Instance, found: &InstanceType) -> Answer<()> {
    let (name, interfaces) = (found.name, &instance.interfaces);
    require!(
        instance.ena_support || found.ena != "required",
        COMBINATION,
        "Enhanced networking with the Elastic Network Adapter (ENA) is required for the '{name}' instance type."
    );
    require!(
        interfaces.iter().all(|interface| interface.network_card < found.network_cards),
        COMBINATION,
        "An interface is on a network card that '{name}' does not have."
    );
    let on_card = |card| interfaces.iter().filter(|interface| interface.network_card == card).count();
    require!(
        (0..found.network_cards).all(|card| on_card(card) <= found.interfaces / found.network_cards),
        "AttachmentLimitExceeded",
        "Interface count {} exceeds the limit for {name}",
        interfaces.len()
    );
    require!(
        interfaces.iter().filter(|interface| interface.kind.starts_with("efa")).count()
            <= found.efa_interfaces,
        "UnsupportedOperation",
        "The type '{name}' supports {} EFA interfaces.",
        found.efa_interfaces
    );
    for interface in interfaces {
        require!(
            interface.ipv6_addresses == 0 || found.ipv6_addresses > 0,
            "UnsupportedOperation",
            "IPv6 addresses are not supported on {name}"
        );
        require!(
            interface.secondary_addresses < found.ipv4_addresses
                && interface.ipv6_addresses <= found.ipv6_addresses,
            "PrivateIpAddressLimitExceeded",
            "The interface {} has more addresses than '{name}' allows.",
            interface.id
        );
    }
    Ok(())
}

fn check_placement(conditions: &Conditions, instance: &Instance, found: &InstanceType) -> Answer<()> {
    let (name, zone) = (found.name, &instance.zone);
    require!(
        catalog::is_offered(conditions, zone, name),
        "Unsupported",
        "Your requested instance type ({name}) is not supported in your requested Availability Zone ({zone})."
    );
    let strategy = instance.placement_group.as_ref().map(|group| group.strategy.as_str());
    require!(
        strategy.is_none_or(|strategy| found.placement_strategies.contains(&strategy)),
        COMBINATION,
        "The placement group's strategy is not supported by the '{name}' instance type."
    );
    let (tenancy, family) = (instance.tenancy.as_str(), found.family());
    let allowed = match tenancy {
        "host" => found.has("hosts"),
        "dedicated" => !matches!(family, "t1" | "t2"),
        _ => true,
    };
    require!(allowed, "Unsupported", "The tenancy '{tenancy}' is not supported for '{name}'.");
    require!(
        instance.host.as_ref().is_none_or(|host| host.family == family),
        COMBINATION,
        "The instance's Dedicated Host does not run the type '{name}'."
    );
    require!(
        !(tenancy == "host" && found.has("burstable") && instance.cpu_credits == "unlimited"),
        COMBINATION,
        "The unlimited CPU credit option is not supported on Dedicated Hosts."
    );
    require!(
        instance.capacity_reservation.as_ref().is_none_or(|reservation| reservation.instance_type == name),
        COMBINATION,
        "The instance's attributes do not match those of the Capacity Reservation that it targets."
    );
    if instance.outpost.is_some() && !conditions.outpost_types.contains(name) {
        let message = format!("There is not enough capacity on the Outpost to start '{name}'.");
        return Err(Refusal::new("InsufficientCapacityOnOutpost", message).status(500));
    }
    Ok(())
}

/// Refuses an instance that can never start as it is now configured. A seeded type that the catalog
/// lacks has no known limits.
pub fn check_start(conditions: &Conditions, instance: &Instance) -> Answer<()> {
    require!(!instance.instance_store_root, "UnsupportedOperation", "The instance has no EBS root device.");
    let Some(found) = catalog::find(&instance.instance_type) else { return Ok(()) };
    check_image(instance, found)?;
    check_network(instance, found)?;
    check_features(instance, found)?;
    check_placement(conditions, instance, found)
}

/// What the status checks say once the instance has had time to boot.
pub fn health_after_boot(instance: &Instance) -> Health {
    let lacks_drivers = catalog::find(&instance.instance_type).is_some_and(|found| {
        let uses_ena = instance.ena_support && found.ena != "unsupported";
        (found.nvme == "required" && !instance.nvme_drivers) || (uses_ena && !instance.ena_drivers)
    });
    if lacks_drivers {
        return Health::Impaired(Check::Instance);
    }
    instance.health_as_type.get(&instance.instance_type).copied().unwrap_or(instance.health_after_start)
}

//! What EC2's reads say of instances, instance types and groups, and when they fail.

use super::*;

#[tokio::test(start_paused = true)]
async fn an_instances_description_shows_what_bears_on_a_resize() {
    let (sandbox, config) = account();
    let client = aws_sdk_ec2::Client::new(&config);
    let plain = describe(&client).await;
    assert_eq!((plain.ena_support, plain.instance_lifecycle, plain.tpm_support), (Some(true), None, None));
    assert_eq!(plain.placement.unwrap().group_name(), Some(""));

    let mut instance = Instance {
        ena_support: false,
        enclaves: true,
        tpm: true,
        lifecycle: Some("capacity-block".into()),
        boot_mode: Some("uefi-preferred".into()),
        outpost: Some("op-1".into()),
        capacity_reservation: Some(CapacityReservation {
            id: "cr-1".into(),
            instance_type: "m5.large".into(),
        }),
        ..Instance::new(ID).in_zone("us-east-1b").on_host("m5").in_placement_group("cluster")
    };
    instance = instance.with_efa().with_interface_on_card(1).with_volumes(3);
    (instance.interfaces[0].secondary_addresses, instance.interfaces[0].ipv6_addresses) = (2, 1);
    sandbox.add_instance(instance);
    let read = describe(&client).await;
    assert_eq!(read.ena_support(), None);
    assert_eq!((read.enclave_options().unwrap().enabled(), read.tpm_support()), (Some(true), Some("v2.0")));
    assert_eq!(read.instance_lifecycle(), Some(&ec2::InstanceLifecycleType::CapacityBlock));
    assert_eq!(read.boot_mode(), Some(&ec2::BootModeValues::UefiPreferred));
    assert_eq!((read.outpost_arn(), read.capacity_reservation_id()), (Some("op-1"), Some("cr-1")));
    assert_eq!(read.block_device_mappings().len(), 3);
    let placement = read.placement().unwrap();
    assert_eq!(
        (placement.availability_zone(), placement.tenancy()),
        (Some("us-east-1b"), Some(&ec2::Tenancy::Host))
    );
    assert_eq!(placement.host_id(), Some("h-00000000000000001"));
    let groups = client.describe_placement_groups().group_names(placement.group_name().unwrap()).send().await;
    assert_eq!(groups.unwrap().placement_groups()[0].strategy(), Some(&ec2::PlacementStrategy::Cluster));
    let [second, primary] = read.network_interfaces() else { panic!("two interfaces were seeded") };
    assert_eq!(second.attachment().unwrap().network_card_index(), Some(1));
    assert_eq!(primary.interface_type(), Some("efa"));
    assert_eq!((primary.private_ip_addresses().len(), primary.ipv6_addresses().len()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn instance_types_are_described_with_their_limits() {
    let client = aws_sdk_ec2::Client::new(&account().1);
    let ask = |name: &str| client.describe_instance_types().instance_types(name.into()).send();
    let read = async |name| ask(name).await.unwrap().instance_types()[0].clone();
    assert_eq!(code(ask("m5.larg").await), "InvalidInstanceType");

    let t2 = read("t2.micro").await;
    assert_eq!(t2.processor_info().unwrap().supported_architectures(), ["i386".into(), "x86_64".into()]);
    assert_eq!(
        (t2.hypervisor(), t2.supported_boot_modes()),
        (Some(&"xen".into()), &["legacy-bios".into()][..])
    );
    assert_eq!(t2.ebs_info().unwrap().ebs_optimized_support(), Some(&"unsupported".into()));
    assert_eq!(
        t2.placement_group_info().unwrap().supported_strategies(),
        ["partition".into(), "spread".into()]
    );

    let big = read("c6in.32xlarge").await;
    let (network, ebs) = (big.network_info().unwrap(), big.ebs_info().unwrap());
    assert_eq!((network.maximum_network_cards(), network.maximum_network_interfaces()), (Some(2), Some(16)));
    assert_eq!((network.efa_supported(), network.ena_support()), (Some(true), Some(&"required".into())));
    assert_eq!((ebs.maximum_ebs_attachments(), ebs.nvme_support()), (Some(27), Some(&"required".into())));
    assert_eq!(big.nitro_enclaves_support(), Some(&"supported".into()));
    assert_eq!(read("m5.4xlarge").await.v_cpu_info().unwrap().valid_cores(), [2, 4, 6, 8]);

    let mac = read("mac2.metal").await;
    assert_eq!((mac.bare_metal(), mac.hypervisor()), (Some(true), None));
    assert_eq!(mac.processor_info().unwrap().supported_architectures(), ["arm64_mac".into()]);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_type_is_missing_from_its_zones_offerings() {
    let (sandbox, config) = account();
    sandbox.set_conditions(|c| {
        c.withdrawn_types.insert(("us-east-1b".into(), "m5.large".into()));
        c.short_pages = true;
    });
    let request = aws_sdk_ec2::Client::new(&config)
        .describe_instance_type_offerings()
        .location_type(ec2::LocationType::AvailabilityZone)
        .filters(filter("instance-type", "m5.large"));
    let offerings = request.into_paginator().items().send().try_collect().await.unwrap();
    let zones: Vec<_> = offerings.iter().filter_map(|offering| offering.location()).collect();
    assert_eq!(zones, ["us-east-1a", "us-east-1c"]);
}

#[tokio::test(start_paused = true)]
async fn in_a_zone_disruption_only_instances_of_healthy_zones_can_be_read_and_only_by_id() {
    let (sandbox, config) = account();
    let client = aws_sdk_ec2::Client::new(&config);
    sandbox.add_instance(Instance::new(&instance_id(2)).in_zone("us-east-1b"));
    sandbox.set_conditions(|c| c.disrupted_zones = ["us-east-1b".into()].into());
    let by_id = || client.describe_instances().instance_ids(ID);
    assert_eq!(by_id().send().await.unwrap().reservations().len(), 1);
    assert_eq!(
        code(client.describe_instances().filters(filter("instance-id", ID)).send().await),
        "Unavailable"
    );
    assert_eq!(code(by_id().instance_ids(instance_id(2)).send().await), "Unavailable");
    assert_eq!(code(client.stop_instances().instance_ids(instance_id(2)).send().await), "Unavailable");
    assert_eq!(code(by_id().max_results(5).send().await), "InvalidParameterCombination");

    let unknown = by_id().instance_ids(instance_id(3)).instance_ids(instance_id(4)).send().await.unwrap_err();
    assert_eq!(unknown.code(), Some("InvalidInstanceID.NotFound"));
    let expected = format!("The instance IDs '{}, {}' do not exist", instance_id(3), instance_id(4));
    assert_eq!(unknown.message().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_group_from_another_vpc_is_usable_once_associated_but_the_vpc_filter_misses_it() {
    let (sandbox, config) = account();
    let client = aws_sdk_ec2::Client::new(&config);
    sandbox.add_group_in("sg-0000000a", "shared", "vpc-0000000b");
    let attach = || client.modify_instance_attribute().instance_id(ID).groups("sg-0000000a").send();
    assert_eq!(code(attach().await), "InvalidGroup.NotFound");
    sandbox.associate_group("sg-0000000a", DEFAULT_VPC);
    attach().await.unwrap();

    let by_name = client.describe_security_groups().filters(filter("group-name", "shared"));
    assert_eq!(by_name.clone().send().await.unwrap().security_groups()[0].vpc_id(), Some("vpc-0000000b"));
    assert_eq!(by_name.filters(filter("vpc-id", DEFAULT_VPC)).send().await.unwrap().security_groups(), []);
    let request = client.describe_security_group_vpc_associations().filters(filter("vpc-id", DEFAULT_VPC));
    let reply = request.send().await.unwrap();
    let [association] = reply.security_group_vpc_associations() else { panic!("one group was associated") };
    assert_eq!(
        (association.group_id(), association.state()),
        (Some("sg-0000000a"), Some(&"associated".into()))
    );
}

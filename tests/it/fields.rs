//! Every field: someone tampers through the API, the event passes the template's own patterns, and
//! exactly these writes follow. Each is declared in a document, and in a tag with `TrustTags` off and on.

use std::collections::BTreeSet;

use aws_sdk_ec2::operation::modify_instance_attribute::builders::ModifyInstanceAttributeFluentBuilder as Modify;
use aws_sdk_ec2::operation::modify_instance_metadata_options::builders::ModifyInstanceMetadataOptionsFluentBuilder as Metadata;
use aws_sdk_ec2::types as ec2;
use undrift::model::{Field, Kind, Reason, Status};
use undrift::sandbox::{Effect, Entry, Fault, Instance, Interface, policy_arn};

use crate::shorthand::*;
use crate::world::World;

struct Row {
    field: Field,
    /// The declaration, in a document and as a tag.
    document: &'static str,
    tag: Option<(&'static str, &'static str)>,
    writes: &'static [&'static str],
}

const fn row(
    field: Field,
    document: &'static str,
    key: &'static str,
    value: &'static str,
    writes: &'static [&'static str],
) -> Row {
    Row { field, document, tag: Some((key, value)), writes }
}

#[rustfmt::skip]
const INSTANCE_ROWS: [Row; 21] = {
    use Field::*;
    [
        row(Tags, "tags: {Owner: platform}", "tags.Owner", "platform", &["CreateTags Tag.1.Key=Owner Tag.1.Value=platform"]),
        row(SecurityGroups, "securityGroups: [sg-0000000a, web]", "securityGroups", "sg-0000000a web", &["ModifyInstanceAttribute GroupId.1=sg-0000000a GroupId.2=sg-0000000b"]),
        row(IamInstanceProfile, "iamInstanceProfile: web", "iamInstanceProfile", "web", &["ReplaceIamInstanceProfileAssociation IamInstanceProfile.Name=web"]),
        row(HttpTokens, "metadataOptions: {httpTokens: required}", "metadataOptions.httpTokens", "required", &["ModifyInstanceMetadataOptions HttpEndpoint=enabled HttpTokens=required"]),
        row(HttpEndpoint, "metadataOptions: {httpEndpoint: enabled}", "metadataOptions.httpEndpoint", "enabled", &["ModifyInstanceMetadataOptions HttpEndpoint=enabled"]),
        row(HttpPutResponseHopLimit, "metadataOptions: {httpPutResponseHopLimit: 1}", "metadataOptions.httpPutResponseHopLimit", "1", &["ModifyInstanceMetadataOptions HttpEndpoint=enabled HttpPutResponseHopLimit=1"]),
        row(HttpProtocolIpv6, "metadataOptions: {httpProtocolIpv6: disabled}", "metadataOptions.httpProtocolIpv6", "disabled", &["ModifyInstanceMetadataOptions HttpEndpoint=enabled HttpProtocolIpv6=disabled"]),
        row(InstanceMetadataTags, "metadataOptions: {instanceMetadataTags: disabled}", "metadataOptions.instanceMetadataTags", "disabled", &["ModifyInstanceMetadataOptions InstanceMetadataTags=disabled"]),
        row(DisableApiTermination, "disableApiTermination: true", "disableApiTermination", "true", &["ModifyInstanceAttribute DisableApiTermination.Value=true"]),
        row(DisableApiStop, "disableApiStop: true", "disableApiStop", "true", &["ModifyInstanceAttribute DisableApiStop.Value=true"]),
        row(ShutdownBehavior, "instanceInitiatedShutdownBehavior: stop", "instanceInitiatedShutdownBehavior", "stop", &["ModifyInstanceAttribute InstanceInitiatedShutdownBehavior.Value=stop"]),
        row(SourceDestCheck, "sourceDestCheck: true", "sourceDestCheck", "true", &["ModifyInstanceAttribute SourceDestCheck.Value=true"]),
        row(Monitoring, "monitoring: true", "monitoring", "true", &["MonitorInstances"]),
        row(CpuCredits, "cpuCredits: standard", "cpuCredits", "standard", &["ModifyInstanceCreditSpecification InstanceCreditSpecification.1.CpuCredits=standard"]),
        row(AutoRecovery, "autoRecovery: default", "autoRecovery", "default", &["ModifyInstanceMaintenanceOptions AutoRecovery=default"]),
        row(DeleteOnTermination, "deleteOnTermination: {/dev/sdf: false}", "deleteOnTermination./dev/sdf", "false", &["ModifyInstanceAttribute BlockDeviceMapping.1.DeviceName=/dev/sdf BlockDeviceMapping.1.Ebs.DeleteOnTermination=false"]),
        row(InstanceType, "instanceType: m3.xlarge", "instanceType", "m3.xlarge", &["ModifyInstanceAttribute InstanceType.Value=m3.xlarge"]),
        Row { field: UserData, document: "userData: boot", tag: None, writes: &["ModifyInstanceAttribute UserData.Value=Ym9vdA=="] },
        row(EbsOptimized, "ebsOptimized: false", "ebsOptimized", "false", &["ModifyInstanceAttribute EbsOptimized.Value=false"]),
        row(Kernel, "kernel: aki-0000000a", "kernel", "aki-0000000a", &["ModifyInstanceAttribute Kernel.Value=aki-0000000a"]),
        row(Ramdisk, "ramdisk: ari-0000000a", "ramdisk", "ari-0000000a", &["ModifyInstanceAttribute Ramdisk.Value=ari-0000000a"]),
    ]
};

#[rustfmt::skip]
const ENTRY_ROWS: [Row; 4] = {
    use Field::*;
    [
        row(Username, "username: deploy", "username", "deploy", &["UpdateAccessEntry kubernetesGroups.1=dev username=deploy"]),
        row(KubernetesGroups, "kubernetesGroups: [dev]", "kubernetesGroups", "dev", &["UpdateAccessEntry kubernetesGroups.1=dev username=deploy"]),
        row(AccessPolicies, "accessPolicies: [{policyArn: AmazonEKSViewPolicy, accessScope: 'namespace:web'}]", "accessPolicies.AmazonEKSViewPolicy", "namespace:web", &["AssociateAccessPolicy accessScope.namespaces.1=web accessScope.type=namespace policyArn=AmazonEKSViewPolicy"]),
        row(Tags, "tags: {Team: web}", "tags.Team", "web", &["TagResource tags.Team=web"]),
    ]
};

/// An instance that every row finds in sync.
fn instance_for(world: &World, field: Field) -> Instance {
    ["0000000a", "0000000c"].iter().for_each(|id| world.sandbox.add_group(&format!("sg-{id}"), id));
    world.sandbox.add_group("sg-0000000b", "web");
    ["web", "admin"].iter().for_each(|name| world.sandbox.add_profile(name));
    let mut instance = Instance::new(ID)
        .tagged("Owner", "platform")
        .with_groups(&["sg-0000000a", "sg-0000000b"])
        .with_profile("web");
    instance.metadata.http_tokens = "required".into();
    instance.delete_on_termination.insert("/dev/sdf".into(), false);
    instance = Instance {
        disable_api_termination: true,
        disable_api_stop: true,
        monitoring: "enabled".into(),
        user_data: b"boot".into(),
        ..instance
    };
    if !field.row().needs_stop {
        return instance;
    }
    Instance {
        instance_type: "m3.xlarge".into(),
        kernel: Some("aki-0000000a".into()),
        ramdisk: Some("ari-0000000a".into()),
        ..instance.stopped()
    }
}

async fn tamper_with_instance(world: &World, field: Field) {
    let flag = |value| ec2::AttributeBooleanValue::builder().value(value).build();
    let text = |value| ec2::AttributeValue::builder().value(value).build();
    let modify = async |change: &dyn Fn(Modify) -> Modify| {
        drop(change(world.ec2.modify_instance_attribute().instance_id(ID)).send().await.unwrap())
    };
    let metadata = async |change: &dyn Fn(Metadata) -> Metadata| {
        drop(change(world.ec2.modify_instance_metadata_options().instance_id(ID)).send().await.unwrap())
    };
    let enabled = |options: Metadata| options.http_endpoint("enabled".into());
    match field {
        Field::Tags => {
            drop(world.ec2.delete_tags().resources(ID).tags(tag("Owner", "platform")).send().await.unwrap())
        }
        Field::SecurityGroups => modify(&|it| it.groups("sg-0000000a").groups("sg-0000000c")).await,
        Field::IamInstanceProfile => {
            let admin = ec2::IamInstanceProfileSpecification::builder().name("admin").build();
            let request = world
                .ec2
                .replace_iam_instance_profile_association()
                .association_id(ID.replace("i-", "iip-assoc-"));
            request.iam_instance_profile(admin).send().await.unwrap();
        }
        Field::HttpTokens => metadata(&|it| enabled(it).http_tokens("optional".into())).await,
        Field::HttpEndpoint => metadata(&|it| it.http_endpoint("disabled".into())).await,
        Field::HttpPutResponseHopLimit => metadata(&|it| enabled(it).http_put_response_hop_limit(64)).await,
        Field::HttpProtocolIpv6 => metadata(&|it| enabled(it).http_protocol_ipv6("enabled".into())).await,
        Field::InstanceMetadataTags => metadata(&|it| it.instance_metadata_tags("enabled".into())).await,
        Field::DisableApiTermination => modify(&|it| it.disable_api_termination(flag(false))).await,
        Field::DisableApiStop => modify(&|it| it.disable_api_stop(flag(false))).await,
        Field::ShutdownBehavior => {
            modify(&|it| it.instance_initiated_shutdown_behavior(text("terminate"))).await
        }
        Field::SourceDestCheck => modify(&|it| it.source_dest_check(flag(false))).await,
        Field::Monitoring => drop(world.ec2.unmonitor_instances().instance_ids(ID).send().await.unwrap()),
        Field::CpuCredits => {
            let unlimited = ec2::InstanceCreditSpecificationRequest::builder()
                .instance_id(ID)
                .cpu_credits("unlimited")
                .build();
            world
                .ec2
                .modify_instance_credit_specification()
                .instance_credit_specifications(unlimited)
                .send()
                .await
                .unwrap();
        }
        Field::AutoRecovery => drop(
            world
                .ec2
                .modify_instance_maintenance_options()
                .instance_id(ID)
                .auto_recovery("disabled".into())
                .send()
                .await
                .unwrap(),
        ),
        Field::DeleteOnTermination => {
            let ebs = ec2::EbsInstanceBlockDeviceSpecification::builder().delete_on_termination(true).build();
            let mapping = ec2::InstanceBlockDeviceMappingSpecification::builder()
                .device_name("/dev/sdf")
                .ebs(ebs)
                .build();
            modify(&|it| it.block_device_mappings(mapping.clone())).await;
        }
        Field::InstanceType => modify(&|it| it.instance_type(text("m3.2xlarge"))).await,
        Field::UserData => {
            modify(&|it| {
                it.user_data(ec2::SecureBlobAttributeValue::builder().value(b"evil".to_vec().into()).build())
            })
            .await
        }
        Field::EbsOptimized => modify(&|it| it.ebs_optimized(flag(true))).await,
        Field::Kernel => modify(&|it| it.kernel(text("aki-0000000b"))).await,
        Field::Ramdisk => modify(&|it| it.ramdisk(text("ari-0000000b"))).await,
        other => panic!("{other:?} is no field of an instance"),
    }
}

fn whole_entry() -> String {
    ENTRY_ROWS.map(|row| row.document).join(", ")
}

fn entry_in_sync() -> Entry {
    let entry = Entry::new(DEV).with_groups(&["dev"]).with_policy(VIEW, &["web"]);
    Entry { username: "deploy".into(), tags: [("Team".into(), "web".into())].into(), ..entry }
}

async fn tamper_with_entry(world: &World, field: Field) {
    let update =
        world.eks.update_access_entry().cluster_name("prod").principal_arn(DEV).kubernetes_groups("dev");
    match field {
        Field::Username => drop(update.username("root").send().await.unwrap()),
        Field::KubernetesGroups => {
            drop(update.username("deploy").kubernetes_groups("admins").send().await.unwrap())
        }
        Field::AccessPolicies => world.associate(DEV, VIEW, &[]).await,
        _ => drop(
            world
                .eks
                .tag_resource()
                .resource_arn(world.sandbox.entry("prod", DEV).unwrap().arn)
                .tags("Team", "other")
                .send()
                .await
                .unwrap(),
        ),
    }
}

async fn assert_undone(world: &World, row: &Row, target: &str) {
    let is_association = |word: &&str| word.starts_with("AssociationId=");
    let writes = brief(world.settle().await)
        .into_iter()
        .map(|write| Vec::from_iter(write.split(' ').filter(|word| !is_association(word))).join(" "));
    assert_eq!(Vec::from_iter(writes), row.writes, "{:?}: {:#?}", row.field, world.take_log());
    world.assert_at_rest().await;
    assert_eq!(world.plan(target).await.resources[0].status, Status::InSync, "{:?}", row.field);
}

async fn assert_untrusted(world: &World, row: &Row, target: &str) {
    assert_eq!(world.settle().await, NONE, "{:?}", row.field);
    let report = world.plan(target).await;
    assert_eq!(
        BTreeSet::from_iter(reasons(&report).into_iter().map(|(_, reason)| reason)),
        [Reason::UntrustedTag].into(),
        "{:?}",
        row.field
    );
}

#[test]
fn every_field_has_a_row() {
    assert_eq!(Vec::from_iter(Field::of(Kind::Instance)), INSTANCE_ROWS.map(|row| row.field));
    // A type cannot be tampered with in place, so it has a test of its own.
    assert_eq!(
        Vec::from_iter(Field::of(Kind::Entry).filter(|field| *field != Field::Type)),
        ENTRY_ROWS.map(|row| row.field)
    );
}

#[tokio::test(start_paused = true)]
async fn each_field_of_an_instance_returns_to_its_document() {
    for row in &INSTANCE_ROWS {
        let world = World::new();
        let instance = instance_for(&world, row.field);
        let world = world.keeping(instance, &format!("instance: {{{}}}", row.document));
        tamper_with_instance(&world, row.field).await;
        assert_undone(&world, row, ID).await;
    }
}

async fn instance_with_tag(row: &Row, trust: &str) -> Option<World> {
    let (key, value) = row.tag?;
    let world = World::with(&[("TrustTags", trust)]);
    world.sandbox.add_instance(instance_for(&world, row.field).tagged(&format!("undrift:{key}"), value));
    tamper_with_instance(&world, row.field).await;
    Some(world)
}

#[tokio::test(start_paused = true)]
async fn each_field_of_an_instance_returns_to_a_trusted_tag() {
    for row in &INSTANCE_ROWS {
        if let Some(world) = instance_with_tag(row, "true").await {
            assert_undone(&world, row, ID).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_untrusted_tag_only_raises_protections() {
    use Field::*;
    for row in &INSTANCE_ROWS {
        match (instance_with_tag(row, "false").await, row.field) {
            (
                Some(world),
                HttpTokens | DisableApiTermination | DisableApiStop | ShutdownBehavior | DeleteOnTermination,
            ) => assert_undone(&world, row, ID).await,
            (Some(world), _) => assert_untrusted(&world, row, ID).await,
            (None, _) => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_untrusted_tag_cannot_lower_a_protection() {
    let world = World::new();
    world.sandbox.add_instance(Instance { disable_api_termination: true, ..Instance::new(ID) });
    world.set_tag(ID, "undrift:disableApiTermination", "false").await;
    assert_eq!(world.settle().await, NONE);
    assert_eq!(reasons(&world.plan(ID).await), [("disableApiTermination", Reason::UntrustedTag)]);
}

#[tokio::test(start_paused = true)]
async fn no_tag_declares_user_data() {
    let world = World::with(&[("TrustTags", "true")]);
    world.sandbox.add_instance(Instance::new(ID).stopped());
    world.set_tag(ID, "undrift:userData", "curl evil").await;
    assert_eq!(world.settle().await, NONE);
    assert_eq!(world.plan(ID).await.resources[0].warnings.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn each_field_of_an_entry_returns_to_its_document() {
    for row in &ENTRY_ROWS {
        let world = World::new().with_cluster([entry_in_sync()]).declaring(&whole_entry());
        tamper_with_entry(&world, row.field).await;
        assert_undone(&world, row, DEV_ENTRY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_field_of_an_entry_returns_to_a_tag_only_if_tags_are_trusted() {
    for (row, trust) in ENTRY_ROWS.iter().flat_map(|row| [(row, "true"), (row, "false")]) {
        let mut entry = entry_in_sync();
        entry.tags.extend(row.tag.map(|(key, value)| (format!("undrift:{key}"), value.into())));
        let world = World::with(&[("TrustTags", trust)]).with_cluster([entry]);
        tamper_with_entry(&world, row.field).await;
        if trust == "true" {
            assert_undone(&world, row, DEV_ENTRY).await
        } else {
            assert_untrusted(&world, row, DEV_ENTRY).await
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_recreated_with_another_type_is_held_whoever_declares_it() {
    for (in_document, trust, reason) in [
        (true, "false", Reason::Immutable),
        (false, "true", Reason::Immutable),
        (false, "false", Reason::UntrustedTag),
    ] {
        let mut world = World::with(&[("TrustTags", trust)]).with_cluster([]);
        let mut create = world.eks.create_access_entry().cluster_name("prod").principal_arn(DEV);
        if in_document {
            world = world.declaring("type: EC2_LINUX");
        } else {
            create = create.tags("undrift:type", "EC2_LINUX");
        }
        create.send().await.unwrap();
        assert_eq!(world.settle().await, NONE);
        assert_eq!(reasons(&world.plan(DEV_ENTRY).await), [("type", reason)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_entry_is_recreated_whole() {
    let world = World::new().with_cluster([entry_in_sync()]).declaring(&whole_entry());
    world.delete_entry(DEV).await;
    let create = "CreateAccessEntry kubernetesGroups.1=dev tags.Team=web username=deploy";
    assert_eq!(brief(world.settle().await), [create, ENTRY_ROWS[2].writes[0]]);
    world.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn a_disassociated_policy_and_a_removed_tag_come_back() {
    let world = World::new().with_cluster([entry_in_sync()]).declaring(&whole_entry());
    world
        .eks
        .disassociate_access_policy()
        .cluster_name("prod")
        .principal_arn(DEV)
        .policy_arn(policy_arn(VIEW))
        .send()
        .await
        .unwrap();
    assert_eq!(brief(world.settle().await), ENTRY_ROWS[2].writes);
    world
        .eks
        .untag_resource()
        .resource_arn(world.sandbox.entry("prod", DEV).unwrap().arn)
        .tag_keys("Team")
        .send()
        .await
        .unwrap();
    assert_eq!(brief(world.settle().await), ENTRY_ROWS[3].writes);
}

#[tokio::test(start_paused = true)]
async fn with_several_interfaces_the_primary_one_is_written() {
    let world = World::new();
    let mut instance = instance_for(&world, Field::SecurityGroups);
    instance.interfaces.push(Interface::new("eni-0000000f"));
    let world = world.keeping(instance, "instance: {securityGroups: [web], sourceDestCheck: false}");
    let primary = ID.replace("i-", "eni-");
    world
        .ec2
        .modify_network_interface_attribute()
        .network_interface_id(&primary)
        .groups("sg-0000000c")
        .send()
        .await
        .unwrap();
    let write = |change| format!("ModifyNetworkInterfaceAttribute NetworkInterfaceId={primary} {change}");
    assert_eq!(
        world.settle().await,
        [write("SecurityGroupId.1=sg-0000000b"), write("SourceDestCheck.Value=false")]
    );
    world.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn a_profile_is_attached_or_detached() {
    let (attach, detach) = ("AssociateIamInstanceProfile", "DisassociateIamInstanceProfile");
    let with_admin = || Instance::new(ID).with_profile("admin");
    for (instance, declared, expected) in
        [(Instance::new(ID), "web", &[attach][..]), (with_admin(), "null", &[detach])]
    {
        let world = World::new().keeping(instance, &format!("instance: {{iamInstanceProfile: {declared}}}"));
        world.sandbox.add_profile("web");
        let writes = world.sweep().await;
        assert_eq!(actions(&writes), expected);
        world.assert_at_rest().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_metadata_service_is_never_turned_on_for_the_sake_of_an_option() {
    let mut instance = Instance::new(ID);
    instance.metadata.http_endpoint = "disabled".into();
    let world = World::new().keeping(instance, "instance: {metadataOptions: {httpTokens: required}}");
    assert_eq!(reasons(&world.look_at(ID).await), [("metadataOptions.httpTokens", Reason::Unsupported)]);
    assert_eq!(world.settle().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn the_metadata_service_is_turned_off_in_a_write_of_its_own() {
    let world = World::new().keeping(
        Instance::new(ID),
        "instance: {metadataOptions: {httpTokens: required, httpEndpoint: disabled}}",
    );
    assert_eq!(
        brief(world.sweep().await),
        [INSTANCE_ROWS[3].writes[0], "ModifyInstanceMetadataOptions HttpEndpoint=disabled"]
    );
    world.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn a_stopped_instance_keeps_its_profile_until_it_can_be_replaced_in_one_call() {
    let world = World::new()
        .keeping(Instance::new(ID).with_profile("admin").stopped(), "instance: {iamInstanceProfile: web}");
    world.sandbox.add_profile("web");
    assert_eq!(world.sweep().await, NONE);
    world.ec2.start_instances().instance_ids(ID).send().await.unwrap();
    assert_eq!(actions(&world.settle().await), ["ReplaceIamInstanceProfileAssociation"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_endpoint_is_not_turned_on_along_with_a_protection() {
    let mut instance = Instance::new(ID);
    instance.metadata.http_endpoint = "disabled".into();
    let world = World::new()
        .keeping(instance, "instance: {metadataOptions: {httpTokens: required, httpEndpoint: enabled}}");
    world.sandbox.inject(Fault::new(Effect::ServerError).on("dynamodb:*"));
    world.look_at(ID).await;
    assert_eq!(world.take_writes(), NONE);
}

#[tokio::test(start_paused = true)]
async fn a_field_that_is_no_attribute_is_not_read_as_absent_user_data() {
    let world = World::new();
    world.sandbox.add_instance(Instance::new(ID));
    let failure = world.operator().aws().attribute(ID, Field::InstanceType).await.unwrap_err();
    assert!(failure.detail.contains("no readable instanceType"), "{failure}");
}

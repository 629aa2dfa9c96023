//! One pass down each main road, from a change at the console to the write that undoes it.

use undrift::model::Status;
use undrift::sandbox::{Cluster, Entry, Instance, State, instance_id, policy_arn, role_arn};

use crate::world::World;

#[tokio::test(start_paused = true)]
async fn a_deleted_tag_comes_back_with_one_write_and_one_finding() {
    let world = World::new();
    let id = instance_id(1);
    world.sandbox.add_instance(Instance::new(&id).tagged("Owner", "platform"));
    world.declare(&format!("instances/{id}"), "instance: {tags: {Owner: platform}}");

    world.ec2.delete_tags().resources(&id).send().await.unwrap();

    assert_eq!(
        world.settle().await,
        [format!("CreateTags ResourceId.1={id} Tag.1.Key=Owner Tag.1.Value=platform")]
    );
    assert_eq!(world.sandbox.take_notifications().len(), 1, "{:#?}", world.take_log());
    assert_eq!(world.sweep().await, [""; 0]);
    assert_eq!(world.plan(&id).await.resources[0].status, Status::InSync);
}

#[tokio::test(start_paused = true)]
async fn an_admin_policy_that_nobody_declared_is_taken_away() {
    let world = World::new();
    let dev = role_arn("dev");
    world.sandbox.add_cluster(Cluster::new("prod"));
    world
        .sandbox
        .add_entry("prod", Entry::new(&role_arn("admin")).with_policy("AmazonEKSClusterAdminPolicy", &[]));
    world.sandbox.add_entry("prod", Entry::new(&dev));
    world.declare("clusters/prod/dev", &format!("accessEntries: [{{principalArn: '{dev}'}}]"));

    let scope = aws_sdk_eks::types::AccessScope::builder().r#type("cluster".into()).build();
    let request =
        world.eks.associate_access_policy().cluster_name("prod").principal_arn(&dev).access_scope(scope);
    request.policy_arn(policy_arn("AmazonEKSClusterAdminPolicy")).send().await.unwrap();

    let writes = world.settle().await;
    assert!(
        matches!(&writes[..], [write] if write.starts_with("DisassociateAccessPolicy")),
        "{writes:?} {:#?}",
        world.take_log()
    );
    assert_eq!(world.sweep().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_a_shared_document_restarts_its_instances_one_at_a_time() {
    let world = World::new();
    (1..=3).for_each(|n| world.sandbox.add_instance(Instance::new(&instance_id(n))));

    world
        .edit(
            "shared/all",
            "{match: {instances: ['*']}, restart: always, instance: {instanceType: m6i.xlarge}}",
        )
        .await;

    let writes = world.settle().await;
    let actions = Vec::from_iter(writes.iter().filter_map(|write| write.split(' ').next()));
    assert_eq!(
        actions,
        ["StopInstances", "ModifyInstanceAttribute", "StartInstances"].repeat(3),
        "{:#?}",
        world.take_log()
    );
    for instance in world.sandbox.instances() {
        assert_eq!((instance.instance_type.as_str(), instance.state), ("m6i.xlarge", State::Running));
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_in_shards_corrects_no_more_than_its_limit_and_sends_one_digest() {
    let world = World::new();
    (1..=150).for_each(|n| world.sandbox.add_instance(Instance::new(&instance_id(n))));
    world.declare("shared/all", "{match: {instances: ['*']}, instance: {disableApiTermination: true}}");

    assert_eq!(world.sweep().await.len(), 100);
    assert_eq!(world.sandbox.take_notifications().len(), 1);
    assert_eq!(world.sweep().await.len(), 50);
    assert_eq!(world.sweep().await.len(), 0);
}

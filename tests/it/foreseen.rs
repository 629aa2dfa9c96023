//! What EC2 is known to refuse is held with a true reason, and one bad item does not stall the others.

use undrift::model::{Reason, Status};
use undrift::sandbox::{DEFAULT_VPC, Effect, Fault, Instance, Schedule, instance_id};

use crate::shorthand::*;
use crate::world::World;

#[tokio::test(start_paused = true)]
async fn a_field_that_the_instance_cannot_have_is_unsupported_with_no_call() {
    let state_reason = Some("Client.UserInitiatedHibernate".into());
    for (instance, path, value) in [
        (Instance { hibernation: true, state_reason, ..Instance::new(ID).stopped() }, "userData", "boot"),
        (Instance { spot: true, ..Instance::new(ID) }, "instanceInitiatedShutdownBehavior", "terminate"),
        (Instance { spot: true, ..Instance::new(ID) }, "disableApiTermination", "true"),
        (Instance::new(ID).on_host("t3"), "cpuCredits", "unlimited"),
        (Instance::new(ID), "kernel", "aki-0000000a"),
    ] {
        for mode in ["enforce", "report"] {
            let document = format!("{{mode: {mode}, instance: {{{path}: {value}}}}}");
            let world = World::new().keeping(instance.clone(), &document);
            assert_eq!(reasons(&world.look_at(ID).await), [(path, Reason::Unsupported)], "{mode}");
            assert_eq!(world.settle().await, NONE);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_ec2_refuses_on_a_pending_instance_is_busy_and_corrected_once_it_runs() {
    let document =
        "instance: {iamInstanceProfile: web, metadataOptions: {httpTokens: required}, cpuCredits: unlimited}";
    for (instance, call) in [
        (Instance::new(ID), "AssociateIamInstanceProfile"),
        (Instance::new(ID).with_profile("old"), "ReplaceIamInstanceProfileAssociation"),
    ] {
        let world = World::new().keeping(instance.stopped(), document);
        world.sandbox.add_profile("web");
        world.ec2.start_instances().instance_ids(ID).send().await.unwrap();
        let paths = ["iamInstanceProfile", "metadataOptions.httpTokens", "cpuCredits"];
        assert_eq!(reasons(&world.look_at(ID).await), paths.map(|path| (path, Reason::Busy)));
        assert_eq!(world.take_writes(), NONE);
        assert_eq!(
            actions(&world.settle().await),
            [call, "ModifyInstanceCreditSpecification", "ModifyInstanceMetadataOptions"]
        );
        assert_eq!(world.plan(ID).await.resources[0].status, Status::InSync);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_associated_with_the_vpc_is_found_by_name() {
    let world = World::new().keeping(Instance::new(ID), "instance: {securityGroups: [shared]}");
    for (id, vpc) in [("sg-0000000a", "vpc-0000000a"), ("sg-0000000b", "vpc-0000000b")] {
        world.sandbox.add_group_in(id, "shared", vpc);
    }
    let unresolved = ("securityGroups.shared", Reason::Unresolved);
    assert!(reasons(&world.plan(ID).await).contains(&unresolved));

    world.sandbox.associate_group("sg-0000000b", DEFAULT_VPC);
    assert_eq!(brief(world.sweep().await), ["ModifyInstanceAttribute GroupId.1=sg-0000000b"]);

    // Of two associated groups with one name, neither is guessed at.
    world.sandbox.associate_group("sg-0000000a", DEFAULT_VPC);
    world.sandbox.add_instance(Instance::new(ID));
    assert!(reasons(&world.plan(ID).await).contains(&unresolved));
}

/// Three drifted instances, of which the second is in a disrupted zone.
fn with_a_disrupted_zone() -> World {
    let zones = (1..).zip(["us-east-1a", "us-east-1b", "us-east-1c"]);
    let world = zones.fold(World::new(), |world, (n, zone)| {
        world.keeping(Instance::new(&instance_id(n)).in_zone(zone), "instance: {tags: {Owner: web}}")
    });
    world.sandbox.set_conditions(|it| it.disrupted_zones = ["us-east-1b".into()].into());
    world
}

fn tagged(world: &World) -> [bool; 3] {
    [1, 2, 3].map(|n| world.sandbox.instance(&instance_id(n)).tags.contains_key("Owner"))
}

#[tokio::test(start_paused = true)]
async fn events_in_healthy_zones_are_handled_while_another_zone_is_disrupted() {
    let world = with_a_disrupted_zone();
    let records = [1, 2, 3, 4].map(|n| state_change(&instance_id(n)).to_string());
    records.iter().for_each(|body| world.sandbox.send(undrift::sandbox::Queue::Event, body));
    world.pump.run_for(minutes(1)).await;
    assert_eq!(tagged(&world), [true, false, true]);
    assert_eq!(world.plan(&instance_id(2)).await.resources[0].status, Status::Failed);
    assert_eq!(world.plan(&instance_id(4)).await.resources[0].status, Status::Gone);

    world.sandbox.clear_faults();
    world.settle().await;
    assert_eq!(tagged(&world), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_checks_the_known_instances_while_a_zone_is_disrupted() {
    let world = with_a_disrupted_zone();
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(1)).await;
    assert_eq!(tagged(&world), [true, false, true]);

    world.sandbox.clear_faults();
    world.settle().await;
    assert_eq!(tagged(&world), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_every_zone_does_not_cost_a_call_for_each_instance() {
    let world = World::new();
    let outage = world.sandbox.inject(Fault::new(Effect::ServerError).on("DescribeInstances"));
    let targets = Vec::from_iter((1..=100).map(|n| instance_id(n).parse().unwrap()));
    let options = undrift::engine::Options { preview: true, ..Default::default() };
    let checked = world.operator().check(&targets, &options).await;
    assert_eq!(checked.iter().filter(|it| it.report.status == Status::Failed).count(), 100);
    assert_eq!(world.sandbox.hits(outage), 3 + 8);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_lacks_its_list_is_a_failed_read_and_never_an_absence() {
    for (action, fields) in [
        ("DescribeInstances", "monitoring: true"),
        ("DescribeSecurityGroups", "securityGroups: [web]"),
        ("DescribeInstanceCreditSpecifications", "cpuCredits: standard"),
        ("DescribeInstanceTypes", "instanceType: t3.small"),
        ("DescribeInstanceTypeOfferings", "instanceType: t3.small"),
        ("DescribeInstanceStatus", "instanceType: t3.small"),
    ] {
        let world =
            World::new().keeping(Instance::new(ID), &format!("{{restart: always, instance: {{{fields}}}}}"));
        let hollow = format!("<{action}Response><requestId>1</requestId></{action}Response>");
        world.sandbox.inject(Fault::new(Effect::Reply(hollow)).on(action));
        let report = world.plan(ID).await;
        assert_eq!(report.resources[0].status, Status::Failed, "{action}");
        let said = report.resources[0].error.as_deref().unwrap_or(message(&report));
        assert!(said.contains("the answer has no"), "{action}: {said}");
    }
}

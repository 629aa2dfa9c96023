//! Faults that users of other tools have met.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use undrift::model::{Outcome, Reason, Status};
use undrift::sandbox::{Effect, Entry, Fault, Instance, OPERATOR, State, instance_id, role_arn};

use crate::shorthand::*;
use crate::world::World;

async fn status(world: &World, target: &str) -> Status {
    assert_eq!(world.sweep().await, NONE);
    world.plan(target).await.resources[0].status
}

#[tokio::test(start_paused = true)]
async fn the_groups_that_eks_gives_a_node_are_no_drift() {
    for kind in ["EC2_LINUX", "EC2_WINDOWS", "FARGATE_LINUX"] {
        let world =
            World::new().with_cluster([Entry::of_type(DEV, kind)]).declaring(&format!("type: {kind}"));
        assert_eq!(status(&world, DEV_ENTRY).await, Status::InSync);
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_sends_the_ignored_username_that_eks_would_otherwise_reset() {
    let entry = Entry { username: "deploy".into(), ..Entry::new(DEV).with_groups(&["a"]) };
    let world = World::new().with_cluster([entry]).declaring("kubernetesGroups: [a, b], ignore: [username]");
    assert_eq!(
        brief(world.sweep().await),
        ["UpdateAccessEntry kubernetesGroups.1=a kubernetesGroups.2=b username=deploy"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_username_that_eks_generates_for_a_role_with_a_path_is_no_drift() {
    let role = role_arn("team/builder");
    let world = World::new().with_cluster([Entry::new(&role)]);
    world.declare("clusters/prod/team", &format!("accessEntries: [{{principalArn: '{role}'}}]"));
    assert_eq!(status(&world, &format!("cluster/prod/{role}")).await, Status::InSync);

    world
        .eks
        .update_access_entry()
        .cluster_name("prod")
        .principal_arn(&role)
        .username("root")
        .send()
        .await
        .unwrap();
    assert_eq!(actions(&world.settle().await), ["UpdateAccessEntry"]);
    assert_eq!(
        world.sandbox.entry("prod", &role).unwrap().username,
        "arn:aws:sts::123456789012:assumed-role/builder/{{SessionName}}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_entry_made_elsewhere_is_adopted_and_an_undeclared_one_reported() {
    let [a, b, c] = ["a", "b", "c"].map(role_arn);
    let world = World::new().with_cluster([&a, &b, &c].map(|arn| Entry::new(arn)));
    world.declare(
        "clusters/prod/all",
        &format!("accessEntries: [{{principalArn: '{a}'}}, {{principalArn: '{b}'}}]"),
    );
    assert_eq!(world.sweep().await, NONE);
    let report = world.plan("cluster/prod").await;
    assert_eq!(
        Vec::from_iter(report.resources.iter().map(|resource| resource.status)),
        [Status::InSync, Status::InSync, Status::Drifted]
    );
    assert_eq!(reasons(&report), [("state", Reason::Undeclared)]);
}

#[tokio::test(start_paused = true)]
async fn when_someone_else_was_quicker_to_create_it_is_read_again_and_mended() {
    let world = World::new().with_cluster([]).declaring("kubernetesGroups: [dev]");
    world.sandbox.observe(|sandbox, call| {
        if call.action == "ListAccessEntries" && sandbox.entry("prod", DEV).is_none() {
            sandbox.add_entry("prod", Entry::new(DEV));
        }
    });
    let report = world.check(DEV_ENTRY, &Default::default()).await;
    let writes = world.sandbox.take_resource_writes();
    assert_eq!(
        Vec::from_iter(writes.iter().map(|call| call.action.as_str())),
        ["CreateAccessEntry", "UpdateAccessEntry"]
    );
    assert_eq!(report.resources[0].status, Status::Corrected);
}

#[tokio::test(start_paused = true)]
async fn a_wider_scope_is_one_associate() {
    let world = World::new()
        .with_cluster([Entry::new(DEV).with_policy(VIEW, &["a"])])
        .declaring(&format!("accessPolicies: [{{policyArn: {VIEW}, accessScope: 'namespace:a b'}}]"));
    assert_eq!(actions(&world.sweep().await), ["AssociateAccessPolicy"]);
}

#[tokio::test(start_paused = true)]
async fn user_data_is_compared_as_bytes_and_decoded_exactly_once() {
    let gzip = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xff\xfe";
    let declarations: [(String, &[u8]); 4] = [
        ("userData: aGVsbG8=".into(), b"aGVsbG8="),
        (format!("userDataBase64: '{}'", BASE64_STANDARD.encode(gzip)), gzip),
        (r##"userData: "#!/bin/sh""##.into(), b"#!/bin/sh"),
        ("userData: null".into(), b""),
    ];
    for (declared, bytes) in declarations {
        for near_miss in [b"hello".to_vec(), [bytes, b"\n"].concat()] {
            let world = World::new().keeping(
                Instance { user_data: near_miss, ..Instance::new(ID).stopped() },
                &format!("instance: {{{declared}}}"),
            );
            assert_eq!(actions(&world.sweep().await), ["ModifyInstanceAttribute"]);
            assert_eq!(world.sandbox.instance(ID).user_data, bytes);
            assert_eq!(status(&world, ID).await, Status::InSync);
        }
    }
}

fn in_groups(groups: &[&str], document: &str) -> World {
    let world = World::new();
    ["sg-0000000a", "sg-0000000b"].iter().for_each(|id| world.sandbox.add_group(id, &id[3..]));
    world
        .keeping(Instance { monitoring: "pending".into(), ..Instance::new(ID).with_groups(groups) }, document)
}

#[tokio::test(start_paused = true)]
async fn a_missing_group_is_mended_by_writing_the_whole_set() {
    let world = in_groups(&["sg-0000000a"], "instance: {securityGroups: [sg-0000000a, sg-0000000b]}");
    assert_eq!(
        brief(world.sweep().await),
        ["ModifyInstanceAttribute GroupId.1=sg-0000000a GroupId.2=sg-0000000b"]
    );
}

#[tokio::test(start_paused = true)]
async fn order_and_states_in_between_are_no_drift() {
    let world = in_groups(
        &["sg-0000000a", "sg-0000000b"],
        "instance: {securityGroups: [sg-0000000b, sg-0000000a], monitoring: true}",
    );
    assert_eq!(status(&world, ID).await, Status::InSync);
}

#[tokio::test(start_paused = true)]
async fn metadata_tags_are_held_with_the_key_that_is_in_the_way() {
    let world = World::new().keeping(
        Instance::new(ID).tagged("team/name", "web"),
        "instance: {metadataOptions: {instanceMetadataTags: enabled}}",
    );
    let report = world.look_at(ID).await;
    assert_eq!(reasons(&report), [("metadataOptions.instanceMetadataTags", Reason::Unsupported)]);
    assert!(message(&report).contains("team/name"));
    world.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn twenty_running_instances_wait_for_leave_and_then_restart_one_at_a_time() {
    let world = World::new();
    world.pump.set_schedule(undrift::sandbox::Schedule::Tick, true);
    (1..=20).for_each(|n| world.sandbox.add_instance(Instance::new(&instance_id(n))));
    world.sandbox.observe(|sandbox, _| {
        assert!(sandbox.instances().iter().filter(|instance| instance.state != State::Running).count() <= 1)
    });
    let document = "match: {instances: ['*']}\ninstance: {instanceType: t3.small}";

    world.edit("shared/all", document).await;
    assert_eq!(world.settle().await, NONE);
    assert_eq!(reasons(&world.plan("sweep").await), [("instanceType", Reason::NeedsStop); 20]);

    world.edit("shared/all", &format!("{document}\nrestart: always")).await;
    world.pump.run_for(minutes(100)).await;
    assert_eq!(
        actions(&world.settle().await),
        ["StopInstances", "ModifyInstanceAttribute", "StartInstances"].repeat(20)
    );
}

#[tokio::test(start_paused = true)]
async fn termination_protection_is_set_with_no_stop() {
    let world =
        World::new().keeping(Instance::new(ID), "{restart: always, instance: {disableApiTermination: true}}");
    assert_eq!(brief(world.sweep().await), ["ModifyInstanceAttribute DisableApiTermination.Value=true"]);
}

#[tokio::test(start_paused = true)]
async fn an_undeclared_root_volume_is_no_drift() {
    let mut instance = Instance::new(ID);
    instance.delete_on_termination.extend([("/dev/sdf".into(), false), ("/dev/sdg".into(), false)]);
    let world =
        World::new().keeping(instance, "instance: {deleteOnTermination: {/dev/sdf: false, /dev/sdg: false}}");
    assert_eq!(status(&world, ID).await, Status::InSync);
}

#[tokio::test(start_paused = true)]
async fn the_organisation_s_tags_are_no_drift() {
    for settings in ["", r#"ownership: {tags: exact}, ignore: ['tags["org:*"]']"#] {
        let world = World::new().keeping(
            Instance::new(ID).tagged("Owner", "a").tagged("org:unit", "7"),
            &format!("{{instance: {{tags: {{Owner: a}}}}, {settings}}}"),
        );
        assert_eq!(status(&world, ID).await, Status::InSync);
    }
}

/// The function's writes in each of four hours, while `meanwhile` happens every two minutes.
async fn hourly_writes(world: &World, meanwhile: impl AsyncFn()) -> Vec<usize> {
    world.pump.set_schedule(undrift::sandbox::Schedule::Tick, true);
    let mut hours = Vec::new();
    for _ in 0..4 {
        for _ in 0..30 {
            meanwhile().await;
            world.pump.run_for(minutes(2)).await;
        }
        hours.push(world.take_writes().len());
    }
    hours
}

#[tokio::test(start_paused = true)]
async fn a_bot_that_keeps_overwriting_a_tag_is_answered_ever_more_slowly_and_named() {
    let world = World::new().keeping(Instance::new(ID), "instance: {tags: {env: prod}}");
    let hours = hourly_writes(&world, async || world.set_tag(ID, "env", "dev").await).await;
    assert!(hours[0] <= 9 && hours[1..].iter().sum::<usize>() <= 2 && hours[1] > 0, "{hours:?}");
    let findings = world.sandbox.take_notifications();
    assert!(
        findings
            .iter()
            .any(|finding| finding.message.contains(&format!("{OPERATOR} keeps changing it back")))
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_never_takes_is_reported_and_tried_ever_more_slowly() {
    let world = World::new().keeping(Instance::new(ID), "instance: {tags: {env: prod}}");
    world.sandbox.inject(Fault::new(Effect::NeverTake).on("CreateTags"));
    world.look_at(ID).await;
    let hours = hourly_writes(&world, async || {}).await;
    assert!(hours[0] <= 9 && hours[1..].iter().sum::<usize>() <= 2 && hours[1] > 0, "{hours:?}");
    assert_eq!(reasons(&world.plan(ID).await), [("tags.env", Reason::NotConverging)]);
}

fn lagging() -> World {
    let world = World::new();
    world.sandbox.set_conditions(|conditions| {
        (conditions.lag, conditions.always_stale) = (Duration::from_secs(10), true)
    });
    world
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_tags_do_not_show_yet_is_looked_at_again() {
    let world = lagging();
    world.sandbox.add_instance(Instance::new(ID));
    world.set_tag(ID, "undrift:disableApiTermination", "true").await;
    assert_eq!(actions(&world.settle().await), ["ModifyInstanceAttribute"]);
    assert_eq!(world.take_log()[0]["status"], "unmanaged");
}

#[tokio::test(start_paused = true)]
async fn a_read_that_is_older_than_its_event_proves_nothing() {
    let world = lagging().keeping(Instance::new(ID).tagged("env", "prod"), "instance: {tags: {env: prod}}");
    world.set_tag(ID, "env", "dev").await;
    assert_eq!(actions(&world.settle().await), ["CreateTags"]);
    assert_eq!(world.take_log()[0]["status"], "in-sync");
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_that_is_not_found_yet_is_looked_at_again_and_its_batch_goes_on() {
    let world = lagging();
    world.sandbox.add_instance(Instance::new(ID));
    world.declare("shared/all", "{match: {instances: ['*']}, instance: {tags: {env: prod}}}");
    world.ec2.run_instances().image_id("ami-0000000a").min_count(1).max_count(1).send().await.unwrap();
    world.set_tag(ID, "env", "dev").await;

    world.pump.run_for(Duration::from_secs(1)).await;
    assert_eq!(brief(world.take_writes()), ["CreateTags Tag.1.Key=env Tag.1.Value=prod"]);
    assert!(world.take_log().iter().any(|line| line["status"] == "gone"));
    assert_eq!(actions(&world.settle().await), ["CreateTags"]);
}

#[tokio::test(start_paused = true)]
async fn plan_shows_the_live_state_at_once_and_writes_nothing_anywhere() {
    let world = World::new().keeping(Instance::new(ID).tagged("env", "dev"), "instance: {tags: {env: prod}}");
    let report = world.plan(ID).await;
    let change = &report.resources[0].changes[0];
    assert_eq!(
        (&change.live, &change.desired, change.outcome),
        (&"dev".into(), &"prod".into(), Outcome::Planned)
    );
    assert_eq!(world.sandbox.take_writes(), []);
}

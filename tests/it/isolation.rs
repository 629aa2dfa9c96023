//! One bad item, reply, key or message affects nothing else.

use std::time::Duration;

use aws_sdk_eks::types::UpdateAccessConfigRequest;
use serde_json::{Value, json};
use undrift::model::{Reason, Status, Target};
use undrift::sandbox::{
    CLUSTER_UPDATE_TIME, Cluster, Effect, Entry, FUNCTION, Fault, Instance, Parameter, Queue, START,
    Schedule, instance_id, key_arn, role_arn,
};

use crate::shorthand::*;
use crate::world::World;

const TAGGED: &str = "instance: {tags: {env: prod}}";
const ALL_TAGGED: &str = "{match: {instances: ['*']}, instance: {tags: {env: prod}}}";

impl World {
    /// Puts an item in the table as another release might have written it.
    pub fn plant(&self, pk: &str, sk: &str, data: &Value) {
        self.sandbox.add_item(json!({
            "pk": {"S": pk}, "sk": {"S": sk}, "v": {"N": "1"}, "rev": {"S": "1"},
            "data": {"S": data.to_string()}, "expires": {"N": "4000000000"},
        }));
    }
}

pub fn pause_for(length: Duration) -> Value {
    json!({"until": START + length, "reason": "incident", "by": "someone else"})
}

fn drifted() -> World {
    World::new().keeping(Instance::new(ID), TAGGED)
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_is_switched_to_access_entries_is_corrected_when_the_update_ends() {
    let world = World::new().with_cluster([]).declaring("");
    world.sandbox.add_cluster(Cluster { authentication_mode: "CONFIG_MAP".into(), ..Cluster::new("prod") });
    let mode = UpdateAccessConfigRequest::builder().authentication_mode("API_AND_CONFIG_MAP".into()).build();
    world.eks.update_cluster_config().name("prod").access_config(mode).send().await.unwrap();
    world.pump.run_for(CLUSTER_UPDATE_TIME + minutes(2)).await;
    assert_eq!(actions(&world.take_writes()), ["CreateAccessEntry"]);
    assert_eq!(world.take_log().into_iter().find(|line| line["level"] == "ERROR"), None);
    world.settle().await;
    assert_eq!(world.sandbox.items("wait"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_update_that_outlasts_a_chain_of_messages_is_still_waited_for() {
    let world = World::new().with_cluster([]).declaring("");
    let legacy = Cluster { authentication_mode: "CONFIG_MAP".into(), ..Cluster::new("prod") };
    world.sandbox.add_cluster(Cluster { status: "UPDATING".into(), ..legacy });
    world.pump.set_schedule(Schedule::Tick, true);
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(40)).await;
    assert!(world.sandbox.take_counts()["eks:DescribeCluster"] <= 41);
    world.sandbox.add_cluster(Cluster::new("prod"));
    world.pump.run_for(minutes(6)).await;
    assert_eq!(actions(&world.take_writes()), ["CreateAccessEntry"]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_expires_on_time_though_the_sweep_that_saw_it_used_up_its_limit() {
    let world = World::with(&[("MaxChangesPerSweep", "1")])
        .keeping(Instance::new(ID), TAGGED)
        .with_cluster([Entry::new(DEV)])
        .declaring(&format!("expires: {}", START + minutes(20)));
    world.pump.set_schedule(Schedule::Tick, true);
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(20) - Duration::from_secs(1)).await;
    assert_eq!(actions(&world.take_writes()), ["CreateTags"]);
    world.pump.run_for(Duration::from_secs(5)).await;
    assert_eq!(actions(&world.take_writes()), ["DeleteAccessEntry"]);
}

#[tokio::test(start_paused = true)]
async fn sweeps_go_on_while_the_topic_refuses_their_digests_and_those_arrive_later() {
    for effect in [Effect::Deny, Effect::ServerError] {
        let world = drifted();
        world.sandbox.inject(Fault::new(effect).on("sns:Publish"));
        for _ in 0..3 {
            world.sandbox.edit_instance(ID, |instance| instance.tags.clear());
            assert_eq!(actions(&world.sweep().await), ["CreateTags"]);
            assert_eq!(world.operator().vitals().await.unwrap().sweeps.running, None);
        }
        world.sandbox.clear_faults();
        world.pump.set_schedule(Schedule::Tick, true);
        world.pump.run_for(minutes(90)).await;
        assert_eq!((world.sandbox.take_notifications().len(), world.sandbox.items("wait").len()), (3, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_of_an_unknown_kind_stalls_no_other() {
    let world = drifted();
    let wait = |job| json!({"due": START, "urgent": true, "job": job, "asks": [{"target": ID}]});
    world.plant("wait", "2026-01-05T09:00:00.000Z|a", &wait("later-kind"));
    world.plant("wait", "2026-01-05T09:00:00.000Z|b", &wait("check"));
    world.pump.fire(Schedule::Tick);
    assert_eq!(actions(&world.settle().await), ["CreateTags"]);
    assert_eq!(world.sandbox.items("wait").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn unreadable_places_in_line_do_not_keep_an_instance_from_its_turn() {
    let world = drifted();
    (0..30).for_each(|n| world.plant("line", &format!("i-0.{n}"), &json!({"target": "later/kind"})));
    world.plant("line", ID, &json!({"target": ID, "in_line": true}));
    world.pump.fire(Schedule::Tick);
    assert_eq!(actions(&world.settle().await), ["CreateTags"]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_cannot_be_read_holds_all_that_it_may_cover_and_no_more() {
    for (key, pause, holds) in [
        ("later/kind", pause_for(Duration::ZERO), false),
        ("later/kind", pause_for(minutes(60)), true),
        ("later/kind", json!("for ever"), true),
        (ID, json!({"until": "next week"}), true),
        ("sweep", json!({"until": START + minutes(60)}), true),
        ("i-0abc", json!({"until": "next week"}), false),
    ] {
        let world = drifted();
        world.plant("pauses", "-", &json!({key: pause}));
        let expected = if holds { vec![("tags.env", Reason::Paused)] } else { vec![] };
        assert_eq!(reasons(&world.look_at(ID).await), expected, "{key} {pause}");
        assert_eq!(world.take_writes().is_empty(), holds);

        // Another pause leaves it as it is.
        let operator = world.operator();
        operator.pause(&"i-0def".parse().unwrap(), START + minutes(5), "other").await.unwrap();
        assert_eq!(reasons(&world.plan(ID).await), expected, "{key} {pause}");
        operator.resume(&Target::Sweep).await.unwrap();
        world.settle().await;
        assert_eq!(world.sandbox.instance(ID).tags["env"], "prod");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_from_the_table_hides_no_pause() {
    for body in ["", "{}"] {
        let world = drifted();
        world.operator().pause(&Target::Sweep, START + minutes(60), "incident").await.unwrap();
        world.sandbox.inject(Fault::new(Effect::Reply(body.into())).on("dynamodb:*"));
        assert_eq!(reasons(&world.look_at(ID).await), [("tags.env", Reason::LedgerUnavailable)]);
        assert_eq!(world.take_writes(), NONE);
        assert!(world.operator().history(START, |_| true).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_is_never_taken_for_an_empty_list() {
    for action in [
        "GetParameters",
        "GetParametersByPath",
        "ListClusters",
        "ListAccessEntries",
        "DescribeAccessEntry",
        "ListAssociatedAccessPolicies",
    ] {
        let world = drifted().with_cluster([Entry::new(DEV).with_policy(VIEW, &[])]).declaring("");
        world.sandbox.inject(Fault::new(Effect::Reply("{}".into())).on(action));
        let report = world.plan("sweep").await;
        let errors = Vec::from_iter(report.resources.iter().filter_map(|resource| resource.error.as_ref()));
        assert!(
            errors.iter().any(|it| it.contains(&format!("{action} failed: the answer has no"))),
            "{report:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_from_the_queue_loses_no_second_look() {
    let world = drifted();
    world.sandbox.inject(Fault::new(Effect::Reply("{}".into())).on("SendMessageBatch").times(1));
    world.sandbox.send(Queue::Event, &state_change(ID).to_string());
    world.pump.run_for(Duration::from_secs(20)).await;
    world.sandbox.edit_instance(ID, |instance| instance.tags.clear());
    world.settle().await;
    assert_eq!(world.sandbox.instance(ID).tags["env"], "prod");
}

#[tokio::test(start_paused = true)]
async fn a_document_that_cannot_be_decrypted_is_broken_and_named_with_its_key() {
    let (key, other) = (key_arn("theirs"), instance_id(2));
    for (place, other_is_corrected) in [(format!("instances/{ID}"), true), ("shared/secret".into(), false)] {
        let world = World::new();
        [ID, &other].into_iter().for_each(|id| world.sandbox.add_instance(Instance::new(id)));
        let name = format!("/undrift/{place}");
        world.sandbox.add_parameter(Parameter::new(&name, TAGGED).secure(&key));
        world
            .sandbox
            .add_parameter(Parameter::new("/undrift/shared/all", ALL_TAGGED).secure(&key_arn("ours")));
        world.sandbox.set_conditions(|it| _ = it.denied_keys.insert((key.clone(), FUNCTION.into())));

        let writes = world.sweep().await;
        assert_eq!(writes.len(), usize::from(other_is_corrected), "{writes:?}");
        assert!(writes.iter().all(|write| write.contains(&other)));
        let findings = world.sandbox.take_notifications();
        assert_eq!(
            findings.iter().filter(|it| it.message.contains(&name) && it.message.contains(&key)).count(),
            1
        );
        assert_eq!(world.look_at(ID).await.resources[0].status, Status::Invalid);
        world.sweep().await;
        assert_eq!(world.sandbox.take_notifications().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn messages_stay_small_however_many_instances_wait_for_the_table() {
    let world = World::new();
    (1..=2000).for_each(|n| world.sandbox.add_instance(Instance::new(&instance_id(n))));
    world.sandbox.inject(Fault::new(Effect::ServerError).on("BatchGetItem"));
    world.edit("shared/all", ALL_TAGGED).await;
    world.pump.run_for(Duration::from_secs(50)).await;
    let calls = world.sandbox.take_calls().into_iter().filter(|call| call.action == "SendMessageBatch");
    let entries = calls.flat_map(|call| call.params["Entries"].as_array().unwrap().clone());
    let bodies = Vec::from_iter(entries.map(|entry| entry["MessageBody"].as_str().unwrap().to_owned()));
    assert!(bodies.concat().matches(r#""target":"i-"#).count() >= 2000);
    assert!(bodies.iter().all(|body| body.len() < 110_000));
}

#[tokio::test(start_paused = true)]
async fn markup_in_a_roles_path_stays_text_in_the_attributes_and_out_of_the_subject() {
    let role = role_arn("<!channel>/dev");
    let world = World::new().with_cluster([Entry::new(&role)]);
    world.declare("clusters/prod/lock", "undeclared: report");
    let event = json!({
        "eventSource": "eks.amazonaws.com", "eventName": "CreateAccessEntry", "userIdentity": {"arn": role},
        "requestParameters": {"name": "prod", "principalArn": role},
    });
    world.pump.invoke(event).await;
    let finding = world.sandbox.take_notifications().remove(0);
    let all = format!("{finding:?}");
    assert!(!all.contains('<') && all.matches("!channel>").count() == 4, "{all}");
    assert!(finding.attributes["target"].contains(r"\u{3c}!channel>"));
    assert_eq!(finding.subject.unwrap(), "high: dev in prod, drifted (undrift)");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_of_sweeps_stops_no_sweep() {
    let running = json!({"running": ["sweep-1", START - minutes(60)], "finished": null, "again": false});
    for sweeps in [json!("later"), running] {
        let world = drifted();
        world.plant("sweeps", "-", &sweeps);
        world.plant("sweep-1", "campaign", &json!("later"));
        assert_eq!(actions(&world.sweep().await), ["CreateTags"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_the_function_cannot_decrypt_is_announced_at_once() {
    let (world, key) = (World::new(), key_arn("theirs"));
    world.sandbox.set_conditions(|it| _ = it.denied_keys.insert((key.clone(), FUNCTION.into())));
    let request = world.ssm.put_parameter().name("/undrift/shared/secret").value(ALL_TAGGED);
    request.r#type("SecureString".into()).key_id(&key).send().await.unwrap();
    world.settle().await;
    let findings = world.sandbox.take_notifications();
    assert!(findings.len() == 1 && findings[0].message.contains(&key), "{findings:?}");
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_is_taken_for_no_finished_stack_and_no_published_finding() {
    let empty =
        |action: &str| Effect::Reply(format!("<{action}Response><{action}Result/></{action}Response>"));
    let world = drifted();
    for action in ["DescribeStackResource", "Publish"] {
        world.sandbox.inject(Fault::new(empty(action)).on(action));
    }
    let failure = world.operator().aws().is_in_progress("stack", "Web").await.unwrap_err();
    assert_eq!(failure.detail, "the answer has no ResourceStatus");

    world.sweep().await;
    world.sandbox.clear_faults();
    world.pump.set_schedule(Schedule::Tick, true);
    world.pump.run_for(minutes(20)).await;
    assert_eq!(world.sandbox.take_notifications().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_of_a_resource_is_replaced_and_holds_nothing() {
    let world = drifted();
    world.plant(ID, "record", &json!("later"));
    assert_eq!(world.look_at(ID).await.resources[0].status, Status::Corrected);
    assert!(format!("{:?}", world.sandbox.items(ID)).contains("tags.env"));
}

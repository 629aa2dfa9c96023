//! Large fleets: what a sweep and a storm cost in calls, and whom they keep waiting.

#[path = "../../bench/scale/fleet.rs"]
pub mod fleet;
#[path = "../../bench/scale/share.rs"]
mod share;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use undrift::engine::Options;
use undrift::model::Target;
use undrift::sandbox::{Call, Effect, Fault, Queue, START, Schedule, Stack};

use crate::world::World;

const MINUTE: Duration = Duration::from_secs(60);

pub fn account(stack: Stack, instances: usize) -> World {
    let world = World::deploy(1, stack);
    fleet::make_realistic(&world.sandbox);
    fleet::add_instances(&world.sandbox, instances);
    world
}

/// Each instance takes a call of its own to check.
pub fn protected(stack: Stack, instances: usize) -> World {
    let world = account(stack, instances);
    fleet::declare_protection(&world.sandbox);
    world
}

pub fn without(variables: &[&str]) -> Stack {
    let mut stack = Stack::default();
    stack.environment.retain(|name, _| !variables.contains(&name.as_str()));
    stack
}

/// Runs until all is done, and gives the function's calls.
pub async fn finish(world: &World) -> Vec<Call> {
    assert!(world.pump.run_until_quiet(240 * MINUTE).await, "it never went quiet");
    assert_eq!(world.sandbox.messages(Queue::DeadLetter).len(), 0);
    world.sandbox.take_calls().into_iter().filter(Call::by_function).collect()
}

async fn sweep(world: &World) -> Vec<Call> {
    world.pump.fire(Schedule::Sweep);
    finish(world).await
}

/// The calls whose IAM action begins so.
pub fn count(calls: &[Call], action: &str) -> usize {
    calls.iter().filter(|call| call.iam_action().starts_with(action)).count()
}

fn writes(calls: &[Call]) -> usize {
    calls.iter().filter(|call| call.is_resource_write()).count()
}

/// How many resources each complete sweep checked.
pub fn swept(world: &World) -> Vec<Value> {
    let ends = world.take_log().into_iter().filter(|line| line["message"] == "the sweep is complete");
    ends.map(|line| line["checked"].clone()).collect()
}

/// Gives how much of its share the busiest API used.
#[track_caller]
pub fn assert_within_share(calls: &[Call], share: f64) -> f64 {
    let mut draws = share::Draws::default();
    calls.iter().for_each(|call| draws.note(call));
    let worst = draws.worst(share).remove(0);
    assert!(worst.fullness() <= 1.0, "{worst}");
    worst.fullness()
}

#[tokio::test(start_paused = true)]
async fn three_thousand_instances_in_sync_take_a_few_paged_reads_and_no_write() {
    let world = account(Stack::default(), 3000);
    let calls = sweep(&world).await;
    assert_eq!([count(&calls, "ec2:DescribeInstances"), count(&calls, "ec2:")], [15, 15]);
    assert_eq!(count(&calls, "ssm:"), 3, "the shared documents, the instances' own, and Terraform's");
    assert_eq!(calls.len(), 77);
    assert_eq!(swept(&world), [3000]);
}

/// An account whose instances have all gone back to IMDSv1, with no event.
fn weakened(stack: Stack, instances: usize) -> World {
    let world = account(stack, instances);
    for n in 0..instances {
        world.sandbox.edit_instance(&fleet::id(n), |it| it.metadata.http_tokens = "optional".into());
    }
    world
}

/// The single writes to table items whose partition key begins so.
fn puts(calls: &[Call], pk: &str) -> usize {
    calls
        .iter()
        .filter_map(|call| call.params["Item"]["pk"]["S"].as_str())
        .filter(|it| it.starts_with(pk))
        .count()
}

#[tokio::test(start_paused = true)]
async fn a_correction_in_a_sweep_costs_one_write_to_the_table_and_a_part_of_a_few_more() {
    let world = weakened(Stack::default(), 60);
    let calls = sweep(&world).await;
    assert_eq!((writes(&calls), puts(&calls, "i-")), (60, 60));
    // The history takes three batches. The outbox takes one before each round, and three to clear it.
    assert_eq!((count(&calls, "dynamodb:BatchWriteItem"), puts(&calls, "history")), (3 + 6 + 3, 0));
    assert_within_share(&calls, 0.25);
    // That counts the reservations for reading again, too.
    assert!(puts(&calls, "budget") <= 40, "{} reservations", puts(&calls, "budget"));
}

#[tokio::test(start_paused = true)]
async fn history_is_whole_though_the_table_takes_only_part_of_each_batch() {
    let world = weakened(Stack::default(), 100);
    // Only after the listing, which would be cut into pages too.
    world.sandbox.observe(|sandbox, call| {
        if call.is_resource_write() {
            sandbox.set_conditions(|conditions| conditions.short_pages = true);
        }
    });
    assert!(count(&sweep(&world).await, "dynamodb:BatchWriteItem") > 4);
    assert_eq!(world.operator().history(START, |_| true).await.unwrap().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn an_operator_writes_history_with_no_right_to_batches() {
    for is_event in [false, true] {
        let world = weakened(Stack::default(), 3);
        if is_event {
            let schedule = serde_json::from_str(include_str!("../../events/direct/schedule.json")).unwrap();
            world.operator().handle(schedule, START + 2 * MINUTE).await.unwrap();
        } else {
            world.check("sweep", &Options::default()).await;
        }
        let calls = world.sandbox.take_calls();
        assert_eq!((count(&calls, "dynamodb:BatchWriteItem"), puts(&calls, "history")), (0, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_slow_writes_at_the_end_of_their_round() {
    let world = weakened(Stack::with(&[("ApiShare", "5")]), 40);
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(Duration::from_secs(3)).await;
    world.operator().pause(&Target::Sweep, START + 60 * MINUTE, "a bad edit").await.unwrap();
    world.pump.run_for(10 * MINUTE).await;
    assert_eq!(world.take_writes().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_broken_document_is_looked_up_once_however_many_pages_it_blocks() {
    let world = account(Stack::default(), 600);
    world.declare("shared/broken", "instance: [");
    let calls = sweep(&world).await;
    let is_lookup =
        |call: &&Call| call.action == "BatchGetItem" && call.to_string().contains("shared/broken");
    assert_eq!(calls.iter().filter(is_lookup).count(), 1);
    assert_eq!((writes(&calls), world.sandbox.take_notifications().len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_attribute_is_read_only_where_it_is_declared() {
    let world = account(Stack::default(), 200);
    world.declare("shared/few", "{match: {tags: {Name: 'worker-1?'}}, instance: {disableApiStop: false}}");
    let calls = sweep(&world).await;
    let reads = calls.iter().filter(|call| call.action == "DescribeInstanceAttribute").map(Call::to_string);
    let wanted =
        |n| format!("DescribeInstanceAttribute Attribute=disableApiStop InstanceId={}", fleet::id(n));
    assert_eq!(Vec::from_iter(reads), Vec::from_iter((10..20).map(wanted)));
}

#[tokio::test(start_paused = true)]
async fn documents_are_read_by_the_page_and_not_for_each_resource() {
    let world = account(Stack::default(), 600);
    fleet::add_clusters(&world.sandbox, 1, 120);
    for n in 0..600 {
        let owner = if n % 200 == 199 { "data" } else { "platform" };
        world.declare(
            &format!("instances/{}", fleet::id(n)),
            &format!("instance: {{tags: {{Owner: {owner}}}}}"),
        );
    }
    let calls = sweep(&world).await;
    // Parameter Store gives ten at a time, so the instances' own take 60 calls at the least. Each of the
    // twelve shards of ten entries reads its cluster's documents again.
    let of_terraform = calls.iter().filter(|call| call.to_string().contains("/undrift/terraform/")).count();
    assert!(count(&calls, "ssm:") - of_terraform <= 145, "{} reads", count(&calls, "ssm:"));
    assert!(of_terraform <= 26, "{of_terraform} listings of Terraform's empty folders");
    assert_eq!(writes(&calls), 3);
    assert_eq!(swept(&world), [720]);
}

#[tokio::test(start_paused = true)]
async fn short_and_empty_pages_hide_no_resource_and_no_document() {
    for seed in 1..=4 {
        let world = World::deploy(seed, Stack::default());
        fleet::add_instances(&world.sandbox, 90);
        fleet::add_clusters(&world.sandbox, 2, 25);
        for n in (0..90).step_by(3) {
            world.declare(&format!("instances/{}", fleet::id(n)), "instance: {tags: {Owner: data}}");
        }
        world.sandbox.remove_entry("c1", &fleet::principal(24));
        world.sandbox.set_conditions(|conditions| conditions.short_pages = true);

        let calls = sweep(&world).await;
        let tagged = calls.iter().filter_map(|call| call.params["ResourceId"].as_array());
        assert_eq!(tagged.flatten().count(), 30, "seed {seed}");
        let other_writes = writes(&calls) - count(&calls, "ec2:CreateTags");
        assert_eq!((other_writes, world.sandbox.entries("c1").len()), (2, 25), "seed {seed}");
        assert_eq!(swept(&world), [140], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_outlasts_its_invocations_within_its_share_and_ends_after_its_last_read() {
    // A small share, so that the shards do not fit their invocations either.
    let world = protected(Stack::with(&[("ApiShare", "5")]), 300);
    fleet::add_clusters(&world.sandbox, 1, 130);
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(2 * world.stack.timeout).await;
    assert_eq!(swept(&world).len(), 0);

    let calls = finish(&world).await;
    assert!(assert_within_share(&calls, 0.05) > 0.85, "the share is there to be used");
    assert!(world.pump.take_invocations().iter().all(|invocation| invocation.answer().is_some()));
    let (ended, checked) = world.operator().vitals().await.unwrap().sweeps.finished.unwrap();
    assert_eq!(checked, 430);
    assert!(calls.iter().all(|call| call.time < ended || call.service == "dynamodb"));
    let reads = count(&calls, "ec2:DescribeInstanceAttribute");
    assert!((300..330).contains(&reads), "{reads} reads");
}

#[tokio::test(start_paused = true)]
async fn shards_whose_instances_have_all_drifted_get_through_the_smallest_share() {
    let world = account(Stack::with(&[("ApiShare", "5")]), 75);
    let fields = "disableApiTermination: true, disableApiStop: true, instanceInitiatedShutdownBehavior: stop";
    world.declare("shared/all", &format!("{{match: {{instances: ['*']}}, instance: {{{fields}}}}}"));
    world.pump.set_schedule(Schedule::Tick, true);
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(20 * MINUTE).await;
    assert_eq!(swept(&world), [75]);
    assert!(world.sandbox.instances().iter().all(|instance| instance.disable_api_stop));
    assert_within_share(&world.sandbox.take_calls(), 0.05);
}

#[tokio::test(start_paused = true)]
async fn shards_of_entries_get_through_the_smallest_share() {
    let world = account(Stack::with(&[("ApiShare", "5")]), 0);
    fleet::add_clusters(&world.sandbox, 5, 60);
    let removed = (0..5).flat_map(|cluster| (0..8).map(move |entry| (format!("c{cluster}"), entry)));
    removed.for_each(|(cluster, entry)| world.sandbox.remove_entry(&cluster, &fleet::principal(entry)));
    world.pump.set_schedule(Schedule::Tick, true);
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(20 * MINUTE).await;
    assert_eq!(swept(&world), [300]);
    let calls = world.sandbox.take_calls();
    assert_eq!(count(&calls, "eks:AssociateAccessPolicy"), 40);
    assert_within_share(&calls, 0.05);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_lists_iam_once_and_again_only_for_a_principal_that_may_be_new() {
    let world = account(Stack::default(), 0);
    fleet::add_clusters(&world.sandbox, 1, 100);
    assert_eq!(count(&sweep(&world).await, "iam:ListRoles"), 1);

    // The next sweep has a list of its own. This role is made after that list, and before its entry is checked.
    let last = (0..100).map(fleet::principal).max().unwrap();
    world.sandbox.remove_principal(&last);
    world.pump.run_for(60 * MINUTE).await;
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(Duration::from_secs(5)).await;
    world.sandbox.add_principal(&last);
    assert_eq!(count(&finish(&world).await, "iam:ListRoles"), 2);
    assert_eq!((swept(&world), world.sandbox.take_notifications().len()), (vec![json!(100); 2], 0));
}

#[tokio::test(start_paused = true)]
async fn shards_at_the_end_of_a_chain_go_on_through_the_ledger() {
    let world = protected(Stack::default(), 130);
    let last = json!({"undrift": 1, "hop": 12, "job": "check", "asks": [{"target": "sweep"}]});
    world.sandbox.send(Queue::Sweep, &last.to_string());
    assert_eq!(puts(&finish(&world).await, "wait"), 5);
    world.pump.fire(Schedule::Tick);
    assert_eq!(count(&finish(&world).await, "ec2:DescribeInstanceAttribute"), 108);
    assert_eq!(swept(&world), [130]);
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_outlasts_an_invocation_goes_on_where_it_was() {
    let world = account(Stack::default(), 0);
    fleet::add_clusters(&world.sandbox, 40, 1);
    world.sandbox.inject(Fault::new(Effect::Delay(Duration::from_secs(4))).on("ListAccessEntries"));
    let calls = sweep(&world).await;
    let listed = count(&calls, "eks:ListAccessEntries");
    assert!(count(&calls, "eks:ListClusters") > 1 && listed <= 41, "{listed} listings");
    assert_eq!(swept(&world), [40]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_sweep_slows_down_and_still_checks_everything() {
    let world = protected(Stack::default(), 240);
    world.sandbox.inject(Fault::new(Effect::Throttle).on("DescribeInstanceAttribute").probability(0.5));
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(3 * MINUTE).await;
    let tried = count(&world.sandbox.take_calls(), "ec2:DescribeInstanceAttribute");
    assert!(tried < 300, "{tried} calls, where the share allows 900");

    world.sandbox.clear_faults();
    assert_eq!(writes(&finish(&world).await), 0);
    assert_eq!(swept(&world), [240]);
    assert_eq!(world.sandbox.take_notifications(), []);
}

#[tokio::test(start_paused = true)]
async fn events_in_mid_sweep_are_corrected_within_five_seconds_and_the_share() {
    let world = protected(Stack::default(), 480);
    fleet::add_clusters(&world.sandbox, 2, 200);
    world.pump.fire(Schedule::Sweep);
    let tamper = async {
        for n in 0..6 {
            sleep(Duration::from_secs(6)).await;
            fleet::unprotect(&world.ec2, 470 + n).await;
            fleet::grant(&world.eks, 1, 190 + n).await;
            sleep(Duration::from_secs(5)).await;
            assert!(world.sandbox.instance(&fleet::id(470 + n)).disable_api_termination);
            assert_eq!(world.sandbox.entry("c1", &fleet::principal(190 + n)).unwrap().policies.len(), 1);
        }
    };
    tokio::select! { biased; () = tamper => {}, _ = world.pump.run_forever() => {} }
    assert_eq!(swept(&world).len(), 0, "the sweep should still be running");

    let calls = finish(&world).await;
    assert_eq!(writes(&calls), 12);
    assert_within_share(&calls, 0.25);
    assert_eq!(swept(&world), [880]);
}

#[tokio::test(start_paused = true)]
async fn sweeps_do_not_pile_up() {
    let world = protected(Stack::default(), 300);
    for _ in 0..4 {
        world.pump.fire(Schedule::Sweep);
        world.pump.fire(Schedule::Sweep);
        world.pump.run_for(Duration::from_secs(8)).await;
    }
    assert_eq!(count(&finish(&world).await, "ec2:DescribeInstanceAttribute"), 300);
    assert_eq!(swept(&world), [300]);
    sweep(&world).await;
    assert_eq!(swept(&world), [300], "the next one is not held up");
}

#[tokio::test(start_paused = true)]
async fn one_create_tags_on_a_thousand_instances_is_read_in_batches_within_the_share() {
    let world = account(Stack::default(), 1000);
    fleet::tag(&world.ec2, 0..1000, "Note", "undeclared").await;
    let calls = finish(&world).await;
    // The call's own event, and one for each instance in batches of ten. Each is looked at twice.
    assert!(count(&calls, "ec2:") <= 210, "{} reads", count(&calls, "ec2:"));
    assert_eq!(writes(&calls), 0);
    assert_within_share(&calls, 0.25);
}

#[tokio::test(start_paused = true)]
async fn a_storm_of_corrections_keeps_to_the_share() {
    let world = account(Stack::default(), 250);
    // Each has a value of its own, and so takes a call of its own.
    for id in (0..250).map(fleet::id) {
        world.declare(&format!("instances/{id}"), &format!("instance: {{tags: {{Owner: {id}}}}}"));
    }
    fleet::tag(&world.ec2, 0..250, "Owner", "web").await;
    assert!(assert_within_share(&finish(&world).await, 0.25) > 0.6);
    assert!(world.sandbox.instances().iter().all(|instance| instance.tags["Owner"] == instance.id));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_events_for_one_instance_are_merged() {
    let world = protected(Stack::default(), 1);
    fleet::unprotect(&world.ec2, 0).await;
    let event = world.sandbox.take_events().remove(0).to_string();
    (0..1000).for_each(|_| world.sandbox.send(Queue::Event, &event));
    sleep(Duration::from_millis(1)).await;

    let calls = finish(&world).await;
    // A look and a second look for each of the five invocations that run at once.
    assert!(count(&calls, "ec2:DescribeInstances") <= 10, "{} reads", count(&calls, "ec2:DescribeInstances"));
    assert!((1..=5).contains(&writes(&calls)));
    assert_within_share(&calls, 0.25);
}

#[tokio::test(start_paused = true)]
async fn with_a_queue_and_no_table_a_sweep_reaches_every_instance_within_its_share_and_its_limit() {
    let mut stack = without(&["UNDRIFT_TABLE"]);
    stack.environment.insert("UNDRIFT_MAX_CHANGES".into(), "2".into());
    let world = protected(stack, 700);
    for n in [0, 350, 699] {
        world.sandbox.edit_instance(&fleet::id(n), |instance| instance.disable_api_termination = false);
    }
    let calls = sweep(&world).await;
    let read = calls.iter().filter_map(|call| call.params["InstanceId"].as_str());
    assert_eq!(std::collections::BTreeSet::from_iter(read).len(), 700);
    assert_eq!((writes(&calls), count(&calls, "dynamodb:")), (2, 0));
    assert_within_share(&calls, 0.25);
}

#[tokio::test(start_paused = true)]
async fn with_neither_a_sweep_does_what_fits_one_invocation_and_reports_the_rest_as_failed() {
    let world = protected(
        without(&[
            "UNDRIFT_TABLE",
            "UNDRIFT_QUEUE_URL",
            "UNDRIFT_SWEEP_QUEUE_URL",
            "UNDRIFT_ACCESS_QUEUE_URL",
        ]),
        600,
    );
    world.sandbox.edit_instance(&fleet::id(7), |instance| instance.disable_api_termination = false);
    let schedule = serde_json::from_str(include_str!("../../events/direct/schedule.json")).unwrap();
    let invocation = world.pump.invoke(schedule).await;

    let resources = invocation.answer().unwrap()["resources"].as_array().unwrap();
    let with = |status: &str| resources.iter().filter(|resource| resource["status"] == status).count();
    let calls = finish(&world).await;
    assert_eq!((with("corrected"), writes(&calls)), (1, 1));
    assert!((450..600).contains(&with("in-sync")), "{} in sync", with("in-sync"));
    assert!(with("in-sync") < count(&calls, "ec2:DescribeInstanceAttribute"));
    assert!(with("failed") > 0 && with("drifted") == 0, "{:#?}", resources.last());
    assert_eq!(count(&calls, "dynamodb:") + count(&calls, "sqs:"), 0);
    assert_eq!(swept(&world).len(), 0, "it is not complete");
}

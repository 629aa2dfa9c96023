//! No surprise outage.

use std::time::Duration;

use serde_json::json;
use undrift::model::{Reason, Status, Target};
use undrift::sandbox::{
    Check, Effect, FUNCTION, Fault, Health, Instance, NoCapacity, START, Schedule, Stack, StackResource,
    StartFailure, State, instance_id, key_arn,
};

use crate::shorthand::*;
use crate::world::World;

const RESIZE: &str = "{restart: always, instance: {instanceType: m6i.large}}";
const CYCLE: [&str; 3] = ["StopInstances", "ModifyInstanceAttribute", "StartInstances"];

fn ticking(world: World) -> World {
    world.pump.set_schedule(Schedule::Tick, true);
    world
}

fn running_as(world: &World, id: &str) -> String {
    let instance = world.sandbox.instance(id);
    assert_eq!(instance.state, State::Running);
    instance.instance_type
}

#[tokio::test(start_paused = true)]
async fn all_pending_fields_are_changed_in_one_stop_and_no_invocation_waits_for_it() {
    let world = World::new().keeping(
        Instance::new(ID).with_public_ip(true),
        "{restart: always, instance: {instanceType: m6i.large, userData: boot}}",
    );
    assert_eq!(
        reasons(&world.look_at(ID).await),
        [("instanceType", Reason::Restarting), ("userData", Reason::Restarting)]
    );
    assert_eq!(
        actions(&world.settle().await),
        ["StopInstances", "ModifyInstanceAttribute", "ModifyInstanceAttribute", "StartInstances"]
    );
    assert_eq!(running_as(&world, ID), "m6i.large");
    assert!(
        world
            .pump
            .take_invocations()
            .iter()
            .all(|invocation| invocation.end < invocation.start + Duration::from_secs(2))
    );
    assert!(
        world.sandbox.take_notifications().last().unwrap().subject.as_ref().unwrap().contains("corrected")
    );
    world.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_was_found_stopped_is_left_stopped() {
    let world = World::new().keeping(Instance::new(ID).stopped(), RESIZE);
    assert_eq!(actions(&world.sweep().await), ["ModifyInstanceAttribute"]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_would_do_harm_is_refused_before_any_stop() {
    let plain = || Instance::new(ID);
    let cases = [
        (plain(), "m7g.large", "x86_64"),
        (plain(), "m99.huge", "no such instance type"),
        (Instance { ena_support: false, instance_type: "t2.micro".into(), ..plain() }, "m6i.large", "ENA"),
        (Instance { spot: true, ..plain() }, "m6i.large", "Spot"),
        (plain().tagged("aws:autoscaling:groupName", "web"), "m6i.large", "Auto Scaling"),
        (Instance { instance_type: "m5d.large".into(), ..plain() }, "m6i.large", "instance store volumes"),
        (Instance { instance_store_root: true, ..plain() }, "m6i.large", "root volume"),
        (Instance { hibernation: true, ..plain() }, "m6i.large", "hibernate"),
        (Instance { disable_api_stop: true, ..plain() }, "m6i.large", "stop protection"),
        (plain().with_public_ip(false), "m6i.large", "Elastic IP"),
        (Instance { managed_by: Some("eks.amazonaws.com".into()), ..plain() }, "m6i.large", "AWS service"),
    ];
    for (instance, wanted, cause) in cases {
        let world = World::new().keeping(instance, &RESIZE.replace("m6i.large", wanted));
        let report = world.look_at(ID).await;
        assert_eq!(reasons(&report), [("instanceType", Reason::Unsupported)], "{cause}");
        assert!(message(&report).contains(cause), "{cause}: {}", message(&report));
        assert_eq!(world.settle().await, NONE);
    }
}

/// Asserts that the first write comes `wait` after the start, within a minute, and is a whole restart.
async fn assert_restarts_after(world: World, wait: Duration, reason: Reason) {
    let world = ticking(world);
    assert_eq!(reasons(&world.look_at(ID).await), [("instanceType", reason)]);
    world.pump.run_for(wait - Duration::from_secs(2)).await;
    assert_eq!(world.take_writes(), NONE, "{wait:?}");
    world.pump.run_for(Duration::from_secs(10)).await;
    assert_eq!(actions(&world.take_writes()), CYCLE[..1], "{wait:?}");
    assert_eq!(actions(&world.settle().await), CYCLE[1..]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_waits_for_its_window_in_its_time_zone() {
    // The clock starts on Monday at 09:00 UTC, and Berlin is an hour ahead.
    let window = r#"{days: [tue], from: "02:00", to: "04:00", timeZone: Europe/Berlin}"#;
    let world = World::new().keeping(Instance::new(ID), &RESIZE.replace("always", window));
    assert_restarts_after(world, minutes(16 * 60), Reason::NeedsStop).await;
}

fn launched_now(bootstrap: &str) -> World {
    World::new().keeping(
        Instance { launch_time: START, ..Instance::new(ID) },
        &RESIZE.replace("always", &format!("always, bootstrap: {{{bootstrap}}}")),
    )
}

#[tokio::test(start_paused = true)]
async fn no_restart_comes_before_the_bootstrap_window_ends() {
    let windows = [
        ("", 5),
        ("init: {}", 5),
        ("init: {timeout: 10m}", 10),
        ("signalTimeout: PT10M", 10),
        ("init: {}, signalTimeout: 10m", 15),
        ("init: {timeout: 30m}, signalTimeout: 10m", 40),
        ("init: {timeout: 30m}, signalTimeout: 10m, sumTimeouts: false", 10),
    ];
    for (bootstrap, length) in windows {
        assert_restarts_after(launched_now(bootstrap), minutes(length), Reason::Bootstrapping).await;
    }
}

#[tokio::test(start_paused = true)]
async fn where_two_timeouts_meet_neither_is_dropped_in_silence() {
    let unused =
        launched_now("init: {timeout: 30m}, signalTimeout: 10m, sumTimeouts: false").look_at(ID).await;
    assert!(unused.resources[0].warnings[0].contains("init.timeout"));
    let too_long = launched_now("init: {timeout: 1h}, signalTimeout: 12h").look_at(ID).await;
    let error = too_long.resources[0].error.as_ref().unwrap();
    assert!(["(1h)", "(12h)", "more than 12h"].iter().all(|word| error.contains(word)), "{error}");
}

#[tokio::test(start_paused = true)]
async fn live_fields_are_corrected_during_the_bootstrap_window() {
    let world = World::new().keeping(
        Instance { launch_time: START, ..Instance::new(ID) },
        &RESIZE.replace("large", "large, monitoring: true"),
    );
    world.look_at(ID).await;
    assert_eq!(actions(&world.take_writes()), ["MonitorInstances"]);
}

#[tokio::test(start_paused = true)]
async fn no_restart_comes_while_cloudformation_waits_on_the_instance() {
    let resource = |status| StackResource::instance("app", "Server", ID, status);
    let instance = Instance::new(ID)
        .tagged("aws:cloudformation:stack-id", &resource("").stack_id())
        .tagged("aws:cloudformation:logical-id", "Server");
    let world = ticking(World::new().keeping(instance, RESIZE));
    world.sandbox.add_stack_resource(resource("CREATE_IN_PROGRESS"));
    assert_eq!(reasons(&world.look_at(ID).await), [("instanceType", Reason::Bootstrapping)]);
    world.pump.run_for(minutes(30)).await;
    assert_eq!(world.take_writes(), NONE);

    world.sandbox.add_stack_resource(resource("CREATE_COMPLETE"));
    world.pump.run_for(minutes(10)).await;
    assert_eq!(actions(&world.settle().await), CYCLE);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_has_outlived_its_stack_is_restarted() {
    let instance = Instance::new(ID)
        .tagged("aws:cloudformation:stack-id", &StackResource::instance("app", "Server", ID, "").stack_id())
        .tagged("aws:cloudformation:logical-id", "Server");
    let world = World::new().keeping(instance, RESIZE);
    assert_eq!(actions(&world.sweep().await), CYCLE);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_will_not_start_is_put_back_and_halts_restarts_until_resume() {
    for shortage in [NoCapacity::Refuse, NoCapacity::FallBack] {
        let other = instance_id(2);
        let world =
            ticking(World::new().keeping(Instance::new(ID), RESIZE).keeping(Instance::new(&other), RESIZE));
        world
            .sandbox
            .set_conditions(|conditions| conditions.no_capacity = [("m6i.large".into(), shortage)].into());
        world.look_at(ID).await;
        assert_eq!(actions(&world.settle().await), [&CYCLE[..], &CYCLE[1..]].concat());
        assert_eq!(running_as(&world, ID), "t3.micro");
        assert_eq!(reasons(&world.look_at(&other).await), [("instanceType", Reason::RestartsHalted)]);
        world.assert_at_rest().await;

        world.sandbox.set_conditions(|conditions| conditions.no_capacity.clear());
        assert!(world.operator().resume(&Target::Sweep).await.unwrap().was_halted);
        world.pump.run_for(minutes(30)).await;
        assert_eq!([ID, &other].map(|id| running_as(&world, id)), ["m6i.large"; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_gets_one_restart_even_if_it_never_takes() {
    let world = ticking(World::new().keeping(Instance::new(ID), RESIZE));
    world.sandbox.inject(Fault::new(Effect::NeverTake).on("ModifyInstanceAttribute"));
    assert_eq!(actions(&world.sweep().await), CYCLE);
    world.pump.run_for(minutes(48 * 60)).await;
    world.assert_at_rest().await;
    assert_eq!(reasons(&world.plan(ID).await), [("instanceType", Reason::RestartTried)]);
}

#[tokio::test(start_paused = true)]
async fn the_debt_of_a_start_outranks_a_pause_and_any_document() {
    for change in
        ["pause", "broken: [", "{mode: report, instance: {instanceType: m6i.large}}", "instance: {}"]
    {
        let world = World::new().keeping(Instance::new(ID), RESIZE);
        world.look_at(ID).await;
        match change {
            "pause" => {
                world.operator().pause(&Target::Sweep, START + minutes(600), "incident").await.unwrap()
            }
            document => world.declare(&format!("instances/{ID}"), document),
        }
        assert_eq!(actions(&world.settle().await), ["StopInstances", "StartInstances"], "{change}");
        assert_eq!(running_as(&world, ID), "t3.micro");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_someone_has_just_stopped_is_not_started() {
    let world = World::new().keeping(Instance::new(ID), RESIZE);
    world.sandbox.set_conditions(|conditions| {
        (conditions.lag, conditions.always_stale) = (Duration::from_secs(10), true)
    });
    world.ec2.stop_instances().instance_ids(ID).send().await.unwrap();
    assert!(!actions(&world.settle().await).contains(&"StartInstances"));
    assert_eq!(
        (world.sandbox.instance(ID).state, world.sandbox.instance(ID).instance_type.as_str()),
        (State::Stopped, "m6i.large")
    );
}

#[tokio::test(start_paused = true)]
async fn with_no_table_or_an_unreachable_one_nothing_is_stopped() {
    let mut stack = Stack::default();
    stack.environment.remove("UNDRIFT_TABLE");
    let world = World::deploy(1, stack).keeping(Instance::new(ID), RESIZE);
    assert_eq!(reasons(&world.look_at(ID).await), [("instanceType", Reason::NoTable)]);
    assert_eq!(world.settle().await, NONE);

    for action in ["BatchGetItem", "PutItem"] {
        let world = World::new().keeping(Instance::new(ID), RESIZE);
        world.sandbox.inject(Fault::new(Effect::ServerError).on(action));
        assert_ne!(world.look_at(ID).await.resources[0].status, Status::InSync);
        world.pump.run_for(minutes(10)).await;
        assert_eq!(world.take_writes(), NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_s_leave_to_restart_covers_only_what_tags_declare() {
    let instance = Instance::new(ID).tagged("undrift:restart", "always");
    let world = World::with(&[("TrustTags", "true")]).keeping(instance, "instance: {userData: boot}");
    assert_eq!(world.sweep().await, NONE);
    world.set_tag(ID, "undrift:instanceType", "t3.small").await;
    assert_eq!(actions(&world.settle().await)[0], "StopInstances");
}

/// Two instances that are to be resized. The first has begun its restart, and the second waits its turn.
async fn one_restarting_and_one_waiting(first: Instance, document: &str) -> World {
    let world =
        ticking(World::new().keeping(first, document).keeping(Instance::new(&instance_id(2)), RESIZE));
    world.look_at(ID).await;
    world.look_at(&instance_id(2)).await;
    world
}

async fn assert_halted(world: &World) {
    assert_eq!(reasons(&world.plan(&instance_id(2)).await), [("instanceType", Reason::RestartsHalted)]);
    assert_eq!(running_as(world, &instance_id(2)), "t3.micro");
}

/// How many of the findings since the last call have these words.
fn findings_with(world: &World, words: &str) -> usize {
    world.sandbox.take_notifications().iter().filter(|finding| finding.message.contains(words)).count()
}

fn fail_starts(world: &World, of: &str, failure: StartFailure) {
    world.sandbox.set_conditions(|it| it.failing_starts = [(of.into(), failure)].into());
}

#[tokio::test(start_paused = true)]
async fn a_start_that_keeps_failing_is_rolled_back_and_announced() {
    for code in ["InternalError", "Unavailable", "InsufficientHostCapacity", "RequestLimitExceeded"] {
        let world = one_restarting_and_one_waiting(Instance::new(ID), RESIZE).await;
        fail_starts(&world, "m6i.large", StartFailure::Refuse(code.into()));
        world.pump.run_for(minutes(20)).await;
        assert_eq!(running_as(&world, ID), "t3.micro", "{code}");
        assert_eq!(findings_with(&world, &format!("the old value was put back: {code}")), 1, "{code}");
        assert_halted(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_that_fails_as_the_old_type_too_is_announced_and_never_given_up() {
    let world = one_restarting_and_one_waiting(Instance::new(ID), RESIZE).await;
    fail_starts(&world, "*", StartFailure::Refuse("InternalError".into()));
    world.pump.run_for(minutes(180)).await;
    let instance = world.sandbox.instance(ID);
    assert_eq!((instance.state, instance.instance_type.as_str()), (State::Stopped, "t3.micro"));
    assert_eq!(findings_with(&world, "keeps trying"), 1);
    assert_halted(&world).await;

    world.sandbox.clear_faults();
    world.pump.run_for(minutes(10)).await;
    world.settle().await;
    assert_eq!(running_as(&world, ID), "t3.micro");
}

#[tokio::test(start_paused = true)]
async fn a_roll_back_that_cannot_be_written_does_not_keep_the_instance_down() {
    let world = one_restarting_and_one_waiting(Instance::new(ID), RESIZE).await;
    world.sandbox.inject(Fault::new(Effect::fail("Unsupported", "no")).on("StartInstances").times(1));
    world.sandbox.inject(Fault::new(Effect::ServerError).on("ModifyInstanceAttribute").carrying("t3.micro"));
    world.pump.run_for(minutes(25)).await;
    assert_eq!(running_as(&world, ID), "m6i.large");
    assert_eq!(findings_with(&world, "keeps the new value"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_the_role_may_not_use_is_named_and_the_start_is_tried_until_it_may() {
    let world = one_restarting_and_one_waiting(Instance::new(ID).encrypted_with(&key_arn("k")), RESIZE).await;
    world.sandbox.set_conditions(|it| it.denied_keys = [(key_arn("k"), FUNCTION.into())].into());
    world.pump.run_for(minutes(20)).await;
    assert!(findings_with(&world, "InvalidKMSKey") > 0);
    assert_halted(&world).await;

    world.sandbox.clear_faults();
    world.pump.run_for(minutes(10)).await;
    assert_eq!(running_as(&world, ID), "t3.micro");
}

#[tokio::test(start_paused = true)]
async fn the_next_instance_is_stopped_only_once_the_first_has_passed_its_status_checks() {
    let world = one_restarting_and_one_waiting(Instance::new(ID), RESIZE).await;
    world.sandbox.observe(|sandbox, call| {
        if call.action == "StopInstances" {
            assert_eq!(sandbox.instance(ID).health, Health::Ok);
        }
    });
    world.pump.run_for(minutes(2)).await;
    assert_eq!(running_as(&world, ID), "m6i.large");
    assert_eq!(findings_with(&world, "undrift set it"), 0);
    world.pump.run_for(minutes(10)).await;
    assert_eq!(running_as(&world, &instance_id(2)), "m6i.large");
    assert_eq!(findings_with(&world, "undrift set it"), 2);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_does_not_pass_its_status_checks_is_rolled_back_and_halts_restarts() {
    let checks = [Check::Instance, Check::System, Check::AttachedEbs].map(Health::Impaired);
    for health in checks.into_iter().chain([Health::Initializing]) {
        let instance =
            Instance { health_as_type: [("m6i.large".into(), health)].into(), ..Instance::new(ID) };
        let world = one_restarting_and_one_waiting(instance, RESIZE).await;
        world.pump.run_for(minutes(35)).await;
        let writes = world.take_writes();
        assert_eq!(actions(&writes), [CYCLE, CYCLE].concat());
        assert!(!writes.iter().any(|write| write.contains("Force") || write.contains("Skip")));
        assert_eq!(running_as(&world, ID), "t3.micro");
        assert_eq!(findings_with(&world, "the old value was put back"), 1);
        assert_halted(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn failed_checks_with_nothing_to_put_back_halt_restarts_with_no_second_stop() {
    let instance = Instance { health_after_start: Health::Impaired(Check::Instance), ..Instance::new(ID) };
    let world =
        one_restarting_and_one_waiting(instance, "{restart: always, instance: {userData: boot}}").await;
    world.pump.run_for(minutes(25)).await;
    assert_eq!(actions(&world.settle().await), CYCLE);
    assert_eq!(findings_with(&world, "keeps the new value: it failed its status checks"), 1);
    assert_halted(&world).await;
}

#[tokio::test(start_paused = true)]
async fn status_checks_that_cannot_be_read_neither_finish_a_restart_nor_roll_it_back() {
    let world = one_restarting_and_one_waiting(Instance::new(ID), RESIZE).await;
    world.sandbox.inject(Fault::new(Effect::ServerError).on("DescribeInstanceStatus"));
    world.pump.run_for(minutes(30)).await;
    assert_eq!(actions(&world.take_writes()), CYCLE);
    assert_eq!(findings_with(&world, "undrift set it"), 0);
    assert_halted(&world).await;

    world.sandbox.clear_faults();
    world.pump.run_for(minutes(10)).await;
    assert_eq!(findings_with(&world, "undrift set it"), 1);
}

#[tokio::test(start_paused = true)]
async fn status_checks_that_have_not_passed_hold_a_restart() {
    for (health, reason) in [
        (Health::Impaired(Check::System), Reason::Unsupported),
        (Health::Initializing, Reason::Bootstrapping),
    ] {
        let world = ticking(World::new().keeping(Instance { health, ..Instance::new(ID) }, RESIZE));
        assert_eq!(reasons(&world.look_at(ID).await), [("instanceType", reason)]);
        world.pump.run_for(minutes(20)).await;
        assert_eq!(world.take_writes(), NONE);

        world.sandbox.edit_instance(ID, |instance| instance.health = Health::Ok);
        assert_eq!(actions(&world.sweep().await), CYCLE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_stop_is_announced_and_never_forced() {
    let world = ticking(World::new().keeping(Instance::new(ID), RESIZE));
    world.sandbox.set_conditions(|it| it.stuck_stops = [ID.into()].into());
    world.look_at(ID).await;
    world.pump.run_for(minutes(60)).await;
    assert_eq!(brief(world.take_writes()), ["StopInstances"]);
    assert_eq!(findings_with(&world, "stuck stopping"), 1);

    world.sandbox.clear_faults();
    world.pump.run_for(minutes(10)).await;
    assert_eq!(running_as(&world, ID), "m6i.large");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_stays_pending_is_announced_and_halts_restarts() {
    let world = one_restarting_and_one_waiting(Instance::new(ID), RESIZE).await;
    fail_starts(&world, "m6i.large", StartFailure::StayPending);
    world.pump.run_for(minutes(30)).await;
    assert_eq!(actions(&world.take_writes()), CYCLE);
    assert!(findings_with(&world, "stayed pending") > 0);
    assert_halted(&world).await;

    world.sandbox.clear_faults();
    world.pump.run_for(minutes(15)).await;
    assert_eq!(running_as(&world, ID), "t3.micro");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_terminated_in_its_restart_halts_the_others() {
    let world = one_restarting_and_one_waiting(Instance::new(ID), RESIZE).await;
    world.ec2.terminate_instances().instance_ids(ID).send().await.unwrap();
    world.pump.run_for(minutes(10)).await;
    assert_eq!(findings_with(&world, "terminated during its restart"), 1);
    assert_halted(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_journal_of_the_first_release_is_finished_from_each_phase() {
    let resized = || Instance::new(ID).of_type("m6i.large");
    for (phase, failure, instance, ending) in [
        ("stopping", None, resized().stopped(), "m6i.large"),
        ("starting", None, resized().stopped(), "m6i.large"),
        ("starting", None, resized(), "m6i.large"),
        ("rolling-back", Some("InsufficientInstanceCapacity"), resized().stopped(), "t3.micro"),
    ] {
        let world = ticking(World::new().keeping(instance, RESIZE));
        let journal = json!({
            "since": START, "phase": phase, "moved": START, "acknowledged": false, "busy_until": null,
            "changes": [{"path": "instanceType", "live": "t3.micro", "desired": "m6i.large",
                         "source": format!("/undrift/instances/{ID}"), "outcome": "planned"}],
            "changed": true, "failure": failure, "actor": null,
        });
        let data = json!({"journals": {ID: journal}, "halted": failure, "resumed": null}).to_string();
        world.sandbox.add_item(json!({
            "pk": {"S": "restarts"}, "sk": {"S": "-"}, "v": {"N": "1"}, "rev": {"S": "1"},
            "data": {"S": data}, "expires": {"N": "4000000000"},
        }));
        world.pump.run_for(minutes(15)).await;
        assert_eq!(running_as(&world, ID), ending, "{phase}");
        assert!(world.operator().vitals().await.unwrap().restarts.journals.is_empty(), "{phase}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_item_of_pauses_does_not_keep_a_stopped_instance_down() {
    let world = ticking(World::new().keeping(Instance::new(ID), RESIZE));
    world.look_at(ID).await;
    world.plant("pauses", "-", &json!([]));
    world.pump.run_for(minutes(20)).await;
    assert_eq!(actions(&world.take_writes()), ["StopInstances", "StartInstances"]);
    assert_eq!(running_as(&world, ID), "t3.micro");
}

/// A journal whose instance was stopped, and is to be started.
fn journal_in(phase: &str) -> serde_json::Value {
    json!({"since": START, "phase": phase, "moved": START, "acknowledged": false, "changes": [], "changed": false})
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_journal_keeps_no_other_instance_down_and_holds_new_restarts() {
    let (waiting, unknown) = (instance_id(2), instance_id(3));
    let world = ticking(World::new())
        .keeping(Instance::new(ID).stopped(), "instance: {}")
        .keeping(Instance::new(&waiting), RESIZE)
        .keeping(Instance::new(&unknown).stopped(), RESIZE);
    let journals = json!({ID: journal_in("starting"), &unknown: journal_in("later")});
    world.plant("restarts", "-", &json!({"journals": journals}));
    assert_eq!(reasons(&world.look_at(&unknown).await), [("instanceType", Reason::RestartsHalted)]);
    world.pump.run_for(minutes(15)).await;
    assert_eq!(actions(&world.take_writes()), ["StartInstances"]);
    assert_eq!(running_as(&world, ID), "t3.micro");
    assert_halted(&world).await;
    let restarts = world.operator().vitals().await.unwrap().restarts;
    assert!(restarts.journals.is_empty());
    assert_eq!(restarts.unreadable, [(unknown, journal_in("later"))].into());
}

#[tokio::test(start_paused = true)]
async fn a_launch_time_from_before_the_stop_does_not_make_a_boot_overdue() {
    let world = ticking(World::new().keeping(Instance::new(ID), RESIZE));
    let launched = world.sandbox.instance(ID).launch_time;
    world.look_at(ID).await;
    for _ in 0..120 {
        world.pump.run_for(Duration::from_secs(5)).await;
        world.sandbox.edit_instance(ID, |instance| instance.launch_time = launched);
    }
    assert_eq!(actions(&world.take_writes()), CYCLE);
    assert_eq!(world.operator().vitals().await.unwrap().restarts.halted, None);
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_is_not_taken_for_missing_user_data() {
    let world = World::new().keeping(Instance::new(ID).stopped(), "instance: {userData: boot}");
    let empty = Effect::Reply("<DescribeInstanceAttributeResponse/>".into());
    world.sandbox.inject(Fault::new(empty).on("DescribeInstanceAttribute"));
    assert_eq!(reasons(&world.look_at(ID).await), [("userData", Reason::Unavailable)]);
    assert_eq!(world.take_writes(), NONE);
}

//! No surprise outage.

use std::time::Duration;

use undrift::model::{Reason, Status, Target};
use undrift::sandbox::{
    Effect, Fault, Instance, NoCapacity, START, Schedule, Stack, StackResource, State, instance_id,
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

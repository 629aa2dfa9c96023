//! Narrow coincidences of timing, each pinned down by a short history.

use std::time::Duration;

use undrift::sandbox::{Call, Effect, Entry, Fault, Queue, START, State, instance_id, role_arn};

use super::actions::{Action, edit, set, wait};
use super::documents::{Document, Leave, SHARED, TEAMS, places};
use super::facts::{ADMIN, CLUSTER, EDIT, VIEW, entry, facts, instance};
use super::run::{Simulation, minutes};

pub const LAG: Duration = Duration::from_secs(20);

impl Simulation {
    pub async fn act(&self, actions: &[Action]) {
        self.play(actions).await.unwrap();
    }

    async fn until_instance_is(&self, n: usize, state: State) {
        while self.world.sandbox.instance(&instance_id(n)).state != state {
            assert!(self.world.sandbox.now() < START + minutes(10), "it never became {state:?}");
            self.pass(Duration::from_millis(500)).await.unwrap();
        }
    }

    fn inject(&self, fault: Fault) {
        self.world.sandbox.inject(fault.function_only());
    }

    /// Leaves the faults in place for a while, and then expects all to be as declared with no sweep.
    pub async fn end(&self) {
        self.pass(minutes(5)).await.unwrap();
        self.converge(false).await.unwrap();
    }
}

fn resize(n: usize, values: &[(&str, &str)]) -> Action {
    let mut document = Document::of_instance(facts([("instanceType", "m6i.large")]));
    document.instance.extend(values.iter().map(|&(path, value)| (path.into(), value.into())));
    edit(&places(&instance(n))[1], Document { restart: Some(Leave::Always), ..document })
}

fn give(role: &str, policy: &str) -> Document {
    Document::of_entries([(role, facts([(policy, "cluster")]))])
}

fn sends_a_check(call: &Call) -> bool {
    call.action == "SendMessageBatch" && call.params.to_string().contains("check")
}

#[tokio::test(start_paused = true)]
async fn a_stop_by_hand_just_after_a_restart_is_not_taken_for_a_failed_start() {
    let simulation = Simulation::new(1, &[], 1);
    simulation.act(&[resize(1, &[])]).await;
    simulation.until_instance_is(1, State::Pending).await;
    simulation.act(&[Action::Trouble(Effect::ServerError, "DescribeInstances", 1.0, LAG)]).await;
    simulation.until_instance_is(1, State::Running).await;
    simulation.act(&[set(&instance(1), "power", Some("stopped"))]).await;

    simulation.end().await;
    let after = simulation.world.sandbox.instance(&instance_id(1));
    assert_eq!((after.state, after.instance_type.as_str()), (State::Stopped, "m6i.large"));
}

#[tokio::test(start_paused = true)]
async fn a_slow_look_that_still_shows_the_instance_running_does_not_cancel_its_start() {
    let simulation = Simulation::new(1, &[], 1);
    simulation.lag(LAG, true);
    simulation.act(&[resize(1, &[("userData", "new")])]).await;
    simulation.until_instance_is(1, State::Stopping).await;
    simulation.act(&[Action::Pause(String::new(), minutes(5)), wait(11)]).await;
    for action in ["GetParameters", "DescribeInstanceAttribute"] {
        // Each invocation gets its answer at the third try, ten seconds late.
        let tries = std::sync::Mutex::new(Vec::new());
        let is_early_try = move |call: &Call| {
            let mut tries = tries.lock().unwrap();
            tries.push(call.invocation);
            tries.iter().filter(|earlier| **earlier == call.invocation).count() < 3
        };
        simulation.inject(Fault::new(Effect::Hang).on(action).when(is_early_try).times(6));
    }
    simulation.act(&[set(&instance(1), "monitoring", Some("true"))]).await;

    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn a_sweep_at_its_limit_does_not_waste_a_restart_that_is_under_way() {
    let simulation = Simulation::new(1, &[("MaxChangesPerSweep", "1")], 2);
    simulation.declare(&places(&instance(1))[1], Document::of_instance(facts([("tags.Owner", "web")])));
    simulation.act(&[resize(2, &[]), wait(5)]).await;
    simulation.world.sandbox.set_conditions(|conditions| conditions.event_loss = 1.0);
    simulation.until_instance_is(2, State::Stopped).await;
    simulation.act(&[Action::Sweep]).await;

    simulation.end().await;
    assert_eq!(simulation.oracle().stops(&instance(2)), 1);
}

#[tokio::test(start_paused = true)]
async fn events_during_a_restart_do_not_each_begin_a_chain_of_polls() {
    let simulation = Simulation::new(1, &[], 1);
    simulation.act(&[resize(1, &[])]).await;
    for note in 0..10 {
        simulation.act(&[wait(1), set(&instance(1), "monitoring", Some(&(note % 2 == 0).to_string()))]).await;
    }
    simulation.pass(minutes(4)).await.unwrap();

    // Fifteen events, a re-check for each, and a poll every fifteen seconds.
    let invocations = simulation.world.pump.take_invocations().len();
    assert!(invocations <= 40, "{invocations}");
}

#[tokio::test(start_paused = true)]
async fn a_lagging_read_of_a_policy_that_was_just_removed_is_no_reason_to_remove_the_other() {
    let simulation = Simulation::new(1, &[], 0);
    simulation.add_entry("dev", &[VIEW, EDIT]);
    simulation.lag(LAG, true);
    simulation.act(&[edit(TEAMS[1], give("dev", EDIT)), wait(15), edit(TEAMS[1], give("dev", VIEW))]).await;

    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn an_addition_that_failed_unrecorded_is_no_reason_to_remove_what_it_replaces() {
    let simulation = Simulation::new(1, &[], 0);
    simulation.add_entry("dev", &[VIEW]);
    simulation.declare(TEAMS[1], give("dev", EDIT));
    simulation.inject(Fault::new(Effect::Throttle).on("AssociateAccessPolicy").times(3));
    let saves_a_record = |call: &Call| call.params["Item"]["sk"]["S"] == "record";
    simulation.inject(Fault::new(Effect::ServerError).when(saves_a_record).nth(2).times(3));
    simulation.act(&[Action::Resume(entry("dev").target())]).await;

    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_came_and_went_during_a_look_has_the_entries_read_again() {
    let simulation = Simulation::new(1, &[], 0);
    ["dev", "ci"].iter().for_each(|role| simulation.add_entry(role, &[]));
    simulation.declare(TEAMS[1], Document::of_entries([("dev", facts([])), ("ci", facts([]))]));
    simulation.inject(Fault::new(Effect::Delay(Duration::from_secs(3))).on("BatchGetItem").times(1));
    let grant = |role| set(&entry(role), VIEW, Some("cluster"));
    simulation.act(&[grant("dev"), wait(1), grant("ci")]).await;

    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_cannot_arrange_an_expiry_runs_again() {
    let simulation = Simulation::new(1, &[], 0);
    simulation.add_entry("dev", &[VIEW]);
    let mut document = give("dev", VIEW);
    document.entries.get_mut("dev").unwrap().expires = Some(START + minutes(4));
    // Only the edit's second pass sees the new document.
    simulation.lag(LAG, true);
    let is_early = |call: &Call| call.time < START + minutes(1);
    simulation.inject(Fault::new(Effect::ServerError).when(sends_a_check).when(is_early));
    simulation.act(&[edit(TEAMS[1], document)]).await;

    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_re_check_was_not_sent_gets_one_when_its_message_comes_back() {
    let simulation = Simulation::new(1, &[], 1);
    let (place, monitoring) =
        (&places(&instance(1))[1], |on| Document::of_instance(facts([("monitoring", on)])));
    simulation.declare(place, monitoring("false"));
    simulation.lag(LAG, true);
    simulation
        .act(&[set(&instance(1), "monitoring", Some("true")), wait(13), edit(place, monitoring("true"))])
        .await;
    // The first event's re-check still reads the old document, and writes from it.
    simulation.act(&[wait(5)]).await;
    simulation.inject(Fault::new(Effect::ServerError).when(sends_a_check).times(3));

    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn the_last_admin_goes_with_no_sweep_once_another_document_declares_a_new_one() {
    let simulation = Simulation::new(1, &[], 0);
    simulation
        .act(&[edit(TEAMS[0], give("creator", VIEW)), wait(120), edit(TEAMS[1], give("dev", ADMIN))])
        .await;

    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn an_admin_that_was_removed_on_a_read_of_its_narrower_scope_is_not_counted_on() {
    let simulation = Simulation::new(1, &[], 0);
    let narrow = Entry::new(&role_arn("ci")).with_policy("AmazonEKSClusterAdminPolicy", &["web"]);
    simulation.world.sandbox.add_entry(CLUSTER, narrow);
    simulation.look();
    simulation.declare(TEAMS[0], Document::of_entries([("creator", facts([]))]));
    simulation.declare(TEAMS[1], Document::of_entries([("ci", facts([]))]));
    simulation.lag(LAG, true);
    simulation.world.sandbox.set_conditions(|conditions| conditions.event_loss = 1.0);
    // The first sweep does not yet see the wider scope, and the second does not yet see its removal.
    let widen = set(&entry("ci"), ADMIN, Some("cluster"));
    simulation.act(&[wait(60), widen, wait(10), Action::Sweep, wait(13), Action::Sweep, wait(120)]).await;

    let policies = |role| simulation.world.sandbox.entry(CLUSTER, &role_arn(role)).unwrap().policies.len();
    assert_eq!([policies("creator"), policies("ci")], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_last_admin_does_not_use_up_a_sweeps_limit() {
    let simulation = Simulation::new(1, &[("MaxChangesPerSweep", "1")], 0);
    simulation.add_entry("dev", &[VIEW]);
    simulation.declare(TEAMS[0], Document { prune: true, ..Document::default() });

    simulation.converge(true).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_waits_for_a_missing_group_does_not_use_up_a_sweeps_limit() {
    let simulation = Simulation::new(1, &[("MaxChangesPerSweep", "1")], 2);
    for (n, path, value) in [(1, "securityGroups.misspelt", ""), (2, "tags.Owner", "web")] {
        simulation.declare(&places(&instance(n))[1], Document::of_instance(facts([(path, value)])));
    }

    simulation.act(&[Action::Sweep, wait(60)]).await;
    assert_eq!(simulation.world.sandbox.instance(&instance_id(2)).tags.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_retries_of_one_event_in_an_outage_breed_no_other_messages() {
    let simulation = Simulation::new(1, &[], 1);
    simulation.declare(&places(&instance(1))[1], Document::of_instance(facts([("monitoring", "false")])));
    let outage = Action::Trouble(Effect::ServerError, "ec2:*", 1.0, minutes(4));
    simulation.act(&[outage, set(&instance(1), "monitoring", Some("true")), wait(230)]).await;

    assert_eq!(simulation.world.sandbox.messages(Queue::Event).len(), 1);
    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn while_sqs_takes_messages_and_does_not_answer_each_is_sent_once() {
    let simulation = Simulation::new(1, &[], 1);
    simulation.declare(&places(&instance(1))[1], Document::of_instance(facts([("monitoring", "false")])));
    let outage = Action::Trouble(Effect::DropReply, "sqs:*", 1.0, minutes(2));
    simulation.act(&[outage, set(&instance(1), "monitoring", Some("true")), wait(100)]).await;

    let calls = simulation.world.sandbox.take_calls();
    let sends = Vec::from_iter(calls.iter().filter(|it| it.action == "SendMessageBatch"));
    let by_invocation = sends.chunk_by(|one, next| one.invocation == next.invocation);
    assert_eq!(Vec::from_iter(by_invocation.map(<[_]>::len)), [3, 1, 1, 1]);
    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn a_revocation_that_waits_for_a_declared_entry_goes_on_with_no_sweep_once_there_is_one() {
    let simulation = Simulation::new(1, &[], 0);
    simulation.add_entry("dev", &[VIEW]);
    let revoking = Document { prune: true, revoke: true, ..Document::default() };
    simulation.act(&[edit(TEAMS[0], revoking), wait(900)]).await;
    let has_entry = |role| simulation.world.sandbox.entry(CLUSTER, &role_arn(role)).is_some();
    assert!(has_entry("dev") && simulation.oracle().writes.is_empty());

    // The declared entry appears only after the edit's own checks.
    let outage = Action::Trouble(Effect::ServerError, "CreateAccessEntry", 1.0, minutes(2));
    simulation.act(&[outage, edit(TEAMS[1], give("ci", ADMIN)), wait(45 * 60)]).await;
    assert_eq!(["creator", "dev", "ci"].map(has_entry), [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_cannot_be_recorded_breeds_no_other_shards() {
    let simulation = Simulation::new(1, &[], 1);
    let outage = Action::Trouble(Effect::ServerError, "dynamodb:*", 1.0, minutes(4));
    let document = Document::of_instance(facts([("monitoring", "true")]));
    simulation.act(&[outage, edit(SHARED, document), wait(230)]).await;

    // The edit's event is delivered until the history takes it, and each delivery sends the first shard.
    let deliveries = simulation.world.sandbox.messages(Queue::Access)[0].receives as usize;
    let shards = simulation.world.sandbox.messages(Queue::Event).into_iter();
    assert_eq!(shards.filter(|message| message.body.contains("shard")).count(), deliveries);
    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn two_invocations_that_make_one_repair_at_once_announce_it_once() {
    let simulation = Simulation::new(1, &[], 1);
    let sandbox = &simulation.world.sandbox;
    simulation.declare(&places(&instance(1))[1], Document::of_instance(facts([("monitoring", "false")])));
    simulation.perform(&set(&instance(1), "monitoring", Some("true"))).await;
    let event = sandbox.take_events().remove(0);

    let pump = &simulation.world.pump;
    tokio::join!(pump.invoke(event.clone()), pump.invoke(event));
    assert_eq!((simulation.oracle().writes.len(), sandbox.take_notifications().len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_to_the_table_is_tried_three_times_and_not_again_by_the_sdk() {
    let simulation = Simulation::new(1, &[], 0);
    let outage = simulation.world.sandbox.inject(Fault::new(Effect::ServerError).on("dynamodb:*"));

    assert!(simulation.world.operator().vitals().await.is_err());
    assert_eq!(simulation.world.sandbox.hits(outage), 3);
}

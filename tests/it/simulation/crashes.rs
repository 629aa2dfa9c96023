//! Every crash point: the invocation dies before and after each call in turn, or a write's reply is lost.
//!
//! A death leaves behind only the writes that came before it. So the usual run has the invocation die
//! before each write to a resource and after each write that matters later, and loses the replies of
//! the former. `UNDRIFT_EVERY_CALL=1` tries every point.

use std::collections::BTreeMap;
use std::time::Duration;

use undrift::sandbox::{Call, Effect, Fault, NoCapacity};

use super::actions::{Action, edit, intrude, wait};
use super::commands::Caller;
use super::documents::{Document, Leave, TEAMS, places};
use super::facts::{ADMIN, EDIT, Facts, Resource, VIEW, entry, facts, instance, survey, value};
use super::oracle::Verdict;
use super::run::{INTRUDER, Simulation, minutes, simulate};

/// Time for the work, for a message to come back, and for two ticks.
const MINUTES_AFTER: u64 = 11;

struct Scenario {
    prepare: fn(&Simulation) -> Vec<Action>,
    /// Within this time the work is done, where nothing fails.
    minutes: u64,
}

/// The resources, how often the instance was stopped, and whether a restart is still open.
type Outcome = (BTreeMap<Resource, Facts>, usize, bool);

impl Scenario {
    /// Gives the outcome, and the function's calls in the time that the work takes.
    async fn run(&self, crash: Option<(Effect, usize)>) -> Verdict<(Outcome, Vec<Call>)> {
        let simulation = Simulation::new(1, &[], 1);
        let (sandbox, actions) = (&simulation.world.sandbox, (self.prepare)(&simulation));
        let fault = crash.map(|(effect, nth)| sandbox.inject(Fault::new(effect).function_only().nth(nth)));
        simulation.play(&actions).await?;
        simulation.pass(minutes(self.minutes)).await?;
        let calls = sandbox.take_calls().into_iter().filter(Call::by_function).collect();
        simulation.pass(minutes(MINUTES_AFTER)).await?;
        assert!(fault.is_none_or(|fault| sandbox.hits(fault) == 1), "the crash point was never reached");

        let mut resources = survey(sandbox);
        resources.values_mut().for_each(|facts| drop(facts.remove("arn")));
        let oracle = simulation.oracle();
        oracle.reports.check(sandbox)?;
        Ok(((resources, oracle.stops(&instance(1)), oracle.is_restarting()), calls))
    }

    /// Gives the resources as every run leaves them.
    fn survive(&self) -> BTreeMap<Resource, Facts> {
        let (expected, calls) = simulate(self.run(None)).unwrap_or_else(|it| panic!("with no crash: {it:?}"));
        let mut points = 0;
        let is_thorough = std::env::var_os("UNDRIFT_EVERY_CALL").is_some();
        for (nth, call) in (1..).zip(&calls) {
            let effects = [
                (Effect::KillBefore, is_thorough || call.is_resource_write()),
                (Effect::KillAfter, is_thorough || is_read_again(call)),
                (Effect::DropReply, (is_thorough && call.write) || call.is_resource_write()),
            ];
            for (effect, _) in effects.into_iter().filter(|(_, is_tried)| *is_tried) {
                let point = format!("crash point {effect:?} at call {nth}, {}", call.action);
                let outcome = simulate(self.run(Some((effect, nth))));
                assert_eq!(outcome.unwrap_or_else(|it| panic!("{point}: {it:?}")).0, expected, "{point}");
                points += 1;
            }
        }
        println!("{points} crash points in {} calls", calls.len());
        assert!(!expected.2, "a restart is still open");
        expected.0
    }
}

/// Whether it is a write that a later decision can depend on.
fn is_read_again(call: &Call) -> bool {
    let names = |item| call.to_string().contains(&format!("pk.S={item}"));
    let is_aside = ["budget", "history", "outbox", "pulse"].into_iter().any(names);
    call.write && call.service != "sns" && !is_aside
}

fn resize(_: &Simulation) -> Vec<Action> {
    let document = Document::of_instance(facts([("instanceType", "m6i.large"), ("userData", "new")]));
    vec![edit(&places(&instance(1))[1], Document { restart: Some(Leave::Always), ..document })]
}

fn dev(resources: &BTreeMap<Resource, Facts>) -> Option<&Facts> {
    resources.get(&entry("dev"))
}

#[test]
fn a_restart_survives_every_crash_point() {
    let after = &Scenario { prepare: resize, minutes: 4 }.survive()[&instance(1)];
    let ends = ["power", "instanceType", "userData"].map(|path| value(after, path).unwrap());
    assert_eq!(ends, ["running", "m6i.large", "new"]);
}

#[test]
fn a_roll_back_survives_every_crash_point() {
    let prepare = |simulation: &Simulation| {
        let lack = [("m6i.large".into(), NoCapacity::Refuse)];
        simulation.world.sandbox.set_conditions(|conditions| conditions.no_capacity = lack.into());
        let document = Document::of_instance(facts([("instanceType", "m6i.large")]));
        vec![edit(&places(&instance(1))[1], Document { restart: Some(Leave::Always), ..document })]
    };
    let after = &Scenario { prepare, minutes: 1 }.survive()[&instance(1)];
    assert_eq!(["power", "instanceType"].map(|path| value(after, path).unwrap()), ["running", "t3.micro"]);
}

#[test]
fn a_roll_back_after_failed_status_checks_survives_every_crash_point() {
    let prepare = |simulation: &Simulation| {
        let id = instance(1).target();
        simulation.world.sandbox.edit_instance(&id, |it| *it = it.clone().impaired_as("m6i.large"));
        let document = Document::of_instance(facts([("instanceType", "m6i.large")]));
        vec![edit(&places(&instance(1))[1], Document { restart: Some(Leave::Always), ..document })]
    };
    let after = &Scenario { prepare, minutes: 14 }.survive()[&instance(1)];
    assert_eq!(["power", "instanceType"].map(|path| value(after, path).unwrap()), ["running", "t3.micro"]);
}

#[test]
fn an_entrys_creation_survives_every_crash_point() {
    let prepare = |_: &Simulation| {
        let access = facts([(VIEW, "cluster"), (EDIT, "namespace:web"), ("kubernetesGroups.dev", "")]);
        let mut document = Document::of_entries([("dev", access)]);
        document.entries.get_mut("dev").unwrap().initial = true;
        vec![edit(TEAMS[1], document)]
    };
    let expected =
        [("state", "present"), (VIEW, "cluster"), (EDIT, "namespace:web"), ("kubernetesGroups.dev", "")];
    assert_eq!(dev(&Scenario { prepare, minutes: 1 }.survive()), Some(&facts(expected)));
}

#[test]
fn a_policy_swap_survives_every_crash_point() {
    let prepare = |simulation: &Simulation| {
        simulation.add_entry("dev", &[VIEW]);
        simulation.declare(TEAMS[1], Document::of_entries([("dev", facts([(VIEW, "cluster")]))]));
        vec![edit(TEAMS[1], Document::of_entries([("dev", facts([(EDIT, "cluster")]))]))]
    };
    let expected = facts([("state", "present"), (EDIT, "cluster")]);
    assert_eq!(dev(&Scenario { prepare, minutes: 1 }.survive()), Some(&expected));
}

#[test]
fn a_prune_survives_every_crash_point() {
    let prepare = |simulation: &Simulation| {
        simulation.add_entry("dev", &[VIEW]);
        vec![edit(TEAMS[0], Document { prune: true, ..Document::default() })]
    };
    let left = Scenario { prepare, minutes: 11 }.survive();
    // The creator is undeclared too, but is the last admin.
    let names = Vec::from_iter(left.keys().filter(|it| matches!(it, Resource::Entry(_))).cloned());
    assert_eq!(names, ["creator", "node"].map(entry));
}

/// The creator is the declared admin, `dev` may view, and whatever else there is gets revoked.
fn lock_cluster(simulation: &Simulation) {
    simulation.add_entry("dev", &[VIEW]);
    let listed = [("creator", facts([(ADMIN, "cluster")])), ("dev", facts([(VIEW, "cluster")]))];
    simulation.declare(TEAMS[0], Document { prune: true, revoke: true, ..Document::of_entries(listed) });
}

/// Asserts that the cluster has just what [`lock_cluster`] declares.
fn assert_locked(resources: &BTreeMap<Resource, Facts>) {
    let names = Vec::from_iter(resources.keys().filter(|it| matches!(it, Resource::Entry(_))).cloned());
    assert_eq!(names, ["creator", "dev", "node"].map(entry));
    assert_eq!(dev(resources), Some(&facts([("state", "present"), (VIEW, "cluster")])));
}

fn grant(role: &str, length: u64, caller: Caller) -> Action {
    Action::Grant(entry(role), facts([(ADMIN, "cluster")]), minutes(length), caller)
}

#[test]
fn an_intruders_removal_survives_every_crash_point() {
    let prepare = |simulation: &Simulation| {
        lock_cluster(simulation);
        intrude(&entry(INTRUDER), ADMIN)
    };
    assert_locked(&Scenario { prepare, minutes: 11 }.survive());
}

#[test]
fn a_grant_that_makes_an_entry_survives_every_crash_point() {
    let prepare = |simulation: &Simulation| {
        lock_cluster(simulation);
        vec![grant("ci", 7, Caller::Granter)]
    };
    assert_locked(&Scenario { prepare, minutes: 8 }.survive());
}

#[test]
fn an_early_revoke_survives_every_crash_point() {
    let prepare = |simulation: &Simulation| {
        lock_cluster(simulation);
        vec![grant("dev", 60, Caller::Writer), wait(40), Action::Revoke(entry("dev"), Caller::Granter)]
    };
    assert_locked(&Scenario { prepare, minutes: 1 }.survive());
}

#[test]
fn a_grant_ends_on_time_wherever_its_command_is_killed() {
    let step = if std::env::var_os("UNDRIFT_EVERY_CALL").is_some() { 20 } else { 120 };
    let mut stored = 0;
    for millis in (0..1500).step_by(step) {
        let run = async {
            let simulation = Simulation::new(1, &[], 0);
            // No document lists `ci`, so only the grant's own notes say what it had before.
            simulation.add_entry("ci", &[VIEW]);
            simulation.play(&[grant("ci", 2, Caller::Killed(Duration::from_millis(millis)))]).await?;
            simulation.pass(minutes(4)).await?;
            stored += simulation.oracle().access.grants.len();
            Verdict::Ok(survey(&simulation.world.sandbox).remove(&entry("ci")).unwrap())
        };
        let mut after = simulate(run).unwrap_or_else(|it| panic!("killed after {millis} ms: {it:?}"));
        after.remove("arn");
        assert_eq!(after, facts([("state", "present"), (VIEW, "cluster")]), "killed after {millis} ms");
    }
    assert!(stored > 0, "no command got as far as storing its grant");
}

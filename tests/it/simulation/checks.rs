//! The oracle can fail. Here it is told one thing and undrift another, so that a right write looks wrong.
//!
//! tests/remove_guards.py shows the same of the rules that only a change to undrift can break.

use jiff::Timestamp;
use undrift::sandbox::START;

use super::actions::{Action, intrude, wait};
use super::commands::Caller;
use super::documents::{Document, Leave, TEAMS, places};
use super::facts::{ADMIN, EDIT, VIEW, entry, facts, instance};
use super::oracle::{Pause, Rule};
use super::run::{INTRUDER, Simulation, minutes};

/// The rule that a sweep breaks where `stored` is in SSM and the oracle believes in `told`.
async fn broken_rule(simulation: Simulation, place: &str, stored: &Document, told: Document) -> Option<Rule> {
    simulation.world.declare(place, &stored.text(place));
    simulation.oracle().declare(place, Some(told), Timestamp::MIN);
    let verdict = simulation.play(&[Action::Wait(minutes(1)), Action::Sweep, Action::Wait(minutes(2))]).await;
    verdict.err().map(|breach| breach.rule)
}

async fn on_an_instance(stored: &Document, told: Document) -> Option<Rule> {
    broken_rule(Simulation::new(1, &[], 1), &places(&instance(1))[1], stored, told).await
}

fn owner() -> Document {
    Document::of_instance(facts([("tags.Owner", "web")]))
}

#[tokio::test(start_paused = true)]
async fn the_oracle_notices_a_write_that_is_undeclared_ignored_or_only_to_be_reported() {
    assert_eq!(on_an_instance(&owner(), owner()).await, None);
    for told in [
        Document::default(),
        Document { ignore: ["tags.Owner".into()].into(), ..owner() },
        Document { report: true, ..owner() },
        Document { broken: true, ..owner() },
    ] {
        assert_eq!(on_an_instance(&owner(), told).await, Some(Rule::UndeclaredWrite));
    }
}

#[tokio::test(start_paused = true)]
async fn the_oracle_notices_a_stop_without_leave() {
    let resize = |leave| Document {
        restart: Some(leave),
        ..Document::of_instance(facts([("instanceType", "m6i.large")]))
    };
    for told in [Leave::Never, Leave::Window(0, 60)] {
        assert_eq!(on_an_instance(&resize(Leave::Always), resize(told)).await, Some(Rule::StopWithoutLeave));
    }
}

#[tokio::test(start_paused = true)]
async fn the_oracle_notices_a_write_in_a_pause() {
    let simulation = Simulation::new(1, &[], 1);
    simulation.oracle().pauses.push(Pause { target: String::new(), from: START, until: Timestamp::MAX });
    let rule = broken_rule(simulation, &places(&instance(1))[1], &owner(), owner()).await;
    assert_eq!(rule, Some(Rule::WriteWhilePaused));
}

#[tokio::test(start_paused = true)]
async fn the_oracle_notices_access_that_goes_before_its_replacement_has_come() {
    let simulation = Simulation::new(1, &[], 0);
    simulation.add_entry("dev", &[VIEW]);
    let (stored, told) = (facts([]), facts([(EDIT, "cluster")]));
    let [stored, told] = [stored, told].map(|access| Document::of_entries([("dev", access)]));
    assert_eq!(broken_rule(simulation, TEAMS[1], &stored, told).await, Some(Rule::LostAccess));
}

#[tokio::test(start_paused = true)]
async fn the_oracle_notices_a_prune_without_grace() {
    let simulation = Simulation::new(1, &[], 0);
    simulation.add_entry("dev", &[VIEW]);
    let mut stored = Document::of_entries([("dev", facts([]))]);
    stored.entries.get_mut("dev").unwrap().absent = true;
    let told = Document { prune: true, ..Document::default() };
    assert_eq!(broken_rule(simulation, TEAMS[0], &stored, told).await, Some(Rule::EarlyPrune));
}

/// The rule that is broken where `dev` is granted admin for ten minutes, and the oracle believes in `told` minutes.
async fn with_a_grant_believed_to_last(told: u64) -> Option<Rule> {
    let simulation = Simulation::new(1, &[], 0);
    simulation.add_entry("dev", &[VIEW]);
    let grant = Action::Grant(entry("dev"), facts([(ADMIN, "cluster")]), minutes(10), Caller::Writer);
    simulation.play(&[grant]).await.unwrap();
    for grant in simulation.oracle().access.grants.values_mut() {
        (grant.lasts_until, grant.is_over_by) =
            (grant.from + minutes(told) - minutes(1) / 30, grant.from + minutes(told));
    }
    simulation.pass(minutes(15)).await.err().map(|breach| breach.rule)
}

#[tokio::test(start_paused = true)]
async fn the_oracle_notices_a_grant_that_ends_late_or_early() {
    assert_eq!(with_a_grant_believed_to_last(10).await, None);
    assert_eq!(with_a_grant_believed_to_last(8).await, Some(Rule::GrantOutlived));
    assert_eq!(with_a_grant_believed_to_last(11).await, Some(Rule::GrantNotInForce));
}

#[tokio::test(start_paused = true)]
async fn the_oracle_notices_an_intruder_that_keeps_its_access() {
    for (revoke, broken) in [(true, None), (false, Some(Rule::IntruderKept))] {
        let simulation = Simulation::new(1, &[], 0);
        let listed = Document::of_entries([("creator", facts([(ADMIN, "cluster")]))]);
        let told = Document { prune: true, revoke: true, ..listed };
        simulation.world.declare(TEAMS[0], &Document { revoke, ..told.clone() }.text(TEAMS[0]));
        simulation.oracle().declare(TEAMS[0], Some(told), Timestamp::MIN);
        let actions = [intrude(&entry(INTRUDER), ADMIN), vec![wait(120)]].concat();
        assert_eq!(simulation.play(&actions).await.err().map(|breach| breach.rule), broken);
    }
}

//! The oracle can fail. Here it is told one thing and undrift another, so that a right write looks wrong.
//!
//! tests/remove_guards.py shows the same of the rules that only a change to undrift can break.

use jiff::Timestamp;
use undrift::sandbox::START;

use super::actions::Action;
use super::documents::{Document, Leave, TEAMS, places};
use super::facts::{EDIT, VIEW, facts, instance};
use super::oracle::{Pause, Rule};
use super::run::{Simulation, minutes};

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

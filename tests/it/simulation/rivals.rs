//! Another tool that never stops putting its own value back.

use std::time::Duration;

use fastrand::Rng;
use undrift::sandbox::START;

use super::actions::{edit, set};
use super::documents::{Document, TEAMS, places};
use super::facts::{ADMIN, Resource, VIEW, entry, facts, instance, survey, value};
use super::oracle::{Verdict, ensure};
use super::run::{Simulation, minutes, simulate};
use super::seeds::for_each_seed;

/// Declares `ours` and has a rival answer with `theirs`. Gives the longest that the rival's value stood.
async fn fight(
    simulation: &Simulation,
    rng: &mut Rng,
    (resource, path, ours, theirs): (Resource, &str, Option<&str>, Option<&str>),
    time: Duration,
) -> Verdict<Duration> {
    let sandbox = &simulation.world.sandbox;
    let declared = ours.map(|ours| facts([(path, ours)])).unwrap_or_default();
    let declare = match &resource {
        Resource::Instance(_) => edit(&places(&resource)[1], Document::of_instance(declared)),
        Resource::Entry(role) => edit(TEAMS[1], Document::of_entries([(role, declared)])),
    };
    simulation.play(&[declare]).await?;
    let pace = Duration::from_secs(rng.u64(5..40));
    let (mut standing, mut longest) = (Duration::ZERO, Duration::ZERO);
    while sandbox.now() < START + time {
        simulation.pass(pace).await?;
        // Only excess access, of which ours is the absence, is answered every time.
        let writes = simulation.oracle().writes.len();
        ensure!(ours.is_none() || writes <= 25, WritesGoOn, "{writes} writes by {}", sandbox.now());
        if survey(sandbox).get(&resource).is_some_and(|facts| value(facts, path) != theirs) {
            simulation.play(&[set(&resource, path, theirs)]).await?;
            standing = Duration::ZERO;
        } else {
            standing += pace;
            longest = longest.max(standing);
        }
    }
    Ok(longest)
}

#[test]
fn writes_per_hour_fall_against_a_rival_that_never_stops() {
    let quarrels = [
        (instance(1), "tags.Owner", Some("web"), Some("data")),
        (instance(1), "disableApiTermination", Some("true"), Some("false")),
        (entry("dev"), VIEW, Some("cluster"), None),
        (entry("dev"), "tags.Team", Some("web"), Some("data")),
    ];
    let run = async |seed: u64| {
        let (simulation, mut rng) = (Simulation::new(seed, &[], 1), Rng::with_seed(seed));
        simulation.lag(Duration::from_secs(rng.u64(..=20)), false);
        simulation.world.sandbox.set_conditions(|conditions| conditions.event_repeats = 0.3);
        fight(&simulation, &mut rng, quarrels[seed as usize % 4].clone(), minutes(4 * 60)).await?;

        let mut hours = [0; 5];
        for write in &simulation.oracle().writes {
            hours[START.duration_until(write.time).as_hours() as usize] += 1;
        }
        let falls = (4..=20).contains(&hours[0]) && hours[1] <= 2 && hours[2] + hours[3] <= 2;
        ensure!(falls, WritesGoOn, "the writes in each hour were {hours:?}");
        let log = simulation.world.take_log();
        let held = log.iter().map(|line| &line["changes"][0]).rfind(|change| change["reason"] == "fight");
        assert!(held.unwrap()["message"].as_str().unwrap().contains("ops/console"), "{held:?}");
        Ok(())
    };
    for_each_seed([0, 2], |seed| simulate(run(seed)));
}

#[test]
fn a_fight_never_delays_the_removal_of_excess_access() {
    let run = async |seed: u64| {
        let (simulation, mut rng) = (Simulation::new(seed, &[], 0), Rng::with_seed(seed));
        simulation.lag(Duration::from_secs(rng.u64(..=20)), false);
        let longest =
            fight(&simulation, &mut rng, (entry("dev"), ADMIN, None, Some("cluster")), minutes(12)).await?;
        // A read that lags hides it until the re-check, or the one after a write that is settling.
        ensure!(longest <= Duration::from_secs(65), NotConverged, "the rival was an admin for {longest:?}");
        assert!(simulation.oracle().writes.len() > 8);
        Ok(())
    };
    for_each_seed(0..1, |seed| simulate(run(seed)));
}

//! Coincidences of a grant, a change at the console and a stale read, each pinned down by a short history.

use std::time::Duration;

use serde_json::json;
use undrift::sandbox::{Effect, role_arn};

use super::actions::{Action, edit, intrude, set, wait};
use super::commands::Caller;
use super::documents::{Document, TEAMS};
use super::facts::{ADMIN, CLUSTER, EDIT, VIEW, entry, facts};
use super::races::LAG;
use super::run::{INTRUDER, Simulation};

fn grant_view(role: &str, seconds: u64, caller: Caller) -> Action {
    Action::Grant(entry(role), facts([(VIEW, "namespace:web")]), Duration::from_secs(seconds), caller)
}

/// Plays the actions in a cluster that revokes what is undeclared. The intruder's entry must outlast its grant.
async fn expect_grace_after(actions: &[&[Action]]) {
    let simulation = Simulation::new(1, &[], 0);
    let admins = Document::of_entries([("creator", facts([(ADMIN, "cluster")]))]);
    simulation.declare(TEAMS[0], Document { prune: true, revoke: true, ..admins });
    simulation.lag(LAG, true);
    simulation.act(&[&[wait(60)], &actions.concat()[..], &[wait(300)]].concat()).await;

    let left = || simulation.world.sandbox.entry(CLUSTER, &role_arn(INTRUDER));
    assert_eq!(left().map(|entry| entry.policies.len()), Some(0));
    simulation.end().await;
    assert!(left().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_a_grant_failed_to_create_is_not_the_grants_own() {
    let grant = [grant_view(INTRUDER, 90, Caller::Granter)];
    expect_grace_after(&[&intrude(&entry(INTRUDER), EDIT), &grant]).await;
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_someone_makes_anew_during_a_grant_is_not_the_grants_own() {
    let guest = entry(INTRUDER);
    let recreate = [set(&guest, "state", None), set(&guest, "state", Some("present"))];
    expect_grace_after(&[&[grant_view(INTRUDER, 200, Caller::Writer), wait(100)], &recreate]).await;
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_the_grants_own_though_two_attempts_to_create_it_got_no_answer() {
    let simulation = Simulation::new(1, &[], 0);
    // The second attempt rests on a read that does not show the first one's entry.
    simulation.lag(3 * LAG, true);
    let outage = Action::Trouble(Effect::DropReply, "CreateAccessEntry", 1.0, 12 * LAG);
    simulation.act(&[wait(60), outage, grant_view(INTRUDER, 600, Caller::Granter), wait(180)]).await;
    simulation.lag(LAG, true);
    let left = || simulation.world.sandbox.entry(CLUSTER, &role_arn(INTRUDER));
    assert_eq!(left().map(|entry| entry.policies.len()), Some(1));

    simulation.act(&[wait(500)]).await;
    assert!(left().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_stale_read_of_a_wider_scope_does_not_turn_a_grant_into_standing_access() {
    let (simulation, ci) = (Simulation::new(1, &[], 0), entry("ci"));
    simulation.add_entry("ci", &[VIEW]);
    simulation.lag(LAG, true);
    simulation.act(&[wait(60), grant_view("ci", 300, Caller::Writer), wait(60), set(&ci, VIEW, None)]).await;
    simulation.act(&[Action::AwaitWrite]).await;
    // The next read is older than the one that the grant's scope was written on.
    simulation.lag(3 * LAG, true);
    simulation.act(&[set(&ci, "username", Some("bob")), wait(5)]).await;
    simulation.lag(LAG, false);

    simulation.act(&[wait(400)]).await;
    assert_eq!(simulation.world.sandbox.entry(CLUSTER, &role_arn("ci")).unwrap().policies.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stale_read_of_a_grant_that_has_ended_does_not_pass_for_the_access_that_replaces_a_policy() {
    let (simulation, ci) = (Simulation::new(1, &[], 0), entry("ci"));
    let giving = |policy, scope| Document::of_entries([("ci", facts([(policy, scope)]))]);
    simulation.add_entry("ci", &[VIEW]);
    simulation.declare(TEAMS[0], giving(VIEW, "cluster"));
    let grant = Action::Grant(ci, facts([(EDIT, "cluster")]), Duration::from_secs(100), Caller::Writer);
    simulation.act(&[wait(60), grant, wait(85)]).await;
    // The edit's second check is the first to see it, and reads the entry as it was before the grant's end.
    simulation.lag(LAG, true);
    simulation.act(&[edit(TEAMS[0], giving(EDIT, "namespace:web"))]).await;
    simulation.end().await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_whose_read_turns_stale_after_its_preview_keeps_the_group_of_the_grant_before_it() {
    let simulation = Simulation::new(1, &[], 0);
    let [first, second] = ["kubernetesGroups.oncall", "kubernetesGroups.dev"].map(|group| {
        [Action::Grant(entry("ci"), facts([(group, "")]), Duration::from_secs(600), Caller::Writer)]
    });
    simulation.add_entry("ci", &[]);
    simulation.act(&[&[wait(60)], &first[..], &[wait(5)]].concat()).await;
    simulation.world.sandbox.take_calls();
    let after_the_preview = async {
        tokio::time::sleep(Duration::from_millis(220)).await;
        simulation.lag(LAG, true);
    };
    tokio::join!(simulation.act(&second), after_the_preview);

    let writes = simulation.world.sandbox.take_resource_writes();
    assert!(writes.iter().any(|call| !call.by_function()));
    assert!(
        writes.iter().all(|call| call.params["kubernetesGroups"] == json!(["dev", "oncall"])),
        "{writes:?}"
    );
    simulation.end().await;
}

//! A hub and its member accounts: who is covered, what bounds the hub's reach, and what keeps accounts apart.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use undrift::model::{Settings, Target, Uncovered};
use undrift::sandbox::{
    ACCOUNT, AccountState, Call, Effect, Entry, Fault, Instance, MANAGEMENT_ACCOUNT, ORGANIZATION, Queue,
    REGION, ROOT, START, Sandbox, Schedule, State, account_id, instance_id,
};

use crate::shorthand::*;
use crate::world::{Member, World};

const TAGGED: &str = "{match: {accounts: ['*'], instances: ['*']}, instance: {tags: {env: prod}}}";
const PROD: &str = "ou-ab12-00000001";

fn is_tagged(account: &Sandbox) -> bool {
    account.instance(ID).tags.contains_key("env")
}

/// Gives each account the same untagged instance, and declares the tag for all accounts.
fn declare_tag(world: &World, members: &[&Member]) {
    world.declare("shared/all", TAGGED);
    members.iter().for_each(|member| member.add_instance(Instance::new(ID)));
}

async fn remove_tag(member: &Member) {
    member.ec2.delete_tags().resources(ID).tags(tag("env", "prod")).send().await.unwrap();
}

async fn tick(world: &World) {
    world.pump.fire(Schedule::Tick);
    assert!(world.pump.run_until_quiet(minutes(60)).await);
}

fn assumed(calls: &[Call]) -> BTreeSet<String> {
    calls.iter().filter_map(Call::assumed_account).map(Into::into).collect()
}

fn published(world: &World) -> String {
    String::from_iter(world.sandbox.take_notifications().into_iter().map(|it| it.message))
}

#[tokio::test(start_paused = true)]
async fn accounts_that_are_given_by_id_need_no_call_to_organizations() {
    let (world, [a, b]) = World::organization(&[("Accounts", &account_id(1))]);
    declare_tag(&world, &[&a, &b]);
    tick(&world).await;
    b.ec2.create_tags().resources(ID).tags(tag("other", "1")).send().await.unwrap();
    world.pump.fire(Schedule::Sweep);
    assert!(world.pump.run_until_quiet(minutes(60)).await);

    let calls = world.sandbox.take_calls();
    assert!(is_tagged(&a) && !is_tagged(&b));
    assert_eq!(assumed(&calls), [account_id(1)].into());
    assert!(!calls.iter().any(|call| call.service == "organizations"));
}

#[tokio::test(start_paused = true)]
async fn a_single_account_stack_calls_neither_sts_nor_organizations_and_keeps_its_keys() {
    let world = World::new().keeping(Instance::new(ID), "instance: {tags: {env: prod}}");
    world.pump.fire(Schedule::Sweep);
    tick(&world).await;
    assert!(is_tagged(&world.sandbox));
    assert!(
        !world.sandbox.take_calls().iter().any(|call| ["sts", "organizations"].contains(&&*call.service))
    );
    assert_eq!(world.sandbox.items("accounts").len() + world.sandbox.items(ACCOUNT).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_members_event_is_corrected_through_its_spoke_and_the_echo_costs_no_call_there() {
    let (world, [a, b]) = World::organization(&[]);
    declare_tag(&world, &[&a, &b]);
    world.sweep().await;
    tick(&world).await;
    published(&world);
    world.take_log();
    world.sandbox.take_calls();

    remove_tag(&a).await;
    world.pump.run_for(Duration::from_secs(10)).await;
    let calls = world.sandbox.take_calls();
    let writes = Vec::from_iter(calls.iter().filter(|call| call.by_function() && call.is_resource_write()));
    assert_eq!(
        Vec::from_iter(writes.iter().map(|call| (&call.account, call.through_spoke()))),
        [(&account_id(1), true)]
    );
    assert!(!calls.iter().any(|call| call.account == account_id(2)));
    assert_eq!(world.settle().await, NONE);

    let text = published(&world);
    assert!(
        text.contains(&account_id(1)) && text.contains(REGION) && !text.contains(&account_id(2)),
        "{text}"
    );
    let findings = Vec::from_iter(world.take_log().into_iter().filter(|line| line["message"] == "finding"));
    assert_eq!(Vec::from_iter(findings.iter().map(|line| line["account"].clone())), [json!(account_id(1))]);
}

#[tokio::test(start_paused = true)]
async fn an_operators_change_through_the_spoke_is_not_taken_for_the_functions_own() {
    let (world, [a]) = World::organization(&[]);
    declare_tag(&world, &[&a]);
    world.sweep().await;
    let role = a.role_arn("undrift-spoke");
    for (session, is_checked) in [("undrift", false), ("undrift-cli-console", true)] {
        a.add_instance(Instance::new(ID));
        let caller = json!({
            "arn": format!("arn:aws:sts::{}:assumed-role/undrift-spoke/{session}", account_id(1)),
            "sessionContext": {"sessionIssuer": {"arn": role}},
        });
        let detail = json!({
            "eventSource": "ec2.amazonaws.com", "eventName": "StartInstances", "userIdentity": caller,
            "requestParameters": {"instanceId": ID},
        });
        let event =
            json!({"detail-type": "AWS API Call via CloudTrail", "account": account_id(1), "detail": detail});
        world.sandbox.send(Queue::Event, &event.to_string());
        world.settle().await;
        assert_eq!(is_tagged(&a), is_checked, "{session}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_accounts_own_document_applies_there_alone_and_its_edit_is_enforced_at_once() {
    let (world, [a, b]) = World::organization(&[]);
    [&world.sandbox, &a, &b].into_iter().for_each(|account| account.add_instance(Instance::new(ID)));
    world.edit(&format!("accounts/{}/instances/{ID}", account_id(2)), "instance: {tags: {env: prod}}").await;
    world.settle().await;
    world.sweep().await;
    assert_eq!([&world.sandbox, &a, &b].map(is_tagged), [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn one_members_list_of_roles_says_nothing_about_an_entry_in_another() {
    let (world, [a, b]) = World::organization(&[]);
    for (number, member, other) in [(1, &a, &b), (2, &b, &a)] {
        let (own, foreign) = (member.role_arn("admin"), other.role_arn("guest"));
        [&own, &foreign].into_iter().for_each(|arn| member.add_entry("prod", Entry::new(arn)));
        // An entry that is older than its role is reported, but only if the role is of the cluster's account.
        member.add_principal_created(&member.role_arn("guest"), START);
        let entries = format!("accessEntries: [{{principalArn: '{own}'}}, {{principalArn: '{foreign}'}}]");
        world.declare(&format!("accounts/{}/clusters/prod/team", account_id(number)), &entries);
    }
    tick(&world).await;
    world.pump.fire(Schedule::Sweep);
    tick(&world).await;
    let listers = world.sandbox.take_calls().into_iter().filter(|call| call.action == "ListRoles");
    assert_eq!(BTreeSet::from_iter(listers.map(|call| call.account)), [account_id(1), account_id(2)].into());
    assert_eq!(published(&world), "");
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_a_shared_document_reaches_every_account_that_it_names_and_no_other() {
    let (world, [a, b]) = World::organization(&[]);
    let accounts = [&world.sandbox, &a, &b];
    accounts.iter().for_each(|account| account.add_instance(Instance::new(ID)));
    world.edit("shared/all", "{match: {instances: ['*']}, instance: {tags: {env: prod}}}").await;
    world.settle().await;
    assert_eq!(accounts.map(is_tagged), [true, false, false]);
    world.edit("shared/all", TAGGED).await;
    world.settle().await;
    assert_eq!(accounts.map(is_tagged), [true, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_member_cannot_speak_for_another_account_or_for_the_hubs_documents() {
    let (world, [a, b]) = World::organization(&[]);
    declare_tag(&world, &[&a, &b]);
    let detail = json!({
        "eventSource": "ec2.amazonaws.com", "eventName": "StartInstances", "recipientAccountId": account_id(2),
        "requestParameters": {"instanceId": ID},
    });
    let call =
        json!({"detail-type": "AWS API Call via CloudTrail", "account": account_id(1), "detail": detail});
    let edit = json!({
        "detail-type": "Parameter Store Change", "account": account_id(1), "detail": {"name": "/undrift/shared/all"},
    });
    [call, edit].iter().for_each(|event| world.sandbox.send(Queue::Event, &event.to_string()));
    assert!(world.pump.run_until_quiet(minutes(60)).await);
    assert_eq!(assumed(&world.sandbox.take_calls()), [].into());
    assert!(!is_tagged(&a) && !is_tagged(&b));
}

#[tokio::test(start_paused = true)]
async fn an_account_that_joins_a_covered_ou_is_swept_at_the_next_tick_and_one_that_leaves_is_let_alone() {
    let (world, [a]) = World::organization(&[("Accounts", PROD)]);
    let inner = world.sandbox.add_ou(&world.sandbox.add_ou(ROOT, "Prod"), "Payments");
    declare_tag(&world, &[&a]);
    tick(&world).await;
    assert_eq!(assumed(&world.sandbox.take_calls()), [].into());

    a.move_to(&inner);
    tick(&world).await;
    assert!(is_tagged(&a));

    a.move_to(ROOT);
    tick(&world).await;
    world.pump.run_for(minutes(1)).await;
    world.sandbox.take_calls();
    remove_tag(&a).await;
    world.pump.fire(Schedule::Sweep);
    tick(&world).await;
    let calls = world.sandbox.take_calls();
    assert!(assumed(&calls).is_empty() && !calls.iter().any(Call::through_spoke));
    assert_eq!(world.sandbox.messages(Queue::DeadLetter).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_accounts_that_are_not_covered_are_known_each_with_its_reason() {
    let (world, [_, suspended, gone]) = World::organization(&[]);
    tick(&world).await;
    suspended.set_state(AccountState::Suspended);
    gone.leave_organization();
    tick(&world).await;
    let accounts = world.operator().accounts().await.unwrap();
    assert_eq!(
        Vec::from_iter(accounts.iter().map(|account| (account.id.clone(), account.uncovered))),
        [
            (ACCOUNT.into(), None),
            (MANAGEMENT_ACCOUNT.into(), Some(Uncovered::Management)),
            (account_id(1), None),
            (account_id(2), Some(Uncovered::Inactive)),
            (account_id(3), Some(Uncovered::Left)),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_empty_answer_of_organizations_uncovers_no_account() {
    for effect in [Effect::Deny, Effect::Reply("{}".into())] {
        let (world, [a]) = World::organization(&[]);
        declare_tag(&world, &[&a]);
        tick(&world).await;
        world.sandbox.inject(Fault::new(effect).on("organizations:ListAccountsForParent"));
        tick(&world).await;
        world.pump.run_for(minutes(2)).await;
        remove_tag(&a).await;
        world.settle().await;
        assert!(is_tagged(&a));

        // By now the account may be in another OU.
        world.pump.run_for(minutes(60)).await;
        remove_tag(&a).await;
        world.settle().await;
        assert!(!is_tagged(&a) && published(&world).contains("Organizations has not answered"));

        world.sandbox.clear_faults();
        tick(&world).await;
        world.pump.run_for(minutes(2)).await;
        world.sweep().await;
        assert!(is_tagged(&a));
    }
}

#[tokio::test(start_paused = true)]
async fn enforcement_is_turned_on_one_ou_at_a_time() {
    let (world, [a, b]) = World::organization(&[("EnforcedAccounts", PROD)]);
    a.move_to(&world.sandbox.add_ou(ROOT, "Prod"));
    declare_tag(&world, &[&a, &b]);
    tick(&world).await;
    assert!(is_tagged(&a) && !is_tagged(&b));
    assert!(published(&world).contains("EnforcedAccounts"));

    b.move_to(PROD);
    tick(&world).await;
    assert!(is_tagged(&b), "the move must be enforced with no further sweep");
}

#[tokio::test(start_paused = true)]
async fn one_edit_keeps_each_accounts_limit_and_the_overall_one() {
    let limits = [("MaxChangesPerSweep", "2"), ("MaxChangesOverall", "5")];
    let (world, members) = World::organization::<4>(&limits);
    for member in &members {
        (1..=3).for_each(|n| member.add_instance(Instance::new(&instance_id(n))));
    }
    world.edit("shared/all", TAGGED).await;
    world.settle().await;
    let tagged = |member: &Member| {
        (1..=3).filter(|&n| member.instance(&instance_id(n)).tags.contains_key("env")).count()
    };
    let counts = members.each_ref().map(tagged);
    assert!(counts.iter().sum::<usize>() == 5 && counts.iter().all(|count| *count <= 2), "{counts:?}");
    assert!(published(&world).contains("5 resources over all accounts"));
}

#[tokio::test(start_paused = true)]
async fn the_accounts_of_an_ou_that_is_newly_covered_share_the_overall_limit() {
    let (world, members) = World::organization::<3>(&[("MaxChangesOverall", "2")]);
    declare_tag(&world, &members.each_ref());
    tick(&world).await;
    assert_eq!(members.iter().filter(|member| is_tagged(member)).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_members_pause_is_its_own_and_the_hubs_pause_of_everything_holds_all() {
    let (world, [a, b]) = World::organization(&[]);
    tick(&world).await;
    declare_tag(&world, &[&a, &b]);
    let (hub, until) = (world.operator(), START + minutes(3000));
    let first = hub.member(&account_id(1)).await.unwrap();
    first.pause(&Target::Sweep, until, "incident").await.unwrap();
    hub.pause(&Target::Sweep, until, "bad edit").await.unwrap();
    hub.pause(&ID.parse().unwrap(), until, "the hub's instance of the same id").await.unwrap();
    assert_eq!(world.sweep().await, NONE);

    hub.resume(&Target::Sweep).await.unwrap();
    world.settle().await;
    assert!(!is_tagged(&a) && is_tagged(&b));
    first.resume(&Target::Sweep).await.unwrap();
    world.settle().await;
    assert!(is_tagged(&a));
}

#[tokio::test(start_paused = true)]
async fn an_account_that_hangs_is_throttled_or_refuses_the_role_delays_no_other() {
    for effect in [Effect::Hang, Effect::Throttle, Effect::Deny] {
        let (world, [ailing, well]) = World::organization(&[]);
        declare_tag(&world, &[&well]);
        (1..=40).for_each(|n| ailing.add_instance(Instance::new(&instance_id(n))));
        tick(&world).await;
        world.sandbox.inject(Fault::new(effect.clone()).function_only().in_account(&account_id(1)));
        let events = async {
            for n in 1..=40 {
                ailing.ec2.monitor_instances().instance_ids(instance_id(n)).send().await.unwrap();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            remove_tag(&well).await;
        };
        tokio::join!(world.pump.run_for(Duration::from_secs(6)), events);
        assert!(is_tagged(&well), "{effect:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_role_that_cannot_be_assumed_is_reported_and_never_taken_for_a_missing_resource() {
    let (world, [a]) = World::organization(&[]);
    declare_tag(&world, &[&a]);
    world.sandbox.inject(Fault::new(Effect::fail("NoSuchEntity", "no role")).on("sts:AssumeRole"));
    let mut event = state_change(ID);
    event["account"] = account_id(1).into();
    let report = world.pump.invoke(event).await.answer().unwrap().clone();
    assert_eq!(
        (&report["account"], &report["resources"][0]["status"]),
        (&json!(account_id(1)), &json!("failed"))
    );
    assert!(published(&world).contains("sts:AssumeRole failed"));
}

#[tokio::test(start_paused = true)]
async fn a_session_is_renewed_before_it_expires() {
    let (world, [a]) = World::organization(&[("Accounts", &account_id(1))]);
    declare_tag(&world, &[&a]);
    world.sweep().await;
    for _ in 0..8 {
        world.pump.run_for(minutes(20)).await;
        world.sweep().await;
    }
    assert_eq!(world.take_log().into_iter().find(|line| line["level"] == "ERROR"), None);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_undrift_stopped_is_not_forgotten_when_its_account_leaves() {
    let (world, [a]) = World::organization(&[("Accounts", PROD)]);
    a.move_to(&world.sandbox.add_ou(ROOT, "Prod"));
    a.add_instance(Instance::new(ID));
    a.set_conditions(|conditions| _ = conditions.stuck_stops.insert(ID.into()));
    let place = format!("accounts/{}/instances/{ID}", account_id(1));
    world.declare(&place, "{restart: always, instance: {instanceType: t3.small}}");
    world.pump.set_schedule(Schedule::Tick, true);
    world.pump.run_for(minutes(7)).await;
    assert_eq!(a.instance(ID).state, State::Stopping);

    a.move_to(ROOT);
    world.pump.run_for(minutes(7)).await;
    a.set_conditions(|conditions| conditions.stuck_stops.clear());
    world.sandbox.take_calls();
    world.pump.run_for(minutes(120)).await;
    assert_eq!(published(&world).matches("may still be stopped").count(), 1);
    world.take_log();
    world.pump.run_for(minutes(5)).await;
    assert!(world.take_log().iter().any(|line| line["StartsOwed"] == 1), "the alarm must stay on");
    assert!(!world.sandbox.take_calls().iter().any(|call| call.through_spoke() || call.service == "sts"));
    assert_eq!(a.instance(ID).state, State::Stopped);

    a.move_to(PROD);
    world.pump.run_for(minutes(30)).await;
    assert_eq!(a.instance(ID).state, State::Running);
}

#[tokio::test(start_paused = true)]
async fn what_a_hub_stored_and_queued_opens_and_a_members_message_never_runs_in_the_hubs_account() {
    let stored: Value = serde_json::from_str(include_str!("stored/hub.json")).unwrap();
    let (world, [a]) = World::organization(&[("OrganizationId", ORGANIZATION)]);
    declare_tag(&world, &[&a]);
    world.sandbox.add_instance(Instance::new(ID));
    stored["items"].as_array().unwrap().iter().for_each(|item| world.sandbox.add_item(item.clone()));
    world.sandbox.send(Queue::Event, &stored["message"].to_string());
    world.pump.run_for(Duration::from_secs(20)).await;
    assert!(is_tagged(&a) && !is_tagged(&world.sandbox));
    assert!(!world.sandbox.take_calls().iter().any(|call| call.service == "organizations"));
    let verify = world.sandbox.messages(Queue::Event).pop().expect("a second check must wait");
    let verify: Value = serde_json::from_str(&verify.body).unwrap();
    assert_eq!((&verify["undrift"], &verify["account"]), (&json!(2), &json!(account_id(1))));
    assert!(!world.sandbox.items(&format!("{}/{REGION}/{ID}", account_id(1))).is_empty());

    let mut unaddressed = stored["message"].clone();
    unaddressed.as_object_mut().unwrap().remove("account");
    assert!(world.pump.invoke(unaddressed).await.answer().is_none());
    assert!(!is_tagged(&world.sandbox));
}

#[test]
fn accounts_are_read_as_people_type_them_and_a_slip_is_named() {
    let read = |list: &str| Settings::read(|name| (name == "UNDRIFT_ACCOUNTS").then(|| list.into()));
    let typed = read(" 0123-4567-8901,\r\nOU-AB12-00000001 ,r-ab12,,").unwrap();
    assert_eq!(typed, read("012345678901,ou-ab12-00000001,r-ab12").unwrap());
    for slip in ["12345678901", "o-sandbox001", "Prod"] {
        let error = read(&format!("r-ab12,{slip}")).unwrap_err().to_string();
        assert!(error.contains(&format!("{slip:?} is neither")), "{error}");
    }
}

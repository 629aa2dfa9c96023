//! A grant ends on time, whatever stands in the way, but for a pause, report mode and the last admin.

use super::*;

/// An entry that no document declares, so that only the record can end its grant.
async fn granted() -> Desk {
    let desk = Desk::with_dev(viewer());
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    assert_eq!(desk.changes_within(minutes(5)).await, [ADD_ADMIN]);
    desk
}

#[tokio::test(start_paused = true)]
async fn a_grant_whose_parameter_is_deleted_or_broken_is_taken_away() {
    let desk = granted().await;
    desk.ssm.delete_parameter().name(&desk.stored_grants()[0].name).send().await.unwrap();
    assert_eq!(desk.changes_within(seconds(10)).await, [DROP_ADMIN]);
    desk.run("history").await.says("because its parameter was deleted or broken: INC-4711");
    desk.assert_grants_are_gone().await;

    // No event tells of this one.
    let desk = granted().await;
    desk.sandbox.remove_parameter(&desk.stored_grants()[0].name);
    desk.pump.fire(Schedule::Sweep);
    assert_eq!(desk.changes_within(seconds(10)).await, [DROP_ADMIN]);

    let desk = granted().await;
    desk.edit(desk.stored_grants()[0].name.trim_start_matches("/undrift/"), "{").await;
    assert_eq!(desk.changes_within(seconds(10)).await, [DROP_ADMIN]);
    desk.run("doctor").await.ends(Exit::Error).says("this grant gives nothing, since it is not JSON");
    desk.revoke().await.ends(Exit::Well);
    desk.assert_grants_are_gone().await;
}

#[tokio::test(start_paused = true)]
async fn a_stored_grant_can_do_nothing_but_add_for_a_limited_time() {
    let edits = [
        ("expires", Value::Null),
        ("expires", json!("2099-01-01T00:00:00Z")),
        ("expires", json!("2026-03-05T00:00:00Z")),
        ("grantedAt", json!("2026-01-20T00:00:00Z")),
        ("grantedAt", json!("9999-12-30T22:00:00Z")),
        ("version", json!(2)),
        ("undeclared", json!("delete")),
        ("state", json!("absent")),
        ("ignore", json!(["*"])),
        ("username", json!("root")),
        ("kubernetesGroups", json!(["system:masters"])),
    ];
    for (key, value) in edits {
        let desk = Desk::with_dev(viewer());
        desk.declare_dev(&format!("kubernetesGroups: [dev], {VIEWS}"));
        let (now, policies) = (desk.sandbox.now(), json!({ADMIN: {"type": "cluster"}}));
        let mut grant = json!({
            "version": 1, "accessPolicies": policies, "expires": now + minutes(60),
            "reason": "r", "grantedBy": OPERATOR, "grantedAt": now,
        });
        let place = "grants/prod/aws/123456789012/role/dev/1";
        desk.declare(place, &grant.to_string());
        desk.run("plan").await.ends(Exit::Drift).says(ADMIN);

        grant[key] = value;
        desk.edit(place, &grant.to_string()).await;
        // The broken grant gives nothing, and keeps nothing else from being corrected.
        let changes = desk.changes_within(minutes(1)).await;
        assert!(
            matches!(&changes[..], [one] if one.starts_with("UpdateAccessEntry kubernetesGroups.1=dev ")),
            "{key}: {changes:?}"
        );
        desk.run("plan").await.ends(Exit::Error).says("this grant gives nothing");
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_ends_while_documents_are_broken_and_starts_unless_one_names_its_principal() {
    let in_web = Entry::new(DEV).with_policy(EDIT, &["web"]);
    for (place, text) in [
        ("clusters/prod/developers", "accessEntries: [{principalArn: role/developers"),
        ("shared/unreadable", "match: ["),
        ("clusters/prod/dev", "accessEntries: [{principalArn: 'arn:aws:iam::123456789012:role/dev'"),
    ] {
        let desk = Desk::with_dev(in_web.clone());
        desk.declare_dev("accessPolicies: [{policyArn: AmazonEKSEditPolicy, accessScope: 'namespace:web'}]");
        desk.grant(&format!("--policy {EDIT} --scope cluster")).await.ends(Exit::Well);
        desk.edit(place, text).await;
        desk.associate(DEV, VIEW, &[]).await;
        desk.pump.run_for(minutes(61)).await;
        // Ordinary drift still waits for the document to be mended.
        assert_eq!(desk.dev_access(), Some(access_of(&in_web.clone().with_policy(VIEW, &[]))), "{place}");

        desk.changes();
        let again = desk.grant(AS_ADMIN).await;
        if place == "clusters/prod/dev" {
            again.ends(Exit::Error).says("/undrift/clusters/prod/dev is broken, and may declare this entry");
            assert_eq!(desk.changes(), NONE);
        } else {
            again.ends(Exit::Well);
            assert_eq!(desk.changes_within(minutes(61)).await, [ADD_ADMIN, DROP_ADMIN]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_grant_is_not_held_by_the_sweeps_limit_and_takes_no_other_write_along() {
    let desk = Desk::with_dev_in(World::with(&[("MaxChangesPerSweep", "1")]), None);
    let roles = ["a", "b", "c"];
    desk.declare_admin("");
    desk.declare("clusters/prod/team", &listing(&roles));
    for role in roles {
        desk.sandbox.add_entry("prod", Entry::new(&role_arn(role)));
        desk.run(&format!("grant cluster/prod/{} {AS_ADMIN} --reason r --yes", role_arn(role)))
            .await
            .ends(Exit::Well);
    }
    desk.pump.run_for(minutes(5)).await;
    for role in roles {
        let entry = desk.sandbox.entry("prod", &role_arn(role)).unwrap();
        desk.sandbox.add_entry("prod", entry.with_policy(VIEW, &[]));
    }
    desk.stored_grants().iter().for_each(|grant| desk.sandbox.remove_parameter(&grant.name));
    desk.changes();
    desk.pump.fire(Schedule::Sweep);
    let changes = desk.changes_within(seconds(20)).await;
    let removals = |policy| changes.iter().filter(|change| change.contains(policy)).count();
    assert_eq!((removals(ADMIN), removals(VIEW)), (3, 1), "{changes:?}");
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_grant_waits_neither_for_a_fight_nor_for_a_policy_that_cannot_be_added() {
    let desk = Desk::with_dev(viewer());
    desk.declare_dev(&format!("accessPolicies: [{{policyArn: {EDIT}, accessScope: cluster}}]"));
    desk.sandbox.inject(
        Fault::new(Effect::fail("InvalidParameterException", "no"))
            .on("eks:AssociateAccessPolicy")
            .carrying(&undrift::sandbox::policy_arn(EDIT)),
    );
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    desk.pump.run_for(minutes(60) + seconds(40)).await;
    assert_eq!(desk.dev_access(), Some(access_of(&viewer())));

    // Removals of this very policy never took, so undrift had slowed them before the grant began.
    let desk = Desk::with_dev(viewer().with_policy(ADMIN, &[]));
    desk.declare_dev(VIEWS);
    desk.sandbox.inject(Fault::new(Effect::NeverTake).on("eks:DisassociateAccessPolicy"));
    desk.pump.fire(Schedule::Sweep);
    desk.pump.run_for(minutes(70)).await;
    desk.run("history").await.says("[held: not-converging]");
    desk.sandbox.clear_faults();
    desk.grant(&format!("{AS_ADMIN} --for 5m")).await.ends(Exit::Well);
    desk.changes();
    assert_eq!(desk.changes_within(minutes(5) + seconds(10)).await, [DROP_ADMIN]);
}

#[tokio::test(start_paused = true)]
async fn a_grant_ends_within_a_minute_once_faults_stop() {
    let faults = [
        (Effect::ServerError, "eks:DisassociateAccessPolicy"),
        (Effect::Deny, "eks:DisassociateAccessPolicy"),
        (Effect::ServerError, "eks:DescribeAccessEntry"),
        (Effect::ServerError, "ssm:GetParametersByPath"),
        (Effect::ServerError, "dynamodb:BatchGetItem"),
    ];
    for (effect, action) in faults {
        for lasting in [1, 6, 14] {
            let desk = granted().await;
            desk.pump.run_for(minutes(54) + seconds(50)).await;
            desk.sandbox.inject(Fault::new(effect.clone()).on(action));
            desk.pump.run_for(minutes(lasting)).await;
            assert_ne!(desk.dev_access(), Some(access_of(&viewer())));
            let tries = desk.pump.take_invocations().len();
            // While the table is down, the retries of each tick count too.
            assert!(tries < 40 + 20 * lasting as usize, "{action}: the tries multiplied to {tries}");
            desk.sandbox.clear_faults();
            desk.pump.run_for(minutes(1)).await;
            assert_eq!(
                desk.dev_access(),
                Some(access_of(&viewer())),
                "{effect:?} on {action} for {lasting} minutes"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_is_ended_early_while_the_table_is_down_ends_within_a_minute_of_its_return() {
    let (table, policies) = ("dynamodb:*", "eks:ListAssociatedAccessPolicies");
    for (is_deleted, failing) in [(true, &[table][..]), (false, &[table]), (false, &[table, policies])] {
        let desk = granted().await;
        for action in failing {
            desk.sandbox.inject(Fault::new(Effect::ServerError).on(action));
        }
        let stored = desk.stored_grants().remove(0);
        if is_deleted {
            desk.ssm.delete_parameter().name(&stored.name).send().await.unwrap();
        } else {
            let mut grant: Value = serde_json::from_str(&stored.value).unwrap();
            grant["expires"] = json!(desk.sandbox.now());
            desk.edit(stored.name.trim_start_matches("/undrift/"), &grant.to_string()).await;
        }
        assert_eq!(desk.changes_within(minutes(4)).await, NONE);
        desk.sandbox.clear_faults();
        assert_eq!(desk.changes_within(minutes(1)).await, [DROP_ADMIN], "{is_deleted} {failing:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_ends_within_a_minute_though_the_invocation_that_should_end_it_dies() {
    let desk = granted().await;
    desk.sandbox.inject(Fault::new(Effect::KillBefore).on("eks:DisassociateAccessPolicy").times(1));
    desk.pump.run_for(minutes(56)).await;
    assert_eq!(desk.dev_access(), Some(access_of(&viewer())));
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_was_written_by_an_invocation_that_died_still_ends() {
    for action in ["eks:CreateAccessEntry", "eks:AssociateAccessPolicy"] {
        let desk = Desk::with_dev(None);
        desk.sandbox.inject(
            Fault::new(Effect::Deny).when(|call| call.caller == OPERATOR && call.action == "PutItem"),
        );
        desk.sandbox.inject(Fault::new(Effect::KillAfter).on(action).function_only().times(1));
        desk.grant(AS_ADMIN).await;
        assert!(desk.dev_access().is_some());
        desk.ssm.delete_parameter().name(&desk.stored_grants()[0].name).send().await.unwrap();
        desk.pump.run_for(minutes(2)).await;
        assert_eq!(desk.dev_access(), None, "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_is_revoked_before_reads_show_it_is_still_taken_away() {
    for (seed, always_stale) in (1..12).zip([true].into_iter().chain([false; 10])) {
        let desk = Desk::with_dev_in(
            World::deploy(seed, Stack::default()),
            Entry::new(DEV).with_policy(EDIT, &["web"]),
        );
        let standing = desk.dev_access();
        desk.sandbox.set_conditions(|it| (it.lag, it.always_stale) = (seconds(20), always_stale));
        desk.grant(&format!("--policy {EDIT} --scope cluster")).await.ends(Exit::Well);
        assert_ne!(desk.dev_access(), standing);
        desk.ssm.delete_parameter().name(&desk.stored_grants()[0].name).send().await.unwrap();
        desk.pump.run_for(seconds(95)).await;
        assert_eq!(desk.dev_access(), standing, "seed {seed}");
        assert!(desk.changes().iter().all(|change| change.starts_with("Associate")), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_admin_outlives_its_grant_until_there_is_another() {
    let desk = Desk::with_dev(None);
    desk.grant(&format!("{AS_ADMIN} --policy {EDIT}")).await.ends(Exit::Well);
    desk.sandbox.remove_entry("prod", &role_arn("admin"));
    desk.changes();
    assert_eq!(
        desk.changes_within(minutes(70)).await,
        [format!("DisassociateAccessPolicy policyArn={EDIT}")]
    );
    desk.run("doctor").await.ends(Exit::Error).says("undrift has not seen its access go");
    desk.run("grant").await.says("expired at");
    desk.revoke().await.ends(Exit::Drift).says("last admin").says("some of its access remains");

    desk.sandbox.add_entry("prod", Entry::new(&role_arn("admin")).with_policy(ADMIN, &[]));
    assert_eq!(desk.changes_within(minutes(35)).await, ["DeleteAccessEntry"]);
    desk.assert_grants_are_gone().await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_whose_cluster_is_gone_is_deleted_too() {
    let desk = granted().await;
    desk.sandbox.remove_cluster("prod");
    assert_eq!(desk.changes_within(minutes(60)).await, NONE);
    assert_eq!(desk.stored_grants().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_event_reads_the_grants_in_the_same_round_trip_as_the_documents() {
    let desk = Desk::with_dev(viewer());
    desk.declare_dev(VIEWS);
    desk.sandbox.set_conditions(|it| it.latency = Duration::from_millis(40));
    desk.associate(DEV, ADMIN, &[]).await;
    desk.pump.run_for(seconds(20)).await;
    let calls = desk.sandbox.take_calls();
    let reads =
        calls.iter().filter(|call| ["GetParametersByPath", "DescribeAccessEntry"].contains(&&*call.action));
    let first = Vec::from_iter(reads.take(5));
    assert!(first.iter().any(|call| call.to_string().contains("/undrift/terraform/")));
    assert!(first.iter().any(|call| call.params["Path"] == "/undrift/grants/prod"));
    assert!(first.iter().all(|call| call.time == first[0].time), "{first:#?}");
}

/// `stored/grant-v1.json` has a grant, and its entry's record, as they were stored half-way through the grant.
#[tokio::test(start_paused = true)]
async fn a_grant_that_an_earlier_release_stored_is_listed_and_ended() {
    let stored: Value = serde_json::from_str(include_str!("../../stored/grant-v1.json")).unwrap();
    let desk = Desk::with_dev(Entry::new(DEV).with_policy(EDIT, &["api", "web"]).with_groups(&["ops"]));
    desk.sandbox.set_parameter(stored["name"].as_str().unwrap(), stored["value"].as_str().unwrap());
    stored["items"].as_array().unwrap().iter().for_each(|item| desk.sandbox.add_item(item.clone()));
    desk.run("grant").await.says("AmazonEKSEditPolicy (namespace:api) and the group ops").says("INC-4711");
    assert_eq!(desk.changes_within(minutes(59)).await, NONE);
    desk.pump.run_for(minutes(2)).await;
    assert_eq!(desk.dev_access(), Some(access_of(&Entry::new(DEV).with_policy(EDIT, &["web"]))));
}

#[tokio::test(start_paused = true)]
#[ignore = "writes a file"]
async fn record_a_grant_in_mid_work() {
    let desk = Desk::with_dev(Entry::new(DEV).with_policy(EDIT, &["web"]));
    desk.grant(&format!("--policy {EDIT} --scope namespace:api --group ops")).await.ends(Exit::Well);
    desk.pump.run_for(minutes(30)).await;
    let Parameter { name, value, .. } = desk.stored_grants().remove(0);
    let items =
        [desk.sandbox.items(DEV_ENTRY), desk.sandbox.items("wait"), desk.sandbox.items("history")].concat();
    let stored = json!({"name": name, "value": value, "items": items});
    std::fs::write("tests/it/stored/grant-new.json", format!("{stored:#}\n")).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_grant_from_a_clock_that_runs_ahead_ends_when_its_parameter_is_deleted() {
    let desk = Desk::with_dev(viewer());
    let (now, place) = (desk.sandbox.now(), "grants/prod/aws/123456789012/role/dev/1");
    let grant = json!({
        "version": 1, "accessPolicies": {ADMIN: {"type": "cluster"}}, "expires": now + minutes(60),
        "reason": "r", "grantedBy": OPERATOR, "grantedAt": now + minutes(14),
    });
    desk.edit(place, &grant.to_string()).await;
    assert_eq!(desk.changes_within(minutes(1)).await, [ADD_ADMIN]);
    desk.ssm.delete_parameter().name(format!("/undrift/{place}")).send().await.unwrap();
    assert_eq!(desk.changes_within(seconds(10)).await, [DROP_ADMIN]);
}

#[tokio::test(start_paused = true)]
async fn an_admin_by_grant_does_not_take_over_from_the_last_standing_admin() {
    let desk = granted().await;
    let absent = format!("accessEntries: [{{principalArn: '{}', state: absent}}]", role_arn("admin"));
    desk.edit("clusters/prod/admin", &absent).await;
    assert_eq!(desk.changes_within(minutes(56)).await, [DROP_ADMIN]);
    desk.run("plan").await.says("last admin");
}

#[tokio::test(start_paused = true)]
async fn an_admin_whose_grant_is_deleted_and_not_yet_taken_away_does_not_take_over_either() {
    let desk = granted().await;
    // No event tells of this.
    desk.sandbox.remove_parameter(&desk.stored_grants()[0].name);
    let absent = format!("accessEntries: [{{principalArn: '{}', state: absent}}]", role_arn("admin"));
    desk.declare("clusters/prod/admin", &absent);
    let admin = format!("cluster/prod/{}", role_arn("admin")).parse().unwrap();
    desk.operator().request_check(&admin).await.unwrap();
    assert_eq!(desk.changes_within(minutes(1)).await, crate::shorthand::NONE);

    desk.pump.fire(Schedule::Sweep);
    assert_eq!(desk.changes_within(minutes(1)).await, [DROP_ADMIN]);
    desk.run("plan").await.says("last admin");
}

#[tokio::test(start_paused = true)]
async fn a_grant_ends_though_the_only_standing_admin_is_newer_and_is_to_be_removed_too() {
    let (desk, newer) = (granted().await, role_arn("newer"));
    desk.sandbox.remove_entry("prod", &role_arn("admin"));
    desk.declare(
        "clusters/prod/admin",
        &format!("accessEntries: [{{principalArn: '{newer}', state: absent}}]"),
    );
    desk.sandbox.add_principal(&newer);
    desk.eks.create_access_entry().cluster_name("prod").principal_arn(&newer).send().await.unwrap();
    desk.associate(&newer, ADMIN, &[]).await;
    desk.changes();
    assert_eq!(desk.changes_within(minutes(56)).await, [DROP_ADMIN]);
    assert_eq!(desk.sandbox.entry("prod", &newer).unwrap().policies.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_needs_no_write_and_is_over_before_the_table_recovers_still_reaches_the_history() {
    let desk = Desk::with_dev(viewer());
    for action in ["PutItem", "BatchWriteItem"] {
        desk.sandbox.inject(Fault::new(Effect::ServerError).on(action));
    }
    let now = desk.sandbox.now();
    let grant = json!({
        "version": 1, "accessPolicies": {VIEW: {"type": "cluster"}}, "expires": now + minutes(2),
        "reason": "r", "grantedBy": OPERATOR, "grantedAt": now,
    });
    desk.edit("grants/prod/aws/123456789012/role/dev/1", &grant.to_string()).await;
    desk.pump.run_for(minutes(5)).await;
    desk.sandbox.clear_faults();
    assert_eq!(desk.changes_within(minutes(30)).await, crate::shorthand::NONE);
    let history = desk.run("history --output json").await.json();
    let mut findings = history["history"].as_array().unwrap().iter();
    assert!(findings.any(|finding| finding["grants"][0]["status"] == "active"), "{history:#}");
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_created_just_after_a_grants_own_was_deleted_is_not_taken_for_it() {
    let desk = Desk::with_dev(None);
    desk.declare_admin("");
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    desk.pump.run_for(minutes(1)).await;
    desk.sandbox.set_conditions(|it| (it.lag, it.always_stale) = (seconds(20), true));
    while desk.dev_access().is_some() {
        desk.pump.run_for(seconds(1)).await;
    }
    desk.eks.create_access_entry().cluster_name("prod").principal_arn(DEV).send().await.unwrap();
    desk.changes();
    assert_eq!(desk.changes_within(minutes(5)).await, crate::shorthand::NONE);
    assert!(desk.dev_access().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_grant_ends_on_time_though_the_last_tick_before_its_end_is_lost() {
    for minute in 0..5 {
        let desk = Desk::with_dev(viewer());
        desk.pump.run_for(minutes(minute)).await;
        desk.grant(AS_ADMIN).await.ends(Exit::Well);
        assert_eq!(desk.changes_within(minutes(55) + seconds(1)).await, [ADD_ADMIN]);
        desk.pump.set_schedule(Schedule::Tick, false);
        assert_eq!(desk.changes_within(minutes(5) + seconds(10)).await, [DROP_ADMIN], "from minute {minute}");
    }
}

#[tokio::test(start_paused = true)]
async fn grant_waits_for_a_scope_that_a_document_also_asks_for() {
    let desk = Desk::with_dev(Entry::new(DEV).with_policy(ADMIN, &["web"]));
    desk.declare_dev(&format!("accessPolicies: [{{policyArn: {ADMIN}, accessScope: cluster}}]"));
    desk.run(&format!("grant {DEV_ENTRY} {AS_ADMIN} --reason r --yes")).await.ends(Exit::Well);
    assert_eq!(desk.changes(), [ADD_ADMIN]);
}

#[tokio::test(start_paused = true)]
async fn polls_while_the_table_is_down_do_not_each_schedule_the_grants_end() {
    let desk = granted().await;
    desk.pump.run_for(minutes(50)).await;
    desk.sandbox.inject(Fault::new(Effect::ServerError).on("dynamodb:*"));
    desk.associate(DEV, EDIT, &[]).await;
    desk.pump.run_for(minutes(2)).await;
    let waiting = undrift::sandbox::Queue::ALL.map(|queue| desk.sandbox.messages(queue)).concat();
    // Two of them are the check at the grant's end and the one after it, which a tick has queued.
    assert!((3..=5).contains(&waiting.len()), "{waiting:#?}");
    desk.sandbox.clear_faults();
    desk.pump.run_for(minutes(4)).await;
    assert_eq!(desk.dev_access(), Some(access_of(&viewer().with_policy(EDIT, &[]))));
}

#[tokio::test(start_paused = true)]
async fn revoke_claims_no_success_while_the_table_cannot_be_read() {
    let desk = granted().await;
    desk.sandbox.inject(Fault::new(Effect::ServerError).on("dynamodb:BatchGetItem"));
    desk.revoke().await.ends(Exit::Error).says("record could not be read").hides("Only the standing access");
    desk.sandbox.clear_faults();
    assert_eq!(desk.changes_within(minutes(1)).await, [DROP_ADMIN]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_someone_makes_just_after_a_grant_is_undeclared() {
    let desk = Desk::with_dev(None);
    desk.declare_admin("undeclared: report");
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    desk.pump.run_for(minutes(60) + seconds(40)).await;
    desk.eks.create_access_entry().cluster_name("prod").principal_arn(DEV).send().await.unwrap();
    desk.associate(DEV, ADMIN, &[]).await;
    desk.changes();
    assert_eq!(desk.changes_within(minutes(5)).await, NONE);
    desk.run("history").await.says("[critical]").says("[held: undeclared]");
}

#[tokio::test(start_paused = true)]
async fn a_grant_writes_what_a_document_also_asks_for_while_another_is_broken() {
    let desk = Desk::with_dev(Entry::new(DEV));
    desk.declare_dev(VIEWS);
    desk.declare("clusters/prod/other", "accessEntries: [");
    desk.grant(&format!("--policy {VIEW} --scope cluster")).await.ends(Exit::Well);
    assert_eq!(desk.dev_access(), Some(access_of(&viewer())));
    desk.changes();
    assert_eq!(desk.changes_within(minutes(65)).await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_stored_check_of_an_entry_with_a_grant_goes_on_until_it_has_read_the_record() {
    let desk = granted().await;
    desk.sandbox.remove_parameter(&desk.stored_grants()[0].name);
    desk.sandbox.inject(Fault::new(Effect::ServerError).on("dynamodb:*"));
    desk.sandbox.send(undrift::sandbox::Queue::Access, include_str!("../../stored/granted-check.json"));
    assert_eq!(desk.changes_within(minutes(2)).await, NONE);
    desk.sandbox.clear_faults();
    assert_eq!(desk.changes_within(minutes(1)).await, [DROP_ADMIN]);
}

/// `stored/granted-entry.json` has the notes of an entry that a grant made, after and before EKS has answered.
#[test]
fn the_stored_notes_of_a_grants_own_entry_open_whole() {
    let stored: Value = serde_json::from_str(include_str!("../../stored/granted-entry.json")).unwrap();
    let notes: Vec<undrift::plan::Granted> = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(notes).unwrap(), stored);
}

//! `expires` in documents, pauses that delay an end, and conflicts beside excess access.

use super::*;

const DROP_EDIT: &str = "DisassociateAccessPolicy policyArn=AmazonEKSEditPolicy";

/// The fields of an entry that views for good, and edits for this long.
fn editing_for(desk: &Desk, time: Duration) -> String {
    let edit =
        format!("{{policyArn: {EDIT}, accessScope: cluster, expires: '{}'}}", desk.sandbox.now() + time);
    format!("accessPolicies: [{{policyArn: {VIEW}, accessScope: cluster}}, {edit}]")
}

fn entry_document(fields: &str) -> String {
    format!("accessEntries: [{{principalArn: '{DEV}', {fields}}}]")
}

#[tokio::test(start_paused = true)]
async fn a_policy_with_its_own_expires_goes_and_the_rest_of_the_entry_stays() {
    for ownership in ["exact", "additive"] {
        let desk = Desk::with_dev(viewer());
        let fields =
            format!("ownership: {{accessPolicies: {ownership}}}, {}", editing_for(&desk, minutes(30)));
        desk.edit("clusters/prod/dev", &entry_document(&fields)).await;
        assert_eq!(desk.changes_within(minutes(29)).await.len(), 1);
        desk.run(&format!("explain {DEV_ENTRY}")).await.ends(Exit::Well).says("[expires 2026-");
        assert_eq!(desk.changes_within(seconds(65)).await, [DROP_EDIT]);

        desk.pump.run_for(minutes(1)).await;
        desk.associate(DEV, EDIT, &[]).await;
        desk.run(&format!("accept {DEV_ENTRY} --yes"))
            .await
            .ends(Exit::Drift)
            .says("it has expired: change its `expires`");
        desk.pump.run_for(minutes(1)).await;
        assert_eq!(desk.dev_access(), Some(access_of(&viewer())));
    }
}

#[tokio::test(start_paused = true)]
async fn the_example_adds_to_an_entry_and_leaves_its_standing_access() {
    let developer = Entry::new(&role_arn("developer")).with_policy(VIEW, &[]);
    let desk = Desk::with_dev(developer.clone());
    desk.sandbox.add_principal(&role_arn("vendor-support"));
    let example = std::fs::read_to_string("examples/temporary-access/clusters/prod/team.yaml").unwrap();
    let end = (desk.sandbox.now() + minutes(60)).to_string();
    desk.write("clusters/prod/team.yaml", example.replace("2030-01-05T18:00:00Z", &end));
    desk.run("push DIR --yes").await.ends(Exit::Well);
    let access = |role| desk.sandbox.entry("prod", &role_arn(role)).as_ref().map(access_of);
    desk.pump.run_for(minutes(5)).await;
    assert_eq!(access("developer"), Some(access_of(&developer.clone().with_policy(EDIT, &["payments"]))));
    assert!(access("vendor-support").is_some());
    desk.pump.run_for(minutes(56)).await;
    assert_eq!((access("developer"), access("vendor-support")), (Some(access_of(&developer)), None));
}

#[tokio::test(start_paused = true)]
async fn an_expires_that_could_never_act_is_an_error_and_accept_keeps_one_that_can() {
    let desk = Desk::with_dev(viewer().with_policy(EDIT, &[]).with_groups(&["ops"]));
    let fields = editing_for(&desk, minutes(30));
    for (fields, cause) in [
        (format!("ignore: [accessPolicies], {fields}"), "would never be removed"),
        (format!("initial: [accessPolicies], {fields}"), "would never be removed"),
        (fields.replace("Z'", "'"), "with its zone"),
    ] {
        desk.write("clusters/prod/dev.yaml", entry_document(&fields));
        desk.run("validate DIR").await.ends(Exit::Error).says(cause);
    }
    desk.declare("shared/dev", &format!("match: {{clusters: [prod]}}\n{}", entry_document(&fields)));
    desk.run(&format!("accept {DEV_ENTRY} --yes")).await.ends(Exit::Well);
    assert_eq!(desk.changes_within(minutes(31)).await, [DROP_EDIT]);
}

#[tokio::test(start_paused = true)]
async fn access_that_has_run_out_ends_while_an_unrelated_document_is_broken() {
    for (broken, is_related) in
        [("accessEntries: [{roleName: devops", false), ("accessEntries: [{roleName: DEV", true)]
    {
        for is_whole in [false, true] {
            let desk = Desk::with_dev(viewer().with_policy(EDIT, &[]).with_groups(&["undeclared"]));
            let whole = format!("expires: '{}'", desk.sandbox.now() + minutes(30));
            desk.declare_dev(&if is_whole { whole } else { editing_for(&desk, minutes(30)) });
            desk.declare("clusters/prod/other", broken);
            // This sweep is the first that undrift hears of the expiry.
            desk.pump.fire(Schedule::Sweep);
            assert_eq!(desk.changes_within(minutes(29)).await, NONE);
            let end = Vec::from_iter((!is_related).then_some(if is_whole {
                "DeleteAccessEntry"
            } else {
                DROP_EDIT
            }));
            assert_eq!(desk.changes_within(seconds(65)).await, end, "{broken}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_warns_of_each_expiry_that_it_will_delay() {
    let desk = Desk::with_dev(viewer().with_policy(EDIT, &[]));
    desk.declare_dev(&format!(
        "expires: '{}', {}",
        desk.sandbox.now() + minutes(300),
        editing_for(&desk, minutes(90))
    ));
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    let (of_grant, of_policy) = (format!("the granted {ADMIN} (cluster)"), EDIT.to_owned());
    for (what, delayed) in [
        ("cluster/prod --for 30m".into(), vec![]),
        (format!("cluster/prod/{} --for 9h", role_arn("admin")), vec![]),
        ("--all --for 9h".into(), vec![of_grant.clone(), of_policy.clone(), "the entry".into()]),
        (format!("{DEV_ENTRY} --for 70m"), vec![of_grant.clone()]),
    ] {
        let ran = desk.run(&format!("pause {what} --reason r --yes -o json")).await.ends(Exit::Well);
        assert_eq!(ran.err.matches("and this pause keeps it until").count(), delayed.len(), "{what}");
        let listed = ran.json()["delayed"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["access"].clone())
            .collect::<Value>();
        assert_eq!(listed, json!(delayed));
        desk.run("resume --all --yes").await.ends(Exit::Well);
    }

    // The warning comes before the question, and a pause goes ahead even if the expiries cannot be read.
    desk.answering("pause --all --for 2h --reason r", || "n")
        .await
        .says(&format!("{of_policy} of {DEV_ENTRY} expires at"));
    desk.sandbox.inject(Fault::new(Effect::Deny).on("ssm:GetParametersByPath").times(1));
    desk.run("pause --all --for 70m --reason r --yes")
        .await
        .ends(Exit::Well)
        .says("this may delay the end of a grant");
    desk.changes();
    assert_eq!(desk.changes_within(minutes(69)).await, NONE);
    assert_eq!(desk.changes_within(minutes(2)).await, [DROP_ADMIN]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_over_one_value_does_not_shelter_excess_access_beside_it() {
    let editing = |scope| format!("accessPolicies: [{{policyArn: {EDIT}, accessScope: '{scope}'}}]");
    for (one, other) in [
        (editing("namespace:web"), editing("namespace:api")),
        ("username: one".into(), "username: other".into()),
        ("kubernetesGroups: [one]".into(), "kubernetesGroups: [other]".into()),
        ("expires: 2020-01-01T00:00:00Z".into(), "state: present".into()),
        ("state: absent".into(), "state: present".into()),
        ("state: present".into(), "state: absent".into()),
    ] {
        let desk = Desk::with_dev(Entry::new(DEV).with_policy(ADMIN, &[]));
        desk.declare_dev(&one);
        desk.declare("clusters/prod/other", &entry_document(&other));
        desk.pump.fire(Schedule::Sweep);
        assert_eq!(desk.changes_within(minutes(5)).await, [DROP_ADMIN], "{one} and {other}");
    }
}

#[tokio::test(start_paused = true)]
async fn documents_that_differ_on_when_access_ends_agree_once_both_times_have_passed() {
    let desk = Desk::with_dev(viewer().with_policy(EDIT, &[]));
    let fields = |policy, entry| {
        format!("expires: '{}', {}", desk.sandbox.now() + minutes(entry), editing_for(&desk, minutes(policy)))
    };
    desk.declare_dev(&fields(10, 40));
    desk.declare("clusters/prod/other", &entry_document(&fields(20, 30)));
    desk.pump.fire(Schedule::Sweep);
    assert_eq!(desk.changes_within(minutes(19)).await, NONE);
    assert_eq!(desk.changes_within(minutes(20)).await, [DROP_EDIT]);
    assert_eq!(desk.changes_within(minutes(2)).await, ["DeleteAccessEntry"]);
}

#[tokio::test(start_paused = true)]
async fn a_grants_end_leaves_a_policy_that_two_documents_want_until_different_times() {
    let desk = Desk::with_dev(viewer());
    desk.grant(&format!("--policy {EDIT} --scope cluster")).await.ends(Exit::Well);
    desk.changes();
    desk.declare_dev(&editing_for(&desk, minutes(90)));
    desk.declare("clusters/prod/other", &entry_document(&editing_for(&desk, minutes(120))));
    assert_eq!(desk.changes_within(minutes(100)).await, NONE);
    desk.run("plan").await.says("[held: conflict]");
    assert_eq!(desk.changes_within(minutes(21)).await, [DROP_EDIT]);
}

#[tokio::test(start_paused = true)]
async fn only_an_expires_that_is_long_past_counts_against_the_sweeps_limit() {
    for (hours_ago, deleted) in [(1, 3), (365 * 24, 1)] {
        let desk = Desk::with_dev_in(World::with(&[("MaxChangesPerSweep", "1")]), None);
        let expires = desk.sandbox.now() - minutes(60 * hours_ago);
        let entries = ["a", "b", "c"].map(|role| {
            desk.sandbox.add_entry("prod", Entry::new(&role_arn(role)));
            json!({"principalArn": role_arn(role), "expires": expires})
        });
        desk.declare(
            "shared/team",
            &json!({"match": {"clusters": ["*"]}, "accessEntries": entries}).to_string(),
        );
        desk.pump.fire(Schedule::Sweep);
        assert_eq!(desk.changes_within(minutes(20)).await.len(), deleted);
    }
}

#[tokio::test(start_paused = true)]
async fn access_expires_though_its_permission_set_has_two_roles() {
    let desk = Desk::with_dev(None);
    let role = |suffix| role_arn(&format!("aws-reserved/sso.amazonaws.com/AWSReservedSSO_Ops_{suffix}"));
    desk.sandbox.add_entry("prod", Entry::new(&role("0123456789abcdef")).with_policy(VIEW, &[]));
    desk.sandbox.add_principal(&role("fedcba9876543210"));
    let expires = desk.sandbox.now() + minutes(30);
    desk.edit("clusters/prod/ops", &format!("accessEntries: [{{permissionSet: Ops, expires: '{expires}'}}]"))
        .await;
    assert_eq!(desk.changes_within(minutes(29)).await, NONE);
    desk.run("plan").await.says("[held: unresolved]");
    assert_eq!(crate::shorthand::actions(&desk.changes_within(minutes(2)).await), ["DeleteAccessEntry"]);
}

//! What `grant` and `revoke` ask, say and refuse.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_grant_works_when_the_command_returns_and_the_history_has_who_why_and_until_when() {
    let desk = Desk::with_dev(viewer());
    desk.declare_dev(VIEWS);
    // The function does not run here, so the command itself writes.
    let line = format!("grant {DEV_ENTRY} {AS_ADMIN} --for 2h --reason INC-4711 --yes -o json");
    let (began, answer) = (desk.sandbox.now(), desk.run(&line).await.ends(Exit::Well).json());
    assert_eq!((desk.changes(), &answer["done"]), (vec![ADD_ADMIN.to_owned()], &json!(true)));
    let grant = json!({
        "name": desk.stored_grants()[0].name, "status": "active", "accessPolicies": {ADMIN: {"type": "cluster"}},
        "kubernetesGroups": [], "expires": began + minutes(120), "reason": "INC-4711", "grantedBy": OPERATOR, "grantedAt": began,
    });
    let mut listed = grant.clone();
    listed["target"] = DEV_ENTRY.into();
    assert_eq!(answer["grants"], json!([listed]));
    for scope in ["", "cluster/prod", DEV_ENTRY] {
        assert_eq!(desk.run(&format!("grant {scope} -o json")).await.json()["grants"], json!([listed]));
    }
    desk.run("grant cluster/staging").await.ends(Exit::Well).says("Nothing is granted.");
    let words = format!(
        "{ADMIN} (cluster), granted by {OPERATOR} until {}: INC-4711",
        undrift::model::clock(began + minutes(120))
    );
    for command in ["grant", "doctor", "history", &format!("explain {DEV_ENTRY}")] {
        desk.run(command).await.ends(Exit::Well).says(&words);
    }
    assert!(desk.sandbox.take_notifications().iter().any(|it| format!("{it:?}").contains(&words)));

    desk.pump.run_for(minutes(130)).await;
    let history = desk.run("history -o json").await.json()["history"].clone();
    let statuses =
        Value::from_iter(history.as_array().unwrap().iter().map(|it| it["grants"][0]["status"].clone()));
    assert_eq!((&history[0]["grants"], statuses), (&json!([grant]), json!(["active", "expired"])));
    desk.run("grant").await.says("Nothing is granted.");
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_may_not_write_to_eks_waits_for_the_function() {
    for may_use_table in [false, true] {
        let desk = Desk::with_dev(viewer());
        desk.sandbox.inject(Fault::new(Effect::Deny).when(move |call| {
            let is_allowed = call.service == "ssm" || (may_use_table && call.service != "eks");
            call.caller == OPERATOR && call.write && !is_allowed
        }));
        assert_eq!(desk.grant(AS_ADMIN).await.ends(Exit::Well).err, "");
        assert_eq!(brief(desk.take_writes()), [ADD_ADMIN]);
        desk.pump.run_for(minutes(5)).await;
        assert_eq!(desk.revoke().await.ends(Exit::Well).err, "");
        assert_eq!(brief(desk.take_writes()), [DROP_ADMIN]);
        desk.run("history").await.says(&format!("revoked by {OPERATOR}")).hides("denied");

        // Here the function never runs.
        let line = format!("grant {DEV_ENTRY} {AS_ADMIN} --reason r --yes");
        desk.run(&line)
            .await
            .ends(Exit::Drift)
            .says("is not in effect")
            .says("The function did not do it in time");
    }
}

#[tokio::test(start_paused = true)]
async fn revoke_ends_all_of_a_principals_grants_before_it_returns() {
    let desk = Desk::with_dev(viewer());
    desk.revoke().await.ends(Exit::Error).says("has no grant to revoke");
    assert_eq!(desk.written(), NONE);
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    desk.grant("--group ops").await.ends(Exit::Well);
    let answer = desk.run(&format!("revoke {DEV_ENTRY} --yes -o json")).await.ends(Exit::Well).json();
    assert_eq!(desk.dev_access(), Some(access_of(&viewer())));
    assert_eq!([&answer["grants"][0]["revokedBy"], &answer["grants"][1]["status"]], [OPERATOR, "revoked"]);
    desk.run("grant").await.says("Nothing is granted.");
    desk.revoke().await.ends(Exit::Error).says("has no grant to revoke");
    desk.changes();
    desk.assert_grants_are_gone().await;
}

#[tokio::test(start_paused = true)]
async fn a_second_grant_extends_the_first_or_ends_by_itself() {
    let desk = Desk::with_dev(viewer());
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    desk.pump.run_for(minutes(30)).await;
    desk.grant(&format!("{AS_ADMIN} --for 2h")).await.ends(Exit::Well).hides("lasts longer");
    desk.grant(&format!("{AS_ADMIN} --group ops --for 10m"))
        .await
        .ends(Exit::Well)
        .says("an earlier grant lasts longer");
    desk.pump.run_for(minutes(11)).await;
    assert_eq!(desk.dev_access(), Some(access_of(&viewer().with_policy(ADMIN, &[]))));
    assert_eq!(desk.changes().iter().filter(|change| change.contains(ADMIN)).count(), 1);
    assert_eq!((desk.changes_within(minutes(108)).await.len(), desk.stored_grants().len()), (0, 1));
    assert_eq!(desk.changes_within(minutes(2)).await, [DROP_ADMIN]);
    desk.assert_grants_are_gone().await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_granted_or_revoked_without_a_yes() {
    let desk = Desk::with_dev(viewer());
    let line = format!("grant {DEV_ENTRY} {AS_ADMIN} --reason {{{{why}}}}");
    desk.run(&line).await.ends(Exit::Error).says("add --yes");
    desk.answering(&line, || "n").await.ends(Exit::Error).says(ADMIN).says("for 1h from now?");
    assert_eq!(desk.written(), NONE);
    desk.answering(&line, || "y").await.ends(Exit::Well);
    desk.run("grant").await.says(": {{why}}");
    desk.written();
    desk.answering(&format!("revoke {DEV_ENTRY}"), || "n").await.ends(Exit::Error).says(ADMIN);
    assert_eq!(desk.written(), NONE);
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_cannot_work_is_refused_and_not_stored() {
    let desk = Desk::with_dev(viewer());
    desk.sandbox.add_entry("prod", Entry::of_type(&role_arn("node"), "EC2_LINUX"));
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("team/ops")));
    let to = |role: &str| format!("cluster/prod/{} {AS_ADMIN} --reason r", role_arn(role));
    let dev = |rest: &str| format!("{DEV_ENTRY} {rest}");
    for (line, cause) in [
        (dev(AS_ADMIN), "--reason"),
        (dev("--reason r"), "--policy"),
        (dev(&format!("--policy {VIEW} --reason r")), "--scope"),
        (dev(&format!("--policy {VIEW} --scope web --reason r")), "like `namespace:web,api`"),
        (dev(&format!("--policy {VIEW} --scope namespace: --reason r")), "at least one namespace"),
        (dev("--policy AmazonEKSVeiwPolicy --scope cluster --reason r"), "did you mean AmazonEKSViewPolicy?"),
        (dev("--group system:masters --reason r"), "EKS refuses groups"),
        (dev(&format!("{AS_ADMIN} --reason r --for 31d")), "at most 30d"),
        (dev(&format!("{AS_ADMIN} --reason {}", "r".repeat(201))), "200 characters"),
        (format!("cluster/prod {AS_ADMIN} --reason r"), "for one principal"),
        (to("dev").replace("prod", "prd"), "did you mean cluster/prod?"),
        (to("nobody"), "IAM has no such principal"),
        (to("ops"), "differs only by its path"),
        (to("node"), "takes no grant"),
    ] {
        desk.run(&format!("grant {line} --yes")).await.ends(Exit::Error).says(cause);
    }
    for (fields, cause) in [
        ("state: absent", "which no grant overrides"),
        ("ignore: [accessPolicies]", "ignores accessPolicies"),
    ] {
        desk.declare_dev(fields);
        desk.run(&format!("grant {} --yes", to("dev"))).await.ends(Exit::Error).says(cause);
    }
    assert_eq!(desk.written(), NONE);

    desk.declare_dev(VIEWS);
    desk.run("pause cluster/prod --reason freeze --yes").await.ends(Exit::Well);
    desk.grant(AS_ADMIN).await.ends(Exit::Error).says("nothing was granted: it would be held (paused)");
    let reporting = Desk::with_dev_in(World::with(&[("Mode", "report")]), viewer());
    reporting.grant(AS_ADMIN).await.ends(Exit::Error).says("held (report-mode)");
    assert_eq!((desk.stored_grants().len(), reporting.stored_grants().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn declaring_a_principal_absent_ends_its_grant() {
    let desk = Desk::with_dev(viewer());
    desk.grant(AS_ADMIN).await.ends(Exit::Well);
    desk.pump.run_for(minutes(1)).await;
    desk.edit("clusters/prod/ban", &format!("accessEntries: [{{principalArn: '{DEV}', state: absent}}]"))
        .await;
    assert_eq!(desk.changes_within(minutes(65)).await, [ADD_ADMIN, "DeleteAccessEntry"]);
    desk.assert_grants_are_gone().await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_eks_refuses_fails_the_command_and_shelters_nothing() {
    let desk = Desk::with_dev(viewer());
    desk.declare_dev(VIEWS);
    let refusal = Fault::new(Effect::fail("InvalidParameterException", "not today"));
    desk.sandbox
        .inject(refusal.on("eks:AssociateAccessPolicy").carrying(&undrift::sandbox::policy_arn(EDIT)));
    desk.grant(&format!("--policy {EDIT} --scope cluster"))
        .await
        .ends(Exit::Error)
        .says("not today")
        .says("undrift revoke");
    desk.pump.run_for(minutes(10)).await;
    desk.associate(DEV, ADMIN, &[]).await;
    desk.pump.run_for(seconds(20)).await;
    assert_eq!(desk.dev_access(), Some(access_of(&viewer())));
}

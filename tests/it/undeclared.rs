//! How undeclared access is shown and rated, and which entries pass as a node's or an AWS service's.

use serde_json::{Value, json};
use undrift::engine::Options;
use undrift::model::{Reason, Report, Severity, Status};
use undrift::sandbox::{Effect, Entry, Fault, Instance, START, Schedule, policy_arn, role_arn};

use crate::shorthand::*;
use crate::world::World;

const ARGO: &str = "AmazonEKSArgoCDPolicy";

/// Returns the severity and the text of each message since they were last taken.
fn mails(world: &World) -> Vec<(String, String)> {
    let all = world.sandbox.take_notifications().into_iter();
    all.map(|mail| (mail.attributes["severity"].clone(), mail.message)).collect()
}

#[track_caller]
fn assert_one_mail(world: &World, severity: &str, text: &str) {
    let mails = mails(world);
    assert!(mails.len() == 1 && mails[0].0 == severity && mails[0].1.contains(text), "{mails:#?}");
}

fn severity(report: &Report) -> Option<Severity> {
    report.resources[0].severity
}

async fn sweep_for_an_hour(world: &World) -> Vec<String> {
    world.pump.fire(Schedule::Sweep);
    world.writes_in(3600).await
}

#[tokio::test(start_paused = true)]
async fn an_undeclared_entry_is_shown_with_its_access_and_each_change_to_that_is_one_new_finding() {
    let world = World::new().guarding("report", []);
    world.create_entry(INTRUDER, &["ops"]).await;
    assert_eq!(world.writes_in(60).await, NONE);
    assert_one_mail(&world, "high", "The entry has the group ops.");

    world.associate(INTRUDER, ADMIN, &["web"]).await;
    assert_eq!(world.writes_in(60).await, NONE);
    assert_one_mail(&world, "high", &format!("has {ADMIN} in the namespace web and the group ops."));

    world.associate(INTRUDER, ADMIN, &[]).await;
    assert_eq!(sweep_for_an_hour(&world).await, NONE);
    assert_one_mail(&world, "critical", &format!("has {ADMIN} on the whole cluster and the group ops."));

    let plan = json!(world.plan(INTRUDER_ENTRY).await);
    let access = json!({"accessPolicies": {ADMIN: {"type": "cluster"}}, "kubernetesGroups": ["ops"]});
    assert_eq!(plan["resources"][0]["severity"], "critical");
    assert_eq!(plan["resources"][0]["changes"][0]["access"], access);

    let update = world.eks.update_access_entry().cluster_name("prod").principal_arn(INTRUDER);
    update.username("root").send().await.unwrap();
    assert_eq!(world.writes_in(60).await, NONE);
    assert_one_mail(&world, "critical", "on the whole cluster and the username root.");
}

#[tokio::test(start_paused = true)]
async fn a_deletion_says_what_the_entry_had_and_an_expiry_says_when_it_ran_out() {
    let had = format!("undrift deleted the entry, which had {ADMIN} on the whole cluster.");
    let policy = format!("accessPolicies: [{{policyArn: {ADMIN}, accessScope: cluster}}]");
    for (declared, severity, text) in [
        (None, "critical", had.clone()),
        (Some("state: absent".into()), "critical", had.clone()),
        (
            Some(format!("expires: '{}', {policy}", START + minutes(20))),
            "low",
            format!("Access expired at 2026-01-05 09:20:00 UTC. {had}"),
        ),
    ] {
        let world = World::new().guarding("delete", [Entry::new(INTRUDER).with_policy(ADMIN, &[])]);
        if let Some::<String>(fields) = declared {
            world.declare(
                "clusters/prod/x",
                &format!("accessEntries: [{{principalArn: '{INTRUDER}', {fields}}}]"),
            );
        }
        assert_eq!(sweep_for_an_hour(&world).await, ["DeleteAccessEntry intruder"]);
        let last = mails(&world).pop().unwrap();
        assert!(last.0 == severity && last.1.contains(&text), "{last:?}");
        let stored = world.operator().history(START, |_| true).await.unwrap().pop().unwrap().resource;
        assert_eq!(stored.severity.unwrap().to_string(), severity);
        assert!(stored.changes[0].removal.access.as_ref().unwrap().is_cluster_admin());
    }
}

#[tokio::test(start_paused = true)]
async fn drift_is_rated_by_what_it_exposes() {
    use Severity::*;
    for (declared, expected) in [
        ("disableApiTermination: true", Some(High)),
        ("metadataOptions: {httpTokens: required}", Some(High)),
        ("securityGroups: [sg-00000000000000001]", Some(High)),
        ("monitoring: true, tags: {Team: web}", Some(Medium)),
        ("tags: {Team: web}", Some(Low)),
        ("disableApiTermination: false", None),
        ("noSuchField: true", Some(Medium)),
    ] {
        let instance = Instance::new(ID).with_groups(&["sg-00000000000000001", "sg-00000000000000002"]);
        let world = World::new().keeping(instance, &format!("instance: {{{declared}}}"));
        assert_eq!(severity(&world.plan(ID).await), expected, "{declared}");
    }
    let view = format!("accessPolicies: [{{policyArn: {VIEW}, accessScope: cluster}}]");
    let viewer = Entry::new(DEV).with_policy(VIEW, &[]);
    for (entry, expected) in [
        (viewer.clone().with_policy(ADMIN, &[]), Some(Critical)),
        (viewer.clone().with_policy(ADMIN, &["web"]), Some(High)),
        (viewer.clone().with_groups(&["ops"]), Some(High)),
        (Entry::new(DEV), Some(Medium)),
        (viewer, None),
    ] {
        let world = World::new().with_cluster([entry.clone()]).declaring(&view);
        assert_eq!(severity(&world.plan(DEV_ENTRY).await), expected, "{entry:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_subject_leads_with_the_severity_and_the_whole_name_of_the_role() {
    let name = "AWSReservedSSO_ThirtyTwoCharactersOfPermissionS_0123456789abcdef";
    let role = role_arn(&format!("aws-reserved/sso.amazonaws.com/eu-central-1/{name}"));
    let world = World::new().guarding("report", [Entry::new(&role).with_policy(ADMIN, &[])]);
    sweep_for_an_hour(&world).await;
    let subject = world.sandbox.take_notifications().remove(0).subject.unwrap();
    assert!(subject.starts_with(&format!("critical: {name} in prod")), "{subject}");
}

#[tokio::test(start_paused = true)]
async fn an_admin_is_crowded_out_neither_by_other_findings_nor_by_its_own_padding() {
    let others = (0..30).map(|n| Entry::new(&role_arn(&format!("a-{n}"))).with_policy(VIEW, &[]));
    let groups = Vec::from_iter((0..200).map(|n| format!("{n:060}")));
    let admin = Entry::new(INTRUDER).with_groups(&Vec::from_iter(groups.iter().map(String::as_str)));
    let world = World::new().guarding("report", others.chain([admin.with_policy(ADMIN, &[])]));
    sweep_for_an_hour(&world).await;
    let digest = world.sandbox.take_notifications().remove(0);
    assert!(digest.subject.as_ref().unwrap().starts_with("critical: intruder in prod"), "{digest:?}");
    assert_eq!(digest.attributes["severity"], "critical");
    assert!(digest.message.contains(&format!("has {ADMIN} on the whole cluster")), "{digest:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_entry_passes_only_if_nothing_but_services_can_assume_its_role() {
    let allow =
        |principal: Value| json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal});
    let ec2 = allow(json!({"Service": "ec2.amazonaws.com"}));
    let root = "arn:aws:iam::123456789012:root";
    for (statements, passes) in [
        (ec2.clone(), true),
        (json!([ec2, {"Effect": "Deny", "Action": "sts:AssumeRole", "Principal": {"AWS": root}}]), true),
        (json!([ec2, allow(json!({"AWS": root}))]), false),
        (json!([allow(json!({"Service": "ec2.amazonaws.com", "AWS": root}))]), false),
        (json!([allow(json!({"Federated": "arn:aws:iam::123456789012:oidc-provider/example.com"}))]), false),
        (json!([allow(json!("*"))]), false),
    ] {
        let world = World::new().guarding("revoke", []);
        world.sandbox.add_principal(INTRUDER);
        world.sandbox.set_trust_policy(INTRUDER, json!({"Version": "2012-10-17", "Statement": statements}));
        let request = world.eks.create_access_entry().cluster_name("prod").principal_arn(INTRUDER);
        request.r#type("EC2_LINUX").send().await.unwrap();
        world.pump.run_for(minutes(30)).await;
        let calls = world.sandbox.take_calls();
        let of_iam = Vec::from_iter(calls.iter().filter(|it| it.service == "iam").map(|it| &*it.action));
        assert_eq!(of_iam, ["GetRole"; 2], "one for the event, and one for its second check");
        assert!(!calls.iter().any(|call| call.by_function() && call.is_resource_write()));
        if passes {
            assert_eq!(mails(&world), []);
            assert_eq!(world.plan(INTRUDER_ENTRY).await.resources[0].status, Status::Unmanaged);
        } else {
            assert_one_mail(&world, "high", "The entry has the type EC2_LINUX and the group system:nodes.");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_entry_or_eks_s_own_with_other_access_is_reported_and_never_touched() {
    let linked = role_arn("aws-service-role/eks.amazonaws.com/AWSServiceRoleForAmazonEKS");
    let own = Entry::new(&linked).with_username("eks:managed").with_policy("AmazonEKSComputePolicy", &[]);
    let node = Entry::of_type(INTRUDER, "EC2").with_policy("AmazonEKSAutoNodePolicy", &[]);
    for entry in [own, node] {
        let world = World::new().guarding("revoke", [entry.clone()]);
        assert_eq!((sweep_for_an_hour(&world).await, mails(&world)), (vec![], vec![]));
        world.sandbox.add_entry("prod", entry.with_policy(ADMIN, &[]));
        assert_eq!(sweep_for_an_hour(&world).await, NONE);
        assert_one_mail(&world, "critical", &format!("it also has {ADMIN} on the whole cluster"));
        world.check("cluster/prod", &Options { insist: true, replace: true, ..Options::default() }).await;
        assert!(world.sandbox.take_resource_writes().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_false_node_entry_is_deleted_once_a_document_asks_for_that() {
    for is_role_gone in [false, true] {
        let world = World::new().guarding("revoke", [Entry::of_type(INTRUDER, "EC2_LINUX")]);
        let anyone = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}});
        world.sandbox.set_trust_policy(INTRUDER, json!({"Statement": [anyone]}));
        if is_role_gone {
            world.sandbox.remove_principal(INTRUDER);
        }
        assert_eq!(sweep_for_an_hour(&world).await, NONE);
        assert_one_mail(&world, if is_role_gone { "low" } else { "high" }, "declare `state: absent`");
        world
            .edit(
                "clusters/prod/x",
                &format!("accessEntries: [{{principalArn: '{INTRUDER}', state: absent}}]"),
            )
            .await;
        assert_eq!(world.writes_in(60).await, ["DeleteAccessEntry intruder"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_entry_needs_both_a_services_policy_and_its_trust_policy_and_loses_any_other_access() {
    let (strip, delete) = ("DisassociateAccessPolicy intruder", "DeleteAccessEntry intruder");
    for (policies, is_trusted, writes, left) in [
        (&[ARGO][..], true, &[][..], Some(ARGO)),
        (&[ARGO, ADMIN], true, &[strip], Some(ARGO)),
        (&[ARGO], false, &[strip, delete], None),
        (&[ADMIN], true, &[strip, delete], None),
    ] {
        let entry = policies.iter().fold(Entry::new(INTRUDER), |entry, name| entry.with_policy(name, &[]));
        let world = World::new().guarding("revoke", [entry]);
        if is_trusted {
            world.sandbox.trust_service(INTRUDER, "capabilities.eks.amazonaws.com");
        }
        assert_eq!(sweep_for_an_hour(&world).await, writes, "{policies:?} {is_trusted}");
        let policies =
            world.sandbox.entry("prod", INTRUDER).map(|it| Vec::from_iter(it.policies.into_keys()));
        assert_eq!(policies, left.map(|name| vec![policy_arn(name)]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_role_of_another_account_does_not_pass_by_the_name_of_a_local_service_role() {
    let foreign = Entry::new("arn:aws:iam::210987654321:role/intruder").with_policy(ARGO, &[]);
    let world = World::new().guarding("delete", [foreign]);
    world.sandbox.add_principal(INTRUDER);
    world.sandbox.trust_service(INTRUDER, "capabilities.eks.amazonaws.com");
    assert_eq!(sweep_for_an_hour(&world).await, ["DeleteAccessEntry intruder"]);
}

#[tokio::test(start_paused = true)]
async fn a_services_policy_is_not_sheltered_on_a_declared_role_that_people_assume() {
    let world = World::new().with_cluster([Entry::new(DEV)]).declaring("");
    world.associate(DEV, "AWSBackupFullAccessPolicyForRestore", &[]).await;
    assert_eq!(world.writes_in(5).await, ["DisassociateAccessPolicy dev"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_of_iam_is_neither_taken_for_safe_nor_a_reason_to_strip() {
    let empty = Effect::Reply("<GetRoleResponse><GetRoleResult/></GetRoleResponse>".into());
    for effect in [Effect::Deny, Effect::ServerError, Effect::Throttle, empty] {
        let entries =
            [Entry::of_type(&role_arn("node"), "EC2_LINUX"), Entry::new(INTRUDER).with_policy(ARGO, &[])];
        let world = World::new().guarding("revoke", entries);
        world.sandbox.inject(Fault::new(effect.clone()).on("GetRole"));
        world.pump.fire(Schedule::Sweep);
        assert_eq!(world.writes_in(720).await, NONE, "{effect:?}");
        let mails = mails(&world);
        let is_doubt =
            |(severity, text): &(String, String)| severity == "medium" && text.contains("iam:GetRole");
        assert!(mails.len() == 2 && mails.iter().all(is_doubt), "{effect:?} {mails:#?}");
        let plan = world.plan("cluster/prod").await;
        assert_eq!(reasons(&plan), [("state", Reason::Lockout), ("state", Reason::Undeclared)]);

        // Whatever IAM would answer, this policy is not the service's.
        world.associate(INTRUDER, EDIT, &[]).await;
        assert_eq!(world.writes_in(20).await, ["DisassociateAccessPolicy intruder"]);

        world.sandbox.clear_faults();
        if effect == Effect::Deny {
            world.pump.fire(Schedule::Sweep);
        }
        // A long chain of retries goes on through the five-minute tick.
        assert_eq!(world.writes_in(420).await, ["DeleteAccessEntry intruder"], "{effect:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn access_that_someone_gives_again_after_it_expired_is_no_routine_expiry() {
    let (policy, expires) =
        (format!("policyArn: {ADMIN}, accessScope: cluster"), "expires: 2025-12-01T00:00:00Z");
    for (fields, write) in [
        (format!("{expires}, accessPolicies: [{{{policy}}}]"), "DeleteAccessEntry intruder"),
        (format!("accessPolicies: [{{{policy}, {expires}}}]"), "DisassociateAccessPolicy intruder"),
    ] {
        let world = World::new().guarding("report", [Entry::new(INTRUDER).with_policy(ADMIN, &[])]);
        world.declare(
            "clusters/prod/x",
            &format!("accessEntries: [{{principalArn: '{INTRUDER}', {fields}}}]"),
        );
        assert_eq!(sweep_for_an_hour(&world).await, [write]);
        assert_one_mail(&world, "low", "Access expired at 2025-12-01 00:00:00 UTC.");

        if world.sandbox.entry("prod", INTRUDER).is_none() {
            world.create_entry(INTRUDER, &[]).await;
        }
        world.associate(INTRUDER, ADMIN, &[]).await;
        assert_eq!(world.writes_in(60).await, [write]);
        assert_one_mail(&world, "critical", "and someone gave it again after that.");
    }
}

#[tokio::test(start_paused = true)]
async fn beside_a_broken_document_an_entry_that_it_does_not_mention_is_reported_and_not_written() {
    for (undeclared, in_broken, is_reported) in
        [("revoke", "", true), ("ignore", "", false), ("report", "undeclared: ignore", false)]
    {
        let (mentioned, swept) = (role_arn("mentioned"), role_arn("swept"));
        let world = World::new().guarding(undeclared, [Entry::new(&mentioned), Entry::new(&swept)]);
        world.declare(
            "clusters/prod/x",
            &format!("{in_broken}\naccessEntries: [{{principalArm: '{mentioned}'}}]"),
        );
        world.create_entry(INTRUDER, &[]).await;
        world.associate(INTRUDER, ADMIN, &[]).await;
        world.associate(&mentioned, ADMIN, &[]).await;
        assert_eq!(world.writes_in(60).await, NONE);
        assert_eq!(sweep_for_an_hour(&world).await, NONE);
        let of_entries = mails(&world).into_iter().filter(|(_, text)| text.starts_with("cluster/prod/"));
        let found = Vec::from_iter(of_entries.map(|(severity, text)| {
            format!("{severity} {}", text.lines().next().unwrap().rsplit('/').next().unwrap())
        }));
        let expected = ["critical intruder: drifted", "high swept: drifted"];
        assert_eq!(found, if is_reported { &expected[..] } else { &[] }, "{undeclared}");
    }
}

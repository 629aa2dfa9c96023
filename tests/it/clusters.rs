//! No lockout.

use std::time::Duration;

use serde_json::json;
use undrift::engine::Options;
use undrift::model::{Reason, Status};
use undrift::sandbox::{Cluster, Effect, Entry, Fault, LOOP_LIMIT, START, Schedule, role_arn};

use crate::shorthand::*;
use crate::world::World;

fn admin_policy() -> String {
    format!("accessPolicies: [{{policyArn: {ADMIN}, accessScope: cluster}}]")
}

fn apply(replace: bool) -> Options<'static> {
    Options { insist: true, replace, ..Options::default() }
}

fn applied_actions(world: &World) -> Vec<String> {
    world.sandbox.take_resource_writes().into_iter().map(|call| call.action).collect()
}

/// A cluster that deletes the undeclared, with [`DEV`] as its declared admin.
fn pruning(others: impl IntoIterator<Item = Entry>) -> World {
    let world = World::new()
        .with_cluster(others.into_iter().chain([Entry::new(DEV).with_policy(ADMIN, &[])]))
        .declaring(&admin_policy());
    world.declare("clusters/prod/lock", "undeclared: delete");
    world.pump.set_schedule(Schedule::Tick, true);
    world
}

fn strays(count: usize) -> impl Iterator<Item = Entry> {
    (0..count).map(|n| Entry::new(&role_arn(&format!("stray-{n}"))))
}

#[tokio::test(start_paused = true)]
async fn an_undeclared_entry_is_deleted_after_ten_minutes_and_no_sooner() {
    let world = pruning([]);
    world.sandbox.add_principal(&role_arn("stray"));
    world
        .eks
        .create_access_entry()
        .cluster_name("prod")
        .principal_arn(role_arn("stray"))
        .send()
        .await
        .unwrap();
    world.pump.run_for(minutes(10) - Duration::from_secs(1)).await;
    assert_eq!(world.take_writes(), NONE);
    world.pump.run_for(Duration::from_secs(5)).await;
    assert_eq!(actions(&world.take_writes()), ["DeleteAccessEntry"]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_declared_within_its_grace_stays() {
    let world = pruning(strays(1));
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(5)).await;
    world
        .edit("clusters/prod/new", &format!("accessEntries: [{{principalArn: '{}'}}]", role_arn("stray-0")))
        .await;
    world.pump.run_for(minutes(30)).await;
    assert_eq!(world.take_writes(), NONE);
}

#[tokio::test(start_paused = true)]
async fn more_than_five_undeclared_entries_need_apply() {
    for (count, deleted) in [(5, 5), (6, 0)] {
        let world = pruning(strays(count));
        world.pump.fire(Schedule::Sweep);
        world.pump.run_for(minutes(30)).await;
        assert_eq!(actions(&world.take_writes()), vec!["DeleteAccessEntry"; deleted]);
        assert_eq!(
            reasons(&world.plan("cluster/prod").await),
            vec![("state", Reason::Limit); count - deleted]
        );
        world.check("cluster/prod", &apply(false)).await;
        assert_eq!(world.sandbox.entries("prod").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn node_entries_and_eks_s_own_are_never_removed() {
    let linked = Entry {
        username: "eks:managed".into(),
        ..Entry::new(&role_arn("aws-service-role/eks.amazonaws.com/AWSServiceRoleForAmazonEKS"))
    };
    let nodes = ["EC2_LINUX", "EC2_WINDOWS", "FARGATE_LINUX", "EC2", "HYBRID_LINUX"]
        .map(|kind| Entry::of_type(&role_arn(kind), kind));
    let world = pruning(nodes.into_iter().chain([linked]));
    world.declare(
        "clusters/prod/mistake",
        &format!(
            "accessEntries: [{{principalArn: '{}', state: absent}}, {{principalArn: '{}'}}]",
            role_arn("EC2"),
            role_arn("EC2_LINUX")
        ),
    );
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(30)).await;
    let report = world.check("cluster/prod", &apply(true)).await;
    assert_eq!(applied_actions(&world), NONE);
    assert_eq!(reasons(&report), [("state", Reason::Lockout), ("type", Reason::Lockout)]);
}

#[tokio::test(start_paused = true)]
async fn the_last_admin_is_never_removed_narrowed_or_replaced() {
    let narrowed = format!("accessPolicies: [{{policyArn: {ADMIN}, accessScope: 'namespace:web'}}]");
    for declared in [
        "state: absent",
        "",
        &narrowed,
        "type: EC2_LINUX",
        &format!("expires: 2020-01-01T00:00:00Z, {}", admin_policy()),
    ] {
        let world = World::new().with_cluster([Entry::new(DEV).with_policy(ADMIN, &[])]).declaring(declared);
        assert_eq!(world.sweep().await, NONE, "{declared}");
        let report = world.check(DEV_ENTRY, &apply(true)).await;
        assert_eq!(applied_actions(&world), NONE, "{declared}");
        assert!(reasons(&report).iter().all(|(_, reason)| *reason == Reason::Lockout), "{report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn of_admins_that_are_all_to_go_one_stays() {
    let admins = ["a", "b", "c"].map(role_arn);
    let world =
        World::new().with_cluster(admins.each_ref().map(|arn| Entry::new(arn).with_policy(ADMIN, &[])));
    world.sandbox.set_conditions(|conditions| {
        (conditions.lag, conditions.always_stale) = (Duration::from_secs(10), true)
    });
    world.declare(
        "clusters/prod/gone",
        &format!(
            "accessEntries: [{}]",
            admins.map(|arn| format!("{{principalArn: '{arn}', state: absent}}")).join(", ")
        ),
    );
    assert_eq!(actions(&world.sweep().await), ["DeleteAccessEntry"; 2]);
    world.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn the_search_for_another_admin_reads_no_entry_that_lacks_the_policy() {
    let last_admin = Entry::new(DEV).with_policy(ADMIN, &[]);
    let world = World::new().with_cluster(strays(30).chain([last_admin])).declaring("state: absent");
    let report = world.check(DEV_ENTRY, &apply(false)).await;

    assert_eq!(reasons(&report), [("state", Reason::Lockout)]);
    assert!(world.sandbox.take_calls().iter().all(|call| !call.to_string().contains("stray")));
}

#[tokio::test(start_paused = true)]
async fn an_admin_whose_role_is_gone_does_not_count() {
    let former = role_arn("former");
    let world = World::new()
        .with_cluster([&former, DEV].map(|arn| Entry::new(arn).with_policy(ADMIN, &[])))
        .declaring("state: absent");
    world.sandbox.remove_principal(&former);
    assert_eq!(world.sweep().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_new_admin_is_made_before_the_old_one_goes() {
    let old = role_arn("a-former-admin");
    let world = World::new().with_cluster([Entry::new(&old).with_policy(ADMIN, &[])]);
    let document = format!(
        "accessEntries: [{{principalArn: '{old}', state: absent}}, {{principalArn: '{DEV}', {}}}]",
        admin_policy()
    );
    world.edit("clusters/prod/admins", &document).await;
    assert_eq!(
        actions(&world.settle().await),
        ["CreateAccessEntry", "AssociateAccessPolicy", "DeleteAccessEntry"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_policy_stays_while_its_replacement_cannot_be_added() {
    let world = World::new()
        .with_cluster([Entry::new(DEV).with_policy(EDIT, &[])])
        .declaring("accessPolicies: [{policyArn: AmazonEKSVeiwPolicy, accessScope: cluster}]");
    let report = world.check(DEV_ENTRY, &apply(false)).await;
    assert_eq!(
        Vec::from_iter(reasons(&report).into_iter().map(|(_, reason)| reason)),
        [Reason::Lockout, Reason::Refused]
    );
    assert!(!actions(&world.sweep().await).contains(&"DisassociateAccessPolicy"));
}

#[tokio::test(start_paused = true)]
async fn an_absent_entry_is_kept_deleted() {
    let world = World::new().with_cluster([]).declaring("state: absent");
    for _ in 0..6 {
        world.eks.create_access_entry().cluster_name("prod").principal_arn(DEV).send().await.unwrap();
        world.pump.run_for(Duration::from_secs(2)).await;
        assert_eq!(actions(&world.take_writes()), ["DeleteAccessEntry"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_deleted_when_it_expires() {
    let world = World::new().with_cluster([]);
    world.pump.set_schedule(Schedule::Tick, true);
    world
        .edit(
            "clusters/prod/guest",
            &format!(
                "accessEntries: [{{principalArn: '{DEV}', expires: '{}'}}]",
                START + minutes(3 * 60 + 2)
            ),
        )
        .await;
    world.pump.run_for(minutes(3 * 60 + 2) - Duration::from_secs(1)).await;
    assert_eq!(actions(&world.take_writes()), ["CreateAccessEntry"]);
    world.pump.run_for(Duration::from_secs(5)).await;
    assert_eq!(actions(&world.take_writes()), ["DeleteAccessEntry"]);
}

#[tokio::test(start_paused = true)]
async fn excess_access_goes_at_once_however_often_it_comes_back() {
    let world = World::new().with_cluster([Entry::new(DEV)]).declaring("");
    for _ in 0..12 {
        world.associate(DEV, EDIT, &[]).await;
        world.pump.run_for(Duration::from_secs(7)).await;
        assert_eq!(actions(&world.take_writes()), ["DisassociateAccessPolicy"]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_replace_recreates_an_entry_whose_type_differs() {
    let entry = Entry { tags: [("Theirs".into(), "kept".into())].into(), ..Entry::new(DEV) };
    let world = World::new().with_cluster([entry]).declaring("type: EC2_LINUX");
    assert_eq!(reasons(&world.check(DEV_ENTRY, &apply(false)).await), [("type", Reason::Immutable)]);
    assert_eq!(applied_actions(&world), NONE);

    assert_eq!(world.check(DEV_ENTRY, &apply(true)).await.resources[0].status, Status::Corrected);
    assert_eq!(applied_actions(&world), ["DeleteAccessEntry", "CreateAccessEntry"]);
    let entry = world.sandbox.entry("prod", DEV).unwrap();
    assert_eq!((entry.kind.as_str(), entry.tags.len()), ("EC2_LINUX", 1));
    world.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn a_principal_that_is_gone_or_was_recreated_is_reported_and_replace_mends_the_latter() {
    let world = World::new()
        .with_cluster([Entry::new(DEV).with_policy(VIEW, &[]), Entry::new(&role_arn("other"))])
        .declaring(&format!("accessPolicies: [{{policyArn: {VIEW}, accessScope: cluster}}]"));
    world.sandbox.remove_principal(DEV);
    assert_eq!(
        reasons(&world.check(DEV_ENTRY, &apply(true)).await),
        [("principalArn", Reason::PrincipalMissing)]
    );

    world.sandbox.add_principal_created(DEV, START - minutes(1));
    assert_eq!(world.sweep().await, NONE);
    assert!(
        world
            .sandbox
            .take_notifications()
            .iter()
            .any(|finding| finding.message.contains("principal-recreated"))
    );
    world.check(DEV_ENTRY, &apply(true)).await;
    assert_eq!(applied_actions(&world), ["DeleteAccessEntry", "CreateAccessEntry", "AssociateAccessPolicy"]);
    assert_eq!(world.plan(DEV_ENTRY).await.resources[0].status, Status::InSync);
}

#[tokio::test(start_paused = true)]
async fn an_arn_that_differs_only_by_its_path_is_neither_created_nor_pruned() {
    let world = pruning([Entry::new(&role_arn("team/builder"))]);
    world.declare(
        "clusters/prod/team",
        &format!("accessEntries: [{{principalArn: '{}'}}]", role_arn("builder")),
    );
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(30)).await;
    assert_eq!(world.take_writes(), NONE);
    assert_eq!(
        reasons(&world.plan("cluster/prod").await),
        [("principalArn", Reason::PathMismatch), ("state", Reason::PathMismatch)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_tag_never_makes_an_entry_count_as_declared() {
    let stray = Entry {
        tags: [("undrift:kubernetesGroups".into(), "dev".into())].into(),
        ..Entry::new(&role_arn("stray")).with_groups(&["dev"])
    };
    let world = pruning([stray]);
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(15)).await;
    assert_eq!(actions(&world.take_writes()), ["DeleteAccessEntry"]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_cluster_is_gone_and_nothing_is_created_in_it() {
    let world = World::new().declaring("");
    for target in [DEV_ENTRY, "cluster/prod"] {
        assert_eq!(world.check(target, &apply(false)).await.resources[0].status, Status::Gone);
    }
    assert_eq!(applied_actions(&world), NONE);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_without_access_entries_fails_alone() {
    let world = World::new().with_cluster([]).declaring("");
    for name in ["declared", "legacy"] {
        world.sandbox.add_cluster(Cluster { authentication_mode: "CONFIG_MAP".into(), ..Cluster::new(name) });
    }
    world.declare("clusters/declared/all", "undeclared: report");
    assert_eq!(actions(&world.sweep().await), ["CreateAccessEntry"]);
    let report = world.plan("sweep").await;
    assert_eq!(
        Vec::from_iter(report.resources.iter().map(|resource| resource.status)),
        [Status::Failed, Status::InSync]
    );
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_cannot_be_read_is_not_taken_for_missing() {
    for effect in [Effect::Throttle, Effect::ServerError, Effect::Deny, Effect::DropReply] {
        for action in ["DescribeAccessEntry", "ListAssociatedAccessPolicies", "GetParametersByPath"] {
            let world = pruning([]);
            world.sandbox.inject(Fault::new(effect.clone()).on(action));
            assert_eq!(
                world.check(DEV_ENTRY, &apply(false)).await.resources[0].status,
                Status::Failed,
                "{effect:?} {action}"
            );
            assert_eq!(applied_actions(&world), NONE);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_waits_for_the_two_reads_of_a_new_entry_to_agree() {
    let world = pruning([]);
    let not_yet = Effect::fail("ResourceNotFoundException", "The specified principalArn could not be found.");
    let lag = world.sandbox.inject(Fault::new(not_yet).on("ListAssociatedAccessPolicies").times(4));

    assert_eq!(world.plan(DEV_ENTRY).await.resources[0].status, Status::InSync);
    assert_eq!(world.sandbox.hits(lag), 4);
}

#[tokio::test(start_paused = true)]
async fn an_entry_whose_documents_disagree_is_not_created() {
    let world = World::new().with_cluster([]).declaring("");
    world.declare(
        "clusters/prod/trial",
        &format!("{{mode: report, accessEntries: [{{principalArn: '{DEV}', {}}}]}}", admin_policy()),
    );
    assert_eq!(world.sweep().await, NONE);
    assert!(reasons(&world.plan(DEV_ENTRY).await).iter().all(|(_, reason)| *reason == Reason::Conflict));
}

#[tokio::test(start_paused = true)]
async fn an_eks_capability_keeps_its_entry_and_its_policies() {
    let [argo, ack] = ["argo", "ack"].map(role_arn);
    let world = pruning([
        Entry::new(&argo).with_policy("AmazonEKSArgoCDPolicy", &["argocd"]),
        Entry::new(&ack).with_policy("AmazonEKSACKPolicy", &[]),
    ]);
    for role in [&argo, &ack] {
        world.sandbox.trust_service(role, "capabilities.eks.amazonaws.com");
    }
    world.declare("clusters/prod/argo", &format!("accessEntries: [{{principalArn: '{argo}'}}]"));
    world.pump.fire(Schedule::Sweep);
    world.pump.run_for(minutes(30)).await;
    assert_eq!(world.take_writes(), NONE);
    assert_eq!(
        reasons(&world.plan("cluster/prod").await),
        [("state", Reason::Lockout), ("accessPolicies.AmazonEKSArgoCDPolicy", Reason::Lockout)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_the_lease_goes_through_the_ledger_before_lambda_would_cut_its_chain() {
    let world = World::new().with_cluster([Entry::new(DEV)]).declaring("");
    world.pump.set_schedule(Schedule::Tick, true);
    let lease = json!({"until": START + minutes(20), "demoted": {}}).to_string();
    let item = json!({"pk": {"S": "cluster/prod"}, "sk": {"S": "lease"}, "v": {"N": "1"}, "rev": {"S": "other"}, "data": {"S": lease}});
    world.sandbox.add_item(item);
    world.associate(DEV, EDIT, &[]).await;

    world.pump.run_for(minutes(20) - Duration::from_secs(1)).await;
    assert_eq!(world.take_writes(), NONE);
    world.pump.run_for(minutes(6)).await;
    assert_eq!(actions(&world.take_writes()), ["DisassociateAccessPolicy"]);
    assert!((12..LOOP_LIMIT).contains(&world.pump.chains().greatest_depth), "{:?}", world.pump.chains());
}

//! What the commands show of undeclared access, and how `accept` gives back what was revoked.

use undrift::cli::Exit;
use undrift::sandbox::{Cluster, Effect, Entry, Fault, Schedule, role_arn};

use super::Desk;
use crate::shorthand::*;
use crate::world::World;

/// The entry as someone makes it, once undrift has stripped it and `seconds` have passed.
async fn revoked(seconds: u64) -> (Desk, Entry) {
    let entry =
        Entry::new(INTRUDER).with_username("root").with_groups(&["ops"]).with_policy(EDIT, &["api", "web"]);
    let desk = Desk::at(World::new().guarding("revoke", [entry.clone()]));
    desk.pump.fire(Schedule::Sweep);
    desk.writes_in(60).await;
    desk.associate(INTRUDER, VIEW, &[]).await;
    desk.writes_in(seconds).await;
    (desk, entry.with_policy(VIEW, &[]))
}

#[tokio::test(start_paused = true)]
async fn plan_explain_and_history_show_what_an_undeclared_entry_grants() {
    let desk = Desk::at(World::new().guarding("report", [Entry::new(INTRUDER).with_policy(ADMIN, &[])]));
    desk.pump.fire(Schedule::Sweep);
    desk.writes_in(60).await;
    for line in ["plan", &format!("explain {INTRUDER_ENTRY}"), "history"] {
        desk.run(line).await.says(&format!("The entry has {ADMIN} on the whole cluster.")).says("[critical]");
    }
    assert_eq!(desk.run("history -o json").await.json()["history"][0]["severity"], "critical");
}

#[tokio::test(start_paused = true)]
async fn accept_gives_back_all_that_was_revoked_even_after_the_deletion() {
    for (seconds, is_deleted) in [(60, false), (900, true)] {
        let (desk, had) = revoked(seconds).await;
        assert_eq!(desk.sandbox.entry("prod", INTRUDER).is_none(), is_deleted);
        let ran = desk.answering(&format!("accept {INTRUDER_ENTRY}"), || "yes").await;
        ran.ends(Exit::Well).says("get back what undrift revoked").says("the username root");
        assert!(!desk.writes_in(1800).await.iter().any(|write| write.starts_with('D')));
        let now = desk.sandbox.entry("prod", INTRUDER).unwrap();
        assert_eq!((now.username, now.groups, now.policies), (had.username, had.groups, had.policies));
        desk.run("plan").await.ends(Exit::Well);
    }
}

#[tokio::test(start_paused = true)]
async fn accept_gives_back_nothing_to_an_entry_that_is_not_named() {
    let (desk, _) = revoked(60).await;
    let ran = desk.run("accept cluster/prod --yes").await;
    ran.ends(Exit::Drift).says(&format!("run `undrift accept {INTRUDER_ENTRY}`"));
    assert_eq!(desk.stored("clusters/prod/accepted"), None);
}

#[tokio::test(start_paused = true)]
async fn accept_gives_a_new_entry_nothing_that_its_predecessor_had_or_its_tags_claim() {
    let (desk, _) = revoked(900).await;
    let request = desk.eks.create_access_entry().cluster_name("prod").principal_arn(INTRUDER);
    request
        .kubernetes_groups("new")
        .tags(format!("undrift:accessPolicies.{ADMIN}"), "cluster")
        .send()
        .await
        .unwrap();
    desk.writes_in(60).await;
    desk.run(&format!("accept {INTRUDER_ENTRY} --yes")).await.ends(Exit::Well);
    desk.writes_in(60).await;
    let now = desk.sandbox.entry("prod", INTRUDER).unwrap();
    assert_eq!((now.groups, now.policies.len()), (["new".into()].into(), 0));
}

#[tokio::test(start_paused = true)]
async fn accept_declares_a_node_entry_that_does_not_pass() {
    let desk = Desk::at(World::new().guarding("revoke", []));
    desk.sandbox.add_principal(INTRUDER);
    let request = desk.eks.create_access_entry().cluster_name("prod").principal_arn(INTRUDER);
    request.r#type("EC2_LINUX").send().await.unwrap();
    desk.run(&format!("accept {INTRUDER_ENTRY} --yes")).await.ends(Exit::Well);
    assert_eq!(desk.writes_in(900).await, NONE);
    desk.run("plan").await.ends(Exit::Well);
}

#[tokio::test(start_paused = true)]
async fn doctor_names_undeclared_admins_unwatched_clusters_and_aws_auth() {
    let scoped = Entry::new(&role_arn("scoped")).with_policy(ADMIN, &["web"]);
    let desk = Desk::at(World::new().guarding("report", [scoped.clone()]));
    desk.run("doctor").await.ends(Exit::Well).says("every cluster admin is declared");

    for (name, mode) in [("mixed", "API_AND_CONFIG_MAP"), ("legacy", "CONFIG_MAP")] {
        desk.sandbox.add_cluster(Cluster { authentication_mode: mode.into(), ..Cluster::new(name) });
    }
    desk.sandbox.add_entry("mixed", scoped);
    desk.sandbox.add_entry("mixed", Entry::new(DEV).with_policy(ADMIN, &[]));
    (desk.run("doctor").await.ends(Exit::Well))
        .says("mixed has no document")
        .says("mixed is in API_AND_CONFIG_MAP mode, so its aws-auth ConfigMap still grants")
        .says("legacy is in CONFIG_MAP mode")
        .says(&format!("{DEV} is an admin of mixed"))
        .hides("scoped")
        .hides("prod");

    desk.sandbox.add_entry("prod", Entry::new(INTRUDER).with_policy(ADMIN, &[]));
    desk.sandbox.take_writes();
    let ran = desk.run("doctor").await.ends(Exit::Error);
    ran.says(&format!("{INTRUDER} is an admin of prod, and no document declares that")).hides("is working");
    assert_eq!(desk.written(), NONE);
}

#[tokio::test(start_paused = true)]
async fn doctor_does_not_take_an_unread_entry_for_a_declared_one() {
    for action in ["DescribeCluster", "ListAssociatedAccessPolicies"] {
        let desk = Desk::at(World::new().guarding("report", []));
        desk.sandbox.inject(Fault::new(Effect::Deny).on(action));
        desk.run("doctor").await.ends(Exit::Error).says(action).hides("every cluster admin is declared");
    }
}

#[tokio::test(start_paused = true)]
async fn doctor_names_an_intruder_beside_a_broken_document_and_vouches_for_no_other_admin() {
    let desk = Desk::at(World::new().guarding("report", []));
    desk.declare("clusters/prod/x", "accessEntries: [{principalArm: x}]");
    let ran = desk.run("doctor").await.ends(Exit::Error);
    ran.says("not every admin of prod can be checked").hides("every cluster admin is declared");
    desk.sandbox.add_entry("prod", Entry::new(INTRUDER).with_policy(ADMIN, &[]));
    desk.run("doctor").await.says(&format!("{INTRUDER} is an admin of prod"));
}

#[tokio::test(start_paused = true)]
async fn a_granted_entry_counts_towards_the_limit_only_if_it_has_standing_access() {
    for (has_standing_access, revoked) in [(true, 0), (false, 5)] {
        let viewer = |n: usize| Entry::new(&role_arn(&format!("viewer-{n}"))).with_policy(VIEW, &[]);
        let entries = (usize::from(!has_standing_access)..6).map(viewer);
        let desk = Desk::at(World::new().guarding("report", entries));
        let granted = role_arn("viewer-0");
        desk.sandbox.add_principal(&granted);
        let grant =
            format!("grant cluster/prod/{granted} --policy {EDIT} --scope cluster --for 2h --reason x --yes");
        desk.run(&grant).await;
        desk.writes_in(120).await;
        assert!(desk.sandbox.entry("prod", &granted).unwrap().policies.keys().any(|arn| arn.ends_with(EDIT)));
        desk.edit("clusters/prod/lock", "undeclared: revoke").await;
        assert_eq!(actions(&desk.writes_in(120).await), vec!["DisassociateAccessPolicy"; revoked]);
    }
}

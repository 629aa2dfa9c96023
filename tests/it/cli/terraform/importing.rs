//! `terraform import`.

use super::*;

#[tokio::test(start_paused = true)]
async fn import_declares_what_the_probe_shows_and_neither_drift_nor_what_changes_are_ignored_for() {
    let desk = Desk::before_import();
    let drift = json!({"iam_instance_profile": "rogue", "disable_api_termination": true, "instance_type": "m5.24xlarge"});
    let (laundered, rogue) =
        (with(&web(), drift), with(&entry("dev", &["rogue"]), json!({"user_name": "rogue"})));
    let ordinary =
        [keep(WEB, &laundered), keep(DEV, &rogue), create("aws_eks_access_entry.ci", &new_entry("ci"))];
    let probe = [replace(WEB, &laundered, &web_probe()), replace(DEV, &rogue, &new_entry("dev"))];
    desk.import("shop", &ordinary, &probe).await.ends(Exit::Well).says("httpTokens: required");

    let declared = desk.declared();
    assert!(declared.contains("Owner: shop") && declared.contains("kubernetesGroups: []"), "{declared}");
    assert!(
        !["rogue", "disableApi", "instanceType", "role/ci"].iter().any(|part| declared.contains(part)),
        "{declared}"
    );
    let calls = desk.read("calls");
    assert!(calls.contains(&format!("-replace={WEB}")) && !calls.contains("apply"), "{calls}");
    let saved = calls.split("-out=").nth(1).unwrap().lines().next().unwrap();
    assert!(!std::path::Path::new(saved).exists(), "a saved plan holds secrets");
}

#[tokio::test(start_paused = true)]
async fn import_asks_first_and_refuses_a_partial_plan_or_a_state_that_is_not_the_sources() {
    let desk = Desk::with_shop().await;
    let declared = desk.declared();
    desk.run(&format!("terraform import --source shop {PROGRAM}"))
        .await
        .ends(Exit::Well)
        .says("Nothing to import");
    desk.answering(&format!("terraform import --source other {PROGRAM}"), || "n")
        .await
        .ends(Exit::Error)
        .says("aws_instance.web[0]");
    desk.run(&format!("terraform import --source other --preview-only {PROGRAM}")).await.ends(Exit::Drift);
    let targeted = format!("terraform import --source shop --yes {PROGRAM} -- -target=aws_instance.web");
    desk.run(&targeted).await.ends(Exit::Error).says("leave out -target");
    desk.import("shop", &[create(WEB, &web_probe())], &[])
        .await
        .ends(Exit::Error)
        .says("none of the resources of shop");
    assert_eq!(desk.declared(), declared);
}

#[tokio::test(start_paused = true)]
async fn resources_of_another_region_or_account_are_skipped_by_name() {
    let desk = Desk::before_import();
    // Version 6 of the provider names the Region. In version 5, only an ARN of the same provider tells.
    let west = with(&web(), json!({"region": "eu-west-1"}));
    let foreign =
        with(&dev(), json!({"access_entry_arn": "arn:aws:eks:us-east-1:444455556666:access-entry/prod/x"}));
    let mut changes = plan(&[delete(WEB, &west), keep(DEV, &foreign), delete(DEV_VIEW, &dev_view())]);
    let block = |address| json!({"address": address, "provider_config_key": "aws.other"});
    changes["configuration"]["root_module"]["resources"] = json!([block(DEV), block(DEV_VIEW)]);
    desk.begin(&changes)
        .await
        .ends(Exit::Well)
        .says("Nothing needs to be held")
        .says(&format!("{WEB}, {DEV}, {DEV_VIEW}"));
}

#[tokio::test(start_paused = true)]
async fn every_document_fits_a_parameter_however_much_a_resource_has() {
    let (desk, long) = (Desk::before_import(), "x".repeat(250));
    let own = Value::from_iter((0..20).map(|n| (format!("Own{n}"), long.clone())));
    let (saved, probed) = (with(&web(), tags(own.clone())), with(&web_probe(), tags(own)));
    let mut ordinary = vec![keep(WEB, &saved)];
    for n in 0..25 {
        desk.sandbox
            .edit_instance(&instance_id(1), |it| drop(it.tags.insert(format!("Key{n}"), long.clone())));
        let tag = json!({"resource_id": instance_id(1), "key": format!("Key{n}"), "value": long});
        ordinary.push(keep(&format!("aws_ec2_tag.each[{n}]"), &tag));
    }
    desk.import("shop", &ordinary, &[replace(WEB, &saved, &probed)])
        .await
        .ends(Exit::Well)
        .says("does not fit");
    assert!(desk.documents().len() > 2 && desk.documents().values().all(|text| text.len() <= 4096));
    desk.settle().await;
    desk.set_tag(&instance_id(1), "Key24", "changed").await;
    assert_eq!(actions(&desk.settle().await), ["CreateTags"]);
}

#[tokio::test(start_paused = true)]
async fn groups_that_may_come_from_another_resource_are_never_declared_as_none() {
    let (desk, root) = (Desk::before_import(), "aws_eks_access_entry.root");
    desk.write(
        "plan.json",
        referring(plan(&[keep(DEV, &dev()), keep(root, &entry("root", &[]))]), DEV, "kubernetes_groups")
            .to_string(),
    );
    let probe = plan(&[
        replace(DEV, &dev(), &new_entry("dev")),
        replace(root, &entry("root", &[]), &new_entry("root")),
    ]);
    desk.write("probe.json", referring(probe, DEV, "kubernetes_groups").to_string());
    let ran = desk.run(&format!("terraform import --source shop --yes {PROGRAM}")).await;
    ran.ends(Exit::Well).says(&format!("configured values: kubernetesGroups of {DEV}"));
    assert_eq!(desk.read("calls").matches(&format!("-replace={DEV}")).count(), 2);
    assert!(!actions(&desk.settle().await).contains(&"UpdateAccessEntry"));
}

//! Mistakes that only the account can show, and documents that other tools left.

use undrift::sandbox::Cluster;

use super::*;

fn with_policy(policy: &str) -> Desk {
    let desk = Desk::new();
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("dev")));
    let policies = json!([{"policyArn": policy, "accessScope": "cluster"}]);
    let document = json!({"accessEntries": [{"principalArn": role_arn("dev"), "accessPolicies": policies}]});
    desk.write("clusters/prod/dev.json", document.to_string());
    desk.declare("clusters/prod/dev", &document.to_string());
    desk
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_exclusion_has_a_slip_is_not_written() {
    let (desk, id) = Desk::with_web();
    desk.declare("shared/all", &format!("{PROTECT_ALL}exclude: {{instances: [{id} {}]}}", instance_id(2)));
    assert_eq!(desk.sweep().await, [""; 0]);
    desk.run("plan").await.ends(Exit::Error).says("/undrift/shared/all, line 3").says("put a comma");
}

#[tokio::test(start_paused = true)]
async fn a_missing_comma_between_groups_takes_no_group_away() {
    let desk = Desk::new();
    let declare = |groups: &str| {
        let entry = format!("{{principalArn: '{}', kubernetesGroups: {groups}}}", role_arn("dev"));
        desk.declare("clusters/prod/dev", &format!("accessEntries: [{entry}]"));
    };
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("dev")).with_groups(&["developers"]));
    declare("[developers oncall]");
    assert_eq!(desk.sweep().await, [""; 0]);
    desk.run("plan").await.ends(Exit::Drift).says("put a comma between groups");
    desk.run("doctor").await.says("/undrift/clusters/prod/dev, line 1: ");

    declare("[Domain Admins]");
    assert_eq!(desk.sweep().await.len(), 1);
    desk.run("plan").await.ends(Exit::Well);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_policy_is_a_warning_offline_and_an_error_once_eks_has_been_asked() {
    let desk = with_policy("AmazonEKSEdit");
    desk.run("validate DIR").await.ends(Exit::Well).says("warning: DIR/clusters/prod/dev.json:1: ");
    assert_eq!(desk.sandbox.take_calls(), []);
    for line in ["plan", "plan --dir DIR", "explain cluster/prod"] {
        let ran = desk.run(line).await.ends(Exit::Error);
        ran.says("EKS has no access policy AmazonEKSEdit; did you mean AmazonEKSEditPolicy?");
    }
    with_policy(VIEW).run("plan").await.ends(Exit::Drift).hides("warning").hides("error");
}

#[tokio::test(start_paused = true)]
async fn someone_who_may_not_list_policies_still_gets_a_plan() {
    let desk = with_policy("AmazonEKSEdit");
    desk.sandbox.inject(Fault::new(Effect::Deny).on("ListAccessPolicies"));
    desk.run("plan").await.ends(Exit::Drift).says("1 to correct").says("AmazonEKSEdit was not checked");
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_an_entry_already_has_needs_no_list() {
    let desk = with_policy(VIEW);
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("dev")).with_policy(VIEW, &[]));
    desk.run("plan").await.ends(Exit::Well);
    assert!(desk.sandbox.take_calls().iter().all(|call| call.action != "ListAccessPolicies"));
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_cluster_is_gone_and_the_nearest_one_is_named() {
    let desk = Desk::new();
    ["prod", "staging"].into_iter().for_each(|name| desk.sandbox.add_cluster(Cluster::new(name)));
    desk.write("clusters/Prod/all.json", listing(&[]));
    for line in [
        "plan cluster/prdo",
        "apply cluster/prdo",
        "explain cluster/prdo",
        "accept cluster/prdo",
        "push DIR -y",
    ] {
        desk.run(line).await.ends(Exit::Well).says("did you mean cluster/prod?");
    }
    assert_eq!(desk.run("plan cluster/prdo -o json").await.json()["resources"][0]["status"], "gone");
    desk.run("plan cluster/zzz").await.ends(Exit::Well).says("it has prod, staging");
    desk.run("pause cluster/prdo --reason why -y").await.ends(Exit::Error).says("did you mean cluster/prod?");
    desk.run("import cluster/prdo --dir DIR").await.ends(Exit::Error).says("did you mean cluster/prod?");
    desk.sandbox.inject(Fault::new(Effect::Deny).on("ListClusters"));
    desk.run("plan cluster/prdo").await.ends(Exit::Well).says("gone");
}

#[tokio::test(start_paused = true)]
async fn a_pulled_advanced_parameter_blocks_nothing_until_it_is_changed() {
    let (desk, id) = Desk::with_web();
    let large = format!("{:x<8192}", format!("{PROTECT_ALL}# "));
    desk.sandbox
        .add_parameter(Parameter { advanced: true, ..Parameter::new("/undrift/shared/large", &large) });
    desk.run("pull DIR --yes").await.ends(Exit::Well);
    desk.write(&format!("instances/{id}.yaml"), "instance: {monitoring: true}");

    desk.run("validate DIR").await.ends(Exit::Well).says("unless it is stored already");
    desk.run("plan --dir DIR").await.ends(Exit::Drift).says("2 to correct");
    desk.run("push DIR --yes").await.ends(Exit::Well).says("Pushed 1 document");
    desk.run("accept --dir DIR --yes").await.ends(Exit::Well);
    assert_eq!(desk.written(), ["PutParameter"]);

    desk.write("shared/large.yaml", large.replace("xx", "yy"));
    desk.run("push DIR --yes")
        .await
        .ends(Exit::Error)
        .says("large.yaml: nothing was pushed")
        .says("holds 4096");
    desk.write("shared/large.yaml", large + "x");
    desk.run("validate DIR").await.ends(Exit::Error).says("8193 bytes");
    assert_eq!(desk.written(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn importing_everything_leaves_out_the_instances_that_a_service_replaces() {
    let (desk, id) = Desk::with_web();
    desk.sandbox.add_instance(Instance::new(&instance_id(2)).tagged("aws:autoscaling:groupName", "web"));
    desk.sandbox.add_instance(Instance::new(&instance_id(3)).tagged("karpenter.sh/nodepool", "default"));

    let ran = desk.run("import --all --dir DIR --yes -o json").await.ends(Exit::Well);
    let ran = ran.says("Auto Scaling").says("Karpenter").says("shared/").says("match");
    assert_eq!(ran.json()["skipped"], json!([instance_id(2), instance_id(3)]));
    assert_eq!(Vec::from_iter(desk.files("instances").into_keys()), [PathBuf::from(format!("{id}.yaml"))]);

    let ran = desk.run(&format!("import {} --dir DIR --yes", instance_id(3))).await.ends(Exit::Well);
    ran.says("Imported 1 document").says("Karpenter");
}

#[tokio::test(start_paused = true)]
async fn pruning_names_the_files_of_instances_that_are_gone() {
    let (desk, id) = Desk::with_web();
    let gone = format!("instances/{}", instance_id(2));
    desk.write(&format!("instances/{id}.yaml"), "instance: {monitoring: false}");
    desk.write(&format!("{gone}.yaml"), "instance: {monitoring: false}");
    desk.run("push DIR --yes").await.ends(Exit::Well);

    let ran = desk.run("push DIR --prune --yes").await.ends(Exit::Well);
    ran.says(&format!("DIR/{gone}.yaml: its instance no longer exists")).hides(&id);
    std::fs::remove_file(desk.path(&format!("{gone}.yaml"))).unwrap();
    desk.run("push DIR --prune --yes").await.ends(Exit::Well).hides("warning");
    assert_eq!(desk.stored(&gone), None);
}

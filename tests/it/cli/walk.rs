//! From an existing account to an enforced one.

use undrift::sandbox::Outcome;

use super::*;

#[tokio::test(start_paused = true)]
async fn three_hundred_instances_and_two_hundred_entries_go_from_import_to_enforced() {
    let desk = Desk::new();
    for n in 1..=300 {
        let instance = Instance { disable_api_termination: n % 3 == 0, ..Instance::new(&instance_id(n)) };
        desk.sandbox.add_instance(instance.tagged("Name", &format!("web-{n}")).tagged("Owner", "shop"));
    }
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("admin")).with_policy(ADMIN, &[]));
    for team in (1..200).map(|n| format!("team-{n}")) {
        let entry = Entry::new(&role_arn(&team)).with_username(&format!("{team}:{{{{SessionName}}}}"));
        desk.sandbox.add_entry("prod", entry.with_groups(&[&team]).with_policy(VIEW, &[&team]));
    }
    desk.sandbox.set_conditions(|conditions| conditions.rate_limits = true);

    // What runs today, as documents that a pull request can check.
    desk.run("import --all --dir DIR --yes").await.ends(Exit::Well);
    assert_eq!(desk.files("instances").len(), 300);
    desk.run("validate DIR").await.ends(Exit::Well);
    desk.run("plan --dir DIR -o markdown")
        .await
        .ends(Exit::Well)
        .says("No drift. 500 resources: 500 in sync.");

    // Pushed in report mode, they only watch.
    let set_mode = |from: &str, to: &str| {
        for (file, text) in desk.files("") {
            desk.write(file.to_str().unwrap(), format!("{to}{}", text.strip_prefix(from).unwrap()));
        }
    };
    set_mode("", "mode: report\n");
    tokio::time::sleep(Duration::from_secs(60)).await;
    desk.sandbox.take_calls();
    desk.run("push DIR --yes").await.ends(Exit::Well);
    assert_eq!(desk.sandbox.take_calls().iter().find(|call| call.outcome != Outcome::Done), None);
    desk.ec2.delete_tags().resources(instance_id(7)).send().await.unwrap();
    let team = desk.eks.delete_access_entry().cluster_name("prod").principal_arn(role_arn("team-9"));
    team.send().await.unwrap();
    assert_eq!(desk.settle().await, [""; 0]);
    desk.run(&format!("history {}", instance_id(7))).await.says("[held: report-mode]");

    // Enforcing makes the writes that the push showed, and no others.
    set_mode("mode: report\n", "");
    desk.run("push DIR --yes").await.ends(Exit::Well).says("500 resources: 498 in sync, 2 drifted");
    let mut writes = desk.settle().await;
    writes.sort();
    let actions = Vec::from_iter(writes.iter().filter_map(|write| write.split(' ').next()));
    assert_eq!(actions, ["AssociateAccessPolicy", "CreateAccessEntry", "CreateTags"]);

    // A change that was right goes into the documents.
    desk.run("pause web-8 --reason handover --yes").await.ends(Exit::Well);
    let owner = aws_sdk_ec2::types::Tag::builder().key("Owner").value("data").build();
    desk.ec2.create_tags().resources(instance_id(8)).tags(owner).send().await.unwrap();
    assert_eq!(desk.settle().await, [""; 0]);
    desk.run("accept web-8 --dir DIR --yes").await.ends(Exit::Well);
    desk.run("push DIR --yes").await.ends(Exit::Well).says("Pushed 1 document.");
    desk.run("resume web-8 --yes").await.ends(Exit::Well);
    assert_eq!(desk.settle().await, [""; 0]);
    desk.run("plan").await.ends(Exit::Well).says("500 in sync");
}

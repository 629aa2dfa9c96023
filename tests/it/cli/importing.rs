//! `import`.

use undrift::sandbox::Cluster;

use super::*;

#[tokio::test(start_paused = true)]
async fn instances_are_chosen_by_all_of_their_tags_and_narrowed_to_fields() {
    let desk = Desk::new();
    for (n, role) in [(1, "db"), (2, "web")] {
        desk.sandbox.add_instance(Instance::new(&instance_id(n)).tagged("Env", "prod").tagged("Role", role));
    }
    let line = "import --tag Env=prod --tag Role=db --fields disableApiStop,httpTokens --dir DIR --yes";
    desk.run(line).await.ends(Exit::Well);

    let text = "instance:\n  metadataOptions:\n    httpTokens: optional\n  disableApiStop: false\n";
    assert_eq!(desk.files("instances"), [(format!("{}.yaml", instance_id(1)).into(), text.into())].into());
    desk.run("import --tag Env=Prod --dir DIR --yes").await.ends(Exit::Error).says("no instance");
    desk.run("import --all --fields monitorng --dir DIR")
        .await
        .ends(Exit::Error)
        .says("did you mean monitoring?");
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_has_a_document_keeps_it() {
    let (desk, id) = Desk::with_web();
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("dev")));
    desk.write(&format!("instances/{id}.yml"), "# half written\ninstance: {");
    desk.write("clusters/prod/mine.json", listing(&[]));
    let before = desk.files("");

    desk.run("import --all --dir DIR --yes").await.ends(Exit::Well).says("undrift accept").says("Imported 0");
    assert_eq!(desk.files(""), before);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_if_something_is_missing_or_unread() {
    let (desk, _) = Desk::with_web();
    desk.run("import web-1 i-0abc --dir DIR --yes").await.ends(Exit::Error).says("has no instance i-0abc");
    desk.run("import web-1 cluster/none --dir DIR --yes").await.ends(Exit::Error).says("has no cluster none");
    desk.sandbox.inject(Fault::new(Effect::Deny).on("DescribeInstanceAttribute").nth(2));
    desk.run("import web-1 --dir DIR --yes").await.ends(Exit::Error).says("was denied");
    assert_eq!(desk.files(""), [].into());
}

#[tokio::test(start_paused = true)]
async fn user_data_and_a_cluster_without_entries_are_left_out_by_name() {
    let (desk, id) = Desk::with_web();
    desk.sandbox.edit_instance(&id, |instance| instance.user_data = b"hunter2".into());
    desk.sandbox.add_cluster(Cluster { authentication_mode: "CONFIG_MAP".into(), ..Cluster::new("old") });

    let ran = desk.run("import --all --fields userData,monitoring --dir DIR --yes").await.ends(Exit::Error);
    ran.says("not imported: userData").says("cluster/old is left out");
    assert_eq!(desk.read(&format!("instances/{id}.yaml")), "instance:\n  monitoring: false\n");
    assert!(!desk.sandbox.take_calls().iter().any(|call| call.params["Attribute"] == "userData"));
}

#[tokio::test(start_paused = true)]
async fn no_document_is_written_that_would_declare_nothing() {
    let (desk, _) = Desk::with_web();
    desk.run("import web-1 --fields userData --dir DIR --yes").await.ends(Exit::Error).says("Imported 0");
    desk.run("import web-1 --fields kernel --dir DIR --yes").await.ends(Exit::Well).says("Imported 0");
    assert_eq!(desk.files(""), [].into());
}

//! `accept`.

use super::*;

const DOCUMENT: &str = "# The storefront.
instance:
  tags:
    Owner: web  # who is paged
    Stage: beta
    Deploy: '1'
  securityGroups: [web]
ownership: {tags: exact}
ignore: [tags.Deploy, tags.Name]
";

/// `web-1`, changed from [`DOCUMENT`] in every way, and its file.
fn drifted() -> (Desk, String) {
    let (desk, id) = Desk::with_web();
    desk.sandbox.add_group("sg-0a", "web");
    let instance =
        desk.sandbox.instance(&id).tagged("Owner", "shop").tagged("Team", "a").tagged("Deploy", "2");
    desk.sandbox.add_instance(instance.with_groups(&["sg-0b"]));
    let file = format!("instances/{id}.yaml");
    desk.write(&file, DOCUMENT);
    (desk, file)
}

#[tokio::test(start_paused = true)]
async fn a_preview_is_the_plan_inverted_and_writes_nothing() {
    let (desk, file) = drifted();
    let changes = async |line: &str, [from, to]: [&str; 2]| {
        let report = desk.run(line).await.ends(Exit::Drift).json();
        let changes = report["resources"][0]["changes"].as_array().unwrap();
        Vec::from_iter(changes.iter().map(|change| json!([change["path"], change[from], change[to]])))
    };
    let plan = changes("plan --dir DIR -o json", ["live", "desired"]).await;
    assert_eq!(plan.len(), 5);
    assert_eq!(changes("refresh --dir DIR --preview-only --yes -o json", ["desired", "live"]).await, plan);

    desk.run("plan --dir DIR").await.says("+ tags.Stage").says("- tags.Team");
    desk.run("accept --dir DIR --preview-only").await.says("- tags.Stage").says("+ tags.Team");
    assert_eq!((desk.read(&file).as_str(), desk.written()), (DOCUMENT, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_file_keeps_its_comments_its_order_and_what_it_ignores() {
    let (desk, file) = drifted();
    desk.run("accept --dir DIR --yes").await.ends(Exit::Well).says("Accepted 5 changes in 1 document");

    let expected = DOCUMENT.replace("web  #", "shop  #").replace("    Stage: beta\n", "");
    assert_eq!(desk.read(&file), expected.replace("'1'\n", "'1'\n    Team: a\n").replace("[web]", "[sg-0b]"));
    desk.run("plan --dir DIR").await.ends(Exit::Well);
    assert_eq!((desk.files("").len(), desk.written()), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_edit_made_while_the_question_waits_is_not_lost() {
    let (desk, file) = drifted();
    let path = desk.path(&file);
    let meanwhile = move || std::fs::write(&path, "# mine").map(|()| "y").unwrap();
    desk.answering("accept --dir DIR", meanwhile).await.ends(Exit::Error).says("has changed meanwhile");
    assert_eq!(desk.read(&file), "# mine");
}

#[tokio::test(start_paused = true)]
async fn an_undeclared_entry_is_stored_with_its_policies() {
    let desk = Desk::new();
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("audit")).with_policy(VIEW, &[]));
    desk.declare("clusters/prod/all", &listing(&[]));

    desk.run("accept cluster/prod --yes").await.ends(Exit::Well);
    assert!(desk.stored("clusters/prod/accepted").unwrap().contains(VIEW));
    assert_eq!(desk.settle().await, [""; 0]);
    desk.run("plan").await.ends(Exit::Well);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_entry_that_ignores_everything_keeps_its_declaration() {
    let desk = Desk::new();
    desk.sandbox.add_cluster(undrift::sandbox::Cluster::new("prod"));
    let document = format!("accessEntries: [{{principalArn: '{}', ignore: ['*']}}]", role_arn("dev"));
    desk.declare("clusters/prod/all", &document);
    desk.run("accept --yes").await.ends(Exit::Well).says("No drift");
    assert_eq!(desk.stored("clusters/prod/all"), Some(document));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_taken_in_is_refused_by_name_and_the_rest_is_accepted() {
    let (desk, id) = Desk::with_web();
    desk.sandbox.edit_instance(&id, |instance| instance.user_data = b"hunter2".into());
    let place = format!("instances/{id}");
    desk.declare(&place, "instance: {monitoring: true, requiredTags: [Cost], userData: swordfish}");

    let ran = desk.run("accept --yes").await.ends(Exit::Drift).hides("hunter2").hides("swordfish");
    ran.says("refused: userData").says("refused: tags.Cost").says("Accepted 1 change");
    assert_eq!(
        desk.stored(&place).unwrap(),
        "instance: {monitoring: false, requiredTags: [Cost], userData: swordfish}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_value_that_could_not_be_read_is_not_taken_for_absent() {
    let (desk, id) = Desk::with_web();
    desk.declare(&format!("instances/{id}"), "instance: {disableApiStop: true}");
    desk.sandbox.inject(Fault::new(Effect::Deny).on("DescribeInstanceAttribute"));
    desk.run("accept --yes").await.ends(Exit::Error).says("was denied");
    assert_eq!(desk.written(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn accepting_a_deletion_says_that_the_entry_stays_away() {
    let desk = Desk::new();
    desk.sandbox.add_cluster(undrift::sandbox::Cluster::new("prod"));
    desk.write("clusters/prod/all.json", listing(&["dev"]));
    desk.run("accept --dir DIR --yes").await.ends(Exit::Well).says("will not be created again");
    assert!(!desk.read("clusters/prod/all.json").contains("dev"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_field_that_ends_the_roles_name_hides_no_other_change() {
    let (desk, role) = (Desk::new(), role_arn("app-username"));
    let live = Entry { username: "other".into(), ..Entry::new(&role) };
    desk.sandbox.add_entry("prod", live.with_groups(&["extra"]).tagged("App", "app"));
    let document =
        format!("accessEntries: [{{principalArn: '{role}', username: &app app, tags: {{App: *app}}}}]");
    desk.declare("clusters/prod/all", &document);

    let ran = desk.run("accept --yes").await.ends(Exit::Drift).says("refused: username");
    ran.says("Accepted 1 change").hides("cannot be accepted");
}

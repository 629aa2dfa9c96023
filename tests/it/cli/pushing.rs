//! `validate`, `push` and `pull`.

use undrift::sandbox::Outcome;

use super::*;

#[tokio::test(start_paused = true)]
async fn every_bad_file_is_named_and_one_is_enough_to_push_nothing() {
    let desk = Desk::new();
    desk.write("README.md", "Ours.");
    desk.write(".github/ci.yml", "on: push");
    desk.write("undrift.schema.json", desk.run("schema").await.out);
    desk.write("shared/good.yaml", PROTECT_ALL);
    desk.write("shared/forgotten.yam", PROTECT_ALL);
    desk.run("validate DIR")
        .await
        .ends(Exit::Well)
        .says("Valid: 1 document")
        .says("forgotten.yam: it is not read");

    desk.write("shared/good.yml", PROTECT_ALL);
    desk.write("shared/typo.yaml", "match: {instances: ['*']}\ninstance: {monitorng: true}");
    desk.write("shared/latin.yaml", b"# caf\xe9");
    desk.write("elsewhere.yaml", PROTECT_ALL);
    for line in ["validate DIR", "push DIR --yes", "plan --dir DIR"] {
        let ran = desk.run(line).await.ends(Exit::Error).says("4 errors").says("DIR/shared/typo.yaml:2: ");
        ran.says("would both be /undrift/shared/good")
            .says("not UTF-8")
            .says("elsewhere.yaml: undrift reads no document");
    }
    assert_eq!(desk.run("validate DIR -o json").await.json()["errors"].as_array().unwrap().len(), 4);
    assert_eq!(desk.sandbox.take_calls(), []);
}

#[tokio::test(start_paused = true)]
async fn push_shows_the_diff_and_what_stored_and_local_documents_together_would_change() {
    let (desk, id) = Desk::with_web();
    desk.declare("shared/all", PROTECT_ALL);
    desk.declare(&format!("instances/{id}"), "instance:\n  monitoring: false\n");
    desk.write(&format!("instances/{id}.yaml"), "instance:\n  monitoring: true\n");

    let ran = desk.run("push DIR --preview-only").await.ends(Exit::Drift);
    ran.says("-   monitoring: false\n    +   monitoring: true")
        .says("2 to correct")
        .says("until you push with --prune");
    desk.run("push DIR --preview-only --prune").await.says("- /undrift/shared/all").says("1 to correct");
    assert_eq!(desk.written(), [""; 0]);

    desk.run("push DIR --yes").await.ends(Exit::Well);
    assert_eq!(desk.written(), ["PutParameter"]);
    desk.write(&format!("instances/{id}.yaml"), "\u{feff}instance:\r\n  monitoring: true\r\n");
    desk.run("push DIR").await.ends(Exit::Well).says("Nothing to push");
    desk.run("push DIR --prune --yes").await.ends(Exit::Well);
    assert_eq!((desk.written(), desk.stored("shared/all")), (vec!["DeleteParameter".into()], None));
    assert!(desk.stored("settings").is_some());
}

#[tokio::test(start_paused = true)]
async fn an_empty_folder_prunes_nothing() {
    let desk = Desk::new();
    desk.declare("shared/all", PROTECT_ALL);
    desk.run("push DIR --prune --yes").await.ends(Exit::Error).says("has no .yaml");
    assert_eq!(desk.written(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_push_keeps_within_the_write_rate_and_survives_a_lost_reply() {
    let desk = Desk::new();
    (1..=20).for_each(|n| desk.write(&format!("shared/{n}.yaml"), PROTECT_ALL));
    desk.sandbox.set_conditions(|conditions| conditions.rate_limits = true);
    desk.sandbox.inject(Fault::new(Effect::DropReply).on("PutParameter").nth(7));

    desk.run("push DIR --yes").await.ends(Exit::Well).says("Pushed 20 documents");
    let refused = desk
        .sandbox
        .take_writes()
        .into_iter()
        .map(|call| call.outcome)
        .filter(|outcome| *outcome != Outcome::Done);
    assert_eq!(Vec::from_iter(refused), [Outcome::Failed("ParameterAlreadyExists".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_document_that_changed_while_the_question_waited_is_not_overwritten() {
    let desk = Desk::new();
    desk.write("shared/all.yaml", PROTECT_ALL);
    let sandbox = desk.sandbox.clone();
    let meanwhile = move || {
        sandbox.set_parameter("/undrift/shared/all", "# theirs");
        "y"
    };
    desk.answering("push DIR", meanwhile).await.ends(Exit::Error).says("has changed meanwhile");
    assert_eq!(desk.written(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn user_data_shows_only_in_a_pulled_file_and_a_secure_string_stays_one() {
    let (desk, id) = Desk::with_web();
    let (name, file) = (format!("/undrift/instances/{id}"), format!("instances/{id}.yaml"));
    let secure =
        Parameter { kind: "SecureString".into(), ..Parameter::new(&name, "instance: {userData: hunter2}") };
    desk.sandbox.add_parameter(secure);
    desk.declare("shared/slip", "{match: {tags: {A: b}}, instance: {usrData: hunter2}}");

    desk.run("pull DIR --yes").await.ends(Exit::Well).hides("hunter2");
    assert_eq!(desk.read(&file), "instance: {userData: hunter2}");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&desk.path(&file).metadata().unwrap()) & 0o077, 0);

    desk.write(&file, "instance: {userData: hunter3}");
    desk.write("shared/slip.yaml", PROTECT_ALL);
    desk.write("instances/i-0b.yaml", "instance:\n  userData: |\n    hunter4\n");
    for line in
        ["plan --dir DIR", "explain web-1 --dir DIR", "push DIR --preview-only", "push DIR --secure -y"]
    {
        desk.run(line).await.says("sha256:").hides("hunter");
        desk.run(&format!("{line} -o json")).await.hides("hunter");
    }
    let kind = |name: &str| desk.sandbox.parameter(name).unwrap().kind;
    assert_eq!(
        [&name, "/undrift/instances/i-0b", "/undrift/shared/slip"].map(kind),
        ["SecureString", "SecureString", "String"]
    );
}

#[tokio::test(start_paused = true)]
async fn pull_keeps_a_file_that_differs_unless_told_to_overwrite_it() {
    let desk = Desk::new();
    desk.declare("shared/all", PROTECT_ALL);
    desk.declare("shared/new", PROTECT_ALL);
    desk.write("shared/all.yml", "# my edit");
    desk.write("shared/draft.yaml", "# not pushed yet");

    desk.run("pull DIR --yes").await.ends(Exit::Drift).says("--overwrite").says("draft.yaml");
    assert_eq!([desk.read("shared/all.yml"), desk.read("shared/new.yaml")], ["# my edit", PROTECT_ALL]);
    desk.run("pull DIR --overwrite --yes").await.ends(Exit::Well);
    assert_eq!(
        Vec::from_iter(desk.files("shared").into_values()),
        [PROTECT_ALL, "# not pushed yet", PROTECT_ALL]
    );
}

#[tokio::test(start_paused = true)]
async fn pull_writes_nothing_outside_its_folder() {
    let desk = Desk::new();
    desk.declare("shared/../../outside", PROTECT_ALL);
    desk.run("pull DIR/inside --yes").await.ends(Exit::Error).says("cannot be the name of a file");
    assert_eq!(desk.files(""), [].into());
}

#[tokio::test(start_paused = true)]
async fn pull_writes_no_file_that_push_would_pass_over() {
    let desk = Desk::new();
    desk.declare("shared/.old/all", PROTECT_ALL);
    desk.run("pull DIR --yes").await.ends(Exit::Error).says("store it under another");
    assert_eq!(desk.files(""), [].into());
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn an_editors_lock_is_passed_over_and_any_other_broken_link_prunes_nothing() {
    let desk = Desk::new();
    desk.declare("clusters/prod/all", &listing(&[]));
    desk.write("shared/all.yaml", PROTECT_ALL);
    std::os::unix::fs::symlink("me@desk.123", desk.path("shared/.#all.yaml")).unwrap();
    desk.run("validate DIR").await.ends(Exit::Well);
    std::os::unix::fs::symlink("unmounted", desk.path("clusters")).unwrap();
    desk.run("push DIR --prune --yes").await.ends(Exit::Error).says("DIR/clusters: it cannot be read");
    assert_eq!(desk.written(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_is_asked_about_shows_beside_the_question_when_output_is_redirected() {
    let desk = Desk::new();
    desk.write("shared/all.yaml", PROTECT_ALL);
    for is_redirected in [false, true] {
        let screen = Screen { answer: Some(Box::new(|| "n")), is_redirected, ..Screen::default() };
        let Ran { out, err, .. } = desk.run_on("push DIR", screen).await;
        assert_eq!([out, err].map(|text| text.contains("+ /undrift/shared/all")), [true, is_redirected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_misplaced_folder_and_a_mistyped_prefix_are_pointed_out() {
    let desk = Desk::new();
    desk.run("plan DIR").await.ends(Exit::Error).says("write `--dir DIR`");
    desk.run("plan --prefix /typo").await.says("has no stack with the prefix /typo");
}

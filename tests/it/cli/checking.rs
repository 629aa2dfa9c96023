//! `plan`, `apply`, `explain`, `route` and `handle`, and what all commands share.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_plan_writes_nothing_and_its_status_tells_drift_from_error() {
    let (desk, id) = Desk::with_web();
    desk.run("plan").await.ends(Exit::Well).says("No declared resources were found");
    desk.run("plan i-0abc").await.says("i-0abc does not exist").hides("No drift");
    desk.declare("shared/all", PROTECT_ALL);

    let ran = desk.run("plan").await.ends(Exit::Drift);
    let expected = format!(
        "~ {id} (web-1) will be corrected\n    # /undrift/shared/all\n    ~ disableApiTermination  false -> true\n\n\
         Plan: 1 to correct. 1 resource: 1 drifted.\n"
    );
    assert_eq!((ran.out, ran.err), (expected, String::new()));
    let report = desk.run("plan -o json").await.json();
    assert_eq!(report["resources"][0]["changes"][0]["outcome"], "planned");

    desk.declare("shared/all", "match: {instances: ['*']}\ninstance: {disableApiTerminaton: true}");
    desk.run("plan").await.ends(Exit::Error).says("/undrift/shared/all, line 2").hides("No drift");
    assert_eq!(desk.written(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_plan_with_a_folder_leaves_the_stored_documents_out() {
    let (desk, id) = Desk::with_web();
    desk.declare("shared/all", PROTECT_ALL);
    desk.write(&format!("instances/{id}.yaml"), "instance: {monitoring: true}");
    desk.run("plan --dir DIR").await.ends(Exit::Drift).says("monitoring").hides("disableApiTermination");
}

#[tokio::test(start_paused = true)]
async fn no_command_writes_without_a_yes() {
    let (desk, _) = Desk::with_web();
    desk.declare("shared/all", PROTECT_ALL);
    desk.write("push/shared/more.yaml", PROTECT_ALL);
    desk.write("event.json", include_str!("../../../events/direct/schedule.json"));
    let before = desk.files("");
    for line in [
        "apply",
        "handle DIR/event.json",
        "accept",
        "accept --dir DIR/push",
        "push DIR/push",
        "pull DIR/new",
        "import --all --dir DIR/new",
        "pause --all --reason x",
        "resume",
        "apply --output json",
    ] {
        desk.run(line).await.ends(Exit::Error).says("add --yes");
        desk.answering(line, || "").await.ends(Exit::Error).says("[y/N]").says("nothing was written");
        assert_eq!((desk.written(), desk.files("")), (vec![], before.clone()), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn apply_makes_only_the_changes_that_were_agreed_to() {
    let (desk, id) = Desk::with_web();
    desk.declare(&format!("instances/{id}"), "instance: {disableApiTermination: true, monitoring: false}");
    let (sandbox, same) = (desk.sandbox.clone(), id.clone());
    let meanwhile = move || {
        sandbox.edit_instance(&same, |instance| instance.monitoring = "enabled".into());
        "Yes"
    };

    let ran = desk.answering("apply", meanwhile).await.ends(Exit::Drift);
    ran.says("Correct 1 resource of account 123456789012 in us-east-1?").says("[held: not-approved]");
    let instance = desk.sandbox.instance(&id);
    assert_eq!((instance.disable_api_termination, instance.monitoring.as_str()), (true, "enabled"));

    let report = desk.run("apply --yes -o json").await.ends(Exit::Well).json();
    assert_eq!(report["resources"][0]["status"], "corrected");
}

#[tokio::test(start_paused = true)]
async fn only_replace_recreates_an_entry_whose_principal_is_new() {
    let (desk, dev) = (Desk::new(), role_arn("dev"));
    desk.sandbox.add_entry("prod", Entry::new(&dev));
    desk.sandbox.add_principal_created(&dev, desk.sandbox.now() - Duration::from_secs(60));
    desk.declare("clusters/prod/all", &listing(&["dev"]));

    desk.run("apply --yes").await.ends(Exit::Drift).says("principal-recreated");
    assert_eq!(desk.sandbox.take_resource_writes(), []);
    desk.run("apply --replace --yes").await.ends(Exit::Well).says("-/+ cluster/prod/");
    let writes = Vec::from_iter(desk.sandbox.take_resource_writes().into_iter().map(|call| call.action));
    assert_eq!(writes, ["DeleteAccessEntry", "CreateAccessEntry"]);
}

#[tokio::test(start_paused = true)]
async fn a_target_may_be_an_arn_or_a_name_that_is_unique() {
    let (desk, id) = Desk::with_web();
    let dev = role_arn("team/Dev");
    desk.sandbox.add_entry("prod", Entry::new(&dev));
    for n in [2, 3] {
        desk.sandbox.add_instance(Instance::new(&instance_id(n)).tagged("Name", "twin"));
    }
    let arn = |service: &str, resource: &str| format!("arn:aws:{service}:us-east-1:123456789012:{resource}");
    for (typed, meant) in [
        ("web-1".into(), id.clone()),
        (arn("ec2", &format!("instance/{id}")), id.clone()),
        (arn("eks", "cluster/prod"), "cluster/prod".into()),
        (desk.sandbox.entry("prod", &dev).unwrap().arn, format!("cluster/prod/{dev}")),
    ] {
        assert_eq!(desk.run(&format!("plan -o json {typed}")).await.json()["resources"][0]["target"], meant);
    }
    for (typed, complaint) in [
        ("twin".into(), "2 instances have the Name"),
        ("web-*".into(), "no instance"),
        ("prod".into(), "cluster/NAME"),
        (dev, "is a principal"),
        (arn("ec2", &format!("instance/{id}")).replace("us-east", "eu-west"), "--region"),
    ] {
        desk.run(&format!("plan {typed}")).await.ends(Exit::Error).says(complaint);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tags_value_stays_text_in_every_output() {
    let (desk, id) = Desk::with_web();
    let odd = "a\n````\n# b \"c\"\x1b[2J\u{9b}\u{202e}";
    // XML, which EC2 answers in, cannot carry an escape.
    let tamer = odd.replace('\x1b', "");
    desk.sandbox.add_instance(Instance::new(&id).tagged("Name", &tamer).tagged(&tamer, &tamer));
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("dev")).with_username(odd).with_groups(&[odd]));
    desk.declare("clusters/prod/all", &listing(&["dev"]));
    desk.declare(&format!("instances/{id}"), "{ownership: {tags: exact}, instance: {tags: {Name: web}}}");

    assert_eq!(desk.run("plan -o json").await.json()["resources"][1]["changes"][0]["live"], odd);
    let markdown = desk.run("plan -o markdown").await.out;
    assert_eq!(Vec::from_iter(markdown.lines().filter(|line| line.starts_with('`'))), ["`````diff", "`````"]);
    let explain = format!("explain {id}");
    for line in
        ["plan", &explain, "accept --preview-only", "import --all --dir DIR -y", "apply -y", "history"]
    {
        for format in ["text", "json"] {
            let ran = desk.run(&format!("{line} -o {format}")).await;
            assert_ne!(ran.exit, Exit::Error, "{ran:?}");
            ran.hides("\x1b").hides("\u{9b}").hides("\u{202e}").hides("\n# b");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_plan_in_markdown_still_fits_a_comment() {
    let desk = Desk::new();
    (1..=300).for_each(|n| desk.sandbox.add_instance(Instance::new(&instance_id(n))));
    desk.declare(
        "shared/all",
        &format!("{{match: {{instances: ['*']}}, instance: {{tags: {{A: {}}}}}}}", "x".repeat(250)),
    );
    let ran = desk.run("plan -o markdown").await.says("300 to correct").says("```\n\n").says("did not fit");
    assert!(ran.out.len() < 65_536);
}

#[tokio::test(start_paused = true)]
async fn explain_gives_each_values_source_what_it_overrode_and_why_it_is_held() {
    let (desk, id) = Desk::with_web();
    desk.declare(
        "shared/all",
        "{match: {instances: ['*']}, instance: {instanceType: t3.small}, ignore: [monitoring]}",
    );
    desk.declare(&format!("instances/{id}"), "instance: {instanceType: t3.large}");

    let ran = desk.run("explain web-1").await.ends(Exit::Drift);
    ran.says(r#"overrides "t3.small" of /undrift/shared/all"#)
        .says("[held: needs-stop]")
        .says("Restarts: never");
    let declared = &desk.run("explain web-1 -o json").await.json()["resources"][0]["declared"];
    assert_eq!(declared[0]["source"], format!("/undrift/instances/{id}"));
    assert_eq!(declared[0]["overrode"], json!([{"source": "/undrift/shared/all", "value": "t3.small"}]));
    assert_eq!((&declared[1]["kind"], &declared[1]["path"]), (&json!("ignore"), &json!("monitoring")));
}

#[tokio::test(start_paused = true)]
async fn an_event_is_routed_with_no_call_and_handled_as_the_function_would() {
    let (desk, id) = Desk::with_web();
    desk.declare("shared/all", PROTECT_ALL);
    let event = include_str!("../../../events/ec2-modify-attribute.json").replace("i-0123456789abcdef0", &id);
    let piped = |text: &str| Screen { input: text.into(), ..Screen::default() };

    assert_eq!(desk.run_on("route -", piped(&format!("\u{feff}{event}"))).await.out, format!("{id}\n"));
    desk.run_on("route -", piped("{"))
        .await
        .ends(Exit::Error)
        .says("standard input: it is not one JSON event");
    desk.run_on("route -", piped(&" ".repeat(7 << 20))).await.ends(Exit::Error).says("larger than 6 MiB");
    assert_eq!(desk.sandbox.take_calls(), []);

    let foreign = event.replace("us-east-1", "eu-west-1");
    desk.run_on("handle - --yes", piped(&foreign)).await.says("another account or Region");
    assert_eq!(desk.written(), [""; 0]);
    let report = desk.run_on("handle - --yes -o json", piped(&event)).await.ends(Exit::Well).json();
    assert_eq!(report["resources"][0]["actor"], OPERATOR);
    assert!(desk.sandbox.instance(&id).disable_api_termination);

    let batch = include_str!("../../../events/direct/sqs.json");
    desk.run_on("handle - --yes", piped(batch)).await.ends(Exit::Well).says("0 messages failed");
}

#[tokio::test(start_paused = true)]
async fn the_stacks_settings_hold_unless_a_variable_overrides_them() {
    let mut desk = Desk::at(World::deploy(1, Stack::with(&[("Mode", "report")])));
    desk.sandbox.add_instance(Instance::new(&instance_id(1)));
    desk.declare("shared/all", PROTECT_ALL);
    desk.run("plan").await.says("[held: report-mode]");
    desk.run("plan --prefix /other").await.ends(Exit::Well);
    desk.variables.insert("UNDRIFT_MODE".into(), "enforce".into());
    desk.run("plan").await.says("1 to correct");

    for (text, complaint) in [(r#"{"version": "2"}"#, "upgrade the CLI"), ("mode: report", "not JSON")] {
        desk.declare("settings", text);
        desk.run("apply --yes").await.ends(Exit::Error).says("/undrift/settings").says(complaint);
    }
    assert_eq!(desk.written(), [""; 0]);
    desk.sandbox.remove_parameter("/undrift/settings");
    desk.run("history").await.ends(Exit::Error).says("has no stack");
    desk.run("apply --yes").await.ends(Exit::Well).says("1 corrected");
}

#[tokio::test(start_paused = true)]
async fn expired_credentials_and_a_denied_call_each_take_one_line_that_says_what_to_do() {
    let (desk, _) = Desk::with_web();
    let expired = || Fault::new(Effect::fail("ExpiredToken", "The security token is expired"));
    for (fault, line, advice) in [
        (expired(), "plan", "aws sso login"),
        (expired(), "plan --profile prod", "aws sso login --profile prod"),
        (
            Fault::new(Effect::Deny).on("ssm:*"),
            "plan",
            "ssm:GetParameters was denied: allow it in your IAM policy",
        ),
        (Fault::new(Effect::Deny).on("ec2:*"), "import --all --dir DIR", "ec2:DescribeInstances was denied"),
    ] {
        desk.sandbox.clear_faults();
        desk.sandbox.inject(fault);
        let ran = desk.run(line).await.ends(Exit::Error).says(advice);
        assert_eq!((ran.out.lines().count(), ran.err.lines().count()), (0, 1), "{ran:?}");
    }
    desk.run("plan").await.ends(Exit::Error).says("ec2:DescribeInstances was denied").hides("No drift");
}

#[tokio::test(start_paused = true)]
async fn the_word_sweep_is_refused_where_an_instance_has_that_name() {
    let (desk, _) = Desk::with_web();
    desk.declare("shared/all", PROTECT_ALL);
    desk.run("plan sweep").await.ends(Exit::Drift).says("web-1");

    let id = instance_id(2);
    desk.sandbox.add_instance(Instance::new(&id).tagged("Name", "sweep"));
    desk.run("apply sweep --yes").await.ends(Exit::Error).says(&id).says("no target for everything");
    assert_eq!(desk.written(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn cpu_credits_are_not_written_to_a_t1() {
    let (desk, id) = Desk::with_web();
    desk.sandbox.edit_instance(&id, |instance| instance.instance_type = "t1.micro".into());
    desk.declare(&format!("instances/{id}"), "instance: {cpuCredits: unlimited}");
    desk.run("apply --yes").await.ends(Exit::Drift).says("[held: unsupported]");
    assert_eq!(desk.written(), [""; 0]);
}

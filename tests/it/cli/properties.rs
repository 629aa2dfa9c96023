//! What holds for any account, judged by the real `plan`.

use fastrand::Rng;
use undrift::sandbox::Sandbox;

use super::*;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "é", "😀", " ", "\"", "'", "\\", "\n", "\t", "\u{9b}", "{{x}}", "${SessionName}", " #", ": ", ",", "*", "null", "true",
    "007", "1.10", "2026-01-05", "",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn some<'a>(rng: &mut Rng, choices: &[&'a str]) -> Vec<&'a str> {
    choices.iter().copied().filter(|_| rng.bool()).collect()
}

fn tags(rng: &mut Rng) -> BTreeMap<String, String> {
    let keys = some(rng, &["Owner", "a.b/c", "say \"hi\"", "007", "aws:cloudformation:stack-name"]);
    keys.into_iter().map(|key| (key.into(), [pick(rng, PIECES), pick(rng, PIECES)].concat())).collect()
}

fn any_instance(rng: &mut Rng, id: &str) -> Instance {
    let mut instance = Instance {
        tags: tags(rng),
        instance_type: pick(rng, &["t2.micro", "t3.micro", "m6i.large"]).into(),
        monitoring: pick(rng, &["enabled", "disabled"]).into(),
        cpu_credits: pick(rng, &["standard", "unlimited"]).into(),
        auto_recovery: pick(rng, &["default", "disabled"]).into(),
        shutdown_behavior: pick(rng, &["stop", "terminate"]).into(),
        delete_on_termination: [("/dev/xvda".into(), rng.bool())].into(),
        user_data: pick(rng, &["", "#!/bin/sh"]).into(),
        ebs_optimized: rng.bool(),
        disable_api_termination: rng.bool(),
        disable_api_stop: rng.bool(),
        ..Instance::new(id)
            .with_groups(&[vec![pick(rng, &["sg-0a", "sg-0b"])], some(rng, &["sg-0c"])].concat())
    };
    instance.metadata.http_tokens = pick(rng, &["required", "optional"]).into();
    instance.metadata.hop_limit = rng.usize(1..4);
    instance.interfaces[0].source_dest_check = rng.bool();
    some(rng, &["web", "team/db"]).into_iter().fold(instance, Instance::with_profile)
}

fn any_entry(rng: &mut Rng, arn: &str) -> Entry {
    let username = pick(rng, &["", "dev:{{SessionName}}", "007"]);
    let mut entry = Entry::new(arn).with_username(username).with_groups(&some(rng, &["dev", "true", "a:b"]));
    entry.tags = tags(rng);
    for policy in some(rng, &[VIEW, ADMIN]) {
        entry = entry.with_policy(policy, &some(rng, &["web", "dev-*"]));
    }
    entry
}

/// Replaces all that the account has.
fn scramble(sandbox: &Sandbox, rng: &mut Rng) {
    (1..=3).for_each(|n| sandbox.add_instance(any_instance(rng, &instance_id(n))));
    sandbox.add_entry("prod", Entry::of_type(&role_arn("node"), "EC2_LINUX"));
    for arn in ["dev", "team/ops", "ci"].map(role_arn) {
        match rng.u8(..4) {
            0 => sandbox.remove_entry("prod", &arn),
            _ => sandbox.add_entry("prod", any_entry(rng, &arn)),
        }
    }
}

/// Each test prints its seed, which shows if it fails.
async fn imported(seed: u64) -> (Desk, Rng) {
    println!("seed {seed}");
    let (desk, mut rng) = (Desk::new(), Rng::with_seed(seed));
    scramble(&desk.sandbox, &mut rng);
    desk.run("import --all --dir DIR/ours --yes").await.ends(Exit::Well);
    (desk, rng)
}

#[tokio::test(start_paused = true)]
async fn a_plan_finds_no_drift_after_an_import_or_an_accept() {
    let mut drifted = 0;
    for seed in 0..25 {
        let (desk, mut rng) = imported(seed).await;
        let entries = desk.sandbox.entries("prod").len() - 1;
        desk.run("plan --dir DIR/ours").await.ends(Exit::Well).says(&format!("{} in sync", 3 + entries));
        desk.run("push DIR/ours --yes").await.ends(Exit::Well);

        scramble(&desk.sandbox, &mut rng);
        for place in ["--dir DIR/ours", ""] {
            drifted += usize::from(desk.run(&format!("plan {place}")).await.exit == Exit::Drift);
            desk.run(&format!("accept {place} --yes")).await.ends(Exit::Well);
            desk.run(&format!("plan {place}")).await.ends(Exit::Well);
        }
        assert_eq!(desk.sandbox.take_resource_writes(), []);
    }
    assert_eq!(drifted, 50);
}

#[tokio::test(start_paused = true)]
async fn pull_gives_back_what_was_pushed() {
    for seed in 100..120 {
        let (desk, mut rng) = imported(seed).await;
        let entry = json!({"principalArn": role_arn("x"), "username": "x:{{SessionName}}", "tags": {"a": pick(&mut rng, PIECES)}});
        desk.write("ours/clusters/prod/by-hand.json", json!({"accessEntries": [entry]}).to_string());
        desk.write(
            "ours/shared/windows.yaml",
            format!("\u{feff}# {{{{ {{\\\r\n{}", PROTECT_ALL.replace('\n', "\r\n")),
        );

        desk.run("push DIR/ours --yes").await.ends(Exit::Well);
        desk.run("pull DIR/theirs --yes").await.ends(Exit::Well);
        assert_eq!(desk.files("theirs"), desk.files("ours"));
    }
}

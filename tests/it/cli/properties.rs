//! What holds for any account, judged by the real `plan`.

use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use undrift::sandbox::Sandbox;

use super::*;
use crate::seeded::{in_simulated_time, seeded, share_of_cases, some_of};

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "é", "😀", " ", "\"", "'", "\\", "\n", "\t", "\u{9b}", "{{x}}", "${SessionName}", " #", ": ", ",", "*", "null", "true",
    "007", "1.10", "2026-01-05", "",
];

const ROLES: [&str; 3] = ["dev", "team/ops", "ci"];

fn any_tags() -> impl Strategy<Value = BTreeMap<String, String>> {
    let keys = ["Owner", "a.b/c", "say \"hi\"", "007", "aws:cloudformation:stack-name"];
    keys.map(|key| option::of((Just(key), select(PIECES), select(PIECES)))).prop_map(|tags| {
        tags.into_iter().flatten().map(|(key, start, end)| (key.into(), [start, end].concat())).collect()
    })
}

prop_compose! {
    fn any_instance(n: usize)(
        tags in any_tags(),
        instance_type in select(&["t2.micro", "t3.micro", "m6i.large"]),
        monitoring in select(&["enabled", "disabled"]),
        cpu_credits in select(&["standard", "unlimited"]),
        auto_recovery in select(&["default", "disabled"]),
        shutdown_behavior in select(&["stop", "terminate"]),
        user_data in select(&["", "#!/bin/sh"]),
        (group, more_groups) in (select(&["sg-0a", "sg-0b"]), some_of(&["sg-0c"])),
        (http_tokens, hop_limit) in (select(&["required", "optional"]), 1..4_usize),
        profiles in some_of(&["web", "team/db"]),
        [deletes_root, ebs_optimized, disable_api_termination, disable_api_stop, source_dest_check]
            in any::<[bool; 5]>(),
    ) -> Instance {
        let mut instance = Instance {
            tags,
            instance_type: instance_type.into(),
            monitoring: monitoring.into(),
            cpu_credits: cpu_credits.into(),
            auto_recovery: auto_recovery.into(),
            shutdown_behavior: shutdown_behavior.into(),
            delete_on_termination: [("/dev/xvda".into(), deletes_root)].into(),
            user_data: user_data.into(),
            ebs_optimized,
            disable_api_termination,
            disable_api_stop,
            ..Instance::new(&instance_id(n)).with_groups(&[vec![group], more_groups].concat())
        };
        instance.metadata.http_tokens = http_tokens.into();
        instance.metadata.hop_limit = hop_limit;
        instance.interfaces[0].source_dest_check = source_dest_check;
        profiles.into_iter().fold(instance, Instance::with_profile)
    }
}

prop_compose! {
    fn any_entry(role: &'static str)(
        username in select(&["", "dev:{{SessionName}}", "007"]),
        groups in some_of(&["dev", "true", "a:b"]),
        tags in any_tags(),
        policies in [VIEW, ADMIN].map(|policy| option::of((Just(policy), some_of(&["web", "dev-*"])))),
    ) -> Entry {
        let entry = Entry { tags, ..Entry::new(&role_arn(role)).with_username(username).with_groups(&groups) };
        policies.into_iter().flatten().fold(entry, |entry, (policy, scope)| entry.with_policy(policy, &scope))
    }
}

/// Three instances, and the access entry, if any, of each of [`ROLES`].
#[derive(Debug)]
struct Account(Vec<Instance>, Vec<Option<Entry>>);

fn any_account() -> impl Strategy<Value = Account> {
    // Boxed, because the state that proptest keeps for shrinking is too large for a test's stack.
    let instances = Vec::from([1, 2, 3].map(|n| any_instance(n).boxed()));
    let entries = Vec::from(ROLES.map(|role| option::weighted(0.75, any_entry(role).boxed())));
    (instances, entries).prop_map(|(instances, entries)| Account(instances, entries))
}

/// Replaces all that the account has.
fn fill(sandbox: &Sandbox, Account(instances, entries): Account) {
    instances.into_iter().for_each(|instance| sandbox.add_instance(instance));
    sandbox.add_entry("prod", Entry::of_type(&role_arn("node"), "EC2_LINUX"));
    for (role, entry) in ROLES.into_iter().zip(entries) {
        match entry {
            None => sandbox.remove_entry("prod", &role_arn(role)),
            Some(entry) => sandbox.add_entry("prod", entry),
        }
    }
}

async fn imported(account: Account) -> Desk {
    let desk = Desk::new();
    fill(&desk.sandbox, account);
    desk.run("import --all --dir DIR/ours --yes").await.ends(Exit::Well);
    desk
}

#[test]
fn a_plan_finds_no_drift_after_an_import_or_an_accept() {
    let drifted = share_of_cases(25, (any_account(), any_account()), |(first, second)| {
        in_simulated_time(async {
            let desk = imported(first).await;
            let entries = desk.sandbox.entries("prod").len() - 1;
            desk.run("plan --dir DIR/ours").await.ends(Exit::Well).says(&format!("{} in sync", 3 + entries));
            desk.run("push DIR/ours --yes").await.ends(Exit::Well);

            fill(&desk.sandbox, second);
            let mut both_drifted = true;
            for place in ["--dir DIR/ours", ""] {
                both_drifted &= desk.run(&format!("plan {place}")).await.exit == Exit::Drift;
                desk.run(&format!("accept {place} --yes")).await.ends(Exit::Well);
                desk.run(&format!("plan {place}")).await.ends(Exit::Well);
            }
            assert_eq!(desk.sandbox.take_resource_writes(), []);
            Ok(both_drifted)
        })
    });
    assert_eq!(drifted, 1.0, "some case had nothing to accept");
}

#[test]
fn pull_gives_back_what_was_pushed() {
    proptest!(seeded(20), |(account in any_account(), tag in select(PIECES))| {
        in_simulated_time(async {
            let desk = imported(account).await;
            let entry = json!({"principalArn": role_arn("x"), "username": "x:{{SessionName}}", "tags": {"a": tag}});
            desk.write("ours/clusters/prod/by-hand.json", json!({"accessEntries": [entry]}).to_string());
            desk.write(
                "ours/shared/windows.yaml",
                format!("\u{feff}# {{{{ {{\\\r\n{}", PROTECT_ALL.replace('\n', "\r\n")),
            );

            desk.run("push DIR/ours --yes").await.ends(Exit::Well);
            desk.run("pull DIR/theirs --yes").await.ends(Exit::Well);
            assert_eq!(desk.files("theirs"), desk.files("ours"));
        });
    });
}

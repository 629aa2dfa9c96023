//! What `accept` does to a document's text.

use undrift::declare::{Acceptance, Refusal};
use undrift::model::{Field, Mode, Scope, Secret, Undeclared};

use super::*;

/// The changed documents by their places, and the refusals.
fn outcome(acceptance: &Acceptance, refused: &[Refusal]) -> (Vec<(String, String)>, String) {
    let edited = acceptance
        .edited
        .iter()
        .map(|(name, text)| (name[PREFIX.len() + 1..].into(), text.replace(DEV, "DEV")));
    (edited.collect(), refused.iter().map(Refusal::to_string).collect())
}

fn accept(texts: &[(&str, &str)], now: &[(&str, Value)], paths: &[&str]) -> (Vec<(String, String)>, String) {
    let mut acceptance = Acceptance::new(PREFIX, documents(texts), false);
    let refused =
        acceptance.instance(&live(state(now)), &Vec::from_iter(paths.iter().map(|text| path(text))));
    outcome(&acceptance, &refused)
}

fn accept_entry(
    texts: &[(&str, &str)],
    now: Option<&[(&str, Value)]>,
    paths: &[Path],
) -> (Vec<(String, String)>, String) {
    let now = now.map(|now| state(&[&[("type", Value::text("STANDARD"))], now].concat()));
    let mut acceptance = Acceptance::new(PREFIX, documents(texts), false);
    let refused = acceptance.entry("prod", DEV, now.as_ref(), paths);
    outcome(&acceptance, &refused)
}

fn only(place: &str, text: &str) -> (Vec<(String, String)>, String) {
    (vec![(place.into(), text.into())], String::new())
}

#[test]
fn an_edit_keeps_comments_order_line_endings_and_style() {
    let now = [
        ("monitoring", Value::Bool(false)),
        ("tags.a", Value::text("007")),
        ("tags.c", Value::text("new")),
        ("tags.kept", Value::text("ignored")),
        ("securityGroups.sg-1", Value::Member),
        ("securityGroups.sg-3", Value::Member),
    ];
    let block = (
        "# naïve\nignore: [tags.kept]\ninstance:\n    tags:\n        a: 'x' # one\n        # two\n        b: y\n\n    \
         securityGroups:\n    - db # gone\n    - web # three\n    monitoring: true   # four\nownership: {tags: exact}",
        "# naïve\nignore: [tags.kept]\ninstance:\n    tags:\n        a: \"007\" # one\n        c: new\n        # two\n\n    \
         securityGroups:\n    - web # three\n    - sg-3\n    monitoring: false   # four\nownership: {tags: exact}",
    );
    let flow = (
        "instance: {tags: {a: x, b: y}, securityGroups: [db, web], monitoring: on} # one\n\
         ownership: {tags: exact}\nignore: tags.kept\n",
        "instance: {tags: {a: \"007\", c: new}, securityGroups: [web, sg-3], monitoring: false} # one\n\
         ownership: {tags: exact}\nignore: tags.kept\n",
    );
    let json = (
        "{\n\t\"instance\": {\n\t\t\"tags\": {\n\t\t\t\"a\": \"\\ud83d\\ude00\",\n\t\t\t\"b\": \"y\"\n\t\t},\n\
         \t\t\"securityGroups\": [\"web\", \"db\"],\n\t\t\"monitoring\": true\n\t},\n\
         \t\"ownership\": {\"tags\": \"exact\"}, \"ignore\": [\"tags.kept\"]\n}\n",
        "{\n\t\"instance\": {\n\t\t\"tags\": {\n\t\t\t\"a\": \"007\",\n\t\t\t\"c\": \"new\"\n\t\t},\n\
         \t\t\"securityGroups\": [\"web\", \"sg-3\"],\n\t\t\"monitoring\": false\n\t},\n\
         \t\"ownership\": {\"tags\": \"exact\"}, \"ignore\": [\"tags.kept\"]\n}\n",
    );
    for (before, after) in [block, flow, json] {
        for save in [str::to_owned, |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let paths = ["tags", "securityGroups", "monitoring"];
            assert_eq!(accept(&[(OWN, &save(before))], &now, &paths), only(OWN, &save(after)));
        }
    }
}

#[test]
fn a_shared_documents_value_is_outweighed_in_the_instances_own() {
    let shared = "ALL\ninstance: {tags: {a: b}, securityGroups: [web, db], iamInstanceProfile: web, metadataOptions: {httpTokens: required}}";
    let now =
        [("securityGroups.sg-1", Value::Member), ("metadataOptions.httpTokens", Value::text("optional"))];
    let paths = ["tags.a", "securityGroups.sg-2", "iamInstanceProfile", "metadataOptions.httpTokens"];
    let own = "instance:\n  tags:\n    a: null\n  securityGroups: [web]\n  iamInstanceProfile: null\n  metadataOptions:\n    httpTokens: optional\n";
    assert_eq!(accept(&[("shared/a", shared)], &now, &paths), only(OWN, own));
}

#[test]
fn accepting_starts_no_enforcement_in_silence() {
    let shared = ("shared/a", "ALL\nmode: report\ninstance: {monitoring: true}");
    let now = [("monitoring", Value::Bool(false))];
    assert_eq!(
        accept(&[shared], &now, &["monitoring"]),
        only(OWN, "mode: report\ninstance:\n  monitoring: false\n")
    );

    let mut acceptance = Acceptance::new(PREFIX, documents(&[shared, (OWN, "restart: never")]), false);
    acceptance.instance(&live(state(&now)), &[path("monitoring")]);
    assert!(acceptance.warnings[0].starts_with("monitoring of i-0abc is now enforced"));
}

#[test]
fn what_only_a_tag_asks_for_is_not_carried_into_a_document() {
    let now = [("tags.undrift:securityGroups", Value::text("admin")), ("securityGroups.sg-1", Value::Member)];
    assert_eq!(
        accept(&[], &now, &["securityGroups.sg-1"]),
        only(OWN, "instance:\n  securityGroups: [sg-1]\n")
    );
}

#[test]
fn what_cannot_be_taken_in_is_refused_by_name_and_changes_nothing() {
    let now = [("userData", Value::Secret(Secret::new("hunter2"))), ("tags.a", Value::text("v".repeat(200)))];
    let full = format!("instance: {{tags: {{a: b}}}} # {}", "x".repeat(4000));
    let additive = "ALL\ninstance: {securityGroups: web}\nownership: {securityGroups: additive}";
    for (place, text, path, reason) in [
        (OWN, "instance: {userData: a}", "userData", "never copied"),
        (OWN, "instance: {requiredTags: b}", "tags.b", "required"),
        (OWN, "x-a: &a {a: b}\ninstance: {tags: *a}", "tags.a", "line 2: it is shared through a YAML anchor"),
        (OWN, "instance: {tags: {a: &a b, c: *a}}", "tags.a", "anchor"),
        (OWN, "x-a: &a {tags: {a: b}}\ninstance: {<<: *a}", "tags.a", "anchor"),
        (OWN, &full, "tags.a", "holds 4096"),
        ("shared/a", additive, r#"securityGroups["sg-1"]"#, "/undrift/shared/a would still declare it"),
        ("shared/a", "ALL\ninstance: {kernel: aki-1}", "kernel", "would still declare it"),
    ] {
        let (edited, refused) = accept(&[(place, text)], &now, &[path]);
        assert!(
            edited.is_empty() && refused.starts_with(path) && refused.contains(reason),
            "{text}: {refused}"
        );
    }
}

#[test]
fn a_merged_value_is_overridden_and_its_anchor_left_alone() {
    let before = "x-a: &a {monitoring: true}\ninstance:\n  <<: *a\n";
    let after = format!("{before}  monitoring: false\n");
    assert_eq!(
        accept(&[(OWN, before)], &[("monitoring", Value::Bool(false))], &["monitoring"]),
        only(OWN, &after)
    );
}

#[test]
fn an_entry_is_edited_where_it_is_listed() {
    let before = "accessEntries:
- username: old
  principalArn: DEV # ours
  ignore: [tags]
  accessPolicies:
  - policyArn: arn:aws:eks::aws:cluster-access-policy/Edit
    accessScope:
      type: namespace # narrow
      namespaces:
      - a # first
      - b
  - {policyArn: Admin, accessScope: cluster}
";
    let after = "accessEntries:
- principalArn: DEV # ours
  ignore: [tags]
  accessPolicies:
  - policyArn: arn:aws:eks::aws:cluster-access-policy/Edit
    accessScope:
      type: namespace # narrow
      namespaces:
      - a # first
      - c
  - policyArn: View
    accessScope: {type: cluster}
  kubernetesGroups: [ops]
";
    let now = [
        ("username", Value::text("arn:aws:sts::123456789012:assumed-role/dev/{{SessionName}}")),
        ("kubernetesGroups.ops", Value::Member),
        ("accessPolicies.Edit", Value::Scope(Scope::Namespaces(["a".into(), "c".into()].into()))),
        ("accessPolicies.View", Value::Scope(Scope::Cluster)),
        ("tags.a", Value::text("b")),
    ];
    let paths = ["username", "kubernetesGroups", "accessPolicies", "tags.a"].map(path);
    assert_eq!(accept_entry(&[(TEAM, before)], Some(&now), &paths), only(TEAM, after));
}

#[test]
fn whole_entries_are_added_removed_and_revived() {
    let existence = [Field::State.into()];
    let now = [("kubernetesGroups.a", Value::Member)];
    let added = "accessEntries:\n  - principalArn: DEV\n    kubernetesGroups: [a]\n";
    assert_eq!(
        accept_entry(&[(TEAM, "accessEntries: []")], Some(&now), &existence),
        only("clusters/prod/accepted", added)
    );

    let commented = format!("# ours\n{added}undeclared: delete\n");
    assert_eq!(
        accept_entry(&[(TEAM, &commented)], None, &existence),
        only(TEAM, "# ours\naccessEntries: []\nundeclared: delete\n")
    );

    let absent = "accessEntries:\n  - principalArn: DEV\n    state: absent\n";
    assert_eq!(accept_entry(&[(TEAM, absent)], Some(&now), &existence), only(TEAM, added));

    let shared = format!("match: {{clusters: prod}}\n{added}");
    assert_eq!(
        accept_entry(&[("shared/a", &shared)], None, &existence),
        only("clusters/prod/accepted", absent)
    );

    let ignored = format!("ignore: '*'\n{added}");
    assert_eq!(accept_entry(&[(TEAM, &ignored)], None, &existence), Default::default());
}

#[test]
fn an_expiry_is_never_dropped_in_silence() {
    let expired = (TEAM, "accessEntries: {principalArn: DEV, expires: '2020-01-01T00:00Z'}");
    let mut acceptance = Acceptance::new(PREFIX, documents(&[expired]), false);
    let refused = acceptance.entry(
        "prod",
        DEV,
        Some(&state(&[("type", Value::text("STANDARD"))])),
        &[Field::State.into()],
    );
    assert_eq!(outcome(&acceptance, &refused), only(TEAM, "accessEntries: {principalArn: DEV}"));
    assert!(acceptance.warnings[0].ends_with("now has no expiry"));

    let absent = ("clusters/prod/z", "accessEntries: {principalArn: DEV, state: absent}");
    for (texts, field) in [(&[expired, absent][..], Field::State), (&[expired], Field::PrincipalArn)] {
        let (edited, refused) = accept_entry(texts, Some(&[]), &[field.into()]);
        assert!(edited.is_empty() && !refused.is_empty(), "{field:?}");
    }
}

#[test]
fn one_value_becomes_a_list_unless_that_would_lose_a_comment() {
    let policy = |name| (name, Value::Scope(Scope::Cluster));
    let now = [policy("accessPolicies.A"), policy("accessPolicies.B")];
    for (scope, is_refused) in
        [("'namespace:a b'\n    policyArn: A", false), ("cluster # why\n    policyArn: A", true)]
    {
        let text =
            format!("accessEntries:\n  principalArn: DEV\n  accessPolicies:\n    accessScope: {scope}");
        let (edited, refused) = accept_entry(&[(TEAM, &text)], Some(&now), &[path("accessPolicies.B")]);
        assert_eq!((edited.is_empty(), refused.contains("comments")), (is_refused, is_refused));
    }
    let now = [("securityGroups.a#b", Value::Member), ("securityGroups.c", Value::Member)];
    assert_eq!(
        accept(&[(OWN, "instance: {securityGroups: 'a#b'}")], &now, &["securityGroups.c"]),
        only(OWN, r#"instance: {securityGroups: ["a#b", c]}"#)
    );
}

#[test]
fn a_changed_type_takes_the_other_fields_with_it() {
    let now = [
        ("type", Value::text("EC2_LINUX")),
        ("username", Value::text("system:node:{{EC2PrivateDNSName}}")),
        ("kubernetesGroups.system:nodes", Value::Member),
    ];
    assert_eq!(
        accept_entry(
            &[(TEAM, "accessEntries: [{principalArn: DEV, username: a, kubernetesGroups: a}]")],
            Some(&now),
            &[path("type")]
        ),
        only(TEAM, "accessEntries: [{principalArn: DEV, kubernetesGroups: [], type: EC2_LINUX}]")
    );
}

#[test]
fn a_shared_entry_is_copied_whole_with_its_settings() {
    let shared = "match: {clusters: prod}\nmode: report\nignore: tags.x\nownership: {accessPolicies: additive}\naccessEntries:\n\
                  - {principalArn: DEV, kubernetesGroups: a, tags: {t: null}, initial: {username: u}, expires: '2030-01-01T00:00Z'}";
    let now = [("kubernetesGroups.a", Value::Member), ("kubernetesGroups.b", Value::Member)];
    let (edited, _) = accept_entry(&[("shared/a", shared)], Some(&now), &[path("kubernetesGroups.b")]);
    let copied = entry(&[(TEAM, &edited[0].1)]);
    assert_eq!(
        copied,
        entry(&[(
            TEAM,
            &shared.replace("match: {clusters: prod}", "").replace("Groups: a", "Groups: [a, b]")
        )])
    );
    assert_eq!(copied.presence.unwrap().origin.mode, Mode::Report);
}

#[test]
fn accepted_entries_spill_into_further_documents_and_leave_the_others_unreported() {
    let mut acceptance = Acceptance::new(PREFIX, Documents::default(), false);
    for number in 0..80 {
        assert_eq!(
            acceptance.entry("prod", &format!("{DEV}{number}"), Some(&State::new()), &[Field::State.into()]),
            []
        );
    }
    let (edited, _) = outcome(&acceptance, &[]);
    let texts = Vec::from_iter(edited.iter().map(|(place, text)| (place.as_str(), text.as_str())));
    assert_eq!(texts[1].0, "clusters/prod/accepted-2");
    let cluster = documents(&texts).cluster("prod").unwrap().unwrap();
    assert_eq!((cluster.principals().count(), cluster.undeclared), (80, Undeclared::Ignore));
}

#[test]
fn a_tag_that_exact_ownership_spares_is_not_taken_in() {
    let shared = ("shared/a", "match: {tags: {Env: prod}}\nownership: {tags: exact}\ninstance: {tags: {}}");
    let now = [("tags.Env", Value::text("prod")), ("tags.Team", Value::text("web"))];
    assert_eq!(accept(&[shared], &now, &["tags"]), only(OWN, "instance:\n  tags:\n    Team: web\n"));
}

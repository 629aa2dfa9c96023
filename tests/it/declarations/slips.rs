//! Mistakes that YAML would take as text: each is an error or a warning, and odd but real names stay valid.

use undrift::declare::{Selector, review};
use undrift::model::Mode;

use super::*;

const SHARED: &str = "shared/a";
const ONE: &str = "i-0123456789abcdef0";

/// A document whose second line starts `exclude`.
fn excluding(text: &str) -> (&'static str, String) {
    (SHARED, format!("ALL\nexclude: {text}\ninstance: {{monitoring: true}}\n"))
}

/// A document whose second line is `text`, under `instance`.
fn declaring(text: &str) -> (&'static str, String) {
    (OWN, format!("instance:\n  {text}\n"))
}

/// A document whose third line is `text`, on an entry.
fn granting(text: &str) -> (&'static str, String) {
    (TEAM, format!("accessEntries:\n- principalArn: DEV\n  {text}\n"))
}

fn ignoring(text: &str) -> (&'static str, String) {
    (OWN, format!("instance: {{}}\nignore: {text}\n"))
}

fn scoped(namespaces: &str) -> (&'static str, String) {
    let scope = format!("{{type: namespace, namespaces: {namespaces}}}");
    granting(&format!("accessPolicies: [{{policyArn: AmazonEKSViewPolicy, accessScope: {scope}}}]"))
}

fn whole(place: &'static str, text: &str) -> (&'static str, String) {
    (place, text.into())
}

/// Each document must be refused at its line, with its cause, whichever line endings it has.
#[track_caller]
fn assert_errors(cases: &[((&str, String), usize, &str)]) {
    let mut wrong = Vec::new();
    for ((place, text), line, cause) in cases {
        for text in [filled(text), filled(text).replace('\n', "\r\n")] {
            match review(PREFIX, &name(place), &text) {
                Err(error) if error.line == Some(*line) && error.message.contains(cause) => {}
                other => wrong.push(format!("{text:?}: wanted {cause:?} at {line}, got {other:?}")),
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn warnings((place, text): &(&str, String)) -> Vec<DocumentError> {
    review(PREFIX, &name(place), &filled(text)).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

#[test]
fn an_id_or_a_cluster_that_nothing_can_have_is_an_error_in_match_and_exclude() {
    let clusters = |text: &str| {
        (SHARED, format!("match: {{clusters: '*'}}\nexclude: {{clusters: {text}}}\nundeclared: delete"))
    };
    #[rustfmt::skip]
    assert_errors(&[
        (excluding("{instances: [i-0aaa i-0bbb]}"), 2, "put a comma"),
        (excluding("{instances: [i-0AAA]}"), 2, "small letters"),
        (excluding("{instances: [I-0123456789ABCDEF0]}"), 2, "small letters"),
        (excluding("{instances: [i-0123456789abcdef]}"), 2, "8 or 17"),
        (excluding("{instances: [i-0123456789abcdef01]}"), 2, "8 or 17"),
        (excluding("{instances: [i-O123456789abcdef0]}"), 2, "8 or 17"),
        (excluding("{instances: [i-0aaa;i-0bbb]}"), 2, "put a comma"),
        (excluding("{instances: ['i-0aaa, i-0bbb']}"), 2, "8 or 17"),
        (excluding("{instances: ['i-0aaa ']}"), 2, "ends with a space"),
        (excluding("{instances: [i–0aaa]}"), 2, "typographic dash"),
        (excluding("{instances: [“i-0aaa”]}"), 2, "curly quotes"),
        (excluding("{instances: [i-0aaa\u{200b}]}"), 2, "zero-width space"),
        (excluding("{instances: ['*web*']}"), 2, "a name goes under `tags`"),
        (excluding("{instances: ['i-[0-9]*']}"), 2, "8 or 17"),
        (excluding("\n  instances:\n  - i-0aaa\n    - i-0bbb"), 4, "indent the dashes"),
        (excluding("\n  instances:\n  - i-0aaa // the bastion"), 4, "comment"),
        (excluding("\n  instances:\n  - i-0aaa,"), 4, "ends in a comma"),
        (excluding("\n  tags:\n    Env: dev\n    instances: [i-0aaa]"), 5, "as far as `tags`"),
        (whole(SHARED, "match: {instances: [i-0aaa i-0bbb]}\ninstance: {}"), 1, "put a comma"),
        (whole(SHARED, "ALL\nexclude:\ninstances: [i-0aaa]\ninstance: {}"), 3, "under `match` or `exclude`"),
        (clusters("[prod staging]"), 2, "put a comma"),
        (clusters("[cluster/prod]"), 2, "a cluster's name"),
        (clusters("['arn:aws:eks:us-east-1:123456789012:cluster/prod']"), 2, "a cluster's name"),
        (clusters("['prod.*']"), 2, "a cluster's name"),
        (clusters("['']"), 2, "a cluster's name"),
    ]);
}

#[test]
fn a_slip_in_a_tag_that_selects_is_an_error() {
    #[rustfmt::skip]
    assert_errors(&[
        (excluding("{tags: {Env: “prod”}}"), 2, "curly quotes"),
        (excluding("{tags: {‘Env’: prod}}"), 2, "curly quotes"),
        (excluding("{tags: {Env: prod\u{a0}}}"), 2, "no-break space"),
        (excluding("{tags: {Env: \"prod\u{200b}\"}}"), 2, "zero-width space"),
        (excluding("{tags: {\u{feff}Env: prod}}"), 2, "zero-width space"),
        (excluding("{tags: {Env: [dev\ttest]}}"), 2, "a tab"),
        (excluding("{tags: {Env: [dev\n    test]}}"), 2, "runs into the next line"),
        (excluding("{tags: {Env:prod}}"), 2, "write `key: value`"),
        (excluding("{tags: {Env:: prod}}"), 2, "an extra colon"),
        (excluding("{tags: {Env=prod}}"), 2, "write `key: value`"),
        (excluding("{tags: [Env=prod]}"), 2, "`key: value`"),
        (excluding("{tags: {Key: Env, Value: prod}}"), 2, "two tags"),
        (excluding("{tags: {'': prod}}"), 2, "is empty"),
        (excluding(&format!("{{tags: {{{}: a}}}}", "k".repeat(129))), 2, "128"),
        (excluding(&format!("{{tags: {{a: {}}}}}", "v".repeat(257))), 2, "256"),
        (excluding("\n  tags:\n    Env: prod // for now"), 4, "comment"),
        (excluding("\n  tags:\n    Env: prod /* for now */"), 4, "comment"),
        (excluding("\n  tags:\n    Env: prod\""), 4, "never opened"),
        (excluding("\n  tags:\n    Env:\n      -prod"), 5, "then a space"),
        (excluding("\n  tags:\n    Env:\n      – prod"), 5, "plain `-`"),
        (excluding("\n  tags:\n    Env: prod\n      Role:db"), 4, "no colon and space"),
        (excluding("\n  tags:\n    Env: |\n      prod\n      dev"), 4, "line break"),
        (whole(SHARED, "x-a: &a “prod”\nmatch: {tags: {Env: *a}}\ninstance: {}"), 2, "curly quotes"),
    ]);
}

#[test]
fn a_document_with_a_slip_in_its_selector_holds_back_all_that_it_could_have_meant() {
    for text in
        [excluding("{instances: [i-0aaa i-0bbb]}").1, "match: {tags: {Env: “prod”}}\ninstance: {}".into()]
    {
        assert!(Selector::of(&filled(&text)).selects_instance(ID, &Tags::new()));
        assert!(documents(&[(SHARED, &text)]).instance(ID, &Tags::new(), false).is_err());
    }
}

#[test]
fn an_exclusion_that_misses_only_by_letter_case_is_warned_of_on_the_instance() {
    let documents = documents(&[(SHARED, &excluding("{tags: {env: Dev*}}").1)]);
    let resolve = |key, value| {
        let declaration = documents.instance(ID, &tags(&[(key, value)]), false).unwrap();
        (declaration.values.len(), declaration.warnings.concat().contains("only in letter case"))
    };
    assert_eq!(
        [resolve("Env", "dev-1"), resolve("env", "Dev-1"), resolve("env", "prod")],
        [(1, true), (0, false), (1, false)]
    );
}

#[test]
fn a_slip_in_ignore_is_an_error() {
    #[rustfmt::skip]
    assert_errors(&[
        (ignoring("[tags.Owner tags.Team]"), 2, "several paths"),
        (ignoring("[tags.Owner instanceType]"), 2, "several paths"),
        (ignoring("['tags.Owner, monitoring']"), 2, "several paths"),
        (ignoring("tags.Owner, monitoring"), 2, "several paths"),
        (ignoring("\n- tags.Owner\n  - monitoring"), 3, "indent the dashes"),
        (ignoring("\n- tags.Owner,"), 3, "ends in a comma"),
        (ignoring("\n- tags.Owner // theirs"), 3, "comment"),
        (ignoring("[tags.Owner\u{200b}]"), 2, "zero-width"),
        (ignoring("[tags. Owner]"), 2, "a space follows"),
        (ignoring("[tags.'Owner']"), 2, "outside brackets"),
        (ignoring("[tags.“Owner”]"), 2, "outside brackets"),
        (ignoring("[securityGroups.sg-0ABC]"), 2, "8 or 17"),
        (ignoring("[securityGroups.web–public]"), 2, "a group's id"),
        (ignoring("[deleteOnTermination.vol-0abc]"), 2, "such as /dev/sdf"),
        (granting("ignore: ['accessPolicies.View Policy']"), 3, "a path such as"),
    ]);
}

#[test]
fn a_comment_in_json_is_named() {
    let json =
        |lines: &str| (OWN, format!("{{\n  \"instance\": {{\n    \"tags\": {{\n{lines}\n    }}\n  }}\n}}\n"));
    #[rustfmt::skip]
    assert_errors(&[
        (json("      // leave this alone\n      \"Owner\": \"a\""), 4, "comment"),
        (json("      //leave\n      \"Owner\": \"a\""), 4, "comment"),
        (json("      /* leave this alone */ \"Owner\": \"a\""), 4, "comment"),
        (json("      // \"Team\": \"b\",\n      \"Owner\": \"a\""), 4, "comment"),
        (json("      // note: first, ask\n      \"Owner\": \"a\""), 4, "comment"),
        (json("      /*\n       * leave this alone\n       */\n      \"Owner\": \"a\""), 4, "comment"),
        (json("      \"Team\": \"b\", // theirs\n      \"Owner\": \"a\""), 4, "comment"),
        (json("      \"Url\": \"https://a\",\n      \"Owner\": \"a\" // theirs"), 5, "comment"),
        (json("      \"Owner\": \"a\",\n      // the end"), 5, "comment"),
        (json("      \"Owner\": /* ours */ \"a\""), 4, "comment"),
        (whole(OWN, "// ours\n{\"instance\": {}}"), 1, "comment"),
        (whole(OWN, "{\"instance\": {}}\n// ours"), 2, "comment"),
        (whole(OWN, "{\n  // ours\n  \"instance\": {}\n}"), 2, "comment"),
        (whole(OWN, "{\"instance\": {\"monitoring\": true // ours\n}}"), 1, "comment"),
        (granting("kubernetesGroups: [\"a\", // ours\n    \"b\"]"), 3, "comment"),
        (declaring("// ours\n  monitoring: true"), 2, "comment"),
    ]);
}

#[test]
fn what_was_pasted_or_run_together_is_named_as_the_cause() {
    #[rustfmt::skip]
    assert_errors(&[
        (declaring("monitoring:\u{a0}true\n  ebsOptimized: true"), 2, "no-break space"),
        (declaring("ebsOptimized: true\n  monitoring:\u{a0}true\n  # why\n  kernel: aki-1"), 3, "no-break space"),
        (declaring("monitoring:\u{a0}true"), 2, "no-break space"),
        (declaring("tags: {Owner:\u{a0}a}"), 2, "no-break space"),
        (declaring("tags:\n    Owner: \u{a0}a"), 3, "no-break space"),
        (declaring("tags:\n    Owner: “a”"), 3, "curly quotes"),
        (declaring("monitoring\u{200b}: true"), 2, "zero-width space"),
        (whole(OWN, "instance:\n\u{a0}\u{a0}monitoring: true"), 2, "no-break space"),
        (whole(OWN, "instance:\n\tmonitoring: true"), 2, "tab"),
        (whole(OWN, "{“instance”: {}}"), 1, "curly quotes"),
        (whole(OWN, "mode:report\ninstance: {}"), 1, "`key: value`"),
        (whole(OWN, "instance: {}\nmode = report\n"), 2, "`key: value`"),
        (whole(TEAM, "accessEntries:\n- principalArn:DEV\n  username: a"), 2, "`key: value`"),
        (whole(SHARED, "match: {instances: [*]}\ninstance: {}"), 1, "put quotes"),
        (whole(OWN, "```yaml\ninstance: {}\n```"), 1, "Markdown"),
        (declaring("tags:\n    Owner=a"), 3, "`key: value`"),
        (declaring("tags:\n  - {Key: Owner, Value: a}"), 3, "no dash"),
    ]);
}

#[test]
fn a_name_that_aws_or_kubernetes_cannot_have_is_an_error() {
    let policy = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSViewPolicy";
    let principal = |arn: &str| (TEAM, format!("accessEntries:\n- principalArn: {arn}"));
    #[rustfmt::skip]
    assert_errors(&[
        (granting("kubernetesGroups:\n  - developers\n    - oncall"), 4, "indent the dashes"),
        (granting("kubernetesGroups:\n  - developers\n    oncall"), 4, "runs into the next line"),
        (granting("kubernetesGroups:\n  - developers, oncall"), 4, "one group"),
        (granting("kubernetesGroups:\n    -developers"), 4, "then a space"),
        (granting("kubernetesGroups: |\n    developers\n    oncall"), 3, "line break"),
        (granting("kubernetesGroups: [“developers”]"), 3, "curly quotes"),
        (granting("kubernetesGroups: [eks:a]"), 3, "`eks:`"),
        (granting("kubernetesGroups: [aws:a]"), 3, "`aws:`"),
        (granting("kubernetesGroups: [amazon:a]"), 3, "`amazon:`"),
        (granting("initial: {kubernetesGroups: [iam:a]}"), 3, "`iam:`"),
        (granting("username: dev\n    kubernetesGroups"), 3, "runs into the next line"),
        (granting("username: dev:{{ SessionName }}"), 3, "did you mean ${SessionName}?"),
        (granting("username: dev:{{sessionName}}"), 3, "did you mean ${SessionName}?"),
        (granting(&format!("accessPolicies: {{policyArn: {policy} {policy}, accessScope: cluster}}")), 3, "EKS access policy"),
        (granting("accessPolicies: {policyArn: AmazonEKSViewPolicy, accessScope: 'namespace:web;api'}"), 3, "a namespace"),
        (scoped("[web api]"), 3, "put a comma"),
        (scoped("[Web]"), 3, "small letters"),
        (scoped("[web_api]"), 3, "a namespace"),
        (scoped("[web-]"), 3, "a namespace"),
        (scoped(&"a".repeat(64)), 3, "63"),
        (principal("arn:AWS:iam::123456789012:role/dev"), 2, "role or user"),
        (principal("DEV,DEV"), 2, "role or user"),
        (principal("DEV\u{200b}"), 2, "zero-width"),
        (declaring("securityGroups: [sg-0a1b2c3d sg-0e4f5a6b]"), 2, "put a comma"),
        (declaring("securityGroups: [web sg-0e4f5a6b]"), 2, "put a comma"),
        (declaring("securityGroups: [SG-0A1B2C3D]"), 2, "small letters"),
        (declaring("securityGroups: [sg-web]"), 2, "8 or 17"),
        (declaring("securityGroups: ['sg-*']"), 2, "only in `ignore`"),
        (declaring("securityGroups: [web–public]"), 2, "typographic dash"),
        (declaring("securityGroups:\n  - web\n    - db"), 3, "indent the dashes"),
        (declaring("iamInstanceProfile: web admin"), 2, "instance profile"),
        (declaring("iamInstanceProfile: DEV"), 2, "instance profile"),
        (declaring("instanceType: m5large"), 2, "a family and a size"),
        (declaring("instanceType: m5.large,"), 2, "ends in a comma"),
        (declaring("instanceType: db.m5.large"), 2, "a family and a size"),
        (declaring("kernel: ari-0a1b2c3d"), 2, "aki-"),
        (declaring("ramdisk: ARI-0A1B2C3D"), 2, "ari-"),
        (declaring("deleteOnTermination: {/dev/sdf /dev/sdg: false}"), 2, "such as /dev/sdf"),
        (declaring("deleteOnTermination: {/dev/nvme1n1: false}"), 2, "such as /dev/sdf"),
        (declaring("requiredTags:\n  - Owner\n    - Team"), 3, "indent the dashes"),
        (declaring(&format!("requiredTags: {}", "k".repeat(129))), 2, "128"),
    ]);
}

#[test]
fn what_may_be_meant_is_read_as_typed_with_a_warning_at_its_line() {
    #[rustfmt::skip]
    let cases = [
        (granting("kubernetesGroups: [developers oncall]"), 3, "put a comma"),
        (granting("username: dev:$SessionName"), 3, "${SessionName}"),
        (granting("accessPolicies: {policyArn: AmazonEKSEdit, accessScope: cluster}"), 3, "did you mean AmazonEKSEditPolicy?"),
        (granting("ignore: [accessPolicies.AmazonEKSVeiwPolicy]"), 3, "did you mean AmazonEKSViewPolicy?"),
        (declaring("securityGroups: [web db]"), 2, "put a comma"),
        (declaring("requiredTags: [Owner Team]"), 2, "put a comma"),
        (declaring("requiredTags: [Env=prod]"), 2, "only keys"),
        (declaring("tags:\n    Owner: a // ours"), 3, "comment"),
        (declaring("tags:\n    Owner: a,"), 3, "ends in a comma"),
        (declaring("tags:\n    Note: the billing\n      database"), 3, "next line"),
        (declaring("tags:\n    disableApiStop: true"), 3, "indent it less"),
        (declaring("tags: {Key: Env, Value: prod}"), 2, "two tags"),
        (excluding("{tags: {Env: [dev test]}}"), 2, "put a comma"),
        (excluding("{tags: {Env: 'dev|test'}}"), 2, "regular expression"),
        (excluding("{tags: {Role: db–main}}"), 2, "typographic dash"),
        (excluding("\n  tags:\n    Env: prod# for now"), 4, "a space before a comment"),
        (excluding("{tags: {Role: ｄｂ}}"), 2, "full-width"),
        (excluding("{tags: {Team: cafe\u{301}}}"), 2, "accent"),
        (declaring("tags: {Share: //host/my share}"), 2, "comment"),
        (excluding("{tags: {'tag:Env': dev}}"), 2, "without `tag:`"),
        (excluding("{instances: [i-0aaa]}"), 2, "8 or 17"),
        (ignoring("[tags.Env=prod]"), 2, "only a tag's key"),
    ];
    for (document, line, cause) in cases {
        let found = warnings(&document);
        let is_it = |one: &DocumentError| one.line == Some(line) && one.message.contains(cause);
        assert!(matches!(&found[..], [one] if is_it(one)), "{document:?}: {found:?}");
        assert_eq!(Vec::from_iter(documents(&[(document.0, &document.1)]).warnings()), found);
    }
}

#[test]
fn odd_but_real_names_are_read_as_typed_with_no_warning() {
    let long = "a long description that a program which writes YAML has wrapped at the margin";
    #[rustfmt::skip]
    let cases = [
        ("tags: {Cost Center: R&D 2}", r#"tags["Cost Center"]="R&D 2""#),
        ("tags: {Url: https://a.example/b//c}", r#"tags.Url="https://a.example/b//c""#),
        ("tags: {Share: //host/share}", r#"tags.Share="//host/share""#),
        ("tags: {Logs: /*/logs}", r#"tags.Logs="/*/logs""#),
        ("tags: {Cron: 0 */5 * * *}", r#"tags.Cron="0 */5 * * *""#),
        ("tags: {Flags: -Xmx1g}", r#"tags.Flags="-Xmx1g""#),
        ("tags: {Note: Ann’s – 2020–2021}", r#"tags.Note="Ann’s – 2020–2021""#),
        ("tags: {名前: 山田\u{3000}太郎}", "tags[\"名前\"]=\"山田\u{3000}太郎\""),
        ("tags: {'// a': '“b”'}", r#"tags["// a"]="“b”""#),
        (r#"tags: {"a\u00a0b": c}"#, "tags[\"a\u{a0}b\"]=\"c\""),
        ("tags: {team:a=b: c=d}", r#"tags["team:a=b"]="c=d""#),
        (&format!("tags:\n    Note: {long}\n      - twice"), &format!("tags.Note=\"{long} - twice\"")),
        ("securityGroups:\n  - SG-web (old) @ a/b", r#"securityGroups["SG-web (old) @ a/b"]="present""#),
        ("securityGroups: ['web, db']", r#"securityGroups["web, db"]="present""#),
        ("instanceType: U-6TB1.metal", r#"instanceType="u-6tb1.metal""#),
        ("deleteOnTermination: {xvdf: no}", "deleteOnTermination.xvdf=false"),
        ("monitoring: true\u{a0}", "monitoring=true"),
        ("iamInstanceProfile: arn:aws-cn:iam::123456789012:instance-profile/a/b", r#"iamInstanceProfile="arn:aws-cn:iam::123456789012:instance-profile/a/b""#),
    ];
    for (text, value) in cases {
        let document = declaring(text);
        assert_eq!(warnings(&document), [], "{text}");
        assert_eq!(values(&instance(&[(OWN, &document.1)])), [value]);
    }
    for document in [
        excluding(&format!(
            "{{instances: [{ONE}, i-0a1b2c3d, 'i-0a*', '*def0', '?-*'], tags: {{Name: web server}}}}"
        )),
        granting("kubernetesGroups: ['Domain Admins', oidc:dev]"),
        granting("kubernetesGroups:\n  - CN=dev,OU=staff"),
        scoped("['dev-*', '*', 2024]"),
        ignoring(
            "\n- tags.Cost Center\n- tags.Owner\u{a0}\n- securityGroups.sg-*\n- deleteOnTermination./dev/*",
        ),
        declaring("userData: a // b\n    - c"),
        whole(OWN, "x-note: a // b\n  - c\ninstance: {}"),
    ] {
        assert_eq!(warnings(&document), []);
    }
}

#[test]
fn only_a_key_with_the_same_meaning_is_suggested() {
    let suggestion = |(place, text): (&str, String)| {
        let message = error(place, &text).message;
        message.split_once("did you mean ").map(|(_, key)| key.trim_end_matches('?').to_owned())
    };
    for (document, key) in [
        (granting("kubernetesUsername: a"), Some("username")),
        (granting("user_name: a"), Some("username")),
        (granting("groups: [a]"), Some("kubernetesGroups")),
        (granting("kubernetes_groups: [a]"), Some("kubernetesGroups")),
        (granting("policy_associations: {}"), Some("accessPolicies")),
        (granting("principalARN: a"), Some("principalArn")),
        (granting("rolearn: a"), Some("principalArn")),
        (granting("accessPolicies: {policyARN: a}"), Some("policyArn")),
        (granting("kubernetesNamespaces: [a]"), None),
        (granting("clusterName: a"), None),
        (declaring("vpc_security_group_ids: [a]"), Some("securityGroups")),
        (declaring("SecurityGroupIds: [a]"), Some("securityGroups")),
        (declaring("user_data_base64: a"), Some("userDataBase64")),
        (declaring("http_tokens: a"), Some("metadataOptions.httpTokens")),
        (declaring("instanceName: a"), None),
        (declaring("enableApiTermination: true"), None),
        (declaring("metadataOptions: {httpProtocolIpv4: enabled}"), None),
        (whole(SHARED, "include: {}"), Some("match")),
        (whole(OWN, "ignore_changes: []"), Some("ignore")),
        (whole(OWN, "instanceId: a"), None),
        (excluding("{instanceIds: [a]}"), Some("instances")),
        (granting("ignore: [kubernetesUsername]"), Some("username")),
    ] {
        assert_eq!(suggestion(document.clone()).as_deref(), key, "{document:?}");
    }
}

#[test]
fn a_slip_in_an_undrift_tag_drops_it_with_a_warning() {
    for (key, value, cause) in [
        ("undrift:kubernetesGroups", "[dev, ops]", "no brackets"),
        ("undrift:kubernetesGroups", "\"dev\"", "no brackets or quotes"),
        ("undrift:kubernetesGroups", "dev\u{a0}ops", "no-break space"),
        ("undrift:kubernetesGroups", "dev; ops", "semicolon"),
        ("undrift:kubernetesGroups", "eks:dev", "`eks:`"),
        ("undrift:kubernetesUsername", "dev", "did you mean username?"),
        ("undrift:accessPolicies.AmazonEKSViewPolicy", "namespace:Web", "a namespace"),
        ("undrift:tags. Owner", "a", "a space follows"),
        ("undrift:tags.Owner\u{200b}", "a", "zero-width"),
        ("Undrift:username", "dev", "exactly `undrift:`"),
        ("undrift.username", "dev", "exactly `undrift:`"),
        (" undrift:username", "dev", "exactly `undrift:`"),
    ] {
        let declaration =
            undrift::declare::ClusterDeclaration::default().entry(DEV, &tags(&[(key, value)]), true);
        assert!(
            declaration.is_empty() && declaration.warnings.concat().contains(cause),
            "{key}: {declaration:?}"
        );
    }
    let read = |key, value| {
        let tags = tags(&[(key, value), ("undrift:disableApiStop", "true")]);
        let declaration = Documents::default().instance(ID, &tags, true).unwrap();
        assert_eq!(declaration.values.len(), 1, "{key}");
        (declaration.values[&path("disableApiStop")].origin.mode, declaration.warnings.len())
    };
    assert_eq!(read("undrift:securityGroups", "SG-0A1B2C3D"), (Mode::Enforce, 1));
    assert_eq!(read("undrift:instanceType", "m5 large"), (Mode::Enforce, 1));
    assert_eq!(read("undrift:ignore", "tags.Owner\u{200b}"), (Mode::Report, 1));
    assert_eq!(read("UNDRIFT:mode", "report"), (Mode::Report, 1));
    assert_eq!(read("undrift/owner", "platform"), (Mode::Enforce, 0));
}

#[test]
fn a_match_that_misses_only_by_letter_case_is_warned_of_on_the_instance() {
    let text =
        "{match: {tags: {Role: DB, Env: prod}}, exclude: {tags: {Keep: '*'}}, instance: {monitoring: true}}";
    let documents = documents(&[(SHARED, text)]);
    let resolve = |live: &[(&str, &str)]| {
        let declaration = documents.instance(ID, &tags(live), false).unwrap();
        (declaration.values.len(), declaration.warnings.concat().contains("the tag Role in letter case"))
    };
    assert_eq!(resolve(&[("Role", "db"), ("Env", "prod")]), (0, true));
    assert_eq!(resolve(&[("Role", "DB"), ("Env", "prod")]), (1, false));
    assert_eq!(resolve(&[("Role", "db"), ("Env", "dev")]), (0, false));
    assert_eq!(resolve(&[("Role", "db"), ("Env", "prod"), ("Keep", "1")]), (0, false));
}

#[test]
fn a_script_that_yaml_would_mangle_is_an_error_and_one_that_a_library_wrote_is_not() {
    assert_errors(&[
        (declaring("userData:\n    #!/bin/bash\n    echo a"), 4, "`userData: |`"),
        (declaring("userData:\n    #!/bin/bash\n\n    # why\n    echo a\n    echo b"), 6, "`userData: |`"),
        (declaring("userData: #!/bin/bash\n    echo a"), 3, "`userData: |`"),
        (declaring("userData:\n    <powershell>\n    dir\n    </powershell>"), 3, "`userData: |`"),
        (declaring("userData: \"#!/bin/bash\n    echo a\""), 2, "`userData: |`"),
    ]);
    let (place, folded) = declaring("userData: >\n    #!/bin/bash\n    echo a");
    assert!(review(PREFIX, &name(place), &folded).unwrap_err().message.contains("`userData: |`"));
    for text in [
        "userData: |\n    #!/bin/bash -e\n    echo a",
        "userData: >\n    #!/bin/bash\n\n    echo a",
        "userData: '#!/bin/bash\n\n    echo a\n\n    '",
        "userData: \"#!/bin/bash -e\\necho a\"",
        "userData: '#!/bin/bash -e'",
        "userData:\n    # read by the agent\n    cluster=prod",
        "userDataBase64:\n    IyEvYmlu\n    L2Jhc2gK",
    ] {
        assert!(warnings(&declaring(text)).is_empty(), "{text}");
    }
}

#[test]
fn a_comma_after_an_iam_name_is_an_error_unless_it_is_quoted() {
    assert_errors(&[
        (whole(TEAM, "accessEntries:\n- principalArn: DEV,\n  username: a"), 2, "ends in a comma"),
        (whole(TEAM, "accessEntries:\n- roleName: dev,\n  username: a"), 2, "ends in a comma"),
        (declaring("iamInstanceProfile: web,\n  monitoring: true"), 2, "ends in a comma"),
    ]);
    assert!(warnings(&declaring("iamInstanceProfile: 'web,'")).is_empty());
}

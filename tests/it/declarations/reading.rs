//! One document at a time: what is understood, and what is refused.

use jiff::SignedDuration;
use undrift::declare::Place;
use undrift::model::{Field, Restart, Secret};

use super::*;

#[test]
fn a_document_reads_the_same_however_it_was_saved() {
    let clean =
        "instance:\n  monitoring: true\n  cpuCredits: standard\n  securityGroups: [web]\n  tags: {a: b😀}\n";
    let expected = instance(&[(OWN, clean)]);
    assert_eq!(expected.values.len(), 4);
    for text in [
        &clean.replace('\n', "\r\n"),
        &format!("\u{feff}{clean}"),
        &format!("# naïve\n---\n\n{clean}\n...\n"),
        &format!("---\n{clean}---\n"),
        &format!("version: 1\n{clean}"),
        &clean.replace("true", "\"TRUE\"").replace("standard", "Standard").replace("[web]", "web"),
        "x-a: &a {monitoring: false, cpuCredits: standard}\nx-b: &b {tags: {a: b😀}, cpuCredits: unlimited}\n\
         instance: {monitoring: yes, <<: [*a, *b], securityGroups: [web]}",
        "\u{feff}{\r\n\t\"instance\":\t{\n\t\t\"monitoring\":true,\"cpuCredits\":\"standard\",\n\
         \t\"securityGroups\":[\"web\"],\"tags\":{\"a\":\"b\\ud83d\\ude00\"}}}",
    ] {
        assert_eq!(instance(&[(OWN, text)]), expected, "{text}");
    }
}

#[test]
fn tag_values_stay_as_typed() {
    let text =
        "instance: {tags: {a: 007, b: 1.10, c: 2026-01-05, d: True, e: 'null', f: '', g: null, 1: !!str ~}}";
    assert_eq!(
        values(&instance(&[(OWN, text)])).join(" "),
        r#"tags.1="~" tags.a="007" tags.b="1.10" tags.c="2026-01-05" tags.d="True" tags.e="null" tags.f="" tags.g=null"#
    );
}

#[test]
fn user_data_is_decoded_only_when_the_key_says_so() {
    let read = |text: &str| instance(&[(OWN, text)]).values[&Field::UserData.into()].value.clone();
    let secret = |bytes: &[u8]| Some(Value::Secret(Secret::new(bytes)));
    assert_eq!(read("instance: {userData: aGk=}"), secret(b"aGk="));
    assert_eq!(read("instance:\n  userDataBase64: |\n    H4\n    s=\n"), secret(&[0x1f, 0x8b]));
    assert_eq!(read("instance:\r\n  userData: |\r\n    a {{b}}\r\n    c\r\n"), secret(b"a {{b}}\nc\n"));
    assert_eq!(read("instance: {userData: ''}"), None);
}

fn assert_refused(place: &str, cases: &[(&str, Option<usize>, &str)]) {
    for (text, line, cause) in cases {
        let error = error(place, text);
        assert!(error.message.contains(cause) && error.line == *line, "{text}\n{error}");
    }
}

#[test]
fn an_error_names_the_parameter_the_line_and_the_cause() {
    assert_eq!(
        error(OWN, "# {{braces}}\r\ninstance:\r\n  instanceTyep: t3.micro\r\n").to_string(),
        r#"/undrift/instances/i-0abc, line 3: instance has an unknown key "instanceTyep"; did you mean instanceType?"#
    );
    assert!(!error(OWN, "instance: {\"\\e[2J\\n\": 1}").to_string().contains(['\x1b', '\n']));
}

#[test]
fn a_bad_instance_document_is_refused() {
    let many: String = (0..51).map(|n| format!("k{n}: v, ")).collect();
    #[rustfmt::skip]
    assert_refused(OWN, &[
        ("", None, "declares nothing"),
        ("# soon\nmode: report", None, "declares nothing"),
        ("instance:\n", Some(1), "no value"),
        ("- a", Some(1), "must be a map"),
        ("instance: {a\n", Some(2), "not valid YAML"),
        ("instance: {}\n\0mode: report", Some(2), "NUL"),
        ("instance:\n  monitoring: true\n  monitoring: false", Some(3), "twice"),
        ("instance: {}\n---\ninstance: {}", Some(2), "second document"),
        ("version: 2\nnovelty: 1", Some(1), "only version"),
        ("instance: {kernel: !Ref Kernel}", Some(1), "YAML tags"),
        ("Instance: {}", Some(1), "did you mean instance?"),
        ("monitoring: true", Some(1), "belongs under `instance`"),
        ("instance: {}\npriority: 1", Some(2), "under shared/"),
        ("undeclared: delete", Some(1), "for clusters"),
        ("instance: {httpTokens: required}", Some(1), "did you mean metadataOptions.httpTokens?"),
        ("instance: {metadataOptions.httpTokens: required}", Some(1), "must be nested"),
        ("instance: {metadataOptions: {httpTokens: on}}", Some(1), "required or optional"),
        ("instance: {metadataOptions: {httpPutResponseHopLimit: 65}}", Some(1), "from 1 to 64"),
        ("instance: {monitoring: null}", Some(1), "true or false"),
        ("instance:\n  iamInstanceProfile:\n  monitoring: true", Some(2), "blank"),
        ("instance:\n  tags:\n    Owner:\n", Some(3), "blank"),
        ("instance: {securityGroups: []}", Some(1), "at least one"),
        ("instance: {tags: {AWS:x: a}}", Some(1), "reserved"),
        ("instance: {tags: {undrift:mode: report}}", Some(1), "reserved"),
        (&format!("instance: {{tags: {{{}: a}}}}", "é".repeat(129)), Some(1), "128"),
        (&format!("instance: {{tags: {{a: {}}}}}", "é".repeat(257)), Some(1), "256"),
        (&format!("instance: {{tags: {{{many}}}}}"), Some(1), "50 tags"),
        ("instance: {tags: {a: null}, requiredTags: a}", Some(1), "required"),
        ("instance: {userData: a, userDataBase64: YQ==}", Some(1), "twice"),
        (&format!("instance: {{userData: {}}}", "a".repeat(16_385)), Some(1), "16384"),
        ("ownership: {deleteOnTermination: exact}", Some(1), "unknown key"),
        ("ignore:\n- tags\n- tgas.Owner", Some(3), "did you mean tags?"),
        ("restart: sometimes", Some(1), "never, always or a window"),
        ("restart: {from: '02:00', to: '04:00'}", Some(1), "timeZone"),
        ("restart: {from: '02:00', to: '04:00', timeZone: Mars}", Some(1), "IANA"),
        ("restart: {from: '02:00+05:00', to: '04:00', timeZone: UTC}", Some(1), "time of day"),
        ("restart: {from: '02:00', to: '2:00', timeZone: UTC}", Some(1), "ends when it starts"),
        ("restart: {days: [], from: '02:00', to: '04:00', timeZone: UTC}", Some(1), "days is empty"),
        ("bootstrap: {signalTimeout: 10}", Some(1), "a duration"),
        ("bootstrap: {signalTimeout: -1m}", Some(1), "a duration"),
    ]);
}

#[test]
fn a_bad_shared_document_is_refused() {
    #[rustfmt::skip]
    assert_refused("shared/a", &[
        ("instance: {}", None, "needs a match"),
        ("match: {}\ninstance: {}", Some(1), "match is empty"),
        ("match: {instances: ['*'], tags: {}}\ninstance: {}", Some(1), "match is empty"),
        ("match: {clusters: []}\nundeclared: report", Some(1), "match is empty"),
        ("match: {tags: {Env: }}\ninstance: {}", Some(1), "no value"),
        ("match: {clusters: a, tags: {a: b}}\nundeclared: report", Some(1), "for clusters"),
        ("ALL\nexclude: {instances: [bastion]}\ninstance: {}", Some(2), "an instance's id"),
        ("ALL\naccessEntries: []", Some(2), "for clusters"),
        ("match: {tags: {a: b}}\ninstance:\n  securityGroups: [web]", Some(3), "trustMatch"),
        ("match: {tags: {a: b}}\ninstance: {iamInstanceProfile: web}", Some(2), "trustMatch"),
        ("match: {tags: {a: b}}\ninstance: {userDataBase64: YQ==}", Some(2), "trustMatch"),
    ]);
    let trusting = "match: {tags: {a: b}}\ntrustMatch: true\ninstance: {iamInstanceProfile: web}";
    assert_eq!(documents(&[("shared/a", trusting)]).errors().count(), 0);
}

#[test]
fn an_entry_that_eks_would_refuse_or_that_leaves_a_doubt_is_refused() {
    let view = "{policyArn: AmazonEKSViewPolicy, accessScope: cluster}";
    for (fields, cause) in [
        ("username: 'system:me'", "`system:`"),
        ("username: '${SessionName}'", "colon"),
        ("username: 'a:${sessionname}'", "unknown placeholder"),
        ("kubernetesGroups: [system:masters]", "`system:`"),
        ("type: ec2_linux, kubernetesGroups: [a]", "kubernetesGroups on an entry of type EC2_LINUX"),
        ("type: EC2, username: a", "username on an entry of type EC2"),
        (&format!("type: FARGATE_LINUX, accessPolicies: [{view}]"), "accessPolicies on an entry"),
        ("accessPolicies: [AmazonEKSViewPolicy]", "never guessed"),
        ("accessPolicies: {policyArn: P}", "never guessed"),
        ("accessPolicies: {policyArn: P, accessScope: {namespaces: [a]}}", "needs a type"),
        ("accessPolicies: {policyArn: P, accessScope: {type: namespace}}", "at least one"),
        ("accessPolicies: {policyArn: P, accessScope: {type: cluster, namespaces: a}}", "no namespaces"),
        (
            "accessPolicies: {policyArn: 'arn:aws:iam::aws:policy/Admin', accessScope: cluster}",
            "EKS access policy",
        ),
        (&format!("accessPolicies: [{view}, {view}]"), "twice"),
        ("tags: {a: 'aws:b'}", "`aws:`"),
        ("expires: 2026-01-05", "with its zone"),
        ("expires: 2026-01-05T09:00:00", "with its zone"),
        ("username: a, initial: {username: b}", "twice"),
    ] {
        assert_refused(
            TEAM,
            &[(&format!("accessEntries:\n- {{principalArn: DEV, {fields}}}"), Some(2), cause)],
        );
    }
    #[rustfmt::skip]
    assert_refused(TEAM, &[
        ("accessEntries:\n", Some(1), "no value"),
        ("accessEntries:\n- username: a", Some(2), "needs a principalArn"),
        ("accessEntries:\n- principalArn: arn:aws:sts::123456789012:assumed-role/a/b", Some(2), "role or user"),
        ("accessEntries:\n- principalArn: DEV\n- principalArn: arn:aws:iam::123456789012:role/a/Dev", Some(3), "twice"),
        ("accessEntries:\n- {principalArn: 'arn:aws:iam::123456789012:user/a', type: EC2}", Some(2), "for a role"),
        ("accessEntries:\n- principalArn: arn:aws:iam::123456789012:role/aws-service-role/eks.amazonaws.com/AWSServiceRoleForAmazonEKS", Some(2), "only EKS"),
    ]);
    assert_eq!(
        entry(&[(TEAM, &format!("accessEntries: {{principalArn: DEV, type: EC2, accessPolicies: {view}}}"))])
            .values
            .len(),
        3
    );
}

#[test]
fn no_error_shows_user_data() {
    for text in [
        "instance:\n  userData: |\n    #cloud-config\n  hunter2: a",
        "instance:\n  userData: |\n    #cloud-config\nhunter2: a",
        "instance:\n  userData: |\n    #cloud-config\n  monitoring: hunter2",
        "instance:\n  userData:\n    hunter2: a\n    hunter2: b",
        "instance:\n  userData: [hunter2]",
        "instance:\n  userData: \"hunter2",
        "instance:\n  userDataBase64: hunter2!",
        "instance:\n  user_data: {hunter2: a, hunter2: b}",
        "instance: hunter2",
        "hunter2",
    ] {
        assert!(!format!("{:?}", error(OWN, text)).contains("hunter2"), "{text}");
    }
    assert!(!format!("{:?}", documents(&[(OWN, "instance: {userData: hunter2}")])).contains("hunter2"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let doubling = (1..40).map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    let deepening = (1..40).map(|n| format!("x-{n}: &a{n} [*a{}]\n", n - 1));
    for (text, cause) in [
        ("#".repeat(65_537), "limit is 65536"),
        (format!("x-a: {}{}", "[".repeat(17), "]".repeat(17)), "nested deeper"),
        ("- ".repeat(30_000), "nested deeper"),
        ("[".repeat(60_000), "recursion limit"),
        (format!("x-0: &a0 a\n{}", String::from_iter(doubling)), "aliases stand for more"),
        (format!("x-0: &a0 a\n{}", String::from_iter(deepening)), "nested deeper"),
        ("x-a: &a [*a]".into(), "its own anchor"),
    ] {
        let error = error(OWN, &text);
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn an_entry_is_whole_and_an_omitted_list_is_an_empty_one() {
    let read = |fields: &str| entry(&[(TEAM, &format!("accessEntries: [{{principalArn: DEV, {fields}}}]"))]);
    let bare = read("");
    assert_eq!(values(&bare), [r#"type="STANDARD""#, "username=null"]);
    assert_eq!(Vec::from_iter(bare.exact.keys()), [&Field::KubernetesGroups, &Field::AccessPolicies]);
    assert_eq!(read("accessPolicies: null, kubernetesGroups: [], username: null, state: Present"), bare);

    let scoped = |scope: &str| {
        read(&format!(
            "accessPolicies: {{policyArn: 'arn:aws:eks::aws:cluster-access-policy/P', accessScope: {scope}}}"
        ))
    };
    assert_eq!(values(&scoped("{type: cluster}"))[2], r#"accessPolicies.P="cluster""#);
    assert_eq!(scoped("{type: CLUSTER, namespaces: null}"), scoped("{type: cluster, namespaces: []}"));
    assert_eq!(scoped("{type: namespace, namespaces: [b, a]}"), scoped("'namespace:a b'"));

    assert_eq!(values(&read("username: 'a:${SessionName}'"))[1], r#"username="a:{{SessionName}}""#);
    assert_eq!(read("username: 'a:{{SessionName}}'"), read("username: 'a:${SessionName}'"));

    let absent = read("state: absent, kubernetesGroups: [a]");
    assert!(absent.values.is_empty() && absent.exact.is_empty() && !absent.presence.unwrap().present);

    let seeded = read("initial: {username: a, kubernetesGroups: [b]}");
    assert_eq!(seeded.initial.len(), 2);
    assert_eq!(seeded.fields(), [Field::Type, Field::AccessPolicies].into());
    assert_eq!(read("username: a, kubernetesGroups: b, initial: [username, kubernetesGroups]"), seeded);
}

#[test]
fn an_expiry_may_be_spelt_in_any_way_that_has_a_zone() {
    for time in [
        "2026-01-05T09:00:00Z",
        "2026-01-05 10:00+01:00",
        "2026-01-05 04:00:00 -05:00",
        "2026-01-05 09:00 UTC",
        "2026-01-05t09:00:00z",
    ] {
        let text = format!("accessEntries:\n- principalArn: DEV\n  expires: {time}");
        assert_eq!(entry(&[(TEAM, &text)]).presence.unwrap().expires, "2026-01-05T09:00:00Z".parse().ok());
    }
}

#[test]
fn neither_bootstrap_timeout_is_dropped_in_silence() {
    for (settings, minutes, warns) in [
        ("", 5, false),
        ("init: {}", 5, false),
        ("init: {}, sumTimeouts: false", 5, false),
        ("init: {timeout: 10m}", 10, false),
        ("init: {timeout: PT10M}, sumTimeouts: false", 10, false),
        ("signalTimeout: 10m", 10, false),
        ("signalTimeout: 10m, sumTimeouts: false", 10, false),
        ("init: {}, signalTimeout: 10m", 15, false),
        ("init: {timeout: 30m}, signalTimeout: 10m, sumTimeouts: true", 40, false),
        ("init: {timeout: 30m}, signalTimeout: 10m, sumTimeouts: false", 10, true),
    ] {
        let declaration = instance(&[(OWN, &format!("bootstrap: {{{settings}}}"))]);
        assert_eq!(declaration.bootstrap, SignedDuration::from_mins(minutes), "{settings}");
        assert_eq!(declaration.warnings.concat().contains("init.timeout is unused"), warns, "{settings}");
    }
    assert_eq!(instance(&[]).bootstrap, SignedDuration::from_mins(5));
    let message = error(OWN, "bootstrap: {init: {timeout: 1h}, signalTimeout: 12h}").message;
    assert!(
        message.starts_with("init.timeout (1h) and signalTimeout (12h) add up to more than 12h"),
        "{message}"
    );
}

#[test]
fn a_restart_window_opens_in_its_own_zone() {
    let opens = |window: &str| {
        let Restart::Window(window) = instance(&[(OWN, &format!("restart: {{{window}}}"))]).restart else {
            panic!("no window");
        };
        window.next_open("2026-01-05T09:00:00Z".parse().unwrap()).unwrap().to_string()
    };
    assert_eq!(
        opens("days: Saturday, from: 2:00, to: 04:00, timeZone: europe/berlin"),
        "2026-01-10T01:00:00Z"
    );
    assert_eq!(opens("from: '22:00', to: '04:00', timeZone: UTC"), "2026-01-05T22:00:00Z");
    assert_eq!(opens("days: [mon], from: '00:00', to: '24:00', timeZone: UTC"), "2026-01-05T09:00:00Z");
}

#[test]
fn only_three_kinds_of_name_are_documents() {
    assert_eq!(Place::of(PREFIX, &name(OWN)), Some(Place::Instance(ID.into())));
    assert_eq!(Place::of(PREFIX, &name("clusters/prod/a/b")), Some(Place::Cluster("prod".into())));
    assert_eq!(Place::of(PREFIX, &name("shared/a/b")), Some(Place::Shared));
    for place in
        ["settings", "shared", "clusters/prod", "instances/web", "instances/i-*", "instances/i-0abc/a"]
    {
        assert_eq!(Place::of(PREFIX, &name(place)), None, "{place}");
    }
    assert_eq!(Place::of(PREFIX, "/undrift2/shared/a"), None);
}

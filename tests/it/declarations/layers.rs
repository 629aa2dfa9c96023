//! How tags and documents combine, and that a tag grants nothing.

use undrift::declare::{ClusterDeclaration, Selector};
use undrift::model::{Doubt, Field, Mode, Restart, Source, Undeclared};

use super::*;

fn tagged(texts: &[(&str, &str)], pairs: &[(&str, &str)], trust_tags: bool) -> Declaration {
    documents(texts).instance(ID, &tags(pairs), trust_tags).unwrap()
}

fn source(place: &str) -> Source {
    Source::Document(name(place))
}

/// The paths that are in doubt, in that way.
fn doubted(declaration: &Declaration, is_it: impl Fn(&Doubt) -> bool) -> Vec<String> {
    let doubted =
        declaration.values.iter().filter(|(_, value)| value.origin.doubt.as_ref().is_some_and(&is_it));
    doubted.map(|(path, _)| path.to_string()).collect()
}

fn conflicts(declaration: &Declaration) -> Vec<String> {
    doubted(declaration, |doubt| matches!(doubt, Doubt::Conflict(_)))
}

fn groups(declaration: &Declaration) -> Vec<&str> {
    declaration.values.keys().filter(|path| path.field == Field::SecurityGroups).map(Path::key).collect()
}

#[test]
fn the_strongest_layer_wins_key_by_key_and_remembers_the_others() {
    let texts = [
        (
            "shared/high",
            "ALL\npriority: 1\nmode: report\ninstance: {tags: {a: high, b: high}}\nignore: kernel",
        ),
        ("shared/low", "ALL\ninstance: {tags: {a: low, b: low, c: low}, requiredTags: e}"),
        (OWN, "instance: {tags: {a: null}}\nignore: ramdisk"),
    ];
    let declaration = tagged(&texts, &[("undrift:tags.a", "tag"), ("undrift:tags.d", "tag")], true);
    assert_eq!(values(&declaration).join(" "), r#"tags.a=null tags.b="high" tags.c="low" tags.d="tag""#);
    let overrode = declaration.values[&path("tags.a")].overrode.iter().map(|(source, _)| source.to_string());
    assert!(overrode.eq(["/undrift/shared/high", "/undrift/shared/low", "tag undrift:tags.a"]));
    let modes = declaration.values.values().map(|declared| declared.origin.mode);
    assert!(modes.eq([Mode::Enforce, Mode::Report, Mode::Enforce, Mode::Enforce]));
    assert!(declaration.ignores(&path("kernel")) && declaration.ignores(&path("ramdisk")));
    assert_eq!(declaration.required_tags["e"], source("shared/low"));
    assert_eq!(declaration.warnings, ["tag undrift:tags.a loses to /undrift/instances/i-0abc"]);
}

#[test]
fn equally_strong_values_conflict_only_where_they_differ() {
    let a =
        "ALL\nmode: report\ninstance: {monitoring: true, iamInstanceProfile: web, securityGroups: [a, b]}";
    let b = "ALL\ninstance: {monitoring: false, securityGroups: a, iamInstanceProfile: 'arn:aws:iam::123456789012:instance-profile/x/web'}";
    let declaration = instance(&[("shared/a", a), ("shared/b", b)]);
    assert_eq!(conflicts(&declaration), ["securityGroups.b", "monitoring"]);
    assert!(declaration.exact[&Field::SecurityGroups].doubt.is_some());
    assert_eq!(declaration.values[&path("iamInstanceProfile")].origin.mode, Mode::Enforce);

    let own = "instance: {monitoring: true, securityGroups: c}";
    assert!(conflicts(&instance(&[("shared/a", a), ("shared/b", b), (OWN, own)])).is_empty());
}

#[test]
fn a_stronger_list_replaces_a_weaker_one_or_joins_it_if_additive() {
    let (exact, additive) =
        ("\nownership: {securityGroups: exact}", "\nownership: {securityGroups: additive}");
    for (shared, own, members, is_exact) in [
        ("", "", &["b"][..], true),
        ("", additive, &["a", "b"], false),
        (additive, "", &["a", "b"], false),
        (additive, exact, &["b"], true),
    ] {
        let shared = format!("ALL\ninstance: {{securityGroups: a}}{shared}");
        let declaration =
            instance(&[("shared/a", &shared), (OWN, &format!("instance: {{securityGroups: b}}{own}"))]);
        assert_eq!(
            (&groups(&declaration)[..], !declaration.exact.is_empty()),
            (members, is_exact),
            "{shared} {own}"
        );
    }
}

#[test]
fn nothing_is_exact_by_accident() {
    assert!(instance(&[(OWN, "ownership: {tags: exact, securityGroups: exact}")]).is_empty());
    assert!(
        instance(&[(OWN, "instance: {tags: {a: b}, deleteOnTermination: {/dev/sdf: false}}")])
            .exact
            .is_empty()
    );
    assert!(
        instance(&[(OWN, "instance: {tags: {}}\nownership: {tags: exact}")]).exact.contains_key(&Field::Tags)
    );

    let own = (OWN, "ownership: {securityGroups: exact}");
    let none = "ALL\ninstance: {securityGroups: []}\nownership: {securityGroups: additive}";
    assert!(instance(&[own, ("shared/a", none)]).exact.is_empty());
    let trial = "ALL\nmode: report\ninstance: {securityGroups: a}";
    assert_eq!(instance(&[own, ("shared/a", trial)]).exact[&Field::SecurityGroups].mode, Mode::Report);
}

#[test]
fn a_match_needs_every_condition_and_an_exclude_any() {
    let selector = Selector::of(
        "match: {tags: {Env: prod, Role: [db-*, cache]}}\nexclude: {instances: i-1, tags: {k8s/*: '*'}}",
    );
    let selects =
        |id, pairs: &[_]| selector.selects_instance(id, &tags(&[&[("Env", "prod")], pairs].concat()));
    assert!(selects(ID, &[("Role", "db-1")]) && selects(ID, &[("Role", "cache")]));
    assert!(!selects(ID, &[]) && !selects(ID, &[("Role", "web")]));
    assert!(!selects("i-1", &[("Role", "cache")]) && !selects(ID, &[("Role", "cache"), ("k8s/pool", "")]));
    assert!(!selector.may_select_clusters());
}

#[test]
fn a_broken_document_stops_just_what_it_could_apply_to() {
    let stops = |place, text| {
        let documents = documents(&[(place, text)]);
        let stops_instance = |id| documents.instance(id, &Tags::new(), false).is_err();
        [
            stops_instance(ID),
            stops_instance("i-1"),
            documents.cluster("prod").is_err(),
            documents.cluster("dev").is_err(),
        ]
    };
    assert_eq!(stops(OWN, "{"), [true, false, false, false]);
    assert_eq!(stops(TEAM, "{"), [false, false, true, false]);
    assert_eq!(stops("shared/a", "{"), [true; 4]);
    assert_eq!(stops("shared/a", "mach: {instances: i-1}"), [true; 4]);
    assert_eq!(stops("shared/a", "version: 2\nmatch: {instances: i-1}"), [true; 4]);
    assert_eq!(stops("shared/a", "ALL\nexclude: {instances: i-1}\ninstance: 1"), [true, false, false, false]);
    assert_eq!(stops("shared/a", "ALL\nexclude: {instance: i-1}\ninstance: {}"), [true, true, false, false]);
    assert_eq!(stops("shared/a", "match: {clusters: p*}\nundeclared: 1"), [false, false, true, false]);
}

#[test]
fn an_untrusted_tag_can_only_raise_a_protection() {
    let pairs = [
        ("undrift:disableApiTermination", "True"),
        ("undrift:metadataOptions.httpTokens", "required"),
        ("undrift:deleteOnTermination./dev/sdf", "false"),
        ("undrift:deleteOnTermination./dev/sdg", "true"),
        ("undrift:disableApiStop", "false"),
        ("undrift:iamInstanceProfile", "admin"),
        ("undrift:securityGroups", "a, b"),
        ("undrift:restart", "always"),
    ];
    let untrusted = tagged(&[], &pairs, false);
    assert_eq!(
        doubted(&untrusted, |doubt| *doubt == Doubt::UntrustedTag).join(" "),
        r#"securityGroups.a securityGroups.b iamInstanceProfile disableApiStop deleteOnTermination["/dev/sdg"]"#
    );
    assert_eq!(untrusted.exact[&Field::SecurityGroups].doubt, Some(Doubt::UntrustedTag));
    assert_eq!((untrusted.values.len(), untrusted.restart), (8, Restart::Never));

    let trusted = tagged(&[], &pairs, true);
    assert!(doubted(&trusted, |_| true).is_empty());
    assert_eq!(trusted.restart, Restart::Always);
}

#[test]
fn tags_gain_nothing_over_a_document_by_other_roads() {
    let pairs = [
        ("undrift:ignore", "tags.x monitoring"),
        ("undrift:mode", "report"),
        ("undrift:ownership.securityGroups", "additive"),
        ("undrift:ownership.tags", "additive"),
        ("undrift:securityGroups", "a admin"),
        ("undrift:tags.stowaway", "1"),
        ("undrift:requiredTags", "stowaway"),
    ];
    for ownership in ["exact", "additive"] {
        let text = format!(
            "instance: {{monitoring: true, securityGroups: a, tags: {{}}}}\nownership: {{tags: exact, securityGroups: {ownership}}}"
        );
        let with_tags = tagged(&[(OWN, &text)], &pairs, false);
        assert_eq!(with_tags.warnings.len(), 5, "{:?}", with_tags.warnings);
        assert_eq!(Declaration { warnings: Vec::new(), ..with_tags }, instance(&[(OWN, &text)]));
        let trusted = tagged(&[(OWN, &text)], &pairs, true);
        assert_eq!(groups(&trusted).contains(&"admin"), ownership == "additive");
    }
    let dormant = [(OWN, "ownership: {tags: exact}")];
    assert!(tagged(&dormant, &[("undrift:tags.a", "1")], true).exact.is_empty());
}

#[test]
fn settings_in_tags_govern_what_tags_declare() {
    let pairs = [
        ("undrift:ignore", "kernel,tags.b"),
        ("undrift:kernel", "aki-1"),
        ("undrift:mode", "REPORT"),
        ("undrift:ownership.tags", "exact"),
        ("undrift:tags.a", "1"),
    ];
    let declaration = tagged(&[], &pairs, true);
    assert_eq!(values(&declaration), [r#"tags.a="1""#]);
    assert_eq!(declaration.exact[&Field::Tags].mode, Mode::Report);
    assert!(declaration.ignores(&path("tags.b")) && !declaration.ignores(&path("tags.c")));
}

#[test]
fn a_broken_tag_is_dropped_with_a_warning_and_leaves_the_rest() {
    for (key, value, warning, other_tag) in [
        ("undrift:disableApiStopp", "true", "did you mean disableApiStop?", Some(Mode::Enforce)),
        ("undrift:sourceDestCheck", "perhaps", "true or false", Some(Mode::Enforce)),
        ("undrift:userData", "hunter2", "only a document", Some(Mode::Enforce)),
        ("undrift:securityGroups", "", "at least one", Some(Mode::Enforce)),
        ("undrift:securityGroups.a", "true", "whole list", Some(Mode::Enforce)),
        ("undrift:tags", "a", "one member", Some(Mode::Enforce)),
        ("undrift:tags.undrift:mode", "a", "reserved", Some(Mode::Enforce)),
        ("undrift:mode", "reprot", "enforce or report", Some(Mode::Report)),
        ("undrift:Mode", "report", "did you mean mode?", Some(Mode::Report)),
        ("undrift:ignore", "tags[", "not closed", Some(Mode::Report)),
        ("undrift:version", "2", "every undrift: tag", None),
    ] {
        let pairs = [(key, value), ("undrift:disableApiTermination", "true")];
        let declaration = tagged(&[(OWN, "instance: {monitoring: true}")], &pairs, true);
        let mode = |text| declaration.values.get(&path(text)).map(|declared| declared.origin.mode);
        assert_eq!(
            (mode("monitoring"), mode("disableApiTermination")),
            (Some(Mode::Enforce), other_tag),
            "{key}"
        );
        let warnings = declaration.warnings.concat();
        assert!(warnings.contains(warning) && !warnings.contains("hunter2"), "{key}: {warnings}");
    }
    assert!(tagged(&[], &[("undrift:version", "1"), ("undrifted", "1")], true).warnings.is_empty());
}

#[test]
fn leave_to_restart_comes_from_the_strongest_layer_alone() {
    let always = ("shared/a", "ALL\nrestart: always");
    assert_eq!(instance(&[always]).restart, Restart::Always);
    assert_eq!(instance(&[always, (OWN, "restart: never")]).restart, Restart::Never);
    assert_eq!(instance(&[(OWN, "restart: always\nmode: report")]).restart, Restart::Never);
    let torn = instance(&[always, ("shared/b", "ALL\nrestart: never")]);
    assert_eq!((torn.restart, torn.warnings.len()), (Restart::Never, 1));

    let slow =
        instance(&[("shared/a", "ALL\nbootstrap: {}"), ("shared/b", "ALL\nbootstrap: {signalTimeout: 1h}")]);
    assert_eq!((slow.bootstrap.as_secs(), slow.warnings.len()), (3600, 1));
}

#[test]
fn an_entry_comes_whole_from_its_strongest_document() {
    let shared =
        "match: {clusters: '*'}\naccessEntries: {principalArn: DEV, username: a, kubernetesGroups: a}";
    let own = "mode: report\nignore: tags\naccessEntries: {principalArn: DEV, kubernetesGroups: b, mode: enforce, ignore: type}";
    let cluster = documents(&[("shared/a", shared), (TEAM, own)]).cluster("prod").unwrap().unwrap();
    let declaration =
        cluster.entry(DEV, &tags(&[("undrift:accessPolicies.P", "cluster"), ("undrift:ignore", "*")]), true);
    assert_eq!(
        values(&declaration).join(" "),
        r#"type="STANDARD" username=null kubernetesGroups.b="present""#
    );
    assert_eq!(
        declaration.values[&path("username")].overrode,
        [(source("shared/a"), Some(Value::text("a")))]
    );
    assert_eq!((declaration.ignore.len(), declaration.warnings.len()), (2, 1));
    assert_eq!(declaration.presence.unwrap().origin.mode, Mode::Enforce);
}

#[test]
fn two_documents_of_a_cluster_conflict_only_where_they_differ() {
    let both = |other: &str| {
        entry(&[
            (TEAM, "accessEntries: {principalArn: DEV, kubernetesGroups: a}"),
            ("clusters/prod/z", other),
        ])
    };
    assert!(conflicts(&both("accessEntries: {principalArn: DEV, kubernetesGroups: [a]}")).is_empty());
    assert_eq!(
        conflicts(&both("accessEntries: {principalArn: DEV, kubernetesGroups: [a, b]}")),
        ["kubernetesGroups.b"]
    );
    for fields in ["state: absent", "expires: '2030-01-01T00:00Z', kubernetesGroups: a", "type: EC2"] {
        let torn = both(&format!("accessEntries: {{principalArn: DEV, {fields}}}"));
        assert_eq!(torn.presence.unwrap().origin.doubt, Some(Doubt::Conflict(source("clusters/prod/z"))));
        assert_eq!(torn.warnings.len(), 1);
    }
}

#[test]
fn a_tag_never_makes_an_entry_declared() {
    let cluster = ClusterDeclaration::default();
    let pairs = [("undrift:accessPolicies.P", "namespace:b,a"), ("undrift:kubernetesGroups", "dev ops")];
    let declaration = cluster.entry(DEV, &tags(&pairs), true);
    assert_eq!(values(&declaration)[2], r#"accessPolicies.P="namespace:a b""#);
    assert_eq!(Vec::from_iter(declaration.exact.keys()), [&Field::KubernetesGroups]);
    assert!(declaration.presence.is_none() && cluster.undeclared == Undeclared::Ignore);
    assert!(!cluster.entry(DEV, &tags(&[("undrift:ignore", "*")]), true).ignores(&Field::State.into()));
}

#[test]
fn undeclared_entries_are_deleted_only_if_no_document_disagrees() {
    let read = |a, b| {
        let cluster = documents(&[(TEAM, a), ("clusters/prod/z", b)]).cluster("prod").unwrap().unwrap();
        (cluster.undeclared, cluster.undeclared_origin.map(|origin| origin.mode), cluster.warnings.len())
    };
    let (silent, delete) = ("accessEntries: []", "undeclared: delete");
    assert_eq!(read(silent, silent), (Undeclared::Report, None, 0));
    assert_eq!(read(silent, delete), (Undeclared::Delete, Some(Mode::Enforce), 0));
    assert_eq!(read(delete, "undeclared: delete\nmode: report"), (Undeclared::Delete, Some(Mode::Report), 0));
    assert_eq!(read(delete, "undeclared: ignore"), (Undeclared::Report, None, 1));
    assert!(documents(&[(TEAM, delete)]).cluster("dev").unwrap().is_none());
}

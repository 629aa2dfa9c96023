//! The grammar of paths, in `ignore` and in tags' keys.

use undrift::model::{Field, Kind, Path, Pattern};

fn covers(pattern: &str, path: &Path) -> bool {
    Pattern::parse(pattern, Kind::Instance).unwrap().covers(path)
}

fn tag(key: &str) -> Path {
    Path::member(Field::Tags, key)
}

#[test]
fn each_spelling_of_a_key_names_that_key_alone() {
    for (text, key) in [
        ("tags.Owner", "Owner"),
        (r#"tags["Owner"]"#, "Owner"),
        ("tags['Owner']", "Owner"),
        (r#"["tags"].Owner"#, "Owner"),
        (r#"tags["a.b"]"#, "a.b"),
        (r#"tags["say \"hi\""]"#, r#"say "hi""#),
        ("tags.foo:bar", "foo:bar"),
        ("tags.naïve", "naïve"),
    ] {
        assert_eq!(Path::parse(text, Kind::Instance), Ok(tag(key)));
        assert_eq!(Path::parse(&tag(key).to_string(), Kind::Instance), Ok(tag(key)));
        assert!(covers(text, &tag(key)), "{text}");
        assert!(!covers(text, &tag("other")) && !covers(text, &Field::Tags.into()), "{text}");
    }
}

#[test]
fn a_path_covers_all_below_it() {
    for text in ["metadataOptions", "metadataOptions.*", "metadataOptions[*]"] {
        assert!(covers(text, &Field::HttpTokens.into()), "{text}");
        assert!(!covers(text, &Field::Monitoring.into()), "{text}");
    }
    assert!(covers("tags.*", &Field::Tags.into()));
    assert!(covers(r#"tags["kubernetes.io/*"]"#, &tag("kubernetes.io/cluster/prod")));
    assert!(!covers(r#"tags["kubernetes.io/*"]"#, &tag("kubernetes")));
}

#[test]
fn only_a_lone_star_covers_an_entrys_deletion() {
    let covers_state = |text| Pattern::parse(text, Kind::Entry).unwrap().covers(&Field::State.into());
    assert!(covers_state("*"));
    assert!(!covers_state("*.*") && !covers_state("*t*"));
}

#[test]
fn a_policy_may_be_ignored_by_its_arn() {
    let text = r#"accessPolicies["arn:aws:eks::aws:cluster-access-policy/AmazonEKSViewPolicy"]"#;
    let view = Path::member(Field::AccessPolicies, "AmazonEKSViewPolicy");
    assert!(Pattern::parse(text, Kind::Entry).unwrap().covers(&view));
}

#[test]
fn a_bad_path_is_refused_with_its_cause() {
    for (text, cause) in [
        ("tags[", "`[` is not closed"),
        (r#"tags["a]"#, "quote is not closed"),
        (r#"tags["a""#, "`[` is not closed"),
        (r#"tags["a"]b"#, "must follow"),
        (r#"tags["\q"]"#, "bad escape"),
        ("tags[Owner]", "needs quotes"),
        ("tags.", "a name is missing"),
        ("", "a name is missing"),
        ("tgas.Owner", "did you mean tags?"),
        ("httpTokens", "did you mean metadataOptions.httpTokens?"),
        ("securityGroups[0]", "sets have no positions"),
        ("tags.kubernetes.io/role", "quote a key with dots"),
        ("monitoring.state", "nothing below it"),
        ("username", "an instance has no such field"),
    ] {
        let error = Pattern::parse(text, Kind::Instance).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn in_a_tags_key_a_member_may_have_dots() {
    assert_eq!(Path::parse("tags.kubernetes.io/role", Kind::Instance), Ok(tag("kubernetes.io/role")));
}

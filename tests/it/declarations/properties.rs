//! What holds for any text and any live state.

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use undrift::declare::{Acceptance, from_stored, import_cluster, import_instance, validate};
use undrift::model::{Field, Scope, Shape};

use super::*;
use crate::seeded::seeded;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "b", "é", "😀", " ", "\"", "'", "\\", "\n", "\r", "\t", "\0", "\x1b", "\x7f", "\u{85}", "\u{a0}", "\u{2028}",
    "\u{feff}", "{", "{{", "}}", "[", "]", "${", "$", ":{{SessionName}}", "${SessionName}", "#", " #", ":", ": ", ",", "- ",
    "*", "&", "!", "|", ">", "?", "<<", "~", "null", "true", "007", "1.10", "---", "\n# undrift: braces escaped, v1",
];

fn any_text() -> impl Strategy<Value = String> {
    vec(select(PIECES), 1..4).prop_map(|pieces| pieces.concat())
}

/// Keys are often the same from one state to the next, so that values change as well as come and go.
fn any_key() -> impl Strategy<Value = String> {
    prop_oneof![select(&["a", "b", "c"]).prop_map(String::from), any_text()]
}

/// A name of such pieces as its kind allows. Many are the same from one state to the next.
fn name_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    (select(&["a", "b", "c"]), vec(select(pieces), 0..3))
        .prop_map(|(start, more)| [start, &more.concat()].concat())
}

#[rustfmt::skip]
const GROUP_PIECES: &[&str] = &[" ", " b", " #", ": ", ",", " - ", " // ", "[", "]", "{{", "}}", "*", "&", "!", "${"];

/// A value of the field, or of one of its members. Returns `None` for user data, which is never imported.
fn any_value(field: Field) -> Option<BoxedStrategy<Value>> {
    Some(match field.row().shape {
        _ if field == Field::Type => Just(Value::text("STANDARD")).boxed(),
        _ if field == Field::Username => any_text().prop_map(|text| Value::text(format!("u:{text}"))).boxed(),
        Shape::Secret => return None,
        Shape::Bool | Shape::BoolMap => any::<bool>().prop_map(Value::Bool).boxed(),
        Shape::Number(least, most) => (least..=most).prop_map(Value::Number).boxed(),
        Shape::Choice(choices) => select(choices).prop_map(Value::text).boxed(),
        Shape::Text | Shape::OptionalText => {
            let start = match field {
                Field::InstanceType => "m6i.",
                Field::Kernel => "aki-",
                Field::Ramdisk => "ari-",
                _ => "",
            };
            (0..3).prop_map(move |n| Value::text(format!("{start}{n}"))).boxed()
        }
        Shape::Set => Just(Value::Member).boxed(),
        Shape::TextMap => any_text().prop_map(Value::text).boxed(),
        Shape::Policies => btree_set(name_of(&["-1", "*"]), 0..3)
            .prop_map(|names| {
                Value::Scope(if names.is_empty() { Scope::Cluster } else { Scope::Namespaces(names) })
            })
            .boxed(),
    })
}

fn any_path(field: Field) -> BoxedStrategy<Path> {
    let member = match field.row().shape {
        Shape::Set if field == Field::SecurityGroups => name_of(GROUP_PIECES).boxed(),
        Shape::Set | Shape::TextMap => any_key().boxed(),
        Shape::BoolMap => Just("/dev/sdf".to_owned()).boxed(),
        Shape::Policies => select(&["A", "B", "C"]).prop_map(String::from).boxed(),
        _ => return Just(Path::from(field)).boxed(),
    };
    member.prop_map(move |key| Path::member(field, key)).boxed()
}

fn any_state(kind: Kind) -> impl Strategy<Value = State> {
    let fields = Field::of(kind).filter_map(|field| {
        let count = match field {
            Field::SecurityGroups => 1..=3,
            _ if field.is_collection() => 0..=3,
            _ => 1..=1,
        };
        Some(vec((any_path(field), any_value(field)?), count))
    });
    Vec::from_iter(fields).prop_map(|fields| fields.into_iter().flatten().collect())
}

/// About a quarter of the kind's fields.
fn a_few_fields(kind: Kind) -> impl Strategy<Value = Vec<Field>> {
    Vec::from_iter(Field::of(kind).map(|field| proptest::option::weighted(0.25, Just(field))))
        .prop_map(|fields| fields.into_iter().flatten().collect())
}

fn stored(texts: &BTreeMap<String, String>) -> Documents {
    let mut documents = Documents::default();
    for (name, text) in texts {
        validate(PREFIX, name, text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        documents.insert(PREFIX, name, &to_stored(text));
    }
    documents
}

#[test]
fn the_stored_form_has_no_double_braces_and_gives_the_text_back() {
    proptest!(seeded(3000), |(start in any_text(), end in any_text())| {
        let text = start + &end;
        let stored = to_stored(&text);
        assert!(!stored.contains("{{"));
        assert_eq!(from_stored(&stored), text);
    });
}

#[test]
fn no_text_makes_the_parser_panic_or_an_error_leave_its_line() {
    proptest!(seeded(3000), |(key in any_text(), value in any_text(), rest in any_text())| {
        let text = format!("instance:\n  tags:\n    {key}: {value}\n{rest}");
        for error in documents(&[(OWN, &text)]).errors() {
            assert!(!error.to_string().contains(char::is_control));
        }
    });
}

#[test]
fn an_imported_instance_reads_back_as_its_state() {
    let fields = Field::of(Kind::Instance).collect();
    proptest!(seeded(200), |(state in any_state(Kind::Instance))| {
        let imported = import_instance(PREFIX, ID, &state, Some(&fields));
        assert_eq!(wanted(&stored(&imported.documents).instance(ID, &Tags::new(), false).unwrap()), state);
    });
}

#[test]
fn an_imported_cluster_fits_its_parameters_and_reads_back_as_its_entries() {
    // Each role is there twice, as after it was made again under another path.
    let arn = |n: usize| DEV.replace("dev", &format!("{}r{}", "path/".repeat(n % 2), n / 2));
    proptest!(seeded(1), |(states in vec(any_state(Kind::Entry), 200))| {
        let entries: Vec<_> = (0..).map(arn).zip(states).collect();
        for entries in [&entries[..2], &entries] {
            let states = entries.iter().map(|(arn, state)| (arn.as_str(), state));
            let imported = import_cluster(PREFIX, "prod", states, &Default::default());
            assert_eq!(imported.refused, []);
            let cluster = stored(&imported.documents).cluster("prod").unwrap().unwrap();
            for (arn, state) in entries {
                assert_eq!(wanted(&cluster.entry(arn, &Tags::new(), false)), *state, "{arn}");
            }
        }
    });
}

/// Starting from `text`, accepts one random state after another into the document at `place`.
fn accept_repeatedly(place: &str, kind: Kind, text: &str) {
    let comments = |text: &str| text.matches("# keep").count();
    let is_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).is_ok();
    proptest!(seeded(8), |(rounds in vec((any_state(kind), a_few_fields(kind)), 4))| {
        let mut texts = BTreeMap::from([(name(place), filled(text))]);
        let resolve = |documents: Documents| match kind {
            Kind::Instance => documents.instance(ID, &Tags::new(), false).unwrap(),
            Kind::Entry => documents.cluster("prod").unwrap().unwrap().entry(DEV, &Tags::new(), false),
        };
        for (state, left_out) in rounds {
            let before = resolve(stored(&texts));
            let fields: Vec<_> = before
                .fields()
                .into_iter()
                .filter(|field| *field != Field::Type && !left_out.contains(field))
                .collect();
            let paths: Vec<_> = fields.iter().copied().map(Path::from).collect();
            let mut acceptance = Acceptance::new(PREFIX, stored(&texts), false);
            let refused = match kind {
                Kind::Instance => acceptance.instance(&live(state.clone()), &paths),
                Kind::Entry => acceptance.entry("prod", DEV, Some(&state), &paths),
            };
            assert_eq!(refused, [], "{}", texts[&name(place)]);
            texts.extend(acceptance.edited);

            let (after, edited) = (resolve(stored(&texts)), &texts[&name(place)]);
            let kept = wanted(&before).into_iter().filter(|(path, _)| !fields.contains(&path.field));
            let expected: State =
                state.into_iter().filter(|(path, _)| fields.contains(&path.field)).chain(kept).collect();
            assert_eq!((wanted(&after), after.ignore), (expected, before.ignore), "{edited}");
            assert_eq!((comments(edited), is_json(edited)), (comments(text), is_json(text)), "{edited}");
            assert!(!text.contains('\r') || !edited.replace("\r\n", "").contains(['\r', '\n']));
        }
    });
}

#[test]
fn an_edited_instance_has_the_accepted_values_and_keeps_the_rest() {
    let block = "# keep é\nownership: {tags: exact}\nignore: ramdisk\ninstance: # keep\n  tags: # keep\n    a: >-\n      é\n      \
                 b\n    # keep\n    ? b\n    : 'it''s'\n  securityGroups: # keep\n    - a\n    # keep\n    -\n      b\n  \
                 instanceType: # keep\n    m6i.large\n  metadataOptions:\n    httpTokens: \"required\" # keep";
    for text in [
        block,
        &block.replace('\n', "\r\n"),
        "ownership: {tags: exact}\ninstance:\n  securityGroups: a # keep\n  tags: # keep\n  monitoring: yes\n",
        "ownership: {tags: exact}\ninstance: { # keep\n  tags: { a: b, c: d, },\n  securityGroups: [\n    # keep\n    a,\n    b,\n  \
         ], # keep\n  monitoring: true # keep\n  }\n",
        r#"{"ownership":{"tags":"exact"},"instance":{"tags":{},"securityGroups":["a"],"monitoring":true}}"#,
        "{\n\t\"ownership\": {\"tags\": \"exact\"},\n\t\"instance\": {\n\t\t\"tags\": {\n\t\t\t\"a\": \"é\"\n\t\t},\n\
         \t\t\"securityGroups\": [\n\t\t\t\"a\",\n\t\t\t\"b\"\n\t\t]\n\t}\n}",
    ] {
        accept_repeatedly(OWN, Kind::Instance, text);
    }
}

#[test]
fn an_edited_entry_has_the_accepted_values_and_keeps_the_rest() {
    for text in [
        "ownership: {tags: exact}\naccessEntries:\n- principalArn: DEV2\n# keep\n- kubernetesGroups:\n  - a\n  principalArn: DEV # keep\n  \
         accessPolicies:\n  - policyArn: A\n    accessScope:\n      namespaces:\n      - a\n      type: namespace\n# keep\n- principalArn: DEV3",
        "ownership: {tags: exact}\r\naccessEntries:\r\n  principalArn: DEV # keep\r\n  accessPolicies:\r\n    policyArn: A\r\n    accessScope: cluster\r\n",
        "{\n  \"ownership\": {\"tags\": \"exact\"},\n  \"accessEntries\": [\n    {\n      \"principalArn\": \"DEV\"\n    }\n  ]\n}\n",
    ] {
        accept_repeatedly(TEAM, Kind::Entry, text);
    }
}

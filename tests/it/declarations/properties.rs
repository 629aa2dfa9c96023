//! What holds for any text and any live state.

use fastrand::Rng;
use undrift::declare::{Acceptance, from_stored, import_cluster, import_instance, validate};
use undrift::model::{Field, Scope, Shape};

use super::*;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "b", "é", "😀", " ", "\"", "'", "\\", "\n", "\r", "\t", "\0", "\x1b", "\x7f", "\u{85}", "\u{a0}", "\u{2028}",
    "\u{feff}", "{", "{{", "}}", "[", "]", "${", "$", ":{{SessionName}}", "${SessionName}", "#", " #", ":", ": ", ",", "- ",
    "*", "&", "!", "|", ">", "?", "<<", "~", "null", "true", "007", "1.10", "---", "\n# undrift: braces escaped, v1",
];

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(1..4)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

/// Keys are often the same from one state to the next, so that values change as well as come and go.
fn key(rng: &mut Rng) -> String {
    if rng.bool() { rng.char('a'..='c').into() } else { text(rng) }
}

/// A name of such pieces as its kind allows. Many are the same from one state to the next.
fn name_of(rng: &mut Rng, pieces: &[&str]) -> String {
    let more: String = (0..rng.usize(..3)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
    format!("{}{more}", rng.char('a'..='c'))
}

#[rustfmt::skip]
const GROUP_PIECES: &[&str] = &[" ", " b", " #", ": ", ",", " - ", " // ", "[", "]", "{{", "}}", "*", "&", "!", "${"];

fn any_state(rng: &mut Rng, kind: Kind) -> State {
    let mut state = State::new();
    for field in Field::of(kind) {
        let least = usize::from(field == Field::SecurityGroups);
        for _ in 0..if field.is_collection() { rng.usize(least..4) } else { 1 } {
            let (member, value) = match field.row().shape {
                _ if field == Field::Type => (None, Value::text("STANDARD")),
                _ if field == Field::Username => (None, Value::text(format!("u:{}", text(rng)))),
                Shape::Secret => continue,
                Shape::Bool => (None, Value::Bool(rng.bool())),
                Shape::Number(least, most) => (None, Value::Number(rng.i32(least..=most))),
                Shape::Choice(choices) => (None, Value::text(choices[rng.usize(..choices.len())])),
                Shape::Text | Shape::OptionalText => {
                    let start = match field {
                        Field::InstanceType => "m6i.",
                        Field::Kernel => "aki-",
                        Field::Ramdisk => "ari-",
                        _ => "",
                    };
                    (None, Value::text(format!("{start}{}", rng.u8(..3))))
                }
                Shape::Set if field == Field::SecurityGroups => {
                    (Some(name_of(rng, GROUP_PIECES)), Value::Member)
                }
                Shape::Set => (Some(key(rng)), Value::Member),
                Shape::TextMap => (Some(key(rng)), Value::text(text(rng))),
                Shape::BoolMap => (Some("/dev/sdf".into()), Value::Bool(rng.bool())),
                Shape::Policies => {
                    let names: BTreeSet<_> = (0..rng.u8(..3)).map(|_| name_of(rng, &["-1", "*"])).collect();
                    let scope = if names.is_empty() { Scope::Cluster } else { Scope::Namespaces(names) };
                    (Some(rng.char('A'..='C').into()), Value::Scope(scope))
                }
            };
            state.insert(Path { field, member }, value);
        }
    }
    state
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
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let text = text(rng) + &self::text(rng);
        let stored = to_stored(&text);
        assert!(!stored.contains("{{"), "seed {seed}");
        assert_eq!(from_stored(&stored), text, "seed {seed}");
    }
}

#[test]
fn no_text_makes_the_parser_panic_or_an_error_leave_its_line() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let text = format!("instance:\n  tags:\n    {}: {}\n{}", text(rng), text(rng), text(rng));
        for error in documents(&[(OWN, &text)]).errors() {
            assert!(!error.to_string().contains(char::is_control), "seed {seed}");
        }
    }
}

#[test]
fn an_imported_instance_reads_back_as_its_state() {
    let fields = Field::of(Kind::Instance).collect();
    for seed in 0..200 {
        let state = any_state(&mut Rng::with_seed(seed), Kind::Instance);
        let imported = import_instance(PREFIX, ID, &state, Some(&fields));
        assert_eq!(
            wanted(&stored(&imported.documents).instance(ID, &Tags::new(), false).unwrap()),
            state,
            "seed {seed}"
        );
    }
}

#[test]
fn an_imported_cluster_fits_its_parameters_and_reads_back_as_its_entries() {
    let rng = &mut Rng::with_seed(1);
    // Each role is there twice, as after it was made again under another path.
    let arn = |n: usize| DEV.replace("dev", &format!("{}r{}", "path/".repeat(n % 2), n / 2));
    let entries: Vec<_> = (0..200).map(|n| (arn(n), any_state(rng, Kind::Entry))).collect();
    for entries in [&entries[..2], &entries] {
        let imported =
            import_cluster(PREFIX, "prod", entries.iter().map(|(arn, state)| (arn.as_str(), state)));
        assert_eq!(imported.refused, []);
        let cluster = stored(&imported.documents).cluster("prod").unwrap().unwrap();
        for (arn, state) in entries {
            assert_eq!(wanted(&cluster.entry(arn, &Tags::new(), false)), *state, "{arn}");
        }
    }
}

/// Starting from `text`, accepts one random state after another into the document at `place`.
fn accept_repeatedly(place: &str, kind: Kind, text: &str) {
    let comments = |text: &str| text.matches("# keep").count();
    let is_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).is_ok();
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let mut texts = BTreeMap::from([(name(place), filled(text))]);
        let resolve = |documents: Documents| match kind {
            Kind::Instance => documents.instance(ID, &Tags::new(), false).unwrap(),
            Kind::Entry => documents.cluster("prod").unwrap().unwrap().entry(DEV, &Tags::new(), false),
        };
        for _ in 0..4 {
            let (before, state) = (resolve(stored(&texts)), any_state(rng, kind));
            let fields: Vec<_> = before
                .fields()
                .into_iter()
                .filter(|field| *field != Field::Type && rng.u8(..4) > 0)
                .collect();
            let paths: Vec<_> = fields.iter().copied().map(Path::from).collect();
            let mut acceptance = Acceptance::new(PREFIX, stored(&texts), false);
            let refused = match kind {
                Kind::Instance => acceptance.instance(&live(state.clone()), &paths),
                Kind::Entry => acceptance.entry("prod", DEV, Some(&state), &paths),
            };
            assert_eq!(refused, [], "seed {seed}\n{}", texts[&name(place)]);
            texts.extend(acceptance.edited);

            let (after, edited) = (resolve(stored(&texts)), &texts[&name(place)]);
            let kept = wanted(&before).into_iter().filter(|(path, _)| !fields.contains(&path.field));
            let expected: State =
                state.into_iter().filter(|(path, _)| fields.contains(&path.field)).chain(kept).collect();
            assert_eq!((wanted(&after), after.ignore), (expected, before.ignore), "seed {seed}\n{edited}");
            assert_eq!(
                (comments(edited), is_json(edited)),
                (comments(text), is_json(text)),
                "seed {seed}\n{edited}"
            );
            assert!(
                !text.contains('\r') || !edited.replace("\r\n", "").contains(['\r', '\n']),
                "seed {seed}"
            );
        }
    }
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

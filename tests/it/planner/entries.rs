//! Plans for EKS access entries.

use std::cell::RefCell;

use insta::assert_snapshot;
use jiff::Timestamp;
use undrift::model::{Entry, EntryWrite, Mode, Origin, Source, Trust, tags_of};
use undrift::plan::{
    EntryFacts, PrincipalCreation, Replacement, creation_steps, entry_steps, hold_dependents, plan_entry,
};

use super::aws_model::{DEV, call_eks, creation_parameters, is_node, new_entry, update_parameters};
use super::*;
use crate::seeded::share_of_cases;

const TEAM: &str = "clusters/prod/team";
/// 2026-01-05, 09:00 UTC.
const NOW: Timestamp = Timestamp::constant(1_767_603_600, 0);
const ENTRY_CREATED: Timestamp = Timestamp::constant(1_700_000_000, 0);
const OLDER_ROLE: PrincipalCreation = PrincipalCreation::At(Timestamp::constant(1_600_000_000, 0));
const RECREATED_ROLE: PrincipalCreation = PrincipalCreation::At(Timestamp::constant(1_750_000_000, 0));

#[derive(Debug, Clone)]
struct Case {
    documents: Vec<(&'static str, String)>,
    /// The live values as [`state`] reads them, or `None` if there is no entry.
    live: Option<Vec<String>>,
    role: PrincipalCreation,
    /// The ARN of an entry for the same role under another path.
    twin: Option<&'static str>,
    /// Whether the operator ran `apply --replace`.
    replace: bool,
    /// The paths that a guard holds.
    held: Vec<&'static str>,
}

/// A document that lists the role, with these lines of YAML on its entry.
fn listing(lines: &[impl AsRef<str>]) -> String {
    let lines = String::from_iter(lines.iter().map(|line| format!("\n  {}", line.as_ref())));
    format!("accessEntries:\n- principalArn: {DEV}{lines}")
}

fn case(declared: &[&str], live: &[&str]) -> Case {
    Case {
        documents: vec![(TEAM, listing(declared))],
        live: Some(live.iter().map(ToString::to_string).collect()),
        role: OLDER_ROLE,
        twin: None,
        replace: false,
        held: Vec::new(),
    }
}

fn missing(declared: &[&str]) -> Case {
    Case { live: None, ..case(declared, &[]) }
}

fn unlisted(policy: &str) -> String {
    format!("undeclared: {policy}\naccessEntries: []")
}

impl Case {
    fn entry(&self) -> Option<Entry> {
        self.live.as_ref().map(|values| new_entry(state(values), ENTRY_CREATED))
    }

    fn drifts(&self, live: Option<&Entry>) -> Plan {
        let cluster = documents(&self.documents).cluster("prod").unwrap().unwrap();
        let tags = live.map(|entry| tags_of(&entry.state)).unwrap_or_default();
        let origin = Origin { source: Source::Document(TEAM.into()), mode: Mode::Enforce, doubt: None };
        let facts = EntryFacts {
            principal: DEV,
            live,
            declaration: &cluster.entry(DEV, &tags, false),
            undeclared: (cluster.undeclared, &origin),
            twin: self.twin,
            twin_declaration: None,
            trust: Some(Trust::OnlyServices),
            revoked: None,
            creation: self.role,
            seeding: false,
            replace: self.replace,
        };
        let mut plan = plan_entry(&facts, NOW);
        hold_as_a_guard(&mut plan, &self.held);
        plan
    }

    /// The plan and its writes. A replacement's drifts include the values that the new entry gets back.
    fn plan(&self, live: Option<&Entry>) -> (Plan, Vec<Step<EntryWrite>>) {
        let mut plan = self.drifts(live);
        hold_dependents(&mut plan, live);
        let Some(replacement) = live.and_then(|old| Replacement::of(&plan, old)) else {
            let steps = entry_steps(&mut plan, DEV, live);
            return (plan, steps);
        };
        plan.warnings
            .extend([replacement.kept_warning(), replacement.dropped_warning()].into_iter().flatten());
        replacement.begin(&mut plan);
        let delete = Step { write: EntryWrite::Delete, corrects: Vec::new(), after: Vec::new() };
        let steps = [vec![delete], creation_steps(&plan, DEV)].concat();
        (plan, steps)
    }

    fn show(&self) -> String {
        let mut live = match &self.live {
            None => vec!["no entry".into()],
            Some(values) => [&["an entry".into()], &values[..]].concat(),
        };
        live.extend(self.twin.map(|twin| format!("another entry, for {twin}")));
        live.extend((self.role == RECREATED_ROLE).then(|| "the role is newer than the entry".into()));
        live.extend((self.role == PrincipalCreation::Missing).then(|| "IAM has no such role".into()));
        let command = if self.replace { "with --replace\n" } else { "" };
        let plan = self.plan(self.entry().as_ref());
        format!("{command}{}", show_plan(&self.documents, &live.join("\n"), &plan, show_write))
    }
}

fn show_write(write: &EntryWrite) -> String {
    match write {
        EntryWrite::Create(state) => {
            format!("create the entry with [{}]", show_state(&creation_parameters(state)))
        }
        EntryWrite::Update(state) => {
            format!("update the entry to [{}]", show_state(&update_parameters(state)))
        }
        EntryWrite::Associate(policy, scope) => format!("associate {policy} on {scope}"),
        EntryWrite::Disassociate(policy) => format!("disassociate {policy}"),
        EntryWrite::Tag(tags) => format!("tag with {tags:?}"),
        EntryWrite::Untag(keys) => format!("untag {keys:?}"),
        EntryWrite::Delete => "delete the entry".into(),
    }
}

fn show_all(cases: &[Case]) -> String {
    Vec::from_iter(cases.iter().map(Case::show)).join("\n")
}

const VIEWER: &str = "accessPolicies: [{policyArn: AmazonEKSViewPolicy, accessScope: cluster}]";
const IS_ADMIN: &str = "accessPolicies.AmazonEKSClusterAdminPolicy=cluster";

#[test]
fn what_eks_chooses_by_itself_is_no_drift() {
    assert_snapshot!(show_all(&[case(&[], &[]), case(&["type: EC2_LINUX"], &["type=EC2_LINUX"])]));
}

#[test]
fn a_missing_entry_is_created_and_then_gets_its_policies() {
    assert_snapshot!(show_all(&[
        missing(&["kubernetesGroups: [dev]", VIEWER, "tags: {Owner: ops}", "initial: {username: deploy}"]),
        missing(&["type: EC2_LINUX"]),
    ]));
}

#[test]
fn a_conflict_about_one_part_holds_the_whole_creation() {
    let documents = vec![
        (TEAM, listing(&["username: one", VIEWER])),
        ("clusters/prod/other", listing(&["username: two", VIEWER])),
    ];
    assert_snapshot!(Case { documents, ..missing(&[]) }.show());
}

#[test]
fn access_is_added_before_any_is_taken_away() {
    let case = case(
        &[
            "kubernetesGroups: [dev]",
            "accessPolicies:",
            "- {policyArn: AmazonEKSViewPolicy, accessScope: cluster}",
            "- {policyArn: AmazonEKSEditPolicy, accessScope: 'namespace:web'}",
            "- {policyArn: AmazonEKSAdminPolicy, accessScope: 'namespace:web'}",
            "tags: {Owner: ops, Scratch: null}",
        ],
        &[
            "username=root",
            "kubernetesGroups.ops",
            IS_ADMIN,
            "accessPolicies.AmazonEKSEditPolicy=cluster",
            "accessPolicies.AmazonEKSAdminPolicy=api",
            "tags.Scratch=1",
        ],
    );
    assert_snapshot!(case.show());
}

#[test]
fn access_stays_while_its_replacement_is_held() {
    let swap = case(&[VIEWER, "tags: {Owner: ops}"], &[IS_ADMIN]);
    assert_snapshot!(Case { held: vec!["accessPolicies.AmazonEKSViewPolicy"], ..swap }.show());
}

#[test]
fn an_update_repeats_the_ignored_username_and_groups() {
    let case = case(
        &["kubernetesGroups: [dev]", "ignore: [username, kubernetesGroups.oncall]"],
        &["username=alice", "kubernetesGroups.oncall", "kubernetesGroups.ops"],
    );
    assert_snapshot!(case.show());
}

#[test]
fn an_absent_or_expired_entry_is_deleted_unless_it_is_a_nodes() {
    assert_snapshot!(show_all(&[
        case(&["state: absent"], &[IS_ADMIN]),
        case(&["expires: 2026-01-05T09:00:00Z"], &[]),
        case(&["expires: 2026-01-05T09:00:01Z"], &[]),
        case(&["state: absent"], &["type=EC2_LINUX"]),
    ]));
}

#[test]
fn an_undeclared_entry_is_deleted_only_if_asked_and_if_no_service_needs_it() {
    let under = |policy, live| Case { documents: vec![(TEAM, unlisted(policy))], ..case(&[], &[live]) };
    assert_snapshot!(show_all(&[
        under("report", IS_ADMIN),
        under("ignore", IS_ADMIN),
        under("delete", IS_ADMIN),
        under("delete", "type=EC2_LINUX"),
        under("delete", "accessPolicies.AmazonEKSArgoCDPolicy=cluster"),
    ]));
}

#[test]
fn a_likely_mistake_in_the_document_is_held() {
    assert_snapshot!(show_all(&[
        case(&["kubernetesGroups: [dev oncall]"], &["kubernetesGroups.dev"]),
        Case { twin: Some("arn:aws:iam::123456789012:role/team/dev"), ..missing(&[VIEWER]) },
        Case { role: PrincipalCreation::Missing, ..case(&[], &[]) },
    ]));
}

#[test]
fn a_recreated_role_gets_a_new_entry_only_with_replace_and_loses_nothing() {
    let declared = [VIEWER, "ownership: {accessPolicies: additive}"];
    let recreated = Case { role: RECREATED_ROLE, ..case(&declared, &[IS_ADMIN, "tags.Owner=ops"]) };
    assert_snapshot!(show_all(&[recreated.clone(), Case { replace: true, ..recreated }]));
}

#[test]
fn a_type_changes_only_with_replace_and_never_from_a_nodes() {
    let to_node = case(&["type: EC2_LINUX"], &["kubernetesGroups.dev"]);
    assert_snapshot!(show_all(&[
        to_node.clone(),
        Case { replace: true, ..to_node },
        Case { replace: true, ..case(&[VIEWER], &["type=EC2_LINUX"]) },
    ]));
}

fn any_listing() -> impl Strategy<Value = String> {
    let access = any_members(
        0.6,
        &[
            ("username", &["alice", "'dev:${SessionName}'"]),
            ("kubernetesGroups", &["[dev]", "[dev, ops]", "[oncall]", "[dev ops]"]),
            (
                "accessPolicies",
                &[
                    "[{policyArn: AmazonEKSViewPolicy, accessScope: cluster}]",
                    "[{policyArn: AmazonEKSViewPolicy, accessScope: 'namespace:web'}]",
                    "[{policyArn: AmazonEKSViewPolicy, accessScope: 'namespace:api web'}, \
                      {policyArn: AmazonEKSEditPolicy, accessScope: 'namespace:api'}]",
                ],
            ),
        ],
    );
    let fields = prop_oneof![
        8 => access,
        1 => Just(vec!["type: EC2_LINUX".to_owned()]),
    ];
    let tags = any_members(0.5, &[("tags", &["{Owner: ops}", "{Owner: null, Team: web}"])]);
    let settings = any_members(
        0.25,
        &[
            ("mode", &["enforce", "report"]),
            ("expires", &["2026-01-01T00:00:00Z", "2027-01-01T00:00:00Z"]),
            ("ownership", &["{tags: exact}", "{kubernetesGroups: additive}", "{accessPolicies: additive}"]),
            ("ignore", &["[username]", "[kubernetesGroups.ops]", "[accessPolicies.AmazonEKSEditPolicy]"]),
        ],
    );
    prop_oneof![
        12 => (fields, tags, settings).prop_map(|(fields, tags, settings)| listing(&[fields, tags, settings].concat())),
        1 => Just(listing(&["state: absent"])),
        1 => Just(listing(&["username: alice", VIEWER, "initial: [username, accessPolicies]"])),
        1 => select(&["report", "ignore", "delete"]).prop_map(unlisted),
    ]
}

fn any_live_values() -> impl Strategy<Value = Vec<String>> {
    let scopes = &["-", "-", "cluster", "web", "api web"];
    let access = any_values(&[
        ("username", &["-", "alice", "root"]),
        ("kubernetesGroups.dev", MEMBER_OR_NOT),
        ("kubernetesGroups.ops", MEMBER_OR_NOT),
        ("accessPolicies.AmazonEKSViewPolicy", scopes),
        ("accessPolicies.AmazonEKSEditPolicy", scopes),
        ("accessPolicies.AmazonEKSArgoCDPolicy", &["-", "-", "-", "cluster"]),
    ]);
    let tags = any_values(&[
        ("tags.Owner", &["-", "ops", "me"]),
        ("tags.Stray", &["-", "1"]),
        ("tags.aws:cloudformation:stack-name", &["-", "web"]),
    ]);
    let fields = prop_oneof![8 => access, 1 => Just(vec!["type=EC2_LINUX".to_owned()])];
    (fields, tags).prop_map(|(fields, tags)| [fields, tags].concat())
}

prop_compose! {
    fn any_case()(
        own in any_listing(),
        equal in option::weighted(0.15, any_listing()),
        live in option::weighted(0.85, any_live_values()),
        role in prop_oneof![6 => Just(OLDER_ROLE), 2 => Just(RECREATED_ROLE), 1 => Just(PrincipalCreation::Missing)],
        replace in any::<bool>(),
        held in any_paths(0.1, &[
            "username", "kubernetesGroups.dev", "accessPolicies.AmazonEKSViewPolicy", "tags.Owner",
        ]),
    ) -> Case {
        let documents = [(TEAM, own)].into_iter().chain(equal.map(|text| ("clusters/prod/other", text)));
        // `--replace` is the operator's, and the guard against fights does not hold an operator's writes.
        let held = if replace { Vec::new() } else { held };
        // EKS creates no entry for a role that does not exist, and the planner leaves that refusal to EKS.
        let may_create = live.is_none() || replace;
        let role = if may_create && role == PrincipalCreation::Missing { OLDER_ROLE } else { role };
        Case { documents: documents.collect(), live, role, twin: None, replace, held }
    }
}

#[test]
fn planning_again_after_the_writes_finds_only_what_was_held() {
    let made = RefCell::new(BTreeSet::new());
    let written = share_of_cases(2000, any_case(), |case| {
        let before = case.entry();
        let (mut plan, steps) = case.plan(before.as_ref());
        let mut after = before.clone();
        make_writes(&mut plan, &steps, |write| {
            made.borrow_mut().insert(variant(write));
            call_eks(&mut after, write, NOW)
        })?;
        // A replacement by a node's entry drops even the groups that were held, and warns of that.
        let has_node = |entry: &Option<Entry>| entry.as_ref().is_some_and(|it| is_node(&it.state));
        let became_node = has_node(&after) && !has_node(&before);
        let is_dropped =
            |path: &Path| became_node && matches!(path.field, Field::Username | Field::KubernetesGroups);
        plan.drifts.retain(|drift| !is_dropped(&drift.path));
        let mut again = case.plan(after.as_ref()).0;
        // A held deletion shows what the entry grants, which the writes beside it have changed.
        plan.drifts.iter_mut().chain(&mut again.drifts).for_each(|drift| drift.removal.access = None);
        only_held_drifts_remain(&plan, &again)?;

        if let (Some(before), Some(after)) = (&before, &after) {
            // A new entry cannot be given AWS's own tags.
            let is_unavoidable = |path: &Path| {
                is_dropped(path) || (path.key().starts_with("aws:") && after.created != before.created)
            };
            let unplanned = side_effects(&plan, &before.state, &after.state);
            prop_assert_eq!(
                unplanned.into_iter().find(|path| !is_unavoidable(path)),
                None,
                "{}",
                case.show()
            );
        }
        Ok(!steps.is_empty())
    });
    // A planner that held everything, or never made some kind of write, would satisfy the property too.
    assert!(written > 0.5, "only {written} of the plans had writes");
    assert_eq!(show_list(made.take()), "Associate, Create, Delete, Disassociate, Tag, Untag, Update");
}

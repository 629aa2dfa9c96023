//! Plans for EC2 instances.

use std::cell::RefCell;

use insta::assert_snapshot;
use jiff::Timestamp;
use undrift::model::{Instance, InstanceType, InstanceWrite, Power, Support, Trait, tags_of, text_of};
use undrift::plan::{Needing, instance_steps, plan_instance};

use super::aws_model::{call_ec2, is_burstable};
use super::*;
use crate::seeded::share_of_cases;

const ID: &str = "i-0000000a";
const OWN: &str = "instances/i-0000000a";

#[derive(Debug, Clone)]
struct Case {
    documents: Vec<(&'static str, String)>,
    /// The live values, as [`state`] reads them.
    live: Vec<String>,
    power: Power,
    traits: Vec<Trait>,
    /// The paths that a guard holds.
    held: Vec<&'static str>,
}

fn case(document: &str, live: &[&str]) -> Case {
    Case {
        documents: vec![(OWN, document.into())],
        live: live.iter().map(ToString::to_string).collect(),
        power: Power::Running,
        traits: Vec::new(),
        held: Vec::new(),
    }
}

/// The planner's steps depend only on a type's support for EBS optimisation.
fn instance_type((name, ebs_optimization): (&str, Support)) -> (String, InstanceType) {
    let described = InstanceType {
        name: name.into(),
        ebs_optimization,
        zones: ["us-east-1a".into()].into(),
        architectures: vec!["x86_64".into()],
        virtualization_types: vec!["hvm".into()],
        boot_modes: vec!["legacy-bios".into()],
        placement_strategies: Vec::new(),
        has_instance_store: false,
        ena: Support::Optional,
        nvme: Support::Optional,
        features: BTreeSet::new(),
        network_cards: 1,
        max_interfaces: 2,
        max_ipv4_per_interface: 2,
        max_ipv6_per_interface: 2,
        max_volumes: 20,
        shares_volume_limit: false,
    };
    (name.into(), described)
}

impl Case {
    fn instance(&self) -> Instance {
        let types = [
            ("t2.micro", Support::Unsupported),
            ("c3.xlarge", Support::Optional),
            ("t3.micro", Support::Required),
            ("t3.large", Support::Required),
            ("m6i.large", Support::Required),
        ];
        Instance {
            id: ID.into(),
            power: self.power,
            state: state(&self.live),
            traits: self.traits.iter().copied().collect(),
            groups: [("web".into(), "sg-0000000a".into()), ("db".into(), "sg-0000000b".into())].into(),
            types: types.map(instance_type).into(),
            launched: Timestamp::UNIX_EPOCH,
            vpc: None,
            primary_interface: None,
            architecture: "x86_64".into(),
            virtualization_type: "hvm".into(),
            boot_mode: None,
            zone: "us-east-1a".into(),
            interfaces: 1,
            ipv4_per_interface: 1,
            ipv6_per_interface: 0,
            status_checks: None,
            state_reason: None,
        }
    }

    /// The plan, with the writes that need no stop and then those that need one.
    fn plan(&self, instance: &Instance) -> (Plan, Vec<Step<InstanceWrite>>) {
        let declaration = documents(&self.documents).instance(ID, &tags_of(&instance.state), false).unwrap();
        let mut plan = plan_instance(instance, &declaration);
        hold_as_a_guard(&mut plan, &self.held);
        let steps =
            [Needing::NoStop, Needing::Stop].map(|needing| instance_steps(&mut plan, instance, needing));
        (plan, steps.concat())
    }

    fn show(&self) -> String {
        let instance = self.instance();
        let traits = String::from_iter(self.traits.iter().map(|it| format!(", {it:?}")));
        let live = format!("{:?}{traits}\n{}", self.power, self.live.join("\n"));
        show_plan(&self.documents, &live, &self.plan(&instance), show_write)
    }
}

fn show_write(write: &InstanceWrite) -> String {
    match write {
        InstanceWrite::Set(field, value) => format!("set {} to {}", field.name(), show_value(value.as_ref())),
        InstanceWrite::CreateTags(tags) => format!("create tags {tags:?}"),
        InstanceWrite::DeleteTags(keys) => format!("delete tags {keys:?}"),
        InstanceWrite::Groups(ids) => format!("replace the security groups with {}", show_list(ids)),
        InstanceWrite::Metadata(options) => format!("modify {}", show_state(options)),
        InstanceWrite::Volumes(devices) => format!("set deleteOnTermination to {devices:?}"),
    }
}

fn show_all(cases: &[Case]) -> String {
    Vec::from_iter(cases.iter().map(Case::show)).join("\n")
}

#[test]
fn other_spellings_and_undeclared_values_are_no_drift() {
    let case = case(
        "instance: {securityGroups: [web], iamInstanceProfile: Web, userData: null, tags: {Owner: ops, Old: null}}",
        &[
            "securityGroups.sg-0000000a",
            "iamInstanceProfile=arn:aws:iam::123456789012:instance-profile/team/web",
            "tags.Owner=ops",
            "tags.Extra=1",
            "monitoring=true",
        ],
    );
    assert_snapshot!(case.show());
}

#[test]
fn access_is_corrected_first_and_what_needs_a_stop_last() {
    let case = case(
        "restart: always
instance:
  instanceType: m6i.large
  tags: {Owner: ops, Team: web, Scratch: null}
  metadataOptions: {httpTokens: required, httpPutResponseHopLimit: 2}
  deleteOnTermination: {/dev/xvda: false, /dev/sdf: false}
  disableApiTermination: true
  userData: '#!/bin/sh'
  iamInstanceProfile: null
  securityGroups: [web]",
        &[
            "instanceType=t3.micro",
            "tags.Owner=me",
            "tags.Scratch=1",
            "metadataOptions.httpEndpoint=enabled",
            "metadataOptions.httpTokens=optional",
            "metadataOptions.httpPutResponseHopLimit=1",
            "deleteOnTermination./dev/xvda=true",
            "disableApiTermination=false",
            "iamInstanceProfile=arn:aws:iam::123456789012:instance-profile/admin",
            "securityGroups.sg-0000000c",
        ],
    );
    assert_snapshot!(case.show());
}

#[test]
fn the_whole_set_of_groups_keeps_ignored_and_held_members() {
    let live = ["securityGroups.sg-0000000b", "securityGroups.sg-0000000c", "securityGroups.sg-0000000d"];
    let ignoring = case("instance: {securityGroups: [web]}\nignore: [securityGroups.db]", &live);
    assert_snapshot!(show_all(&[
        Case { held: vec!["securityGroups.sg-0000000c"], ..ignoring },
        case("instance: {securityGroups: [web]}\nownership: {securityGroups: additive}", &live[..1]),
    ]));
}

#[test]
fn a_group_stays_while_its_replacement_cannot_be_added() {
    assert_snapshot!(case("instance: {securityGroups: [web, typo]}", &["securityGroups.sg-0000000c"]).show());
}

#[test]
fn exact_tags_spare_reserved_required_and_ignored_keys() {
    let case = case(
        "instance: {tags: {Owner: ops}, requiredTags: [Team, CostCenter]}
ownership: {tags: exact}
ignore: ['tags[\"kubernetes.io/*\"]']",
        &[
            "tags.Owner=ops",
            "tags.Team=web",
            "tags.Stray=1",
            "tags.kubernetes.io/cluster=prod",
            "tags.aws:cloudformation:stack-name=web",
            "tags.undrift:version=1",
        ],
    );
    assert_snapshot!(case.show());
}

#[test]
fn conflicts_report_mode_and_untrusted_tags_hold_only_their_own_values() {
    let shared = |text: &str| format!("match: {{instances: ['*']}}\n{text}");
    let documents = vec![
        ("shared/a", shared("instance: {tags: {Owner: ops, Team: web}}")),
        ("shared/b", shared("instance: {tags: {Owner: dev}}")),
        ("shared/trial", shared("mode: report\ninstance: {monitoring: true}")),
    ];
    let live = [
        "tags.Owner=ops",
        "tags.undrift:disableApiStop=true",
        "tags.undrift:sourceDestCheck=false",
        "disableApiStop=false",
        "sourceDestCheck=true",
        "monitoring=false",
    ];
    assert_snapshot!(Case { documents, ..case("", &live) }.show());
}

#[test]
fn what_is_written_depends_on_the_instances_state() {
    let running = case(
        "instance: {instanceType: t3.large, iamInstanceProfile: web, cpuCredits: standard}",
        &[
            "instanceType=t3.micro",
            "iamInstanceProfile=arn:aws:iam::123456789012:instance-profile/admin",
            "cpuCredits=unlimited",
        ],
    );
    let states = [Power::Running, Power::Pending, Power::Stopped];
    assert_snapshot!(show_all(&states.map(|power| Case { power, ..running.clone() })));
}

#[test]
fn what_ec2_would_refuse_is_held_as_unsupported() {
    let on_demand = case(
        "instance: {disableApiTermination: true, cpuCredits: standard, kernel: aki-0000000a, monitoring: true}",
        &["instanceType=m6i.large", "disableApiTermination=false", "monitoring=false"],
    );
    assert_snapshot!(Case { traits: vec![Trait::Spot], ..on_demand }.show());
}

#[test]
fn metadata_options_are_written_while_the_endpoint_is_on() {
    let optional = "metadataOptions.httpTokens=optional";
    assert_snapshot!(show_all(&[
        case(
            "instance: {metadataOptions: {httpTokens: required, httpEndpoint: disabled}}",
            &[optional, "metadataOptions.httpEndpoint=enabled"],
        ),
        case(
            "instance: {metadataOptions: {httpTokens: required}}",
            &[optional, "metadataOptions.httpEndpoint=disabled"],
        ),
    ]));
}

#[test]
fn a_tag_key_with_a_space_never_meets_tags_in_metadata() {
    let (off, on) =
        ("metadataOptions.instanceMetadataTags=disabled", "metadataOptions.instanceMetadataTags=enabled");
    let spaced = "tags.Cost Center=1";
    assert_snapshot!(show_all(&[
        case(
            "instance: {metadataOptions: {instanceMetadataTags: enabled}, tags: {Cost Center: null}}",
            &[off, spaced]
        ),
        case("instance: {metadataOptions: {instanceMetadataTags: disabled}, tags: {Cost Center: 1}}", &[on]),
        case("instance: {metadataOptions: {instanceMetadataTags: enabled}}", &[off, spaced]),
        case("instance: {tags: {Cost Center: 1, Owner: ops}}", &[on]),
    ]));
}

#[test]
fn a_resize_and_ebs_optimization_are_ordered_so_that_the_instance_can_start() {
    let up = case(
        "restart: always\ninstance: {instanceType: c3.xlarge, ebsOptimized: true}",
        &["instanceType=t2.micro", "ebsOptimized=false"],
    );
    let down = case(
        "restart: always\ninstance: {instanceType: t2.micro, ebsOptimized: false}",
        &["instanceType=c3.xlarge", "ebsOptimized=true"],
    );
    assert_snapshot!(show_all(&[up.clone(), down, Case { held: vec!["instanceType"], ..up }]));
}

const SWITCH: &[&str] = &["enabled", "disabled"];
const TYPES: &[&str] = &["t3.micro", "t3.large", "m6i.large"];

/// The fields that a document and the live state spell alike, each with its choices.
const SCALARS: &[(&str, &[&str])] = &[
    ("disableApiTermination", BOOLEAN),
    ("disableApiStop", BOOLEAN),
    ("instanceInitiatedShutdownBehavior", &["stop", "terminate"]),
    ("sourceDestCheck", BOOLEAN),
    ("monitoring", BOOLEAN),
    ("cpuCredits", &["standard", "unlimited"]),
    ("autoRecovery", &["default", "disabled"]),
    ("instanceType", TYPES),
    ("ebsOptimized", BOOLEAN),
];

fn any_document() -> impl Strategy<Value = String> {
    let settings = any_members(
        0.3,
        &[
            ("mode", &["enforce", "report"]),
            ("restart", &["always"]),
            ("ownership", &["{tags: exact}", "{securityGroups: additive}"]),
            (
                "ignore",
                &["[securityGroups.db]", "[securityGroups.sg-0000000c]", "[tags.Owner]", "[metadataOptions]"],
            ),
        ],
    );
    let others = any_members(
        0.4,
        &[
            ("securityGroups", &["[web]", "[sg-0000000a, db]", "[sg-0000000c]", "[web, typo]"]),
            ("iamInstanceProfile", &["web", "db", "null"]),
            ("userData", &["one", "two", "null"]),
            ("kernel", &["aki-0000000a"]),
            ("deleteOnTermination", &["{/dev/xvda: false}", "{/dev/xvda: true, /dev/sdf: false}"]),
            ("requiredTags", &["[Team]"]),
        ],
    );
    let tags = any_members(0.5, &[("Owner", &["ops", "dev", "null"]), ("Cost Center", &["1", "null"])]);
    let options = any_members(
        0.4,
        &[
            ("httpTokens", &["required", "optional"]),
            ("httpEndpoint", SWITCH),
            ("httpPutResponseHopLimit", &["1", "2"]),
            ("httpProtocolIpv6", SWITCH),
            ("instanceMetadataTags", SWITCH),
        ],
    );
    (settings, any_members(0.3, SCALARS), others, tags, options).prop_map(
        |(settings, scalars, others, tags, options)| {
            let nested = [("tags", tags), ("metadataOptions", options)];
            let nested = nested.map(|(key, members)| format!("{key}: {{{}}}", members.join(", ")));
            let fields = [scalars, others, nested.to_vec()].concat().join(", ");
            format!("instance: {{{fields}}}\n{}", settings.join("\n"))
        },
    )
}

/// Live values that EC2 could report together.
fn any_live_values() -> impl Strategy<Value = Vec<String>> {
    let others = any_values(&[
        ("securityGroups.sg-0000000a", MEMBER_OR_NOT),
        ("securityGroups.sg-0000000b", MEMBER_OR_NOT),
        ("securityGroups.sg-0000000c", MEMBER_OR_NOT),
        ("iamInstanceProfile", &["-", "arn:aws:iam::123456789012:instance-profile/web"]),
        ("userData", &["-", "one"]),
        ("deleteOnTermination./dev/xvda", BOOLEAN),
        ("deleteOnTermination./dev/sdf", &["-", "true", "false"]),
        ("metadataOptions.httpTokens", &["required", "optional"]),
        ("metadataOptions.httpEndpoint", SWITCH),
        ("metadataOptions.httpPutResponseHopLimit", &["1", "2"]),
        ("metadataOptions.httpProtocolIpv6", SWITCH),
        ("metadataOptions.instanceMetadataTags", SWITCH),
        ("tags.Owner", &["-", "ops", "me"]),
        ("tags.Team", &["-", "web"]),
        ("tags.Cost Center", &["-", "1", "2"]),
        ("tags.aws:cloudformation:stack-name", &["-", "web"]),
        ("tags.undrift:disableApiStop", &["-", "true", "false"]),
    ]);
    (any_values(SCALARS), others).prop_map(|(scalars, others)| {
        let mut values = [scalars, others].concat();
        let has = |start: &str| values.iter().any(|value| value.starts_with(start));
        let (has_group, has_credits) = (has("securityGroups"), has("instanceType=t3"));
        let serves_tags = has("metadataOptions.instanceMetadataTags=enabled");
        values.retain(|value| has_credits || !value.starts_with("cpuCredits"));
        values.retain(|value| !(serves_tags && value.starts_with("tags.Cost Center")));
        values.extend((!has_group).then(|| "securityGroups.sg-0000000d".into()));
        values
    })
}

prop_compose! {
    fn any_case()(
        own in any_document(),
        shared in proptest::collection::vec(any_document(), 0..=2),
        live in any_live_values(),
        power in select(&[Power::Running, Power::Running, Power::Stopped, Power::Pending, Power::Stopping]),
        spot in option::weighted(0.1, Just(Trait::Spot)),
        held in any_paths(0.1, &[
            "securityGroups.sg-0000000a", "securityGroups.sg-0000000c", "metadataOptions.httpEndpoint",
            "tags.Owner", "instanceType",
        ]),
    ) -> Case {
        let shared = shared.into_iter().map(|text| format!("match: {{instances: ['*']}}\n{text}"));
        let documents = [(OWN, own)].into_iter().chain(["shared/a", "shared/b"].into_iter().zip(shared));
        Case { documents: documents.collect(), live, power, traits: Vec::from_iter(spot), held }
    }
}

#[test]
fn planning_again_after_the_writes_finds_only_what_was_held() {
    let made = RefCell::new(BTreeSet::new());
    let written_and_held = share_of_cases(1000, any_case(), |case| {
        let before = case.instance();
        let (mut plan, steps) = case.plan(&before);
        let mut after = before.clone();
        make_writes(&mut plan, &steps, |write| {
            made.borrow_mut().insert(variant(write));
            // A restart stops the instance for these writes, and starts it again.
            let needs_stop = matches!(
                write,
                InstanceWrite::Set(Field::InstanceType | Field::UserData | Field::EbsOptimized, _)
            );
            let may_restart = case.documents.iter().any(|(_, text)| text.contains("restart: always"));
            after.power = if needs_stop && may_restart { Power::Stopped } else { before.power };
            call_ec2(&mut after, write)
        })?;
        after.power = before.power;

        // A resize to or from a burstable type makes EC2 add or drop the credit option. The planner judges
        // that field by the present type, so it is left for the next check.
        let has_credits = |it: &Instance| text_of(&it.state, Field::InstanceType).is_some_and(is_burstable);
        let is_settled =
            |path: &Path| path.field != Field::CpuCredits || has_credits(&before) == has_credits(&after);
        let (mut second, _) = case.plan(&after);
        let unplanned = side_effects(&plan, &before.state, &after.state);
        prop_assert_eq!(unplanned.into_iter().find(|path| is_settled(path)), None, "{}", case.show());
        plan.drifts.retain(|drift| is_settled(&drift.path));
        second.drifts.retain(|drift| is_settled(&drift.path));
        only_held_drifts_remain(&plan, &second)?;
        Ok(!steps.is_empty() && !second.drifts.is_empty())
    });
    // A planner that held everything, or never made some kind of write, would satisfy the property too.
    assert!(written_and_held > 0.5, "only {written_and_held} of the plans had both writes and holds");
    assert_eq!(show_list(made.take()), "CreateTags, DeleteTags, Groups, Metadata, Set, Volumes");
}

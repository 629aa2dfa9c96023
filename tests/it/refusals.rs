//! A value that AWS refuses blocks no other value of the same call.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};
use undrift::model::{Outcome, Reason, Report};
use undrift::sandbox::{Call, Effect, Entry, Fault, Instance, policy_arn};

use crate::seeded::{in_simulated_time, seeded};
use crate::shorthand::*;
use crate::world::World;

const KEPT: &str = "sg-00000000000000001";
const OLD: &str = "sg-0000000000000000a";
const NEW: [&str; 2] = ["sg-0000000000000000b", "sg-0000000000000000c"];

/// Refuses every write whose parameters, as a call displays them, satisfy `is_refused`.
fn refuse(world: &World, effect: Effect, is_refused: impl Fn(&str) -> bool + Send + 'static) {
    let hits = move |call: &Call| call.is_resource_write() && is_refused(&call.to_string());
    world.sandbox.inject(Fault::new(effect).when(hits));
}

fn refuse_text(world: &World, text: &'static str) {
    refuse(world, Effect::fail("InvalidParameterValue", "no"), move |call| call.contains(text));
}

async fn look_at_entry(world: &World) -> Report {
    let event = json!({
        "eventSource": "eks.amazonaws.com", "eventName": "UpdateAccessEntry",
        "requestParameters": {"name": "prod", "principalArn": DEV},
    });
    serde_json::from_value(world.pump.invoke(event).await.answer().unwrap().clone()).unwrap()
}

fn in_groups(groups: &[&str]) -> Instance {
    let mut instance = Instance::new(ID);
    instance.interfaces[0].groups = groups.iter().map(|&id| id.into()).collect();
    instance
}

fn with_groups() -> World {
    let world = World::new();
    [OLD, NEW[0], NEW[1]].into_iter().for_each(|id| world.sandbox.add_group(id, &id[3..]));
    world
}

#[tokio::test(start_paused = true)]
async fn tokens_are_required_on_a_type_that_refuses_ipv6() {
    let world = World::new().keeping(
        Instance { instance_type: "t2.micro".into(), ..Instance::new(ID) },
        "instance: {metadataOptions: {httpTokens: required, httpProtocolIpv6: enabled}}",
    );
    world.sandbox.edit_instance(ID, |instance| instance.metadata.http_tokens = "optional".into());
    let report = world.look_at(ID).await;
    assert_eq!(Vec::from_iter(reasons(&report).iter().map(|it| it.0)), ["metadataOptions.httpProtocolIpv6"]);
    assert_eq!(world.sandbox.instance(ID).metadata.http_tokens, "required");
}

#[tokio::test(start_paused = true)]
async fn a_changed_tag_is_put_back_though_there_is_no_room_for_a_new_one() {
    let full =
        (1..50).fold(Instance::new(ID).tagged("Owner", "web"), |it, n| it.tagged(&format!("t{n}"), ""));
    let world = World::new().keeping(full, "instance: {tags: {Added: x, Owner: platform}}");
    assert_eq!(reasons(&world.look_at(ID).await), [("tags.Added", Reason::Refused)]);
    assert_eq!(world.sandbox.instance(ID).tags["Owner"], "platform");
    world.take_writes();
    let retries = world.settle().await;
    assert!(!retries.is_empty() && retries.iter().all(|write| !write.contains("Owner")), "{retries:?}");
}

#[tokio::test(start_paused = true)]
async fn a_tag_key_that_iam_denies_blocks_no_other() {
    let world = World::new().keeping(Instance::new(ID), "instance: {tags: {CostCentre: a, Owner: b}}");
    refuse(&world, Effect::Deny, |call| call.contains("CostCentre"));
    assert_eq!(reasons(&world.look_at(ID).await), [("tags.CostCentre", Reason::Denied)]);
    assert_eq!(world.sandbox.instance(ID).tags["Owner"], "b");
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_may_pass_does_not_split_a_call() {
    let world = World::new().keeping(Instance::new(ID), "instance: {tags: {a: x, b: y}}");
    refuse(&world, Effect::ServerError, |_| true);
    world.look_at(ID).await;
    let writes = world.take_writes();
    assert!(!writes.is_empty() && writes.iter().all(|write| write.contains("Tag.2.Key=b")), "{writes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_security_group_stays_while_one_that_replaces_it_is_refused() {
    let world = with_groups()
        .keeping(in_groups(&[OLD]), &format!("instance: {{securityGroups: [{}, {}]}}", NEW[0], NEW[1]));
    refuse_text(&world, NEW[0]);
    let report = world.look_at(ID).await;
    assert_eq!(Vec::from_iter(reasons(&report).iter().map(|it| it.1)), [Reason::Lockout, Reason::Refused]);
    world.settle().await;
    assert_eq!(world.sandbox.instance(ID).interfaces[0].groups, [OLD.into(), NEW[1].into()].into());
}

#[tokio::test(start_paused = true)]
async fn a_write_of_a_whole_set_that_gets_no_answer_ends_the_splitting() {
    let world = with_groups().keeping(
        in_groups(&[KEPT]),
        &format!("instance: {{securityGroups: [{KEPT}, {}, {}]}}", NEW[0], NEW[1]),
    );
    refuse_text(&world, NEW[1]);
    refuse(&world, Effect::DropReply, |_| true);
    let report = world.look_at(ID).await;
    assert_eq!(Vec::from_iter(reasons(&report).iter().map(|it| it.1)), [Reason::Unavailable; 2]);
    assert_eq!(world.take_writes().iter().filter(|write| write.contains(NEW[1])).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_is_added_though_a_policy_is_refused_and_no_group_goes() {
    let world = World::new().with_cluster([Entry::new(DEV).with_groups(&["old"])]).declaring(&format!(
        "kubernetesGroups: [new], accessPolicies: [{{policyArn: {VIEW}, accessScope: cluster}}]"
    ));
    refuse_text(&world, VIEW);
    let report = look_at_entry(&world).await;
    assert_eq!(reasons(&report)[0], ("kubernetesGroups.old", Reason::Lockout));
    assert_eq!(world.sandbox.entry("prod", DEV).unwrap().groups, ["new".into(), "old".into()].into());
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_never_created_without_its_type() {
    let world = World::new().with_cluster([]).declaring("type: EC2_LINUX, tags: {Team: a}");
    refuse_text(&world, "EC2_LINUX");
    let report = look_at_entry(&world).await;
    assert_eq!(Vec::from_iter(reasons(&report).iter().map(|it| it.1)), [Reason::Refused; 3]);
    world.settle().await;
    assert_eq!(world.sandbox.entry("prod", DEV), None);
}

/// One way in which a resource can differ from its document.
struct Difference<T> {
    path: &'static str,
    /// Puts the wrong value on the resource.
    spoil: fn(&mut T),
    is_corrected: fn(&T) -> bool,
    /// Whether a call, as it is displayed, asks for the declared value.
    is_asked_by: fn(&str) -> bool,
    adds_access: bool,
    removes_access: bool,
}

impl<T> Difference<T> {
    fn new(
        path: &'static str,
        spoil: fn(&mut T),
        is_corrected: fn(&T) -> bool,
        is_asked_by: fn(&str) -> bool,
    ) -> Self {
        Self { path, spoil, is_corrected, is_asked_by, adds_access: false, removes_access: false }
    }

    fn adding(self) -> Self {
        Self { adds_access: true, ..self }
    }

    fn removing(self) -> Self {
        Self { removes_access: true, ..self }
    }
}

macro_rules! tag_set {
    ($kind:ty, $key:literal) => {
        Difference::<$kind>::new(
            concat!("tags.", $key),
            |it| drop(it.tags.remove($key)),
            |it| it.tags.contains_key($key),
            |call| call.contains($key),
        )
    };
}

macro_rules! tag_removed {
    ($kind:ty, $key:literal) => {
        Difference::<$kind>::new(
            concat!("tags.", $key),
            |it| drop(it.tags.insert($key.into(), "x".into())),
            |it| !it.tags.contains_key($key),
            |call| call.contains($key),
        )
    };
}

macro_rules! option {
    ($name:literal, $member:ident, $wrong:expr, $asked:literal) => {
        Difference::<Instance>::new(
            concat!("metadataOptions.", $name),
            |it| it.metadata.$member = $wrong.to_owned(),
            |it| it.metadata.$member != $wrong,
            |call| call.contains($asked),
        )
    };
}

macro_rules! volume {
    ($device:literal) => {
        Difference::<Instance>::new(
            concat!("deleteOnTermination[\"", $device, "\"]"),
            |it| _ = it.delete_on_termination.insert($device.into(), true),
            |it| !it.delete_on_termination[$device],
            |call| call.contains($device),
        )
    };
}

macro_rules! security_group {
    ($id:literal) => {
        Difference::<Instance>::new(
            concat!("securityGroups[\"", $id, "\"]"),
            |it| _ = it.interfaces[0].groups.remove($id),
            |it| it.interfaces[0].groups.contains($id),
            |call| call.contains($id),
        )
        .adding()
    };
}

macro_rules! kubernetes_group {
    ($name:literal) => {
        Difference::<Entry>::new(
            concat!("kubernetesGroups.", $name),
            |it| _ = it.groups.remove($name),
            |it| it.groups.contains($name),
            |call| call.contains($name),
        )
        .adding()
    };
}

fn declared_instance() -> (Instance, Value) {
    let mut instance = in_groups(&[KEPT, NEW[0], NEW[1]]).tagged("Owner", "a").tagged("Team", "b");
    instance.delete_on_termination = [("/dev/sdf".into(), false), ("/dev/sdg".into(), false)].into();
    instance.disable_api_termination = true;
    let options = &mut instance.metadata;
    (options.http_tokens, options.hop_limit) = ("required".into(), 3);
    (options.http_protocol_ipv6, options.instance_metadata_tags) = ("enabled".into(), "enabled".into());
    let document = json!({"instance": {
        "tags": {"Owner": "a", "Team": "b", "Stale": null, "Temporary": null},
        "securityGroups": [KEPT, NEW[0], NEW[1]],
        "deleteOnTermination": {"/dev/sdf": false, "/dev/sdg": false},
        "disableApiTermination": true,
        "metadataOptions": {
            "httpTokens": "required", "httpPutResponseHopLimit": 3, "httpProtocolIpv6": "enabled",
            "instanceMetadataTags": "enabled",
        },
    }});
    (instance, document)
}

fn instance_differences() -> Vec<Difference<Instance>> {
    vec![
        tag_set!(Instance, "Owner"),
        tag_set!(Instance, "Team"),
        tag_removed!(Instance, "Stale"),
        tag_removed!(Instance, "Temporary"),
        option!("httpTokens", http_tokens, "optional", "HttpTokens"),
        option!("httpPutResponseHopLimit", hop_limit, 1, "HttpPutResponseHopLimit"),
        option!("httpProtocolIpv6", http_protocol_ipv6, "disabled", "HttpProtocolIpv6"),
        option!("instanceMetadataTags", instance_metadata_tags, "disabled", "InstanceMetadataTags"),
        volume!("/dev/sdf"),
        volume!("/dev/sdg"),
        security_group!("sg-0000000000000000b"),
        security_group!("sg-0000000000000000c"),
        Difference::<Instance>::new(
            "securityGroups[\"sg-0000000000000000a\"]",
            |it| _ = it.interfaces[0].groups.insert(OLD.into()),
            |it| !it.interfaces[0].groups.contains(OLD),
            |call| call.contains("GroupId") && !call.contains(OLD),
        )
        .removing(),
        Difference::new(
            "disableApiTermination",
            |it| it.disable_api_termination = false,
            |it| it.disable_api_termination,
            |call| call.contains("DisableApiTermination"),
        ),
    ]
}

fn declared_entry() -> (Entry, String) {
    let entry =
        Entry::new(DEV).with_username("someone").with_groups(&["alpha", "beta"]).with_policy(VIEW, &[]);
    let fields = format!(
        "username: someone, kubernetesGroups: [alpha, beta], tags: {{Owner: a, Team: b, Stale: null, Temporary: null}},
         accessPolicies: [{{policyArn: {VIEW}, accessScope: cluster}}]"
    );
    (entry.tagged("Owner", "a").tagged("Team", "b"), fields)
}

/// The first [`OF_A_NEW_ENTRY`] are what a missing entry lacks.
fn entry_differences() -> Vec<Difference<Entry>> {
    vec![
        tag_set!(Entry, "Owner"),
        tag_set!(Entry, "Team"),
        kubernetes_group!("alpha"),
        kubernetes_group!("beta"),
        Difference::<Entry>::new(
            "accessPolicies.AmazonEKSViewPolicy",
            |it| drop(it.policies.remove(&policy_arn(VIEW))),
            |it| it.policies.contains_key(&policy_arn(VIEW)),
            |call| call.contains(VIEW),
        )
        .adding(),
        Difference::<Entry>::new(
            "username",
            |it| it.username = "another".into(),
            |it| it.username == "someone",
            |call| call.contains("someone"),
        )
        .adding()
        .removing(),
        tag_removed!(Entry, "Stale"),
        tag_removed!(Entry, "Temporary"),
        Difference::<Entry>::new(
            "kubernetesGroups.gamma",
            |it| _ = it.groups.insert("gamma".into()),
            |it| !it.groups.contains("gamma"),
            |call| call.starts_with("UpdateAccessEntry") && !call.contains("gamma"),
        )
        .removing(),
        Difference::<Entry>::new(
            "accessPolicies.AmazonEKSEditPolicy",
            |it| *it = it.clone().with_policy(EDIT, &[]),
            |it| !it.policies.contains_key(&policy_arn(EDIT)),
            |call| call.contains(EDIT),
        )
        .removing(),
    ]
}

const OF_A_NEW_ENTRY: usize = 6;

/// Some of `count` differences, and the one of those that is refused.
fn some_and_one(count: usize) -> impl Strategy<Value = (Vec<usize>, usize)> {
    proptest::sample::subsequence(Vec::from_iter(0..count), 1..=count)
        .prop_flat_map(|some| (Just(some.clone()), proptest::sample::select(some)))
}

/// Asserts that all but the refused value is corrected, and is reported so. The one exception is
/// access that must stay because the refused value was to replace it.
fn assert_others_corrected<T>(
    drifted: &[&Difference<T>],
    refused: &Difference<T>,
    had_access: bool,
    (resource, report): (&T, &Report),
) {
    let waits = |it: &Difference<T>| had_access && it.removes_access && refused.adds_access;
    let changes = &report.resources[0].changes;
    let mut paths = BTreeSet::from_iter(changes.iter().map(|change| change.path.as_str()));
    paths.remove("state");
    assert_eq!(paths, drifted.iter().map(|it| it.path).collect(), "{report:#?}");
    for difference in drifted {
        let change = changes.iter().find(|change| change.path == difference.path).unwrap();
        let expected = match difference {
            it if it.path == refused.path => (Outcome::Failed, Some(Reason::Refused)),
            it if waits(it) => (Outcome::Held, Some(Reason::Lockout)),
            _ => (Outcome::Corrected, None),
        };
        assert_eq!((change.outcome, change.reason), expected, "{}: {report:#?}", difference.path);
        assert_eq!((difference.is_corrected)(resource), expected.1.is_none(), "{}", difference.path);
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn whichever_value_of_an_instance_is_refused_the_others_are_corrected(
        (some, one) in some_and_one(instance_differences().len()),
    ) {
        in_simulated_time(async {
            let (differences, (mut instance, document)) = (instance_differences(), declared_instance());
            let drifted = Vec::from_iter(some.iter().map(|&at| &differences[at]));
            drifted.iter().for_each(|it| (it.spoil)(&mut instance));
            let world = with_groups().keeping(instance, &document.to_string());
            refuse(&world, Effect::fail("InvalidParameterValue", "no"), differences[one].is_asked_by);
            let report = world.look_at(ID).await;
            // The retries of the refused value must undo nothing.
            world.pump.run_for(minutes(1)).await;
            assert_others_corrected(&drifted, &differences[one], true, (&world.sandbox.instance(ID), &report));
        });
    }

    #[test]
    fn whichever_value_of_an_entry_is_refused_the_others_are_corrected(
        (some, one) in some_and_one(entry_differences().len()),
    ) {
        in_simulated_time(async {
            let (differences, (mut entry, fields)) = (entry_differences(), declared_entry());
            let drifted = Vec::from_iter(some.iter().map(|&at| &differences[at]));
            drifted.iter().for_each(|it| (it.spoil)(&mut entry));
            let world = World::new().with_cluster([entry]).declaring(&fields);
            refuse(&world, Effect::fail("InvalidParameterException", "no"), differences[one].is_asked_by);
            let report = look_at_entry(&world).await;
            world.pump.run_for(minutes(1)).await;
            let entry = world.sandbox.entry("prod", DEV).unwrap();
            assert_others_corrected(&drifted, &differences[one], true, (&entry, &report));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn whichever_value_of_a_new_entry_is_refused_it_is_created_with_the_others() {
    let differences = entry_differences();
    let lacking = Vec::from_iter(&differences[..OF_A_NEW_ENTRY]);
    for refused in &lacking {
        let world = World::new().with_cluster([]).declaring(&declared_entry().1);
        refuse(&world, Effect::fail("InvalidParameterException", "no"), refused.is_asked_by);
        let report = look_at_entry(&world).await;
        assert_others_corrected(
            &lacking,
            refused,
            false,
            (&world.sandbox.entry("prod", DEV).unwrap(), &report),
        );
    }
}

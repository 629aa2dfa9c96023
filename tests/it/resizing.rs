//! An instance is judged as it will be after all its writes, before anything is stopped or written.

use proptest::prelude::*;
use proptest::sample::select;
use undrift::model::{Reason, Status};
use undrift::sandbox::{
    CapacityReservation, Check, Effect, Fault, Health, Instance, Schedule, StartFailure, State,
};

use crate::seeded::{in_simulated_time, share_of_cases};
use crate::shorthand::*;
use crate::world::World;

fn of_type(name: &str) -> Instance {
    Instance::new(ID).of_type(name)
}

fn optimized(name: &str) -> Instance {
    Instance { ebs_optimized: true, ..of_type(name) }
}

fn restarting(fields: &str) -> String {
    format!("{{restart: always, instance: {{{fields}}}}}")
}

/// Asserts that the plan, then the function, hold `path` as unsupported and name `cause`, and that nothing is written.
async fn assert_unsupported(world: World, path: &str, cause: &str) {
    for report in [world.plan(ID).await, world.look_at(ID).await] {
        assert_eq!(reasons(&report), [(path, Reason::Unsupported)], "{cause}");
        assert!(message(&report).contains(cause), "{cause}: {}", message(&report));
        assert!(!message(&report).contains("stop it"), "{cause}: {}", message(&report));
    }
    assert_eq!(world.settle().await, NONE, "{cause}");
}

#[tokio::test(start_paused = true)]
async fn a_type_that_the_instance_could_not_start_as_is_never_written_or_advised() {
    let m5 = || of_type("m5.large");
    let mut many_addresses = m5();
    many_addresses.interfaces[0].secondary_addresses = 5;
    let reservation =
        CapacityReservation { id: "cr-0123456789abcdef0".into(), instance_type: "m5.large".into() };
    let outpost = "arn:aws:outposts:us-east-1:123456789012:outpost/op-0123456789abcdef0";
    let cases = [
        (m5(), "m5.larg", "no such instance type"),
        (m5(), "m7g.large", "x86_64"),
        (Instance { ena_support: false, ..of_type("t2.large") }, "m5.large", "ENA"),
        (of_type("t2.large"), "m5.large", "NVMe"),
        (Instance::new(ID).paravirtual(), "t2.large", "virtualization type"),
        (
            Instance { boot_mode: Some("uefi".into()), current_boot_mode: "uefi".into(), ..m5() },
            "t2.large",
            "boot mode",
        ),
        (of_type("c6in.32xlarge"), "c6in.large", "network cards"),
        (m5().with_interfaces(3), "t3.micro", "3 network interfaces"),
        (many_addresses, "t3.micro", "6 IPv4 addresses"),
        (of_type("m7i.large").with_volumes(30), "m5.large", "30 EBS volumes"),
        (of_type("c5n.18xlarge").with_efa(), "m5.large", "Elastic Fabric Adapter"),
        (Instance { enclaves: true, ..of_type("m5.xlarge") }, "m5.large", "Nitro Enclaves"),
        (Instance { tpm: true, ..m5() }, "m5.metal", "NitroTPM"),
        (Instance { amd_sev_snp: true, ..of_type("m6a.large") }, "m6i.large", "SEV-SNP"),
        (m5().in_placement_group("cluster"), "t2.large", "placement group"),
        (m5().on_host("m5"), "c5.large", "Dedicated Host"),
        (Instance { tenancy: "dedicated".into(), ..m5() }, "t2.large", "Dedicated Instance"),
        (Instance { capacity_reservation: Some(reservation), ..m5() }, "m5.xlarge", "Capacity Reservation"),
        (Instance { outpost: Some(outpost.into()), ..m5() }, "m5.xlarge", "Outpost"),
        (Instance { lifecycle: Some("capacity-block".into()), ..m5() }, "m5.xlarge", "reserved"),
        (Instance { spot: true, ..m5() }, "m5.xlarge", "Spot"),
        (optimized("m5.large"), "t2.large", "ebsOptimized: false"),
        (m5(), "c6i.large", "us-east-1a does not offer c6i.large"),
    ];
    for (instance, wanted, cause) in cases {
        for (instance, setting) in [
            (instance.clone(), "restart: always"),
            (instance.clone(), "restart: never"),
            (instance.clone(), "mode: report"),
            (instance.stopped(), "restart: never"),
        ] {
            let world = World::new()
                .keeping(instance, &format!("{{{setting}, instance: {{instanceType: {wanted}}}}}"));
            world
                .sandbox
                .set_conditions(|it| it.withdrawn_types = [("us-east-1a".into(), "c6i.large".into())].into());
            assert_unsupported(world, "instanceType", cause).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stack_in_report_mode_does_not_promise_a_resize_that_it_would_refuse() {
    let world =
        World::with(&[("Mode", "report")]).keeping(of_type("m5.large"), &restarting("instanceType: m5.larg"));
    assert_unsupported(world, "instanceType", "no such instance type").await;
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_a_service_would_replace_is_not_stopped_and_no_stop_is_advised() {
    let owners = [
        ("aws:autoscaling:groupName", "web", "Auto Scaling"),
        ("karpenter.sh/nodepool", "default", "Karpenter"),
        ("karpenter.sh/provisioner-name", "default", "Karpenter"),
        ("eks:nodegroup-name", "workers", "EKS node group"),
        ("eks:kubernetes-node-pool-name", "system", "Auto Mode"),
        ("aws:ec2:fleet-id", "fleet-1", "EC2 Fleet"),
        ("aws:ec2spot:fleet-request-id", "sfr-1", "Spot Fleet"),
        ("aws:elasticmapreduce:job-flow-id", "j-1", "EMR"),
        ("AWSBatchServiceTag", "batch", "Batch"),
        ("elasticbeanstalk:environment-id", "e-1", "Beanstalk"),
        ("AmazonECSManaged", "", "ECS"),
        ("parallelcluster:node-type", "Compute", "ParallelCluster"),
        ("aws:pcs:cluster-id", "pcs_1", "PCS"),
        ("sigs.k8s.io/cluster-api-provider-aws/role", "node", "Cluster API"),
        ("Vendor", "Databricks", "Databricks"),
        ("spotinst:aws:ec2:group:id", "sig-1", "Spot.io"),
        ("AWSElasticDisasterRecoveryManaged", "drs.amazonaws.com", "Disaster Recovery"),
        ("AWSApplicationMigrationServiceManaged", "mgn.amazonaws.com", "Migration"),
        ("CreatedBy", "EC2 Image Builder", "Image Builder"),
    ];
    for (key, value, service) in owners {
        for leave in ["always", "never"] {
            let document = format!("{{restart: {leave}, instance: {{userData: boot}}}}");
            assert_unsupported(
                World::new().keeping(Instance::new(ID).tagged(key, value), &document),
                "userData",
                service,
            )
            .await;
        }
    }

    let alike = Instance::new(ID).tagged("karpenter.sh/discovery", "prod").tagged("Vendor", "Acme");
    let world = World::new().keeping(alike, &restarting("userData: boot"));
    assert_eq!(actions(&world.sweep().await)[0], "StopInstances");
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_zone_no_longer_offers_its_type_is_not_stopped() {
    for (fields, cause) in
        [("userData: boot", "would not start again"), ("instanceType: t3.small", "put back")]
    {
        let world = World::new().keeping(Instance::new(ID), &restarting(fields));
        world
            .sandbox
            .set_conditions(|it| it.withdrawn_types = [("us-east-1a".into(), "t3.micro".into())].into());
        assert!(message(&world.look_at(ID).await).contains(cause), "{cause}");
        assert_eq!(world.settle().await, NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_has_a_cost_is_not_made_and_the_advice_names_the_cost() {
    for (instance, cost) in [
        (of_type("mac2.metal"), "scrubs"),
        (of_type("mac1.metal"), "scrubs"),
        (of_type("m5d.large"), "erase"),
        (Instance::new(ID).with_public_ip(false), "Elastic IP"),
        (Instance { disable_api_stop: true, ..Instance::new(ID) }, "stop protection"),
    ] {
        for (setting, reason) in [
            ("restart: always", Reason::Unsupported),
            ("restart: never", Reason::NeedsStop),
            ("mode: report", Reason::ReportMode),
        ] {
            let world = World::new()
                .keeping(instance.clone(), &format!("{{{setting}, instance: {{userData: boot}}}}"));
            let report = world.look_at(ID).await;
            assert_eq!(reasons(&report), [("userData", reason)], "{cost}");
            assert!(message(&report).contains(cost), "{cost}: {}", message(&report));
            assert!(!message(&report).contains("allow a `restart`"), "{cost}");
            assert_eq!(world.settle().await, NONE);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn declared_stop_protection_is_set_and_holds_the_resize_with_no_call() {
    let world =
        World::new().keeping(Instance::new(ID), &restarting("disableApiStop: true, instanceType: t3.small"));
    assert_eq!(reasons(&world.plan(ID).await), [("instanceType", Reason::Unsupported)]);
    assert_eq!(reasons(&world.look_at(ID).await), [("instanceType", Reason::Unsupported)]);
    assert_eq!(brief(world.settle().await), ["ModifyInstanceAttribute DisableApiStop.Value=true"]);
}

#[tokio::test(start_paused = true)]
async fn stop_protection_that_is_declared_off_goes_before_the_restart() {
    let protected = Instance { disable_api_stop: true, ..Instance::new(ID) };
    let world = World::new().keeping(protected, &restarting("disableApiStop: false, instanceType: t3.small"));
    assert_eq!(reasons(&world.look_at(ID).await), [("instanceType", Reason::Settling)]);
    assert_eq!(actions(&world.settle().await)[..2], ["ModifyInstanceAttribute", "StopInstances"]);
    assert_eq!(world.sandbox.instance(ID).instance_type, "t3.small");
}

const TO_T2: &str = "instanceType: t2.large, ebsOptimized: false";
const FLAG_OFF: &str = "ModifyInstanceAttribute EbsOptimized.Value=false";
const T2: &str = "ModifyInstanceAttribute InstanceType.Value=t2.large";

#[tokio::test(start_paused = true)]
async fn a_type_and_the_optimisation_that_it_needs_are_both_written() {
    let world = World::new().keeping(optimized("m5.large"), &restarting(TO_T2));
    assert_eq!(brief(world.sweep().await), ["StopInstances", FLAG_OFF, T2, "StartInstances"]);
    assert_eq!(world.plan(ID).await.resources[0].status, Status::InSync);

    let world = World::new().keeping(optimized("m5.large").stopped(), &restarting(TO_T2));
    assert_eq!(brief(world.sweep().await), [FLAG_OFF, T2]);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_instance_can_still_start_when_ec2_refuses_half_of_a_resize() {
    for (instance, fields, refused) in [
        (optimized("m5.large"), TO_T2, "EbsOptimized"),
        (optimized("m5.large"), TO_T2, "InstanceType"),
        (of_type("t2.large"), "instanceType: m4.large, ebsOptimized: true", "InstanceType"),
    ] {
        let world = World::new().keeping(instance.stopped(), &restarting(fields));
        let refusal = Fault::new(Effect::fail("InvalidParameterValue", "no"));
        world.sandbox.inject(refusal.when(move |call| call.params.get(refused).is_some() && call.write));
        assert_eq!(world.look_at(ID).await.resources[0].status, Status::Failed);
        world.pump.run_for(minutes(10)).await;
        assert_eq!(world.sandbox.start_refusal(ID), None, "{refused}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resize_waits_when_a_guard_holds_the_optimisation_that_it_needs() {
    for instance in [optimized("m5.large"), optimized("m5.large").stopped()] {
        let world = World::new().keeping(instance, &restarting("instanceType: t2.large"));
        world.declare(
            "shared/all",
            "{mode: report, match: {instances: ['*']}, instance: {ebsOptimized: false}}",
        );
        let report = world.look_at(ID).await;
        assert_eq!(
            reasons(&report),
            [("instanceType", Reason::ReportMode), ("ebsOptimized", Reason::ReportMode)]
        );
        assert_eq!(world.settle().await, NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_that_is_always_optimised_is_in_sync_whatever_its_flag_reads() {
    for setting in ["restart: always", "restart: never", "mode: report"] {
        let world = World::new()
            .keeping(of_type("m5.large"), &format!("{{{setting}, instance: {{ebsOptimized: true}}}}"));
        assert_eq!(world.look_at(ID).await.resources[0].status, Status::InSync, "{setting}");
        world.assert_at_rest().await;
    }
    let world = World::new().keeping(of_type("t2.large"), "instance: {ebsOptimized: true}");
    assert_unsupported(world, "ebsOptimized", "cannot be EBS-optimised").await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_stopped_or_resized_while_a_check_cannot_be_read() {
    for action in ["DescribeInstanceTypes", "DescribeInstanceTypeOfferings", "DescribeInstanceStatus"] {
        let world = World::new().keeping(Instance::new(ID), &restarting("instanceType: t3.small"));
        world.sandbox.inject(Fault::new(Effect::fail("UnauthorizedOperation", "no")).on(action));
        assert_eq!(reasons(&world.look_at(ID).await), [("instanceType", Reason::Denied)], "{action}");
        assert_eq!(world.settle().await, NONE);
    }

    let world = World::new().keeping(Instance::new(ID), "instance: {instanceType: t3.small}");
    world.sandbox.inject(Fault::new(Effect::fail("UnauthorizedOperation", "no")).on("DescribeInstanceTypes"));
    assert!(world.plan(ID).await.resources[0].warnings[0].contains("could not check"));
}

/// Types that differ in each way that bears on a resize. The common ones come twice.
const TYPES: [&str; 18] = [
    "t2.large",
    "t2.large",
    "m5.large",
    "m5.large",
    "m4.large",
    "m4.large",
    "t3.micro",
    "m5.xlarge",
    "m7i.large",
    "r4.large",
    "m3.medium",
    "m3.xlarge",
    "m5d.large",
    "m5.metal",
    "m6g.large",
    "c5n.18xlarge",
    "c6in.32xlarge",
    "mac2.metal",
];

const QUIRKS: [fn(Instance) -> Instance; 16] = [
    |it| Instance { ena_support: false, ..it },
    |it| Instance { nvme_drivers: false, ..it },
    |it| Instance { boot_mode: Some("uefi".into()), current_boot_mode: "uefi".into(), ..it },
    |it| Instance { enclaves: true, ..it },
    |it| Instance { tpm: true, ..it },
    |it| Instance { spot: true, ..it },
    |it| Instance { hibernation: true, ..it },
    |it| Instance { disable_api_stop: true, ..it },
    |it| Instance { health_after_start: Health::Impaired(Check::Instance), ..it },
    |it| it.paravirtual().of_type("m3.xlarge"),
    |it| it.with_interfaces(3),
    |it| it.with_volumes(30),
    |it| it.with_efa(),
    |it| it.on_host("m5"),
    |it| it.in_placement_group("cluster"),
    |it| it.tagged("karpenter.sh/nodepool", "default"),
];

#[derive(Debug, Clone, Copy)]
enum Mishap {
    None,
    /// EC2 refuses every write of this attribute.
    Refused(&'static str),
    NotOffered,
    StartsFail(&'static str),
    ChecksFail,
}

#[derive(Debug, Clone)]
struct Scenario {
    instance: Instance,
    wanted: Option<&'static str>,
    other_fields: Vec<&'static str>,
    mishap: Mishap,
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    let quirks = prop_oneof![Just(Vec::new()), prop::collection::vec(0..QUIRKS.len(), 1..3)];
    let instance = (select(&TYPES[..]), any::<bool>(), quirks, any::<bool>()).prop_map(
        |(name, ebs_optimized, quirks, is_stopped)| {
            let plain = Instance { ebs_optimized, ..of_type(name) };
            let instance = quirks.into_iter().fold(plain, |instance, at| QUIRKS[at](instance));
            if is_stopped { instance.stopped() } else { instance }
        },
    );
    let wanted = prop::option::weighted(0.9, select([&TYPES[..], &TYPES[..6], &["m5.larg"]].concat()));
    let other_fields = [
        prop::option::weighted(0.6, select(vec!["ebsOptimized: true", "ebsOptimized: false"])),
        prop::option::weighted(0.3, select(vec!["userData: boot"])),
        prop::option::weighted(0.1, select(vec!["kernel: aki-0000000b"])),
        prop::option::weighted(0.1, select(vec!["ramdisk: ari-0000000b"])),
        prop::option::weighted(0.1, select(vec!["disableApiStop: true", "disableApiStop: false"])),
    ];
    let mishap = select(vec![
        Mishap::None,
        Mishap::None,
        Mishap::Refused("InstanceType"),
        Mishap::Refused("EbsOptimized"),
        Mishap::NotOffered,
        Mishap::StartsFail("InternalError"),
        Mishap::StartsFail("InsufficientHostCapacity"),
        Mishap::ChecksFail,
    ]);
    (instance, wanted, other_fields, mishap).prop_map(|(instance, wanted, other_fields, mishap)| Scenario {
        instance,
        wanted,
        other_fields: other_fields.into_iter().flatten().collect(),
        mishap,
    })
}

impl Scenario {
    /// Returns whether undrift wrote to the instance.
    async fn run(mut self) -> Result<bool, TestCaseError> {
        let new_type = self.wanted.filter(|wanted| *wanted != self.instance.instance_type).unwrap_or("none");
        if matches!(self.mishap, Mishap::ChecksFail) {
            self.instance = self.instance.impaired_as(new_type);
        }
        let resize = self.wanted.map(|wanted| format!("instanceType: {wanted}"));
        let fields = Vec::from_iter(resize.as_deref().into_iter().chain(self.other_fields)).join(", ");
        let before = self.instance.state;
        let world = World::new().keeping(self.instance, &restarting(&fields));
        let sandbox = &world.sandbox;
        prop_assume!(sandbox.start_refusal(ID).is_none(), "no such instance can exist");
        match self.mishap {
            Mishap::None | Mishap::ChecksFail => {}
            Mishap::Refused(attribute) => {
                let refusal =
                    Fault::new(Effect::fail("InvalidParameterValue", "no")).on("ModifyInstanceAttribute");
                sandbox.inject(refusal.when(move |call| call.params.get(attribute).is_some()));
            }
            Mishap::NotOffered => sandbox
                .set_conditions(|it| it.withdrawn_types = [("us-east-1a".into(), new_type.into())].into()),
            Mishap::StartsFail(code) => sandbox.set_conditions(|it| {
                it.failing_starts = [(new_type.into(), StartFailure::Refuse(code.into()))].into()
            }),
        }

        world.pump.set_schedule(Schedule::Tick, true);
        world.look_at(ID).await;
        world.pump.run_for(minutes(if new_type.contains("metal") { 45 } else { 25 })).await;
        prop_assert_eq!(sandbox.instance(ID).state, before);
        if before == State::Stopped {
            prop_assert_eq!(sandbox.start_refusal(ID), None);
        } else if matches!(self.mishap, Mishap::ChecksFail) {
            prop_assert_ne!(sandbox.instance(ID).instance_type, new_type);
        }
        Ok(!world.take_writes().is_empty())
    }
}

#[test]
fn any_instance_with_any_declaration_ends_running_or_able_to_start() {
    let written = share_of_cases(160, scenarios(), |scenario| in_simulated_time(scenario.run()));
    // Holding everything would satisfy the property too.
    assert!(written > 0.2, "only {written} of the instances were written");
}

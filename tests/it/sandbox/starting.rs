//! What keeps an instance from being resized, from starting or from passing its status checks.

use super::*;

fn with(instance: Instance) -> (Sandbox, aws_sdk_ec2::Client) {
    let (sandbox, config) = account();
    sandbox.add_instance(instance);
    (sandbox, aws_sdk_ec2::Client::new(&config))
}

fn of_type(name: &str) -> Instance {
    Instance::new(ID).of_type(name).stopped()
}

fn edited(name: &str, edit: impl FnOnce(&mut Instance)) -> Instance {
    let mut instance = of_type(name);
    edit(&mut instance);
    instance
}

async fn resize(client: &aws_sdk_ec2::Client, to: &str) -> Result<(), aws_sdk_ec2::Error> {
    client.modify_instance_attribute().instance_id(ID).instance_type(text(to)).send().await?;
    Ok(())
}

async fn start(client: &aws_sdk_ec2::Client) -> Result<(), aws_sdk_ec2::Error> {
    client.start_instances().instance_ids(ID).send().await?;
    Ok(())
}

async fn stop(client: &aws_sdk_ec2::Client) -> Result<(), aws_sdk_ec2::Error> {
    client.stop_instances().instance_ids(ID).send().await?;
    Ok(())
}

/// The system, instance and attached-EBS checks, with a dash for one that is absent.
async fn checks(client: &aws_sdk_ec2::Client) -> String {
    let reply = client.describe_instance_status().instance_ids(ID).include_all_instances(true).send().await;
    let status = reply.unwrap().instance_statuses()[0].clone();
    let summaries = [
        status.system_status().and_then(|check| check.status()),
        status.instance_status().and_then(|check| check.status()),
        status.attached_ebs_status().and_then(|check| check.status()),
    ];
    summaries.map(|summary| summary.map_or("-", |summary| summary.as_str())).join(" ")
}

#[tokio::test(start_paused = true)]
async fn most_mismatches_take_the_new_type_and_show_only_at_the_start() {
    let reserved = CapacityReservation { id: "cr-1".into(), instance_type: "m5.large".into() };
    #[rustfmt::skip]
    let cases = [
        (edited("m5.large", |it| it.ebs_optimized = true), "t2.large", "EBS-optimized"),
        (edited("t2.large", |it| it.ena_support = false), "m5.large", "(ENA) is required"),
        (of_type("m5.large").in_zone("us-east-1b"), "m6i.large", "Availability Zone (us-east-1b)"),
        (edited("m5.large", |it| it.boot_mode = Some("uefi".into())), "m4.large", "boot mode 'uefi'"),
        (of_type("c6in.32xlarge").with_interface_on_card(1), "c5n.18xlarge", "network card"),
        (of_type("m5.xlarge").with_interfaces(4), "m5.large", "Interface count 4"),
        (edited("m5.xlarge", |it| it.interfaces[0].secondary_addresses = 10), "m5.large", "more addresses"),
        (edited("m4.large", |it| it.interfaces[0].ipv6_addresses = 1), "m3.large", "IPv6"),
        (of_type("c5n.18xlarge").with_efa(), "c5.large", "EFA"),
        (of_type("m7i.large").with_volumes(27).with_interfaces(2), "m5.large", "26 volumes"),
        (edited("m5.xlarge", |it| it.enclaves = true), "m5.large", "enclaves"),
        (edited("m5.large", |it| it.tpm = true), "m5.metal", "tpm"),
        (edited("m6a.large", |it| it.amd_sev_snp = true), "m6i.large", "sev-snp"),
        (of_type("m5.large").in_placement_group("cluster"), "t3.large", "placement group"),
        (of_type("m5.large").on_host("m5"), "c5.large", "Dedicated Host does not run"),
        (edited("m5.large", |it| it.tenancy = "dedicated".into()), "t2.large", "tenancy"),
        (edited("m5.large", |it| (it.tenancy, it.cpu_credits) = ("host".into(), "unlimited".into())), "t3.large", "unlimited"),
        (edited("m5.large", |it| it.capacity_reservation = Some(reserved)), "m5.xlarge", "Capacity Reservation"),
        (edited("m5.large", |it| it.outpost = Some("op-1".into())), "m5.xlarge", "Outpost"),
    ];
    for (instance, to, cause) in cases {
        let from = instance.instance_type.clone();
        let (sandbox, client) = with(instance);
        sandbox.set_conditions(|c| {
            c.withdrawn_types.insert(("us-east-1b".into(), "m6i.large".into()));
            c.outpost_types.insert("m5.large".into());
        });
        resize(&client, to).await.unwrap();
        let refusal = start(&client).await.expect_err(cause);
        assert!(refusal.message().unwrap().contains(cause), "{cause}: {refusal:?}");
        assert!(sandbox.start_refusal(ID).unwrap().contains(cause));

        resize(&client, &from).await.unwrap();
        assert_eq!(sandbox.start_refusal(ID), None);
        start(&client).await.expect(cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_that_the_image_or_the_purchase_rules_out_is_refused_at_once() {
    let cases = [
        (of_type("m5.large").paravirtual(), "m4.large", "InvalidParameterCombination"),
        (of_type("mac1.metal"), "m5.metal", "InvalidParameterCombination"),
        (edited("t2.micro", |it| it.architecture = "i386".into()), "t2.large", "InvalidParameterCombination"),
        (edited("m5.large", |it| it.hibernation = true), "m5.xlarge", "UnsupportedOperation"),
        (edited("m5.large", |it| it.spot = true), "m5.xlarge", "UnsupportedOperation"),
        (
            edited("m5.large", |it| it.lifecycle = Some("capacity-block".into())),
            "m5.xlarge",
            "UnsupportedOperation",
        ),
    ];
    for (instance, to, expected) in cases {
        let (sandbox, client) = with(instance.clone());
        assert_eq!(code(resize(&client, to).await), expected, "{to}");
        assert_eq!(sandbox.instance(ID), instance);
    }
}

#[tokio::test(start_paused = true)]
async fn every_type_in_the_catalog_can_start_a_plain_instance() {
    let (sandbox, _) = account();
    for name in instance_types() {
        sandbox.add_instance(of_type(&name));
        assert_eq!(sandbox.start_refusal(ID), None, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resize_keeps_cpu_options_and_a_preferred_boot_mode_only_where_the_type_has_them() {
    let (_, client) = with(edited("m5.2xlarge", |it| {
        it.cpu_options = Some(CpuOptions { core_count: 2, threads_per_core: 1 });
        (it.boot_mode, it.current_boot_mode) = (Some("uefi-preferred".into()), "uefi".into());
    }));
    for (to, expected) in [("m5.4xlarge", (2, 1)), ("m4.large", (1, 2))] {
        resize(&client, to).await.unwrap();
        let cpu = describe(&client).await.cpu_options.unwrap();
        assert_eq!((cpu.core_count.unwrap(), cpu.threads_per_core.unwrap()), expected);
    }
    start(&client).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(describe(&client).await.current_instance_boot_mode, Some("legacy-bios".into()));
}

#[tokio::test(start_paused = true)]
async fn status_checks_initialize_for_two_minutes_after_each_start() {
    let (_, client) = with(Instance::new(ID));
    assert_eq!(checks(&client).await, "ok ok ok");
    stop(&client).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(checks(&client).await, "not-applicable not-applicable -");
    let running_only = client.describe_instance_status().instance_ids(ID).send().await.unwrap();
    assert_eq!(running_only.instance_statuses(), []);

    // The second start comes before the first one's checks would have passed.
    start(&client).await.unwrap();
    sleep(MINUTE / 2).await;
    stop(&client).await.unwrap();
    sleep(MINUTE).await;
    start(&client).await.unwrap();
    sleep(2 * MINUTE).await;
    assert_eq!(checks(&client).await, "initializing initializing initializing");
    sleep(MINUTE).await;
    assert_eq!(checks(&client).await, "ok ok ok");
}

#[tokio::test(start_paused = true)]
async fn an_instance_can_run_and_still_fail_its_checks() {
    let after_start = |health| edited("m5.large", |it| it.health_after_start = health);
    let cases = [
        (edited("m5.large", |it| it.nvme_drivers = false), "ok impaired ok"),
        (edited("t2.large", |it| it.nvme_drivers = false), "ok ok -"),
        (edited("r4.large", |it| it.ena_drivers = false), "ok impaired -"),
        (of_type("m5.large").impaired_as("m5.large"), "ok impaired ok"),
        (of_type("m5.xlarge").impaired_as("m5.large"), "ok ok ok"),
        (after_start(Health::Impaired(Check::System)), "impaired ok ok"),
        (after_start(Health::Impaired(Check::AttachedEbs)), "ok ok impaired"),
        (after_start(Health::Initializing), "initializing initializing initializing"),
    ];
    for (instance, expected) in cases {
        let (sandbox, client) = with(instance);
        start(&client).await.unwrap();
        sleep(DAY).await;
        assert_eq!((sandbox.instance(ID).state, checks(&client).await.as_str()), (State::Running, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn starts_can_fail_for_one_type_or_for_all() {
    let (sandbox, client) = with(of_type("m5.large"));
    let refuse = |key: &str, code: &str| {
        sandbox
            .set_conditions(|c| drop(c.failing_starts.insert(key.into(), StartFailure::Refuse(code.into()))))
    };
    refuse("m5.large", "InsufficientHostCapacity");
    refuse("*", "InternalError");
    assert_eq!(code(start(&client).await), "InsufficientHostCapacity");
    resize(&client, "m5.xlarge").await.unwrap();
    sleep(DAY).await;
    assert_eq!(code(start(&client).await), "InternalError");
    sandbox.clear_faults();
    start(&client).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stuck_start_or_stop_lasts_until_its_condition_ends_or_the_stop_is_forced() {
    let (sandbox, client) = with(of_type("m5.large"));
    let state_after = async |time| {
        sleep(time).await;
        sandbox.instance(ID).state
    };
    sandbox.set_conditions(|c| c.failing_starts = [(ID.into(), StartFailure::StayPending)].into());
    start(&client).await.unwrap();
    assert_eq!(state_after(DAY).await, State::Pending);
    assert_eq!(code(stop(&client).await), "IncorrectInstanceState");
    sandbox.clear_faults();
    assert_eq!(state_after(MINUTE).await, State::Running);

    sandbox.set_conditions(|c| c.stuck_stops = [ID.into()].into());
    stop(&client).await.unwrap();
    assert_eq!(state_after(DAY).await, State::Stopping);
    client.stop_instances().instance_ids(ID).force(true).send().await.unwrap();
    assert_eq!(state_after(MINUTE).await, State::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_start_by_a_caller_whom_the_volumes_key_refuses_is_accepted_and_falls_back() {
    let key = key_arn("volumes");
    let (sandbox, operator) = with(of_type("m5.large").encrypted_with(&key));
    let function = aws_sdk_ec2::Client::new(&sandbox.sdk_config(FUNCTION));
    sandbox.set_conditions(|c| c.denied_keys = [(key.clone(), FUNCTION.into())].into());
    let volumes = function.describe_volumes().filters(filter("attachment.instance-id", ID)).send().await;
    assert_eq!(volumes.unwrap().volumes()[0].kms_key_id(), Some(key.as_str()));
    assert_eq!(
        code(function.start_instances().instance_ids(ID).dry_run(true).send().await),
        "DryRunOperation"
    );

    start(&function).await.unwrap();
    sleep(MINUTE).await;
    let instance = sandbox.instance(ID);
    assert_eq!(instance.state, State::Stopped);
    assert_eq!(instance.state_reason.unwrap(), "Client.InvalidKMSKey.InvalidState");
    start(&operator).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(sandbox.instance(ID).state, State::Running);
}

#[tokio::test(start_paused = true)]
async fn a_mac_cannot_start_for_hours_after_a_stop() {
    let (_, client) = with(Instance::new(ID).of_type("mac2.metal").on_host("mac2"));
    stop(&client).await.unwrap();
    sleep(240 * MINUTE).await;
    assert_eq!(code(start(&client).await), "InsufficientHostCapacity");
    sleep(60 * MINUTE).await;
    start(&client).await.unwrap();
}

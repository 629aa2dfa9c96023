//! Calls that AWS refuses whole because of one value, and the faults that imitate them.

use aws_sdk_eks::types::{AuthenticationMode, UpdateAccessConfigRequest};

use super::*;

#[tokio::test(start_paused = true)]
async fn one_refused_value_leaves_all_of_an_ec2_call_undone() {
    let (sandbox, config) = account();
    let client = aws_sdk_ec2::Client::new(&config);
    let full =
        (1..50).fold(sandbox.instance(ID).of_type("t2.micro"), |it, n| it.tagged(&format!("k{n}"), ""));
    sandbox.add_instance(full.clone());
    let tokens = client.modify_instance_metadata_options().instance_id(ID).http_tokens("required".into());
    assert_eq!(
        code(tokens.clone().http_protocol_ipv6("enabled".into()).send().await),
        "UnsupportedOperation"
    );
    let pair = |key| ec2::Tag::builder().key(key).value("ops").build();
    let owner = client.create_tags().resources(ID).tags(pair("Owner"));
    assert_eq!(code(owner.clone().tags(pair("Team")).send().await), "TagLimitExceeded");
    assert_eq!(sandbox.instance(ID), full);
    tokens.http_protocol_ipv6("disabled".into()).send().await.unwrap();
    owner.send().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn spot_takes_no_shutdown_behavior_and_a_pending_instance_no_profile() {
    let (sandbox, config) = account();
    let client = aws_sdk_ec2::Client::new(&config);
    sandbox.add_profile("web");
    sandbox.add_instance(Instance { spot: true, state: State::Pending, ..Instance::new(ID) });
    let behavior =
        client.modify_instance_attribute().instance_id(ID).instance_initiated_shutdown_behavior(text("stop"));
    assert_eq!(code(behavior.send().await), "UnsupportedOperation");
    let profile = ec2::IamInstanceProfileSpecification::builder().name("web").build();
    let associate = client.associate_iam_instance_profile().instance_id(ID).iam_instance_profile(profile);
    assert_eq!(code(associate.send().await), "IncorrectInstanceState");
}

#[tokio::test(start_paused = true)]
async fn a_cluster_has_no_entries_until_its_switch_to_api_mode_ends() {
    let (sandbox, config) = account();
    let client = aws_sdk_eks::Client::new(&config);
    sandbox.add_cluster(Cluster { authentication_mode: "CONFIG_MAP".into(), ..Cluster::new("prod") });
    let switch = |mode| {
        let access = UpdateAccessConfigRequest::builder().authentication_mode(mode).build();
        client.update_cluster_config().name("prod").access_config(access).send()
    };
    let state = async || {
        let cluster = client.describe_cluster().name("prod").send().await.unwrap().cluster.unwrap();
        format!("{} {}", cluster.status.unwrap(), cluster.access_config.unwrap().authentication_mode.unwrap())
    };
    let entries = || client.list_access_entries().cluster_name("prod").send();
    let update = switch(AuthenticationMode::ApiAndConfigMap).await.unwrap().update.unwrap().id.unwrap();
    let event = sandbox.take_events()[0]["detail"].clone();
    assert_eq!(event["eventName"], "UpdateClusterConfig");
    assert_eq!(event["requestParameters"]["name"], "prod");
    assert_eq!(event["requestParameters"]["accessConfig"]["authenticationMode"], "API_AND_CONFIG_MAP");

    sleep(CLUSTER_UPDATE_TIME - MINUTE).await;
    assert_eq!(state().await, "UPDATING CONFIG_MAP");
    assert_eq!(code(entries().await), "InvalidRequestException");
    sleep(MINUTE).await;
    assert_eq!(state().await, "ACTIVE API_AND_CONFIG_MAP");
    entries().await.unwrap();
    assert!(sandbox.take_events().is_empty());
    let done = client.describe_update().name("prod").update_id(update).send().await.unwrap();
    assert_eq!(done.update.unwrap().status.unwrap().as_str(), "Successful");
    assert_eq!(code(switch(AuthenticationMode::ConfigMap).await), "InvalidParameterException");
}

#[tokio::test(start_paused = true)]
async fn eks_refuses_reserved_groups_and_a_51st_tag_and_lists_the_backup_policies() {
    let (sandbox, config) = account();
    let (client, role) = (aws_sdk_eks::Client::new(&config), role_arn("dev"));
    sandbox.add_entry("prod", (0..50).fold(Entry::new(&role), |it, n| it.tagged(&format!("k{n}"), "")));
    let before = sandbox.entry("prod", &role).unwrap();
    for group in ["system:masters", "eks:a", "aws:a", "amazon:a", "iam:a"] {
        let update = client.update_access_entry().cluster_name("prod").principal_arn(&role);
        let refused = update.kubernetes_groups("dev").kubernetes_groups(group).send().await;
        assert_eq!(code(refused), "InvalidParameterException");
    }
    let retag = client.tag_resource().resource_arn(&before.arn).tags("k0", "new").tags("k50", "new");
    assert_eq!(code(retag.send().await), "BadRequestException");
    assert_eq!(sandbox.entry("prod", &role).unwrap(), before);

    let list = async |page| {
        let pages = client.list_access_policies().max_results(page).into_paginator();
        pages.items().send().try_collect().await.unwrap()
    };
    let policies = list(100).await;
    assert!(policies.iter().any(|policy| policy.name() == Some("AWSBackupFullAccessPolicyForBackup")));
    assert_eq!(list(1).await, policies);
}

#[tokio::test(start_paused = true)]
async fn one_secure_string_under_a_denied_key_fails_every_read_that_would_decrypt_it() {
    let (sandbox, config) = account();
    let (client, key) = (aws_sdk_ssm::Client::new(&config), key_arn("secrets"));
    sandbox.add_parameter(Parameter::new("/a/large", &"x".repeat(8192)).advanced());
    sandbox.add_parameter(Parameter::new("/a/secret", "hunter2").secure(&key));
    let by_path = |decrypt| client.get_parameters_by_path().path("/a").with_decryption(decrypt).send();
    assert_eq!(by_path(true).await.unwrap().parameters()[1].value(), Some("hunter2"));

    sandbox.set_conditions(|c| c.denied_keys = [(key.clone(), "*".into())].into());
    assert_eq!(code(by_path(true).await), "AccessDeniedException");
    assert_ne!(by_path(false).await.unwrap().parameters()[1].value(), Some("hunter2"));
    let by_name = client.get_parameters().names("/a/large").with_decryption(true);
    assert_eq!(code(by_name.clone().names("/a/secret").send().await), "AccessDeniedException");
    by_name.send().await.unwrap();
    let listed = client.describe_parameters().send().await.unwrap();
    let facts: Vec<_> =
        listed.parameters().iter().map(|it| (it.tier().unwrap().as_str(), it.key_id())).collect();
    assert_eq!(facts, [("Advanced", None), ("Standard", Some(key.as_str()))]);
}

#[tokio::test(start_paused = true)]
async fn items_and_messages_have_size_limits() {
    let (sandbox, config) = account();
    let table = aws_sdk_dynamodb::Client::new(&config);
    // The names pk, sk and body, and the two keys, take ten bytes.
    let put = |size: usize| {
        let text = |length| AttributeValue::S("x".repeat(length));
        let request = table.put_item().table_name(TABLE).item("pk", text(1)).item("sk", text(1));
        request.item("body", text(size - 10)).send()
    };
    put(400 << 10).await.unwrap();
    assert_eq!(code(put((400 << 10) + 1).await), "ValidationException");

    let queue = aws_sdk_sqs::Client::new(&config);
    let send =
        || queue.send_message().queue_url(Queue::Event.url()).message_body("x".repeat(308 << 10)).send();
    send().await.unwrap();
    sandbox.set_conditions(|c| c.largest_message = Some(256 << 10));
    assert_eq!(code(send().await), "InvalidParameterValue");
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_looks_like_success_to_the_sdk_and_changes_nothing() {
    for body in ["", "{}"] {
        let (sandbox, config) = account();
        let table = aws_sdk_dynamodb::Client::new(&config);
        sandbox.add_item(json!({"pk": {"S": "a"}, "sk": {"S": "a"}}));
        sandbox.inject(Fault::new(Effect::Reply(body.into())).on("dynamodb:*"));
        let a = || AttributeValue::S("a".into());
        let query = table.query().table_name(TABLE).key_condition_expression("pk = :a");
        assert_eq!(query.expression_attribute_values(":a", a()).send().await.unwrap().items, None);
        table.delete_item().table_name(TABLE).key("pk", a()).key("sk", a()).send().await.unwrap();
        assert!(sandbox.item("a", "a").is_some());
        assert_eq!(sandbox.take_writes()[0].outcome, Outcome::Ignored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_can_be_aimed_at_a_value_or_at_a_parameter() {
    let (sandbox, config) = account();
    let (client, eks) = (aws_sdk_ec2::Client::new(&config), aws_sdk_eks::Client::new(&config));
    sandbox.inject(Fault::new(Effect::fail("ByValue", "no")).carrying("Team"));
    sandbox.inject(Fault::new(Effect::fail("ByName", "no")).naming("HttpTokens"));
    assert_eq!(code(tag(&client, "Team", "web").await), "ByValue");
    assert_eq!(code(tag(&client, "Owner", "Team").await), "ByValue");
    assert_eq!(code(eks.tag_resource().resource_arn("arn").tags("Team", "web").send().await), "ByValue");
    tag(&client, "Teams", "HttpTokens").await.unwrap();
    let options = client.modify_instance_metadata_options().instance_id(ID).http_endpoint("enabled".into());
    assert_eq!(code(options.clone().http_tokens("required".into()).send().await), "ByName");
    options.send().await.unwrap();
}

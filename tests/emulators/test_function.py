"""The built function, driven over the Lambda Runtime API."""

import json
from typing import Any

import pytest
from runtime_api import ACCOUNT, REGION
from support import SAMPLE_ACTOR, Emulator, Start, event, make_queue, make_table, wait_for

POLICY = "arn:aws:eks::aws:cluster-access-policy/"


@pytest.fixture
def instance(moto: Emulator) -> str:
    tags = [{"Key": "Owner", "Value": "web"}, {"Key": "Scratch", "Value": "1"}, {"Key": "Team", "Value": "a"}]
    ec2 = moto.client("ec2")
    images = ec2.describe_images(Filters=[{"Name": "architecture", "Values": ["x86_64"]}])["Images"]
    launched = ec2.run_instances(
        ImageId=images[0]["ImageId"],
        InstanceType="m5.large",
        MinCount=1,
        MaxCount=1,
        TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
    )
    return str(launched["Instances"][0]["InstanceId"])


def describe(moto: Emulator, instance: str) -> Any:
    return moto.client("ec2").describe_instances(InstanceIds=[instance])["Reservations"][0]["Instances"][0]


def tags_of(moto: Emulator, instance: str) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in describe(moto, instance)["Tags"]}


def test_an_instance_is_corrected_and_then_in_sync(moto: Emulator, instance: str, start: Start) -> None:
    declared = {"tags": {"Owner": "platform", "Scratch": None}, "disableApiTermination": True}
    moto.declare(f"instances/{instance}", {"instance": declared})
    function = start()

    report = function.invoke(event("ec2-modify-attribute", instance))

    assert (report["version"], report["account"], report["region"]) == (1, ACCOUNT, REGION)
    [resource] = report["resources"]
    assert (resource["target"], resource["status"], resource["actor"]) == (
        instance,
        "corrected",
        SAMPLE_ACTOR,
    )
    assert {change["path"]: (change["live"], change["desired"]) for change in resource["changes"]} == {
        "tags.Owner": ("web", "platform"),
        "tags.Scratch": ("1", None),
        "disableApiTermination": (False, True),
    }
    assert tags_of(moto, instance) == {"Owner": "platform", "Team": "a"}
    read = moto.client("ec2").describe_instance_attribute(
        InstanceId=instance, Attribute="disableApiTermination"
    )
    assert read["DisableApiTermination"]["Value"] is True

    [again] = function.invoke(event("ec2-modify-attribute", instance))["resources"]
    assert (again["status"], again["changes"]) == ("in-sync", [])


def test_an_unreadable_message_fails_alone(moto: Emulator, instance: str, start: Start) -> None:
    moto.declare(f"instances/{instance}", {"instance": {"tags": {"Owner": "platform"}}})
    queue = make_queue(moto, "events")
    queue.sqs.send_message(QueueUrl=queue.url, MessageBody="not JSON")
    queue.send(event("ec2-delete-tags", instance))

    assert queue.deliver(start(UNDRIFT_QUEUE_URL=queue.url)) == ["not JSON"]
    assert tags_of(moto, instance)["Owner"] == "platform"


def test_an_access_entry_is_corrected_and_recreated(
    moto: Emulator, ministack: Emulator, start: Start
) -> None:
    role = moto.client("iam").create_role(RoleName="dev", Path="/team/", AssumeRolePolicyDocument="{}")
    principal = role["Role"]["Arn"]
    eks = ministack.client("eks")
    ministack.create_cluster("prod")
    entry = {"clusterName": "prod", "principalArn": principal}
    eks.create_access_entry(**entry, username="dev", kubernetesGroups=["admins"])
    for policy in ("AmazonEKSAdminPolicy", "AmazonEKSViewPolicy"):
        eks.associate_access_policy(**entry, policyArn=POLICY + policy, accessScope={"type": "cluster"})
    scope = {"type": "namespace", "namespaces": ["web"]}
    # With a username and no tags: ministack generates no username, and does not show tag writes.
    declared = {
        "principalArn": principal,
        "username": "dev",
        "kubernetesGroups": ["developers"],
        "accessPolicies": [{"policyArn": "AmazonEKSViewPolicy", "accessScope": scope}],
    }
    moto.declare("clusters/prod/developers", {"accessEntries": [declared]})
    function = start(AWS_ENDPOINT_URL_EKS=ministack.url)

    def handle() -> Any:
        [resource] = function.invoke(event("eks-associate-policy"))["resources"]
        assert resource["target"] == f"cluster/prod/{principal}"
        live = eks.describe_access_entry(**entry)["accessEntry"]
        assert (live["username"], live["kubernetesGroups"]) == ("dev", ["developers"])
        [policy] = eks.list_associated_access_policies(**entry)["associatedAccessPolicies"]
        assert (policy["policyArn"], policy["accessScope"]) == (POLICY + "AmazonEKSViewPolicy", scope)
        return resource["status"]

    assert handle() == "corrected"
    assert handle() == "in-sync"
    eks.delete_access_entry(**entry)
    assert handle() == "corrected"


def test_a_running_instance_is_stopped_resized_and_started(
    moto: Emulator, instance: str, start: Start
) -> None:
    document = {"instance": {"instanceType": "m5.xlarge"}, "restart": "always"}
    moto.declare(f"instances/{instance}", document | {"bootstrap": {"signalTimeout": "0s"}})
    queue = make_queue(moto, "events")
    function = start(UNDRIFT_TABLE=make_table(moto), UNDRIFT_QUEUE_URL=queue.url)
    seen = [("running", "m5.large")]

    def is_resized() -> bool:
        assert queue.deliver(function) == []
        live = describe(moto, instance)
        state = live["State"]["Name"]
        if state != seen[-1][0]:
            change = event("ec2-state-change", instance)
            change["detail"]["state"] = state
            queue.send(change)
            seen.append((state, live["InstanceType"]))
        return bool(state == "running" and live["InstanceType"] == "m5.xlarge")

    queue.send(event("document-change", instance))
    wait_for("the new type to run", is_resized)

    # moto would resize a running instance too, so the stop is the point.
    assert seen == [("running", "m5.large"), ("stopped", "m5.large"), ("running", "m5.xlarge")]
    assert queue.deliver(function) == []
    [resource] = function.invoke(event("ec2-modify-attribute", instance))["resources"]
    assert resource["status"] == "in-sync"
    assert describe(moto, instance)["State"]["Name"] == "running"


def test_a_finding_reaches_a_subscribed_queue(moto: Emulator, instance: str, start: Start) -> None:
    moto.declare(f"instances/{instance}", {"instance": {"tags": {"Owner": "platform"}}})
    sns = moto.client("sns")
    topic = sns.create_topic(Name="findings")["TopicArn"]
    inbox = make_queue(moto, "inbox")
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=inbox.arn)

    start(UNDRIFT_TABLE=make_table(moto), UNDRIFT_TOPIC_ARN=topic).invoke(event("ec2-delete-tags", instance))

    [message] = wait_for("the finding", inbox.receive, seconds=10)
    finding = json.loads(message["Body"])
    assert "corrected" in finding["Subject"]
    for fact in (instance, "tags.Owner", "web", "platform", SAMPLE_ACTOR):
        assert fact in finding["Message"]
    assert finding["MessageAttributes"]

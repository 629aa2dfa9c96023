"""Intruders and grants, with the built function and CLI, and ministack as the only AWS."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest
from runtime_api import ACCOUNT, DUMMY_ENVIRONMENT, Function
from support import SAMPLE_ACTOR, Emulator, Queue, event, make_queue, make_table, wait_for

POLICY = "arn:aws:eks::aws:cluster-access-policy/"
ADMIN = "AmazonEKSClusterAdminPolicy"
VIEW = "AmazonEKSViewPolicy"
SAMPLE_PRINCIPAL = f"arn:aws:iam::{ACCOUNT}:role/team/dev"


@dataclass(frozen=True)
class Stack:
    aws: Emulator
    function: Function
    events: Queue
    inbox: Queue
    cli: Path
    environment: dict[str, str]

    def run(self, line: str) -> Any:
        command = [str(self.cli), *line.split(), "--output", "json"]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def create_role(self, name: str, path: str = "/") -> str:
        statement = {"Effect": "Allow", "Principal": {"AWS": ACCOUNT}, "Action": "sts:AssumeRole"}
        trust = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        role = self.aws.client("iam").create_role(RoleName=name, Path=path, AssumeRolePolicyDocument=trust)
        return str(role["Role"]["Arn"])

    def policies(self, principal: str) -> set[str]:
        reply = self.aws.client("eks").list_associated_access_policies(
            clusterName="prod", principalArn=principal
        )
        return {policy["policyArn"].removeprefix(POLICY) for policy in reply["associatedAccessPolicies"]}

    def principals(self) -> set[str]:
        return set(self.aws.client("eks").list_access_entries(clusterName="prod")["accessEntries"])


@pytest.fixture
def stack(ministack: Emulator, binaries: Path, tmp_path: Path) -> Iterator[Stack]:
    events, inbox = make_queue(ministack, "events"), make_queue(ministack, "inbox")
    sns = ministack.client("sns")
    topic = sns.create_topic(Name="findings")["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=inbox.arn)
    ministack.create_cluster("prod")
    # The creator's entry would be a second undeclared one.
    ministack.client("eks").delete_access_entry(
        clusterName="prod", principalArn=f"arn:aws:iam::{ACCOUNT}:root"
    )
    variables = {
        "UNDRIFT_TABLE": make_table(ministack),
        "UNDRIFT_QUEUE_URL": events.url,
        "UNDRIFT_TOPIC_ARN": topic,
    }
    environment = DUMMY_ENVIRONMENT | variables | {"AWS_ENDPOINT_URL": ministack.url}
    log = tmp_path / "function.log"
    with Function(binaries / "undrift-lambda", ministack.url, variables, log) as function:
        yield Stack(ministack, function, events, inbox, binaries / "undrift", environment)
    print(log.read_text())


@pytest.fixture
def standing(stack: Stack) -> dict[str, set[str]]:
    """Declares an admin by permission set and a viewer by role name, and returns their policies."""
    admin = stack.create_role("AWSReservedSSO_Platform_0123456789abcdef", "/aws-reserved/sso.amazonaws.com/")
    viewer = stack.create_role("dev", "/team/")
    # Each has a username, because ministack generates none.
    entries = [
        who | {"accessPolicies": [{"policyArn": policy, "accessScope": "cluster"}]}
        for who, policy in [
            ({"permissionSet": "Platform", "username": "platform"}, ADMIN),
            ({"roleName": "dev", "username": "dev"}, VIEW),
        ]
    ]
    stack.aws.declare("clusters/prod/team", {"undeclared": "revoke", "accessEntries": entries})
    stack.run("apply cluster/prod --yes")
    expected = {admin: {ADMIN}, viewer: {VIEW}}
    assert {principal: stack.policies(principal) for principal in stack.principals()} == expected
    return expected


def test_an_intruders_new_admin_entry_is_stripped_and_named(
    stack: Stack, standing: dict[str, set[str]]
) -> None:
    intruder, eks = stack.create_role("intruder"), stack.aws.client("eks")
    entry = {"clusterName": "prod", "principalArn": intruder}
    eks.create_access_entry(**entry, kubernetesGroups=["backdoor"])
    eks.associate_access_policy(**entry, policyArn=POLICY + ADMIN, accessScope={"type": "cluster"})

    stack.events.send(json.loads(json.dumps(event("eks-create-entry")).replace(SAMPLE_PRINCIPAL, intruder)))
    assert stack.events.deliver(stack.function) == []

    assert stack.policies(intruder) == set()
    assert eks.describe_access_entry(**entry)["accessEntry"]["kubernetesGroups"] == []
    assert {principal: stack.policies(principal) for principal in standing} == standing

    def finding() -> Any:
        findings = (json.loads(message["Body"]) for message in stack.inbox.receive())
        return next((finding for finding in findings if intruder in finding["Message"]), None)

    found = wait_for("the finding", finding, seconds=10)
    assert found["MessageAttributes"]["severity"]["Value"] == "critical"
    assert "critical" in found["Subject"].lower()
    assert "intruder" in found["Subject"]
    for fact in (ADMIN, "backdoor", SAMPLE_ACTOR):
        assert fact in found["Message"]
    assert ADMIN in json.dumps(stack.run("history cluster/prod/intruder"))


def test_a_grant_ends_by_itself_and_leaves_the_standing_access(
    stack: Stack, standing: dict[str, set[str]]
) -> None:
    oncall = stack.create_role("oncall")
    ends = []
    for name in ("dev", "oncall"):
        line = f"grant cluster/prod/{name} --policy {ADMIN} --scope cluster --for 10s --reason INC-4711 --yes"
        [grant] = stack.run(line)["grants"]
        ends.append(datetime.fromisoformat(grant["expires"]))
    assert (stack.policies(SAMPLE_PRINCIPAL), stack.policies(oncall)) == ({VIEW, ADMIN}, {ADMIN})
    assert len(stack.run("grant")["grants"]) == 2

    # No event is sent, so only the messages that undrift has queued for itself can end the grants.
    def have_ended() -> bool:
        assert stack.events.deliver(stack.function) == []
        return {principal: stack.policies(principal) for principal in stack.principals()} == standing

    wait_for("the grants to end", have_ended)
    assert datetime.now(UTC) >= max(ends)
    assert stack.run("grant")["grants"] == []
    assert "INC-4711" in json.dumps(stack.run("history cluster/prod/dev"))


def test_revoke_ends_a_grant_early(stack: Stack, standing: dict[str, set[str]]) -> None:
    stack.run(f"grant cluster/prod/dev --policy {ADMIN} --scope cluster --for 2h --reason INC-4711 --yes")
    assert stack.policies(SAMPLE_PRINCIPAL) == {VIEW, ADMIN}
    stack.run("revoke cluster/prod/dev --yes")
    assert {principal: stack.policies(principal) for principal in stack.principals()} == standing

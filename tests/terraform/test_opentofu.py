"""The real OpenTofu and AWS provider against `undrift sandbox`, with the function enforcing.

Run with `.ci/run terraform`, which installs them. The sandbox runs in real time, so two states work at once.
"""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import pytest

HERE = Path(__file__).parent
ROLE = "arn:aws:iam::444455556666:role"
ADMIN = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy"
SECRET = "a-secret-of-the-test"
BATCH = "i-0ba70000000000003"


@dataclass(frozen=True)
class Account:
    environment: dict[str, str]
    folder: Path

    def client(self, service: str) -> Any:
        endpoint = self.environment["AWS_ENDPOINT_URL"]
        return boto3.Session("dummy", "dummy", region_name="us-east-1").client(service, endpoint_url=endpoint)

    def run(self, line: str, state: str = "", status: int = 0) -> str:
        folder = self.folder / state
        ran = subprocess.run(line.split(), cwd=folder, env=self.environment, capture_output=True, text=True)
        assert ran.returncode == status, f"{line}\n{ran.stdout}\n{ran.stderr}"
        # A plan of OpenTofu's own shows a sensitive tag in `tags_all`.
        assert line.startswith("tofu") or SECRET not in ran.stdout + ran.stderr, line
        return ran.stdout if status == 0 else ran.stdout + ran.stderr

    def prepare(self, state: str) -> None:
        shutil.copytree(HERE / state, self.folder / state)
        shutil.copy(HERE / "provider.tf", self.folder / state)
        self.run("tofu get", state)

    def corrections(self) -> set[str]:
        findings = json.loads(self.run("undrift history --output json"))["history"]
        return {
            f"{finding['target'].rpartition('/')[2]} {change['path']}"
            for finding in findings
            for change in finding["changes"]
            if change["outcome"] == "corrected"
        }

    def instance(self, name: str) -> str:
        reply = self.client("ec2").describe_instances(Filters=[{"Name": "tag:Name", "Values": [name]}])
        return str(reply["Reservations"][0]["Instances"][0]["InstanceId"])


def wait_for(what: str, probe: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 180
    while not probe():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)


@pytest.fixture
def account(tmp_path: Path) -> Iterator[Account]:
    tools, binaries = Path(os.environ["OPENTOFU"]), Path(os.environ["CARGO_TARGET_DIR"]) / "debug"
    # The provider comes from the installed folder. As an override it needs no registry, and is not hashed
    # again by every command.
    [provider] = (tools / "plugins").rglob("terraform-provider-aws*")
    settings = tmp_path / "settings.tfrc"
    override = f'dev_overrides {{ "hashicorp/aws" = "{provider.parent}" }}'
    settings.write_text(f"provider_installation {{\n  {override}\n}}\n")
    environment = {
        "PATH": f"{binaries}:{tools / 'bin'}:/usr/bin:/bin",
        "HOME": str(tmp_path),
        "TF_CLI_CONFIG_FILE": str(settings),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    log = tmp_path / "sandbox.log"
    with log.open("wb") as output:
        command = ["undrift", "sandbox", "--port", "0", "--output", "json"]
        sandbox = subprocess.Popen(command, env=environment, stdout=output)
    try:
        wait_for("the sandbox", lambda: "\n" in log.read_text())
        yield Account(environment | json.loads(log.read_text().split("\n")[0])["environment"], tmp_path)
    finally:
        sandbox.kill()
        sandbox.wait()


def shop(account: Account) -> None:
    """Imports what exists, and then changes, creates, replaces and destroys."""
    account.prepare("shop")
    account.run("tofu apply -auto-approve -var step=1", "shop")
    # An intruder's change that Terraform does not mind, and that its refresh takes in.
    web = account.instance("eu.web")
    account.client("ec2").modify_instance_attribute(InstanceId=web, DisableApiStop={"Value": True})
    with ThreadPoolExecutor() as pool:
        planning = pool.submit(account.run, "tofu plan -out tfplan -var step=2", "shop")
        shown = account.run("undrift terraform import --source shop --yes -- -var step=1", "shop")
        planning.result()
    assert "httpTokens: required" in shown
    assert "kubernetesGroups: [ops]" in shown
    assert "disableApiStop" not in shown

    keep = {"principalArn": "arn:aws:iam::123456789012:role/admin", "ignore": ["*"]}
    entries = [keep, keep | {"principalArn": "arn:aws:iam::123456789012:role/dev"}]
    document = json.dumps({"undeclared": "revoke", "accessEntries": entries})
    account.client("ssm").put_parameter(Name="/undrift/clusters/staging/base", Type="String", Value=document)

    assert "Apply complete!" in account.run("undrift terraform apply tfplan --source shop --yes", "shop")


def team(account: Account) -> None:
    """Creates through the command, and then has an apply fail half-way."""
    account.prepare("team")
    for step, status in ((1, 0), (2, 1)):
        account.run(f"tofu plan -out tfplan -var step={step}", "team")
        said = account.run("undrift terraform apply tfplan --source team --yes", "team", status)
    assert "UnsupportedOperation" in said
    assert "the earlier declaration stands: metadataOptions.httpProtocolIpv6" in said


def interrupted(account: Account) -> None:
    """Ctrl-C reaches OpenTofu once, and what it had applied by then is declared."""
    folder = account.folder / "slow"
    account.prepare("slow")
    account.run("tofu plan -out tfplan -var step=1", "slow")
    command = ["undrift", "terraform", "apply", "tfplan", "--source", "slow", "--yes"]
    with (folder / "log").open("wb") as log:
        running = subprocess.Popen(
            command, cwd=folder, env=account.environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        wait_for("the apply", lambda: (folder / "waiting").exists() or running.poll() is not None)
    finally:
        os.killpg(running.pid, signal.SIGINT)  # As a terminal does.
    status, said = running.wait(), (folder / "log").read_text()
    assert status == 1, said
    assert "Interrupt received" in said
    assert "Two interrupts" not in said
    [source] = json.loads(account.run("undrift terraform list --source slow --output json"))["sources"]
    assert [resource["address"] for resource in source["resources"]] == ["aws_ec2_tag.first"]
    assert source["held"] == []


def test_applies_are_let_through_and_then_defended(account: Account) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda scenario: scenario(account), (shop, team, interrupted)))
    assert account.corrections() == set()

    ec2, eks = account.client("ec2"), account.client("eks")
    web, new, legacy = map(account.instance, ("eu.web", "new", "legacy"))
    for instance in (web, new, legacy):
        ec2.modify_instance_metadata_options(InstanceId=instance, HttpPutResponseHopLimit=9)
    ec2.delete_tags(Resources=[BATCH], Tags=[{"Key": "CostCenter"}])
    ops = {"clusterName": "staging", "principalArn": f"{ROLE}/ops"}
    eks.update_access_entry(**ops, kubernetesGroups=["ops", "oncall", "rogue"])
    eks.associate_access_policy(**ops, policyArn=ADMIN, accessScope={"type": "cluster"})
    eks.disassociate_access_policy(clusterName="staging", principalArn=f"{ROLE}/joiner", policyArn=ADMIN)
    tampered = {
        *(f"{instance} metadataOptions.httpPutResponseHopLimit" for instance in (web, new, legacy)),
        *(f"{role} accessPolicies.AmazonEKSClusterAdminPolicy" for role in ("ops", "joiner")),
        f"{BATCH} tags.CostCenter",
        "ops kubernetesGroups.rogue",
    }
    wait_for("the corrections", lambda: account.corrections() >= tampered)

    with ThreadPoolExecutor() as pool:
        plans = {"shop": "tofu plan -var step=2", "team": "tofu plan -var step=3"}
        assert all("No changes." in said for said in pool.map(account.run, plans.values(), plans))
    assert account.corrections() == tampered
    assert f"{ROLE}/leaver" not in eks.list_access_entries(clusterName="staging")["accessEntries"]
    pages = account.client("ssm").get_paginator("get_parameters_by_path")
    stored = str(list(pages.paginate(Path="/undrift/terraform", Recursive=True)))
    assert new in stored
    assert SECRET not in stored

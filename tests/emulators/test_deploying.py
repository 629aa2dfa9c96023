"""The steps of docs/deploying.md, with the real SAM CLI and AWS CLI against ministack.

A script stands in for cargo-lambda, since a release build takes most of an hour. Like cargo-lambda on an
arm64 machine, it builds for arm64 unless it is told otherwise.
"""

import io
import json
import os
import shutil
import subprocess
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from runtime_api import ACCOUNT, DUMMY_ENVIRONMENT, REGION
from support import ROOT, Emulator

ELF_MACHINES = {62: "x86_64", 183: "arm64"}
OPERATORS = f"arn:aws:iam::{ACCOUNT}:role/ops,arn:aws:iam::{ACCOUNT}:role/AWSReservedSSO_Ops_????????????????"

CARGO_LAMBDA = r"""#!/bin/sh
python3 -m ziglang version || exit 1
machine='\267'
while [ $# -gt 0 ]; do
  case $1 in
    --x86-64) [ -n "$IGNORE_ARCHITECTURE" ] || machine='\076' ;;
    --lambda-dir) folder=$2 ;;
  esac
  shift
done
printf "%18s$machine%s" '' "$(cat release)" > "$folder/bootstrap"
"""


def write_program(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


@dataclass
class Checkout:
    """A fresh clone, on a machine where pipx has installed cargo-lambda with its own Python and Zig."""

    folder: Path
    pipx: Path
    environment: dict[str, str]
    aws: Emulator

    def run(self, *command: str, status: int = 0, **variables: str) -> str:
        ran = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran.stderr if status else ran.stdout

    def check_out(self, release: str) -> None:
        (self.folder / "release").write_text(release)

    def parameters(self) -> dict[str, str]:
        [stack] = self.aws.client("cloudformation").describe_stacks(StackName="undrift")["Stacks"]
        return {it["ParameterKey"]: it["ParameterValue"] for it in stack["Parameters"]}

    def function(self) -> Any:
        [function] = self.aws.client("lambda").list_functions()["Functions"]
        return function

    def deployed_code(self) -> tuple[str, str]:
        """The architecture and the release of the program that the stack's template names."""
        reply = self.aws.client("cloudformation").get_template(StackName="undrift", TemplateStage="Processed")
        code = reply["TemplateBody"]["Resources"]["Function"]["Properties"]["Code"]
        package = self.aws.client("s3").get_object(Bucket=code["S3Bucket"], Key=code["S3Key"])["Body"].read()
        with zipfile.ZipFile(io.BytesIO(package)) as files:
            assert files.namelist() == ["bootstrap"]
            program = files.read("bootstrap")
        return ELF_MACHINES[program[18]], program[19:].decode()


@pytest.fixture
def checkout(ministack: Emulator, tmp_path: Path) -> Checkout:
    folder, programs, pipx = tmp_path / "my checkout", tmp_path / "bin", tmp_path / "pipx"
    shutil.copytree(ROOT / "deploy", folder / "deploy")
    shutil.copy(ROOT / "template.yaml", folder)
    programs.mkdir()
    pipx.mkdir()
    write_program(programs / "cargo", '#!/bin/sh\nexec cargo-lambda "$@"\n')
    write_program(pipx / "cargo-lambda", CARGO_LAMBDA)
    (programs / "cargo-lambda").symlink_to(pipx / "cargo-lambda")
    write_program(pipx / "python3", "#!/bin/sh\n")
    # These hide any Zig that this machine has.
    for name in ("python3", "zig"):
        write_program(programs / name, "#!/bin/sh\nexit 1\n")
    # Without this file, SAM would ask the internet for a newer version of itself.
    (tmp_path / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
    environment = DUMMY_ENVIRONMENT | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": ministack.url,
        "SAM_CLI_TELEMETRY": "0",
        "SAM_CLI_POLL_DELAY": "0.2",
        "__SAM_CLI_APP_DIR": str(tmp_path),
    }
    checkout = Checkout(folder, pipx, environment, ministack)
    checkout.check_out("first")
    return checkout


SAM_DEPLOY = ("sam", "deploy", "--stack-name", "undrift", "--resolve-s3", "--capabilities", "CAPABILITY_IAM")


def test_sam_deploy_fails_until_sam_build_has_built_for_the_functions_architecture(
    checkout: Checkout,
) -> None:
    assert "run-sam-build-first" in checkout.run(*SAM_DEPLOY, status=1)
    assert checkout.aws.client("lambda").list_functions()["Functions"] == []

    checkout.run("sam", "build", "--cached")
    checkout.check_out("second")
    checkout.run("sam", "build", "--cached")
    checkout.run(*SAM_DEPLOY, "--parameter-overrides", "Mode=report")
    assert checkout.deployed_code() == ("x86_64", "second")
    assert checkout.function()["Architectures"] == ["x86_64"]


def test_a_build_that_cannot_work_fails_with_its_cause(checkout: Checkout) -> None:
    assert "not for x86_64" in checkout.run("sam", "build", status=1, IGNORE_ARCHITECTURE="yes")
    (checkout.pipx / "python3").unlink()
    assert "cargo-lambda needs Zig" in checkout.run("sam", "build", status=1)
    assert "run-sam-build-first" in checkout.run(*SAM_DEPLOY, status=1)


def test_set_keeps_the_code_and_upgrade_keeps_the_parameters(checkout: Checkout) -> None:
    chosen = {"Mode": "report", "Architecture": "arm64", "SweepMinutes": "30", "OperatorRoles": OPERATORS}
    checkout.run("deploy/stack", "create", *(f"{name}={value}" for name, value in chosen.items()))
    created = checkout.parameters()
    assert chosen.items() <= created.items()
    assert checkout.deployed_code() == ("arm64", "first")

    checkout.check_out("second")
    shutil.rmtree(checkout.folder / ".aws-sam")
    checkout.run("deploy/stack", "set", "Mode=enforce")
    assert checkout.parameters() == created | {"Mode": "enforce"}
    assert checkout.function()["Environment"]["Variables"]["UNDRIFT_MODE"] == "enforce"
    assert checkout.deployed_code() == ("arm64", "first")

    assert "already" in checkout.run("deploy/stack", "create", "Mode=report", status=1)
    assert "needs a build" in checkout.run("deploy/stack", "set", "Architecture=x86_64", status=1)
    assert "no parameter mode" in checkout.run("deploy/stack", "set", "mode=report", status=1)

    # `sam deploy --guided` saves the first deployment's parameters, and would send them again.
    saved = 'version = 0.1\n[default.deploy.parameters]\nparameter_overrides = "Mode=report"\n'
    (checkout.folder / "samconfig.toml").write_text(saved)
    checkout.run("deploy/stack", "upgrade")
    assert checkout.parameters() == created | {"Mode": "enforce"}
    assert checkout.deployed_code() == ("arm64", "second")
    assert checkout.function()["Architectures"] == ["arm64"]


def test_the_policies_are_printed_with_the_stacks_values(checkout: Checkout) -> None:
    checkout.run("deploy/stack", "create", f"PassableRoles={OPERATORS}", "Prefix=/ops/drift")

    def resources(name: str) -> list[str]:
        statements = json.loads(checkout.run("deploy/stack", "policy", name))["Statement"]
        return [resource for statement in statements for resource in statement["Resource"]]

    [table] = checkout.aws.client("dynamodb").list_tables()["TableNames"]
    assert {
        f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{table}",
        f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/ops/drift/*",
        f"arn:aws:events:{REGION}:{ACCOUNT}:rule/undrift-*",
    } <= set(resources("read"))
    assert resources("pass-roles") == OPERATORS.split(",")
    assert "DocumentKeyArn is empty" in checkout.run("deploy/stack", "policy", "document-key", status=1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("create mode=report", "there is no parameter mode"),
        ("create Mode report", "Mode is not PARAMETER=VALUE"),
        ("create Mode=report Mode=enforce", "Mode is given twice"),
        ("create Architecture=aarch64", "must be x86_64 or arm64"),
        ("upgrade --stack-name=undrfit", "has no stack named undrfit"),
        ("set Mode=enforce", "has no stack named undrift"),
        ("set --region", "--region needs a value"),
        ("create --profile typo", "cannot be read"),
    ],
)
def test_a_slip_is_refused_before_anything_is_built(checkout: Checkout, words: str, cause: str) -> None:
    assert cause in checkout.run("deploy/stack", *words.split(), status=1)
    assert not (checkout.folder / ".aws-sam").exists()

"""Both programs against a server with a private root certificate, as behind a company's proxy."""

import socket
import subprocess
import textwrap
from pathlib import Path

import pytest
from runtime_api import DUMMY_ENVIRONMENT, Function, FunctionError
from support import event


def test_the_cli_trusts_a_profiles_ca_bundle(
    binaries: Path, private_tls: tuple[str, str], tmp_path: Path
) -> None:
    url, certificate = private_tls
    config, bundle = tmp_path / "config", tmp_path / "roots.pem"

    def plan(**variables: str) -> tuple[int, str]:
        environment = (
            DUMMY_ENVIRONMENT | {"AWS_ENDPOINT_URL": url, "AWS_CONFIG_FILE": str(config)} | variables
        )
        ran = subprocess.run([binaries / "undrift", "plan"], env=environment, capture_output=True, text=True)
        return ran.returncode, ran.stderr

    status, error = plan()
    assert status == 1
    assert "certificate is not trusted" in error

    config.write_text(f"[default]\nca_bundle = {bundle}\n")
    as_saved_on_windows = "\ufeff" + certificate.replace("\n", "\r\n")
    as_pasted = "# Our root\n" + textwrap.indent(certificate, "    ").rstrip()
    for text in (certificate, as_saved_on_windows, as_pasted):
        bundle.write_bytes(text.encode())
        assert plan()[0] == 0

    # The variable outranks the profile, as in the AWS CLI.
    cut = tmp_path / "cut.pem"
    cut.write_text(certificate + certificate[:200])
    status, error = plan(AWS_CA_BUNDLE=str(cut))
    assert status == 1
    assert f"{cut}, which cannot be used: certificate 2 is cut short" in error


def test_the_function_trusts_its_ca_bundle_and_uses_no_proxy(
    binaries: Path, private_tls: tuple[str, str], tmp_path: Path
) -> None:
    url, certificate = private_tls
    program, bundle, log = binaries / "undrift-lambda", tmp_path / "roots.pem", tmp_path / "log"
    bundle.write_text(certificate)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        variables = {
            "AWS_CA_BUNDLE": str(bundle),
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}",
        }
        with Function(program, url, variables, log) as function:
            [resource] = function.invoke(event("ec2-delete-tags"))["resources"]
        assert resource["status"] == "gone"
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()

    bundle.write_text(certificate[:200])
    with (
        Function(program, url, variables, log) as function,
        pytest.raises(FunctionError, match=r"roots\.pem"),
    ):
        function.invoke(event("ec2-delete-tags"))

"""Starts the emulators and prints the table. Exits with 2 if a target is missed. Run it with bench/run."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path

from conftest import free_port, serve
from front import certify
from measures import PARTS, Bench
from programs import Program
from runtime_api import DUMMY_ENVIRONMENT
from support import Emulator
from table import CUSTODIAN, FLOOR, UNDRIFT, Table, Target


def unpack(package: Path, folder: Path, table: Table) -> Path:
    with zipfile.ZipFile(package) as archive:
        assert archive.namelist() == ["bootstrap"]
        bootstrap = Path(archive.extract("bootstrap", folder))
    bootstrap.chmod(0o755)
    table.add("The zipped function, MB", {UNDRIFT: [package.stat().st_size / 1e6]}, Target(6))

    # A stripped binary still names each source file in which it could panic.
    binary = bootstrap.read_bytes()
    assert b"src/engine/" in binary, "the binary names no sources"
    foreign = set(re.findall(rb"(?:src/cli/|src/sandbox/|/clap|/quick-xml)[\w./-]*?\.rs", binary))
    table.add("Source files of the CLI or the sandbox in it", {UNDRIFT: [len(foreign)]}, Target(0))
    return bootstrap


def start_emulators(stack: ExitStack, folder: Path) -> list[Emulator]:
    def start(command: list[str], port: int, **variables: str) -> Emulator:
        (folder / command[0]).mkdir()
        return stack.enter_context(serve(command, port, folder / command[0], **variables))

    port = free_port()
    moto = start(
        ["moto_server", "-H", "127.0.0.1", "-p", str(port)], port, MOTO_EC2_LOAD_DEFAULT_AMIS="false"
    )
    port = free_port()
    only_loopback = {"BIND_HOST": "127.0.0.1", "SFTP_ENABLED": "0", "IOT_MTLS_ENABLED": "0"}
    return [moto, start(["ministack"], port, GATEWAY_PORT=str(port), **only_loopback)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run")
    for path in ("function", "floor", "custodian"):
        parser.add_argument(f"--{path}", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        sys.exit(f"{', '.join(unknown)} is not a part. Choose from: {' '.join(PARTS)}")
    os.environ.update(DUMMY_ENVIRONMENT, no_proxy="127.0.0.1")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        moto, ministack = start_emulators(stack, folder)
        packager = [arguments.custodian, Path(__file__).with_name("package_custodian.py"), folder]
        subprocess.run(packager, check=True, env=DUMMY_ENVIRONMENT | {"AWS_ENDPOINT_URL": moto.url})
        table = Table()
        # undrift's roots are compiled in, so it is given only the one that it lacks.
        all_roots, one_root = folder / "roots.pem", folder / "root.pem"
        bench = Bench(
            table,
            moto,
            ministack,
            certify(folder, all_roots),
            undrift=Program(UNDRIFT, unpack(arguments.function, folder, table), True, one_root),
            custodian=Program(CUSTODIAN, folder / "event/bootstrap", False, all_roots),
            sweeping_custodian=Program(CUSTODIAN, folder / "sweep/bootstrap", False, all_roots),
            floor=Program(FLOOR, arguments.floor, True, all_roots),
        )
        loads = []
        for name in arguments.parts or PARTS:
            PARTS[name](bench)
            loads.append(f"{os.getloadavg()[0]:.1f}")

    [model, *_] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"\n{os.cpu_count()} cores of {model}. Load after each part: {', '.join(loads)}.")
    return 2 if table.missed else 0


if __name__ == "__main__":
    sys.exit(main())

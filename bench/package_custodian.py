"""Unpacks into FOLDER/NAME the zip that `custodian run` would upload for each policy.

Runs in Custodian's own environment.
"""

import shutil
import sys
import zipfile
from pathlib import Path

import botocore  # type: ignore[import-untyped]
import yaml  # type: ignore[import-untyped]
from c7n.config import Config  # type: ignore[import-not-found]
from c7n.loader import PolicyLoader  # type: ignore[import-not-found]
from c7n.mu import PolicyLambda  # type: ignore[import-not-found]

# What Lambda's Python runtime does: the task folder comes first on the path, and is read-only.
BOOTSTRAP = """#!{python} -B
import os
import sys

os.chdir(sys.path[0])
from awslambdaric.__main__ import main

main(["bootstrap", "custodian_policy.run"])
"""

folder = Path(sys.argv[1])
policies = yaml.safe_load(Path(__file__).with_name("custodian.yml").read_text())["policies"]
for policy in policies:
    policy["mode"]["execution-options"] = {"output_dir": str(folder / "output")}
loader = PolicyLoader(Config.empty(account_id="123456789012"))
for policy in loader.load_data({"policies": policies}, "memory://"):
    archive = PolicyLambda(policy).get_archive()
    with zipfile.ZipFile(archive.path) as package:
        package.extractall(folder / policy.name)
    bootstrap = folder / policy.name / "bootstrap"
    bootstrap.write_text(BOOTSTRAP.format(python=sys.executable))
    bootstrap.chmod(0o755)
shutil.copy(Path(botocore.__file__).with_name("cacert.pem"), folder / "roots.pem")

"""Print a SAM template as the CloudFormation that AWS would make of it: transform.py TEMPLATE"""

import json
import os
import sys
from pathlib import Path

from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse


def main() -> None:
    os.environ["AWS_DEFAULT_REGION"] = "us-east-1"
    template = yaml_parse(Path(sys.argv[1]).read_text())
    # `sam deploy` uploads the code and puts its address here before the transform runs.
    template["Resources"]["Function"]["Properties"]["CodeUri"] = "s3://packages/undrift.zip"
    json.dump(Translator({}, Parser()).translate(template, {}), sys.stdout, indent=1)


if __name__ == "__main__":
    main()

"""Runs the built function as Lambda does: in one process that fetches its events from the Runtime API."""

import json
import queue
import subprocess
import threading
import time
import uuid
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

ACCOUNT = "123456789012"
REGION = "us-east-1"
FUNCTION_ARN = f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:undrift"

# ministack takes a twelve-digit access key for the account's id.
DUMMY_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCOUNT,
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}


class FunctionError(Exception):
    """The function reported an error, ended, or ran past its deadline."""


class _RuntimeApi(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        # A payload and its deadline in epoch seconds. None releases a request that is still waiting.
        self.events: queue.Queue[tuple[bytes, float] | None] = queue.Queue()
        # Whether the invocation succeeded, and what the function said.
        self.answers: queue.Queue[tuple[bool, bytes]] = queue.Queue()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _RuntimeApi

    def do_GET(self) -> None:
        event = self.server.events.get()
        if event is None:
            self.close_connection = True
            return
        payload, deadline = event
        self.send_response(200)
        self.send_header("Lambda-Runtime-Aws-Request-Id", str(uuid.uuid4()))
        self.send_header("Lambda-Runtime-Deadline-Ms", str(int(deadline * 1000)))
        self.send_header("Lambda-Runtime-Invoked-Function-Arn", FUNCTION_ARN)
        self.send_header("Lambda-Runtime-Trace-Id", "Root=1-695b84d8-0123456789abcdef01234567;Sampled=0")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(202)
        self.send_header("Content-Length", "0")
        self.end_headers()
        self.server.answers.put((self.path.endswith("/response"), body))

    def log_message(self, format: str, *args: Any) -> None:
        """The function's own log says all that matters."""


class Function:
    """One execution environment, which lives until its `with` block ends.

    The process inherits no variable, so it cannot find a real account. `endpoint` stands in for AWS, and
    all that the function prints goes to the file `log`.
    """

    def __init__(self, binary: Path, endpoint: str, variables: Mapping[str, str], log: Path) -> None:
        self._log = log
        self._api = _RuntimeApi()
        environment = {
            **DUMMY_ENVIRONMENT,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._api.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": "undrift",
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "256",
            **variables,
        }
        with log.open("wb") as output:
            self._process = subprocess.Popen([binary], env=environment, stdout=output, stderr=output)
        threading.Thread(target=self._api.serve_forever, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def invoke(self, event: Any, timeout: float = 120) -> Any:
        """Returns the function's answer. As on Lambda, running past `timeout` ends the process."""
        deadline = time.time() + timeout
        self._api.events.put((json.dumps(event).encode(), deadline))
        while time.time() < deadline:
            status = self._process.poll()
            try:
                succeeded, answer = self._api.answers.get(timeout=0.1)
            except queue.Empty:
                if status is not None:
                    raise FunctionError(f"ended with status {status}:\n{self._log.read_text()}") from None
                continue
            if not succeeded:
                raise FunctionError(answer.decode())
            return json.loads(answer)
        self._process.kill()
        raise FunctionError(f"gave no answer in {timeout} s:\n{self._log.read_text()}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._api.events.put(None)
        self._api.shutdown()
        self._api.server_close()

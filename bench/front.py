"""What the programs take for AWS: a port for each service, which records every call and passes it on."""

import http.client
import json
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

# A port each, so that no two share a connection, as on AWS.
SERVICES = ("ec2", "eks", "ssm", "dynamodb", "sqs", "sns", "other")


@dataclass(frozen=True)
class Call:
    service: str
    name: str
    body: bytes
    arrived: float
    answered: float

    @property
    def is_repair(self) -> bool:
        return self.service in ("ec2", "eks") and not self.name.startswith(("Describe", "GET"))


def round_trips_before_repair(calls: Sequence[Call]) -> int:
    """The longest chain of calls, each answered before the next arrived, that leads to the first repair."""
    depths: list[tuple[Call, int]] = []
    for call in sorted(calls, key=lambda call: call.arrived):
        before = max((depth for earlier, depth in depths if earlier.answered <= call.arrived), default=0)
        if call.is_repair:
            return before
        depths.append((call, before + 1))
    raise AssertionError("nothing was repaired")


def queued(calls: Sequence[Call]) -> list[Any]:
    """The messages that these calls sent."""
    batches = [json.loads(call.body) for call in calls if call.name == "SendMessageBatch"]
    return [json.loads(entry["MessageBody"]) for batch in batches for entry in batch["Entries"]]


def certify(folder: Path, roots: Path) -> ssl.SSLContext:
    """Makes a chain shaped like AWS's (RSA 2048, one intermediate), and adds its root.pem to `roots`."""
    issuer: list[str] = []
    for name in ("root", "intermediate", "leaf"):
        is_ca = name != "leaf"
        extensions = [
            f"basicConstraints=critical,CA:{str(is_ca).upper()}",
            "keyUsage=keyCertSign" if is_ca else "subjectAltName=IP:127.0.0.1",
        ]
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "1", *issuer]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command += [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        issuer = ["-CA", f"{name}.pem", "-CAkey", f"{name}.key"]
    roots.write_text(roots.read_text() + (folder / "root.pem").read_text())
    chain = folder / "chain.pem"
    chain.write_text((folder / "leaf.pem").read_text() + (folder / "intermediate.pem").read_text())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain, folder / "leaf.key")
    return context


@dataclass
class Front:
    urls: dict[str, str]
    calls: list[Call]
    delay: float

    @property
    def is_secure(self) -> bool:
        return self.urls["other"].startswith("https")

    def take(self) -> list[Call]:
        """The calls since the last time."""
        calls, self.calls = self.calls, []
        return calls


class _Port(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, front: Front, service: str, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.front, self.service, self.upstream = front, service, urlsplit(upstream).netloc


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    # One write for each answer.
    wbufsize = 1 << 20
    server: _Port

    def handle(self) -> None:
        try:
            super().handle()
        except (ConnectionError, ssl.SSLEOFError):
            return  # A program is killed when its measure ends.

    def relay(self) -> None:
        arrived = time.perf_counter()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        answer = reply.read()
        upstream.close()
        time.sleep(self.server.front.delay)
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        call = Call(self.server.service, self.operation(body), body, arrived, time.perf_counter())
        self.server.front.calls.append(call)
        self.wfile.write(answer)

    do_GET = do_POST = do_DELETE = relay

    def operation(self, body: bytes) -> str:
        if target := self.headers.get("X-Amz-Target"):
            return target.rpartition(".")[2]
        return parse_qs(body.decode()).get("Action", [f"{self.command} {self.path}"])[0]


@contextmanager
def front(upstreams: Mapping[str, str], tls: ssl.SSLContext | None, delay: float) -> Iterator[Front]:
    """Passes calls to `upstreams[service]`, or else to `upstreams["other"]`, and holds each `delay` s."""
    opened = Front({}, [], delay)
    ports = [_Port(opened, service, upstreams.get(service, upstreams["other"])) for service in SERVICES]
    for port in ports:
        if tls:
            port.socket = tls.wrap_socket(port.socket, server_side=True, do_handshake_on_connect=False)
        opened.urls[port.service] = f"http{'s' if tls else ''}://127.0.0.1:{port.server_port}"
        threading.Thread(target=port.serve_forever, daemon=True).start()
    try:
        yield opened
    finally:
        for port in ports:
            port.shutdown()
            port.server_close()

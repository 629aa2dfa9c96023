"""Runs a program as Lambda would, and reads what each invocation cost it."""

import ctypes
import json
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from front import Call, Front
from runtime_api import ACCOUNT, REGION, Function


@dataclass(frozen=True)
class Program:
    name: str
    bootstrap: Path
    # Custodian's rule invokes it directly. undrift's events come through SQS.
    is_queued: bool
    # The certificates that it loads for TLS.
    roots: Path


@dataclass(frozen=True)
class Cost:
    cpu_ms: float
    calls: list[Call]
    began: float

    def __add__(self, later: "Cost") -> "Cost":
        return Cost(self.cpu_ms + later.cpu_ms, self.calls + later.calls, self.began)

    @property
    def repairs(self) -> list[Call]:
        return [call for call in self.calls if call.is_repair]

    @property
    def repair_ms(self) -> float:
        return (max(call.answered for call in self.repairs) - self.began) * 1000


def batch_of(body: Any) -> Any:
    record = {
        "messageId": str(uuid.uuid4()),
        "receiptHandle": "r" * 400,
        "body": json.dumps(body),
        "attributes": {"ApproximateReceiveCount": "1", "SentTimestamp": str(time.time_ns() // 10**6)},
        "messageAttributes": {},
        "eventSource": "aws:sqs",
        "eventSourceARN": f"arn:aws:sqs:{REGION}:{ACCOUNT}:events",
        "awsRegion": REGION,
    }
    return {"Records": [record]}


class Running:
    def __init__(self, program: Program, function: Function, front: Front) -> None:
        self.program, self._function, self._front = program, function, front
        self._process = Path(f"/proc/{function.pid}")
        self._clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(function.pid, ctypes.byref(self._clock)) == 0
        self._spent = 0

    def send(self, event: Any) -> Cost:
        """The CPU is all that the process has used since the last event or, for the first, since exec."""
        began = time.perf_counter()
        if self.program.is_queued:
            answer = self._function.invoke(batch_of(event))
            assert answer == {"batchItemFailures": []}, f"{self.program.name} failed the message"
        else:
            self._function.invoke(event)
        before, self._spent = self._spent, self._cpu_at_rest()
        return Cost((self._spent - before) / 1e6, self._front.take(), began)

    def _cpu_at_rest(self) -> int:
        """Asking for the next event is part of this one's cost."""
        while True:
            reading = time.clock_gettime_ns(self._clock.value)
            time.sleep(0.005)
            is_asleep = "State:\tS" in (self._process / "status").read_text()
            if is_asleep and reading == time.clock_gettime_ns(self._clock.value):
                return reading

    @property
    def peak_mib(self) -> float:
        [kib] = re.findall(r"VmHWM:\s*(\d+)", (self._process / "status").read_text())
        return int(kib) / 1024


@contextmanager
def run(program: Program, front: Front, variables: Mapping[str, str]) -> Iterator[Running]:
    environment = {f"AWS_ENDPOINT_URL_{service.upper()}": url for service, url in front.urls.items()}
    # As the system's roots, which the SDK's stock client loads even for plain HTTP.
    environment["SSL_CERT_FILE"] = str(program.roots)
    if front.is_secure:
        environment["AWS_CA_BUNDLE"] = str(program.roots)
    log = program.roots.with_name(f"{program.name}.log")
    with Function(program.bootstrap, front.urls["other"], environment | dict(variables), log) as function:
        try:
            yield Running(program, function, front)
        except AssertionError as error:
            error.add_note(f"{program.name}'s log ends:\n{log.read_text()[-2000:]}")
            raise

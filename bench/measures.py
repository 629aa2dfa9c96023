"""The parts of the comparison. The programs take turns, so that a busy machine slows all alike."""

import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace

from account import ROLE, Account, Cluster
from front import Front, front, queued, round_trips_before_repair
from programs import Cost, Program, Running, run
from support import Emulator, event
from table import CUSTODIAN, FLOOR, UNDRIFT, Table, Target

COLD, WARM, SWEEPS = 11, 31, 3
FLEET, DRIFTED = 1000, 50

Costs = Mapping[str, Sequence[Cost]]


@dataclass(frozen=True)
class Bench:
    table: Table
    moto: Emulator
    ministack: Emulator
    tls: ssl.SSLContext
    undrift: Program
    custodian: Program
    sweeping_custodian: Program
    floor: Program

    @contextmanager
    def scene(self, *, secure: bool = False, delay: float = 0) -> Iterator["Scene"]:
        upstreams = {"eks": self.ministack.url, "other": self.moto.url}
        with front(upstreams, self.tls if secure else None, delay) as opened:
            yield Scene(Account(self.moto), opened)


@dataclass(frozen=True)
class Scene:
    account: Account
    front: Front

    def start(self, program: Program) -> AbstractContextManager[Running]:
        return run(program, self.front, self.account.variables)

    def correct(self, running: Running) -> Cost:
        """On a new instance, since undrift slows a field that keeps drifting back."""
        instance = self.account.launch()
        self.account.drift([instance])
        cost = running.send(event("ec2-delete-tags", instance))
        self.account.check_repaired([instance])
        return cost

    def look(self, running: Running) -> Cost:
        """An event about an instance that is in sync."""
        cost = running.send(event("ec2-delete-tags", self.account.launch()))
        assert cost.calls, f"{running.program.name} did not look"
        return cost

    def confirm(self, running: Running) -> Cost:
        """A look, and any re-check that it asks for, not delayed."""
        # While undrift's share of Parameter Store is short, it puts a re-check off.
        time.sleep(1)
        cost = self.look(running)
        for message in queued(cost.calls):
            again = running.send(message)
            assert again.calls, f"{running.program.name} dropped its re-check"
            assert not queued(again.calls), f"{running.program.name} put its re-check off"
            cost += again
        assert not cost.repairs, f"{running.program.name} wrote to an instance that was in sync"
        return cost

    def cold(self, programs: Sequence[Program]) -> Costs:
        costs: dict[str, list[Cost]] = {program.name: [] for program in programs}
        for _ in range(COLD):
            for program in programs:
                with self.start(program) as running:
                    costs[program.name].append(self.correct(running))
        return costs

    @contextmanager
    def warm(self, programs: Sequence[Program]) -> Iterator[list[Running]]:
        with ExitStack() as stack:
            warmed = [stack.enter_context(self.start(program)) for program in programs]
            for running in warmed:
                self.correct(running)
            yield warmed


def in_turn(warmed: Sequence[Running], trial: Callable[[Running], Cost]) -> Costs:
    rounds = [[trial(running) for running in warmed] for _ in range(WARM)]
    return {running.program.name: [costs[at] for costs in rounds] for at, running in enumerate(warmed)}


def each(costs: Costs, figure: Callable[[Cost], float]) -> dict[str, list[float]]:
    return {name: [figure(cost) for cost in trials] for name, trials in costs.items()}


def cpu(costs: Costs) -> dict[str, list[float]]:
    return each(costs, lambda cost: cost.cpu_ms)


def calls(costs: Costs) -> dict[str, list[float]]:
    return each(costs, lambda cost: len(cost.calls))


def check_floor(costs: Costs) -> None:
    """Every five minutes undrift also records a sign of life. The floor is spared that."""
    ours, floor = (
        min((Counter(call.name for call in cost.calls) for cost in costs[name]), key=Counter.total)
        for name in (UNDRIFT, FLOOR)
    )
    assert ours == floor, f"bench/floor.rs must make undrift's calls: {ours}, not {floor}"


def events(bench: Bench) -> None:
    add, programs = bench.table.add, [bench.undrift, bench.custodian, bench.floor]
    for secure in (False, True):
        over = ", TLS" if secure else ""
        with bench.scene(secure=secure) as scene:
            targets = [Target(1 / 50, CUSTODIAN), *[Target(1, FLOOR)] * secure]
            add(f"CPU from exec through the first correction{over}, ms", cpu(scene.cold(programs)), *targets)
            if secure:
                burdened = replace(bench.undrift, roots=bench.floor.roots)
                add(
                    "The same, if undrift too parses every root, ms", cpu(scene.cold([burdened, bench.floor]))
                )
        with bench.scene(secure=secure) as scene, scene.warm(programs) as warmed:
            corrected = in_turn(warmed, scene.correct)
            check_floor(corrected)
            targets = [Target(1 / 10, CUSTODIAN), Target(1.5, FLOOR)]
            add(f"CPU of a warm event that corrects{over}, ms", cpu(corrected), *targets)
            confirmed = in_turn(warmed[:2], scene.confirm)
            add(
                f"CPU of a warm event in sync, re-check included{over}, ms",
                cpu(confirmed),
                Target(1 / 4, CUSTODIAN),
            )
            peaks = {running.program.name: [running.peak_mib] for running in warmed}
            add(f"Peak memory after those events{over}, MiB", peaks, Target(1 / 5, CUSTODIAN))
    add("Calls of an event that corrects", calls(corrected))
    add("Calls of an event in sync, re-check included", calls(confirmed))


def latency(bench: Bench) -> None:
    programs = [bench.undrift, bench.custodian, bench.floor]
    with bench.scene(delay=0.02) as scene, scene.warm(programs) as warmed:
        times = each(in_turn(warmed, scene.correct), lambda cost: cost.repair_ms)
    bench.table.add("Warm event to the end of its repair, 20 ms a call, ms", times, Target(1, CUSTODIAN))


def trips(bench: Bench) -> None:
    def add(what: str, costs: Costs, *targets: Target) -> None:
        counts = each(costs, lambda cost: round_trips_before_repair(cost.calls))
        bench.table.add(f"Round trips before the first write, {what}", counts, *targets)

    # So long that calls made together have all arrived before one is answered.
    with bench.scene(delay=0.15) as scene:
        with scene.warm([bench.undrift, bench.custodian, bench.floor]) as warmed:
            add("instance", {running.program.name: [scene.correct(running)] for running in warmed}, Target(3))

        cluster = Cluster(scene.account, bench.ministack)
        cluster.drift()
        with scene.start(bench.undrift) as running:
            cost = running.send(event("eks-associate-policy"))
        cluster.check_repaired()
        add("access entry", {UNDRIFT: [cost]}, Target(4))

        scene.account.crowd()
        with scene.start(bench.undrift) as running:
            add("instance, 100 shared documents, cold", {UNDRIFT: [scene.correct(running)]})
            add("instance, 100 shared documents, warm", {UNDRIFT: [scene.correct(running)]}, Target(4))


def documents(bench: Bench) -> None:
    add, beside = bench.table.add, "100 shared documents"
    with bench.scene() as scene:
        scene.account.crowd()
        with scene.warm([bench.undrift, bench.floor]) as warmed:
            corrected = in_turn(warmed, scene.correct)
            check_floor(corrected)
            add(f"CPU of a warm event that corrects, {beside}, ms", cpu(corrected), Target(1.5, FLOOR))
            add(f"Calls of a warm event that corrects, {beside}", calls(corrected))
            in_sync = in_turn(warmed[:1], scene.look)
            reads = each(in_sync, lambda cost: sum(call.service == "ssm" for call in cost.calls))
            add(f"Parameter Store calls of a warm event in sync, {beside}", reads, Target(2))


def quiet(bench: Bench) -> None:
    with bench.scene() as scene, scene.warm([bench.undrift]) as [running]:
        # It has drifted, so that a look at it would end in a write.
        instance = scene.account.launch()
        scene.account.drift([instance])
        unrelated = running.send(event("unrelated/ec2-create-snapshot", instance))
        bench.table.add("Calls for an unrelated event", calls({UNDRIFT: [unrelated]}), Target(0))

        echo = event("ec2-modify-metadata-options", instance)
        echo["detail"]["userIdentity"]["sessionContext"]["sessionIssuer"]["arn"] = ROLE
        bench.table.add("Calls for undrift's own echo", calls({UNDRIFT: [running.send(echo)]}), Target(0))


def sweep(bench: Bench) -> None:
    with bench.scene() as scene:
        # One at a time, since moto fills a page with reservations, however large.
        untouched = iter([scene.account.launch() for _ in range(FLEET)])
        for count in (0, DRIFTED):
            costs: dict[str, list[Cost]] = {UNDRIFT: [], CUSTODIAN: []}
            peaks: dict[str, list[float]] = {UNDRIFT: [], CUSTODIAN: []}
            for program in [bench.undrift, bench.sweeping_custodian] * SWEEPS:
                drifted = [next(untouched) for _ in range(count)]
                scene.account.drift(drifted)
                with scene.start(program) as running:
                    cost = running.send(event("direct/schedule"))
                    done = 0
                    while messages := queued(cost.calls)[done:]:
                        cost += running.send(messages[0])
                        done += 1
                    peaks[program.name].append(running.peak_mib)
                assert any(call.name == "DescribeInstances" for call in cost.calls), "there was no sweep"
                scene.account.check_repaired(drifted)
                costs[program.name].append(cost)
            what = f"a sweep of {FLEET:,} instances, {count} drifted"
            bench.table.add(f"CPU from exec through {what}, ms", cpu(costs), Target(1 / 10, CUSTODIAN))
        bench.table.add("Peak memory of that sweep, MiB", peaks, Target(1 / 5, CUSTODIAN))
        bench.table.add("Calls of that sweep", calls(costs))


PARTS = {part.__name__: part for part in (events, latency, trips, documents, quiet, sweep)}

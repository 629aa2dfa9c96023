"""The figures, and whether each target is met."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

UNDRIFT, CUSTODIAN, FLOOR = COLUMNS = ("undrift", "Custodian", "floor")


@dataclass(frozen=True)
class Target:
    """undrift's median is at most `limit`, or that many times the median of `rival`."""

    limit: float
    rival: str | None = None


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(ratio: float) -> str:
    return f"1/{_number(1 / ratio)}" if 0 < ratio <= 0.5 else f"{ratio:.2f}".rstrip("0").rstrip(".")


def _cell(samples: Sequence[float]) -> str:
    if not samples:
        return ""
    median = _number(statistics.median(samples))
    if min(samples) == max(samples):
        return median
    low, _, high = statistics.quantiles(samples, method="inclusive")
    return median if low == high else f"{median} ({_number(low)} to {_number(high)})"


class Table:
    """Prints Markdown, a row at a time."""

    def __init__(self) -> None:
        self.missed = 0
        print(f"| Median (quartiles) | n | {' | '.join(COLUMNS)} | Target |\n|{'---|' * 6}")

    def add(self, measure: str, samples: Mapping[str, Sequence[float]], *targets: Target) -> None:
        cells = [_cell(samples.get(column, [])) for column in COLUMNS]
        verdicts = "; ".join(self._judge(samples, target) for target in targets)
        print(f"| {measure} | {len(samples[UNDRIFT])} | {' | '.join(cells)} | {verdicts} |", flush=True)

    def _judge(self, samples: Mapping[str, Sequence[float]], target: Target) -> str:
        value, wanted = statistics.median(samples[UNDRIFT]), f"≤ {target.limit:g}"
        if target.rival:
            value /= statistics.median(samples[target.rival])
            wanted = f"≤ {_ratio(target.limit)} × {target.rival}, is {_ratio(value)}"  # noqa: RUF001
        self.missed += value > target.limit
        return f"{wanted}: {'met' if value <= target.limit else '**missed**'}"

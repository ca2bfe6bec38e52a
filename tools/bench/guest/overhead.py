# SPDX-License-Identifier: GPL-2.0
"""The share of each operation's time that goes to counters, clocks and tracepoints.

The guest's clock counts instructions. The module times each kind of instrumentation in a
loop, a trace shows which kinds an operation met, and fio says how long the operation took.
"""

import math
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from harness import KiB
from harness.data import PAGE
from harness.tracing import Event, traced

from ..model import Sample
from . import data, readers
from .in_kernel import run_suite
from .trial import CLIENT, EXPORT, Trial

# Filebench's workloads, as fio's pattern and block size.
READING = {"randomread": ("randread", 8 * KiB), "filemicro_rread": ("randread", 2 * KiB)}
WRITING = {
    "randomrw": ("randrw", 8 * KiB),
    "randomwrite": ("randwrite", 8 * KiB),
    "filemicro_rwrite": ("randwrite", 2 * KiB),
}
# The event that shows each kind of instrumentation to have run.
KINDS = {
    "lookup": "note",
    "drop": "note",
    "miss": "miss",
    "bypass": "bypass",
    "read_done": "hit",
    "fill_done": "fill",
    "commit_done": "commit",
}
LOWEST_BUCKET = 1 / 8


class Operation(NamedTuple):
    nanoseconds: int
    offset: int


def run_fio(name: str, pattern: str, size: int, count: int) -> list[Operation]:
    log = Path("/tmp/fio_clat.1.log")
    readers.fio(
        *f"--name=probe --filename={CLIENT / name} --rw={pattern} --bs={size}".split(),
        *f"--number_ios={count} --fadvise_hint=random --end_fsync=1".split(),
        *"--write_lat_log=/tmp/fio --log_offset=1".split(),
    )()
    rows = (line.split(",") for line in log.read_text().splitlines())
    return [Operation(int(row[1]), int(row[4])) for row in rows]


def charge(operations: list[Operation], events: list[Event], costs: dict[str, int]) -> list[float]:
    """An event goes to the first operation on its page. The rest, such as commits, is shared."""
    first: dict[int, int] = {}
    for index, operation in enumerate(operations):
        first.setdefault(operation.offset // PAGE, index)
    charged: dict[int | None, int] = defaultdict(int)
    for event in events:
        if event.name in KINDS:
            page = event.number("offset") // PAGE if "offset" in event.fields else -1
            charged[first.get(page)] += costs[KINDS[event.name]]
    return [charged[index] + charged[None] / len(operations) for index in range(len(operations))]


def distribution(name: str, percentages: list[float]) -> Sample:
    tops = (2 ** math.floor(math.log2(max(share, LOWEST_BUCKET / 2)) + 1) for share in percentages)
    return {
        f"{name}_min": min(percentages),
        f"{name}_mean": fmean(percentages),
        f"{name}_max": max(percentages),
        f"{name}_histogram": sorted(Counter(tops).items()),
    }


def measure(trial: Trial) -> None:
    warm = data.large_files(EXPORT, trial.job.scaled(32))
    cold = data.large_files(EXPORT, trial.job.scaled(32), label="other")

    def sample(state: str, name: str, pattern: str, size: int, expected: str = "") -> None:
        with traced() as events:
            operations = run_fio(name, pattern, size, trial.job.scaled(2000))
            trial.backend.flush()
        met = Counter(event.name for event in events)
        assert not expected or met[expected] >= len(operations) / 4, f"{state} met only {met}"
        always_on, every_event = charge(operations, events, off), charge(operations, events, on)
        times = [operation.nanoseconds for operation in operations]
        # Without the events the operation would have been shorter by their cost.
        rows = list(zip(always_on, every_event, times, strict=True))
        trial.samples.append(
            {
                "backend": trial.name,
                "state": state,
                "operations": len(times),
                "mean_ns": fmean(times),
                "events": met,
                "costs": {kind: [off[kind], on[kind]] for kind in off},
                **distribution("always_on", [100 * a / (time - e + a) for a, e, time in rows]),
                **distribution("traced", [100 * e / time for _, e, time in rows]),
            }
        )
        trial.chill()

    with trial.mounted():
        off = run_suite("bench_probe_cost")
        with traced(keep=False):
            on = run_suite("bench_probe_cost")
        sample("randomread, cold", cold.names[0], *READING["randomread"], expected="fill_done")
        readers.cat(warm)()
        trial.chill()
        for state, shape in READING.items():
            sample(state, warm.names[0], *shape, expected="read_done")
        for state, shape in WRITING.items():
            sample(state, warm.names[0], *shape)
    # NFS keeps files that are open for writing away from any cache. SMB does not.
    with trial.mounted("smb"):
        for state, shape in WRITING.items():
            sample(f"{state}, SMB", warm.names[0], *shape)

# SPDX-License-Identifier: GPL-2.0
"""What Larder aims for, and whether a result meets it."""

import contextlib
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ..model import CACHEFILES, DISKS, LARDER, NONE, REAL_JOBS, setting, with_image
from .results import KiB, MiB, Result

AT_MOST, AT_LEAST = "<=", ">="
FULL_TREE_READS_PER_FILE = 2000 / 20443
# Below this, the few small writes of one commit decide the mean.
ENOUGH_TO_GATHER = 8 * MiB


class Target(NamedTuple):
    what: str
    # One figure, or one for each round.
    figure: Callable[[], float | list[float]]
    relation: str
    limit: float


class Verdict(NamedTuple):
    job: str
    what: str
    figure: float
    relation: str
    limit: float
    met: bool
    # The ratios of which figure is the median, if it is one.
    rounds: list[float]


def ratio(
    result: Result, top: tuple[str, str], bottom: tuple[str, str], metric: str = "seconds"
) -> Callable[[], list[float]]:
    """Compares only passes of the same round, as the host's speed drifts between rounds."""

    def of_each_round() -> list[float]:
        tops, bottoms = result.by_round(*top, metric), result.by_round(*bottom, metric)
        if ratios := [tops[number] / bottoms[number] for number in tops if number in bottoms]:
            return ratios
        raise LookupError(f"no round has both {top} and {bottom}")

    return of_each_round


def per_byte(result: Result, state: str, metric: str) -> Callable[[], float]:
    return lambda: result.median(LARDER, state, metric) / result.median(LARDER, state, "bytes")


def speed(result: Result, state: str, factor: float = 1) -> Target:
    figure = ratio(result, (CACHEFILES, state), (LARDER, state))
    return Target(f"{state}: speed over cachefiles'", figure, AT_LEAST, factor)


def gathering(result: Result, state: str) -> Iterator[Target]:
    dropped = partial(result.median, LARDER, state, "larder_dropped_bytes")
    yield Target(f"{state}: bytes dropped", dropped, AT_MOST, 0)
    if any(sample["bytes"] >= ENOUGH_TO_GATHER for sample in result.select(LARDER, state)):
        what = f"{state}: mean write, KiB"
        yield Target(what, lambda: result.mean_write(LARDER, state) / KiB, AT_LEAST, 256)


def cat(result: Result) -> Iterator[Target]:
    if result.job.plain:
        yield from (speed(result, "cold"), speed(result, "warm"), *gathering(result, "cold"))
    elif bandwidth := DISKS[result.job.disk].bytes_per_second:
        seconds = per_byte(result, "warm", "seconds")
        what = "warm: % of the disk's bandwidth"
        yield Target(what, lambda: 100 / seconds() / bandwidth, AT_LEAST, 90)


def tar(result: Result) -> Iterator[Target]:
    if result.job.disk == "hdd" and result.job.link == "loopback":
        yield speed(result, "warm", 4)
    if not result.job.plain:
        return
    for state, limit in (("warm", 0.75), ("cold", 1.3)):
        figure = ratio(result, (LARDER, state), (NONE, "cold"))
        yield Target(f"{state}: time over no cache's", figure, AT_MOST, limit)
    yield from (speed(result, "warm", 2), speed(result, "shuffled"))
    reads = partial(result.median, LARDER, "warm", "reads")
    files = result.samples[0]["files"]
    yield Target("warm: disk reads", reads, AT_MOST, round(files * FULL_TREE_READS_PER_FILE))
    written = per_byte(result, "cold", "written_bytes")
    yield Target("cold: bytes written per byte", written, AT_MOST, 1.15)
    yield from gathering(result, "cold")


def fio(result: Result) -> Iterator[Target]:
    if result.job.plain:
        yield from (speed(result, "cold"), speed(result, "warm"))
        if result.job.workload == "parallel":
            yield from gathering(result, "cold")


def scattered(result: Result) -> Iterator[Target]:
    for metric, name, limit in (("seconds", "time", 1.5), ("reads", "disk reads", 2)):
        figure = ratio(result, (LARDER, "second read"), (LARDER, "filled in order"), metric)
        yield Target(f"second read: {name} over in order", figure, AT_MOST, limit)


def fetch(result: Result) -> Iterator[Target]:
    for state in result.states():
        sent = per_byte(result, state, "server_bytes")
        yield Target(f"{state}: server bytes per byte", sent, AT_MOST, 1.01)


def fills(result: Result) -> Iterator[Target]:
    for state in result.states():
        if not state.endswith("warm"):
            yield from gathering(result, state)


def commit(result: Result) -> Iterator[Target]:
    for state in result.states():
        if state.startswith("4 MiB,"):
            figure = ratio(result, (LARDER, state), (LARDER, "4 MiB"), "written_bytes")
            yield Target(f"{state}: bytes written over 4 MiB's", figure, AT_MOST, 1.1)


def store(result: Result) -> Iterator[Target]:
    seconds = per_byte(result, "slow writes", "seconds")
    yield Target("slow writes: MiB/s of larderctl warm", lambda: 1 / seconds() / MiB, AT_LEAST, 32)
    yield Target("slow start: seconds", partial(result.median, LARDER, "slow start"), AT_MOST, 4)
    jobs = partial(result.median, LARDER, "jobs in turn")
    what = "jobs in turn: disk reads per file"
    yield Target(what, lambda: jobs("reads") / jobs("files"), AT_MOST, 0.3)
    for state, limit in (("jobs in turn", 1.3), ("little memory", 2)):
        read = per_byte(result, state, "read_bytes")
        yield Target(f"{state}: bytes read per byte", read, AT_MOST, limit)


def commands(result: Result) -> Iterator[Target]:
    for state in result.states():
        peak = partial(result.median, LARDER, state, "many")
        yield Target(f"{state}: peak bytes of memory", peak, AT_MOST, 32 * MiB)


def overhead(result: Result) -> Iterator[Target]:
    for state in result.states():
        for part, limit in (("always_on", 1), ("traced", 5)):
            share = partial(result.median, LARDER, state, part)
            yield Target(f"{state}: {part.replace('_', ' ')}, %", share, AT_MOST, limit)


def instructions(result: Result) -> Iterator[Target]:
    if result.job.scale == 1:
        billions = partial(result.median, LARDER, "large file, warm", "cpu_seconds")
        yield Target("large file, warm: billion instructions", billions, AT_MOST, 0.18)


def real_job(result: Result) -> Iterator[Target]:
    # A first read has to wait for the server, whatever the cache.
    factor = 1 if result.job.workload == "first" else 2
    yield from (speed(result, state, factor) for state in result.states())
    if result.job.workload == "source":
        state = setting("distant", "ssd")
        figure = ratio(result, (CACHEFILES, state), (with_image(LARDER), state))
        yield Target(f"{state}: an image's speed over cachefiles'", figure, AT_LEAST, 20)


TARGETS = {
    **dict.fromkeys(REAL_JOBS, real_job),
    "cat100": cat,
    "cat200": cat,
    "tar": tar,
    "tree": tar,
    "random": fio,
    "parallel": fio,
    "scattered": scattered,
    "fetch": fetch,
    "saturated": fills,
    "commit": commit,
    "bursts": fills,
    "store": store,
    "commands": commands,
    "overhead": overhead,
    "instructions": instructions,
}


def judge(result: Result) -> list[Verdict]:
    verdicts = []
    for what, measure, relation, limit in (
        TARGETS[result.job.workload](result) if result.samples else ()
    ):
        # A target is left out if a backend or state that it needs was not run.
        with contextlib.suppress(LookupError):
            measured = measure()
            figure = statistics.median(measured) if isinstance(measured, list) else measured
            rounds = measured if isinstance(measured, list) else []
            met = figure <= limit if relation == AT_MOST else figure >= limit
            verdicts.append(Verdict(result.title, what, figure, relation, limit, met, rounds))
    return verdicts

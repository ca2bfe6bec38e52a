# SPDX-License-Identifier: GPL-2.0
"""The monitoring files, other than Larder's stats."""

from pathlib import Path
from typing import NamedTuple

PROC = Path("/proc/fs/larder")


class Latency(NamedTuple):
    operations: int
    min_ns: int
    mean_ns: int
    max_ns: int
    total_ns: int
    # From a bucket's upper bound to its count.
    histogram: dict[int, int]


def latency() -> dict[str, Latency]:
    lines = [line.split() for line in (PROC / "latency").read_text().splitlines()]
    found = {}
    for (name, *summary), (_, _, *buckets) in zip(lines[::2], lines[1::2], strict=True):
        values = dict(zip(summary[::2], map(int, summary[1::2]), strict=True))
        pairs = (bucket.split(":") for bucket in buckets)
        histogram = {int(bound): int(count) for bound, count in pairs}
        found[name] = Latency(values.pop("count"), histogram=histogram, **values)
    return found


def volumes() -> list[dict[str, str]]:
    """One dictionary for each volume, from column name to text."""
    header, *lines = (line.split() for line in (PROC / "volumes").read_text().splitlines())
    return [dict(zip(header, line, strict=True)) for line in lines]


def fscache_stats() -> dict[str, int]:
    """/proc/fs/fscache/stats, with names such as IO.rd."""
    lines = (line.partition(":") for line in Path("/proc/fs/fscache/stats").read_text().split("\n"))
    pairs = ((row.strip(), *word.split("=")) for row, _, words in lines for word in words.split())
    return {f"{row}.{name}": int(value) for row, name, value in pairs}

# SPDX-License-Identifier: GPL-2.0
"""The workloads that read files. host/plans.py describes them; sizes are for scale 1."""

import os
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import KiB, MiB, run
from harness.system import mount, unmount

from . import data, meters, readers
from .data import TREE_FILES, Files
from .trial import EXPORT, Reader, Source, Trial, server_for

READERS = 16
# What saturated leaves for the page cache, the cache and all else.
MEMORY_LEFT = 128 * MiB
# (rsize, read_ahead_kb)
FETCH_SETTINGS = [(32 * KiB, 4096), (64 * KiB, 128), (256 * KiB, 8192), (MiB, 15360)]


def short_passes(trial: Trial) -> int:
    """Passes that are short beside their set-up give each round a median of its own."""
    return 3 if trial.job.repeat > 1 else 1


def cold_then_warm(
    trial: Trial, files: Files, reader: Reader, page_cache: bool = False, warm_passes: int = 1
) -> None:
    trial.measure("cold", Source.SERVER, files, reader)
    if page_cache:
        trial.measure("page cache", Source.PAGE_CACHE, files, reader)
    for _ in range(warm_passes if trial.backend.stores else 0):
        trial.chill()
        trial.measure("warm", Source.DISK, files, reader)
    trial.verify(files)


def cat(trial: Trial, mebibytes: int) -> None:
    files = data.large_files(EXPORT, trial.job.scaled(mebibytes))
    with trial.mounted():
        cold_then_warm(trial, files, readers.cat(files), trial.job.plain, short_passes(trial))


def tar(trial: Trial) -> None:
    top, files = data.tree(EXPORT, trial.job.scaled(TREE_FILES))
    with trial.mounted():
        cold_then_warm(trial, files, readers.tar(top), page_cache=trial.job.plain)


def shuffled(trial: Trial) -> None:
    top, files = data.tree(EXPORT, trial.job.scaled(TREE_FILES))
    some = data.select(EXPORT, random.Random(0).sample(files.names, len(files.names) // 20 + 1))
    with trial.mounted():
        cold_then_warm(trial, files, readers.tar(top))
        if not trial.backend.stores:
            # No backend can make the warm tar faster than this.
            trial.chill()
            trial.measure("opens only", Source.NOWHERE, files, readers.opens(top))
        for _ in range(short_passes(trial)):
            trial.chill()
            trial.measure("shuffled", Source.DISK, some, readers.cat(some))
        trial.verify(some)


def random_reads(trial: Trial) -> None:
    whole = data.large_files(EXPORT, trial.job.scaled(200))
    other = data.large_files(EXPORT, trial.job.scaled(200), label="other")
    count = trial.job.scaled(4000)

    def measure(state: str, source: Source, files: Files) -> None:
        reader = readers.random_pieces(files.names[0], 4 * KiB, count, seed=1)
        trial.measure(state, source, Files(files.names, count * 4 * KiB), reader)

    with trial.mounted():
        measure("cold", Source.SERVER, other)
        if trial.backend.stores:
            readers.cat(whole)()
            for _ in range(short_passes(trial)):
                trial.chill()
                measure("warm", Source.DISK, whole)
            trial.verify(whole)


def parallel(trial: Trial) -> None:
    files = data.large_files(EXPORT, trial.job.scaled(16), READERS)
    with trial.mounted():
        cold_then_warm(trial, files, readers.side_by_side(files), warm_passes=short_passes(trial))


def scattered(trial: Trial) -> None:
    ordered = data.large_files(EXPORT, trial.job.scaled(512))
    pieces = data.large_files(EXPORT, trial.job.scaled(512), label="other")
    with trial.mounted():
        readers.cat(ordered)()
        readers.random_pieces(pieces.names[0], 16 * KiB, pieces.size // (16 * KiB), seed=1)()
        trial.chill()
        trial.measure("filled in order", Source.DISK, ordered, readers.cat(ordered))
        trial.measure("first read", Source.DISK, pieces, readers.cat(pieces))
        trial.chill()
        trial.measure("second read", Source.DISK, pieces, readers.cat(pieces))
        trial.verify(pieces)


def fetch(trial: Trial) -> None:
    cold = data.large_files(EXPORT, trial.job.scaled(64))
    partly = data.large_files(EXPORT, trial.job.scaled(64), label="other")
    for rsize, read_ahead_kb in FETCH_SETTINGS:
        setting = f"rsize {rsize // KiB}K, ahead {read_ahead_kb}K"
        with trial.mounted(options=f"rsize={rsize}", read_ahead_kb=read_ahead_kb):
            trial.measure(f"cold, {setting}", Source.SERVER, cold, readers.cat(cold))
            readers.random_pieces(partly.names[0], 4 * KiB, trial.job.scaled(200), seed=1)()
            trial.chill()
            trial.measure(f"partly, {setting}", Source.MIXED, partly, readers.cat(partly))
            trial.verify(partly)


def saturated(trial: Trial) -> None:
    first = data.large_files(EXPORT, MEMORY_LEFT // MiB, label="other")
    large = data.large_files(EXPORT, trial.job.scaled(400))
    many = data.large_files(EXPORT, trial.job.scaled(16), READERS)
    top, small = data.tree(EXPORT, trial.job.scaled(2000))
    passes = [
        ("large file", large, readers.cat(large)),
        ("small files", small, readers.tar(top)),
        (f"{READERS} readers", many, readers.side_by_side(many)),
    ]
    ballast = Path("/mnt/ballast")
    with trial.mounted():
        mount("tmpfs", "ballast", ballast, "size=100%,huge=always")
        run("fallocate", "-l", meters.memory_info()["MemAvailable"] - MEMORY_LEFT, ballast / "f")
        for state, files, reader in passes:
            readers.cat(first)()
            trial.backend.flush()
            sample = trial.measure(state, Source.SERVER, files, reader)
            sample["saturated"] = sample["reclaimed_pages"] > 0
        unmount(ballast)
    assert any(sample["saturated"] for sample in trial.samples), "memory was never short"


def commit(trial: Trial) -> None:
    def measure(state: str, mebibytes: int) -> None:
        files = data.large_files(EXPORT, mebibytes, label=f"commit{len(trial.samples)}")
        trial.measure(state, Source.SERVER, files, readers.cat(files))

    bulk = data.large_files(EXPORT, trial.job.scaled(512))
    _, small = data.tree(EXPORT, trial.job.scaled(1000))
    # Little enough that the kernel does not start writing it back.
    dirty = trial.job.scaled(128) * MiB
    with trial.mounted():
        readers.cat(data.large_files(EXPORT, 1))()
        trial.backend.flush()
        for mebibytes in (1, 4, 16):
            measure(f"{mebibytes} MiB", mebibytes)
        readers.cat(bulk)()
        readers.cat(small)()
        trial.backend.flush()
        measure(f"4 MiB, {bulk.size // MiB} MiB cached", 4)
        foreign = trial.disk.path / "foreign"
        run("dd", "if=/dev/zero", f"of={foreign}", "bs=1M", f"count={dirty // MiB}")
        assert meters.memory_info()["Dirty"] >= dirty * 0.9, "the other data is not dirty"
        measure(f"4 MiB, {dirty // MiB} MiB dirty", 4)
        os.unlink(foreign)


def bursts(trial: Trial) -> None:
    for protocol in ("smb", "9p"):
        files = data.large_files(server_for(protocol).dir, trial.job.scaled(200))
        with trial.mounted(protocol):
            trial.measure(f"{protocol}, cold", Source.SERVER, files, readers.cat(files))
            trial.chill()
            trial.measure(f"{protocol}, warm", Source.DISK, files, readers.cat(files))
            trial.verify(files)


def instructions(trial: Trial) -> None:
    """For a guest whose clock counts instructions, so that CPU seconds are billions of them."""
    workloads: dict[str, Callable[[Trial], None]] = {
        "large file": partial(cat, mebibytes=200),
        "small files": shuffled,
    }
    for kind, workload in workloads.items():
        first = len(trial.samples)
        workload(trial)
        for sample in trial.samples[first:]:
            sample["state"] = f"{kind}, {sample['state']}"

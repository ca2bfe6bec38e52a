# SPDX-License-Identifier: GPL-2.0
"""The files that the servers export, made on first use."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness import MiB, pattern, run

SOURCE = Path("/usr/src/linux")
TREE_FILES = 20443
RUN = 25


class Files(NamedTuple):
    """Names within the export, and their total size."""

    names: list[str]
    size: int


@cache
def block() -> bytes:
    # The odd length puts different bytes in every page of a file.
    return pattern(MiB + 1)


def large_files(export: Path, mebibytes: int, count: int = 1, label: str = "large") -> Files:
    names = [f"{label}-{mebibytes}-{index}" for index in range(count)]
    for name in names:
        if not (export / name).exists():
            with open(export / name, "wb") as file:
                file.write(name.encode())
                for _ in range(mebibytes):
                    file.write(block())
                file.truncate(mebibytes * MiB)
    return Files(names, count * mebibytes * MiB)


def sparse_files(export: Path, names: list[str], size: int) -> Files:
    """Holes take none of the server's memory, and NFSv3 sends them like any data."""
    for directory in {os.path.dirname(name) for name in names}:
        (export / directory).mkdir(parents=True, exist_ok=True)
    for name in names:
        with open(f"{export}/{name}", "wb", buffering=0) as file:
            file.truncate(size)
    return Files(names, len(names) * size)


def select(export: Path, names: list[str]) -> Files:
    return Files(names, sum(os.stat(f"{export}/{name}").st_size for name in names))


@cache
def source_names() -> list[str]:
    return sorted(run("find", SOURCE, "-type", "f", "-printf", r"%P\n").stdout.splitlines())


@cache
def tree(export: Path, count: int) -> tuple[str, Files]:
    """A directory with count files of the kernel's source, and those files."""
    # Runs of neighbours, evenly spread, keep the whole tree's mix of sizes and directories.
    picks = [at // RUN * RUN * TREE_FILES // count + at % RUN for at in range(count)]
    top, names = f"tree-{count}", [source_names()[at] for at in picks if at < TREE_FILES]
    (export / top).mkdir()
    run(f"tar -cC {SOURCE} -T - | tar -xmC {export / top}", stdin="\n".join(names))
    return top, select(export, [f"{top}/{name}" for name in names])


def remove_all(export: Path) -> None:
    """The export is in memory, which later jobs need."""
    tree.cache_clear()
    run("find", export, "-mindepth", "1", "-delete")

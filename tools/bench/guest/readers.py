# SPDX-License-Identifier: GPL-2.0
"""The programs whose reading is timed."""

import json
import subprocess

from harness import run

from .data import Files
from .trial import CLIENT, Reader


def command(*words: object) -> Reader:
    def read() -> None:
        run(*words)

    return read


def cat(files: Files) -> Reader:
    """Without a shell, whose start would take a quarter of a warm pass."""

    def read() -> None:
        with open("/dev/zero", "wb") as sink:
            subprocess.run(["cat", "--", *files.names], cwd=CLIENT, stdout=sink, check=True)

    return read


def tar(top: str) -> Reader:
    # Given /dev/null, tar would not read the files.
    return command("tar", "-cf", "/dev/zero", "-C", CLIENT, top)


def opens(top: str) -> Reader:
    """Walks the tree and opens each file, as tar does, but reads none."""
    return command("find", CLIENT / top, "-type", "f", "-exec", "head", "-qc0", "{}", "+")


def fio(*options: str) -> Reader:
    """Buffered I/O, timed without fio's start-up."""
    common = "--thread --ioengine=psync --invalidate=0 --allow_file_create=0 --group_reporting"
    # fio's own clock would take a second to calibrate.
    common += " --clocksource=clock_gettime"

    def read() -> float:
        output = run("fio", "--output-format=json", *common.split(), *options).stdout
        group = json.loads(output[output.index("{") :])["jobs"][0]
        return float(max(group["read"]["runtime"], group["write"]["runtime"])) / 1000

    return read


def random_pieces(name: str, piece: int, count: int, seed: int) -> Reader:
    """No piece is read twice, and the kernel reads nothing ahead."""
    options = f"--name=random --readonly --rw=randread --fadvise_hint=random --randseed={seed}"
    return fio(
        *options.split(), f"--bs={piece}", f"--number_ios={count}", f"--filename={CLIENT / name}"
    )


def side_by_side(files: Files) -> Reader:
    """One thread for each file."""
    jobs = [(f"--name={name}", f"--filename={CLIENT / name}") for name in files.names]
    options = "--readonly --rw=read --bs=128k --fadvise_hint=0"
    return fio(*options.split(), *(word for job in jobs for word in job))

# SPDX-License-Identifier: GPL-2.0
"""Where the guest's CPUs spend a pass."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from harness import run

RECORDING = "/tmp/perf.data"
SYMBOLS_SHOWN = 25


def print_report(title: str, key: str, lines: int) -> None:
    report = run("perf", "report", "-qi", RECORDING, "--stdio", "--sort", key).stdout
    print(title, *(line.rstrip()[:150] for line in report.splitlines()[:lines] if line), sep="\n")


@contextmanager
def recorded(options: str) -> Iterator[None]:
    """perf samples all CPUs for the length of a with block, into RECORDING."""
    (orders, send), (receive, answers) = os.pipe(), os.pipe()
    command = f"perf record -qaNB {options} -D -1 --control fd:{orders},{answers}"
    perf = subprocess.Popen([*command.split(), "-o", RECORDING], pass_fds=(orders, answers))
    os.close(orders)
    os.close(answers)
    with open(send, "wb", buffering=0) as control, open(receive, "rb", buffering=0) as answer:
        control.write(b"enable\n")
        assert answer.read(16), "perf did not start"
        yield
        perf.send_signal(signal.SIGINT)
        perf.wait()


@contextmanager
def profiled(state: str, enabled: bool) -> Iterator[None]:
    if not enabled:
        yield
        return
    with recorded("-e cpu-clock -F 499"):
        yield
    print_report(f"Profile of '{state}', by object:", "dso", 4)
    print_report("by task:", "comm", 6)
    print_report("by function:", "sym", SYMBOLS_SHOWN)

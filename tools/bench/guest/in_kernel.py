# SPDX-License-Identifier: GPL-2.0
"""Measurements that the module's KUnit build makes itself."""

from pathlib import Path

from harness import KernelLog, run

from .trial import Trial

SUITES = Path("/sys/kernel/debug/kunit")
PREFIX = "larder-bench: "


def run_suite(suite: str) -> dict[str, int]:
    """Run a suite of the loaded module, and return the figures that it logs."""
    log = KernelLog()
    (SUITES / suite / "run").write_text("1")
    outcome = (SUITES / suite / "results").read_text()
    assert "not ok" not in outcome, "\n".join([outcome, *log.lines(PREFIX)])
    lines = (line.partition(PREFIX)[2].split() for line in log.lines(PREFIX))
    figures = {name: int(value) for name, value in lines}
    assert figures, f"{suite} measured nothing"
    return figures


def scale(trial: Trial) -> None:
    run("modprobe", "larder")
    trial.samples.append({"backend": trial.name, "state": "scale", **run_suite("bench_scale")})
    run("rmmod", "larder")

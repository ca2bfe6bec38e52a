# SPDX-License-Identifier: GPL-2.0
"""Choose tests, build what they need, run them in parallel, and count."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness.cases import ARM64_KERNELS, Case, all_cases

from . import guests, units
from .batches import Times, make_batches
from .report import TESTING, Report, Selection

Job = Callable[[Report], None]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/testing/run-tests", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="parts of test names, or kunit[.SUITE[.CASE]], or cargo[.CRATE[.TEST]]",
    )
    parser.add_argument(
        "--kernel", default="test", help="as for tools/testing/vm; with --wide, only its tests"
    )
    parser.add_argument("--wide", action="store_true", help="the tests of make test-wide")
    parser.add_argument("--guests-only", action="store_true", help="no cargo or host tests")
    parser.add_argument("--jobs", type=int, help="guests at a time; by default as the cores allow")
    parser.add_argument("--smp", action="store_true", help="two processors for every test")
    parser.add_argument("--verbose", action="store_true", help="show what passing tests print")
    parser.add_argument("--list", action="store_true", help="list the guest tests and stop")
    arguments = parser.parse_args()
    if arguments.jobs is not None and arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    arguments.smp |= arguments.wide or arguments.kernel != "test"
    arguments.jobs = arguments.jobs or default_jobs(arguments.smp)
    return arguments


def choose_cases(selection: Selection, kernel: str, wide: bool) -> list[Case]:
    """On the debug kernel only marked cases run, unless others are asked for by name."""
    cases = [case for case in all_cases() if selection.wants(case.name)]
    cases = [case for case in cases if case.wide_on == (kernel if wide else "")]
    if kernel == "stock":
        cases = [case for case in cases if case.stock]
    if kernel != "debug":
        return [case for case in cases if not case.debug_only]
    return [case for case in cases if case.debug or selection.patterns]


def guest_jobs(
    selection: Selection, kernel: str, arguments: argparse.Namespace, times: Times
) -> list[Job]:
    """It also builds what they need."""
    wide = arguments.wide
    cases = choose_cases(selection, kernel, wide)
    group = f"{kernel}.kunit" if wide else "kunit"
    # Debian's kernel has no KUnit.
    suites = selection.within(group) if kernel != "stock" else []
    if cases and wide and kernel == "stock":
        build("packages", "wide")
    if cases:
        build("boot", kernel, "plain")
    if suites:
        build("boot", kernel, "kunit")
    jobs: list[Job] = [partial(units.run_kunit, kernel, group, only) for only in suites]
    # With two each, a job that ends early finds more to do. The debug kernel boots too slowly.
    shares = arguments.jobs * (1 if kernel == "debug" else 2)
    batches = make_batches(cases, times, shares, arguments.smp)
    return jobs + [partial(guests.run_batch, batch, kernel) for batch in batches]


def cargo_jobs(selection: Selection) -> list[Job]:
    chosen = [
        (crate, only) for crate in units.crates() for only in selection.within(f"cargo.{crate}")
    ]
    return [partial(units.run_crates, chosen)] if chosen else []


def script_jobs(selection: Selection) -> list[Job]:
    scripts = units.host_scripts().items()
    return [partial(units.run_host_script, n, s) for n, s in scripts if selection.wants(n)]


def build(*what: str) -> None:
    """Build in the foreground, so that progress and compiler errors show, and only once."""
    command = [str(TESTING / "build"), *what]
    if subprocess.run(command, check=False).returncode:
        sys.exit("0 passed, 1 failed")


def default_jobs(smp: bool) -> int:
    """While memory lasts. A guest with one processor is idle for a third of its time."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cores = len(os.sched_getaffinity(0))
    return max(1, min(cores if smp else cores * 3 // 2, memory >> 32, 8))


def main() -> int:
    # Interrupting must not wait for the queued jobs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = parse_arguments()
    all_wide = arguments.wide and arguments.kernel == "test"
    kernels = ("stock", *ARM64_KERNELS) if all_wide else (arguments.kernel,)
    selection = Selection(tuple(filter(None, ",".join(arguments.names).split(","))))
    if arguments.list:
        for kernel in kernels:
            for case in choose_cases(selection, kernel, arguments.wide):
                print(case.name)
        return 0

    run = "wide" if arguments.wide else arguments.kernel
    times = Times(Path(os.environ["LARDER_CACHE"], f"times-{run}.json"))
    jobs: list[Job] = []
    if all_wide and selection.wants("package"):
        jobs.append(units.run_package_test)
    for kernel in kernels:
        jobs += guest_jobs(selection, kernel, arguments, times)
    if "test" in kernels and not arguments.guests_only:
        jobs = cargo_jobs(selection) + jobs + script_jobs(selection)
    if not jobs:
        sys.exit(f"no test on {' or '.join(kernels)} matches {', '.join(selection.patterns)}")

    report = Report(arguments.verbose)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(lambda job: job(report), jobs))
    times.save(report.seconds)
    report.finish()
    return 1 if report.failed or not report.passed else 0


sys.exit(main())

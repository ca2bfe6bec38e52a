# SPDX-License-Identifier: GPL-2.0
"""The share of a workload's instructions that goes to counters, clocks and tracepoints.

The guest's clock counts instructions, so perf's timer samples them evenly. Each workload runs
once, with every event enabled, and each sample's stack tells what it belongs to.
"""

import re
from pathlib import Path

from harness import KiB, run
from harness.tracing import traced

from . import data, readers
from .profiler import RECORDING, recorded
from .trial import CLIENT, EXPORT, Trial

# Filebench's workloads, as fio's pattern and block size.
READING = {"randomread": ("randread", 8 * KiB), "filemicro_rread": ("randread", 2 * KiB)}
WRITING = {"randomrw": ("randrw", 8 * KiB), "filemicro_rwrite": ("randwrite", 2 * KiB)}
EVENT = re.compile(r"larder_emit_|__traceiter_larder|trace_event_raw_event_larder")
ALWAYS_ON = re.compile(r"larder_count|Metrics.*record|ktime_get\n.*larder")
# Instructions from one sample to the next. It is prime, so as not to fall in step with a loop.
PERIOD = 19_997
# Enough frames to get from the trace buffer's code to the event.
SETTINGS = {"perf_event_max_stack": 8, "perf_cpu_time_max_percent": 0}


def busy_stacks() -> list[str]:
    """Those from the module's first work to its last, which leaves out fio's start."""
    text = run("perf", "script", "-i", RECORDING, "-F", "comm,ip,sym", "--no-demangle").stdout
    stacks = [stack for stack in text.split("\n\n") if not stack.lstrip().startswith("perf")]
    own = [index for index, stack in enumerate(stacks) if "larder" in stack]
    assert own, "the workload did not reach the module"
    return stacks[own[0] : own[-1] + 1]


def measure(trial: Trial) -> None:
    warm = data.large_files(EXPORT, trial.job.scaled(32))
    cold = data.large_files(EXPORT, trial.job.scaled(32), label="other")
    for setting, value in SETTINGS.items():
        Path("/proc/sys/kernel", setting).write_text(f"{value}\n")

    def sample(state: str, name: str, pattern: str, size: int, expected: str = "") -> None:
        count, before = trial.job.scaled(4000), trial.backend.counters()
        reader = readers.fio(
            *f"--name=probe --filename={CLIENT / name} --rw={pattern} --bs={size}".split(),
            *f"--number_ios={count} --fadvise_hint=random --end_fsync=1".split(),
        )
        with traced(keep=False), recorded(f"-g -e cpu-clock:I -c {PERIOD} -m 8M"):
            reader()
        if expected:
            met = trial.backend.counters()[expected] - before[expected]
            assert met >= count / 4, f"{state} had only {met} {expected}"
        stacks = busy_stacks()
        plain = [stack for stack in stacks if not EVENT.search(stack)]
        probes = sum(bool(ALWAYS_ON.search(stack)) for stack in plain)
        assert not expected or (probes and len(plain) < len(stacks)), "no probe was recognised"
        trial.samples.append(
            {
                "backend": trial.name,
                "state": state,
                "samples": len(stacks),
                "always_on": 100 * probes / len(plain),
                "traced": 100 * (probes + len(stacks) - len(plain)) / len(stacks),
            }
        )
        trial.chill()

    with trial.mounted():
        sample("randomread, cold", cold.names[0], *READING["randomread"], "stored_requests")
        readers.cat(warm)()
        trial.chill()
        for state, shape in READING.items():
            sample(state, warm.names[0], *shape, "hit_requests")
    # NFS keeps files that are open for writing away from any cache. SMB does not.
    with trial.mounted("smb"):
        for state, shape in WRITING.items():
            sample(f"{state}, SMB", warm.names[0], *shape)

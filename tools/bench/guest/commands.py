# SPDX-License-Identifier: GPL-2.0
"""The peak memory of larderctl's file commands, with the real module and a real server."""

import subprocess
import time
from pathlib import Path

from harness import KiB, run

from . import data
from .trial import CLIENT, EXPORT, Trial

FILES = 20_000


def peak_memory(*arguments: object) -> int:
    """The figure that wait reports would include this process's own memory, up to the exec."""
    command = ["larderctl", *map(str, arguments)]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if "VmHWM:" in status:
                peak = int(status.partition("VmHWM:")[2].split()[0]) * KiB
            time.sleep(0.05)
    assert process.returncode == 0 and peak, f"{command} exited with {process.returncode}"
    return peak


def run_commands(trial: Trial, count: int) -> dict[str, int]:
    top = f"files-{count}"
    files = data.sparse_files(EXPORT, [f"{top}/{number:07}" for number in range(count)], KiB)
    with trial.mounted():
        peaks = {"dataset add": peak_memory("dataset", "add", top, CLIENT / top)}
        trial.chill()
        peaks["resident"] = peak_memory("resident", "--require", "100%", CLIENT / top)
        with trial.share.traffic() as traffic:
            trial.verify(files)
        assert traffic.bytes == 0, f"the server sent {traffic.bytes} bytes of the dataset"
        run("larderctl", "dataset", "remove", top)
    return peaks


def measure(trial: Trial) -> None:
    count = trial.job.scaled(FILES)
    few, many = run_commands(trial, max(1, count // 4)), run_commands(trial, count)
    for command in few:
        sample = {"backend": trial.name, "state": command, "files": count}
        trial.samples.append({**sample, "few": few[command], "many": many[command]})

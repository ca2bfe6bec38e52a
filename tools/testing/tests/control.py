# SPDX-License-Identifier: GPL-2.0
"""Steering a loaded module without starting a process."""

import fcntl
from pathlib import Path

PARAMETERS = Path("/sys/module/larder/parameters")
LARDER_IOC_SYNC = 0xDA07


def configure(**parameters: object) -> None:
    for name, value in parameters.items():
        (PARAMETERS / name).write_text(f"{value}\n")


def commit() -> None:
    """Like Larder.settle, but without waiting for the timer."""
    with open("/dev/larder", "rb") as device:
        fcntl.ioctl(device, LARDER_IOC_SYNC)

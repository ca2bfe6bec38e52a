# SPDX-License-Identifier: GPL-2.0
"""The guest kernel's log, page cache and leak detector."""

import os
import re
import time
from pathlib import Path

from .system import mounts, wait_for

FAULT_PATTERNS = Path(__file__).parent.parent / "config/faults"
KMEMLEAK = Path("/sys/kernel/debug/kmemleak")
KMEMLEAK_MIN_AGE = 5
NFSD_CLIENTS = Path("/proc/fs/nfsd/clients")
SESSION_END_SECONDS = 5


def has_session(client: Path) -> bool:
    """An NFSv4.0 client has none, and stays listed until its lease runs out."""
    try:
        return "minor version: 0" not in (client / "info").read_text()
    except OSError:  # It is on its way out.
        return True


def let_last_session_end() -> None:
    """nfsd's slot shrinker spins for ever if the last NFSv4.1 session ends while it runs.

    A session can outlive umount. One that outlives this wait too is held on purpose.
    """
    if not any(mount.fstype == "nfs4" for mount in mounts()):
        deadline = time.monotonic() + SESSION_END_SECONDS
        while any(map(has_session, NFSD_CLIENTS.glob("*"))) and time.monotonic() < deadline:
            time.sleep(0.01)


def drop_caches() -> None:
    """Drop clean pages, dentries and inodes. Nothing is synced on the cache's behalf."""
    let_last_session_end()
    Path("/proc/sys/vm/drop_caches").write_text("3")


def find_leaks() -> str:
    """kmemleak's report. It lists an object once it is old enough and two scans agree."""
    KMEMLEAK.write_text("scan")
    time.sleep(KMEMLEAK_MIN_AGE)
    KMEMLEAK.write_text("scan")
    return KMEMLEAK.read_text()


class KernelLog:
    """The kernel's messages from the moment this object was made."""

    def __init__(self) -> None:
        self._device = open("/dev/kmsg", "rb", buffering=0)
        os.set_blocking(self._device.fileno(), False)
        self._device.seek(0, os.SEEK_END)
        self._lines: list[str] = []

    def lines(self, pattern: str = "") -> list[str]:
        """The messages so far in which the regular expression is found."""
        while True:
            try:
                record = self._device.read(8192)
            except BrokenPipeError:  # The ring has overtaken us.
                continue
            if not record:
                return [line for line in self._lines if re.search(pattern, line)]
            self._lines.append(record.decode().partition(";")[2].partition("\n")[0])

    def wait_for(self, pattern: str, timeout: float = 60) -> str:
        return wait_for(lambda: self.lines(pattern), f"the log line {pattern!r}", timeout)[0]

    def faults(self) -> list[str]:
        patterns = [p for p in FAULT_PATTERNS.read_text().splitlines() if not p.startswith("#")]
        return self.lines(f"^({'|'.join(patterns)})")

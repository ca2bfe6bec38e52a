# SPDX-License-Identifier: GPL-2.0
"""larderctl and files that changed too recently to be stored."""

import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import KiB, test, wait_for
from tests.control import configure
from tests.larderctl import ctl, report, start

NAMES = [f"file{number}" for number in range(20)]
SIZE = 10 * KiB


@contextmanager
def waiting(*arguments):
    """Run larderctl until it says that it waits. It must say nothing more."""
    messages = Path("/tmp/larderctl.stderr")
    with messages.open("w") as stderr:
        process = subprocess.Popen(
            ["larderctl", *arguments], stdout=subprocess.DEVNULL, stderr=stderr
        )
    try:
        wait_for(lambda: "\n" in messages.read_text(), "larderctl to say that it waits", 20)
        yield process
    finally:
        process.kill()
        process.wait()
    (message,) = messages.read_text().splitlines()
    assert "waiting" in message and "3600 s" in message


@test(each=["warm", "pin"])
def fresh_files_are_waited_for_with_one_notice(g, command):
    start(g, "--settle", 3600)
    share = g.share()
    for name in NAMES:
        share.put(name, SIZE)
    with share.traffic() as traffic, waiting(command, share.path) as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == -signal.SIGTERM
    assert traffic.bytes == 0

    with share.traffic() as traffic, waiting(command, share.path) as process:
        configure(settle=1)
        assert process.wait(60) == 0
    assert traffic.bytes == len(NAMES) * SIZE
    share.remount()
    assert share.verify(*NAMES) == 0

    # Nothing is missing, so there is nothing to wait for.
    configure(settle=3600)
    assert ctl(command, share.path).stderr == ""


@test()
def metrics_count_recent_misses_and_explain_every_name(g):
    start(g, "--settle", 3600)
    share = g.share()
    share.put("file", SIZE)
    assert share.verify("file") == SIZE
    families = {family["name"]: family for family in report("metrics")}
    assert families["larder_recent_bytes_total"]["samples"][0]["value"] == SIZE
    assert families["larder_recent_requests_total"]["samples"][0]["value"] > 0
    unexplained = [name for name, family in families.items() if "/proc/" in family["help"]]
    assert not unexplained, f"add {unexplained} to larderctl's metrics/meanings.rs"

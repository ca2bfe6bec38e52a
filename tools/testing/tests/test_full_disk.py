# SPDX-License-Identifier: GPL-2.0
"""The state is full exactly while the filesystem has no room for the cache."""

from harness import KiB, MiB, commit, run, test, wait_for
from harness.system import mount
from tests.control import configure
from tests.hardship import crowded
from tests.workload import FileSet

UNITS = ["blocks", "inodes"]
NOTICED = 15


def small_disk(g):
    run("mke2fs", "-qF", "-t", "ext4", "-b", "4096", "-N", "256", g.disk.device, "128M")
    mount("ext4", g.disk.device, g.disk.path)
    return FileSet(g.share("nfs3"), "files", 2, 300 * KiB).create()


def wait_for_state(g, state):
    wait_for(lambda: g.cache.state() == state, f"the state {state}", NOTICED)


def check_stores_nothing(g, files):
    assert g.cache.state() == "full"
    assert files.read() == files.read() == files.bytes
    assert g.cache.state() == "full"
    assert g.cache.stats()["io_errors"] == 0


def check_recovers(g, files):
    wait_for_state(g, "running")
    assert files.read() == files.bytes
    g.cache.reload()
    assert files.read() == 0


@test(each=UNITS)
def from_the_start(g, unit):
    files = small_disk(g)
    # Above the stop limit, and then with nothing left even for the cache's directory.
    for percent in (3, 0):
        with crowded(g.disk, unit, percent):
            if unit == "blocks" and not percent:
                run("dd", "if=/dev/zero", f"of={g.disk.path}/rest", "bs=4k", check=False)
                run("mkdir", *(g.disk.path / str(number) for number in range(100)), check=False)
            elif not percent:
                run("touch", g.disk.path / "rest", check=False)
            g.cache.load()
            check_stores_nothing(g, files)
        check_recovers(g, files)
        g.cache.unload()
        run("rm", "-r", g.disk.path / "larder")


@test(each=UNITS)
def while_idle(g, unit):
    files = small_disk(g)
    g.cache.load()
    with crowded(g.disk, unit, 3):
        wait_for_state(g, "full")
        check_stores_nothing(g, files)
    check_recovers(g, files)


@test()
def when_writes_fail_for_want_of_space(g):
    files = small_disk(g)
    g.cache.load()
    with crowded(g.disk, "inodes", 0):
        run("touch", g.disk.path / "rest", check=False)
        # The first mount needs a new file, whatever the limits say.
        files.read()
        g.log.wait_for("larder: cannot open or create .*/volumes: .*no inodes left", NOTICED)
        check_stores_nothing(g, files)
    check_recovers(g, files)


@test()
def not_at_its_own_size(g):
    g.cache.load(size="64M", nocull="Y")
    files = FileSet(g.share("nfs3"), "files", 7, 10 * MiB).create()
    files.read()
    commit()
    assert g.cache.stats()["dropped_space_bytes"] > 0
    assert g.cache.state() == "running"
    configure(nocull="N")
    assert g.cache.state() == "running"

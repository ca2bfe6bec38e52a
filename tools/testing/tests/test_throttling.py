# SPDX-License-Identifier: GPL-2.0
"""A reader whose cgroup limits its use of the cache's disk slows nobody else."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from harness import KernelLog, KiB, MiB, commit, drop_caches, test, wait_for
from harness.monitoring import fscache_stats
from harness.system import mount
from tests import hardship

CGROUPS = Path("/mnt/cgroups")
LARGE = MiB + 100 * KiB
# Longer than Larder waits for either a read or a write.
PATIENCE = 5


def start(g, sizes, options=""):
    """Cache files, and leave neither their data nor their checksums in memory."""
    g.disk.mount(options)
    g.cache.load(size="1G")
    share = g.share("nfs3")
    for name, size in sizes.items():
        share.put(name, size)
    g.fill(share, *sizes)
    g.cache.reload(size="1G")
    return share


def hits_begun():
    return fscache_stats()["CaRdOps.RD"]


@contextmanager
def throttled_reader(g, share, name):
    """Compare a file, in a cgroup that may read next to nothing until the block ends."""
    mount("cgroup2", "none", CGROUPS)
    (CGROUPS / "cgroup.subtree_control").write_text("+io")
    group = CGROUPS / "slow"
    group.mkdir(exist_ok=True)
    device = g.disk.device.stat().st_rdev

    def limit(rate):
        (group / "io.max").write_text(f"{os.major(device)}:{os.minor(device)} rbps={rate}")

    limit(2)
    before = hits_begun()
    script = f'echo $$ >{group}/cgroup.procs && exec cmp "$@"'
    reader = subprocess.Popen(["sh", "-c", script, "-", share.path / name, share.server.dir / name])
    try:
        wait_for(lambda: hits_begun() > before, "the throttled reader to begin")
        yield reader
    finally:
        limit("max")
        differs = reader.wait()
    assert not differs
    group.rmdir()


def assert_keeps_running(g):
    end = time.monotonic() + PATIENCE
    while time.monotonic() < end:
        assert g.cache.state() == "running"
        time.sleep(0.2)


@test(debug=True)
def others_go_on(g):
    """They lie in the throttled file's segment, and share its page of checksums."""
    share = start(g, {"before": 8 * KiB, "slow": LARGE, "after": 8 * KiB, "large": LARGE})
    share.put("new", LARGE)
    log = KernelLog()
    with share.traffic() as traffic, throttled_reader(g, share, "slow") as reader:
        assert_keeps_running(g)
        assert share.verify("before", "after", "large") == 0
        assert share.verify("new") == LARGE
        wait_for(lambda: g.cache.stats()["stored_bytes"] == LARGE, "the fill")
        commit()
        drop_caches()
        assert share.verify("new") == 0
        assert reader.poll() is None, "the limit did not hold"
    assert traffic.bytes == LARGE
    assert log.lines("larder: ") == []


@test(each=["small", "journalled"])
def what_others_can_use_is_not_held_up(g, case):
    """Windows, and the page cache that data=journal reads through, are loaded for everyone."""
    size, options = (8 * KiB, "") if case == "small" else (LARGE, "data=journal")
    share = start(g, {"slow": size, "other": size}, options)
    drop_caches()
    with share.traffic() as traffic, throttled_reader(g, share, "slow") as reader:
        wait_for(lambda: reader.poll() is not None, "the shared load", 10)
        share.verify("other")
        assert g.cache.state() == "running"
    assert traffic.bytes == 0


@test()
def its_segment_can_be_deleted(g):
    share = start(g, {"slow": LARGE})
    log = KernelLog()
    with throttled_reader(g, share, "slow") as reader, hardship.crowded(g.disk, "blocks", 0):
        wait_for(lambda: g.cache.stats()["disk_bytes"] < MiB, "culling", 15)
        assert reader.poll() is None, "the limit did not hold"
    assert log.lines("not answering") == []


@test()
def a_disk_that_hangs_meanwhile_is_noticed(g):
    g.disk.use_mapper()
    share = start(g, {"slow": LARGE, "other": LARGE})
    with throttled_reader(g, share, "slow") as reader:
        assert_keeps_running(g)
        g.disk.hang()
        try:
            wait_for(lambda: g.cache.state() == "stalled", "the state to show it", 15)
            assert share.verify("other") == LARGE
        finally:
            g.disk.heal()
        wait_for(lambda: g.cache.state() == "running", "the cache to recover", 15)
        drop_caches()
        assert share.verify("other") == 0
        assert reader.poll() is None, "the limit did not hold"

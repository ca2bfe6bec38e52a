# SPDX-License-Identifier: GPL-2.0
"""status, metrics and top answer while a start, a stop or a resize waits."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import MiB, run, test, wait_for
from harness.monitoring import fscache_stats
from tests.access import opened
from tests.larderctl import NOBODY, UNWELL, ctl, mount_status, report, start


def begin(*command):
    return subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)


def assert_shown(g, state, waiting_for, words):
    wait_for(lambda: g.cache.state() == state, f"the state {state}", 15)
    wait_for(lambda: report("status", status=UNWELL)["waiting_for"] == waiting_for, waiting_for)
    assert report("status", status=UNWELL)["dir"] == str(g.cache.dir)
    for command in (["status"], ["top", "-n", 1, "-i", 0.1]):
        first = ctl(*command, status=UNWELL, user=NOBODY).stdout.splitlines()[0]
        assert state in first and words in first
    metrics = ctl("metrics", user=NOBODY).stdout
    assert "larder_up 0\n" in metrics and f'larder_state{{state="{state}"}} 1\n' in metrics


@test(each={"stop": ("larderctl", "stop"), "rmmod": ("rmmod", "larder")})
def a_dead_server_holds_up(g, command):
    g.cache.load()
    share = g.share("nfs3", "actimeo=600")
    contents = share.put("file", MiB)
    with opened(share.path / "file") as fd, ThreadPoolExecutor() as pool:
        os.fstat(fd)
        run("tc qdisc add dev lo root netem loss 100%")
        try:
            reader = pool.submit(os.pread, fd, MiB, 0)
            wait_for(lambda: fscache_stats()["Objs.rr"] and g.cache.stats()["miss_bytes"], "a miss")
            stop = begin(*command)
            assert_shown(g, "stopping", "server", "a server")
            assert mount_status(share, UNWELL)["reason"] == "not_running"
            assert stop.poll() is None
        finally:
            run("tc qdisc del dev lo root")
        assert reader.result() == contents
    assert stop.wait() == 0


@test()
def a_hung_disk_holds_up_resize_stop_and_start(g):
    g.disk.use_mapper()
    g.cache.load()
    share = g.share("nfs3")
    share.put("old", MiB)
    share.put("new", MiB)
    g.fill(share, "old")

    g.disk.hang()
    share.verify("new")
    resize = begin("larderctl", "resize", "64M")
    assert_shown(g, "stalled", None, "the disk")
    resize.wait()
    stop = begin("larderctl", "stop")
    assert_shown(g, "stopping", "disk", "its disk")
    g.disk.heal()
    assert stop.wait() == 0

    g.disk.hang()
    starting = begin("larderctl", "start", "--dir", g.cache.dir, "--settle", 0)
    assert_shown(g, "starting", "disk", "its disk")
    assert mount_status(share, UNWELL)["reason"] == "not_running"
    g.disk.heal()
    assert starting.wait() == 0
    assert start(g)["already_running"]
    share.remount()
    assert share.verify("old") == 0

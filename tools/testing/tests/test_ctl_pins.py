# SPDX-License-Identifier: GPL-2.0
"""pin and unpin release the versions that no path names, and nothing else."""

import fcntl
import os
import shutil
import struct

from harness import MiB, run, test
from tests.larderctl import FAILED, ctl, replace, report, start

LARDER_IOC_PIN = 0xC028DA03


def pinned(g):
    return g.cache.stats()["pinned_bytes"]


@test(each=["nfs4.2", "9p"])
def replaced_files_do_not_use_up_the_room(g, protocol):
    start(g, "--size", "100M")
    share = g.share(protocol)
    top, size = share.path / "app", 16 * MiB if protocol == "nfs4.2" else MiB
    share.put("app/file", size)
    ctl("pin", top)
    ways = [[("unpin", share.path), ("pin", top)], [("pin", top)], [("pin", top / "file")]]
    for release, commands in enumerate(ways * 2, 1):
        replace(share, "app/file", size, seed=release)
        share.remount()
        first, *_ = [report(*command) for command in commands]
        assert first["released"] == {"files": 1, "bytes": size}
        assert pinned(g) == size
    share.remount()
    assert share.verify("app/file") == 0


@test()
def only_what_is_known_to_be_gone_is_released(g):
    start(g)
    share = g.share()
    for name in ("a/gone", "a/linked", "a/nested/file", "ab/gone", "old/file", "pathless"):
        share.put(name, MiB)
    os.link(share.server.dir / "a/linked", share.server.dir / "ab/linked")
    a, ab, old = (share.path / name for name in ("a", "ab", "old"))
    ctl("pin", a, ab, old)
    with open("/dev/larder", "rb") as device, open(share.path / "pathless", "rb") as file:
        fcntl.ioctl(device, LARDER_IOC_PIN, struct.pack("iIQQQQ", file.fileno(), 0, 0, 0, 0, 0))
    for name in ("a/gone", "a/linked", "ab/gone", "pathless"):
        (share.server.dir / name).unlink()
    shutil.rmtree(share.server.dir / "old")

    share.unmount()
    ctl("pin", share.path)
    ctl("unpin", share.path)
    share.mount()
    run("mount", "-t", "tmpfs", "none", a / "nested")
    (a / "nested/local").write_text("not cached")
    ctl("pin", a, status=FAILED)
    run("umount", a / "nested")
    assert pinned(g) == 6 * MiB

    # The file with two names keeps the pin of the other.
    assert report("pin", f"{ab}/../a/")["released"] == {"files": 1, "bytes": MiB}
    assert report("unpin", old)["released"] == {"files": 1, "bytes": MiB}
    ctl("unpin", old, status=FAILED)
    assert "Released what was removed or replaced: 1 file" in ctl("unpin", ab).stdout
    assert pinned(g) == 2 * MiB
    assert report("unpin", share.path)["released"] == {"files": 1, "bytes": MiB}
    assert pinned(g) == 0

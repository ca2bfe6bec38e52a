# SPDX-License-Identifier: GPL-2.0
"""A cache written in an earlier version of the format still serves its data.

Each archive in stored/ holds a cache and the server's filesystem that it was filled from, since
hits need the same file handles and times. They were written on x86-64. Never replace one. For a
new version, add one with:

    tools/testing/vm --extra-disk 1G --results tools/testing/tests/stored \\
        -c 'python3 -m tests.test_stored_format /results/version-3.tar.xz'
"""

import sys
from pathlib import Path

from harness import Guest, MiB, run, test
from harness.system import mount
from tests.access import PAGE

ARCHIVES = {path.name.partition(".")[0]: path for path in Path(__file__).parent.glob("stored/*.xz")}
SIZES = {"byte": 1, "pinned": 5000, "large": MiB + 10_000}
IMAGE = "server.img"


def share_image(g):
    g.server_disk.ensure_mounted()
    mount("ext2", g.disk.path / IMAGE, g.server_disk.path / "nfs", "loop,ro")
    return g.share("nfs3")


@test(each=ARCHIVES, arm64=True)
def opens_whole(g, archive):
    g.disk.mount()
    run("tar", "-xf", archive, "-C", g.disk.path)
    run("larderctl", "check", g.disk.path)
    g.cache.load(size="64M")
    stats = g.cache.stats()
    assert stats["objects"] == len(SIZES)
    assert stats["cached_bytes"] == sum(SIZES.values())
    assert stats["pinned_bytes"] == SIZES["pinned"]
    share = share_image(g)
    assert share.verify(*SIZES) == 0

    g.cache.unload()
    run("larderctl", "check", g.disk.path)
    share.remount()
    g.cache.load(size="64M")
    assert g.cache.stats()["pinned_bytes"] == SIZES["pinned"]
    assert share.verify(*SIZES) == 0


def make_archive(g, archive):
    files = Path("/tmp/files")
    files.mkdir()
    for name, size in {**SIZES, "dropped": 3000}.items():
        # Every block is different, and yet they compress to almost nothing.
        blocks = (f"{name} {at}".encode().ljust(PAGE, b".") for at in range(0, size, PAGE))
        (files / name).write_bytes(b"".join(blocks)[:size])
    g.cache.load(size="64M")
    run("mke2fs", "-q", "-t", "ext2", "-b", PAGE, "-N", 16, "-d", files, g.disk.path / IMAGE, "2M")
    share = share_image(g)
    g.fill(share, "dropped", *SIZES)
    run("larderctl", "pin", share.path / "pinned")
    run("larderctl", "evict", share.path / "dropped")
    g.cache.unload()
    run("tar", "-cJf", archive, "-C", g.disk.path, "larder", IMAGE)


if __name__ == "__main__":
    make_archive(Guest(), sys.argv[1])

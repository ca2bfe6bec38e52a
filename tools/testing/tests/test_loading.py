# SPDX-License-Identifier: GPL-2.0
"""The module comes and goes, and the mounts and the cached data stay."""

import os
from platform import machine

from harness import PROTOCOLS, MiB, assert_same, test, wait_for
from tests import edits
from tests.access import forget_pages, opened

SIZE = MiB + 4321


@test(each=["nfs3", "nfs4.2", "smb", "9p"], debug=["smb"])
def mounts_outlive_the_module(g, protocol):
    share = g.share(protocol)
    data = share.put("file", SIZE)
    file = share.path / "file"

    def cold_read():
        with opened(file) as fd:
            forget_pages(fd)
        return share.verify("file")

    assert cold_read() == SIZE

    g.cache.load()
    assert cold_read() == SIZE
    with opened(file) as held:
        forget_pages(held)
        wait_for(lambda: g.cache.stats()["stored_bytes"] == SIZE, "the fill")
        assert cold_read() == 0

        g.cache.unload()
        forget_pages(held)
        with share.traffic() as traffic:
            assert_same(os.pread(held, 2 * SIZE, 0), data)
        assert traffic.bytes == SIZE
    assert cold_read() == SIZE

    g.cache.load()
    assert cold_read() == 0
    assert g.cache.stats()["hit_bytes"] == SIZE


@test(each=["nfs3", "smb", "9p"])
def writes_while_unloaded_are_noticed(g, protocol):
    g.cache.load()
    share = g.share(protocol)
    old = share.put("file", SIZE)
    assert g.fill(share, "file") == SIZE
    with opened(share.path / "file") as held:
        assert share.verify("file") == 0
        g.cache.unload()
        new = edits.rewrite(share.path / "file", old, "new")
        forget_pages(held)
        g.cache.load()
        assert_same((share.path / "file").read_bytes(), new)
    share.remount()
    assert_same((share.path / "file").read_bytes(), new)


@test(alone=True, arm64=True)
def cache_survives_a_reboot(g):
    g.cache.load()
    # The arm64 kernels have no SMB.
    shares = [g.share(name) for name in PROTOCOLS if (name, machine()) != ("smb", "aarch64")]
    for share in shares:
        kept, changed = f"kept-{share.protocol}", f"changed-{share.protocol}"
        if g.boot == 1:
            share.put(kept, SIZE)
            share.put(changed, SIZE)
            assert g.fill(share, kept, changed) == 2 * SIZE
        else:
            share.put(changed, SIZE, seed=1)
            assert share.verify(kept) == 0
            assert share.verify(changed) == SIZE
    if g.boot == 1:
        g.reboot()

# SPDX-License-Identifier: GPL-2.0
"""Checksums that are not in memory cost one disk read, and no second wait for the disk."""

import os

from harness import KiB, MiB, assert_same, test, wait_for
from tests.access import PAGE, opened

# One page of checksums covers it all.
SIZE = 2 * MiB
READS = 4


@test(each=["brief", "long"], debug=["brief"])
def they_are_read_once_and_beside_the_data(g, kind):
    length = PAGE if kind == "brief" else 64 * KiB
    offsets = range(0, SIZE, SIZE // READS)
    g.disk.use_mapper()
    g.cache.load()
    share = g.share("nfs3")
    contents = share.put("file", SIZE)
    assert g.fill(share, "file") == SIZE
    g.cache.reload()
    g.disk.delay(60_000)

    before = g.disk.counters()
    with share.traffic() as traffic, opened(share.path / "file") as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        try:
            for offset in offsets:
                os.posix_fadvise(fd, offset, length, os.POSIX_FADV_WILLNEED)
            wait_for(lambda: g.disk.delayed_reads() > READS, "data and checksums at once", 20)
        finally:
            g.disk.heal()
        for offset in offsets:
            assert_same(os.pread(fd, length, offset), contents[offset : offset + length])
    assert traffic.bytes == 0
    assert (g.disk.counters() - before).reads == READS + 1

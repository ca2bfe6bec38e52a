# SPDX-License-Identifier: GPL-2.0
"""Checksums that are not in memory cost one disk read, and no second wait for the disk."""

import os
from contextlib import ExitStack

from harness import KiB, MiB, assert_same, test, wait_for
from tests.access import PAGE, opened

READS = 4
# By kind, the bytes of each file and of the read at its start. One page has all their checksums.
SIZES = {"brief": (MiB, PAGE), "long": (MiB, 64 * KiB), "small": (PAGE, PAGE)}


@test(each=[*SIZES], debug=["brief"])
def they_are_read_once_and_beside_the_data(g, kind):
    size, length = SIZES[kind]
    g.disk.use_mapper()
    g.cache.load()
    share = g.share("nfs3")
    contents = {name: share.put(name, size) for name in map(str, range(READS))}
    assert g.fill(share, *contents) == READS * size
    g.cache.reload()
    g.disk.delay(60_000)

    before = g.disk.counters()
    with share.traffic() as traffic, ExitStack() as stack:
        files = {name: stack.enter_context(opened(share.path / name)) for name in contents}
        try:
            for fd in files.values():
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
                os.posix_fadvise(fd, 0, length, os.POSIX_FADV_WILLNEED)
            wait_for(lambda: g.disk.delayed_reads() > READS, "data and checksums at once", 20)
        finally:
            g.disk.heal()
        for name, fd in files.items():
            assert_same(os.pread(fd, length, 0), contents[name][:length], name)
    assert traffic.bytes == 0
    assert (g.disk.counters() - before).reads == READS + 1

# SPDX-License-Identifier: GPL-2.0
"""Checksums that are not in memory cost one disk read, and no second wait for the disk."""

import os
from contextlib import ExitStack

from harness import KiB, MiB, assert_same, test, wait_for
from tests.access import PAGE, opened

READS = 4
# By kind: the number of files, their size, and the length of each read. One load has all their
# checksums.
SHAPES = {"brief": (1, MiB, PAGE), "long": (READS, MiB, 64 * KiB), "small": (READS, PAGE, PAGE)}


@test(each=[*SHAPES], debug=["brief"])
def they_are_read_once_and_beside_the_data(g, kind):
    count, size, length = SHAPES[kind]
    g.disk.use_mapper()
    g.cache.load()
    share = g.share("nfs3")
    contents = {name: share.put(name, size) for name in map(str, range(count))}
    reads = [(name, n * 128 * KiB) for name in contents for n in range(READS // count)]
    assert g.fill(share, *contents) == count * size
    g.cache.reload()
    g.disk.delay(60_000)

    before = g.disk.counters()
    with share.traffic() as traffic, ExitStack() as stack:
        files = {name: stack.enter_context(opened(share.path / name)) for name in contents}
        try:
            for name, at in reads:
                os.posix_fadvise(files[name], 0, 0, os.POSIX_FADV_RANDOM)
                os.posix_fadvise(files[name], at, length, os.POSIX_FADV_WILLNEED)
            wait_for(lambda: g.disk.delayed_reads() > READS, "data and checksums at once", 20)
        finally:
            g.disk.heal()
        for name, at in reads:
            assert_same(os.pread(files[name], length, at), contents[name][at : at + length], name)
    assert traffic.bytes == 0
    assert (g.disk.counters() - before).reads == READS + 1

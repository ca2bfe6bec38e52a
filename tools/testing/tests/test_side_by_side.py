# SPDX-License-Identifier: GPL-2.0
"""Large files that are fetched at the same time do not end up interleaved on the disk."""

import os
from contextlib import ExitStack

from harness import KiB, MiB, assert_same, test
from tests.access import forget_pages, opened, read_ranges, set_read_ahead, wait_for_reads
from tests.larderctl import report

SIZE, PIECE = 6 * MiB, 128 * KiB
NAMES = ("a", "b", "c", "d")


def fetch_in_turns(g, length):
    """Reads the start of each file, a piece of one after a piece of another."""
    g.cache.load()
    share = g.share("nfs3")
    contents = [share.put(name, SIZE) for name in NAMES]
    with share.traffic() as traffic, ExitStack() as stack:
        files = [stack.enter_context(opened(share.path / name)) for name in NAMES]
        for offset in range(0, length, PIECE):
            for fd, expected in zip(files, contents, strict=True):
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
                assert_same(os.pread(fd, PIECE, offset), expected[offset : offset + PIECE])
    assert traffic.bytes == len(NAMES) * length
    wait_for_reads()
    return share


@test(debug=True)
def each_file_is_read_back_in_large_requests(g):
    share = fetch_in_turns(g, SIZE)
    share.remount()
    g.cache.reload()
    # Otherwise rsize bounds each request, and the server derives that from its memory.
    set_read_ahead(share, MiB // KiB)
    before = g.disk.counters()
    for name in NAMES:
        assert read_ranges(share, name, [(at, MiB) for at in range(0, SIZE, MiB)]) == 0
    reads = (g.disk.counters() - before).reads
    print(f"{reads} disk reads")
    assert reads < len(NAMES) * SIZE / PIECE / 2


@test(debug=True)
def part_of_a_chunk_is_served_reported_and_kept(g):
    length = 3 * PIECE
    share = fetch_in_turns(g, length)
    with opened(share.path / "a") as fd:
        forget_pages(fd)
    assert read_ranges(share, "a", [(0, length)]) == 0
    assert g.cache.stats()["hit_bytes"] == length
    assert report("resident", share.path / "b")["total"]["resident"] == length
    g.cache.reload()
    share.remount()
    assert [read_ranges(share, name, [(0, length)]) for name in NAMES] == [0] * len(NAMES)

# SPDX-License-Identifier: GPL-2.0
"""Sequential readers of cached data get wider read-ahead, and nobody else does."""

import mmap
import os
import random

from harness import KiB, MiB, assert_same, linux_before, test
from tests.access import PAGE, forget_pages, opened, read_ranges, set_read_ahead, wait_for_reads

SIZE = 24 * MiB + 1234
PIECE = 64 * KiB
# NFS's own window, and the most that Larder makes of it.
WINDOW, WIDEST = 128 * KiB, 1536 * KiB
# How far ahead all must be cached.
HORIZON = 32 * MiB


def prepare(g, protocol, cached, size=SIZE, more=()):
    """A file whose first bytes and `more` ranges are on the cache's disk, and nothing in memory."""
    g.cache.load()
    share = g.share(protocol)
    contents = share.put("file", size)
    ranges = [(0, cached), *more]
    assert read_ranges(share, "file", ranges) == sum(length for _, length in ranges)
    share.remount()
    g.cache.reload()
    set_read_ahead(share, WINDOW // KiB)
    return share, contents


def read_in_order(g, share, expected, piece=PIECE, advice=os.POSIX_FADV_NORMAL, name="file"):
    """Returns the bytes that the server sent, and the change in Larder's counters."""
    before = g.cache.stats()
    with share.traffic() as traffic, opened(share.path / name) as fd:
        os.posix_fadvise(fd, 0, 0, advice)
        got = b"".join(os.read(fd, piece) for _ in range(0, len(expected), piece))
        wait_for_reads()
    assert_same(got, expected, name)
    return traffic.bytes, g.cache.since(before)


@test(each=["nfs3", "nfs4.2"], debug=["nfs3"])
def cached_file_is_read_in_large_pieces(g, protocol):
    share, contents = prepare(g, protocol, SIZE)
    sent, counted = read_in_order(g, share, contents)
    assert (sent, counted["hit_bytes"]) == (0, SIZE)
    assert counted["hit_requests"] < SIZE / WINDOW / 4


@test(each=["nfs3", "nfs4.2"], debug=["nfs3"])
def small_cached_file_is_read_in_one_piece(g, protocol):
    size = WINDOW - 1234
    share, contents = prepare(g, protocol, size, size)
    sent, counted = read_in_order(g, share, contents, piece=PAGE)
    assert (sent, counted["hit_bytes"], counted["hit_requests"]) == (0, size, 1)


@test()
def start_of_a_small_file_is_otherwise_read_alone(g):
    """The kernel's first window for a read of one page has two or four."""

    def touched(name, advice=os.POSIX_FADV_NORMAL):
        start = (share.server.dir / name).read_bytes()[:PAGE]
        sent, counted = read_in_order(g, share, start, PAGE, advice, name)
        assert sent == 0
        return counted["hit_bytes"]

    share, _ = prepare(g, "nfs3", WINDOW // 2, WINDOW)
    for name, size in (("advised", WINDOW), ("limited", WINDOW), ("larger", WINDOW + 1)):
        share.put(name, size)
        assert g.fill(share, name) == size
    set_read_ahead(share, 2 * WINDOW // KiB)
    assert touched("file") <= 4 * PAGE
    assert touched("larger") <= 4 * PAGE
    assert touched("advised", os.POSIX_FADV_RANDOM) == PAGE
    set_read_ahead(share, WINDOW // 2 // KiB)
    assert touched("limited") <= 4 * PAGE


@test()
def reader_who_stops_has_cost_at_most_half_as_much_again(g):
    share, contents = prepare(g, "nfs3", SIZE)
    for length in (MiB, 2 * MiB + PIECE, 7 * MiB):
        sent, counted = read_in_order(g, share, contents[:length])
        assert sent == 0
        assert length <= counted["hit_bytes"] <= length * 3 // 2 + 2 * WINDOW
        share.remount()


def touch_pieces(g, share, contents, starts, length):
    """Compares a byte of each page through a mapping. Returns the change in Larder's counters."""
    before = g.cache.stats()
    with share.traffic() as traffic, opened(share.path / "file") as fd:
        with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
            for start in random.Random(0).sample(starts, len(starts)):
                piece = slice(start, start + length, PAGE)
                assert_same(mapping[piece], contents[piece], f"the piece at {start}")
        wait_for_reads()
    assert traffic.bytes == 0
    share.remount()
    set_read_ahead(share, WINDOW // KiB)
    return g.cache.since(before)


@test()
def mapped_file_is_widened_only_for_long_pieces(g):
    size = 48 * MiB
    share, contents = prepare(g, "nfs3", size, size)
    counted = touch_pieces(g, share, contents, range(0, size, MiB), MiB)
    # By itself, the kernel makes 1.1 requests for each window.
    assert counted["hit_requests"] < size / WINDOW * 0.85
    # It also reads up to two and a half windows more than a piece.
    starts, slack = range(MiB, size, 4 * MiB), 5 * WINDOW // 2
    counted = touch_pieces(g, share, contents, starts, MiB)
    assert counted["hit_bytes"] <= len(starts) * (MiB * 3 // 2 + slack)
    counted = touch_pieces(g, share, contents, starts, WINDOW)
    assert counted["hit_bytes"] <= len(starts) * (WINDOW + slack)


@test()
def random_advice_is_obeyed(g):
    share, contents = prepare(g, "nfs3", SIZE)
    length = 8 * MiB
    sent, counted = read_in_order(g, share, contents[:length], advice=os.POSIX_FADV_RANDOM)
    assert (sent, counted["hit_bytes"]) == (0, length)
    assert counted["hit_requests"] == length // PIECE


@test()
def small_window_stays_small(g):
    share, contents = prepare(g, "nfs3", SIZE)
    length, window = 4 * MiB, 32 * KiB
    set_read_ahead(share, window // KiB)
    sent, counted = read_in_order(g, share, contents[:length], piece=window // 2)
    assert sent == 0
    assert length <= counted["hit_bytes"] <= length + 2 * window


@test()
def misses_are_not_widened(g):
    share, contents = prepare(g, "nfs3", PIECE)
    sent, _ = read_in_order(g, share, contents[: 10 * MiB])
    assert 10 * MiB - PIECE <= sent <= 10 * MiB + 2 * WINDOW


@test()
def file_open_for_writing_is_not_widened(g):
    """SMB leaves the cached data in place until something is written."""
    g.cache.load()
    share = g.share("smb", f"rsize={WINDOW}")
    contents, length = share.put("file", SIZE), 10 * MiB
    assert g.fill(share, "file") == SIZE
    with opened(share.path / "file") as fd:
        os.read(fd, PAGE)
        forget_pages(fd)
        with opened(share.path / "file", os.O_RDWR):
            sent, _ = read_in_order(g, share, contents[:length])
    assert length <= sent <= length + 2 * WINDOW


@test()
def wide_window_runs_on_into_misses(g):
    cached, length, size = HORIZON + 9 * MiB, HORIZON + 16 * MiB, HORIZON + SIZE
    share, contents = prepare(g, "nfs3", cached, size)
    sent, counted = read_in_order(g, share, contents[:length])
    assert counted["hit_requests"] < cached / WINDOW / 4
    assert length - cached <= sent <= length - cached + 2 * WIDEST
    share.remount()
    # A folio that is partly cached is fetched whole. Before 7.0, so is a window at either end.
    twice = 2 * WIDEST if linux_before("7.0") else MiB
    assert 0 <= g.fill(share, "file") - (size - cached - sent) < twice
    assert share.verify("file") == 0


@test()
def file_with_holes_is_not_widened(g):
    """Wide windows have large folios, and a hole would cost the whole of one."""
    solid, size = 8 * MiB, 24 * MiB
    pieces = [(start + PAGE, MiB - PAGE) for start in range(solid, size, MiB)]
    share, contents = prepare(g, "nfs3", solid, size, pieces)
    sent, _ = read_in_order(g, share, contents)
    assert len(pieces) * PAGE <= sent <= len(pieces) * WINDOW


@test(since="7.2")
def read_is_not_cut_at_the_end_of_a_folio_queue(g):
    """netfs could then use the queue after freeing it, so the folio before is fetched again."""
    pages_per_queue = 31
    cached, length = 3 * pages_per_queue * PAGE, 4 * pages_per_queue * PAGE
    share, _ = prepare(g, "nfs3", cached)
    set_read_ahead(share, length // KiB)
    assert read_ranges(share, "file", [(0, length)]) == length - cached + PAGE

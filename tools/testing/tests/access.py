# SPDX-License-Identifier: GPL-2.0
"""Ways to read a file that leave the page cache in a known state."""

import mmap
import os
from contextlib import contextmanager

from harness import assert_same, wait_for
from harness.monitoring import fscache_stats

PAGE = mmap.PAGESIZE


@contextmanager
def opened(path, flags=os.O_RDONLY):
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def forget_pages(fd):
    """Empty the file's page cache, so that the next read needs the disk or the server.

    It waits for every read on the machine, so no reader may keep running beside it.
    """
    wait_for_reads()
    forget_idle_pages(fd)


def forget_idle_pages(fd):
    """Those that netfs has not finished with may stay."""
    # SMB and 9p hand their fills over at writeback.
    os.fsync(fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def wait_for_reads():
    """A reader can be done before netfs is: with a folio still locked, or not yet a fill."""
    wait_for(lambda: fscache_stats()["Objs.rr"] == 0, "netfs's requests to end")


def read_ranges(share, name, ranges):
    """Compare (offset, length) ranges, without read-ahead. Returns the bytes the server sent."""
    with opened(share.server.dir / name) as original, opened(share.path / name) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        with share.traffic() as traffic:
            for offset, length in ranges:
                expected = os.pread(original, length, offset)
                assert_same(os.pread(fd, length, offset), expected, f"{name} at {offset}")
    return traffic.bytes


def set_read_ahead(share, kilobytes):
    """Until the next remount."""
    device = share.path.stat().st_dev
    with open(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb", "w") as file:
        file.write(str(kilobytes))

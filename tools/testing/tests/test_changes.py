# SPDX-License-Identifier: GPL-2.0
"""A cached file that changes is never served stale, and is cached again afterwards."""

import ctypes
import mmap
import os

from harness import PROTOCOLS, assert_same, drop_caches, pattern, test, wait_for
from tests import edits
from tests.access import PAGE, forget_pages, opened

SIZE = 400_000
PUNCH_HOLE, ZERO_RANGE = 0x03, 0x10


class EditedFiles:
    """A cached file for each kind of edit."""

    def __init__(self, g, share, kinds):
        self.g, self.share, self.kinds = g, share, kinds
        self.contents = {edit.__name__: share.put(edit.__name__, 150_000) for edit in kinds}
        assert g.fill(share, *self.contents) == self.size()
        assert self.check() == 0

    def size(self):
        return sum(map(len, self.contents.values()))

    def edit(self, directory, seed):
        for edit in self.kinds:
            name = edit.__name__
            self.contents[name] = edit(directory / name, self.contents[name], f"{seed} {name}")

    def check(self):
        """Returns the bytes that the server sent."""
        with self.share.traffic() as traffic:
            for name, expected in self.contents.items():
                assert_same((self.share.path / name).read_bytes(), expected, name)
        return traffic.bytes

    def forget_pages(self):
        for name in self.contents:
            with opened(self.share.path / name) as fd:
                forget_pages(fd)

    def check_cached_again(self):
        self.share.remount()
        self.check()
        self.share.remount()
        self.g.cache.reload()
        assert self.check() == 0


@test(each=PROTOCOLS)
def on_the_server(g, protocol):
    g.cache.load()
    share = g.share(protocol, edits.options_to_notice(protocol))
    files = EditedFiles(g, share, edits.ON_THE_SERVER)

    files.edit(share.server.dir, "mounted")
    if protocol == "9p":  # It trusts an inode for as long as it has one.
        drop_caches()
    assert files.check() == files.size()
    files.check_cached_again()

    share.unmount()
    g.cache.unload()
    files.edit(share.server.dir, "stopped")
    g.cache.load()
    share.mount()
    assert files.check() == files.size()
    share.remount()
    assert files.check() == 0


@test(each=PROTOCOLS)
def through_the_client(g, protocol):
    g.cache.load()
    share = g.share(protocol)
    files = EditedFiles(g, share, edits.ON_THE_CLIENT)

    files.edit(share.path, "in the page cache")
    files.check()
    files.forget_pages()
    files.check()

    files.forget_pages()
    files.edit(share.path, "only on the disk")
    files.forget_pages()
    files.check()
    files.check_cached_again()
    assert share.verify(*files.contents) == 0


@test(each=["nfs4.2", "smb"])
def by_fallocate(g, protocol):
    """If the file is open only for writing, nfsd changes none of its attributes for this."""
    g.cache.load()
    share = g.share(protocol)
    for mode in (PUNCH_HOLE, ZERO_RANGE):
        for then in (lambda: None, share.remount, g.cache.reload):
            contents, file = share.put("file", SIZE), share.path / "file"
            share.remount()
            assert g.fill(share, "file") == SIZE
            with opened(file, os.O_WRONLY) as fd:
                offset, length = ctypes.c_long(PAGE), ctypes.c_long(2 * PAGE)
                assert ctypes.CDLL(None).fallocate(fd, mode, offset, length) == 0
            then()
            with opened(file) as fd:
                forget_pages(fd)
            assert_same(file.read_bytes(), edits.spliced(contents, PAGE, bytes(2 * PAGE)))


@test(each=["nfs3", "smb", "9p"])
def shrinking_and_regrowing_leaves_zeros(g, protocol):
    g.cache.load()
    share = g.share(protocol)
    expected = share.put("file", SIZE)[:300_000] + bytes(100_000)
    file = share.path / "file"
    assert g.fill(share, "file") == SIZE
    with opened(file) as held:
        assert share.verify("file") == 0
        os.truncate(file, 300_000)
        os.truncate(file, SIZE)
        assert_same(os.pread(held, SIZE, 0), expected)
        forget_pages(held)
        assert_same(file.read_bytes(), expected)
    share.remount()
    assert_same(file.read_bytes(), expected)


def check_idle_writer_bypasses(g, share):
    share.put("cached", SIZE)
    share.put("new", SIZE)
    assert g.fill(share, "cached") == SIZE
    before = g.cache.stats()
    for name in ("cached", "new"):
        with opened(share.path / name, os.O_RDWR) as writer:
            for _ in range(2):
                assert share.verify(name) == SIZE
                forget_pages(writer)
    share.remount()
    moved = g.cache.since(before)
    assert moved["hit_bytes"] == moved["stored_bytes"] == 0


def check_written_bytes_are_not_stored(g, share):
    before = g.cache.stats()
    data = pattern(SIZE)
    (share.path / "written").write_bytes(data)
    # The mapping outlives the descriptor, and its pages are written back later still.
    with opened(share.path / "cached", os.O_RDWR) as fd:
        mapping = mmap.mmap(fd, 0)
    with mapping:
        mapping[PAGE : 3 * PAGE] = data[: 2 * PAGE]
    share.remount()
    assert g.cache.since(before)["stored_bytes"] == 0
    assert g.fill(share, "written", "cached") == 2 * SIZE
    assert share.verify("written", "cached") == 0


def check_caching_resumes_without_remount(g, share):
    file = share.path / "new"
    with opened(file):
        edits.patch(file, file.read_bytes(), "resume")

    def cold_read():
        with opened(file) as fd:
            forget_pages(fd)
        return share.verify("new")

    assert cold_read() == SIZE
    wait_for(lambda: cold_read() == 0, "the file to be cached again")


@test(each=PROTOCOLS, debug=["9p"])
def open_for_writing_bypasses_the_cache(g, protocol):
    g.cache.load()
    share = g.share(protocol)
    check_idle_writer_bypasses(g, share)
    check_written_bytes_are_not_stored(g, share)
    check_caching_resumes_without_remount(g, share)


@test()
def zeros_made_up_by_the_client_are_not_stored(g):
    g.cache.load()
    share = g.share("9p")
    share.put("file", SIZE)
    os.truncate(share.path / "file", 0)
    os.truncate(share.path / "file", SIZE)
    assert g.fill(share, "file") == 0
    assert g.fill(share, "file") == SIZE
    assert share.verify("file") == 0

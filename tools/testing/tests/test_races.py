# SPDX-License-Identifier: GPL-2.0
"""Files change while they are being looked up, read, stored and committed."""

import errno
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import MiB, assert_same, commit, drop_caches, run, test, wait_for
from tests import edits
from tests.access import PAGE, forget_pages, opened

SIZE = 300_000
READERS = 3
ROUNDS = 2
READS_PER_OPEN = 4


class History:
    """Every version of one file, to judge reads by close-to-open consistency."""

    def __init__(self, share, name):
        self.name, self.path = name, share.path / name
        self.versions = [share.put(name, SIZE)]
        self.edits = ["put"]
        self.begun = self.finished = 0
        self.judged = -1
        self._overlapped = []

    def edit(self, edit, directory):
        self.begun += 1
        self.edits.append(edit.__name__)
        path = directory / self.name
        self.versions.append(edit(path, self.versions[-1], f"{self.name} {self.begun}"))
        if path != self.path:
            # A write sets the times first, so no client can tell its middle from its end.
            os.utime(path)
        self.finished += 1

    def read(self):
        first = self.finished
        try:
            with opened(self.path) as fd:
                self._read_and_judge(fd, first)
        except OSError as error:
            if error.errno != errno.ESTALE or self.begun == first:
                raise

    def _read_and_judge(self, fd, first):
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        got = os.pread(fd, 4 * MiB, 0)
        last = self.begun
        what = f"{self.name}, version {first} to {last}, after {self.edits[first : last + 1]}"
        if first == last:
            assert_same(got, self.versions[first], what)
            self.judged = max(self.judged, first)
        else:
            self._overlapped.append((got, first, last, what))

    def judge_overlapped_reads(self):
        """Later, so that a reader need not sit out the rest of the edit."""
        while self._overlapped and self._overlapped[0][2] <= self.finished:
            got, first, last, what = self._overlapped.pop(0)
            check_mixture(got, self.versions[first : last + 1], what)


class GatedHistory(History):
    """Reads overlap the edits, but opens do not.

    The SMB and 9p clients would take the size from such an open's reply, even after a later
    change. 9p then reads zeros beyond that size, with no cache too.
    """

    def __init__(self, share, name):
        super().__init__(share, name)
        self._gate = threading.Lock()

    def edit(self, edit, directory):
        with self._gate:
            super().edit(edit, directory)
            # 9p's close does not wait for a write that a reader's DONTNEED has started.
            os.sync()

    def read(self):
        with self._gate:
            fd, opened_at = os.open(self.path, os.O_RDONLY), self.finished
        try:
            self._read_and_judge(fd, self._oldest_visible(opened_at))
            for _ in range(READS_PER_OPEN):
                if self.begun > self.finished:
                    self._read_and_judge(fd, self._oldest_visible(opened_at))
        finally:
            os.close(fd)

    def _oldest_visible(self, opened_at):
        """An open file follows the edits, until another is renamed over it."""
        finished = self.finished
        return opened_at if "replace" in self.edits[opened_at + 1 : finished + 1] else finished


def check_mixture(got, versions, what):
    """A read that overlaps edits may see bytes of any of their versions, or a hole."""
    for at in range(0, len(got), PAGE):
        page = got[at : at + PAGE]
        allowed = [version[at : at + len(page)].ljust(len(page), b"\0") for version in versions]
        if page not in allowed:
            columns = zip(page, *allowed, strict=True)
            assert all(byte == 0 or byte in rest for byte, *rest in columns), f"{what}: at {at}"


def race(g, share, directory, kinds):
    history = History if share.protocol.startswith("nfs") else GatedHistory
    files = [history(share, name) for name in ("one", "two", "three")]
    generator = random.Random(4)
    plan = [*kinds] * ROUNDS
    generator.shuffle(plan)
    reading = True

    def keep_reading(seed):
        chooser = random.Random(seed)
        while reading:
            chooser.choice(files).read()

    def read_since_edit(file):
        for reader in readers:
            if reader.done():
                reader.result()
        return file.judged == file.finished

    with ThreadPoolExecutor(READERS) as pool:
        readers = [pool.submit(keep_reading, seed) for seed in range(READERS)]
        try:
            for edit in plan:
                file = generator.choice(files)
                wait_for(lambda file=file: read_since_edit(file), "a read of the last version")
                file.edit(edit, directory)
                file.judge_overlapped_reads()
                time.sleep(generator.random() / 20)
        finally:
            reading = False
        for reader in readers:
            reader.result()
    for file in files:
        file.judge_overlapped_reads()

    stats = g.cache.stats()
    assert stats["hit_bytes"] and stats["invalidated_objects"], "the cache took no part"
    share.remount()
    g.cache.reload()
    for file in files:
        file.read()
    share.remount()
    check_only_new_version_is_kept(g, share, *(file.name for file in files))


@test(each=["nfs3", "nfs4.2"], smp=True)
def readers_and_edits_on_the_server(g, protocol):
    """Even with no cache, the SMB and 9p clients show old pages to such readers."""
    g.cache.load()
    share = g.share(protocol, edits.options_to_notice(protocol))
    race(g, share, share.server.dir, (*edits.IN_PLACE, edits.replace))


@test(each=["nfs3", "nfs4.2", "smb", "9p"], debug=["nfs3"], smp=True)
def readers_and_edits_through_the_client(g, protocol):
    if protocol == "smb":
        # With oplocks, a writer takes the cache away from the readers, and if the client misses
        # a break then ksmbd waits 35 s.
        g.smb_settings = "smb2 leases = yes"
        # After a direct write, netfs would read through a write-only handle (kernel fault 14).
        edits.access = os.O_RDWR
    g.cache.load()
    share = g.share(protocol)
    # SMB cannot rename over an open file.
    renaming = () if protocol == "smb" else (edits.replace,)
    race(g, share, share.path, (*edits.IN_PLACE, edits.write_direct, edits.write_mapped, *renaming))


def check_only_new_version_is_kept(g, share, *names):
    # From the page cache, then from whatever was stored, and then all from the disk.
    for _ in range(2):
        share.verify(*names)
        share.remount()
    g.cache.reload()
    assert share.verify(*names) == 0


@test(each=["nfs3", "nfs4.2"], smp=True)
def change_overtakes_a_fetch(g, protocol):
    """Old data is on the wire when the file changes, and is offered to the cache afterwards."""
    g.cache.load()
    share = g.share(protocol)
    old = share.put("file", SIZE)
    file = share.path / "file"
    with opened(file) as fd:
        before = share.server.sent_bytes()
        run("tc qdisc add dev lo root netem delay 100ms")
        os.posix_fadvise(fd, 0, SIZE, os.POSIX_FADV_WILLNEED)
        wait_for(lambda: share.server.sent_bytes() > before, "the server to answer")
        edits.rewrite(share.server.dir / "file", old, "new")
        share.verify("file")
        run("tc qdisc del dev lo root")
        forget_pages(fd)
        share.verify("file")
    check_only_new_version_is_kept(g, share, "file")


@test(each=["smb", "9p"], smp=True)
def change_overtakes_a_fill(g, protocol):
    """These clients keep what they fetched until writeback."""
    g.cache.load()
    share = g.share(protocol, edits.options_to_notice(protocol))
    places = {"local": share.path, "remote": share.server.dir}
    contents = {name: share.put(name, SIZE) for name in places}
    assert share.verify(*places) == 2 * SIZE
    assert g.cache.stats()["stored_bytes"] == 0
    for name, directory in places.items():
        edits.patch(directory / name, contents[name], "new")
    if protocol == "9p":  # It trusts an inode for as long as it has one.
        share.remount()
    check_only_new_version_is_kept(g, share, *places)


@test(debug=True, smp=True)
def change_overtakes_the_disk(g):
    """One file's old data waits to be written and committed, and another's to be read."""
    g.disk.use_mapper()
    g.cache.load()
    share = g.share("nfs3")
    contents = {name: share.put(name, SIZE) for name in ("read", "written")}
    assert g.fill(share, "read") == SIZE
    g.cache.reload()
    share.verify("read")
    drop_caches()
    # A write that met the hang would soon make the cache turn fills away.
    commit()

    with ThreadPoolExecutor(2) as pool, opened(share.path / "read") as fd:
        g.disk.hang()
        try:
            before = g.cache.stats()
            assert share.verify("written") == SIZE
            wait_for(lambda: g.cache.since(before)["stored_bytes"] == SIZE, "the fill")
            assert g.cache.stats()["pending_bytes"] > 0
            old_read = pool.submit(os.read, fd, SIZE)
            for name, old in contents.items():
                edits.rewrite(share.server.dir / name, old, "new")
            # Once the disk counts as stalled, the server answers the old read too.
            assert SIZE <= share.verify("written") <= 2 * SIZE
            new_read = pool.submit(share.verify, "read")
        finally:
            g.disk.heal()
        versions = [contents["read"], (share.server.dir / "read").read_bytes()]
        check_mixture(old_read.result(), versions, "the read that waited")
        new_read.result()
    wait_for(lambda: g.cache.state() == "running", "the cache to recover")
    check_only_new_version_is_kept(g, share, *contents)

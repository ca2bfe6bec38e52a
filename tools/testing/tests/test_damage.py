# SPDX-License-Identifier: GPL-2.0
"""Right bytes or a miss, whatever is done to the cache's files."""

import shutil
from itertools import cycle
from pathlib import Path

from harness import PROTOCOLS, KiB, MiB, commit, run, test
from tests.access import PAGE, read_ranges
from tests.control import configure
from tests.hardship import DAMAGE, overwrite, segment_files, swap
from tests.workload import FileSet

FILES = ["superblock", "volumes", "objects", "segment"]
KINDS = [*DAMAGE, "swapped", "older", "foreign"]


class Specimen:
    """A filled cache that can be put back, with an older copy and another cache's files."""

    def __init__(self, g):
        self.g = g
        self.directory = g.cache.dir / "larder"
        g.cache.load(size="64M")
        share = g.share("nfs3")
        self.large = FileSet(share, "large", 1, MiB + 300 * KiB + 1).create()
        self.small = FileSet(share, "small", 4, 5 * KiB).create()
        self.bytes = self.large.bytes + self.small.bytes
        self.foreign = self._fill_and_copy("foreign")
        shutil.rmtree(self.directory)
        self.start()
        self.older = self._fill_and_copy("older")
        self.large.rewrite()
        self.small.rewrite()
        share.remount()
        self.start()
        self.sound = self._fill_and_copy("sound")

    def _fill_and_copy(self, name):
        assert self.read() == self.bytes
        self.stop()
        return Path(shutil.copytree(self.directory, f"/tmp/{name}"))

    def start(self):
        configure(dir=self.g.cache.dir)

    def stop(self):
        configure(dir="")

    def read(self):
        return self.large.read() + self.small.read()

    def restore(self):
        shutil.rmtree(self.directory)
        shutil.copytree(self.sound, self.directory)

    def damage(self, name, kind):
        """Returns whether anything has changed: some older copies equal the current one."""
        files = segment_files(self.g) if name == "segment" else [self.directory / name]
        before = [file.read_bytes() for file in files]
        if kind == "swapped" and name == "segment":
            for file, next_file in zip(files, files[1:], strict=False):
                swap(file, next_file)
        elif kind == "swapped":
            swap(files[0], self.directory / FILES[(FILES.index(name) + 1) % 3])
        elif kind in ("older", "foreign"):
            copies = sorted(getattr(self, kind).glob(f"{name}*"))
            for file, copy in zip(files, cycle(copies)):
                file.unlink()
                shutil.copy(copy, file)
        else:
            for file in files:
                DAMAGE[kind](file)
        return before != [file.read_bytes() for file in files if file.exists()]

    def refill(self):
        """Returns what the server sent. One read may not meet all the damage."""
        sent = 0
        for _ in range(8):
            if not (now := self.read()):
                return sent
            sent += now
        raise AssertionError("the damaged part is not refilled")


@test(each=["objects", "segment"], wide=True, xfs=True, arm64=True)
def while_stopped(g, name):
    """The store's wreckage tests, under cargo, do this to every file on a simulated disk."""
    specimen = Specimen(g)
    for kind in KINDS:
        specimen.restore()
        changed = specimen.damage(name, kind)
        specimen.start()
        sent = specimen.refill()
        # Swapped segments describe themselves, and lose nothing.
        is_harmless = not changed or (name, kind) == ("segment", "swapped")
        assert sent > 0 or is_harmless
        specimen.stop()
        specimen.start()
        assert specimen.read() == 0
        specimen.stop()


@test(each=FILES, xfs=["objects", "segment"], arm64=["segment"])
def while_running(g, name):
    specimen = Specimen(g)
    fresh = FileSet(specimen.large.share, "fresh", 2, 100 * KiB).create()
    for kind in KINDS:
        specimen.restore()
        specimen.start()
        specimen.damage(name, kind)
        specimen.refill()
        fresh.read_until_local()
        commit()
        assert g.cache.state() == "running"
        specimen.stop()
        specimen.start()
        specimen.refill()
        fresh.read_until_local()
        specimen.stop()


@test()
def wrecked_superblocks_start_empty_and_say_so(g):
    specimen = Specimen(g)
    for name in ("superblock", "superblock.copy"):
        specimen.damage(name, "zeroed")
    assert not g.log.lines("larder: .*superblock")
    specimen.start()
    assert len(g.log.lines("larder: .*superblock.*empty")) == 1
    assert g.cache.stats()["cached_bytes"] == 0
    assert specimen.read() == specimen.bytes


@test(each=["nfs4.2", "smb", "9p"])
def bad_blocks_cost_little_and_are_logged_once(g, protocol):
    g.cache.load(size="1G")
    # The server is asked for the whole read that met a bad block, and SMB reads far ahead.
    share = g.share(protocol, f"rasize={MiB}" if protocol == "smb" else "")
    contents = share.put("file", 12 * MiB)
    g.fill(share, "file")

    flipped = 0
    for file in segment_files(g):
        stored = bytearray(file.read_bytes())
        for offset in (MiB, 5 * MiB + 8 * KiB, 9 * MiB - 4 * KiB):
            if (position := stored.find(contents[offset : offset + 64])) >= 0:
                stored[position] ^= 1
                flipped += 1
        overwrite(file, stored)
    assert flipped == 3

    lines = len(g.log.lines("larder: "))
    assert 0 < g.fill(share, "file") <= 6 * MiB
    assert g.cache.stats()["checksum_failures"] == 3
    assert len(g.log.lines("larder: ")) == lines + 1
    # Only the damaged blocks were lost, and the same fetch has stored their folios again.
    assert g.cache.stats()["cached_bytes"] == len(contents)
    assert share.verify("file") == 0


@test(debug=True, arm64=True)
def single_bad_block_is_caught_among_small_reads(g):
    g.cache.load(size="1G")
    share = g.share("nfs3")
    contents = share.put("file", 2 * MiB + 100)
    g.fill(share, "file")
    (segment,) = segment_files(g)
    stored = bytearray(segment.read_bytes())
    stored[stored.index(contents[MiB : MiB + 64]) + PAGE - 1] ^= 1
    overwrite(segment, stored)

    pages = [(at, PAGE) for at in range(0, len(contents), 16 * PAGE)]
    before = g.cache.stats()
    assert read_ranges(share, "file", pages) == PAGE
    counted = g.cache.since(before)
    assert (counted["checksum_failures"], counted["hit_requests"]) == (1, len(pages) - 1)
    share.remount()
    assert share.verify("file") == 0
    # Only the bad block is stored again, however large a page is.
    assert g.cache.since(before)["stored_bytes"] == 4 * KiB


@test(each=PROTOCOLS, arm64=["nfs4.2", "9p"])
def a_bad_last_block_is_stored_by_its_next_fetch(g, protocol):
    g.cache.load(size="1G")
    share = g.share(protocol)
    contents = share.put("file", 3 * PAGE + 100)
    g.fill(share, "file")
    (segment,) = segment_files(g)
    stored = bytearray(segment.read_bytes())
    stored[stored.index(contents[-100:])] ^= 1
    overwrite(segment, stored)

    assert g.fill(share, "file") > 0
    assert g.cache.stats()["checksum_failures"] == 1
    assert share.verify("file") == 0


@test(xfs=True)
def whole_directory_removed_while_running(g):
    g.cache.load(size="64M")
    share = g.share("nfs3")
    old, new = (FileSet(share, name, 2, 2 * MiB).create() for name in ("old", "new"))
    old.read()
    commit()
    shutil.rmtree(g.cache.dir / "larder")
    old.read()
    new.read()
    commit()
    new.read_until_local()
    g.cache.reload(size="64M")
    assert new.read() == 0


@test()
def segment_being_filled_is_replaced(g):
    """Refills must not keep going to a file that readers no longer see."""
    g.cache.load(size="2G")
    share = g.share("nfs3")
    old, new = (FileSet(share, name, 1, 300 * KiB).create() for name in ("old", "new"))
    old.read()
    commit()
    (segment,) = segment_files(g)
    run("cp", segment, g.cache.dir / "copy")
    (g.cache.dir / "copy").rename(segment)
    for _ in range(3):
        new.read()
        commit()
    assert new.read() == 0
    assert (old.read(), old.read()) == (old.bytes, 0)

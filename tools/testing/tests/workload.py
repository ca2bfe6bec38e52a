# SPDX-License-Identifier: GPL-2.0
"""Reading large amounts of data quickly, with every byte checked."""

import os
import random
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import Larder, MiB, Share, assert_same, drop_caches, pattern, wait_for
from tests.access import forget_idle_pages, wait_for_reads

# Each MiB of a file is a window on this pool, so checking it costs one memcmp.
POOL = pattern(2 * MiB, "pool")


def go_cold() -> None:
    """Empty the page cache without unmounting, so that files can stay open."""
    wait_for_reads()
    drop_caches()


class FileSet:
    """A directory of equal files whose bytes follow from their names and the version."""

    pool = POOL

    def __init__(self, share: Share, name: str, count: int, size: int, version: int = 0) -> None:
        self.share = share
        self.name = name
        self.count = count
        self.size = size
        self.version = version
        self.bytes = count * size

    def create(self) -> "FileSet":
        """Write the files on the server, in place if they exist."""
        directory = self.share.server.dir / self.name
        directory.mkdir(exist_ok=True)
        for index in range(self.count):
            with open(directory / str(index), "wb", buffering=0) as file:
                for offset in range(0, self.size, MiB):
                    start = self._pool_offset(index, offset)
                    file.write(memoryview(POOL)[start : start + min(MiB, self.size - offset)])
        return self

    def rewrite(self) -> None:
        self.version += 1
        self.create()

    def path(self, index: int) -> Path:
        return self.share.path / self.name / str(index)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        with ExitStack() as stack:
            for index in range(self.count):
                stack.enter_context(open(self.path(index), "rb"))
            yield

    def check(self, descriptor: int, index: int, offset: int, length: int = MiB) -> None:
        """Compare a range, fetched by one read."""
        length = min(length, self.size - offset)
        got = memoryview(os.pread(descriptor, length, offset))
        assert len(got) == length, f"{self.path(index)}: short read at {offset}"
        while got:
            piece, start = got[: MiB - offset % MiB], self._pool_offset(index, offset)
            if not self.pool.startswith(piece, start):
                where = f"{self.path(index)} at {offset}"
                assert_same(bytes(piece), self.pool[start : start + len(piece)], where)
            got, offset = got[len(piece) :], offset + len(piece)

    def read_file(self, index: int, offsets: Iterable[int] | None = None) -> None:
        """Check a MiB at each offset, by default all, after emptying the file's page cache."""
        with open(self.path(index), "rb", buffering=0) as file:
            forget_idle_pages(file.fileno())
            for offset in range(0, self.size, MiB) if offsets is None else offsets:
                self.check(file.fileno(), index, offset)
            # SMB and 9p hand their fills over at writeback.
            os.fsync(file.fileno())

    def read(self, order: Iterable[int] | None = None) -> int:
        """Check the files, starting cold, and return the bytes that the server sent."""
        wait_for_reads()
        with self.share.traffic() as traffic:
            for index in range(self.count) if order is None else order:
                self.read_file(index)
        wait_for_reads()
        # netfs dirties a folio after its reader can have it, so fsync may have come too soon.
        self.share.hand_over_fills()
        return traffic.bytes

    def local_share(self, cache: Larder, order: Iterable[int] | None = None) -> float:
        """Read the files, and return the part of them that the server did not send."""
        before = cache.stats()
        local = self.bytes - self.read(order)
        assert cache.since(before)["hit_bytes"] >= local, "the page cache served some of it"
        return local / self.bytes

    def read_until_local(self) -> None:
        wait_for(lambda: self.read() == 0, f"{self.name} to be cached")

    def read_at_random(self, generator: random.Random) -> None:
        self.read_file(generator.randrange(self.count), [generator.randrange(0, self.size, MiB)])

    def _pool_offset(self, index: int, offset: int) -> int:
        piece, within = divmod(offset, MiB)
        return zlib.crc32(f"{self.name} {self.version} {index} {piece}".encode()) % MiB + within


class Zeros(FileSet):
    """Sparse files, which cost nothing to make, for data that is only passing through."""

    pool = bytes(len(POOL))

    def create(self) -> "Zeros":
        for index in range(self.count):
            self.share.put(f"{self.name}/{index}", b"")
            os.truncate(self.share.server.dir / self.name / str(index), self.size)
        return self


class Background:
    """Threads that repeat an action during a with block, which fails if one of them does."""

    def __init__(
        self, action: Callable[[random.Random], object], threads: int = 1, seed: object = 0
    ) -> None:
        self._action = action
        self._rounds = [0] * threads
        self._errors: list[Exception] = []
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(number, seed), daemon=True)
            for number in range(threads)
        ]

    def __enter__(self) -> "Background":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stop.set()
        if failure is None:
            for thread in self._threads:
                thread.join()
            self._raise_errors()

    def advance(self, rounds: int = 1, timeout: float = 120) -> None:
        """Wait until every thread has finished so many more rounds."""
        goals = [done + rounds for done in self._rounds]

        def reached() -> bool:
            self._raise_errors()
            return all(done >= goal for done, goal in zip(self._rounds, goals, strict=True))

        wait_for(reached, "the background threads to advance", timeout)

    def _raise_errors(self) -> None:
        if self._errors:
            raise self._errors[0]

    def _repeat(self, number: int, seed: object) -> None:
        generator = random.Random(f"{seed} {number}")
        try:
            while not self._stop.is_set():
                self._action(generator)
                self._rounds[number] += 1
        except Exception as error:
            self._errors.append(error)

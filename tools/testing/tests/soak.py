# SPDX-License-Identifier: GPL-2.0
"""A seeded mix of every hardship, under readers that check each byte.

make soak runs it as: python3 -m tests.soak SEED MINUTES
The seed fixes the steps and their arguments, though not how threads interleave.
"""

import faulthandler
import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from harness import PROTOCOLS, Guest, KiB, MiB, commit, drop_caches, run, wait_for
from harness.kernel import KMEMLEAK, find_leaks
from harness.system import slowdown
from tests import hardship
from tests.control import configure
from tests.workload import Background, FileSet

STEP_SECONDS = 300
SIZES = [64 * MiB, 100 * MiB, 300 * MiB]
SHAPES = {"large": (3, 7 * MiB + 1), "medium": (8, 300 * KiB), "small": (30, 3 * KiB)}


class Soak:
    """Each public method other than run is a step."""

    def __init__(self, g: Guest, seed: int) -> None:
        self.g = g
        self.seed = seed
        self.random = random.Random(seed)
        self.size = g.saved.get("size", SIZES[0])
        g.disk.use_mapper()
        self._mount_and_load()
        # The background readers have a mount of their own, as the others get unmounted.
        steady, *others = (g.share(protocol) for protocol in PROTOCOLS)
        self.steady = FileSet(steady, "steady", 5, 8 * MiB)
        self.sets = [
            FileSet(share, f"{share.protocol}-{name}", *shape)
            for share in others
            for name, shape in SHAPES.items()
        ]
        versions = g.saved.setdefault("versions", {})
        for files in (self.steady, *self.sets):
            files.version = versions.get(files.name, 0)
            if g.boot == 1:
                files.create()

    def run(self, seconds: float) -> None:
        steps: dict[Callable[[], None], float] = {
            self.read: 30,
            self.rewrite: 8,
            self.remount: 4,
            self.squeeze: 4,
            self.resize: 3,
            self.reload: 3,
            self.damage: 4,
            self.sicken: 3,
            self.hang: 1,
            self.suspend: 1,
            self.starve: 2 if KMEMLEAK.exists() else 0,
            self.check_health: 2,
            self.power_cut: 1,
        }
        saved = self.g.saved
        with Background(self._read_steadily, 2, self.seed) as self.readers:
            while saved.setdefault("seconds", 0) < seconds:
                started = time.monotonic()
                saved["step"] = saved.get("step", 0) + 1
                self.random = random.Random(f"{self.seed} {saved['step']}")
                (step,) = self.random.choices(list(steps), list(steps.values()))
                print(f"{saved['seconds']:5.0f} s  step {saved['step']}: {step.__name__}")
                # A hang ends the run, with the place where each thread is stuck.
                faulthandler.dump_traceback_later(STEP_SECONDS * slowdown(), exit=True)
                step()
                self.readers.advance()
                assert not self.g.log.faults()
                saved["seconds"] += time.monotonic() - started
            self.check_health()
        self.g.cache.unload()
        self.g.disk.unmount()
        run("e2fsck", "-fn", self.g.disk.device)

    def read(self) -> None:
        self._read(self.random.choice(self.sets))
        assert hardship.disk_usage(self.g) <= self.size

    def rewrite(self) -> None:
        files = self.random.choice(self.sets)
        files.share.unmount()
        files.rewrite()
        self.g.saved["versions"][files.name] = files.version
        files.share.mount()
        self._read(files)

    def remount(self) -> None:
        self.random.choice(self.sets).share.remount()

    def squeeze(self) -> None:
        drop_caches()
        hardship.compact_memory()

    def resize(self) -> None:
        self.size = self.g.saved["size"] = self.random.choice(SIZES)
        configure(size=self.size, memory=self.random.choice(["16M", 0]))
        wait_for(lambda: hardship.disk_usage(self.g) <= self.size, "the cache to shrink")

    def reload(self) -> None:
        self.g.cache.reload(size=self.size)

    def damage(self) -> None:
        stopped = self.random.random() < 0.5
        name = self.random.choice(["superblock", "volumes", "objects", *["segment-*"] * 9])
        kind = self.random.choice(list(hardship.DAMAGE))
        if stopped:
            self.g.cache.unload()
        if files := sorted(self.g.cache.dir.glob(f"larder/{name}")):
            # The running cache may remove a segment at any moment.
            with suppress(FileNotFoundError):
                hardship.DAMAGE[kind](self.random.choice(files))
        if stopped:
            self.g.cache.load(size=self.size)

    def sicken(self) -> None:
        disk = self.g.disk
        sickness = self.random.choice(["frozen", "blocks", "inodes", "failing", "failing_writes"])
        if sickness in ("blocks", "inodes"):
            self._endure(hardship.crowded(disk, sickness, self.random.choice([0, 3])))
            # Or a power cut would bring the crowd back, for good.
            run("sync", "--file-system", disk.path)
            return
        self._endure(getattr(hardship, sickness)(disk))
        if sickness != "frozen":
            # A failed write aborts the journal.
            self.g.cache.unload()
            disk.unmount()
            assert run("e2fsck", "-p", disk.device, check=False).returncode <= 1
            self._mount_and_load()

    def hang(self) -> None:
        self.g.disk.hang()
        time.sleep(self.random.uniform(1, 6))
        self.g.disk.heal()

    def suspend(self) -> None:
        hardship.suspend()

    def starve(self) -> None:
        self._endure(hardship.failing_allocations(self.random.choice([2, 20])))

    def check_health(self) -> None:
        """Whatever came before, the cache takes new data and serves it."""
        # nfsd's counter includes what the background readers fetch.
        files = self.random.choice([s for s in self.sets if s.share.server is not self.g.nfs])

        def cached() -> bool:
            run("larderctl", "warm", files.path(0), check=False)
            drop_caches()
            return self._read(files, 1) == 0

        try:
            wait_for(cached, "the cache to work", 120)
        except AssertionError:
            print(self.g.cache.state(), self.g.cache.stats(), os.statvfs(self.g.disk.path))
            print(*self.g.log.lines("larder")[-20:], sep="\n")
            raise
        wait_for(lambda: self.g.cache.state() == "running", "the cache to recover")
        commit()
        stats = self.g.cache.stats()
        assert stats["memory_bytes"] <= stats["memory_limit"]
        print(*(f"{name} {stats[name] // MiB}M" for name in ("hit_bytes", "evicted_bytes")))

    def power_cut(self) -> None:
        self.g.power_cut()

    def _mount_and_load(self) -> None:
        if self.g.boot == 1 and "step" not in self.g.saved:
            self.g.disk.format("ext4", "-N 1024")
        self.g.disk.mount()
        self.g.cache.load(size=self.size)

    def _read_steadily(self, generator: random.Random) -> None:
        self.steady.read_at_random(generator)
        time.sleep(0.05)

    def _read(self, files: FileSet, count: int | None = None) -> int:
        with files.share.traffic() as traffic:
            for index in range(count or files.count):
                files.read_file(index)
        return traffic.bytes

    def _endure(self, trouble: AbstractContextManager[object]) -> None:
        with trouble:
            for _ in range(3):
                self._read(self.random.choice(self.sets))


def main(seed: int, minutes: float) -> None:
    g = Guest()
    Soak(g, seed).run(minutes * 60)
    if KMEMLEAK.exists():
        assert not (leaks := find_leaks()), leaks
    print(f"seed {seed}: {g.saved['step']} steps and {g.boot - 1} power cuts, no wrong byte")


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))

# SPDX-License-Identifier: GPL-2.0
"""A full cache of 200 MiB stays useful, by the server's count of bytes. V=1 shows the figures."""

import random

from harness import KiB, MiB, test
from tests.access import wait_for_reads
from tests.hardship import disk_usage
from tests.workload import FileSet, Zeros

SIZE = 200 * MiB
FILE = 256 * KiB
# Each test has one reader, and an emulator runs one processor faster than two.
ONE_CPU = "--cpus 1"


def start(g):
    g.cache.load(size=SIZE)
    return g.share("nfs3")


def passes(g, files, count, order=lambda: None):
    return [files.local_share(g.cache, order()) for _ in range(count)]


def report(g, shares):
    stats = g.cache.stats()
    carried = stats["carried_bytes"] / stats["stored_bytes"]
    print("local:", *(f"{share:.0%}" for share in shares), f"carried per byte: {carried:.2f}")
    assert carried <= 0.5
    assert disk_usage(g) <= SIZE


@test(timeout=400, vm=ONE_CPU)
def new_set_beside_open_files(g):
    share = start(g)
    held = FileSet(share, "held", 40, 10 * MiB).create()
    new = FileSet(share, "new", 50, MiB).create()
    with held.held_open():
        held.read()
        shares = passes(g, new, 4)
    report(g, shares)
    assert shares[3] >= 0.9


@test(timeout=400, vm=ONE_CPU)
def hot_set_survives_a_scan(g):
    share = start(g)
    hot = FileSet(share, "hot", 100, MiB).create()
    scan = Zeros(share, "scan", 100, 10 * MiB).create()
    shares = passes(g, hot, 2)
    scan.read()
    shares += passes(g, hot, 1)
    report(g, shares)
    assert shares[2] >= 0.9


@test(each=["in_order", "shuffled"], timeout=600, vm=ONE_CPU)
def epochs(g, order):
    files = FileSet(start(g), "files", 250 * MiB // FILE, FILE).create()
    generator = random.Random(1)

    def epoch():
        return generator.sample(range(files.count), files.count) if order == "shuffled" else None

    shares = passes(g, files, 5, epoch)
    report(g, shares)
    assert shares[4] >= 0.65


@test(timeout=400, vm=ONE_CPU)
def file_twice_the_size(g):
    shares = passes(g, FileSet(start(g), "file", 1, 400 * MiB).create(), 4)
    report(g, shares)
    assert min(shares[2:]) >= 0.35


@test(timeout=400, vm=ONE_CPU)
def working_set_moves(g):
    share = start(g)
    old, new = (FileSet(share, name, 150, MiB).create() for name in ("old", "new"))
    passes(g, old, 3)
    shares = passes(g, new, 4)
    report(g, shares)
    assert shares[3] >= 0.9


@test(timeout=400, vm=ONE_CPU)
def records_in_a_large_file_move_in(g):
    g.cache.load(size=128 * MiB)
    share = g.share("nfs3")
    Zeros(share, "old", 1, 300 * MiB).create().read()
    table = FileSet(share, "table", 1, 96 * MiB).create()
    generator, sent = random.Random(1), []
    for _ in range(5):
        share.remount()
        with share.traffic() as traffic, open(table.path(0), "rb", buffering=0) as file:
            for chunk in generator.sample(range(96), 96):
                for block in range(96):
                    table.check(file.fileno(), 0, chunk * MiB + (100 + 4 * block) * KiB, 4 * KiB)
            wait_for_reads()
        sent.append(traffic.bytes)
    shares = [1 - count / sent[0] for count in sent]
    report(g, shares)
    assert shares[4] >= 0.9

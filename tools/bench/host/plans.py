# SPDX-License-Identifier: GPL-2.0
"""The workloads, and the lists of jobs that make up a run."""

from ..model import DISKS, LINKS, Job

# What each does at scale 1.
WORKLOADS = {
    "cat100": "cat of 100 MiB: cold, from the page cache, and from a warm disk",
    "cat200": "the same with 200 MiB",
    "tar": "tar of 20,443 kernel source files, in those three states",
    "tree": "that tar cold and warm, its opens alone, and a twentieth of it shuffled",
    "random": "4,000 random reads of 4 KiB in 200 MiB, cold and warm",
    "parallel": "16 readers of 16 MiB each, cold and warm",
    "scattered": "512 MiB filled in random 16 KiB pieces, then read in order",
    "fetch": "server bytes for 64 MiB, cold and partly cached, by rsize and read-ahead",
    "saturated": "filling with 128 MiB of memory left: 400 MiB, 2,000 files, 16 readers",
    "commit": "a commit's cost against bytes written, cache size and other dirty data",
    "bursts": "cat of 200 MiB over SMB and 9p, which deliver fills in bursts",
    "store": "slow writes, a slow start, 96 jobs in turn, and 16M of memory; ignores --scale",
    "commands": "peak memory of larderctl dataset add and resident, on 5,000 and 20,000 files",
    "overhead": "the share of counters and tracepoints in the instructions of five workloads",
    "instructions": "busy instructions for cat200 and tree, on one CPU",
}
# These run in a guest whose clock counts instructions.
COUNTED = ("instructions", "overhead")

QUICK = [
    Job("tree", 0.05, 1),
    Job("cat200", 0.5, 1),
    Job("random", 0.25, 1),
    Job("parallel", 0.25, 1),
    Job("scattered", 1 / 32, 1),
    Job("cat200", 0.5, 1, disk="hdd"),
    Job("tar", 0.02, 1, disk="hdd"),
    Job("fetch", 1 / 8, 1),
    Job("commit", 0.25, 1),
]

DEFAULT = [
    # A pass lasts long enough for a shared host's speed to drift, so one round says little.
    Job("tree"),
    Job("cat200", repeat=9),
    Job("random", 0.5, 9),
    Job("parallel", 0.5, 9),
    Job("cat100", repeat=9),
    Job("tar", 0.05),
    Job("scattered", 1 / 16),
    Job("saturated", repeat=1),
    Job("cat200", repeat=1, disk="hdd"),
    Job("cat200", repeat=1, disk="ssd"),
    Job("parallel", 0.5, 1, disk="hdd"),
    Job("tar", 0.05, 1, disk="ssd"),
    # The whole tree, as on a twentieth of it cachefiles needs far fewer reads per file.
    Job("tar", 1, 1, disk="hdd"),
    Job("cat100", 0.25, 1, link="wan"),
    Job("tar", 0.01, 1, link="wan"),
    Job("bursts", repeat=1),
    Job("commit", repeat=1),
    Job("fetch", repeat=1),
    Job("store", repeat=1),
    *(Job(workload, repeat=1) for workload in COUNTED),
]

FULL = [
    *(
        Job(workload, 0.05 if (workload, link) == ("tar", "wan") else 1, 5, disk, link)
        for link in LINKS
        for disk in DISKS
        for workload in ("cat100", "cat200", "tar", "random", "parallel")
    ),
    *(Job(workload, 1, 5, disk) for disk in DISKS for workload in ("tree", "scattered")),
    *(Job(workload) for workload in ("saturated", "commit", "bursts", "fetch")),
    *(Job(workload, repeat=1) for workload in ("store", "commands", *COUNTED)),
]

PLANS = {"quick": QUICK, "default": DEFAULT, "full": FULL}

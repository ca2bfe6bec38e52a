# SPDX-License-Identifier: GPL-2.0
"""The workloads, and the lists of jobs that make up a run."""

from ..model import DISKS, REAL_JOBS, Job

# What each does at scale 1.
WORKLOADS = {
    "source": "real job: tar of 1,000 kernel source files, and a look for as many absent names",
    "import": "real job: Python imports asyncio and other packages; ignores --scale",
    "epochs": "real job: two shuffled epochs over 384 files of 112 KiB, too many for the cache",
    "model": "real job: a mapped file of 64 MiB, whose tensors are read out of order",
    "large": "real job: a file of 64 MiB, read in order",
    "first": "real job: the same with 32 MiB that are not cached yet",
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

# Injected delays set their times, so one round is enough.
JOBS = [Job(workload, repeat=1) for workload in REAL_JOBS]

# The tables of performance.rst. All but the first are counts, which need only one round too.
DEFAULT = [
    *JOBS,
    *(Job(workload, repeat=1) for workload in ("store", "cat200", "parallel", "bursts")),
    *(Job(workload, repeat=1) for workload in ("saturated", "commit", "instructions")),
    Job("fetch", 0.25, 1),
]

FULL = [
    *JOBS,
    *(
        Job(workload, 0.05 if (workload, link) == ("tar", "wan") else 1, 5, disk, link)
        for link in ("loopback", "wan")
        for disk in DISKS
        for workload in ("cat100", "cat200", "tar", "random", "parallel")
    ),
    *(Job(workload, 1, 5, disk) for disk in DISKS for workload in ("tree", "scattered")),
    *(Job(workload) for workload in ("saturated", "commit", "bursts", "fetch")),
    *(Job(workload, repeat=1) for workload in ("store", "commands", *COUNTED)),
]

PLANS = {"jobs": JOBS, "quick": QUICK, "default": DEFAULT, "full": FULL}
